"""The lambdas to try, and what held-out rows say of each."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.fit import Fit
from flinkml_opt.solvers.newton.problem import Problem

PATH_LENGTH = 20
# A path that is walked in several waves ends once this many lambdas in a row score worse than the best.
_PATIENCE = 3


def lambdas_for(problem: Problem, slopes: Floats, curvatures: Floats) -> list[float]:
    """From a penalty that leaves next to nothing, down to one that does next to nothing.

    The arguments are the size of the gradient and the curvature, for each standardised feature, at w = 0.
    """
    summary, (l1, l2) = problem.summary, problem.norm.shares
    curvatures = curvatures[curvatures > 0]
    if not len(curvatures):
        return [1.0 / summary.total_weight]
    wide, total = len(curvatures) > summary.rows, curvatures.sum()
    top = 3 * total
    # Enough for predictions that vary far more than the noise does, in the units of a typical feature.
    bottom = min(total, 10 * np.median(curvatures) * len(curvatures)) / (
        (1000 if wide else 100) * summary.rows
    )
    if l1 and slopes.max() > 0:
        emptying = slopes.max() / l1
        top = min(emptying, 1e3 * top / l2) if l2 else emptying
        bottom = 1e-3 * top if wide else min(1e-4 * top, 0.1 * np.median(slopes[slopes > 0]) / l1)
    return [float(value) for value in np.geomspace(top, bottom, PATH_LENGTH)]


@storable("lambda-path")
@dataclass(frozen=True)
class LambdaPath:
    lambdas: list[float]
    # For the lambdas done so far: the mean held-out loss, and its standard error across folds.
    scores: list[float]
    standard_errors: list[float]
    # The fits to all rows at the best of them.
    best_fits: list[Fit]

    @property
    def remaining(self) -> list[float]:
        if self.scores and min(self.scores) < min(self.scores[-_PATIENCE:]):
            return []
        return self.lambdas[len(self.scores) :]

    def scored(self, fits: list[Fit]) -> "LambdaPath":
        """With the next lambda, from all its fits."""
        losses: dict[int | None, float] = {}
        weights: dict[int | None, float] = {}
        for fit in fits:
            if fit.held_out_weight:
                losses[fit.probe.fold] = losses.get(fit.probe.fold, 0.0) + fit.held_out_loss
                weights[fit.probe.fold] = fit.held_out_weight
        if not weights:
            raise InputError("there are too few rows to choose lambda: none could be held out and scored")
        score = sum(losses.values()) / sum(weights.values())
        score = score if np.isfinite(score) else float(np.finfo(float).max)
        means = [losses[fold] / weights[fold] for fold in weights]
        error = float(np.nan_to_num(np.std(means, ddof=1) / np.sqrt(len(means)))) if len(means) > 1 else 0.0
        path = replace(self, scores=[*self.scores, score], standard_errors=[*self.standard_errors, error])
        if self.scores and score >= min(self.scores):
            return path
        return replace(path, best_fits=[fit for fit in fits if fit.probe.fold is None])

    def to_json(self, metric: str, folded: bool) -> dict[str, Any]:
        return {
            "lambdas": self.lambdas[: len(self.scores)],
            "scores": self.scores,
            "standard_errors": self.standard_errors if folded else None,
            "metric": metric,
            "best": self.best_fits[0].constant,
        }

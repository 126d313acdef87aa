"""The lambdas to try, and what held-out rows say of each."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from flinkml_opt.errors import InputError
from flinkml_opt.solvers.newton.columns import Columns
from flinkml_opt.solvers.newton.costs import CostModel
from flinkml_opt.solvers.newton.evaluation import PointSums
from flinkml_opt.solvers.newton.preconditioner import curvature_by_feature
from flinkml_opt.solvers.newton.state import Descent, LambdaPath

# The usual length, and the most that columns of very different scales, or scores that go on falling, lead to.
PATH_LENGTH, LONGEST_PATH = 20, 80
# The score of a lambda within a factor of 2 of the best is all but the best's.
_WIDEST_RATIO = 4
# A path that is walked in several waves ends once this many lambdas in a row score worse than the best.
_PATIENCE = 3
# A path grows by so many lambdas while its last one betters the score by this share.
_EXTENSION, _STILL_FALLING = 5, 1e-3
# An L2 term of this many times all the curvature leaves next to nothing of the weights.
_CRUSHING = 3
# The weakest L2 term lets predictions vary this many times more than the noise does. The weakest L1 term is
# this share of the one that leaves no weight. Each is for fewer features than rows, and for more.
_SIGNAL_BY_NOISE = {False: 100, True: 1000}
_L1_RANGE = {False: 1e-4, True: 1e-3}


def plan_path(costs: CostModel, cold: list[PointSums], columns: Columns, default: float) -> LambdaPath:
    """From a penalty that leaves next to nothing, down to one that does next to nothing to any column."""
    problem, rows, (l1, l2) = costs.problem, costs.problem.summary.rows, costs.problem.norm.shares
    by_target = []
    for sums in cold:
        assert sums.gradient is not None
        _, mean, curvature = curvature_by_feature(sums, problem.fit_intercept)
        gradient = (sums.gradient - np.outer(mean, sums.intercept_gradient)) / sums.weight
        by_target.append(
            (np.abs(gradient / columns.spread).max(axis=1), (curvature / columns.spread**2)[:, 0])
        )
    slopes, curvatures = np.max([s for s, _ in by_target], axis=0), np.mean([c for _, c in by_target], axis=0)
    curvatures[columns.constant] = 0.0
    slopes, curvatures = slopes[curvatures > 0], curvatures[curvatures > 0]
    if not len(curvatures):
        return LambdaPath([default], default, [], [], [])
    wide, total = len(curvatures) > rows, curvatures.sum()
    top = _CRUSHING * total
    bottom = min(total, 10 * np.median(curvatures) * len(curvatures)) / (_SIGNAL_BY_NOISE[wide] * rows)
    # The slope that noise alone gives each column. Of very many, only those that stand out must be freed.
    noise = np.sqrt(curvatures * 2 * abs(cold[0].loss) / cold[0].weight / rows)
    telling = (slopes > noise * (3 + math.sqrt(2 * math.log(len(slopes))))) | (costs.is_narrow and not wide)
    freeing = curvatures[telling].min(initial=math.inf) / 10
    if l1 and slopes.max() > 0:
        top = min(slopes.max() / l1, 1e3 * top / l2) if l2 else slopes.max() / l1
        bottom = min(_L1_RANGE[wide] * top, math.inf if wide else 0.1 * np.median(slopes[slopes > 0]) / l1)
        freeing = min(noise[telling].min(initial=math.inf) or math.inf, freeing if l2 else math.inf)
    must_reach = float(min(default, freeing))
    bottom = min(bottom, must_reach)
    count = min(max(math.ceil(math.log(top / bottom, _WIDEST_RATIO)) + 1, PATH_LENGTH), LONGEST_PATH)
    return LambdaPath(np.geomspace(top, bottom, count).tolist(), must_reach, [], [], [])


def remaining_lambdas(path: LambdaPath) -> list[float]:
    scores = path.scores
    if scores and min(scores) < min(scores[-_PATIENCE:]) and path.lambdas[len(scores) - 1] <= path.must_reach:
        return []
    return path.lambdas[len(scores) :]


def scored(path: LambdaPath, descents: list[Descent]) -> LambdaPath:
    """The path with the score of its next lambda, from all the descents of that lambda."""
    losses: dict[int | None, float] = {}
    weights: dict[int | None, float] = {}
    for descent in descents:
        if descent.held_out_weight:
            losses[descent.trial.fold] = losses.get(descent.trial.fold, 0.0) + descent.held_out_loss
            weights[descent.trial.fold] = descent.held_out_weight
    if not weights:
        raise InputError("there are too few rows to choose lambda: none could be held out and scored")
    score = sum(losses.values()) / sum(weights.values())
    score = score if np.isfinite(score) else float(np.finfo(float).max)
    means = [losses[fold] / weights[fold] for fold in weights]
    error = float(np.nan_to_num(np.std(means, ddof=1) / np.sqrt(len(means)))) if len(means) > 1 else 0.0
    earlier, lambdas = min(path.scores, default=math.inf), path.lambdas
    path = replace(path, scores=[*path.scores, score], standard_errors=[*path.standard_errors, error])
    if score >= earlier:
        return path
    if 1 < len(path.scores) == len(lambdas) < LONGEST_PATH and earlier - score > _STILL_FALLING * abs(score):
        lambdas = lambdas + (lambdas[-1] / _WIDEST_RATIO ** np.arange(1.0, _EXTENSION + 1)).tolist()
    return replace(
        path, lambdas=lambdas, best=[descent for descent in descents if descent.trial.fold is None]
    )


def path_as_json(path: LambdaPath, metric: str, folded: bool) -> dict[str, Any]:
    return {
        "lambdas": path.lambdas[: len(path.scores)],
        "scores": path.scores,
        "standard_errors": path.standard_errors if folded else None,
        "metric": metric,
        "best": path.best[0].constant,
    }

"""A start for tall data: the fit to a sample of its rows, which spares Newton the passes far from the end."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flinkml_opt.objective.blocks import Block, joined_features, joined_weights
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.sums import Query
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.base import Solver, iterate
from flinkml_opt.solvers.newton.costs import MOST_GATHERED_VALUES
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.state import State

# The fit to m rows misses the optimum by about weights / m.
_AMPLE_ROWS_A_WEIGHT, _FEWEST_ROWS_A_WEIGHT = 1000, 200
_FEWEST_ROWS = 4000
# One worker fits the sample, so it is a small share of the rows, and below a hundredth it is as good as free.
_LEAST_PERIOD, _FREE_PERIOD = 16, 100
# A sample that needs more is no ordinary one, and its fit no good start.
MOST_SAMPLE_PASSES = 10
# Neighbours share lines of the processor's cache, and pages of a mapped file.
_RUN_ROWS = 64


@storable("sampled-rows")
@dataclass
class SampledRows:
    # Features, labels and row weights from each block. Nothing writes into them.
    parts: list[tuple[Matrix, Floats, Floats | None]]

    def merge(self, other: Self) -> Self:
        self.parts += other.parts
        return self

    def block(self) -> Block:
        features, labels, weights = zip(*self.parts, strict=True)
        rows = list(map(len, labels))
        return Block(joined_features(features), np.concatenate(labels), joined_weights(weights, rows))


@storable("row-sample")
@dataclass(frozen=True)
class RowSample(Query):
    """The pass that brings one run of rows in every `period` to the solver, and reads no others."""

    period: int

    def sums(self, block: Block, loss_function: LossFunction) -> SampledRows:
        # A start of its own for each block, or blocks shorter than a period would give too many rows.
        stride = self.period * _RUN_ROWS
        shift = int(uniform(np.array([block.first_row or 0], np.uint64), 0)[0] * stride)
        rows = np.add.outer(np.arange(shift - stride, block.rows, stride), np.arange(_RUN_ROWS)).ravel()
        taken = block.take(rows[(rows >= 0) & (rows < block.rows)])
        return SampledRows([(taken.features, taken.labels, taken.row_weights)])


def sample_for(problem: Problem) -> RowSample | None:
    """None where a sample would tell too little, or the fit to it would cost more than it saves."""
    summary = problem.summary
    if problem.traits.quadratic or problem.kink or len(problem.targets) > 1:
        return None
    weights = (summary.features + 1) * problem.outputs
    affordable = summary.rows / max(summary.stored_values / MOST_GATHERED_VALUES, _LEAST_PERIOD)
    rows = min(max(_AMPLE_ROWS_A_WEIGHT * weights, summary.rows / _FREE_PERIOD), affordable)
    totals = summary.labels.class_totals
    # Rows of the other classes tell little that those of the rarest do not.
    telling = 1.0 if totals is None else min(1.0, 4 * len(totals) * totals.min() / totals.sum())
    if rows * telling < max(_FEWEST_ROWS_A_WEIGHT * weights, _FEWEST_ROWS):
        return None
    return RowSample(round(summary.rows / rows))


def fit_to_sample(solver: Solver[State], sample: Block) -> Floats | None:
    """A point that is closer to the sample's optimum than that is to the true one, if one is found."""
    for state in iterate(solver, solver.start(None), lambda query: query.sums(sample, solver.loss_function)):
        (descent,) = state.descents
        if descent.converged:
            return descent.trial.point
        if descent.decrements and not (descent.outcome or descent.search):
            # A Newton step squares the relative gap.
            miss = descent.trial.point.size / sample.rows
            if descent.decrements[-1] < miss**0.5 * abs(descent.objectives[-1]) / 2:
                return descent.trial.point
    return None

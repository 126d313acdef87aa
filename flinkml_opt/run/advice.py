"""A look at a sample of a plain fit's residuals, for numbers that `--terms auto` would make more of."""

import math

import numpy as np

from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.terms.numbers import Linear
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LinearPrediction, linear_partial_loss
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.run.executor import Executor
from flinkml_opt.run.local import LocalExecutor
from flinkml_opt.run.partitions import StagedInput
from flinkml_opt.solvers.base import Method, Solution
from flinkml_opt.solvers.newton.head_start import RowSample

# The sample is this share of the rows, within these bounds, and so the look is a small share of the fit.
_SHARE, _FEWEST_ROWS, _MOST_ROWS = 0.05, 3000, 30_000
_MOST_COLUMNS, _MOST_VALUES = 50, 2_000_000
_BINS, _ROWS_A_VALUE = 16, 3
# A column's gain counts beyond so many standard deviations of what chance gives.
_CHANCE = 4.0
# The share of the loss that is worth a line, and the share of that which names a column.
_MUCH, _NAMED = 0.03, 0.1


def advice_on_terms(executor: Executor, staged: StagedInput, method: Method, solution: Solution) -> list[str]:
    """Only the local runner looks. On any other, a job more is no small share of the fit."""
    encoding, summary = staged.dataset.plan.encoding, staged.dataset.plan.summary
    loss = linear_partial_loss(solution.loss_function)
    if not isinstance(executor, LocalExecutor) or method.why_penalty_is_fixed or loss is None:
        return []
    if not isinstance(encoding, TableEncoding) or encoding.has_named_terms or not encoding.numbers:
        return []
    numbers = {term.column.name: at.start for term, at in encoding.layout() if isinstance(term, Linear)}
    if not 0 < len(numbers) <= _MOST_COLUMNS:
        return []
    from flinkml_opt.solvers.additive.passes import Slopes

    rows = min(max(_SHARE * summary.rows, _FEWEST_ROWS), _MOST_ROWS)
    period = max(1, round(summary.rows / rows), math.ceil(summary.stored_values / _MOST_VALUES))
    sample: Block = executor.sum(staged, method, RowSample(period)).block()
    scores = LinearPrediction().predict(sample.features, solution.weight_vector)
    slopes = Slopes.of(loss, np.atleast_2d(scores.T), sample)
    if not (slopes.loss > 0 and slopes.curvature.sum() > 0):
        return []
    columns = sample.features[:, list(numbers.values())]
    columns = columns if sample.is_dense else columns.toarray()
    gains = {
        name: _gain(values, slopes.gradient, slopes.curvature) / slopes.loss
        for name, values in zip(numbers, columns.T, strict=True)
    }
    if not (total := sum(gains.values())) >= _MUCH:
        return []
    least = min(_NAMED * total, max(gains.values()))
    names = [repr(name) for name in sorted(gains, key=lambda name: -gains[name]) if gains[name] >= least]
    return [f"--terms auto would likely fit much better: a straight line misses much of {', '.join(names)}."]


def _gain(values: Floats, gradient: Floats, curvature: Floats) -> float:
    """By a score test, how far the loss would fall with a weight for each bin, or for each value."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - counts
    bins = (_BINS * (ranks / len(values) + np.arange(len(counts)) / len(counts)) / 2).astype(np.intp)
    groupings = [bins[codes], *[codes] * (_BINS < len(counts) <= len(values) / _ROWS_A_VALUE)]
    noise, best = float(np.vdot(gradient, gradient) / curvature.sum()), 0.0
    for groups in groupings:
        pulls, squares, curvatures = (
            np.concatenate([np.bincount(groups, part) for part in rows])
            for rows in (gradient, np.square(gradient), curvature)
        )
        # The observed variance, where it is larger, keeps one wild row from passing for a pattern.
        variances = np.maximum(noise * curvatures, squares)
        seen = variances > 0
        statistic, freedom = float((np.square(pulls[seen]) / variances[seen]).sum()), int(seen.sum())
        if statistic > freedom + _CHANCE * math.sqrt(2 * freedom):
            best = max(best, noise * (statistic - freedom) / 2)
    return best

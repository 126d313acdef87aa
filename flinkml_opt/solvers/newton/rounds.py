"""A loss with a kink is minimised in rounds, each on a smooth stand-in that is sharper than the last."""

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.certificate import Evidence
from flinkml_opt.solvers.newton.fit import Fit
from flinkml_opt.solvers.newton.line_search import Foothold
from flinkml_opt.solvers.newton.penalty import Penalty
from flinkml_opt.solvers.newton.probes import Reading
from flinkml_opt.solvers.newton.row_terms import STRETCHES, Smoothing

_NARROWING = 0.7


def real_objective(here: Foothold, reading: Reading, penalty: Penalty) -> tuple[float, float]:
    """The objective without smoothing at the best multiple of the point, and that multiple."""
    if not np.ndim(reading.exact):
        return here.value + (reading.exact - reading.loss) / reading.weight, 1.0
    objectives = reading.exact / reading.weight + penalty.stretched(here.point[:-1], STRETCHES)
    return float(objectives.min()), float(STRETCHES[objectives.argmin()])


def round_is_over(fit: Fit, evidence: Evidence, newton: bool) -> bool:
    """Whether it is the smoothing, and no longer the descent, that keeps the gap open.

    A round that ends early leaves wrong multipliers, which sharper rounds are slow to mend.
    """
    assert fit.probe.smoothing is not None
    if fit.search or evidence.relative(evidence.slack) < 0.3 * evidence.problem.tolerance:
        return False
    # The decrement of L-BFGS understates what is left, and the more so the slower it goes.
    summary = evidence.problem.summary
    brisk = fit.has_short_rounds and summary.rows >= summary.features
    small = (0.3 if newton else 1e-2 if brisk else 1e-3) * min(evidence.slack, 2 * fit.last_slack)
    # Nor may the next step move the rows on the kink by more than half its width.
    short = 0.2 * (fit.probe.smoothing.width * evidence.problem.kink) ** 2 * evidence.metric.totals[0]
    return bool(fit.decrements[-1] <= min(small, short))


def next_smoothing(fit: Fit, evidence: Evidence, point: Floats) -> Smoothing:
    smoothing = fit.probe.smoothing
    assert smoothing is not None
    if not evidence.problem.is_hinge:
        return Smoothing(smoothing.width * _NARROWING**2)
    anchor = point / smoothing.width + (0.0 if smoothing.anchor is None else smoothing.anchor)
    width = smoothing.width * (1.0 if fit.struggled else _NARROWING)
    return Smoothing(width, anchor, smoothing.pull + 1 / smoothing.width)

"""A loss with a kink is minimised in rounds, each on a smooth stand-in that is sharper than the last."""

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.certificate import Evidence
from flinkml_opt.solvers.newton.evaluation import PointSums
from flinkml_opt.solvers.newton.line_search import Iterate
from flinkml_opt.solvers.newton.penalty import Penalty
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.row_terms import STRETCHES, Smoothing
from flinkml_opt.solvers.newton.state import Descent

# Slow enough that a round's last point is a good start for the next.
_NARROWING = 0.7
# A slack below this share of the tolerance leaves enough of it to the descent.
_SHARP_ENOUGH = 0.3
# A round ends when the decrement is below this share of the slack. That of L-BFGS understates what is
# left, and the more so the slower it goes.
_NEWTON_SHARE, _BRISK_SHARE, _SLOW_SHARE = 0.3, 1e-2, 1e-3
# Nor may the next step move the rows on the kink by more than about half its width.
_SQUARED_MOVE = 0.2
# Sound multipliers never hide this many times the best objective so far.
_MISLED = 10
# A squared hinge that takes more passes has all but a hard margin, which an interior-point method handles.
_HARD_MARGIN = 150


def real_objective(here: Iterate, sums: PointSums, penalty: Penalty) -> tuple[float, float]:
    """The objective without smoothing at the best multiple of the point, and that multiple."""
    if not np.ndim(sums.exact) or here.value == np.inf:
        return here.value + float(np.min(sums.exact) - sums.loss) / sums.weight, 1.0
    objectives = sums.exact / sums.weight + penalty.stretched(here.point[:-1], STRETCHES)
    return float(objectives.min()), float(STRETCHES[objectives.argmin()])


def round_is_over(descent: Descent, evidence: Evidence, newton: bool) -> bool:
    """Whether it is the smoothing, and no longer the descent, that keeps the gap open.

    A round that ends early leaves wrong multipliers, which sharper rounds are slow to mend.
    """
    problem = evidence.problem
    if descent.search or evidence.relative(evidence.slack) < _SHARP_ENOUGH * problem.tolerance:
        return False
    brisk = descent.has_short_rounds and not problem.is_wide
    share = _NEWTON_SHARE if newton else _BRISK_SHARE if brisk else _SLOW_SHARE
    if problem.traits.squared_hinge:
        # No multipliers are carried over, and each row has a barrier of its own.
        return descent.decrements[-1] <= _BRISK_SHARE * evidence.slack
    share = _SLOW_SHARE if descent.insists else share
    small = share * min(evidence.slack, 2 * descent.last_slack)
    short = (
        _SQUARED_MOVE
        * problem.curvature_radius(evidence.at.smoothing) ** 2
        * evidence.preconditioner.totals[0]
    )
    return bool(descent.decrements[-1] <= min(small, short))


def next_smoothing(descent: Descent, evidence: Evidence, point: Floats) -> Smoothing:
    smoothing = evidence.at.smoothing
    assert smoothing is not None
    # A row far out on the right side earns a multiplier so small that later rounds let it cross unseen.
    descent.forgetful |= smoothing.anchor is not None and evidence.slack > _MISLED * min(descent.objectives)
    if descent.forgetful or not evidence.problem.traits.hinge:
        return Smoothing(smoothing.width * _NARROWING**2)
    anchor = point / smoothing.width + (0.0 if smoothing.anchor is None else smoothing.anchor)
    width = smoothing.width * (1.0 if descent.struggled else _NARROWING)
    return Smoothing(width, anchor, smoothing.pull + 1 / smoothing.width)


def barely_smoothed(problem: Problem, objective: float) -> Smoothing:
    """For the squared hinge. Its slack, half the squared width, is well within the tolerance."""
    return Smoothing((_SHARP_ENOUGH * problem.tolerance * max(objective, problem.negligible)) ** 0.5)


def smoothing_for_newton(descent: Descent, evidence: Evidence, first: bool) -> Smoothing | None:
    """Where a descent that has turned to the whole Hessian starts its rounds afresh, if it should."""
    problem, penalized = evidence.problem, evidence.penalty.has_l1 or evidence.penalty.has_l2
    if problem.traits.hinge and first:
        # Inexact steps have left multipliers that take longer to mend than to learn again.
        return problem.first_smoothing(warm=True)
    if (
        problem.traits.squared_hinge
        and penalized
        and not evidence.at.smoothing
        and descent.passes > _HARD_MARGIN
    ):
        return Smoothing(evidence.objective**0.5)
    return None

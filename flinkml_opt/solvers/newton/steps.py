"""The step from an accepted point, and the decrease that is left to be had."""

from dataclasses import dataclass

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.certificate import Evidence
from flinkml_opt.solvers.newton.fit import Fit
from flinkml_opt.solvers.newton.lasso import steepest_slope
from flinkml_opt.solvers.newton.line_search import slope_along
from flinkml_opt.solvers.newton.long_arrays import dot, piecewise
from flinkml_opt.solvers.newton.quasi_newton import Pair, corrected_step, orthant_step


@dataclass(frozen=True)
class Step:
    change: Floats
    # The decrease to first order, of this step or of any bolder one that the metric suggests.
    decrement: float
    # The step by the whole Hessian at this point and nothing else, where that is known.
    newton: Floats | None


def choose_step(evidence: Evidence, fit: Fit, is_newton: bool) -> Step:
    whole = fit.probe.takes_whole_hessian or (evidence.problem.is_quadratic and is_newton)
    return (_l1_step if evidence.penalty.has_l1 else _smooth_step)(evidence, fit, whole)


def _smooth_step(evidence: Evidence, fit: Fit, whole: bool) -> Step:
    gradient = evidence.here.gradient

    def by(pairs: list[Pair]) -> tuple[Floats, float]:
        change = corrected_step(evidence.metric.solve, pairs, gradient)
        if evidence.problem.outputs > 1:
            piecewise(_level, change)
        return change, max(-dot(gradient, change), 0.0)

    change, decrement = by(list(fit.pairs))
    plain = change
    # One misleading pair can shrink a corrected step to nothing, so no certificate rests on that alone.
    if fit.pairs and (whole or evidence.relative(decrement) <= 1e-4 * evidence.problem.tolerance):
        plain, plain_decrement = by([])
        decrement = max(decrement, plain_decrement)
    return Step(change, decrement, plain if whole else None)


def _level(change: Floats) -> None:
    """To move all classes alike changes no probability."""
    change -= np.dot(change, np.full((change.shape[1], 1), 1 / change.shape[1]))


def _small_gain(evidence: Evidence) -> float:
    # A quadratic's model is exact, so its minimum is the answer and is worth finding.
    return np.inf if evidence.problem.is_quadratic else 1e-4 * abs(evidence.objective)


def _l1_step(evidence: Evidence, fit: Fit, whole: bool) -> Step:
    metric, here, penalty = evidence.metric, evidence.here, evidence.penalty
    l1 = np.zeros(here.point.shape)
    l1[:-1] = penalty.l1
    if (fit.probe.gram or whole) and metric.spans(here.point):
        change, found = metric.proximal_step(here.point, here.gradient, l1, _small_gain(evidence))
        whole &= found
    elif len(fit.objectives) == 1 and not here.point[:-1].any():
        change = np.zeros(here.point.shape)  # the gradient has only chosen the first working set
    else:
        change, whole = orthant_step(metric, list(fit.pairs), here.point, here.gradient, l1), False
    if evidence.problem.outputs > 1:
        change[-1] -= change[-1].mean()
    decrement = max(-slope_along(here, change, penalty), 0.0)
    if whole:
        return Step(change, decrement, change)
    # The step may leave out weights that want to move.
    slope = steepest_slope(here.point[:-1], metric.centred(here.gradient)[:-1], penalty.l1)
    gain = float((slope * slope * metric.inverse).max(initial=0.0))
    return Step(change, max(decrement, min(gain, abs(here.value))), None)

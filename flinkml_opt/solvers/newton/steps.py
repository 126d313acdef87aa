"""The step from an accepted iterate: by the preconditioner, corrected by the history of L-BFGS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.certificate import Evidence
from flinkml_opt.solvers.newton.lasso import steepest_slope
from flinkml_opt.solvers.newton.line_search import slope_along
from flinkml_opt.solvers.newton.long_arrays import by_segments, dot, plus, scaled
from flinkml_opt.solvers.newton.preconditioner import OVERSHOOT, Preconditioner
from flinkml_opt.solvers.newton.state import Descent, Pair

# Below this share of the tolerance, a decrement of L-BFGS is checked against the preconditioner's own.
_SUSPICIOUS = 1e-4
# A proximal step that gains this share of the objective is not the last, so it need not be exact.
_SMALL_GAIN = 1e-4
# A preconditioner whose scale is right within this factor is trusted half way.
_ABOUT_RIGHT = 2.5


@dataclass(frozen=True)
class Step:
    change: Floats
    # The decrease to first order, of this step or of any bolder one that the preconditioner suggests.
    decrement: float
    # The step by the dense part at this point and nothing else, for centred features, where that is known.
    newton: Floats | None


def choose_step(evidence: Evidence, descent: Descent) -> Step:
    hessians = evidence.preconditioner.hessians
    fresh = bool(evidence.at.gram or (evidence.problem.traits.quadratic and hessians))
    return (_l1_step if evidence.penalty.has_l1 else _smooth_step)(evidence, descent, fresh)


def _smooth_step(evidence: Evidence, descent: Descent, fresh: bool) -> Step:
    here, preconditioner = evidence.here, evidence.preconditioner

    def by(history: Sequence[Pair]) -> Floats:
        return _corrected_step(preconditioner.solve, history, here.gradient)

    def along(change: Floats) -> tuple[Floats, float]:
        if evidence.problem.outputs > 1:
            by_segments(_level, change)
        return change, max(-dot(here.gradient, change), 0.0)

    newton = preconditioner.newton_step(here.point, here.gradient, evidence.penalty, 0.0) if fresh else None
    if newton is not None and evidence.at.takes_whole_hessian:
        plain = preconditioner.uncentred(newton.copy())
    else:
        plain = None
    change, decrement = along(by(descent.history) if descent.history or plain is None else plain)
    # One misleading pair can shrink a corrected step to nothing.
    suspicious = evidence.relative(decrement) <= _SUSPICIOUS * evidence.problem.tolerance
    if descent.history and (plain is not None or suspicious):
        decrement = max(decrement, along(by(()) if plain is None else plain)[1])
    return Step(change, decrement, newton)


def _level(change: Floats) -> None:
    """To move all classes alike changes no probability."""
    change -= np.dot(change, np.full((change.shape[1], 1), 1 / change.shape[1]))


def _l1_step(evidence: Evidence, descent: Descent, fresh: bool) -> Step:
    preconditioner, here, penalty = evidence.preconditioner, evidence.here, evidence.penalty
    whole, newton = len(preconditioner.rows) + len(evidence.columns.constant) >= len(here.point) - 1, None
    if fresh and (evidence.at.gram or whole) and preconditioner.spans(here.point):
        # A quadratic's model is exact, so its minimum is the answer and is worth finding.
        small_gain = np.inf if evidence.problem.traits.quadratic else _SMALL_GAIN * abs(evidence.objective)
        newton = preconditioner.newton_step(here.point, here.gradient, penalty, small_gain)
        change = preconditioner.uncentred(newton.copy())
    elif len(descent.objectives) == 1 and not here.point[:-1].any():
        change = np.zeros(here.point.shape)  # the gradient has only chosen the first working set
    else:
        l1 = penalty.l1_of(here.point)
        change = _orthant_step(preconditioner, descent.history, here.point, here.gradient, l1)
    if evidence.problem.outputs > 1:
        if newton is not None:
            end = here.point[:-1] + change[:-1]
            change[:-1] += penalty.balanced(end) - end
        change[-1] -= change[-1].mean()
    decrement = max(-slope_along(here, change, penalty), 0.0)
    if newton is not None and whole:
        return Step(change, decrement, newton)
    # The step may leave out weights that want to move.
    slope = steepest_slope(here.point[:-1], preconditioner.centred(here.gradient)[:-1], penalty.l1)
    gain = float((slope * slope * preconditioner.inverse).max(initial=0.0))
    return Step(change, max(decrement, min(gain, abs(here.value))), newton)


def _corrected_step(solve: Callable[[Floats], Floats], history: Sequence[Pair], gradient: Floats) -> Floats:
    """Minus the inverse Hessian times `gradient`, by the two-loop recursion. `solve` may work in place."""
    usable = [(step, turn, curvature) for step, turn in history if (curvature := dot(step, turn)) > 0]
    direction, shares = scaled(gradient, -1.0), []
    if not usable:
        return solve(direction)
    _, turn, curvature = usable[-1]
    scale = curvature / np.float64(dot(turn, solve(scaled(turn, 1.0))))
    for step, turn, curvature in reversed(usable):
        shares.append(dot(step, direction) / curvature)
        plus(direction, -shares[-1], turn, out=direction)
    scale = scale**0.5 if 1 / _ABOUT_RIGHT < scale < _ABOUT_RIGHT else scale
    direction = scaled(solve(direction), scale, out=direction)
    for (step, turn, curvature), share in zip(usable, reversed(shares), strict=True):
        plus(direction, share - dot(turn, direction) / curvature, step, out=direction)
    return direction


def _orthant_step(
    preconditioner: Preconditioner, history: Sequence[Pair], point: Floats, gradient: Floats, l1: Floats
) -> Floats:
    """The step of orthant-wise L-BFGS. A weight that would change sign stops at zero."""
    slope = steepest_slope(point, preconditioner.centred(gradient), l1)
    signs = np.where(point == 0, -np.sign(slope), np.sign(point))
    signs[-1] = 0.0
    free = signs != 0
    free[-1] = True
    places = np.flatnonzero(free)
    falling = np.where(slope * point > 0, OVERSHOOT * np.abs(point / slope), np.inf)
    restricted = preconditioner.restricted(free, falling[:-1])

    def spread_out(values: Floats) -> Floats:
        whole = np.zeros(point.shape)
        whole.ravel()[places] = values
        return whole

    # The recursion runs on the free weights alone, with centred features.
    centre = np.append(preconditioner.centre, 0.0)[places // point.shape[1]]
    outputs, free_history = places % point.shape[1], []
    for step, turn in history:
        free_step = step.take(places)
        free_step[-point.shape[1] :] += preconditioner.centre @ step[:-1]
        free_history.append((free_step, turn.take(places) - centre * turn[-1, outputs]))
    direction = _corrected_step(
        lambda pull: restricted.solve_centred(spread_out(pull), free).take(places),
        free_history,
        slope.take(places),
    )
    direction = spread_out(direction)
    for _ in range(30):  # down to the last digit
        step = np.where((point + direction) * signs < 0, -point, direction)
        if np.vdot(step, slope) < 0:
            break
        direction *= 0.25
    return preconditioner.uncentred(step)

"""The minimum of a quadratic plus an L1 penalty, with exact zeros: the step of proximal Newton."""

import numpy as np

from flinkml_opt.objective.penalties import soft_threshold
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.cholesky import Cholesky

_MOST_ROUNDS = 60
_LEAST_DAMPING = 1e-12


def steepest_slope(point: Floats, gradient: Floats, l1: Floats | float) -> Floats:
    """The smallest subgradient of a smooth function plus l1 |point|. It is 0 only at the minimum."""
    return np.where(point == 0, soft_threshold(gradient, l1), gradient + l1 * np.sign(point))


def minimize_lasso(
    hessian: Floats, gradient: Floats, start: Floats, l1: Floats, small_gain: float
) -> tuple[Floats, bool]:
    """Minimise g's + s'Hs / 2 + l1 |start + s|. Returns start + s, and whether it is the minimum.

    Each round takes a damped Newton step among the weights that are not zero or want to leave zero.
    Damping carries it across the flat directions of collinear columns, and ends near 0. Past `small_gain`,
    another pass will follow in any case, so most of the gain will do.
    """
    point, damping, gained = start.copy(), 1e-3, 0.0
    noise = 1e-13 * (np.abs(gradient) + l1)
    if not start.any():
        # Where columns are correlated, a weak penalty's signs are those of the unpenalised minimum.
        bold = -Cholesky.of(hessian, damping).solve(gradient)
        bend = hessian @ bold
        if -bold @ (gradient + 0.5 * bend) > 4 * (l1 @ np.abs(bold)):
            point, gradient = bold, gradient + bend
    for _ in range(_MOST_ROUNDS):
        slope = steepest_slope(point, gradient, l1)
        slope[np.abs(slope) <= noise] = 0.0
        if not slope.any():
            return point, True
        step, blocked = _step_within_signs(hessian, slope, point, l1 > 0, damping)
        bend = hessian @ step
        gain = -float(step @ (slope + 0.5 * bend))
        if gain <= 0:
            if not blocked:
                return point, True
            damping = max(30 * damping, 1e-6)
            continue
        point += step
        gradient, gained = gradient + bend, gained + gain
        if gained > small_gain and gain < 0.01 * gained:
            break
        settled = not blocked and not (np.abs(gradient) > l1 + noise)[(point == 0) & (l1 > 0)].any()
        if settled and damping <= _LEAST_DAMPING:
            return point, True
        damping = max(damping * (1e-10 if settled else 0.1), _LEAST_DAMPING)
    return point, False


def _step_within_signs(
    hessian: Floats, slope: Floats, point: Floats, penalized: np.ndarray, damping: float
) -> tuple[Floats, bool]:
    """Weights that would change sign stop at zero, and the others are solved for again."""
    signs = np.where(point == 0, -np.sign(slope), np.sign(point)) * penalized
    free, blocked = (signs != 0) | ~penalized, False
    while True:
        step = np.where(free, 0.0, -point)
        pull = slope + hessian @ step if blocked else slope
        step[free] = -Cholesky.of(hessian[free][:, free], damping).solve(pull[free])
        crossing = (point + step) * signs < 0
        if not crossing.any():
            return step, blocked
        free &= ~crossing
        blocked = True

"""The minimum of a quadratic plus an L1 penalty, with exact zeros: the step of proximal Newton."""

import numpy as np

from flinkml_opt.objective.penalties import soft_threshold
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.hessian import Hessian

# The next pass goes on from where these end.
_MOST_ROUNDS = 60
# A cautious round may drop just one weight. To stop these while little is gained would pass for an optimum.
_MOST_CAUTIOUS_ROUNDS = 600
# Damping carries the first rounds across the flat directions of collinear columns.
_FIRST_DAMPING = 1e-3
# Below this, damping changes no step but those along near duplicates, and may go at once.
_SLIGHT_DAMPING = 1e-12
# A round that loses is tried again with more damping. After so many, all steps are cautious.
_MOST_LOSSES = 5
# A slope below this share of its terms is their rounding.
_ROUNDING = 1e-13
# Where another pass will follow in any case, a round that adds less than this share is the last.
_SMALL_ROUND = 0.01


def steepest_slope(point: Floats, gradient: Floats, l1: Floats | float) -> Floats:
    """The smallest subgradient of a smooth function plus l1 |point|. It is 0 only at the minimum."""
    return np.where(point == 0, soft_threshold(gradient, l1), gradient + l1 * np.sign(point))


def minimize_lasso(
    hessian: Hessian, gradient: Floats, start: Floats, l1: Floats, small_gain: float
) -> Floats:
    """The step s that minimises g's + s'Hs / 2 + l1 |start + s|.

    Each round takes a damped Newton step among the weights that are not zero or want to leave zero. Past
    `small_gain`, most of the gain will do.
    """
    # The steps are summed apart from the start, which would round the last ones off.
    moved, damping, gained, losses = np.zeros_like(start), _FIRST_DAMPING, 0.0, 0
    noise = _ROUNDING * (np.abs(gradient) + l1)
    if not start.any():
        # Where columns are correlated, a weak penalty's signs are those of the unpenalised minimum.
        bold = -hessian.factor(None, damping).solve(gradient)
        turn = hessian.times(bold)
        if -bold @ (gradient + 0.5 * turn) > 4 * (l1 @ np.abs(bold)):
            moved, gradient = bold, gradient + turn
    for done in range(_MOST_CAUTIOUS_ROUNDS):
        point, cautious = start + moved, losses >= _MOST_LOSSES
        if done >= _MOST_ROUNDS and (gained > small_gain or not cautious):
            break
        slope = steepest_slope(point, gradient, l1)
        slope[np.abs(slope) <= noise] = 0.0
        if not slope.any():
            break
        step, blocked = _step_within_signs(hessian, slope, point, l1 > 0, damping, cautious)
        turn = hessian.times(step)
        gain = -float(step @ (slope + 0.5 * turn))
        if not gain > 0:
            if cautious or not blocked:
                break
            losses, damping = losses + 1, max(30 * damping, _FIRST_DAMPING**2)
            continue
        zero = point + step == 0
        moved, gradient, gained = np.where(zero, -start, moved + step), gradient + turn, gained + gain
        if gained > small_gain and gain < _SMALL_ROUND * gained and not cautious:
            break
        settled = not blocked and not (np.abs(gradient) > l1 + noise)[zero & (l1 > 0)].any()
        if settled and damping == hessian.least_damping:
            break
        damping = hessian.least_damping if settled or damping < 10 * _SLIGHT_DAMPING else 0.1 * damping
    return moved


def _step_within_signs(
    hessian: Hessian, slope: Floats, point: Floats, penalized: np.ndarray, damping: float, cautious: bool
) -> tuple[Floats, bool]:
    """A step in which no weight changes sign, and whether one would have.

    Those that would stop at zero, and the others are solved for again. That is quick, and may lose. A
    cautious step ends where the first one reaches zero, and always gains.
    """
    signs = np.where(point == 0, -np.sign(slope), np.sign(point)) * penalized
    free, blocked = (signs != 0) | ~penalized, False
    while True:
        step = np.where(free, 0.0, -point)
        pull = slope + hessian.times(step) if blocked else slope
        step[free] = -hessian.factor(free, damping).solve(pull[free])
        crossing = (point + step) * signs < 0
        if not crossing.any():
            return step, blocked
        if cautious and not (crossing & (point == 0)).any():
            shares = np.where(crossing, -point / step, np.inf)
            return np.where(shares == shares.min(), -point, shares.min() * step), True
        free &= ~(crossing & (point == 0) if cautious else crossing)
        blocked = True

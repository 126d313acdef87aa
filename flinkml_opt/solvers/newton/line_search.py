"""Whether a step is accepted, and what to try if not.

The pass that tests a step also serves the next one, so a good step costs nothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.penalty import Penalty

# Enough to halve a step down to its last digit.
MOST_TRIALS = 60
# The usual constants of the Wolfe conditions, for the value and for the slope.
_SUFFICIENT_DECREASE = 1e-4
_STILL_STEEP = 0.9
# The share of a long sum that may be its rounding.
_ROUNDING = 1e-11

# A share of the step, the rise of the objective up to there, and its slope there.
Mark = tuple[float, float, float]


@storable("iterate")
@dataclass(frozen=True)
class Iterate:
    point: Floats
    # The objective that is being minimised, so with any smoothing.
    value: float
    # Of the loss and the L2 term.
    gradient: Floats
    # How far `value` may be off, where predictions are small differences of large terms.
    noise: float = 0.0


@storable("line-search")
@dataclass(frozen=True)
class Search:
    """A step that was too long, and two shares of it that have the best between them."""

    step: Floats
    low: Mark
    high: Mark
    # The share to try next.
    share: float
    trials: int
    # The trials in a row that were too long.
    streak: int


def slope_along(start: Iterate, step: Floats, penalty: Penalty | None) -> float:
    """The change in the objective along a step, if the loss were linear."""
    slope = float(np.vdot(start.gradient, step))
    if penalty and penalty.has_l1:
        weights, change = start.point[:-1], step[:-1]
        # |w + s| - |w|, without the cancellation.
        same_sign = weights * (weights + change) > 0
        growth = np.where(same_sign, np.sign(weights) * change, np.abs(weights + change) - np.abs(weights))
        slope += float((penalty.l1 * growth).sum())
    return slope


def search_on(
    search: Search | None, last: Iterate, here: Iterate, expected: float, penalty: Penalty | None
) -> Search | None:
    """None if `here` is accepted. `expected` is at least the fall that the whole step promised."""
    rise = here.value - last.value
    if search is None and rise < -_SUFFICIENT_DECREASE * expected:
        return None
    step, share = (search.step, search.share) if search else (here.point - last.point, 1.0)
    first_slope = slope_along(last, share * step, penalty) / share
    slope = -slope_along(here, -share * step, penalty) / share
    # Near the end values differ by rounding alone, and slopes still tell.
    rounding = _ROUNDING * abs(last.value) + last.noise
    level = rise <= rounding and (slope <= -first_slope or first_slope >= -last.noise)
    fell = rise <= _SUFFICIENT_DECREASE * share * first_slope or level
    fell |= slope <= 0 and rise <= 1e4 * _ROUNDING * abs(last.value) + last.noise
    mark = (share, rise, slope)
    if search is None:
        return None if fell else _between(step, (0.0, 0.0, first_slope), mark, 1, 1)
    if not fell:
        return _between(step, search.low, mark, search.trials + 1, search.streak + 1)
    # Short of a wall, the curvature shows nothing of it, and the next step would be this one again.
    if slope < _STILL_STEEP * first_slope < 0 and search.trials < MOST_TRIALS - 10:
        return _between(step, mark, search.high, search.trials + 1, 0)
    return None


def _between(step: Floats, low: Mark, high: Mark, trials: int, streak: int) -> Search:
    """Guess the minimum of a line that stays straight for a while, and then curves up."""
    length, turn = high[0] - low[0], high[2] - low[2]
    excess = high[1] - low[1] - low[2] * length
    guess = 0.1
    if math.isfinite(excess + turn) and excess > 0 and turn > 0:
        curved = 2 * excess / (turn * length)  # the share of the way that a parabola would take up
        guess = 1 - curved * (1 + low[2] / turn) if curved <= 1 + 1e-6 else 1 - curved / 2
        if curved > 1:
            guess = min(guess, 0.5 * -low[2] * length / excess) if guess > 0.1 else guess
    # A guess that keeps erring is overruled, ever more boldly.
    bound = 0.5 ** (2 ** min(streak - 2, 4)) if streak > 1 else 0.9
    if low[0] and trials > 3:
        guess = 1 / (1 + math.sqrt(high[0] / low[0]))  # the geometric mean
    elif streak > 0:
        guess = min(guess, bound)
    return Search(step, low, high, low[0] + max(guess, 1e-13) * length, trials, streak)

"""L-BFGS: what the last steps have shown of the Hessian, laid over a metric."""

from collections.abc import Callable

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.lasso import steepest_slope
from flinkml_opt.solvers.newton.long_arrays import dot, plus, scaled
from flinkml_opt.solvers.newton.metric import Metric

_OVERSHOOT = 4.0

# A step, and the change in the gradient across it.
Pair = tuple[Floats, Floats]


def corrected_step(solve: Callable[[Floats], Floats], pairs: list[Pair], gradient: Floats) -> Floats:
    """Minus the inverse Hessian times `gradient`, by the two-loop recursion. `solve` may work in place."""
    usable = [(step, change, bend) for step, change in pairs if (bend := dot(step, change)) > 0]
    direction, shares = scaled(gradient, -1.0), []
    if not usable:
        return solve(direction)
    _, change, bend = usable[-1]
    scale = bend / np.float64(dot(change, solve(scaled(change, 1.0))))
    for step, change, bend in reversed(usable):
        shares.append(dot(step, direction) / bend)
        plus(direction, -shares[-1], change, out=direction)
    # A metric that is about right already is trusted half way.
    direction = scaled(solve(direction), scale**0.5 if 0.4 < scale < 2.5 else scale, out=direction)
    for (step, change, bend), share in zip(usable, reversed(shares), strict=True):
        plus(direction, share - dot(change, direction) / bend, step, out=direction)
    return direction


def orthant_step(metric: Metric, pairs: list[Pair], point: Floats, gradient: Floats, l1: Floats) -> Floats:
    """The step under an L1 penalty. A weight that would change sign stops at zero."""
    slope = steepest_slope(point, metric.centred(gradient), l1)
    signs = np.where(point == 0, -np.sign(slope), np.sign(point))
    signs[-1] = 0.0
    free = signs != 0
    free[-1] = True
    places = np.flatnonzero(free)
    # Where a weight's rows have gone flat, the penalty alone would pull it infinitely far past zero.
    falling = np.where(slope * point > 0, _OVERSHOOT * np.abs(point / slope), np.inf)
    restricted = metric.restricted(free, falling[:-1])

    def spread_out(values: Floats) -> Floats:
        whole = np.zeros(point.shape)
        whole.ravel()[places] = values
        return whole

    # The recursion runs on the free weights alone, with centred features.
    centre, outputs = np.append(metric.centre, 0.0)[places // point.shape[1]], places % point.shape[1]
    free_pairs = []
    for step, change in pairs:
        free_step = step.take(places)
        free_step[-point.shape[1] :] += metric.centre @ step[:-1]
        free_pairs.append((free_step, change.take(places) - centre * change[-1, outputs]))
    direction = corrected_step(
        lambda pull: restricted.solve_centred(spread_out(pull), free).take(places),
        free_pairs,
        slope.take(places),
    )
    direction = spread_out(direction)
    for _ in range(30):
        step = np.where((point + direction) * signs < 0, -point, direction)
        if np.vdot(step, slope) < 0:
            break
        direction *= 0.25
    return metric.uncentred(step)

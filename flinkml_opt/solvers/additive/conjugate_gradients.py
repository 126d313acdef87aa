"""Preconditioned conjugate gradients, for arrays of any shape."""

from collections.abc import Callable

import numpy as np

from flinkml_opt.objective.vectors import Floats

# The first iterations may only clear a few stiff directions, which hid all the others.
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 8, 300
_ROUNDING = 1e-8

Operator = Callable[[Floats], Floats]


def solved(times: Operator, precondition: Operator, target: Floats, accuracy: float) -> Floats:
    """The x whose `times(x)` misses `target` by a share of `accuracy`, in the preconditioner's norm."""
    solution, residual = np.zeros(target.shape), target
    direction, last, first = solution, 1.0, 0.0
    for iteration in range(_MOST_ITERATIONS):
        guess = precondition(residual)
        size = float(np.vdot(guess, residual))
        first = first or size
        if not size > (accuracy if iteration >= _FEWEST_ITERATIONS else _ROUNDING) ** 2 * first:
            break
        direction, last = guess + size / last * direction, size
        product = times(direction)
        if not (curvature := float(np.vdot(direction, product))) > 0:
            break
        solution, residual = solution + size / curvature * direction, residual - size / curvature * product
    return solution

"""The penalty of one descent, on weights in the input's units."""

from typing import Any

import numpy as np

from flinkml_opt.objective.penalties import NormPenalty, soft_threshold
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.columns import Columns
from flinkml_opt.solvers.newton.long_arrays import by_segments


class Penalty:
    """lambda R(spread * w). `l1` and `l2` are each weight's factors: numbers, or of shape (features, 1)."""

    def __init__(self, norm: NormPenalty, constant: float, columns: Columns) -> None:
        self._norm, self.constant, self._spread = norm, constant, columns.spread
        l1, l2 = (constant * share for share in norm.shares)
        self.has_l1, self.has_l2 = l1 > 0, l2 > 0
        self.l1: Any = l1 and l1 * columns.spread
        self.l2: Any = l2 and l2 * columns.spread**2

    def value(self, weights: Floats) -> float:
        def norm(weights: Floats, spread: Any) -> float:
            return self._norm.value(weights * spread if isinstance(spread, np.ndarray) else weights)

        return self.constant * float(by_segments(norm, weights, self._spread))

    def l1_of(self, point: Floats) -> Floats:
        """The L1 factor of each entry of a point, so 0 for the intercepts."""
        factors = np.zeros(point.shape)
        factors[:-1] = self.l1
        return factors

    def stretched(self, weights: Floats, stretches: Floats) -> Floats:
        """The value at each of these multiples of the weights."""
        linear = float((self.l1 * np.abs(weights)).sum()) if self.has_l1 else 0.0
        return stretches * linear + stretches**2 * (self.value(weights) - linear)

    def duality_gap(self, weights: Floats, gradient: Floats, loss: float, blur: float) -> float:
        """How far the objective can be above its minimum, by the tangent plane of the loss.

        `gradient` is that of the loss and the L2 term. It may be off by `blur`, in standardised units.
        """
        if not self.has_l1:
            return float(self._dual_norm(gradient) + blur / np.sqrt(2 * self.constant)) ** 2
        l1, l2 = (self.constant * share for share in self._norm.shares)
        gradient = gradient - self.l2 * weights
        value, along = self.value(weights), float(np.vdot(gradient, weights))
        # Flattened until the L1 term outweighs it, the plane still lies below a loss that is never negative.
        share = l1 / max(l1, float(np.abs(gradient / self._spread).max(initial=0.0)) + blur)
        gap = (1.0 - share) * abs(loss) + value + share * along
        if self.has_l2:
            excess = self._dual_norm(soft_threshold(gradient, self.l1))
            gap = min(gap, value + along + (excess + blur / np.sqrt(2 * l2)) ** 2)
        return max(gap, 0.0)

    def absorbed(self, slopes: Floats, objective: float) -> float:
        """The most that the objective can fall along slopes of these sizes, which only the penalty bounds."""
        if not slopes.any():
            return 0.0
        # As in `duality_gap`: to flatten the loss's plane by a share costs that share of loss and penalty.
        by_l1 = 2 * abs(objective) * float((slopes / self.l1).max()) if self.has_l1 else np.inf
        return min(by_l1, self._dual_norm(slopes) ** 2) if self.has_l2 else by_l1

    def balanced(self, weights: Floats) -> Floats:
        """Of multinomial weights that differ by a constant for each feature, those of the least penalty."""
        l1, l2 = self._norm.shares
        ordered, classes = np.sort(weights, axis=1), weights.shape[1]
        if not l2:
            shift = np.clip(0.0, ordered[:, (classes - 1) // 2], ordered[:, classes // 2])
            return np.asarray(weights - shift[:, None])
        # The minimum is the median of the kinks and of the minima of the parabolas between them.
        pulls = l1 / (l2 * self._spread) * np.linspace(-1, 1, classes + 1)
        minima = weights.mean(axis=1, keepdims=True) + pulls
        return np.asarray(weights - np.median(np.hstack([ordered, minima]), axis=1, keepdims=True))

    def _dual_norm(self, gradient: Floats) -> float:
        return float(np.sqrt(by_segments(lambda part, l2: np.vdot(part, part / l2), gradient, self.l2) / 2))

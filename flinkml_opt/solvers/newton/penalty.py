"""The penalty of one fit, on weights in the input's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt.objective.penalties import NormPenalty, soft_threshold
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.long_arrays import piecewise
from flinkml_opt.solvers.newton.survey import Survey


@storable("columns")
@dataclass(frozen=True)
class Columns:
    """What the survey found."""

    # Shape (features, 1), or 1.0. To standardise a feature is to penalise its weight times its spread,
    # since no step depends on the features' units.
    spread: Any
    # The features whose weight stays 0.
    constant: np.ndarray
    lowest: Floats | None
    highest: Floats | None

    @classmethod
    def of(cls, survey: Survey, standardized: np.ndarray, features: int, fit_intercept: bool) -> "Columns":
        constant = np.zeros(features, bool)
        spread: Any = 1.0
        if survey.lowest is not None:
            constant = (survey.lowest == survey.highest) & (fit_intercept | (survey.lowest == 0))
        if survey.moments:
            deviation = survey.moments.standard_deviation
            constant[standardized[deviation == 0]] = True
            spread = np.ones((features, 1))
            spread[standardized, 0] = np.where(deviation > 0, deviation, 1.0)
        return cls(spread, np.flatnonzero(constant), survey.lowest, survey.highest)

    def extent(self, centre: Floats) -> Floats | None:
        """How far each feature gets from `centre`, if that is known."""
        if self.lowest is None or self.highest is None or self.lowest.min(initial=0.0) == -np.inf:
            return None
        extent: Floats = np.maximum(self.highest - centre, centre - self.lowest)
        return extent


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

        return self.constant * float(piecewise(norm, weights, self._spread))

    def stretched(self, weights: Floats, stretches: Floats) -> Floats:
        """The value at each of these multiples of the weights."""
        linear = float((self.l1 * np.abs(weights)).sum()) if self.has_l1 else 0.0
        return stretches * linear + stretches**2 * (self.value(weights) - linear)

    def duality_gap(self, weights: Floats, gradient: Floats, loss: float, blur: float) -> float:
        """How far the objective can be above its minimum, by the tangent plane of the loss.

        `gradient` is that of the loss and the L2 term. It may be off by `blur`, in standardised units.
        """
        if not self.has_l1:
            return (
                (self._dual_norm(gradient) + blur / np.sqrt(2 * self.constant)) ** 2
                if self.has_l2
                else np.inf
            )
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

    def _dual_norm(self, gradient: Floats) -> float:
        return float(np.sqrt(piecewise(lambda part, l2: np.vdot(part, part / l2), gradient, self.l2) / 2))

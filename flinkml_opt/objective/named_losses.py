"""Further losses, written as a user's would be, and the names that `--loss` knows."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, LossTraits, PartialLossFunction, SquaredLoss
from flinkml_opt.objective.summary import LabelSummary
from flinkml_opt.objective.vectors import Floats

# Huber's choice: the fit keeps 95% of the efficiency of least squares when the errors are Gaussian.
_HUBER_SPREADS = 1.345


@dataclass(frozen=True)
class SquaredHingeLoss(PartialLossFunction):
    """max(0, 1 - y p)^2."""

    task = "classification"
    traits = LossTraits(non_negative=True, kink=0.0, piecewise_quadratic=True, squared_hinge=True)

    def loss(self, p: Floats, y: Floats) -> Floats:
        return np.square(np.maximum(1.0 - y * p, 0.0))

    def derivative(self, p: Floats, y: Floats) -> Floats:
        return -2.0 * y * np.maximum(1.0 - y * p, 0.0)

    def curvature(self, p: Floats, y: Floats) -> Floats:
        return (y * p < 1.0) * np.float64(2.0)

    def curvature_radius(self, p: Floats, y: Floats) -> Floats:
        return np.abs(1.0 - y * p)


@dataclass(frozen=True)
class HuberLoss(PartialLossFunction):
    """(p - y)^2 / 2 up to `threshold`, and linear beyond. By default that follows the residuals' spread."""

    threshold: float | None = None

    task = "regression"
    traits = LossTraits(non_negative=True, kink=0.0, piecewise_quadratic=True, robust=True)

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0.0 < self.threshold < math.inf:
            raise UsageError(f"threshold is {self.threshold}, and must be above 0")

    def loss(self, p: Floats, y: Floats) -> Floats:
        slope = self.derivative(p, y)
        return slope * (p - y - 0.5 * slope)

    def derivative(self, p: Floats, y: Floats) -> Floats:
        return np.clip(p - y, -self._threshold, self._threshold)

    def curvature(self, p: Floats, y: Floats) -> Floats:
        return (np.abs(p - y) <= self._threshold).astype(np.float64)

    def curvature_radius(self, p: Floats, y: Floats) -> Floats:
        return np.abs(np.abs(p - y) - self._threshold)

    def for_labels(self, labels: LabelSummary) -> "HuberLoss":
        # Before any weight is fitted, the residuals spread as the labels do.
        return self.for_residuals(labels.spread) if self.follows_residuals else self

    @property
    def follows_residuals(self) -> bool:
        return self.threshold is None

    def for_residuals(self, spread: float) -> "HuberLoss":
        return dataclasses.replace(self, threshold=_HUBER_SPREADS * spread)

    @property
    def _threshold(self) -> float:
        return self.threshold or _HUBER_SPREADS


class _Deviance(PartialLossFunction):
    """Half the deviance of a mean exp(p) whose variance grows as the mean to the `power`."""

    task = "regression"
    link = "log"
    traits = LossTraits(non_negative=True, kink=0.0, self_concordant=True)
    power: float

    def loss(self, p: Floats, y: Floats) -> Floats:
        # In terms of log(mean / y), so that a close fit loses no digits.
        counted = y > 0
        labels = np.where(counted, y, 1.0)
        excess = p - np.log(labels)
        rising, falling = 2.0 - self.power, 1.0 - self.power
        losses = labels**rising * (_growth(excess, rising) - _growth(excess, falling))
        return losses if counted.all() else np.where(counted, losses, np.exp(rising * p) / rising)

    def derivative(self, p: Floats, y: Floats) -> Floats:
        return np.exp((2.0 - self.power) * p) - self._pull(p, y)

    def curvature(self, p: Floats, y: Floats) -> Floats:
        rising, falling = 2.0 - self.power, 1.0 - self.power
        return rising * np.exp(rising * p) - falling * self._pull(p, y)

    def _pull(self, p: Floats, y: Floats) -> Floats:
        # Capped, so that a label of 0 never meets an infinity.
        return y * np.exp(np.minimum((1.0 - self.power) * p, 700.0))

    def for_labels(self, labels: LabelSummary) -> PartialLossFunction:
        name = loss_name(self)
        if self.power == 2.0 and labels.minimum <= 0:
            raise InputError(f"the {name} loss needs labels above 0, and the smallest is {labels.minimum:g}")
        if labels.minimum < 0:
            raise InputError(
                f"the {name} loss needs labels of 0 or more, and the smallest is {labels.minimum:g}"
            )
        if labels.maximum == 0:
            raise InputError(f"the {name} loss needs some label above 0, and all are 0")
        return self


def _growth(excess: Floats, rate: float) -> Floats:
    return np.expm1(rate * excess) / rate if rate else excess


@dataclass(frozen=True)
class PoissonLoss(_Deviance):
    """y log(y / m) - y + m, with m = exp(p): for counts."""

    power = 1.0


@dataclass(frozen=True)
class GammaLoss(_Deviance):
    """log(m / y) + y / m - 1, with m = exp(p): for positive amounts."""

    power = 2.0


@dataclass(frozen=True)
class TweedieLoss(_Deviance):
    """Between Poisson (`power` 1) and gamma (2): for amounts that are often exactly 0."""

    power: float = 1.5

    def __post_init__(self) -> None:
        if not 1.0 <= self.power <= 2.0:
            raise UsageError(f"power is {self.power}, and must be from 1 to 2, where the loss is convex")


# Each field of a class is a `--loss_param`.
LOSSES: dict[str, type[PartialLossFunction]] = {
    "squared": SquaredLoss,
    "logistic": LogisticLoss,
    "hinge": HingeLoss,
    "squared-hinge": SquaredHingeLoss,
    "huber": HuberLoss,
    "poisson": PoissonLoss,
    "gamma": GammaLoss,
    "tweedie": TweedieLoss,
}


def loss_name(loss: PartialLossFunction) -> str:
    """The value of `--loss` that names this loss."""
    kind = type(loss)
    names = (name for name, known in LOSSES.items() if known is kind)
    return next(names, f"{kind.__module__}:{kind.__qualname__}")

"""Partial losses: functions of predictions and labels alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from flinkml_opt.objective.summary import LabelSummary
from flinkml_opt.objective.vectors import Floats, Task

Link = Literal["identity", "log", "logit"]


@dataclass(frozen=True, kw_only=True)
class LossTraits:
    """What `Trainer` may take for granted about a loss. By default that is nothing but convexity."""

    non_negative: bool = False
    # The jump in the derivative, or 0 if it is continuous. None has the solver look for one.
    kink: float | None = None
    # Whether the curvature is the same everywhere, so that one Newton step ends at the optimum.
    quadratic: bool = False
    # Whether the curvature changes by a factor of e at most when the prediction moves by 1.
    self_concordant: bool = False
    # Whether the curvature only jumps, at the distance that `curvature_radius` gives.
    piecewise_quadratic: bool = False
    # Whether the loss is max(0, 1 - y p), its square, or log(1 + exp(-y p)).
    hinge: bool = False
    squared_hinge: bool = False
    logistic: bool = False
    # Whether a wild label adds much to the loss, and little to the gradient.
    robust: bool = False


class PartialLossFunction(ABC):
    """L(p, y) for whole arrays of predictions and labels. A classifier's labels are -1 and +1."""

    task: ClassVar[Task]
    # A model predicts exp(p) under "log", and gives probabilities under "logit".
    link: ClassVar[Link] = "identity"
    traits: ClassVar[LossTraits] = LossTraits()

    def __init_subclass__(cls, **keywords: Any) -> None:
        """A class with a formula of its own inherits nothing that described its parent's."""
        super().__init_subclass__(**keywords)

        def generation(name: str) -> int:
            return next(number for number, base in enumerate(cls.__mro__) if name in vars(base))

        if generation("traits") > min(map(generation, ("loss", "derivative", "curvature"))):
            cls.traits = LossTraits()
        if generation("curvature") > generation("derivative"):
            cls.curvature = PartialLossFunction.curvature  # type: ignore[method-assign]

    @abstractmethod
    def loss(self, p: Floats, y: Floats) -> Floats: ...

    @abstractmethod
    def derivative(self, p: Floats, y: Floats) -> Floats:
        """dL/dp."""

    def curvature(self, p: Floats, y: Floats) -> Floats:
        """d2L/dp2. By default, a central difference of `derivative`."""
        step = 1e-5 * np.maximum(np.abs(p), 1.0)
        return np.maximum(self.derivative(p + step, y) - self.derivative(p - step, y), 0.0) / (2 * step)

    def curvature_radius(self, p: Floats, y: Floats) -> Floats:
        """For a piecewise quadratic loss, how far p can move before its curvature jumps."""
        raise NotImplementedError

    def for_labels(self, labels: LabelSummary) -> "PartialLossFunction":
        """The loss to use on these training labels. Raises InputError if it cannot take them."""
        return self

    @property
    def follows_residuals(self) -> bool:
        """Whether a parameter is left to the spread of the residuals, which `for_residuals` then takes."""
        return False

    def for_residuals(self, spread: float) -> "PartialLossFunction":
        return self

    def for_many_classes(self) -> "ManyClassLoss":
        return Multinomial() if self.traits.logistic else OneAgainstRest(self)


@dataclass(frozen=True)
class SquaredLoss(PartialLossFunction):
    """(p - y)^2 / 2."""

    task = "regression"
    traits = LossTraits(non_negative=True, kink=0.0, quadratic=True, self_concordant=True)

    def loss(self, p: Floats, y: Floats) -> Floats:
        return 0.5 * np.square(p - y)

    def derivative(self, p: Floats, y: Floats) -> Floats:
        return p - y

    def curvature(self, p: Floats, y: Floats) -> Floats:
        return np.ones_like(p)


@dataclass(frozen=True)
class LogisticLoss(PartialLossFunction):
    """log(1 + exp(-y p)), finite at any margin. With more than two classes it is multinomial."""

    task = "classification"
    link = "logit"
    traits = LossTraits(non_negative=True, kink=0.0, self_concordant=True, logistic=True)

    def loss(self, p: Floats, y: Floats) -> Floats:
        # Several times faster than np.logaddexp, which has no vector kernel.
        return np.log1p(np.exp(-np.abs(p))) - np.minimum(y * p, 0.0)

    def derivative(self, p: Floats, y: Floats) -> Floats:
        return y / (-1.0 - np.exp(np.minimum(y * p, 700.0)))

    def curvature(self, p: Floats, y: Floats) -> Floats:
        odds = np.exp(-np.abs(p))
        return odds / np.square(1.0 + odds)


@dataclass(frozen=True)
class HingeLoss(PartialLossFunction):
    """max(0, 1 - y p)."""

    task = "classification"
    traits = LossTraits(non_negative=True, kink=1.0, hinge=True)

    def loss(self, p: Floats, y: Floats) -> Floats:
        return np.maximum(1.0 - y * p, 0.0)

    def derivative(self, p: Floats, y: Floats) -> Floats:
        return np.where(y * p <= 1.0, -y, 0.0)


class ManyClassLoss(ABC):
    """A loss of predictions of shape (n, k) and labels 0 to k - 1."""

    @abstractmethod
    def loss_and_derivative(self, p: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Each row's loss, and its derivative by each of the row's k predictions."""


@dataclass(frozen=True)
class OneAgainstRest(ManyClassLoss):
    """The sum of k two-class losses, each of one class against all others."""

    binary: PartialLossFunction

    def loss_and_derivative(self, p: Floats, y: Floats) -> tuple[Floats, Floats]:
        flat, signs = p.ravel(), class_signs(y, p.shape[1]).ravel()
        losses = self.binary.loss(flat, signs).reshape(p.shape).sum(axis=1)
        return losses, self.binary.derivative(flat, signs).reshape(p.shape)


@dataclass(frozen=True)
class Multinomial(ManyClassLoss):
    """log(sum_c exp(p_c)) - p_y."""

    def loss_and_derivative(self, p: Floats, y: Floats) -> tuple[Floats, Floats]:
        own = np.arange(len(y)), y.astype(np.intp)
        shifted = p - p.max(axis=1, keepdims=True)
        derivative = np.exp(shifted)
        # The other classes are summed apart, since 1 less a probability near 1 has no digits left.
        own_share, derivative[own] = derivative[own], 0.0
        others = derivative.sum(axis=1)
        derivative[own] = -others
        derivative /= (own_share + others)[:, None]
        return np.log1p(own_share - 1.0 + others) - shifted[own], derivative


def class_signs(y: Floats, classes: int) -> Floats:
    """Shape (n, k): +1 in each row's own class, and -1 in the others."""
    return np.where(y[:, None] == np.arange(classes), 1.0, -1.0)

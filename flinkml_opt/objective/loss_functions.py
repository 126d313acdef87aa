"""Prediction functions, and loss functions that turn a block into its sums."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from flinkml_opt.errors import UsageError
from flinkml_opt.objective.blocks import Block, times, transposed_times
from flinkml_opt.objective.losses import PartialLossFunction
from flinkml_opt.objective.summary import LabelSummary
from flinkml_opt.objective.vectors import Floats, Matrix, Task, WeightVector
from flinkml_opt.serialization import storable


@storable("loss-sums")
@dataclass(slots=True)
class LossSums:
    """The sums of the loss and of its gradient, and the number of rows (their weight, if they have any)."""

    loss: float
    gradient: WeightVector
    count: float

    def merge(self, other: Self) -> Self:
        self.loss += other.loss
        self.gradient.weights += other.gradient.weights
        self.gradient.intercept += other.gradient.intercept
        self.count += other.count
        return self


class PredictionFunction(ABC):
    """The predictions p of the rows of `X`, which is a NumPy array or a SciPy CSR array."""

    @abstractmethod
    def predict(self, X: Matrix, weights: WeightVector) -> Floats: ...

    @abstractmethod
    def gradient(self, X: Matrix, weights: WeightVector, r: Floats) -> WeightVector:
        """The sum over the rows of r_i dp_i/d(weights)."""


@dataclass(frozen=True)
class LinearPrediction(PredictionFunction):
    """p = w . x + b."""

    def predict(self, X: Matrix, weights: WeightVector) -> Floats:
        p = times(X, weights.weights.T)
        p += weights.intercept
        return p

    def gradient(self, X: Matrix, weights: WeightVector, r: Floats) -> WeightVector:
        return WeightVector(transposed_times(X, r).T, np.add.reduce(r))


class LossFunction(ABC):
    """The data's part of the objective."""

    task: Task

    @abstractmethod
    def loss_gradient(self, block: Block, weights: WeightVector) -> LossSums:
        """The sums over `block.features` and `block.labels`, weighted by `block.row_weights` if set."""

    def for_labels(self, labels: LabelSummary) -> "LossFunction":
        """The loss to use on these training labels. Raises InputError if it cannot take them."""
        return self


@dataclass
class GenericLossFunction(LossFunction):
    """A partial loss of the predictions of a prediction function."""

    partial_loss: PartialLossFunction
    prediction_function: PredictionFunction = dataclasses.field(default_factory=LinearPrediction)

    def __post_init__(self) -> None:
        self.task = _task_of(self.partial_loss)

    def loss_gradient(self, block: Block, weights: WeightVector) -> LossSums:
        partial, y = self.partial_loss, block.labels
        p = self.prediction_function.predict(block.features, weights)
        if p.ndim == 1:
            losses, r = partial.loss(p, y), partial.derivative(p, y)
        else:
            losses, r = partial.for_many_classes().loss_and_derivative(p, y)
        if block.row_weights is not None:
            losses, r = losses * block.row_weights, (r.T * block.row_weights).T
        gradient = self.prediction_function.gradient(block.features, weights, r)
        return LossSums(float(np.add.reduce(losses)), gradient, block.total_weight)

    def for_labels(self, labels: LabelSummary) -> "GenericLossFunction":
        partial = self.partial_loss.for_labels(labels)
        return self if partial is self.partial_loss else dataclasses.replace(self, partial_loss=partial)


def as_loss_function(loss: LossFunction | PartialLossFunction) -> LossFunction:
    """A partial loss stands for itself with linear prediction."""
    if isinstance(loss, PartialLossFunction):
        return GenericLossFunction(loss)
    if not isinstance(loss, LossFunction):
        raise UsageError(f"loss_function is {loss!r}, and must be a loss such as SquaredLoss()")
    _task_of(loss)
    return loss


def linear_partial_loss(loss: LossFunction) -> PartialLossFunction | None:
    """The partial loss of a loss with linear prediction, and None for any other."""
    if isinstance(loss, GenericLossFunction) and type(loss.prediction_function) is LinearPrediction:
        return loss.partial_loss
    return None


def _task_of(loss: LossFunction | PartialLossFunction) -> Task:
    if getattr(loss, "task", None) not in ("regression", "classification"):
        raise UsageError(f'{type(loss).__name__}.task must be "regression" or "classification"')
    return loss.task

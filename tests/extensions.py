"""A user's own classes, one for each extension point, and losses that let a test steer a run."""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flinkml_opt import (
    LearningRateMethod,
    LogisticLoss,
    LossFunction,
    LossSums,
    PartialLossFunction,
    PredictionFunction,
    RegularizationPenalty,
    WeightVector,
)


class LogCosh(PartialLossFunction):
    task = "regression"

    def loss(self, p, y):
        return np.log(np.cosh(p - y))

    def derivative(self, p, y):
        return np.tanh(p - y)


class TanhPrediction(PredictionFunction):
    def predict(self, X, weights):
        return np.tanh(X @ weights.weights + weights.intercept)

    def gradient(self, X, weights, r):
        inner = r * (1 - self.predict(X, weights) ** 2)
        return WeightVector(X.T @ inner, inner.sum())


class WholeSquares(LossFunction):
    task = "regression"

    def loss_gradient(self, block, weights):
        errors = block.features @ weights.weights + weights.intercept - block.labels
        return LossSums(
            errors @ errors / 2, WeightVector(block.features.T @ errors, errors.sum()), block.rows
        )


class NonNegative(RegularizationPenalty):
    def value(self, w):
        return 0.0

    def take_step(self, w, gradient, regularization_constant, learning_rate):
        return np.maximum(w - learning_rate * gradient, 0.0)


class Halving(LearningRateMethod):
    def rate(self, learning_rate, iteration, regularization_constant):
        return learning_rate / 2 ** (iteration - 1)


@dataclass(frozen=True)
class Held(LogisticLoss):
    """Once the predictions have this spread, workers wait for as long as the file `hold` exists."""

    folder: str = ""
    spread: float = 0.3

    def loss(self, p, y):
        if p.std() > self.spread and os.path.exists(f"{self.folder}/hold"):
            Path(self.folder, "held").touch()
            while os.path.exists(f"{self.folder}/hold"):
                time.sleep(0.01)
        return super().loss(p, y)


MEETING = threading.Barrier(2)


class Meeting(LogisticLoss):
    """Passes only if two workers sum at the same moment."""

    def loss(self, p, y):
        MEETING.wait(timeout=60)
        return super().loss(p, y)


@dataclass(frozen=True)
class Broken(LogisticLoss):
    calls: str = os.devnull

    def loss(self, p, y):
        with open(self.calls, "a") as file:
            file.write("x")
        raise ZeroDivisionError("a fault in the user's loss")

"""Learning-rate methods: the step eta at iteration j = 1, 2, ..."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from flinkml_opt.errors import UsageError


class LearningRateMethod(ABC):
    """A subclass defines `rate`. The built-in methods are attributes of this class."""

    Default: ClassVar["LearningRateMethod"]
    Constant: ClassVar["LearningRateMethod"]
    Bottou: ClassVar[type["Bottou"]]
    InvScaling: ClassVar[type["InvScaling"]]
    Xu: ClassVar[type["Xu"]]

    @abstractmethod
    def rate(self, learning_rate: float, iteration: int, regularization_constant: float) -> float: ...


@dataclass(frozen=True)
class Default(LearningRateMethod):
    """eta0 / sqrt(j)."""

    def rate(self, learning_rate: float, iteration: int, regularization_constant: float) -> float:
        return learning_rate / math.sqrt(iteration)


@dataclass(frozen=True)
class Constant(LearningRateMethod):
    """eta0."""

    def rate(self, learning_rate: float, iteration: int, regularization_constant: float) -> float:
        return learning_rate


@dataclass(frozen=True)
class Bottou(LearningRateMethod):
    """1 / (lambda (t0 + j - 1)), with t0 = `optimal_init`."""

    optimal_init: float

    def __post_init__(self) -> None:
        if not 0 < self.optimal_init < math.inf:
            raise UsageError(f"optimal_init is {self.optimal_init}, and must be above 0")

    def rate(self, learning_rate: float, iteration: int, regularization_constant: float) -> float:
        return 1.0 / (regularization_constant * (self.optimal_init + iteration - 1))


@dataclass(frozen=True)
class Decaying(LearningRateMethod):
    """A method that, with no decay of its own, takes the optimizer's."""

    decay: float | None = None

    def __post_init__(self) -> None:
        if self.decay is not None and not math.isfinite(self.decay):
            raise UsageError(f"decay is {self.decay}, and must be a finite number")

    def or_decay(self, decay: float) -> "Decaying":
        return dataclasses.replace(self, decay=decay) if self.decay is None else self

    def _decayed(self, learning_rate: float, base: float) -> float:
        try:
            return learning_rate * math.pow(base, -(self.decay or 0.0))
        except OverflowError:  # the run then ends as diverged
            return math.inf


@dataclass(frozen=True)
class InvScaling(Decaying):
    """eta0 / j^decay."""

    def rate(self, learning_rate: float, iteration: int, regularization_constant: float) -> float:
        return self._decayed(learning_rate, iteration)


@dataclass(frozen=True)
class Xu(Decaying):
    """eta0 (1 + lambda eta0 j)^-decay."""

    def rate(self, learning_rate: float, iteration: int, regularization_constant: float) -> float:
        return self._decayed(learning_rate, 1.0 + regularization_constant * learning_rate * iteration)


LearningRateMethod.Default = Default()
LearningRateMethod.Constant = Constant()
LearningRateMethod.Bottou = Bottou
LearningRateMethod.InvScaling = InvScaling
LearningRateMethod.Xu = Xu

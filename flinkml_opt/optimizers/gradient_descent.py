"""FlinkML's optimizer."""

import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import Self

from flinkml_opt.errors import UsageError
from flinkml_opt.objective.loss_functions import as_loss_function, linear_partial_loss
from flinkml_opt.objective.penalties import NoRegularization, RegularizationPenalty
from flinkml_opt.optimizers.base import Optimizer
from flinkml_opt.solvers.sgd.descent import GradientDescentMethod
from flinkml_opt.solvers.sgd.schedules import Bottou, Decaying, LearningRateMethod


@dataclass(kw_only=True)
class GradientDescent(Optimizer):
    """Minimises mean(loss) + regularization_constant * penalty by steps against the gradient.

    It stops after `iterations` steps, or once the objective's relative change is below
    `convergence_threshold`. With `batch_fraction` below 1, each step uses a fresh sample of the rows.
    """

    regularization_penalty: RegularizationPenalty = field(default_factory=NoRegularization)
    regularization_constant: float = 0.1
    iterations: int = 10
    learning_rate: float = 0.1
    learning_rate_method: LearningRateMethod = LearningRateMethod.Default
    decay: float = 0.0
    convergence_threshold: float | None = None
    batch_fraction: float = 1.0

    def method(self, validation: bool = False) -> GradientDescentMethod:
        if validation:
            raise UsageError(
                "validation data chooses lambda, which Trainer does and GradientDescent does not"
            )
        if self.loss_function is None:
            raise UsageError("loss_function is not set. Give one, such as SquaredLoss() or LogisticLoss()")
        loss_function, schedule = as_loss_function(self.loss_function), self.learning_rate_method
        self._require("regularization_penalty", "a penalty such as L2Regularization()", RegularizationPenalty)
        self._require("learning_rate_method", "such as LearningRateMethod.Xu(0.5)", LearningRateMethod)
        self._require("regularization_constant", "0 or more", holds=lambda x: 0 <= x < math.inf)
        self._require("iterations", "a whole number, 1 or more", Integral, lambda x: x >= 1)
        self._require("learning_rate", "above 0", holds=lambda x: 0 < x < math.inf)
        self._require("decay", "a finite number", holds=math.isfinite)
        self._require("batch_fraction", "above 0 and at most 1", holds=lambda x: 0 < x <= 1)
        self._require("seed", "a whole number", Integral)
        self._require("standardize", "auto, on or off", str, lambda x: x in ("auto", "on", "off"))
        if self.convergence_threshold is not None:
            self._require("convergence_threshold", "0 or more", holds=lambda x: 0 <= x < math.inf)
        if isinstance(schedule, Bottou):
            self._require("regularization_constant", "above 0 for Bottou's method", holds=lambda x: x > 0)
        if self.standardize == "on" and not linear_partial_loss(loss_function):
            raise UsageError("standardize needs linear prediction, since it works through the weights")
        return GradientDescentMethod(
            loss_function=loss_function,
            penalty=self.regularization_penalty,
            regularization_constant=float(self.regularization_constant),
            iterations=int(self.iterations),
            learning_rate=float(self.learning_rate),
            schedule=schedule.or_decay(self.decay) if isinstance(schedule, Decaying) else schedule,
            threshold=self.convergence_threshold,
            batch_fraction=float(self.batch_fraction),
            seed=int(self.seed),
            standardize="on" if self.standardize == "on" else "off",
            fit_intercept=self.fit_intercept,
        )

    def set_iterations(self, iterations: int) -> Self:
        return self._set(iterations=iterations)

    def set_learning_rate(self, learning_rate: float) -> Self:
        return self._set(learning_rate=learning_rate)

    def set_learning_rate_method(self, learning_rate_method: LearningRateMethod) -> Self:
        return self._set(learning_rate_method=learning_rate_method)

    def set_decay(self, decay: float) -> Self:
        return self._set(decay=decay)

    def set_convergence_threshold(self, convergence_threshold: float | None) -> Self:
        return self._set(convergence_threshold=convergence_threshold)

    def set_batch_fraction(self, batch_fraction: float) -> Self:
        return self._set(batch_fraction=batch_fraction)

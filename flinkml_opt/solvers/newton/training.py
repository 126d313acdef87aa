"""The settings of `Trainer`, checked, and the solver that they lead to."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self, get_args

from flinkml_opt.errors import UsageError
from flinkml_opt.objective.loss_functions import LossFunction, linear_partial_loss
from flinkml_opt.objective.losses import LogisticLoss, Multinomial, OneAgainstRest, SquaredLoss
from flinkml_opt.objective.moments import Standardize
from flinkml_opt.objective.penalties import NoRegularization, NormPenalty, RegularizationPenalty
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Task
from flinkml_opt.serialization import settings_of
from flinkml_opt.solvers.base import Method, Solver
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.shared_passes import SharedPasses

MOST_FOLDS = 20


@dataclass(frozen=True, kw_only=True)
class Training(Method):
    loss_function: LossFunction | None
    penalty: RegularizationPenalty
    regularization_constant: float | None
    standardize: Standardize
    fit_intercept: bool
    tolerance: float | None
    max_passes: int
    cv: int | None
    validation: bool
    seed: int
    # What the engine charges for a pass, in seconds. The higher it is, the more each pass measures.
    pass_price: float = 0.05
    # Whether a pass may bring a sample of the rows, which is up to 120 MB, to the step.
    may_sample: bool = True

    def __post_init__(self) -> None:
        if self.loss_function is not None and linear_partial_loss(self.loss_function) is None:
            raise UsageError(
                "Trainer needs a convex partial loss with linear prediction; GradientDescent takes any loss"
            )
        if not isinstance(self.penalty, NormPenalty):
            raise UsageError(
                f"regularization_penalty is {self.penalty!r}, and Trainer takes only the built-in penalties; "
                "GradientDescent takes any"
            )
        constant = self.regularization_constant
        if constant is not None and not 0 <= constant < math.inf:
            raise UsageError(f"regularization_constant is {constant}, and must be 0 or more")
        if self.standardize not in get_args(Standardize):
            raise UsageError(f"standardize is {self.standardize!r}, and must be auto, on or off")
        if self.tolerance is not None and not 1e-14 <= self.tolerance < 1:
            raise UsageError(f"tolerance is {self.tolerance}, and must be at least 1e-14 and below 1")
        if not isinstance(self.max_passes, Integral) or self.max_passes < 1:
            raise UsageError(f"max_passes is {self.max_passes}, and must be a whole number, 1 or more")
        if self.cv is not None and not (isinstance(self.cv, Integral) and 2 <= self.cv <= MOST_FOLDS):
            raise UsageError(f"cv is {self.cv}, and must be a whole number from 2 to {MOST_FOLDS}")
        if self.cv and self.validation:
            raise UsageError("cv and validation data both choose lambda: give one of them")
        if self.chooses_lambda and not any(self.penalty.shares):
            raise UsageError("cv and validation data choose lambda, and with no penalty there is none")
        if self.chooses_lambda and constant is not None:
            raise UsageError("cv and validation data choose lambda: leave regularization_constant unset")

    @property
    def chooses_lambda(self) -> bool:
        return bool(self.cv) or self.validation

    @property
    def task(self) -> Task | None:
        return None if self.loss_function is None else self.loss_function.task

    @property
    def most_passes(self) -> int:
        return self.max_passes

    @property
    def likely_passes(self) -> int:
        return min(self.max_passes, 14 if self.chooses_lambda else 8)

    def solver(self, summary: DataSummary) -> Solver[Any]:
        loss = self.loss_function and linear_partial_loss(self.loss_function)
        loss = loss or (LogisticLoss() if summary.classes else SquaredLoss())
        assert isinstance(self.penalty, NormPenalty)
        if summary.classes > 2 and not isinstance(loss.for_many_classes(), Multinomial | OneAgainstRest):
            raise UsageError(
                "for many classes, Trainer takes only the multinomial and one-against-rest losses"
            )
        norm = NoRegularization() if self.regularization_constant == 0 else self.penalty
        problem = Problem(loss.for_labels(summary.labels), norm, summary, self.fit_intercept, self.tolerance)
        return SharedPasses(self, problem)

    def settings(self) -> dict[str, Any]:
        # A run with a higher limit resumes from the checkpoint of one that fell short. Only the lazy form,
        # which has no checkpoint, may not sample.
        return {k: v for k, v in settings_of(self).items() if k not in ("max_passes", "may_sample")}

    def with_small_sums(self) -> Self:
        return replace(self, may_sample=False)

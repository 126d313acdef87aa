"""The settings of `Trainer`, checked, and the solver that they lead to."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

from flinkml_opt.errors import UsageError
from flinkml_opt.objective.loss_functions import LossFunction, linear_partial_loss
from flinkml_opt.objective.losses import LogisticLoss, Multinomial, OneAgainstRest, SquaredLoss
from flinkml_opt.objective.penalties import (
    L2Regularization,
    NoRegularization,
    NormPenalty,
    RegularizationPenalty,
)
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Task
from flinkml_opt.serialization import settings_of
from flinkml_opt.solvers.base import Method, Solver
from flinkml_opt.solvers.newton.folds import Folds
from flinkml_opt.solvers.newton.parameters import Parameters, check
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.solver import NewtonSolver

# Each fold is a fit for every lambda, and more than this choose no better.
MOST_FOLDS = 20
# What most narrow data takes, for one lambda and for a path.
_LIKELY_PASSES, _LIKELY_PATH_PASSES = 8, 14


@dataclass(kw_only=True)
class Training(Parameters, Method):
    loss_function: LossFunction | None
    penalty: RegularizationPenalty
    cv: int | None
    validation: bool
    # What the engine charges for a pass, in seconds. The higher it is, the more each pass measures.
    pass_price: float = 0.05
    # Whether a pass may bring a sample of the rows, which is up to 120 MB, to the step.
    may_sample: bool = True

    def __post_init__(self) -> None:
        check(self)
        if self.loss_function is not None and linear_partial_loss(self.loss_function) is None:
            raise UsageError(
                "Trainer needs a convex partial loss with linear prediction; GradientDescent takes any loss"
            )
        if not isinstance(self.penalty, NormPenalty):
            raise UsageError(
                f"regularization_penalty is {self.penalty!r}, and Trainer takes only the built-in penalties; "
                "GradientDescent takes any"
            )
        if self.cv is not None and not (isinstance(self.cv, Integral) and 2 <= self.cv <= MOST_FOLDS):
            raise UsageError(f"--cv is {self.cv}, and must be a whole number from 2 to {MOST_FOLDS}")
        if self.cv and self.validation:
            raise UsageError("--cv and validation data both choose lambda: give one of them")
        chooser = "--cv" if self.cv else "validation data"
        if self.chooses_lambda and not any(self.penalty.shares):
            raise UsageError(f"{chooser} chooses lambda, and with no penalty there is none")
        if self.chooses_lambda and self.regularization_constant is not None:
            raise UsageError(f"{chooser} chooses lambda: leave --regularization_constant unset")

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
        return min(self.max_passes, _LIKELY_PATH_PASSES if self.chooses_lambda else _LIKELY_PASSES)

    @property
    def why_penalty_is_fixed(self) -> str | None:
        loss = linear_partial_loss(self.loss_function) if self.loss_function else None
        reasons = {
            "--regularization_constant is given": self.regularization_constant is not None,
            "--cv or validation data chooses lambda": self.chooses_lambda,
            "the penalty is not l2": not isinstance(self.penalty, L2Regularization),
            "the loss is not smooth": loss is not None and loss.traits.kink != 0.0,
            "there is no intercept": not self.fit_intercept,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def solver(self, summary: DataSummary) -> Solver[Any]:
        if summary.has_validation_rows and not self.validation:
            return replace(self, validation=True).solver(summary)
        loss = self.loss_function and linear_partial_loss(self.loss_function)
        loss = loss or (LogisticLoss() if summary.classes else SquaredLoss())
        assert isinstance(self.penalty, NormPenalty)
        if summary.classes > 2 and not isinstance(loss.for_many_classes(), Multinomial | OneAgainstRest):
            raise UsageError(
                "for many classes, Trainer takes only the multinomial and one-against-rest losses"
            )
        norm = NoRegularization() if self.regularization_constant == 0 else self.penalty
        spread = summary.labels.spread if loss.follows_residuals else None
        problem = Problem(
            loss.for_labels(summary.labels), norm, summary, self.fit_intercept, self.tolerance, spread
        )
        if summary.terms:
            from flinkml_opt.solvers.additive.solver import AdditiveSolver

            return AdditiveSolver(problem, self.max_passes, int(self.seed))
        marked = summary.has_validation_rows
        folds = Folds(self.cv or int(marked), int(self.seed), marked) if self.chooses_lambda else None
        return NewtonSolver(problem, self, folds, self.pass_price, self.may_sample)

    def settings(self) -> dict[str, Any]:
        # A run with a higher limit resumes from the checkpoint of one that fell short. Only the lazy form,
        # which has no checkpoint, may not sample.
        return {k: v for k, v in settings_of(self).items() if k not in ("max_passes", "may_sample")}

    def with_small_sums(self) -> Self:
        return replace(self, may_sample=False)

"""The optimizer that finds the optimum in few passes, with nothing to tune."""

from dataclasses import dataclass, field
from typing import Self

from flinkml_opt.objective.loss_functions import as_loss_function
from flinkml_opt.objective.penalties import L2Regularization, RegularizationPenalty
from flinkml_opt.optimizers.base import Optimizer
from flinkml_opt.solvers.newton.training import Training


@dataclass(kw_only=True)
class Trainer(Optimizer):
    """Minimises the objective of `GradientDescent`, with a solver that suits the loss and the data.

    Without a loss, it takes logistic for classes and squared for numbers. Without a constant, lambda is
    1 / n, or the best of a path under `cv`. `tolerance` bounds the relative gap to the optimal objective:
    by default 1e-6, and 1e-4 for hinge.
    """

    regularization_penalty: RegularizationPenalty = field(default_factory=L2Regularization)
    regularization_constant: float | None = None
    tolerance: float | None = None
    max_passes: int = 1000
    cv: int | None = None

    def method(self, validation: bool = False) -> Training:
        """With `validation`, held-out blocks choose lambda."""
        return Training(
            loss_function=None if self.loss_function is None else as_loss_function(self.loss_function),
            penalty=self.regularization_penalty,
            regularization_constant=self.regularization_constant,
            standardize=self.standardize,
            fit_intercept=self.fit_intercept,
            tolerance=self.tolerance,
            max_passes=self.max_passes,
            cv=self.cv,
            validation=validation,
            seed=self.seed,
        )

    def set_tolerance(self, tolerance: float | None) -> Self:
        self.tolerance = tolerance
        return self

    def set_max_passes(self, max_passes: int) -> Self:
        self.max_passes = max_passes
        return self

    def set_cv(self, folds: int | None) -> Self:
        self.cv = folds
        return self

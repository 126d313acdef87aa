"""The optimizer that finds the optimum in few passes, with nothing to tune."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from flinkml_opt.objective.loss_functions import as_loss_function
from flinkml_opt.objective.penalties import L2Regularization, RegularizationPenalty
from flinkml_opt.optimizers.base import Optimizer
from flinkml_opt.solvers.newton.parameters import Parameters, parameters_of
from flinkml_opt.solvers.newton.training import Training


@dataclass(kw_only=True)
class Trainer(Parameters, Optimizer):
    """Minimises the objective of `GradientDescent`, with a solver that suits the loss and the data.

    Without a loss, it takes logistic for classes and squared for numbers. Without a constant, lambda is
    1 / n, or the best of a path under `cv`. `tolerance` bounds the relative gap to the optimal objective:
    by default 1e-6, and 1e-4 for hinge. `max_passes` is 1,000 by default.
    """

    regularization_penalty: RegularizationPenalty = field(default_factory=L2Regularization)
    cv: int | None = None

    def method(self, validation: bool = False) -> Training:
        """With `validation`, held-out rows choose lambda."""
        return Training(
            loss_function=None if self.loss_function is None else as_loss_function(self.loss_function),
            penalty=self.regularization_penalty,
            cv=self.cv,
            validation=validation,
            **parameters_of(self),
        )

    def __getattr__(self, name: str) -> Callable[[Any], Self]:
        """Each parameter's setter, such as `set_tolerance`."""
        parameter = name.removeprefix("set_")
        if parameter == name or parameter not in self.__dataclass_fields__:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda value: self._set(**{parameter: value})

"""What a fit gives back, on any engine or in memory."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from flinkml_opt.data.source import Plan
from flinkml_opt.errors import UsageError, for_reader
from flinkml_opt.model.model import Model
from flinkml_opt.objective.loss_functions import linear_partial_loss
from flinkml_opt.solvers.base import Solution


@dataclass
class Fit:
    solution: Solution
    plan: Plan
    # How it ran: the engine, the jobs, and where it resumed.
    run: dict[str, Any] = field(default_factory=dict)

    @property
    def summary(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {**self._facts, **self.run, "warnings": self.warnings}

    @property
    def messages(self) -> list[str]:
        return [for_reader(line) for line in (*self.plan.messages, *self.solution.messages)]

    @property
    def warnings(self) -> list[str]:
        """What was lost or is in doubt."""
        return [for_reader(line) for line in (*self.plan.warnings, *self.solution.warnings)]

    @cached_property
    def model(self) -> Model:
        if (partial_loss := linear_partial_loss(self.solution.loss_function)) is None:
            raise UsageError("only a loss with linear prediction can be saved as a model")
        training = {**self._facts, "objective_history": self.solution.objective_history}
        return Model.of(self.solution.weight_vector, self.plan.encoding, partial_loss, training)

    @property
    def _facts(self) -> dict[str, Any]:
        solution, data = self.solution, self.plan.summary
        return {
            "status": solution.status,
            "iterations": solution.iterations,
            "passes": solution.passes,
            "objective": solution.objective,
            "rows": data.rows,
            "features": data.features,
            **solution.details,
            **self.plan.report,
        }

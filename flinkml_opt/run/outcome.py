"""What a fit gives back, on any engine or in memory."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from flinkml_opt.data.source import Encoding, Plan
from flinkml_opt.data.tables.candidates import Candidates
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.errors import UsageError, for_reader
from flinkml_opt.model.model import Model
from flinkml_opt.objective.loss_functions import linear_partial_loss
from flinkml_opt.objective.sums import Query
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.run.learnt_terms import by_importance, described
from flinkml_opt.solvers.base import Solution

if TYPE_CHECKING:
    from flinkml_opt.model.metrics.evaluation import EvaluationQuery


@dataclass
class Fit:
    solution: Solution
    plan: Plan
    # How it ran: the engine, the jobs, and where it resumed.
    run: dict[str, Any] = field(default_factory=dict)
    # What would give a better model, a line each.
    advice: list[str] = field(default_factory=list)

    @property
    def summary(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {**self._facts, **self.run, "warnings": self.warnings}

    @property
    def messages(self) -> list[str]:
        terms = (
            described(self._learnt["term_importance"], self._learnt["unused_columns"]) if self._learnt else []
        )
        return [
            for_reader(line) for line in (*self.plan.messages, *self.solution.messages, *terms, *self.advice)
        ]

    @property
    def warnings(self) -> list[str]:
        """What was lost or is in doubt."""
        return [for_reader(line) for line in (*self.plan.warnings, *self.solution.warnings)]

    @cached_property
    def model(self) -> Model:
        if (partial_loss := linear_partial_loss(self.solution.loss_function)) is None:
            raise UsageError("only a loss with linear prediction can be saved as a model")
        training = {**self._facts, "objective_history": self.solution.objective_history}
        return Model.of(self.solution.weight_vector, self._encoding, partial_loss, training)

    def on_its_blocks(self, query: "EvaluationQuery") -> Query:
        """The model's query, for the blocks that the fit ran on. Those of candidate terms hold codes."""
        if not self.solution.terms:
            return query
        from flinkml_opt.solvers.additive.scoring import scored

        identity = np.eye(self.plan.summary.classes) if query.weights.weights.ndim > 1 else np.ones(1)
        return scored(replace(query, weights=WeightVector(identity)), self.plan.summary.terms, self.solution)

    @cached_property
    def _encoding(self) -> Encoding:
        encoding = self.plan.encoding
        if isinstance(encoding, Candidates):
            return encoding.kept([term.factors for term in self.solution.terms])
        return encoding

    @cached_property
    def _learnt(self) -> dict[str, Any]:
        candidates, kept = self.plan.encoding, self._encoding
        if not (isinstance(candidates, Candidates) and isinstance(kept, TableEncoding)):
            return {}
        used = {column.name for column in kept.columns}
        return {
            "terms": ",".join(map(str, kept.all_terms())),
            "term_importance": by_importance(kept.all_terms(), self.solution.terms),
            "unused_columns": [column.name for column in candidates.columns if column.name not in used],
        }

    @property
    def _facts(self) -> dict[str, Any]:
        solution, data = self.solution, self.plan.summary
        return {
            "status": solution.status,
            "iterations": solution.iterations,
            "passes": solution.passes,
            "objective": solution.objective,
            "rows": data.rows,
            "features": self._encoding.width if self._learnt else data.features,
            **solution.details,
            **self.plan.report,
            **self._learnt,
        }

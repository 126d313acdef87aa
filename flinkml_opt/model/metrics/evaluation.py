"""The sums that a model's metrics come from, as a query that any pass over blocks can answer."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from flinkml_opt.errors import InputError
from flinkml_opt.model.metrics.classification import ClassificationSums
from flinkml_opt.model.metrics.regression import RegressionSums
from flinkml_opt.model.model import Model, scores_of
from flinkml_opt.model.saved_loss import SavedLoss
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.sums import Query
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.serialization import storable

Evaluation: TypeAlias = ClassificationSums | RegressionSums


@storable("evaluation-query")
@dataclass(frozen=True)
class EvaluationQuery(Query):
    weights: WeightVector
    loss: SavedLoss
    classifies: bool

    @classmethod
    def of(cls, model: Model) -> "EvaluationQuery":
        return cls(model.weight_vector, model.loss, model.classes is not None)

    def sums(self, block: Block, loss_function: LossFunction | None = None) -> Evaluation:
        """The block must have rows. The model's own loss is used, whatever `loss_function` is."""
        weights = np.ones(block.rows) if block.row_weights is None else block.row_weights
        with np.errstate(all="ignore"):  # an overflow shows in the metrics
            if self.classifies:
                return ClassificationSums.of(block.features, self.weights, block.labels, weights, self.loss)
            return RegressionSums.of(
                scores_of(block.features, self.weights), block.labels, weights, self.loss
            )


def metrics_of(model: Model, evaluation: Evaluation) -> dict[str, Any]:
    """The metrics of the merged sums of `EvaluationQuery.of(model)`, as JSON values."""
    if not evaluation.weight:
        raise InputError("every row has weight 0, so there is nothing to evaluate")
    if isinstance(evaluation, RegressionSums):
        return evaluation.metrics()
    return evaluation.metrics(model.classes or ())

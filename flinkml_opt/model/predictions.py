"""The columns that prediction adds to rows, the same in a file and in a pipeline."""

from typing import Any

import numpy as np

from flinkml_opt.model.model import Model
from flinkml_opt.objective.vectors import Floats

# Encoding a batch has a fixed cost for each column, which this many rows make small.
BATCH_ROWS = 4096


def column_names(model: Model, prefix: str = "") -> list[str]:
    classes = model.classes or []
    scores = [f"score_{name}" for name in classes] if len(classes) > 2 else ["score"]
    probabilities = [f"probability_{name}" for name in classes] if model.has_probabilities else []
    return [prefix + name for name in ("prediction", *scores, *probabilities)]


def score_columns(model: Model, scores: Floats) -> list[Floats]:
    """The values of all of `column_names` but the first."""
    columns = list(np.atleast_2d(scores.T))
    if model.has_probabilities:
        columns += list(np.exp(model.loss.log_probabilities(scores)).T)
    return columns


def predicted_rows(model: Model, X: Any, prefix: str = "") -> list[dict[str, Any]]:
    """For each row of `X`, its predictions as Python values under their columns' names."""
    scores, names = model.scores(X), column_names(model, prefix)
    columns = [column.tolist() for column in (model.predictions_of(scores), *score_columns(model, scores))]
    rows: list[dict[str, Any]] = [{} for _ in range(len(scores))]
    for name, column in zip(names, columns, strict=True):  # a third of the time of a `zip` for each row
        for row, value in zip(rows, column, strict=True):
            row[name] = value
    return rows

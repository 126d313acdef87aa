"""The columns that prediction adds to rows, the same in a file and in a pipeline."""

from typing import Any

import numpy as np
import pyarrow as pa

from flinkml_opt.data.arrow import from_numpy, from_strings
from flinkml_opt.model.model import Model
from flinkml_opt.model.saved_loss import class_positions
from flinkml_opt.objective.vectors import Floats

# Encoding a batch has a fixed cost for each column, which this many rows make small.
BATCH_ROWS = 4096


def column_names(model: Model, prefix: str = "") -> list[str]:
    classes = model.classes or []
    scores = [f"score_{name}" for name in classes] if len(classes) > 2 else ["score"]
    probabilities = [f"probability_{name}" for name in classes] if model.has_probabilities else []
    return [prefix + name for name in ("prediction", *scores, *probabilities)]


def predicted_rows(model: Model, X: Any, prefix: str = "") -> list[dict[str, Any]]:
    """For each row of `X`, its predictions as Python values under their columns' names."""
    scores, names = model.scores(X), column_names(model, prefix)
    columns = [column.tolist() for column in (model.predictions_of(scores), *_score_columns(model, scores))]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def predicted_table(model: Model, scores: Floats, prefix: str = "", kept: Any = None) -> Any:
    """An Arrow table of the columns of the table `kept`, and then the predictions of its rows."""
    if model.classes is None:
        predictions = from_numpy(model.predictions_of(scores))
    else:
        classes = model.class_array
        labels = from_strings(list(map(str, classes))) if classes.dtype.kind in "OU" else from_numpy(classes)
        predictions = labels.take(from_numpy(class_positions(scores)))
    columns = [predictions, *map(from_numpy, _score_columns(model, scores))]
    table = pa.Table.from_arrays(columns, column_names(model, prefix))
    if kept is None:
        return table
    return pa.Table.from_arrays(kept.columns + table.columns, schema=pa.schema([*kept.schema, *table.schema]))


def _score_columns(model: Model, scores: Floats) -> list[Floats]:
    """The values of all of `column_names` but the first."""
    columns = list(np.atleast_2d(scores.T))
    if model.has_probabilities:
        columns += list(np.exp(model.loss.log_probabilities(scores)).T)
    return columns

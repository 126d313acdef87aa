"""`Predict`, for the rows of a user's own pipeline."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.metrics import Metrics
from apache_beam.typehints import row_type, typehints
from apache_beam.utils.shared import Shared

from flinkml_opt import storage
from flinkml_opt.errors import InputError
from flinkml_opt.model.inputs import is_record
from flinkml_opt.model.model import Model
from flinkml_opt.model.predictions import BATCH_ROWS, column_names, predicted_rows, predicted_table
from flinkml_opt.objective.vectors import LabeledVector

_ARROW = (pa.Table, pa.RecordBatch)


class Predict(beam.PTransform):
    """Adds the columns that `predict` writes to each row, and keeps its timestamp and window.

    A dict gives a dict. A `beam.Row` or a named tuple gives a `beam.Row`. A vector or a `LabeledVector`
    gives a dict that holds it as "example". An Arrow table gives tables, and a record batch gives batches.

    `model` is a `Model`, a path that the workers can read, or a PCollection of one `Model`.
    `prefix` goes before the new columns' names. The counter `rows_predicted` counts the rows.
    """

    def __init__(self, model: Any, *, prefix: str = "") -> None:
        super().__init__()
        self._model, self._prefix = model, prefix

    def expand(self, rows: beam.PCollection[Any]) -> beam.PCollection[Any]:
        if isinstance(self._model, beam.PCollection):
            model, side_input = None, beam.pvalue.AsSingleton(self._model)
        else:
            model = self._model if isinstance(self._model, Model) else storage.absolute(self._model)
            side_input = None
        stores = storage.Settings.from_options(rows.pipeline.options)
        adding = beam.ParDo(_AddPredictions(model, self._prefix, stores), side_input)
        return rows | adding.with_output_types(_result_type(rows.element_type))


def _result_type(given: Any) -> Any:
    if given in _ARROW:
        return given
    if isinstance(given, row_type.RowTypeConstraint) or hasattr(given, "_asdict"):
        return beam.Row
    if isinstance(given, typehints.DictConstraint):
        return dict[str, Any] if given.key_type is str else dict[Any, Any]
    is_vector = given in (LabeledVector, np.ndarray) or isinstance(given, typehints.ListConstraint)
    return dict[str, Any] if is_vector else Any


class _AddPredictions(beam.DoFn):
    """Batches by itself, since `BatchElements` would move each row to the end of its window."""

    def __init__(self, model: Model | str | None, prefix: str, stores: storage.Settings) -> None:
        self._given, self._prefix, self._stores = model, prefix, stores
        self._shared = Shared()
        self._counter = Metrics.counter("flinkml_opt", "rows_predicted")

    def setup(self) -> None:
        given = self._given
        with storage.using(self._stores):
            self._model: Any = (
                self._shared.acquire(lambda: Model.load(given)) if isinstance(given, str) else given
            )

    def start_bundle(self) -> None:
        self._rows: list[Any] = []
        self._places: list[Any] = []

    def process(
        self,
        row: Any,
        model: Any,
        windowed: Any = beam.DoFn.WindowedValueParam,
        window: Any = beam.DoFn.WindowParam,  # asking for it gives a row of several windows once for each
    ) -> Iterator[Any]:
        if len(self._rows) >= BATCH_ROWS or (model is not None and model is not self._model):
            yield from self.finish_bundle()
            self._model = model or self._model
        if isinstance(row, _ARROW):
            yield from self._batches(row)
        else:
            self._rows.append(row)
            self._places.append(windowed)

    def finish_bundle(self) -> Iterator[Any]:
        rows, places = self._rows, self._places
        self.start_bundle()
        if rows:
            predictions = predicted_rows(self._model, rows, self._prefix)
            self._counter.inc(len(rows))
            for row, predicted, place in zip(rows, predictions, places, strict=True):
                yield place.with_value(_joined(row, predicted))

    def _batches(self, batch: Any) -> Iterator[Any]:
        table, start = pa.table(batch), 0
        _refuse_to_overwrite(table.column_names, column_names(self._model, self._prefix))
        for scores in self._model.score_slices(table):
            predicted = predicted_table(self._model, scores, self._prefix, table.slice(start, len(scores)))
            start += len(scores)
            self._counter.inc(len(scores))
            yield from [predicted] if isinstance(batch, pa.Table) else predicted.to_batches()


def _joined(row: Any, predicted: dict[str, Any]) -> Any:
    is_dict = isinstance(row, Mapping)
    if not (is_dict or is_record(row)):
        return {"example": row, **predicted}
    fields = row if is_dict else row._asdict()
    joined = {**fields, **predicted}
    if len(joined) < len(fields) + len(predicted):
        _refuse_to_overwrite(fields, predicted)
    return joined if is_dict else beam.Row(**joined)


def _refuse_to_overwrite(present: Iterable[str], added: Iterable[str]) -> None:
    if taken := set(present) & set(added):
        raise InputError(f"the rows already have a column {min(taken)!r}: give Predict a prefix for its own")

"""`Predict`, for the rows of a user's own pipeline."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from flinkml_opt import storage
from flinkml_opt.errors import InputError
from flinkml_opt.model.inputs import is_record
from flinkml_opt.model.model import Model
from flinkml_opt.model.predictions import BATCH_ROWS, predicted_rows


class Predict(beam.PTransform):
    """Adds the columns that `predict` writes to each row, and keeps its timestamp and window.

    A dict gives a dict. A `beam.Row` or a named tuple gives a `beam.Row`. A vector or a `LabeledVector`
    gives a dict that holds it as "example".

    `model` is a `Model`, a path that the workers can read, or a PCollection of one `Model`.
    `prefix` goes before the new columns' names.
    """

    def __init__(self, model: Any, *, prefix: str = "") -> None:
        super().__init__()
        self._model, self._prefix = model, prefix

    def expand(self, rows: Any) -> Any:
        if isinstance(self._model, beam.PCollection):
            return rows | beam.ParDo(
                _AddPredictions(None, self._prefix), beam.pvalue.AsSingleton(self._model)
            )
        model = self._model if isinstance(self._model, Model) else storage.absolute(os.fspath(self._model))
        return rows | beam.ParDo(_AddPredictions(model, self._prefix), None)


class _AddPredictions(beam.DoFn):
    """Batches by itself, since `BatchElements` would move each row to the end of its window."""

    def __init__(self, model: Model | str | None, prefix: str) -> None:
        self._given, self._prefix = model, prefix
        self._shared = Shared()

    def setup(self) -> None:
        given = self._given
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
    ) -> Iterable[Any] | None:
        done = None
        if len(self._rows) >= BATCH_ROWS or (model is not None and model is not self._model):
            done = list(self.finish_bundle())
            self._model = model or self._model
        self._rows.append(row)
        self._places.append(windowed)
        return done

    def finish_bundle(self) -> Iterator[Any]:
        rows, places = self._rows, self._places
        self.start_bundle()
        if rows:
            predictions = predicted_rows(self._model, rows, self._prefix)
            for row, predicted, place in zip(rows, predictions, places, strict=True):
                yield place.with_value(_joined(row, predicted))


def _joined(row: Any, predicted: dict[str, Any]) -> Any:
    is_dict = isinstance(row, Mapping)
    if not (is_dict or is_record(row)):
        return {"example": row, **predicted}
    fields = row if is_dict else row._asdict()
    joined = {**fields, **predicted}
    if len(joined) < len(fields) + len(predicted):
        taken = next(name for name in predicted if name in fields)
        raise InputError(f"the rows already have a column {taken!r}: give Predict a prefix for its own")
    return joined if is_dict else beam.Row(**joined)

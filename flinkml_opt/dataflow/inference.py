"""A model for Beam's `RunInference`."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from apache_beam import Row
from apache_beam.ml.inference.base import ModelHandler, PredictionResult

from flinkml_opt import storage
from flinkml_opt.errors import UsageError
from flinkml_opt.model.model import Model
from flinkml_opt.model.predictions import BATCH_ROWS, predicted_rows

_PLAIN = (dict, list, tuple, Row)


class LinearModelHandler(ModelHandler):
    """Scores rows or vectors. A result's `inference` is a dict of the columns that `predict` writes.

    A batch ends with its bundle, so a stream never waits for one to fill. `batching` takes the
    arguments of `beam.BatchElements`, such as `max_batch_duration_secs` to batch across bundles.
    """

    def __init__(self, model: Model | str | os.PathLike[str], **batching: Any) -> None:
        super().__init__()
        self._model = model if isinstance(model, Model) else storage.absolute(model)
        self._batching = batching or {
            "min_batch_size": BATCH_ROWS,
            "max_batch_size": BATCH_ROWS,
            "element_size_fn": _room_in_a_batch,
        }

    def load_model(self) -> Model:
        return self._model if isinstance(self._model, Model) else Model.load(self._model)

    def update_model_path(self, model_path: str | None = None) -> None:
        self._model = model_path or self._model

    def run_inference(
        self, batch: Sequence[Any], model: Model, inference_args: dict[str, Any] | None = None
    ) -> Iterable[PredictionResult]:
        path = None if isinstance(self._model, Model) else self._model
        fields = zip(batch, predicted_rows(model, list(batch)), [path] * len(batch), strict=True)
        return list(map(PredictionResult._make, fields))

    def validate_inference_args(self, inference_args: dict[str, Any] | None) -> None:
        if inference_args:
            raise UsageError(f"a linear model takes no inference_args, and was given {inference_args}")

    def batch_elements_kwargs(self) -> dict[str, Any]:
        return self._batching

    def get_num_bytes(self, batch: Sequence[Any]) -> int:
        # Only a metric uses this. Beam's own version pickles the batch, which takes as long as scoring it.
        return sum(map(sys.getsizeof, batch))

    def get_metrics_namespace(self) -> str:
        return "flinkml_opt"


def _room_in_a_batch(element: Any) -> int:
    # For a metric, Beam sizes a sample of the batches, and pickles each array in them to do so. The
    # sample is a smaller share of many small batches, and vectors have no columns to encode.
    return 1 if isinstance(element, _PLAIN) else 16

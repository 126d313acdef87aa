"""Training on rows of a table, as a transform."""

import logging
from typing import Any

import apache_beam as beam

from flinkml_opt.data.options import DataOptions
from flinkml_opt.dataflow.batching import MakeTableChunks
from flinkml_opt.dataflow.lazy import CHUNK_BYTES, FitLazily
from flinkml_opt.model.model import Model
from flinkml_opt.optimizers.base import Optimizer
from flinkml_opt.optimizers.trainer import Trainer
from flinkml_opt.run.outcome import Fit
from flinkml_opt.run.planning import WarmStart

_log = logging.getLogger(__name__)


class Train(beam.PTransform):
    """From dicts, `beam.Row`s, named tuples or Arrow batches to a PCollection with one `Model`.

    `optimizer` is by default `Trainer()`. Further keywords are those of `DataOptions`, such as `ignore`.
    """

    def __init__(
        self,
        label: str | int = "label",
        optimizer: Optimizer | None = None,
        initial_model: Model | None = None,
        **columns: Any,
    ) -> None:
        super().__init__()
        self._options = DataOptions(label=label, **columns)
        self._method = (optimizer or Trainer()).method_for(self._options)
        self._warm = initial_model and WarmStart.of(initial_model)

    def expand(self, rows: Any) -> beam.PCollection[Model]:
        chunking = MakeTableChunks(self._options, CHUNK_BYTES)
        fits = rows | FitLazily(self._method, chunking, self._options, self._warm)
        return fits | "Model" >> beam.Map(_model_of)


def _model_of(fit: Fit) -> Model:
    for warning in fit.warnings:
        _log.warning("%s", warning)
    return fit.model

"""Training on rows of a table, as a transform."""

from functools import partial
from typing import Any

import apache_beam as beam

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables.rows import chunk_of_rows
from flinkml_opt.dataflow.lazy import FitLazily
from flinkml_opt.model.model import Model
from flinkml_opt.optimizers.base import Optimizer
from flinkml_opt.optimizers.trainer import Trainer
from flinkml_opt.run.planning import WarmStart


class Train(beam.PTransform):
    """From dicts, `beam.Row`s or named tuples to a PCollection with one `Model`.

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
        self._method = (optimizer or Trainer()).method()
        self._warm = initial_model and WarmStart.of(initial_model)

    def expand(self, rows: Any) -> Any:
        to_chunk = partial(chunk_of_rows, options=self._options)
        fits = rows | FitLazily(self._method, to_chunk, self._options, self._warm)
        return fits | "Model" >> beam.Map(lambda fit: fit.model)

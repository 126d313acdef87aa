"""A table's model with its weights in the order of the table's columns, as scikit-learn expects them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.vectors import VectorEncoding
from flinkml_opt.model.inputs import has_names
from flinkml_opt.model.model import Model
from flinkml_opt.objective.vectors import Floats, WeightVector


class ModelByColumn(Model):
    """`weights` and `feature_names` follow the input's columns, where the encoding groups them by kind.

    A column that was left out has one weight of 0. So there are as many weights as columns only if
    weight j is column j's, and a program that takes them so cannot go wrong unnoticed.
    """

    encoding: TableEncoding

    @classmethod
    def view(cls, model: Model) -> "ModelByColumn":
        return cls(model.weight_vector, model.encoding, model.loss, model.training)

    @cached_property
    def weights(self) -> Floats:
        stored = self.weight_vector.weights
        left_out = np.zeros((*stored.shape[:-1], 1))
        runs = [left_out if isinstance(run, str) else stored[..., run] for run in self._runs]
        return np.concatenate(runs, axis=-1)

    @property
    def feature_names(self) -> Sequence[str]:
        names = self.encoding.feature_names()
        return [name for run in self._runs for name in ([run] if isinstance(run, str) else names[run])]

    @property
    def takes_columns_as_they_are(self) -> bool:
        """Whether a matrix of the table's columns scores as the table does."""
        return self.encoding.plain_numbers is not None

    def renamed(self, names: Sequence[str]) -> "ModelByColumn":
        """The same model, for an input whose columns have these names."""
        new = dict(zip(self.encoding.input_columns, names, strict=True))
        return replace(self, encoding=self.encoding.renamed(new))

    def score_slices(self, X: Any) -> Iterator[Floats]:
        X = list(X) if isinstance(X, Iterator) and not has_names(X) else X
        if has_names(X):
            return super().score_slices(X)
        encoding = VectorEncoding(self.encoding.labels, self.weights.shape[-1])
        return Model(WeightVector(self.weights, self.intercept), encoding, self.loss, {}).score_slices(X)

    @cached_property
    def _runs(self) -> list[slice | str]:
        """Runs of the encoding's features, and the names of columns that have none."""
        runs: dict[str, list[slice | str]] = {name: [] for name in self.encoding.input_columns}
        used: set[str] = set()
        for features, columns in self.encoding.feature_sources():
            runs[columns[0]].append(slice(features.start, features.stop))  # hashed columns share theirs
            used.update(columns)
        return [run for name, own in runs.items() for run in (own if name in used else [name])]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.view, (Model(self.weight_vector, self.encoding, self.loss, self.training),)

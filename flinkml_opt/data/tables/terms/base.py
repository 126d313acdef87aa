"""What every kind of term provides."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from flinkml_opt.data.feature_names import Numbered
from flinkml_opt.data.matrices import csr_of
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import CategoryColumn, Column, NumberColumn
from flinkml_opt.data.tables.terms.grammar import written
from flinkml_opt.objective.vectors import Floats, Matrix


class Graph(Protocol):
    """An ONNX graph under construction. A value is known by its name, and has an item for each row."""

    def apply(self, operator: str, *arguments: Any, **attributes: Any) -> str: ...

    def cast(self, value: str, dtype: Any) -> str: ...

    def floor(self, value: str) -> str:
        """As int64."""

    def input(self, name: str, dtype: Any, *shape: int | str) -> str: ...

    def gaps(self, column: NumberColumn) -> str: ...

    def numbers(self, column: NumberColumn, fill: float) -> str: ...

    def positions(self, column: CategoryColumn) -> str:
        """As `CategoryColumn.positions`."""


class Term(ABC):
    """Some features that come from one column or a few. Subclasses are frozen, storable dataclasses."""

    # Its name in a model file and, for most, in `--terms`.
    form: ClassVar[str]
    column: Any

    def __str__(self) -> str:
        """What `--terms` takes."""
        return f"{self.form}({written(self.column.name)})"

    @property
    def inputs(self) -> Sequence[Column]:
        return [self.column]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column.name for column in self.inputs))

    @property
    def is_indicator(self) -> bool:
        """Whether a row has at most one 1, and else zeros."""
        return False

    @property
    def is_measured(self) -> bool:
        """Whether its features are in arbitrary units."""
        return False

    @property
    def key(self) -> Hashable:
        """The same for its counterpart in another model."""
        return self.form, self.columns

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def names(self) -> list[str] | Numbered: ...

    @abstractmethod
    def features(self, chunk: TableChunk) -> Matrix: ...

    @abstractmethod
    def onnx(self, graph: Graph, weights: Floats) -> str:
        """Its part of the score. `weights` has a row for each feature."""

    def positions_in(self, earlier: Self) -> np.ndarray:
        """For each feature, its position in a term with the same `key`, or -1."""
        positions = np.arange(self.width)
        return np.where(positions < earlier.width, positions, -1)

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        """The same term, of the column that stands for each of its own."""
        return replace(self, column=columns[self.column.name])  # type: ignore[type-var]


class SlotTerm(Term):
    """A term that gives a row one feature at most. Only these have products."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def codes(self, chunk: TableChunk) -> np.ndarray:
        """Each row's feature as int32, or -1 for none."""

    def values(self, chunk: TableChunk) -> Floats | None:
        """The value of that feature. None if it is always 1."""
        return None

    @abstractmethod
    def onnx_codes(self, graph: Graph) -> str: ...

    def onnx_values(self, graph: Graph) -> str | None:
        return None

    @property
    def is_indicator(self) -> bool:
        return not self.is_measured

    def features(self, chunk: TableChunk) -> Matrix:
        codes, values = self.codes(chunk), self.values(chunk)
        used = codes >= 0
        return csr_of(
            (np.ones(len(codes)) if values is None else values)[used], codes[used], used, self.width
        )

    def onnx(self, graph: Graph, weights: Floats) -> str:
        found, values = look_up(graph, weights, self.onnx_codes(graph)), self.onnx_values(graph)
        if values is None:
            return found
        return graph.apply(
            "Mul", found, graph.apply("Unsqueeze", values, [1]) if weights.ndim > 1 else values
        )


def look_up(graph: Graph, weights: Floats, codes: str) -> str:
    """The weight of each code. ONNX counts -1 from the end, where a 0 is put for it."""
    return graph.apply("Gather", np.insert(weights, len(weights), 0.0, axis=0), codes)


def positions_among(items: Sequence[Hashable], earlier: Sequence[Hashable]) -> np.ndarray:
    known = {item: position for position, item in enumerate(earlier)}
    return np.array([known.get(item, -1) for item in items], np.intp)

"""The terms that give a number an indicator for each interval, or for each value."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import NumberColumn
from flinkml_opt.data.tables.terms.base import Graph, SlotTerm, positions_among
from flinkml_opt.data.tables.terms.grammar import written
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

# Whole numbers in a range up to this long are looked up in a table, in a tenth of the time of a search.
_LONGEST_TABLE = 1 << 22


@storable("bins-term")
@dataclass(frozen=True)
class Bins(SlotTerm):
    """Bin i holds edges[i - 1] <= x < edges[i]. The first and the last are open."""

    form = "bins"
    column: NumberColumn
    edges: Sequence[float]
    # Whether gaps have a feature, the last. If not, they count as `median`.
    has_gap: bool
    median: float

    def __post_init__(self) -> None:
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError(f"the edges of the bins of {self.column.name!r} do not rise")

    def __str__(self) -> str:
        shown = (self.column.shown(edge) if edge % 1 == 0 else repr(edge) for edge in self.edges)
        return f"bins({', '.join([written(self.column.name), *shown])})"

    @property
    def width(self) -> int:
        return len(self.edges) + 1 + self.has_gap

    @property
    def key(self) -> Hashable:
        return self.form, self.columns, tuple(self.edges)

    def names(self) -> list[str]:
        term, ends = f"{self.form}({self.column.name})", ["-inf", *map(self.column.shown, self.edges), "inf"]
        return [f"{term}=[{low}, {high})" for low, high in pairwise(ends)] + [
            f"{term} is missing"
        ] * self.has_gap

    def coarsened(self, edges: Iterable[float]) -> "Bins":
        return Bins(self.column, tuple(map(float, edges)), self.has_gap, self.median)

    def codes(self, chunk: TableChunk) -> np.ndarray:
        values = self.column.values(chunk)
        codes = _edges_passed(self._padded_edges, values)
        if not chunk.is_complete(self.column.name):
            codes[np.isnan(values)] = self._gap_code
        return codes

    def onnx_codes(self, graph: Graph) -> str:
        values = graph.apply("Unsqueeze", graph.numbers(self.column, self.median), [1])
        passed = graph.cast(graph.apply("GreaterOrEqual", values, [*self.edges, np.nan]), np.int64)
        codes = graph.apply("ReduceSum", passed, [1], keepdims=0)
        return graph.apply("Where", graph.gaps(self.column), self._gap_code, codes)

    def positions_in(self, earlier: Self) -> np.ndarray:
        """Each bin starts from the earlier one that held its lower edge."""
        bins = np.searchsorted(earlier.edges, [-np.inf, *self.edges], "right")
        return np.append(bins, earlier._gap_code) if self.has_gap else bins

    @property
    def _gap_code(self) -> int:
        return self.width - 1 if self.has_gap else int(np.searchsorted(self.edges, self.median, "right"))

    @cached_property
    def _padded_edges(self) -> Floats:
        edges = np.full(1 << len(self.edges).bit_length(), np.inf)
        edges[: len(self.edges)] = self.edges
        return edges


@storable("smooth-term")
@dataclass(frozen=True)
class Smooth(Bins):
    """Bins at edges that training chose. A penalty on neighbours' differences makes a curve of them."""

    form = "smooth"

    def __str__(self) -> str:
        return f"smooth({written(self.column.name)})"

    @property
    def key(self) -> Hashable:
        return self.form, self.columns


@storable("values-term")
@dataclass(frozen=True)
class Values(SlotTerm):
    """An indicator for each of some whole numbers, such as ids, or for each day. Others add nothing."""

    form = "levels"
    column: NumberColumn
    levels: Sequence[int]

    def __post_init__(self) -> None:
        if (np.diff(self._sorted) <= 0).any() or (np.abs(self._sorted) > 2**53).any():
            raise ValueError(f"the levels of {self.column.name!r} do not rise, or are too large")

    @property
    def width(self) -> int:
        return len(self.levels)

    def names(self) -> list[str]:
        return [f"{self.column.name}={self.column.shown(level)}" for level in self.levels]

    def codes(self, chunk: TableChunk) -> np.ndarray:
        values, levels = self.column.values(chunk), self._sorted
        values = np.floor(values) if self.column.is_date else values
        if not len(levels):
            return np.full(chunk.rows, -1, np.int32)
        if self._table is None:
            nearest = levels[:-1].searchsorted(values).astype(np.int32)
        else:
            offsets = np.fmin(np.fmax(values, levels[0]), levels[-1]) - levels[0]
            nearest = self._table.take(offsets.astype(np.intp))
        return np.where(levels.take(nearest) == values, nearest, np.int32(-1))

    def onnx_codes(self, graph: Graph) -> str:
        values, unusable = graph.numbers(self.column, 0.0), graph.gaps(self.column)
        whole = graph.floor(values)
        if not self.column.is_date:
            is_whole = graph.apply("Equal", graph.cast(whole, float), values)
            unusable = graph.apply("Or", unusable, graph.apply("Not", is_whole))
        codes = graph.apply(
            "ai.onnx.ml.LabelEncoder",
            whole,
            keys_int64s=list(self.levels),
            values_int64s=list(range(self.width)),
            default_int64=-1,
        )
        return graph.apply("Where", unusable, -1, codes)

    def positions_in(self, earlier: Self) -> np.ndarray:
        return positions_among(self.levels, earlier.levels)

    @cached_property
    def _sorted(self) -> Floats:
        return np.array(self.levels, np.float64)

    @cached_property
    def _table(self) -> np.ndarray | None:
        offsets = (self._sorted - self._sorted[0]).astype(np.int64)
        if offsets[-1] >= min(_LONGEST_TABLE, 1000 * len(offsets)):
            return None
        table = np.zeros(offsets[-1] + 1, np.int32)
        table[offsets] = np.arange(len(offsets))
        return table


def _edges_passed(edges: Floats, values: Floats) -> np.ndarray:
    """A binary search of all values in step, which has no branches to mispredict, as `searchsorted` does."""
    codes = np.empty(len(values), np.int32)
    for start in range(0, len(values), 1 << 14):
        tile, step = values[start : start + (1 << 14)], len(edges) // 2
        passed = np.zeros(len(tile), np.intp)
        while step:
            passed += (edges[step - 1 :].take(passed) <= tile) * step
            step //= 2
        codes[start : start + len(tile)] = passed
    return codes

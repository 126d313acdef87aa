"""The terms that make one feature of a number or a date."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import NumberColumn
from flinkml_opt.data.tables.terms.base import Graph, SlotTerm
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable


@dataclass(frozen=True)
class NumberTerm(SlotTerm):
    """A function of the value, or of training's mean in a gap."""

    column: NumberColumn
    # It is subtracted. A slope for each level turns about the mean, so as not to move the level's own effect.
    origin: float = field(default=0.0, kw_only=True)

    @property
    def is_measured(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return 1

    def names(self) -> list[str]:
        name, sign = self.column.name, "+" if self.origin < 0 and not self.column.is_date else "-"
        shown = self.column.shown(-self.origin if sign == "+" else self.origin)
        return [f"({name} {sign} {shown})" if self.origin else name]

    def codes(self, chunk: TableChunk) -> np.ndarray:
        return np.zeros(chunk.rows, np.int32)

    def values(self, chunk: TableChunk) -> Floats:
        values = self.column.values(chunk)
        if not chunk.is_complete(self.column.name):
            values = np.where(np.isnan(values), self.column.mean, values)
        return self._function(values) - self.origin if self.origin else self._function(values)

    def features(self, chunk: TableChunk) -> Floats:
        return self.values(chunk)[:, None]

    def onnx_codes(self, graph: Graph) -> str:
        return graph.apply("Identity", [0])

    def onnx_values(self, graph: Graph) -> str:
        values = self._onnx_function(graph, graph.numbers(self.column, self.column.mean))
        return graph.apply("Sub", values, float(self.origin)) if self.origin else values

    def _function(self, values: Floats) -> Floats:
        return values

    def _onnx_function(self, graph: Graph, values: str) -> str:
        return values


@storable("linear-term")
@dataclass(frozen=True)
class Linear(NumberTerm):
    form = "linear"


@storable("log-term")
@dataclass(frozen=True)
class Log(NumberTerm):
    """sign(x) log(1 + |x|)."""

    form = "log"

    def names(self) -> list[str]:
        return [f"log({self.column.name})"]

    def _function(self, values: Floats) -> Floats:
        return np.copysign(np.log1p(np.abs(values)), values)

    def _onnx_function(self, graph: Graph, values: str) -> str:
        size = graph.apply("Log", graph.apply("Add", graph.apply("Abs", values), 1.0))
        return graph.apply("Mul", size, graph.apply("Sign", values))


@storable("trend-term")
@dataclass(frozen=True)
class Trend(NumberTerm):
    """A date as it is from `first` to `last`. Outside them it stays at the nearer one, or fades."""

    form = "trend"
    first: float
    last: float
    # If above 0, the days that it takes to return to training's mean.
    fade: float = 0.0

    @property
    def key(self) -> Hashable:
        return Linear.form, self.columns

    def _function(self, values: Floats) -> Floats:
        days, mean = values, self.column.mean
        held = np.clip(days, self.first, self.last)
        if not self.fade:
            return held
        return held + (mean - held) * np.minimum(np.abs(days - held) / self.fade, 1.0)

    def _onnx_function(self, graph: Graph, values: str) -> str:
        apply, days = graph.apply, values
        held = apply("Min", apply("Max", days, float(self.first)), float(self.last))
        if not self.fade:
            return held
        faded = apply("Min", apply("Div", apply("Abs", apply("Sub", days, held)), float(self.fade)), 1.0)
        return apply("Add", held, apply("Mul", apply("Sub", float(self.column.mean), held), faded))


@storable("gap-term")
@dataclass(frozen=True)
class Gap(SlotTerm):
    """1 where the value is missing."""

    form = "missing"
    column: NumberColumn

    @property
    def width(self) -> int:
        return 1

    def names(self) -> list[str]:
        return [f"{self.column.name} is missing"]

    def codes(self, chunk: TableChunk) -> np.ndarray:
        return np.subtract(np.isnan(self.column.values(chunk)), 1, dtype=np.int32)

    def onnx_codes(self, graph: Graph) -> str:
        return graph.apply("Where", graph.gaps(self.column), 0, -1)

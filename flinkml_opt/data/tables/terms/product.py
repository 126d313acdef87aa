"""The product of two terms."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import Column
from flinkml_opt.data.tables.terms.base import Graph, SlotTerm
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable


@storable("product-term")
@dataclass(frozen=True)
class Product(SlotTerm):
    """Feature i of `left` times feature j of `right` is feature i * `right.width` + j."""

    form = "product"
    left: SlotTerm
    right: SlotTerm

    def __str__(self) -> str:
        return f"{self.left}:{self.right}"

    @property
    def inputs(self) -> Sequence[Column]:
        return [*self.left.inputs, *self.right.inputs]

    @property
    def is_measured(self) -> bool:
        return self.left.is_measured or self.right.is_measured

    @property
    def key(self) -> Hashable:
        return self.left.key, self.right.key

    @property
    def width(self) -> int:
        return self.left.width * self.right.width

    def names(self) -> list[str]:
        seconds = self.right.names()
        return [f"{first}:{second}" for first in self.left.names() for second in seconds]

    def codes(self, chunk: TableChunk) -> np.ndarray:
        return _cells(self.left.codes(chunk), self.right.codes(chunk), self.right.width)

    def values(self, chunk: TableChunk) -> Floats | None:
        left, right = self.left.values(chunk), self.right.values(chunk)
        if left is None or right is None:
            return right if left is None else left
        with np.errstate(over="ignore"):
            values = left * right
        if len(rows := np.flatnonzero(np.isinf(values))):
            raise InputError(f"{chunk.origins.of(rows[0])}: {self} is too large to be a finite number")
        return values

    def onnx_codes(self, graph: Graph) -> str:
        apply, left, right = graph.apply, self.left.onnx_codes(graph), self.right.onnx_codes(graph)
        has_none = apply("Or", apply("Less", left, 0), apply("Less", right, 0))
        return apply("Where", has_none, -1, apply("Add", apply("Mul", left, self.right.width), right))

    def onnx_values(self, graph: Graph) -> str | None:
        left, right = self.left.onnx_values(graph), self.right.onnx_values(graph)
        return graph.apply("Mul", left, right) if left and right else left or right

    def positions_in(self, earlier: Self) -> np.ndarray:
        left, right = self.left.positions_in(earlier.left), self.right.positions_in(earlier.right)
        return _cells(left[:, None], right, earlier.right.width).ravel()

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        return replace(self, left=self.left.with_columns(columns), right=self.right.with_columns(columns))


def _cells(left: np.ndarray, right: np.ndarray, right_width: int) -> np.ndarray:
    return np.where((left | right) < 0, np.int32(-1), left * right_width + right)

"""The default terms of categories, by name or hashed, and of vectors."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from flinkml_opt.data.feature_names import Numbered
from flinkml_opt.data.matrices import csr_of
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import GAP, OTHER, CategoryColumn, Column, HashedColumn, VectorColumn
from flinkml_opt.data.tables.terms.base import Graph, SlotTerm, Term, positions_among
from flinkml_opt.data.tables.terms.grammar import written
from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable


@storable("category-term")
@dataclass(frozen=True)
class Levels(SlotTerm):
    form = "category"
    column: CategoryColumn

    def __str__(self) -> str:
        return written(self.column.name)

    @property
    def width(self) -> int:
        return len(self.column.levels)

    def names(self) -> list[str]:
        name = self.column.name
        special = {GAP: f"{name} is missing", OTHER: f"{name} is other"}
        return [special.get(level) or f"{name}={level}" for level in self.column.levels]

    def codes(self, chunk: TableChunk) -> np.ndarray:
        return self.column.positions(chunk)

    def onnx_codes(self, graph: Graph) -> str:
        return graph.positions(self.column)

    def positions_in(self, earlier: Self) -> np.ndarray:
        return positions_among(self.column.levels, earlier.column.levels)


@storable("hashed-term")
@dataclass(frozen=True)
class Hashed(Term):
    """Each column adds 1 to one of the 2 ** `bits` features that they share."""

    form = "hashed"
    hashed: Sequence[HashedColumn]
    bits: int

    def __str__(self) -> str:
        return ",".join(map(written, self.columns))

    @property
    def inputs(self) -> Sequence[Column]:
        return self.hashed

    @property
    def key(self) -> Hashable:
        return self.form, self.bits

    @property
    def width(self) -> int:
        return 1 << self.bits

    def names(self) -> Numbered:
        return "hash[", range(self.width), "]"

    def buckets(self, chunk: TableChunk) -> list[np.ndarray]:
        return [column.positions(chunk, self.bits) for column in self.hashed]

    def features(self, chunk: TableChunk) -> Matrix:
        indices = np.column_stack(self.buckets(chunk)).ravel()
        matrix = csr_of(np.ones(len(indices)), indices, np.full(chunk.rows, len(self.hashed)), self.width)
        matrix.sum_duplicates()
        return matrix

    def onnx(self, graph: Graph, weights: Floats) -> str:
        raise UsageError(
            f"cannot export to ONNX: the model hashes {', '.join(map(repr, self.columns))}, and ONNX has no "
            "operator that hashes text. Train without --hash_bits, and from no initial model that hashes"
        )

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        return replace(self, hashed=[columns[name] for name in self.columns])


@storable("vector-term")
@dataclass(frozen=True)
class Vector(Term):
    form = "vector"
    column: VectorColumn

    def __str__(self) -> str:
        return written(self.column.name)

    @property
    def width(self) -> int:
        return self.column.size

    def names(self) -> Numbered:
        return f"{self.column.name}[", range(self.width), "]"

    def features(self, chunk: TableChunk) -> Matrix:
        matrix = chunk.vectors.get(self.column.name)
        if matrix is None or matrix.shape[1] != self.width:
            found = "none" if matrix is None else matrix.shape[1]
            raise InputError(
                f"{chunk.origins.of(0)}: the model needs a vector of {self.width} values in the column "
                f"{self.column.name!r}, and this has {found}"
            )
        return matrix

    def onnx(self, graph: Graph, weights: Floats) -> str:
        return graph.apply("MatMul", graph.input(self.column.name, float, self.width), weights)

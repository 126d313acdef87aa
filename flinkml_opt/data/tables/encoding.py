"""How a table's columns become features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from flinkml_opt.data.drift import Drift
from flinkml_opt.data.feature_names import FeatureNames
from flinkml_opt.data.labels import LabelEncoding
from flinkml_opt.data.matrices import csr_of
from flinkml_opt.data.source import Chunk, Encoding
from flinkml_opt.data.tables.cells import WORDS_FOR_GAPS, Kind
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import (
    GAP,
    CategoryColumn,
    Column,
    HashedColumn,
    NumberColumn,
    VectorColumn,
)
from flinkml_opt.data.tables.names import matched_names
from flinkml_opt.errors import InputError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.vectors import Matrix
from flinkml_opt.serialization import settings_of, storable

GROUPS: dict[str, type] = {
    "numbers": NumberColumn,
    "categories": CategoryColumn,
    "hashed": HashedColumn,
    "vectors": VectorColumn,
}
_ROWS_IN_A_TILE = 4096


@storable("table-encoding")
@dataclass(frozen=True)
class TableEncoding(Encoding):
    """The features are, in order:

    1. one for each of `numbers`, named as the column is;
    2. an indicator for each of `with_gaps`, named `age is missing`;
    3. an indicator for each level of each of `categories`, named `city=Oslo` or `city is missing`;
    4. if there are `hashed` columns, 2 ** `hash_bits` that they share, named `hash[7]`;
    5. the values of each of `vectors`, named `embedding[0]`.
    """

    labels: LabelEncoding
    numbers: Sequence[NumberColumn] = ()
    categories: Sequence[CategoryColumn] = ()
    hashed: Sequence[HashedColumn] = ()
    vectors: Sequence[VectorColumn] = ()
    hash_bits: int = 0
    label_column: str | None = None
    # Every column of the training input in its order, to name those of a file with no header.
    input_columns: Sequence[str] = ()
    # The spellings of a gap that training was given, besides the usual ones.
    missing: Sequence[str] = ()
    # The column of row weights in training. Models of format 1 do not say.
    weight_column: str | None = None
    # The version of the reading rules that training used, and so prediction does.
    rules: int = 1
    # The usual spellings of a gap that training was told are values.
    not_missing: Sequence[str] = ()
    # Whether training's format had real nulls.
    typed: bool = False

    @cached_property
    def columns(self) -> list[Column]:
        """Those that prediction needs."""
        return [*self.numbers, *self.categories, *self.hashed, *self.vectors]

    @cached_property
    def with_gaps(self) -> list[NumberColumn]:
        return [column for column in self.numbers if column.missing_share]

    @cached_property
    def hashed_names(self) -> set[str]:
        return {column.name for column in self.hashed}

    @cached_property
    def gap_words_as_levels(self) -> dict[str, set[str]]:
        """For each category, the levels such as NA that would be gaps in a format without nulls."""
        return {column.name: set(WORDS_FOR_GAPS).intersection(column.levels) for column in self.categories}

    @property
    def hash_width(self) -> int:
        return 1 << self.hash_bits if self.hashed else 0

    @cached_property
    def hash_start(self) -> int:
        return len(self.numbers) + len(self.with_gaps) + sum(len(c.levels) for c in self.categories)

    @property
    def width(self) -> int:
        return self.hash_start + self.hash_width + sum(column.size for column in self.vectors)

    @property
    def is_dense(self) -> bool:
        """Whether the features, vectors apart, are few enough to store with all their zeros."""
        stored = len(self.numbers) + len(self.categories) + len(self.hashed)
        return self.hash_start + self.hash_width <= 2 * stored + 8

    def feature_names(self) -> Sequence[str]:
        names = [
            name if level is None else f"{name} is missing" if level == GAP else f"{name}={level}"
            for name, level in self._named_features()
        ]
        runs = [("hash", self.hash_width), *((column.name, column.size) for column in self.vectors)]
        return FeatureNames(names, [(f"{name}[", range(size), "]") for name, size in runs])

    def feature_sources(self) -> list[tuple[range, tuple[str, ...]]]:
        """The features in runs, in order, each with the input columns that it comes from."""
        sizes: list[tuple[int, tuple[str, ...]]] = [(1, (c.name,)) for c in (*self.numbers, *self.with_gaps)]
        sizes += [(len(column.levels), (column.name,)) for column in self.categories]
        sizes += [(self.hash_width, tuple(column.name for column in self.hashed))] * bool(self.hashed)
        sizes += [(column.size, (column.name,)) for column in self.vectors]
        ends = accumulate(size for size, _ in sizes)
        return [(range(end - size, end), names) for end, (size, names) in zip(ends, sizes, strict=True)]

    def features(self, chunk: Chunk) -> Matrix:
        if not isinstance(chunk, TableChunk):
            raise InputError("the model was trained on a table's columns, and this input has vectors")
        if not chunk.rows:
            return np.empty((0, self.width))
        parts = [self._scalar_features(chunk)] if len(self.columns) > len(self.vectors) else []
        parts += [self._vector(chunk, column) for column in self.vectors]
        if len(parts) == 1:
            return parts[0]
        if not any(map(sparse.issparse, parts)):
            return np.hstack(parts)
        return sparse.hstack([sparse.csr_array(part, dtype=np.float64) for part in parts], format="csr")

    def block(self, chunk: Chunk) -> Block:
        features, targets = self.features(chunk), chunk.targets
        assert isinstance(chunk, TableChunk)
        has_placeholders = chunk.label_cells and (chunk.label_cells.kinds == Kind.PLACEHOLDER).any()
        if targets is not None and (chunk.left_out.limit or has_placeholders):
            # Only the whole input shows which words are strays or gaps, so their rows are still here.
            strays = [chunk.cells[c.name].strays(c.kind) for c in self.numbers if c.name in chunk.cells]
            if len(bad := np.concatenate([*strays, self.labels.unknown_rows(targets)])):
                weights = np.ones(chunk.rows) if targets.weights is None else targets.weights.copy()
                weights[bad] = 0.0
                targets = replace(targets, weights=weights)
        return replace(self.labels.block(features, targets), groups=chunk.groups)

    def positions_in(self, previous: Encoding) -> np.ndarray:
        if not isinstance(previous, TableEncoding):
            raise InputError("the initial model was trained on vectors, and this input is a table")
        renamed = matched_names(*([column.name for column in e.columns] for e in (self, previous)))

        def earlier_name(name: str) -> str:
            return renamed.get(name, name)

        earlier = {feature: position for position, feature in enumerate(previous._named_features())}
        named = [earlier.get((earlier_name(name), level), -1) for name, level in self._named_features()]
        start = previous.hash_start + previous.hash_width
        spans = {}
        for column in previous.vectors:
            spans[column.name], start = (start, column.size), start + column.size
        shared = previous.hash_width if previous.hash_bits == self.hash_bits else 0
        parts = [np.array(named, np.intp), _span(self.hash_width, previous.hash_start, shared)]
        parts += [_span(c.size, *spans.get(earlier_name(c.name), (0, 0))) for c in self.vectors]
        return np.concatenate(parts)

    def drift(self, chunk: Chunk) -> Drift:
        assert isinstance(chunk, TableChunk)
        drift = Drift(chunk.rows, left_out=chunk.left_out, remarks=chunk.remarks)
        complete = {
            name for name, total in zip(chunk.number_columns, chunk.sums, strict=True) if total == total
        }
        for column in self.columns:
            if column.name in complete or isinstance(column, VectorColumn):
                gaps = np.empty(0, np.intp)
            elif column.name in chunk.cells and not isinstance(column, NumberColumn):
                gaps = chunk.cells[column.name].rows_of(Kind.MISSING)
            else:
                gaps = np.flatnonzero(np.isnan(chunk.values(column.name)))
            drift.missing[column.name] = len(gaps)
            if isinstance(column, CategoryColumn):
                unknown = column.positions(chunk) < 0
                drift.unseen[column.name] = int(unknown.sum() - unknown[gaps].sum())
            elif isinstance(column, HashedColumn):
                drift.unseen[column.name], drift.unknown[column.name] = column.count_unseen(chunk)
        return drift

    def describe_drift(self, drift: Drift) -> tuple[dict[str, Any], list[str]]:
        return drift.describe({column.name: column.missing_share for column in self.columns})

    def to_json(self) -> dict[str, Any]:
        # An encoding of format 1 is written as it was, since checkpoints hold its digest.
        newer = {
            "weight_column": self.weight_column,
            "not_missing": list(self.not_missing),
            "typed": self.typed,
            "rules": self.rules if self.rules > 1 else None,
        }
        return {
            "kind": "table",
            "classes": self.labels.to_json(),
            **{group: [settings_of(column) for column in getattr(self, group)] for group in GROUPS},
            "hash_bits": self.hash_bits,
            "label_column": self.label_column,
            "input_columns": list(self.input_columns),
            "missing": list(self.missing),
            **{name: value for name, value in newer.items() if value},
        }

    def _named_features(self) -> list[tuple[str, str | None]]:
        """The column and the level of each feature before the hashed ones."""
        return [
            *((column.name, None) for column in self.numbers),
            *((column.name, GAP) for column in self.with_gaps),
            *((column.name, level) for column in self.categories for level in column.levels),
        ]

    def _scalar_features(self, chunk: TableChunk) -> Matrix:
        numbers, indicators = self._numbers(chunk)
        start = len(self.numbers) + len(self.with_gaps)
        for column in self.categories:
            positions = column.positions(chunk)
            indicators.append(np.where(positions < 0, positions, positions + start))
            start += len(column.levels)
        indicators += [column.positions(chunk, self.hash_bits) + start for column in self.hashed]
        if not indicators:
            return numbers
        assemble = _dense_features if self.is_dense else _sparse_features
        return assemble(numbers, indicators, start + self.hash_width)

    def _numbers(self, chunk: TableChunk) -> tuple[np.ndarray, list[np.ndarray]]:
        """The numeric features and, for each indicator of gaps, its position in each row, or -1."""
        names = [column.name for column in self.numbers]
        if names == chunk.number_columns and not self.with_gaps and np.isfinite(chunk.sums).all():
            return chunk.numbers, []
        numbers = np.empty((chunk.rows, len(names)), order="F")
        for values, column in zip(numbers.T, self.numbers, strict=True):
            values[:] = chunk.values(column.name, column.date_order)
        gaps = np.isnan(numbers)
        np.copyto(numbers, [column.mean for column in self.numbers], where=gaps)
        marked = [at for at, column in enumerate(self.numbers) if column.missing_share]
        features = np.arange(len(names), len(names) + len(marked), dtype=np.int32)
        return numbers, list(gaps.T[marked] * (features[:, None] + 1) - 1)

    @staticmethod
    def _vector(chunk: TableChunk, column: VectorColumn) -> Matrix:
        matrix = chunk.vectors.get(column.name)
        if matrix is None or matrix.shape[1] != column.size:
            found = "none" if matrix is None else matrix.shape[1]
            raise InputError(
                f"{chunk.origins.of(0)}: the model needs a vector of {column.size} values in the column "
                f"{column.name!r}, and this has {found}"
            )
        return matrix


def _dense_features(numbers: np.ndarray, indicators: list[np.ndarray], width: int) -> np.ndarray:
    matrix = np.zeros((len(numbers), width), order="F")
    matrix[:, : numbers.shape[1]] = numbers
    for positions in indicators:
        rows = np.flatnonzero(positions >= 0)
        matrix[rows, positions[rows]] += 1.0
    return matrix


def _sparse_features(numbers: np.ndarray, indicators: list[np.ndarray], width: int) -> Matrix:
    rows, count = numbers.shape
    lengths = np.full(rows, count, np.int32)
    for positions in indicators:
        lengths += positions >= 0
    total = int(lengths.sum())
    values, indices, start = np.ones(total), np.empty(total, np.int32), 0
    for first in range(0, rows, _ROWS_IN_A_TILE):  # columns become rows within the processor's cache
        tile = slice(first, first + _ROWS_IN_A_TILE)
        slots = np.empty((len(lengths[tile]), count + len(indicators)), np.int32)
        slots[:, :count] = np.arange(count)
        slots[:, count:] = np.array([positions[tile] for positions in indicators]).T
        slots[:, count:].sort()
        used = slots[slots >= 0]
        span, start = slice(start, start + len(used)), start + len(used)
        indices[span] = used
        values[span][used < count] = numbers[tile].ravel()
    matrix = csr_of(values, indices, lengths, width)
    matrix.has_sorted_indices = True
    matrix.sum_duplicates()  # two hashed columns may meet in one feature
    return matrix


def _span(size: int, start: int, available: int) -> np.ndarray:
    offsets = np.arange(size)
    return np.where(offsets < available, start + offsets, -1)

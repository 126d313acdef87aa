"""How a model reads each kind of column. Its terms make features of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from flinkml_opt.data.labels import meaning, original
from flinkml_opt.data.tables import hashing
from flinkml_opt.data.tables.cells import Kind
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.distinct import estimate_new, slots_of_text
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

# The level of a category that stands for a gap.
GAP = ""
# The one that all share which are rare or new. No cell is read with its padding, so none is spelt so.
OTHER = " other"


@storable("number-column")
@dataclass(frozen=True)
class NumberColumn:
    """A date's value is its days from 1970."""

    name: str
    mean: float
    is_date: bool = False
    # Of the training rows. If there were gaps, a second feature is 1 in a gap.
    missing_share: float = 0.0
    # One of `DATE_ORDERS`. None if training's dates did not depend on it.
    date_order: str | None = None
    # Training's range. Models of format 1 do not say.
    low: float | None = None
    high: float | None = None

    def values(self, chunk: TableChunk) -> Floats:
        return chunk.values(self.name, self.date_order)

    def shown(self, value: float) -> str:
        if not (self.is_date and abs(value) < 1e9):
            return str(original(float(value)))
        return str(np.datetime64(round(value * 86400), "s")).removesuffix("T00:00:00")

    def far_outside(self, chunk: TableChunk) -> Floats:
        """The values that are further from training's range than it is wide."""
        if self.low is None or self.high is None or self.low == self.high:
            return np.empty(0)
        values, width = self.values(chunk), self.high - self.low
        return values[(values < self.low - width) | (values > self.high + width)]

    @property
    def kind(self) -> Kind:
        return Kind.DATE if self.is_date else Kind.NUMBER


@storable("category-column")
@dataclass(frozen=True)
class CategoryColumn:
    """The levels are in sorted order, after `GAP` if training had gaps."""

    name: str
    levels: Sequence[str]
    missing_share: float = 0.0
    # If only the frequent levels are kept, the last is `OTHER`, and this is its share of training's rows.
    other_share: float | None = None

    def positions(self, chunk: TableChunk) -> np.ndarray:
        """Each row's position in `levels`, or -1."""
        if self.name in chunk.cells:
            cells = chunk.cells[self.name]
            levels, codes, is_gap = cells.levels.to_pylist(), cells.codes, cells.kinds == Kind.MISSING
        else:
            numbers, codes = np.unique(chunk.values(self.name), return_inverse=True)
            levels, is_gap = numbers.tolist(), np.isnan(numbers)
        exact, meant = self._lookups
        positions = np.array([exact.get(level, -1) for level in levels], np.int32)
        for level in np.flatnonzero(positions < 0) if meant else ():
            positions[level] = meant.get(meaning(levels[level]), -1)
        if self.other_share is not None:
            positions[positions < 0] = len(self.levels) - 1
        positions[is_gap] = exact.get(GAP, -1)
        return positions.take(codes)

    @cached_property
    def _lookups(self) -> tuple[dict[Any, int], dict[Any, int]]:
        """By spelling, and then by meaning: formats differ in how they write 1.0 and true."""
        exact = {level: position for position, level in enumerate(self.levels)}
        meanings = ((meaning(level), position) for level, position in exact.items() if _may_mean_more(level))
        return exact, {m: position for m, position in meanings if not isinstance(m, str) and abs(m) < 2**53}


def _may_mean_more(level: str) -> bool:
    """A quick test, as `meaning` is slow to find that a text is no number."""
    return not level[:1].isalpha() or level.lower() in ("true", "false")


@storable("hashed-column")
@dataclass(frozen=True)
class HashedColumn:
    """Adds 1 to one of the features that all hashed columns share."""

    name: str
    missing_share: float = 0.0
    # `Distinct.to_text` of training's values, if they are known. Prediction does not depend on it.
    seen: str | None = None
    # Whether that leaves out the numbers among them.
    words_only: bool = False

    def count_unseen(self, chunk: TableChunk) -> tuple[float, int]:
        """About how many rows have a value that training never saw, and how many have one that may be so."""
        if self.name not in chunk.cells:
            return 0.0, int(np.count_nonzero(~np.isnan(chunk.values(self.name))))
        cells = chunk.cells[self.name]
        rows, present = np.bincount(cells.codes, minlength=len(cells.kinds)), cells.kinds != Kind.MISSING
        if self.seen is None:
            return 0.0, int(rows[present].sum())
        judged = present & ~((cells.kinds == Kind.NUMBER) & self.words_only)
        unseen = estimate_new(hashing.level_keys(cells)[judged], rows[judged], self.taken_slots)
        return unseen, int(rows[present & ~judged].sum())

    @cached_property
    def taken_slots(self) -> np.ndarray:
        return slots_of_text(self.seen) if self.seen else np.empty(0, np.int32)

    def positions(self, chunk: TableChunk, bits: int) -> np.ndarray:
        if self.name not in chunk.cells:
            return hashing.buckets(hashing.number_keys(chunk.values(self.name)), self.name, bits)
        cells = chunk.cells[self.name]
        return hashing.buckets(hashing.level_keys(cells), self.name, bits).take(cells.codes)


@storable("vector-column")
@dataclass(frozen=True)
class VectorColumn:
    """A list or Spark ML vector in each row, whose values are features as they stand."""

    name: str
    size: int
    missing_share: float = 0.0


@storable("text-column")
@dataclass(frozen=True)
class TextColumn:
    """Prose, or a list of strings in each row."""

    name: str
    is_list: bool = False
    missing_share: float = 0.0


Column = NumberColumn | CategoryColumn | HashedColumn | VectorColumn | TextColumn


def type_of(column: Column) -> str:
    if isinstance(column, NumberColumn):
        return "dates" if column.is_date else "numbers"
    if isinstance(column, TextColumn):
        return "lists of strings" if column.is_list else "prose"
    return "vectors" if isinstance(column, VectorColumn) else "text"

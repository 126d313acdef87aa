"""Mergeable statistics of a table's columns. None of them grows with the rows."""

from dataclasses import dataclass, field

import numpy as np

from flinkml_opt.data.label_profile import LabelProfile
from flinkml_opt.data.matrices import stored_values
from flinkml_opt.data.places import Place, quoted
from flinkml_opt.data.tables import hashing
from flinkml_opt.data.tables.cells import Cells, Kind
from flinkml_opt.data.tables.chunk import Outline, TableChunk
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats

# A text column with more levels than this has no vocabulary.
MAX_LEVELS = 10_000
# Nor does one with more distinct numbers than this. Every numeric column of a CSV file pays for it.
MAX_NUMBER_LEVELS = 500


@dataclass(frozen=True)
class Example:
    place: Place
    shown: str


@dataclass
class TextStatistics:
    """What the spellings in a column say. A set is None once it is past its limit."""

    words: set[str] | None = field(default_factory=set)
    numbers: set[str] | None = field(default_factory=set)
    # Of the words.
    sketch: Floats = field(default_factory=lambda: np.empty(0))
    # The first cell of each kind that might be a stray.
    examples: dict[Kind, Example] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: Cells, chunk: TableChunk, *, with_levels: bool, declared: bool) -> "TextStatistics":
        statistics = cls()
        for kind in map(Kind, np.flatnonzero(np.bincount(cells.kinds)).tolist()):
            if kind != Kind.MISSING:
                row = int((cells.kinds == kind).take(cells.codes).argmax())
                statistics.examples[kind] = Example(chunk.origins.of(row), quoted(cells.text(row)))
        if with_levels:
            is_number = (cells.kinds == Kind.NUMBER) & (not declared)
            is_word = (cells.kinds != Kind.MISSING) & ~is_number
            statistics.numbers = _spellings(cells, is_number, MAX_NUMBER_LEVELS)
            if is_word.any():
                statistics.words = _spellings(cells, is_word, MAX_LEVELS)
                statistics.sketch = hashing.sketch_of(hashing.level_keys(cells)[is_word])
        return statistics

    def merge(self, other: "TextStatistics") -> "TextStatistics":
        self.words = _union(self.words, other.words, MAX_LEVELS)
        self.numbers = _union(self.numbers, other.numbers, MAX_NUMBER_LEVELS)
        if len(other.sketch):
            self.sketch = hashing.merged_sketch(self.sketch, other.sketch)
        for kind, example in other.examples.items():
            self.examples[kind] = min(example, self.examples.get(kind, example), key=lambda e: e.place.order)
        return self

    @property
    def distinct_words(self) -> int:
        return hashing.distinct_in(self.sketch) if self.words is None else len(self.words)


@dataclass
class Statistics:
    """Rows of weight 0 count in `labels.rows` alone."""

    outline: Outline
    labels: LabelProfile
    rows: int
    # These have a row for each of `names`. The cells of each `Kind`, gaps apart:
    counts: np.ndarray
    # The weight of the rows that hold a number or a date, and the weighted sum of those:
    weights: Floats
    totals: Floats
    texts: dict[str, TextStatistics]
    # Columns with numbers whose spellings were never known.
    unspelled: set[str]
    # The length of each column of vectors, and a row that has it.
    vector_sizes: dict[str, tuple[int, Place]]
    vector_values: int

    @property
    def names(self) -> list[str | None]:
        return [*self.outline.features, self.outline.label]

    @classmethod
    def of(cls, chunk: TableChunk) -> "Statistics":
        labels, outline = LabelProfile.of(chunk.targets), chunk.outline
        vector_values = sum(map(stored_values, chunk.vectors.values()))
        assert chunk.targets is not None
        if chunk.targets.weights is not None:
            chunk = chunk.without(np.flatnonzero(chunk.targets.weights == 0))
        size = len(outline.features) + 1
        sizes = {name: (m.shape[1], chunk.origins.of(0)) for name, m in chunk.vectors.items() if chunk.rows}
        arrays = np.zeros((size, len(Kind)), np.int64), np.zeros(size), np.zeros(size)
        statistics = cls(outline, labels, chunk.rows, *arrays, {}, set(), sizes, vector_values)
        statistics._add_columns(chunk)
        return statistics

    @np.errstate(over="ignore", invalid="ignore")
    def merge(self, other: "Statistics") -> "Statistics":
        if self.outline != other.outline:
            outline = _joined(self.outline, other.outline)
            self._align(outline)
            other = Statistics(**vars(other))
            other._align(outline)
        self.labels = self.labels.merge(other.labels)
        self.rows += other.rows
        self.counts, self.weights = self.counts + other.counts, self.weights + other.weights
        self.totals = self.totals + other.totals
        for name, text in other.texts.items():
            self.texts.setdefault(name, TextStatistics()).merge(text)
        self.unspelled |= other.unspelled
        for name, (size, place) in other.vector_sizes.items():
            known_size, known_place = self.vector_sizes.setdefault(name, (size, place))
            if size != known_size:
                raise InputError(
                    f"the vectors in the column {name!r} differ in length: {known_place} has {known_size} "
                    f"values, and {place} has {size}"
                )
        self.vector_values += other.vector_values
        return self

    @np.errstate(over="ignore", invalid="ignore")  # a hexadecimal id such as 9999e304 is a huge number
    def _add_columns(self, chunk: TableChunk) -> None:
        weights = chunk.targets.weights if chunk.targets else None
        position = {name: index for index, name in enumerate(self.outline.features)}
        numeric = np.array([position[name] for name in chunk.number_columns], np.intp)
        self.counts[numeric, Kind.NUMBER] = chunk.rows
        self.weights[numeric] = chunk.rows if weights is None else weights.sum()
        self.totals[numeric] = chunk.sums if weights is None else np.einsum("ij,i->j", chunk.numbers, weights)
        with_gaps = [chunk.number_columns[index] for index in np.flatnonzero(np.isnan(chunk.sums))]
        spelled = [n for n, c in chunk.cells.items() if n not in chunk.number_positions and _has_values(c)]
        for name in with_gaps + spelled:
            values, index = chunk.values(name), position[name]
            present = np.flatnonzero(~np.isnan(values))
            shares = np.ones(len(present)) if weights is None else weights[present]
            self.counts[index, Kind.NUMBER] = len(present)
            self.weights[index], self.totals[index] = shares.sum(), (values[present] * shares).sum()
        for name in set(chunk.number_columns).difference(chunk.cells) if chunk.rows else ():
            if self.counts[position[name], Kind.NUMBER]:
                self.unspelled.add(name)
        for name in chunk.date_columns:
            counts = self.counts[position[name]]
            counts[Kind.DATE], counts[Kind.NUMBER] = counts[Kind.NUMBER], 0
        for name in chunk.varied_columns:
            self.texts[name] = TextStatistics(numbers=None)
        for name, cells in chunk.cells.items():
            self.counts[position[name]] = cells.counts()
            declared = name in self.outline.categorical
            self.texts[name] = TextStatistics.of(
                cells, chunk, with_levels=chunk.needs_levels, declared=declared
            )
        self.counts[-1, Kind.NUMBER] = chunk.rows
        if chunk.label_cells and self.outline.label is not None:
            self.counts[-1] = chunk.label_cells.counts()
            text = TextStatistics.of(chunk.label_cells, chunk, with_levels=False, declared=False)
            self.texts[self.outline.label] = text
        self.counts[:, Kind.MISSING] = 0

    def _align(self, outline: Outline) -> None:
        rows = [*map(outline.features.index, self.outline.features), -1]
        for name in ("counts", "weights", "totals"):
            known = getattr(self, name)
            aligned = np.zeros_like(known, shape=(len(outline.features) + 1, *known.shape[1:]))
            aligned[rows] = known
            setattr(self, name, aligned)
        self.outline = outline


def _joined(first: Outline, second: Outline) -> Outline:
    """Rows in memory need not all have the same keys, nor shards the same types."""

    def union(name: str) -> list[str]:
        one, other = getattr(first, name), getattr(second, name)
        return (
            list(one or other)
            if one == other or not (first.columns and second.columns)
            else sorted({*one, *other})
        )

    label, unusable = first.label or second.label, {**first.unusable, **second.unusable}
    lists = {name: union(name) for name in ("columns", "features", "categorical", "notes", "partitions")}
    return Outline(**lists, label=label, unusable=unusable, weight=first.weight or second.weight)


def _has_values(cells: Cells) -> bool:
    return not np.isnan(cells.numbers).all()


def _spellings(cells: Cells, chosen: np.ndarray, limit: int) -> set[str] | None:
    from flinkml_opt.data.arrow import from_numpy

    # Padding can make two levels of one spelling, so a count above the limit is not yet proof.
    levels, spellings = cells.levels.filter(from_numpy(chosen)), set()
    for start in range(0, len(levels), limit + 1):
        spellings.update(levels.slice(start, limit + 1).to_pylist())
        if len(spellings) > limit:
            return None
    return spellings


def _union(first: set[str] | None, second: set[str] | None, limit: int) -> set[str] | None:
    if first is None or second is None:
        return None
    first |= second
    return first if len(first) <= limit else None

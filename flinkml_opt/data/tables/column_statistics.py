"""Mergeable statistics of a table's columns. None of them grows with the rows."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flinkml_opt.data.label_profile import LabelProfile
from flinkml_opt.data.labels import meaning, original
from flinkml_opt.data.matrices import stored_values
from flinkml_opt.data.places import Place, quoted
from flinkml_opt.data.tables import giveaways, hashing, row_numbers
from flinkml_opt.data.tables.cells import Cells, Kind
from flinkml_opt.data.tables.chunk import Outline, TableChunk
from flinkml_opt.data.tables.date_statistics import DateStatistics
from flinkml_opt.data.tables.distinct import Distinct
from flinkml_opt.data.tables.shapes import Shape, merged_readings, shapes_of
from flinkml_opt.data.tables.tally import Tally
from flinkml_opt.data.tables.vocabulary import Vocabulary
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats

# A text column with more levels than this keeps only the frequent ones.
MAX_LEVELS = 10_000
# So does one with more distinct numbers than this. Every numeric column of a CSV file pays for it.
MAX_NUMBER_LEVELS = 500
# With more features than this, numbers are levels by their values, and only so many.
WIDE, MAX_NUMBER_LEVELS_IF_WIDE = 1000, 32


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
    distinct: Distinct = field(default_factory=Distinct)
    # The first cell of each kind that might be a stray.
    examples: dict[Kind, Example] = field(default_factory=dict)
    dates: DateStatistics | None = None
    vocabulary: Vocabulary = field(default_factory=Vocabulary)

    @classmethod
    def of(cls, cells: Cells, chunk: TableChunk, *, with_levels: bool, declared: bool) -> "TextStatistics":
        statistics = cls(dates=DateStatistics.of(cells, chunk))
        for kind in map(Kind, np.flatnonzero(np.bincount(cells.kinds)).tolist()):
            if kind != Kind.MISSING:
                row = int((cells.kinds == kind).take(cells.codes).argmax())
                statistics.examples[kind] = Example(chunk.origins.of(row), quoted(cells.text(row)))
        is_number = (cells.kinds == Kind.NUMBER) & (not declared)
        is_word = (cells.kinds != Kind.MISSING) & ~is_number
        if is_word.any():
            statistics.distinct = Distinct.of(hashing.level_keys(cells)[is_word])
        if with_levels:
            statistics.numbers = _spellings(cells, is_number, MAX_NUMBER_LEVELS)
            statistics.words = _spellings(cells, is_word, MAX_LEVELS)
        return statistics

    def merge(self, other: "TextStatistics") -> "TextStatistics":
        self.words = _union(self.words, other.words, MAX_LEVELS)
        self.numbers = _union(self.numbers, other.numbers, MAX_NUMBER_LEVELS)
        self.distinct = self.distinct.merge(other.distinct)
        self.vocabulary = self.vocabulary.merge(other.vocabulary, self.distinct.count)
        self.dates = (
            self.dates.merge(other.dates) if self.dates and other.dates else self.dates or other.dates
        )
        for kind, example in other.examples.items():
            self.examples[kind] = min(example, self.examples.get(kind, example), key=lambda e: e.place.order)
        return self

    @property
    def distinct_words(self) -> int:
        return self.distinct.count if self.words is None else len(self.words)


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
    # The least and the greatest number, or NaN:
    lows: Floats
    highs: Floats
    texts: dict[str, TextStatistics]
    # Columns with numbers whose spellings were never known.
    unspelled: set[str]
    # The length of each column of vectors, and a row that has it.
    vector_sizes: dict[str, tuple[int, Place]]
    vector_values: int
    # For `TableChunk.bare_columns`: a row for each of `names`, with its least values and then NaN.
    few_numbers: Floats
    # For the columns with a name that row numbers have.
    numberings: dict[str, row_numbers.Numbering] = field(default_factory=dict)
    # The columns that the first reading rules gave other values.
    read_anew: set[str] = field(default_factory=set)
    label_gaps: Counter[str] = field(default_factory=Counter)
    validation_rows: int = 0
    # Of dates, and of the numbers whose terms need it. Dates that depend on the order have one for each.
    shapes: dict[str, list[Shape]] = field(default_factory=dict)
    list_columns: set[str] = field(default_factory=set)
    sample: giveaways.Sample | None = None

    @property
    def names(self) -> list[str | None]:
        return [*self.outline.features, self.outline.label]

    def is_prose(self, name: str) -> bool:
        text = self.texts.get(name)
        return text is not None and text.vocabulary.is_prose(text.distinct.count)

    def tokens(self, name: str) -> Tally:
        return self.texts[name].vocabulary.all_tokens()

    def number_levels(self, index: int) -> set[str] | None:
        """The spellings of a column's numbers. None if they are too many, or not known."""
        name = self.outline.features[index]
        spellings = self.texts[name].numbers if name in self.texts else set()
        if spellings is None or name in self.unspelled:
            return None
        if len(self.outline.features) <= WIDE:
            return spellings
        values = self.few_numbers[index]
        levels = {str(original(value)) for value in values[~np.isnan(values)].tolist()}
        levels |= set(map(_by_value, spellings))
        return levels if len(levels) <= MAX_NUMBER_LEVELS_IF_WIDE else None

    @classmethod
    def of(cls, chunk: TableChunk) -> "Statistics":
        labels, outline = LabelProfile.of(chunk.targets), chunk.outline
        vector_values = sum(map(stored_values, chunk.vectors.values()))
        assert chunk.targets is not None
        if chunk.targets.weights is not None:
            chunk = chunk.without(np.flatnonzero(chunk.targets.weights == 0))
        size = len(outline.features) + 1
        sizes = {name: (m.shape[1], chunk.origins.of(0)) for name, m in chunk.vectors.items() if chunk.rows}
        arrays = (
            np.zeros((size, len(Kind)), np.int64),
            np.zeros(size),
            np.zeros(size),
            np.full(size, np.nan),
            np.full(size, np.nan),
        )
        statistics = cls(
            outline, labels, chunk.rows, *arrays, {}, set(), sizes, vector_values, np.empty((size, 0))
        )
        statistics.label_gaps.update(chunk.label_gaps)
        if chunk.groups is not None and chunk.marks_validation:
            statistics.validation_rows = int(np.count_nonzero(chunk.groups))
        if chunk.rows:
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
        self.lows, self.highs = np.fmin(self.lows, other.lows), np.fmax(self.highs, other.highs)
        for name, readings in other.shapes.items():
            self.shapes[name] = merged_readings(self.shapes.get(name, [Shape()]), readings)
        self.list_columns |= other.list_columns
        if other.sample:
            self.sample = self.sample.merge(other.sample) if self.sample else other.sample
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
        if other.few_numbers.size:
            self.few_numbers = _least_values(np.hstack([self.few_numbers, other.few_numbers]))
        for name, numbering in other.numberings.items():
            known = self.numberings.get(name)
            self.numberings[name] = known.merge(numbering) if known else numbering
        self.read_anew |= other.read_anew
        self.label_gaps += other.label_gaps
        self.validation_rows += other.validation_rows
        return self

    @np.errstate(over="ignore", invalid="ignore")  # a hexadecimal id such as 9999e304 is a huge number
    def _add_columns(self, chunk: TableChunk) -> None:
        weights = chunk.targets.weights if chunk.targets else None
        position = self.outline.positions
        numeric = np.array([position[name] for name in chunk.number_columns], np.intp)
        self.counts[numeric, Kind.NUMBER] = chunk.rows
        self.weights[numeric] = chunk.rows if weights is None else weights.sum()
        self.totals[numeric] = chunk.sums if weights is None else np.einsum("ij,i->j", chunk.numbers, weights)
        with_gaps = np.flatnonzero(np.isnan(chunk.sums))
        self._add_values(numeric[with_gaps], chunk.numbers.T[with_gaps], weights)
        self.lows[numeric], self.highs[numeric] = np.fmin.reduce(chunk.numbers), np.fmax.reduce(chunk.numbers)
        for name, cells in chunk.cells.items():
            if name not in chunk.number_positions and _has_values(cells):
                at = position[name]
                self._add_values([at], cells.values()[None], weights)
                self.lows[at], self.highs[at] = np.nanmin(cells.numbers), np.nanmax(cells.numbers)
        self.shapes, self.list_columns = shapes_of(chunk), set(chunk.list_columns)
        if len(self.outline.features) in range(2, giveaways.MOST_COLUMNS + 1):
            self.sample = giveaways.Sample.of(chunk)
        unspelled = set(chunk.number_columns).difference(
            chunk.cells, chunk.bare_columns, chunk.varied_columns
        )
        self.unspelled = {name for name in unspelled if self.counts[position[name], Kind.NUMBER]}
        if chunk.bare_columns:
            least = _least_values(chunk.numbers.T[[chunk.number_positions[n] for n in chunk.bare_columns]])
            self.few_numbers = np.full((len(self.counts), least.shape[1]), np.nan)
            self.few_numbers[[position[name] for name in chunk.bare_columns]] = least
        for name in filter(row_numbers.NAME.fullmatch, self.outline.features):
            if name not in chunk.date_columns and not (
                name in chunk.cells and len(chunk.cells[name].strays(Kind.NUMBER))
            ):
                self.numberings[name] = row_numbers.Numbering.of(chunk.values(name))
        self.read_anew = {*chunk.read_anew, *(name for name, cells in chunk.cells.items() if cells.differs)}
        for name in chunk.date_columns:
            counts = self.counts[position[name]]
            counts[Kind.DATE], counts[Kind.NUMBER] = counts[Kind.NUMBER], 0
        for name in chunk.varied_columns:
            self.texts[name] = TextStatistics(numbers=None)
        for name, cells in chunk.cells.items():
            self.counts[position[name]] = cells.counts()
            declared = name in self.outline.categorical_names
            self.texts[name] = TextStatistics.of(
                cells, chunk, with_levels=chunk.needs_levels, declared=declared
            )
            self.texts[name].vocabulary = Vocabulary.of(chunk, name)
        self.counts[-1, Kind.NUMBER] = chunk.rows
        if chunk.label_cells and self.outline.label is not None:
            self.counts[-1] = chunk.label_cells.counts()
            text = TextStatistics.of(chunk.label_cells, chunk, with_levels=False, declared=False)
            self.texts[self.outline.label] = text
            if chunk.label_cells.differs or self.counts[-1, Kind.PLACEHOLDER]:
                self.read_anew.add(self.outline.label)
        self.counts[:, Kind.MISSING] = 0

    def _add_values(self, indices: Any, columns: np.ndarray, weights: Floats | None) -> None:
        """Of some columns with gaps, each a row of `columns`, which is changed."""
        present = ~np.isnan(columns)
        np.copyto(columns, 0.0, where=~present)
        self.counts[indices, Kind.NUMBER] = rows = np.count_nonzero(present, axis=1)
        self.weights[indices] = rows if weights is None else np.einsum("ji,i->j", present, weights)
        self.totals[indices] = (columns if weights is None else columns * weights).sum(
            axis=1, dtype=np.float64
        )

    def _align(self, outline: Outline) -> None:
        rows = [*map(outline.positions.__getitem__, self.outline.features), -1]
        for name in ("counts", "weights", "totals", "lows", "highs", "few_numbers"):
            known = getattr(self, name)
            aligned = np.full_like(
                known,
                np.nan if name in ("lows", "highs", "few_numbers") else 0,
                shape=(len(outline.features) + 1, *known.shape[1:]),
            )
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
    lists: dict[str, Any] = {
        name: union(name)
        for name in (
            "columns",
            "features",
            "categorical",
            "notes",
            "partitions",
            "numeric",
            "typed_categories",
        )
    }
    shared = first if first.columns else second
    typed = first.typed or second.typed
    return replace(shared, **lists, label=label, unusable=unusable, typed=typed)


def _least_values(columns: Floats) -> Floats:
    """For each row of `columns`, one distinct value more than a wide table's levels may be."""
    ordered = np.sort(columns, axis=1)
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = np.nan
    ordered.sort(axis=1)
    return ordered[:, : MAX_NUMBER_LEVELS_IF_WIDE + 1].copy()


def _by_value(spelling: str) -> str:
    value = meaning(spelling)
    return str(original(value)) if isinstance(value, float) and abs(value) < 2**53 else spelling


def _has_values(cells: Cells) -> bool:
    return not np.isnan(cells.numbers).all()


def _spellings(cells: Cells, chosen: np.ndarray, limit: int) -> set[str] | None:
    from flinkml_opt.data.arrow import from_numpy

    if not chosen.any():
        return set()
    # Padding can make two levels of one spelling, so a count above the limit is not yet proof.
    levels, spellings = cells.levels if chosen.all() else cells.levels.filter(from_numpy(chosen)), set()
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

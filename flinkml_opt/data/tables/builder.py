"""From Arrow tables to chunks, for every source of tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import from_numpy, to_numpy
from flinkml_opt.data.conditions import Condition
from flinkml_opt.data.labels import Targets, bad_weights
from flinkml_opt.data.places import BadRow, LeftOut, Place
from flinkml_opt.data.source import READING_RULES
from flinkml_opt.data.tables import hashing, label_column
from flinkml_opt.data.tables.arrow_vectors import holds_vectors, matrix_of
from flinkml_opt.data.tables.cell_parsing import Notation
from flinkml_opt.data.tables.cells import Cells, Kind
from flinkml_opt.data.tables.chunk import Origins, TableChunk, column_sums
from flinkml_opt.data.tables.column_statistics import MAX_NUMBER_LEVELS, WIDE
from flinkml_opt.data.tables.label_column import LabelColumn
from flinkml_opt.data.tables.profile import ProfilingTableChunk
from flinkml_opt.data.tables.selection import Selection
from flinkml_opt.data.tables.typed_columns import (
    as_floats,
    days_of,
    holds_dates,
    in_milliseconds,
    in_one_array,
    plain,
    takeable,
)
from flinkml_opt.errors import InputError
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.vectors import Floats, Matrix

CHUNK_CELLS = 4_000_000
CHUNK_BYTES = 32 << 20
# Whether each holds numbers. These need no other look.
_COMMON_TYPES = {pa.float64(): True, pa.float32(): True, pa.string(): False}


@dataclass(frozen=True)
class Piece:
    """Some rows as they were parsed. The columns are `Selection.names`, in that order."""

    table: Any
    # For each run of rows that were next to each other in the input, its first row and that row's place.
    runs: list[tuple[int, Place]]
    decimal: str | None = None
    malformed: list[BadRow] = field(default_factory=list)
    # Whether the format has real nulls, as Parquet does and CSV does not. Then the text NA may be a value.
    typed: bool = False


def chunks_of_pieces(pieces: Iterable[Piece], selection: Selection) -> Iterator[TableChunk]:
    """At least one chunk. Small pieces are joined, as long as their columns have the same types."""
    group: list[Piece] = []
    load, is_first = 0.0, True
    for piece in pieces:
        table = piece.table
        share = table.num_rows * table.num_columns / CHUNK_CELLS
        if share < 0.3:
            share = max(share, table.get_total_buffer_size() / CHUNK_BYTES)
        if group and (
            load + share > 1 or (table.schema, piece.decimal) != (group[0].table.schema, group[0].decimal)
        ):
            yield chunk_of_pieces(group, selection)
            group, load, is_first = [], 0.0, False
        group.append(piece)
        load += share
        if load > 0.3:
            yield chunk_of_pieces(group, selection)
            group, load, is_first = [], 0.0, False
    if group or is_first:
        yield chunk_of_pieces(group, selection)


def chunk_of_pieces(pieces: list[Piece], selection: Selection) -> TableChunk:
    names = selection.names
    pieces = pieces or [Piece(pa.Table.from_arrays([pa.nulls(0)] * len(names), names), [])]
    return _ChunkBuilder(pieces, selection).build()


class _ChunkBuilder:
    def __init__(self, pieces: list[Piece], selection: Selection) -> None:
        self._selection, self._model = selection, selection.model
        self._outline = replace(selection.outline, typed=pieces[0].typed)
        self._notation = selection.notation(pieces[0].decimal, pieces[0].typed)
        self._table = pa.concat_tables([piece.table for piece in pieces]).combine_chunks()
        self._origins = _origins(pieces)
        self._left_out = LeftOut(selection.request.options.max_bad_rows)
        for bad in (bad for piece in pieces for bad in piece.malformed):
            self._left_out.add(bad.place, bad.cause)
        self._dropped = np.zeros(self._table.num_rows, bool)
        for condition in selection.where:
            self._keep(np.flatnonzero(self._passes(condition)))
        self._rows = self._table.num_rows
        self._columns = dict(zip(selection.names, map(in_one_array, self._table.columns), strict=True))
        self._numbers: dict[str, Any] = {}
        # Text that may be numbers, and text that is not.
        self._texts: dict[str, Any] = {}
        self._levels: dict[str, Any] = {}
        self._cells: dict[str, Cells] = {}
        self._vectors: dict[str, Matrix] = {}
        self._dates: list[str] = []
        self._varied: list[str] = []
        self._bare: list[str] = []
        self._read_anew: list[str] = []
        self._unusable: dict[str, str] = {}
        self._needs_levels = self._model is None and selection.request.options.hash_bits is None

    def build(self) -> TableChunk:
        labels = self._labels()
        targets = replace(labels.targets, weights=self._weights()) if labels else None
        groups = self._groups()
        for name in self._outline.features:
            self._add_feature(name)
        self._parse_texts()
        self._parse_levels()
        numbers, sums = self._matrix()
        self._check_against_model(targets)
        chunk = ProfilingTableChunk(
            replace(self._outline, unusable=self._outline.unusable | self._unusable),
            list(self._numbers),
            numbers,
            sums,
            self._dates,
            self._varied,
            self._cells,
            self._vectors,
            targets,
            labels.cells if labels else None,
            self._origins,
            self._left_out,
            self._table.select(self._selection.keep) if self._selection.keep else None,
            self._needs_levels,
            bare_columns=self._bare,
            read_anew=self._read_anew,
            label_gaps=labels.gap_words if labels else {},
            groups=groups,
            marks_validation=bool(self._selection.validation_where),
        )
        return chunk.without(np.flatnonzero(self._dropped))

    def _refuse(self, rows: np.ndarray, cause: Callable[[int], str]) -> None:
        for row in rows[~self._dropped[rows]]:
            self._left_out.add(self._origins.of(row), cause(row))
        self._dropped[rows] = True

    def _refuse_strays(self, name: str, cells: Cells, expected: Kind) -> None:
        self._refuse(cells.strays(expected), lambda row: cells.stray_cause(row, name, expected))

    def _passes(self, condition: Condition) -> np.ndarray:
        name = condition.column
        column = self._table.column(self._selection.names.index(name))
        # A condition is the user's of today, whatever rules the model reads its features by.
        notation = replace(
            self._notation, rules=READING_RULES, typed=self._outline.typed or name in self._outline.partitions
        )
        passes, strays = condition.test(column, notation, self._selection.date_order(name))
        self._refuse(np.flatnonzero(strays), lambda row: condition.stray_cause(column[int(row)].as_py()))
        return passes

    def _keep(self, rows: np.ndarray) -> None:
        if len(rows) < self._table.num_rows:
            columns = [takeable(column).take(from_numpy(rows)) for column in self._table.columns]
            self._table = pa.Table.from_arrays(columns, self._selection.names)
            self._origins, self._dropped = self._origins.take(rows), self._dropped[rows]

    def _groups(self) -> np.ndarray | None:
        if conditions := self._selection.validation_where:
            return np.logical_and.reduce(list(map(self._passes, conditions))).astype(np.uint64)  # type: ignore[no-any-return]
        if (name := self._selection.fold_by) is None:
            return None
        column = plain(self._columns[name])
        if column.type == pa.binary():
            keys = hashing.text_keys(column.fill_null(b""))
        else:
            cells = self._notation_of(name).cells(self._as_text(name, column))
            keys = hashing.level_keys(cells).take(cells.codes)
        return uniform(keys, 0).view(np.uint64)

    def _labels(self) -> LabelColumn | None:
        name = self._outline.label
        if name is None:
            return label_column.of_numbers(np.empty(0)) if self._selection.request.labelled else None
        column, declared = self._plain(name), name in self._outline.categorical_names
        known = self._model.labels if self._model else None
        is_regression = known is not None and known.classes is None
        if pa.types.is_boolean(column.type):
            labels = label_column.of_booleans(column)
        elif (
            not declared
            and (is_regression or not label_column.may_hold_codes(column))
            and (numbers := self._only_numbers(column)) is not None
        ):
            labels = label_column.of_numbers(numbers)
            self._refuse(
                np.flatnonzero(np.isinf(numbers)),
                lambda row: f"the label {numbers[row]} is not a finite number",
            )
        else:
            labels = label_column.of_text(
                self._as_text(name, column), self._notation_of(name), declared, known
            )
        self._dropped |= labels.gaps
        self._left_out.unlabelled = int(np.count_nonzero(labels.gaps))
        if labels.cells and is_regression:
            self._refuse_strays(name, labels.cells, Kind.NUMBER)
        return labels

    def _weights(self) -> Floats | None:
        name = self._selection.weight
        if name is None:
            return None
        column = self._plain(name)
        weights = self._only_numbers(column)
        if weights is None:
            cells = self._notation.cells(self._as_text(name, column))
            self._refuse_strays(name, cells, Kind.NUMBER)
            weights = cells.values()

        def cause(row: int) -> str:
            found = "missing" if np.isnan(weights[row]) else weights[row]
            return f"the weight in the column {name!r} is {found}, and must be finite and not negative"

        self._refuse(bad_weights(weights), cause)
        return weights

    def _plain(self, name: str) -> Any:
        column = plain(self._columns[name])
        if pa.types.is_duration(column.type):
            if self._notation.rules == 1 and name not in self._outline.categorical_names:
                return in_milliseconds(column)
            if not in_milliseconds(column).cast(column.type).equals(column):
                self._read_anew.append(name)
        return column

    def _only_numbers(self, column: Any) -> Floats | None:
        numbers = self._notation.plain_numbers(column) if column.type == pa.string() else as_floats(column)
        if numbers is None:
            return None
        return self._notation.with_gaps(to_numpy(numbers, np.nan)).astype(np.float64)

    def _as_text(self, name: str, column: Any) -> Any:
        try:
            return column if column.type == pa.string() else pc.cast(column, pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            place = self._origins.of(0) if self._rows else "the input"
            raise InputError(f"{place}: the column {name!r} holds {column.type}: {error}") from error

    def _notation_of(self, name: str) -> Notation:
        """Whether NA is a value depends on where the column comes from, and on what training made of it."""
        notation, model = self._notation, self._model
        if notation.rules > 1 and name in self._outline.partitions:
            return replace(notation, typed=True)
        if model is None or notation.typed:
            return notation
        if words := model.gap_words_as_levels.get(name):
            return replace(notation, not_missing=(*notation.not_missing, *words))
        return replace(notation, typed=True) if model.typed and name in model.hashed_names else notation

    def _add_feature(self, name: str) -> None:
        column, categorical = self._columns[name], name in self._outline.categorical_names
        kind, as_levels = column.type, categorical or name in self._outline.partitions
        if kind in _COMMON_TYPES and not as_levels:
            (self._numbers if _COMMON_TYPES[kind] else self._texts)[name] = column
            return
        column = self._plain(name)
        kind = column.type
        if holds_vectors(kind):
            sizes = {c.name: c.size for c in self._model.vectors} if self._model else {}
            self._vectors[name] = matrix_of(column, name, sizes.get(name), self._refuse)
        elif (
            pa.types.is_nested(kind)
            or kind == pa.binary()
            or pa.types.is_time(kind)
            or pa.types.is_interval(kind)
        ):
            self._unusable[name] = f"it holds {kind}"
        elif as_levels or pa.types.is_boolean(kind):
            self._levels[name] = self._as_text(name, column)
        elif holds_dates(kind):
            self._numbers[name] = days_of(column)
            self._dates.append(name)
        elif (numbers := as_floats(column)) is not None:
            self._numbers[name] = numbers
        else:
            self._texts[name] = self._as_text(name, column)

    def _parse_texts(self) -> None:
        parsed = dict(zip(self._texts, self._notation.plain_columns(list(self._texts.values())), strict=True))
        numeric = {name: numbers for name, numbers in parsed.items() if numbers is not None}
        self._add_cells([name for name in parsed if name not in numeric])
        known = self._numbers | numeric
        self._numbers = {name: known[name] for name in self._outline.features if name in known}
        if not self._needs_levels:
            return
        # Other rows may show a column of numbers to be text, whose levels are spellings.
        if len(self._outline.features) > WIDE:
            self._bare = [] if self._notation.decimal == "," else list(numeric)
            return
        is_varied = {name: self._is_varied(numbers) for name, numbers in numeric.items()}
        self._varied = [name for name in numeric if is_varied[name]]
        self._add_cells([name for name in numeric if not is_varied[name]], all_plain=True)

    def _add_cells(self, names: list[str], *, all_plain: bool = False) -> None:
        cells = self._notation.cells_of([self._texts[name] for name in names], all_plain=all_plain)
        self._cells.update(zip(names, cells, strict=True))

    def _is_varied(self, numbers: Any) -> bool:
        sample = self._notation.with_gaps(to_numpy(numbers.slice(0, 16 * MAX_NUMBER_LEVELS), np.nan))
        return bool(np.count_nonzero(np.diff(np.sort(sample)) > 0) >= MAX_NUMBER_LEVELS)

    def _parse_levels(self) -> None:
        by_notation = defaultdict(list)
        for name in self._levels:
            by_notation[self._notation_of(name)].append(name)
        for notation, names in by_notation.items():
            self._cells.update(zip(names, notation.cells_of([self._levels[n] for n in names]), strict=True))

    def _matrix(self) -> tuple[np.ndarray, Floats]:
        names = list(self._numbers)
        if not names or not self._rows:
            return np.empty((self._rows, len(names)), order="F"), np.zeros(len(names))
        batch = pa.RecordBatch.from_arrays(list(self._numbers.values()), names)
        matrix = self._notation.with_gaps(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())
        sums = column_sums(matrix)
        suspects = np.flatnonzero(~np.isfinite(sums))
        for index in suspects[np.isinf(matrix.T[suspects]).any(axis=1)]:
            self._refuse_infinite(names[index], matrix[:, index])
        return matrix, sums

    def _refuse_infinite(self, name: str, values: np.ndarray) -> None:
        rows = np.flatnonzero(np.isinf(values))
        self._refuse(rows, lambda row: f"{values[row]} in the column {name!r} is not a finite number")

    def _check_against_model(self, targets: Targets | None) -> None:
        model = self._model
        if model is None or not self._rows:
            return
        for column in model.columns:
            if column.name in self._unusable or (
                column.name in self._vectors and column not in model.vectors
            ):
                kind = self._columns[column.name].type
                raise InputError(
                    f"{self._origins.of(0)}: the model cannot read {kind} in the column {column.name!r}"
                )
        for column in model.numbers:
            name = column.name
            if name in self._cells:
                if column.is_date:
                    self._cells[name] = self._cells[name].in_date_order(self._selection.date_order(name))
                self._refuse_strays(name, self._cells[name], column.kind)
            elif (
                column.is_date != (name in self._dates)
                and not np.isnan(to_numpy(self._numbers[name], np.nan)).all()
            ):
                found, needed = ("numbers", "dates") if column.is_date else ("dates", "numbers")
                raise InputError(
                    f"{self._origins.of(0)}: the column {name!r} holds {found}; the model needs {needed}"
                )
        if targets is not None:
            unknown = model.labels.unknown_rows(targets)
            for row in unknown[~self._dropped[unknown]][:1]:
                raise InputError(f"{self._origins.of(row)}: {model.labels.unknown_label(targets.raw()[row])}")


def _origins(pieces: list[Piece]) -> Origins:
    origins, rows = Origins([], []), 0
    for piece in pieces:
        for row, place in piece.runs:
            origins.starts.append(rows + row)
            origins.places.append(place)
        rows += piece.table.num_rows
    return origins if origins.starts else Origins([0], [Place()])

"""From Arrow tables to chunks, for every source of tables."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import is_valid, to_numpy
from flinkml_opt.data.labels import Targets, bad_weights
from flinkml_opt.data.places import BadRow, LeftOut, Place, quoted
from flinkml_opt.data.tables.arrow_vectors import holds_vectors, matrix_of
from flinkml_opt.data.tables.cell_parsing import Notation, days_of
from flinkml_opt.data.tables.cells import Cells, Kind, stray_cause
from flinkml_opt.data.tables.chunk import Origins, TableChunk, column_sums
from flinkml_opt.data.tables.column_statistics import MAX_NUMBER_LEVELS
from flinkml_opt.data.tables.profile import ProfilingTableChunk
from flinkml_opt.data.tables.selection import Selection
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats, Matrix

CHUNK_CELLS = 4_000_000
CHUNK_BYTES = 32 << 20
_FLOATS = (pa.float64(), pa.float32())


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
        self._selection, self._outline, self._options = (
            selection,
            selection.outline,
            selection.request.options,
        )
        self._notation = Notation(pieces[0].decimal, selection.missing)
        self._table = pa.concat_tables([piece.table for piece in pieces])
        self._rows = self._table.num_rows
        self._columns = dict(zip(selection.names, map(_in_one_array, self._table.columns), strict=True))
        self._origins = _origins(pieces)
        self._left_out = LeftOut(self._options.max_bad_rows)
        for bad in (bad for piece in pieces for bad in piece.malformed):
            self._left_out.add(bad.place, bad.cause)
        self._dropped = np.zeros(self._rows, bool)
        self._numbers: dict[str, Any] = {}
        self._cells: dict[str, Cells] = {}
        self._vectors: dict[str, Matrix] = {}
        self._dates: list[str] = []
        self._varied: list[str] = []
        self._unusable: dict[str, str] = {}
        self._needs_levels = selection.model is None and self._options.hash_bits is None

    def build(self) -> TableChunk:
        targets, label_cells = self._targets()
        categorical = set(self._outline.categorical)
        for name in self._outline.features:
            self._add_feature(name, name in categorical)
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
            label_cells,
            self._origins,
            self._left_out,
            self._table.select(self._selection.keep) if self._selection.keep else None,
            self._needs_levels,
        )
        return chunk.without(np.flatnonzero(self._dropped))

    def _refuse(self, rows: np.ndarray, cause: Callable[[int], str]) -> None:
        for row in rows[~self._dropped[rows]]:
            self._left_out.add(self._origins.of(row), cause(row))
        self._dropped[rows] = True

    def _refuse_strays(self, name: str, cells: Cells, expected: Kind) -> None:
        rows = cells.strays(expected)
        self._refuse(rows, lambda row: stray_cause(name, quoted(cells.text(row)), cells.kind(row), expected))

    def _targets(self) -> tuple[Targets | None, Cells | None]:
        name = self._outline.label
        if name is None:
            return Targets(np.empty(0)) if self._selection.request.labelled else None, None
        column, cells, declared = _plain(self._columns[name]), None, name in self._outline.categorical
        if pa.types.is_boolean(column.type):
            targets, gaps = Targets(to_numpy(column).astype(np.uint8), [False, True]), ~is_valid(column)
        elif not declared and (numbers := self._only_numbers(column)) is not None:
            targets, gaps = Targets(numbers), np.isnan(numbers)
        else:
            cells = self._notation.cells(self._as_text(name, column))
            spellings = zip(
                cells.levels.to_pylist(), cells.numbers.tolist(), cells.kinds.tolist(), strict=True
            )
            levels = [n if kind == Kind.NUMBER and not declared else text for text, n, kind in spellings]
            targets, gaps = Targets(cells.codes, levels), (cells.kinds == Kind.MISSING).take(cells.codes)
        self._dropped |= gaps
        self._left_out.unlabelled = int(np.count_nonzero(gaps))
        if targets.levels is None:
            infinite = np.flatnonzero(np.isinf(targets.values))
            self._refuse(infinite, lambda row: f"the label {targets.values[row]} is not a finite number")
        model = self._selection.model
        if cells and model and model.labels.classes is None:
            self._refuse_strays(name, cells, Kind.NUMBER)
        return replace(targets, weights=self._weights()), cells

    def _weights(self) -> Floats | None:
        name = self._selection.weight
        if name is None:
            return None
        column = _plain(self._columns[name])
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

    def _only_numbers(self, column: Any) -> Floats | None:
        numbers = self._notation.plain_numbers(column) if column.type == pa.string() else _as_floats(column)
        if numbers is None:
            return None
        return self._notation.with_gaps(to_numpy(numbers, np.nan)).astype(np.float64)

    def _as_text(self, name: str, column: Any) -> Any:
        try:
            return pc.cast(column, pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"{self._origins.of(0)}: the column {name!r} holds {column.type}: {error}"
            ) from error

    def _add_feature(self, name: str, categorical: bool) -> None:
        column = self._columns[name]
        if column.type in _FLOATS and not categorical:
            self._numbers[name] = column
            return
        column = _plain(column)
        kind = column.type
        if holds_vectors(kind):
            sizes = {c.name: c.size for c in self._selection.model.vectors} if self._selection.model else {}
            self._vectors[name] = matrix_of(column, name, sizes.get(name), self._refuse)
        elif (
            pa.types.is_nested(kind)
            or kind == pa.binary()
            or pa.types.is_time(kind)
            or pa.types.is_interval(kind)
        ):
            self._unusable[name] = f"it holds {kind}"
        elif categorical or pa.types.is_boolean(kind):
            self._cells[name] = self._notation.cells(self._as_text(name, column))
        elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            self._numbers[name] = days_of(column)
            self._dates.append(name)
        elif (numbers := _as_floats(column)) is not None:
            self._numbers[name] = numbers
        else:
            self._add_text(name, self._as_text(name, column))

    def _add_text(self, name: str, texts: Any) -> None:
        numbers = self._notation.plain_numbers(texts)
        if numbers is None:
            self._cells[name] = self._notation.cells(texts)
            return
        self._numbers[name] = numbers
        if self._needs_levels:
            sample = self._notation.with_gaps(to_numpy(numbers.slice(0, 16 * MAX_NUMBER_LEVELS), np.nan))
            if np.count_nonzero(np.diff(np.sort(sample)) > 0) >= MAX_NUMBER_LEVELS:
                self._varied.append(name)
            else:
                self._cells[name] = self._notation.cells(texts, all_plain=True)

    def _matrix(self) -> tuple[np.ndarray, Floats]:
        names = list(self._numbers)
        if not names or not self._rows:
            return np.empty((self._rows, len(names)), order="F"), np.zeros(len(names))
        batch = pa.RecordBatch.from_arrays(list(self._numbers.values()), names)
        matrix = self._notation.with_gaps(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())
        sums = column_sums(matrix)
        for index in np.flatnonzero(~np.isfinite(sums)):
            self._refuse_infinite(names[index], matrix[:, index])
        return matrix, sums

    def _refuse_infinite(self, name: str, values: np.ndarray) -> None:
        rows = np.flatnonzero(np.isinf(values))
        self._refuse(rows, lambda row: f"{values[row]} in the column {name!r} is not a finite number")

    def _check_against_model(self, targets: Targets | None) -> None:
        model = self._selection.model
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


def _in_one_array(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _plain(column: Any) -> Any:
    """The same values without a dictionary or an extension type, and text in one type."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()):
        try:
            return pc.cast(column, pa.string())
        except pa.ArrowInvalid:  # bytes that are no text
            return pc.cast(column, pa.binary())
    return column


def _as_floats(column: Any) -> Any:
    """None unless the column's type is a number's. A duration is its seconds."""
    kind = column.type
    if pa.types.is_duration(kind):
        column = pc.cast(pc.cast(column, pa.duration("ms"), safe=False), pa.int64())
        return pc.divide(pc.cast(column, pa.float64(), safe=False), 1000.0)
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null
    if not any(test(kind) for test in tests):
        return None
    return column if kind in _FLOATS else pc.cast(column, pa.float64(), safe=False)

"""Reading Parquet files."""

import contextlib
import errno
import math
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flinkml_opt import storage
from flinkml_opt.data.arrow import from_numpy
from flinkml_opt.data.conditions import parse_conditions
from flinkml_opt.data.formats.lakes.snapshot import Column, LiveFile, find_columns
from flinkml_opt.data.formats.listing import Listing
from flinkml_opt.data.formats.parquet_fetching import local_copy
from flinkml_opt.data.formats.partitions import conditions_on
from flinkml_opt.data.formats.splits import CSV_OPTIONS, SMALL_FILE_BYTES, FileRange, refuse_options
from flinkml_opt.data.formats.table_reader import Origin, TableReader, assembled, stored_columns
from flinkml_opt.data.places import Place
from flinkml_opt.data.source import Request
from flinkml_opt.data.streams import TextFile, reading
from flinkml_opt.data.tables.builder import CHUNK_BYTES, TableBatch
from flinkml_opt.data.tables.selection import Header, Selection
from flinkml_opt.errors import StorageError
from flinkml_opt.storage import FileInfo

# While rows are streamed, each column holds a page and a dictionary. With very many columns, that is
# most of a row group.
_COLUMN_READER_BYTES = 2 << 20
_MOST_READER_BYTES = 320 << 20
_COLUMNS_AT_ONCE = 16
# Reading page by page, through a buffer, keeps a huge row group out of memory.
_PAGE_BUFFER_BYTES = 1 << 14


class ParquetReader(TableReader):
    def __init__(self, listing: Listing, request: Request) -> None:
        super().__init__(listing, request)
        refuse_options(request.options, (*CSV_OPTIONS, "encoding"), "Parquet")
        self._live_files = listing.live_files
        first = listing.files[0]
        with _opened(first) as file:
            schema = file.schema_arrow
        header = self._header_of(schema, first.path)
        self._selection = Selection.of(header, request)
        self._located = {self._names_in(schema, first.path): (header, self._selection.locate(header))}
        self._conditions = conditions_on(self._selection.names, parse_conditions(request.options.where))

    def cut(self, file: FileInfo, count: int) -> Iterable[FileRange]:
        with _opened(file) as opened:
            rows = self._rows_to_read(opened, self._origins_in(opened.schema_arrow, file.path)[0])
        starts, total = [0, *accumulate(rows)], max(sum(rows), 1)
        parts = []
        for _, run in groupby(range(len(rows)), lambda g: (starts[g] + rows[g] // 2) * count // total):
            groups = list(run)
            first, end = groups[0], groups[-1] + 1
            parts.append(FileRange(file, file.size * (starts[end] - starts[first]) // total, first, end))
        return parts or [FileRange(file, file.size)]

    def _names_in(self, schema: Any, path: str) -> tuple[str, ...]:
        live = self._live_files.get(path)
        return tuple(column.name for column in live.columns) if live else tuple(schema.names)

    def _header_of(self, schema: Any, path: str) -> Header:
        if live := self._live_files.get(path):
            names = [column.name for column in live.columns]
            return Header(names, f"the table of {path}", partitions=list(live.partition))
        return Header.of_schema(schema, path, partitions=self._partitions_beside(schema.names))

    def _origins_in(self, schema: Any, path: str) -> tuple[list[Origin], list[Column]]:
        """Where the selection's columns are in one file, and what they are in its table, if it has one."""
        if not (located := self._located.get(self._names_in(schema, path))):
            header = self._header_of(schema, path)
            located = header, self._selection.locate(header)
        if (live := self._live_files.get(path)) is None:
            return self._origins(*located, schema.names, path), []
        columns = [live.columns[position] for position in located[1]]
        stored = find_columns(columns, list(schema))
        return [_origin(column, name, live) for column, name in zip(columns, stored, strict=True)], columns

    def _rows_to_read(self, file: Any, origins: list[Origin]) -> list[int]:
        """The rows of each group, or 0 where its statistics show that none can pass `--where`."""
        rows = _rows_of_groups(file)
        leaves = {file.schema.column(n).path: n for n in range(len(file.schema))} if self._conditions else {}
        for name, condition in self._conditions:
            origin = origins[self._selection.names.index(name)]
            if isinstance(origin, str) and origin in leaves:
                for group in range(len(rows)):
                    bounds = _bounds(file.metadata.row_group(group).column(leaves[origin]).statistics)
                    rows[group] *= condition.may_hold(*bounds)
        return rows

    def _batches(self, part: FileRange) -> Iterator[TableBatch]:
        at_once = part.end is None and part.size <= SMALL_FILE_BYTES
        remote = part.file if storage.is_url(part.path) and not at_once else None
        with _opened(part.file, at_once=at_once) as file:
            schema, live = file.schema_arrow, self._live_files.get(part.path)
            origins, columns = self._origins_in(schema, part.path)
            rows, stored = self._rows_to_read(file, origins), stored_columns(origins)
            starts = [0, *accumulate(_rows_of_groups(file))]
            for is_read, run in groupby(range(len(rows))[part.start : part.end], lambda g: rows[g] > 0):
                if not is_read:
                    continue
                groups = list(run)
                place = Place(TextFile(part.path), None, starts[groups[0]])
                row_bytes = _row_bytes(file, schema, groups[0], len(stored))
                for table in _tables_of_a_copy(remote, file, groups, stored, row_bytes):
                    selected, runs = assembled(table, origins, self._selection.names), [(0, place)]
                    if live:
                        selected, runs = _without_deleted(_conformed(selected, columns), place, live.deleted)
                    yield TableBatch(selected, runs, self._request.options.decimal, typed=True)
                    place = place.after(table.num_rows)


def _origin(column: Column, stored_name: str | None, live: LiveFile) -> Origin:
    if column.name in live.partition:
        return live.partition[column.name]
    return stored_name or column.filler


def _conformed(table: Any, columns: list[Column]) -> Any:
    for position, (stored, column) in enumerate(zip(table.schema.types, columns, strict=True)):
        if stored != column.type or column.children:
            array = column.conformed(table.column(position).combine_chunks())
            table = table.set_column(position, table.field(position).name, array)
    return table


def _without_deleted(
    table: Any, place: Place, deleted: np.ndarray | None
) -> tuple[Any, list[tuple[int, Place]]]:
    if deleted is None:
        return table, [(0, place)]
    gone = deleted[slice(*deleted.searchsorted([place.row, place.row + table.num_rows]))] - place.row
    stays = np.ones(table.num_rows, bool)
    stays[gone] = False
    # A place for each run of rows would outweigh the rows, so they count from the first that is live.
    return table.filter(from_numpy(stays)), [(0, place.among_live(int(deleted.searchsorted(place.row))))]


def _bounds(statistics: Any) -> tuple[Any, Any]:
    if statistics is None or not statistics.has_min_max or statistics.physical_type == "INT96":
        return None, None
    try:
        return statistics.min, statistics.max
    except (ValueError, OverflowError):  # a time that Python cannot hold
        return None, None


def _tables_of_a_copy(
    remote: FileInfo | None, file: Any, groups: list[int], columns: list[str], row_bytes: int
) -> Iterator[Any]:
    """`_tables`, through a local copy if the file is in a store."""
    if remote is None:
        yield from _tables(file, groups, columns, row_bytes)
        return
    with local_copy(remote, file.metadata, groups, columns) as path, pa.OSFile(path) as copy:
        yield from _tables(_parquet_file(copy, _PAGE_BUFFER_BYTES, file.metadata), groups, columns, row_bytes)


def _tables(file: Any, groups: list[int], columns: list[str], row_bytes: int) -> Iterator[Any]:
    """The rows of some row groups, in tables of a chunk's size."""
    rows = [file.metadata.row_group(group).num_rows for group in groups]
    # Small chunks keep memory low, but each one costs time for every column.
    most = max(1, min(CHUNK_BYTES, max(CHUNK_BYTES // 2, 8192 * row_bytes)) // row_bytes)
    if min(len(columns) * _COLUMN_READER_BYTES, 2 * max(rows) * row_bytes) <= _MOST_READER_BYTES:
        for batch in file.iter_batches(_even(sum(rows), most), groups, columns, use_threads=False):
            yield pa.Table.from_batches([batch])
        return
    for group, count in zip(groups, rows, strict=True):
        table, step = _decoded_on_disk(file, group, columns), _even(count, most)
        yield from (table.slice(start, step) for start in range(0, count, step))


def _decoded_on_disk(file: Any, group: int, columns: list[str]) -> Any:
    """A row group in a mapped temporary file, decoded a few columns at a time."""
    try:
        with tempfile.TemporaryFile() as spill:
            for first in range(0, len(columns), _COLUMNS_AT_ONCE):
                band = columns[first : first + _COLUMNS_AT_ONCE]
                batches = file.iter_batches(1 << 17, [group], band, use_threads=False)
                head = next(batches)
                with pa.ipc.new_stream(spill, head.schema) as writer:
                    for batch in chain([head], batches):
                        writer.write_batch(batch)
            spill.flush()
            mapped = pa.BufferReader(pa.py_buffer(mmap.mmap(spill.fileno(), 0, access=mmap.ACCESS_READ)))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise StorageError(
            f"cannot decode a row group in {tempfile.gettempdir()}: {error.strerror}"
        ) from error
    bands = [pa.ipc.open_stream(mapped).read_all() for _ in range(0, len(columns), _COLUMNS_AT_ONCE)]
    return pa.table({name: band[name] for band in bands for name in band.column_names})


def _even(total: int, most: int) -> int:
    """The size of the fewest equal parts of `total` that are no larger than `most`."""
    return math.ceil(total / math.ceil(total / most))


@contextlib.contextmanager
def _opened(file: FileInfo, *, at_once: bool = False) -> Iterator[Any]:
    path = file.path
    with storage.open_read(path, file.size) as stream, reading(path), contextlib.ExitStack() as stack:
        if at_once:
            yield _parquet_file(pa.BufferReader(stream.read()), 0)
        elif storage.is_url(path):
            yield _parquet_file(stream, 0)  # only its footer is read this way
        else:  # Arrow reads a file that it opened itself without the interpreter's lock
            yield _parquet_file(stack.enter_context(pa.OSFile(path)), _PAGE_BUFFER_BYTES)


def _parquet_file(source: Any, buffer_size: int, metadata: Any = None) -> Any:
    return pq.ParquetFile(
        source,
        metadata=metadata,
        pre_buffer=False,
        buffer_size=buffer_size,
        page_checksum_verification=True,
        # Spark's INT96 would otherwise be nanoseconds, which end in 2262 and wrap around.
        coerce_int96_timestamp_unit="us",
    )


def _rows_of_groups(file: Any) -> list[int]:
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def _row_bytes(file: Any, schema: Any, group: int, columns: int) -> int:
    """About what a row takes once it is decoded."""
    metadata = file.metadata.row_group(group)
    values = columns
    if any(map(pa.types.is_nested, schema.types)):
        stored = sum(metadata.column(index).num_values for index in range(metadata.num_columns))
        values = stored // metadata.num_rows
    return int(
        max(1, 8 * values, metadata.total_byte_size * columns // metadata.num_columns // metadata.num_rows)
    )

"""Reading Parquet files."""

import contextlib
import errno
import math
import mmap
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flinkml_opt import storage
from flinkml_opt.data.formats.splits import Part, Reader, refuse_options
from flinkml_opt.data.places import Place
from flinkml_opt.data.source import Request
from flinkml_opt.data.streams import TextFile, reading
from flinkml_opt.data.tables.builder import CHUNK_BYTES, Piece, chunks_of_pieces
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.selection import Header, Selection
from flinkml_opt.errors import StorageError
from flinkml_opt.storage import FileInfo

# While rows are streamed, each column holds a page and a dictionary. With very many columns, that is
# most of a row group.
_COLUMN_READER_BYTES = 2 << 20
_MOST_READER_BYTES = 320 << 20
_COLUMNS_AT_ONCE = 16
# A file of up to this size is fetched in one read, and not in several for each column.
_SMALL_FILE_BYTES = 4 << 20


class ParquetReader(Reader):
    def __init__(self, files: Sequence[FileInfo], request: Request) -> None:
        refuse_options(
            request.options, ("delimiter", "encoding", "header", "skip_rows", "whole_files"), "Parquet"
        )
        with _opened(files[0].path) as file:
            schema = file.schema_arrow
        self._selection = Selection.of(_header(schema, files[0].path), request)
        self._first = schema.names, self._wanted(schema, files[0].path)

    def cut(self, file: FileInfo, count: int) -> Iterable[Part]:
        with _opened(file.path) as opened:
            rows = _rows_of_groups(opened)
        starts, total = [0, *accumulate(rows)], max(sum(rows), 1)
        parts = []
        for _, run in groupby(range(len(rows)), lambda g: (starts[g] + rows[g] // 2) * count // total):
            groups = list(run)
            first, end = groups[0], groups[-1] + 1
            parts.append(Part(file.path, file.size * (starts[end] - starts[first]) // total, first, end))
        return parts or [Part(file.path, file.size)]

    def read(self, parts: Sequence[Part]) -> Iterator[TableChunk]:
        return chunks_of_pieces((piece for part in parts for piece in self._pieces(part)), self._selection)

    def _wanted(self, schema: Any, path: str) -> list[str]:
        """What one file calls each of the selection's columns."""
        stored = schema.names
        return [stored[position] for position in self._selection.locate(_header(schema, path))]

    def _pieces(self, part: Part) -> Iterator[Piece]:
        with _opened(part.path, at_once=part.end is None and part.size <= _SMALL_FILE_BYTES) as file:
            schema, names = file.schema_arrow, self._selection.names
            wanted = self._first[1] if schema.names == self._first[0] else self._wanted(schema, part.path)
            rows = _rows_of_groups(file)
            groups = [group for group in range(len(rows))[part.start : part.end] if rows[group]]
            if not groups:
                return
            place = Place(TextFile(part.path), None, sum(rows[: part.start]))
            columns = list(dict.fromkeys(wanted))
            for table in _tables(file, groups, columns, _row_bytes(file, schema, groups[0], len(columns))):
                renamed = (
                    table
                    if table.schema.names == wanted == names
                    else table.select(wanted).rename_columns(names)
                )
                yield Piece(renamed, [(0, place)], self._selection.request.options.decimal)
                place = place.after(table.num_rows)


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
def _opened(path: str, *, at_once: bool = False) -> Iterator[Any]:
    with storage.open_read(path) as stream, reading(path), contextlib.ExitStack() as stack:
        # Arrow reads a file that it opened itself without the interpreter's lock. Reading page by page,
        # through a buffer, keeps a huge row group out of memory.
        # Beam's own buffer is large, and would be filled anew at each step from one column to another.
        if at_once:
            source, buffer_size = pa.BufferReader(stream.read()), 0
        elif storage.is_url(path):
            source, buffer_size = getattr(stream, "raw", stream), 1 << 20
        else:
            source, buffer_size = stack.enter_context(pa.OSFile(path)), 1 << 14
        yield pq.ParquetFile(
            source, pre_buffer=False, buffer_size=buffer_size, page_checksum_verification=True
        )


def _header(schema: Any, path: str) -> Header:
    # pandas stores an index that has no name under these.
    return Header(["" if name.startswith("__index_level_") else name for name in schema.names], path)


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
        max(8 * values, metadata.total_byte_size * columns // metadata.num_columns // metadata.num_rows)
    )

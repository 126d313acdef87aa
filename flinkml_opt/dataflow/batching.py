"""Single elements into chunks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from flinkml_opt.data.matrices import matrix_bytes
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk
from flinkml_opt.data.tables.rows import chunk_of_rows, chunks_of_table
from flinkml_opt.data.vectors import VectorChunk, joined_chunks
from flinkml_opt.serialization import Packed

_MOST_ROWS = 1 << 16
# Vectors are packed this many at a time. If thousands waited, they would grow old enough to make the
# garbage collector search the whole process again and again, at more than the cost of all else.
_FEW_ROWS = 320


class MakeChunks(beam.DoFn):
    """Emits `finish(chunk)` for about every `chunk_bytes` of elements, as `to_chunk(elements)` packs them."""

    def __init__(
        self,
        to_chunk: Callable[[Sequence[Any]], Chunk],
        chunk_bytes: int,
        finish: Callable[[Chunk], Any] = lambda chunk: chunk,
    ) -> None:
        self._to_chunk, self._chunk_bytes, self._finish = to_chunk, chunk_bytes, finish
        self._rows = _FEW_ROWS

    def start_bundle(self) -> None:
        self._waiting: list[Any] = []
        self._parts: list[VectorChunk] = []
        self._part_bytes = 0

    def process(self, element: Any) -> Any:
        # No generator: it would cost more than all else that is done for an element.
        self._waiting.append(element)
        return None if len(self._waiting) < self._rows else self._pack()

    def finish_bundle(self) -> Iterator[Any]:
        finished = self._pack() if self._waiting else []
        return map(GlobalWindows.windowed_value, finished + self._join())

    def _pack(self) -> list[Any]:
        elements, self._waiting = self._waiting, []
        chunk = self._to_chunk(elements)
        if not isinstance(chunk, VectorChunk):
            self._rows = self._rows_for(len(elements), Packed(chunk).nbytes, _MOST_ROWS)
            return [self._finish(chunk)]
        size = matrix_bytes(chunk.matrix) + 8 * len(elements)
        self._rows = self._rows_for(len(elements), size, _FEW_ROWS)
        self._parts.append(chunk)
        self._part_bytes += size
        return self._join() if self._part_bytes + size > self._chunk_bytes else []

    def _rows_for(self, rows: int, size: int, most: int) -> int:
        return min(max(rows * self._chunk_bytes // size, 1), most)

    def _join(self) -> list[Any]:
        parts, self._parts, self._part_bytes = self._parts, [], 0
        return [self._finish(joined_chunks(parts))] if parts else []


class MakeTableChunks(MakeChunks):
    """For rows with named fields, and for Arrow tables and record batches of many."""

    def __init__(self, options: DataOptions, chunk_bytes: int) -> None:
        super().__init__(partial(chunk_of_rows, options=options), chunk_bytes)
        self._options = options

    def process(self, element: Any) -> Any:
        if not isinstance(element, pa.Table | pa.RecordBatch):
            return super().process(element)
        step = max(1, element.num_rows * self._chunk_bytes // max(element.nbytes, 1))
        slices = (element.slice(start, step) for start in range(0, element.num_rows, step))
        return (chunk for rows in slices for chunk in chunks_of_table(rows, self._options))


def in_one_window(rows: Any) -> Any:
    return rows if rows.windowing.is_default() else rows | beam.WindowInto(beam.window.GlobalWindows())

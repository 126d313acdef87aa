"""The record of a staged input: its plan, and its chunks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import flinkml_opt.data.encodings
import flinkml_opt.data.tables.candidates  # noqa: F401  (these make chunks and encodings storable)
from flinkml_opt.data.source import Plan
from flinkml_opt.serialization import storable


@storable("staged-chunk")
@dataclass(frozen=True)
class StagedChunk:
    name: str
    rows: int
    nbytes: int
    held_out: bool = False

    @property
    def size(self) -> int:
        return self.nbytes


@dataclass(frozen=True)
class RowRange:
    """Rows `start` to `stop` of a chunk whose own first row is `first_row` of the input."""

    chunk: StagedChunk
    first_row: int
    start: int
    stop: int


@storable("dataset")
@dataclass(frozen=True)
class Dataset:
    plan: Plan
    # In input order.
    chunks: list[StagedChunk]
    # Whether a row's place in the input means anything. In a PCollection it does not.
    ordered: bool
    # Whether the chunks stayed where they were parsed, and so are not in the work directory.
    on_workers: bool = False
    # The release that parsed them. Another may read the same files differently.
    parsed_by: str = ""

    @property
    def rows(self) -> int:
        return int(self._ends[0, -1])

    @property
    def nbytes(self) -> int:
        return int(self._ends[1, -1])

    def even_ranges(self, worker: int, workers: int) -> Iterator[RowRange]:
        """A worker's run of rows. All runs have about the same bytes, whatever the sizes of the chunks."""
        row_ends, byte_ends = self._ends
        edges = [self.nbytes * edge // workers for edge in (worker, worker + 1)]
        for index in range(byte_ends.searchsorted(edges[0], "right"), byte_ends.searchsorted(edges[1]) + 1):
            chunk = self.chunks[index]
            offset = int(byte_ends[index]) - chunk.nbytes
            start, stop = (
                min(max((edge - offset) * chunk.rows // chunk.nbytes, 0), chunk.rows) for edge in edges
            )
            if start < stop:
                yield RowRange(chunk, int(row_ends[index]) - chunk.rows, start, stop)

    @cached_property
    def ranges_of_split(self) -> dict[str, list[RowRange]]:
        """Whole chunks, by the name of the split that they came from."""
        ranges = defaultdict(list)
        for chunk, end in zip(self.chunks, self._ends[0].tolist(), strict=True):
            ranges[chunk.name.split("-")[1]].append(RowRange(chunk, end - chunk.rows, 0, chunk.rows))
        return dict(ranges)

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum([(chunk.rows, chunk.nbytes) for chunk in self.chunks], axis=0).T.copy()

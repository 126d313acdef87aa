"""Staged data: chunks in the work directory, and each worker's share of them as blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

import flinkml_opt.data.encodings  # noqa: F401  (it makes chunks and encodings storable)
from flinkml_opt import storage
from flinkml_opt.data.matrices import row_range
from flinkml_opt.data.source import Plan
from flinkml_opt.objective.blocks import Block
from flinkml_opt.run.block_cache import block_cache
from flinkml_opt.run.stored import load, view
from flinkml_opt.serialization import storable, unpack

DATASET = "dataset"


@storable("staged-chunk")
@dataclass(frozen=True)
class StagedChunk:
    name: str
    rows: int
    nbytes: int
    held_out: bool = False


@storable("dataset")
@dataclass(frozen=True)
class Dataset:
    plan: Plan
    # In input order.
    chunks: list[StagedChunk]
    # Whether a row's place in the input means anything. In a PCollection it does not.
    ordered: bool

    @property
    def rows(self) -> int:
        return int(self._ends[0, -1])

    def pieces(self, worker: int, workers: int) -> Iterator["Piece"]:
        """A worker's run of rows. All runs have about the same bytes, whatever the sizes of the chunks."""
        row_ends, byte_ends = self._ends
        edges = [int(byte_ends[-1]) * edge // workers for edge in (worker, worker + 1)]
        for index in range(byte_ends.searchsorted(edges[0], "right"), byte_ends.searchsorted(edges[1]) + 1):
            chunk = self.chunks[index]
            offset = int(byte_ends[index]) - chunk.nbytes
            start, stop = (
                min(max((edge - offset) * chunk.rows // chunk.nbytes, 0), chunk.rows) for edge in edges
            )
            if start < stop:
                yield Piece(chunk, int(row_ends[index]) - chunk.rows, start, stop)

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum([(chunk.rows, chunk.nbytes) for chunk in self.chunks], axis=0).T.copy()


@dataclass(frozen=True)
class Piece:
    """Rows `start` to `stop` of a chunk whose own first row is `first_row` of the input."""

    chunk: StagedChunk
    first_row: int
    start: int
    stop: int


# The last dataset that this process used, by its job. A vocabulary is too slow to load for every pass.
_LOADED: dict[tuple[str, str], Dataset] = {}


def load_dataset(folder: str, job_id: str = "") -> Dataset:
    dataset = _LOADED.get((folder, job_id)) if job_id else None
    if dataset is None:
        dataset = load(storage.join(folder, DATASET))
        _LOADED.clear()
        _LOADED[folder, job_id] = dataset
    return dataset


def blocks_of(folder: str, dataset: Dataset, worker: int, workers: int) -> Iterator[Block]:
    for piece in dataset.pieces(worker, workers):
        yield block_cache().get(folder, piece, partial(_make_block, folder, dataset, piece))


def release(folder: str) -> None:
    """Let go of a finished run's data, so that its memory and its removed files are freed."""
    block_cache().forget(folder)
    _LOADED.clear()


def _make_block(folder: str, dataset: Dataset, piece: Piece) -> tuple[Block, Any]:
    path = storage.join(folder, piece.chunk.name)
    content = view(path)
    whole, rows = dataset.plan.encoding.block(unpack(content, path)), slice(piece.start, piece.stop)
    block = Block(
        row_range(whole.features, rows),
        whole.labels[rows],
        None if whole.row_weights is None else whole.row_weights[rows],
        piece.first_row + piece.start if dataset.ordered else None,
        piece.chunk.held_out,
        None if whole.groups is None else whole.groups[rows],
    )
    return block, None if storage.is_url(path) else content

"""A staged input, and each worker's partition of it as blocks."""

import os
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from flinkml_opt import storage
from flinkml_opt.data.matrices import row_range
from flinkml_opt.errors import EngineError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.run.block_cache import block_cache
from flinkml_opt.run.dataset import Dataset, RowRange
from flinkml_opt.run.staging import InputSplit
from flinkml_opt.run.stored import load, value_in, view
from flinkml_opt.run.workspace import Workspace

# By the folder of their run, each with its token. A vocabulary is too slow to load for every pass.
_DATASETS: dict[str, tuple[str, Dataset]] = {}


@dataclass(frozen=True)
class StagedInput:
    """As the driver knows it. The dataset is in the workspace too, for workers to load."""

    workspace: Workspace
    dataset: Dataset
    # Where no disk is shared: every split, for workers that lack their rows.
    splits: Sequence[InputSplit] = ()
    # Whether a pass will follow the solver's last, so that workers should keep their rows.
    is_needed_after: bool = False
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        _DATASETS[self.workspace.folder] = self.token, self.dataset

    def partitions(self, workers: int) -> list["Partition"]:
        return [Partition(self.workspace, self.token, number, workers) for number in range(workers)]


@dataclass(frozen=True)
class Partition:
    """The rows of one worker: an even run of all rows or, where no disk is shared, those of `splits`."""

    workspace: Workspace
    token: str
    number: int
    workers: int
    splits: Sequence[InputSplit] | None = None

    def __iter__(self) -> Iterator[Block]:
        dataset = self._dataset()
        if self.splits is None:
            ranges = [(rows, None) for rows in dataset.even_ranges(self.number, self.workers)]
            return (self._block(dataset, *found) for found in ranges)
        return (
            self._block(dataset, rows, split)
            for split in self.splits
            for rows in dataset.ranges_of_split.get(split.name, ())
        )

    def _dataset(self) -> Dataset:
        known = _DATASETS.get(self.workspace.folder)
        if known is None or known[0] != self.token:
            known = _DATASETS[self.workspace.folder] = self.token, load(self.workspace.dataset_path)
        return known[1]

    def _block(self, dataset: Dataset, rows: RowRange, split: InputSplit | None) -> Block:
        return block_cache().get(self.workspace.folder, rows, partial(self._make, dataset, rows, split))

    def _make(self, dataset: Dataset, rows: RowRange, split: InputSplit | None) -> tuple[Block, Any]:
        path = storage.join(self.workspace.chunk_folder(dataset.on_workers), rows.chunk.name)
        if split and not os.path.exists(path):
            parsed = {chunk.name: chunk.rows for part in split.stage(0) for _, chunk in part.chunks}
            if parsed.get(rows.chunk.name) != rows.chunk.rows:
                raise EngineError("a worker parsed a split again, and found other rows than the first time")
        content = view(path)
        whole, taken = dataset.plan.encoding.block(value_in(content, path)), slice(rows.start, rows.stop)
        block = Block(
            row_range(whole.features, taken),
            whole.labels[taken],
            None if whole.row_weights is None else whole.row_weights[taken],
            rows.first_row + rows.start if dataset.ordered else None,
            rows.chunk.held_out,
            None if whole.groups is None else whole.groups[taken],
            codes=[column[taken] for column in whole.codes],
        )
        return block, None if storage.is_url(path) else content


def release(workspace: Workspace) -> None:
    """Let go of a finished run's data, so that its memory and its removed files are freed."""
    block_cache().forget(workspace.folder)
    _DATASETS.pop(workspace.folder, None)

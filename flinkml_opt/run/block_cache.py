"""A worker's blocks: in memory within one budget, in local files within another, or else read again."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.run.memory import address_space_limit, memory_limit
from flinkml_opt.run.stored import load
from flinkml_opt.serialization import Packed

# Linux allows a process about 65,000 maps.
_MOST_BLOCKS = 20_000
# What solvers may keep in a block's memo.
_MEMO_BYTES_PER_ROW = 16


@dataclass(frozen=True)
class Budget:
    memory: float
    disk: float
    address_space: float


class BlockCache:
    """Passes scan in a cycle, where evicting the oldest block would miss every time. So what fits stays."""

    def __init__(self, budget: Budget) -> None:
        self._budget = np.array([budget.memory, budget.disk, budget.address_space, _MOST_BLOCKS])
        self._entries: dict[tuple[str, Hashable], tuple[Block, np.ndarray]] = {}
        self._used = np.zeros(4)
        self._lock = threading.Lock()

    def get(self, folder: str, key: Hashable, make: Callable[[], tuple[Block, Any]]) -> Block:
        """`make` gives the block, and the mapped file that it may be a view of, or None."""
        if entry := self._entries.get((folder, key)):
            return _with_labels(entry[0], np.float64)
        block, mapped = make()
        file = np.frombuffer(b"" if mapped is None else mapped, np.uint8)
        # Encoded classes are often all of a block that is no view of its file, so they are kept small.
        if not np.may_share_memory(block.labels, file) and _fits_a_byte(block.labels):
            block = _with_labels(block, np.int8)
        return _with_labels(self._kept(folder, key, block, file), np.float64)

    def _kept(self, folder: str, key: Hashable, block: Block, file: np.ndarray) -> Block:
        arrays = _arrays_of(block)
        own = sum(array.nbytes for array in arrays if not np.may_share_memory(array, file))
        memo, total = _MEMO_BYTES_PER_ROW * block.rows, sum(array.nbytes for array in arrays)
        if self._admit(folder, key, block, [own + memo, 0, own + file.nbytes, 1]):
            return block
        # A block that is mostly a view of its file is cheap to make again.
        if own > total / 2 and self._has_room([memo, total, total, 1]):
            with contextlib.suppress(OSError):  # the disk has filled, and the cache is only a help
                block = _spilled(block)
                self._admit(folder, key, block, [memo, total, total, 1])
        return block

    def forget(self, folder: str) -> None:
        with self._lock:
            for key in [key for key in self._entries if key[0] == folder]:
                self._used -= self._entries.pop(key)[1]

    def _has_room(self, cost: list[int]) -> bool:
        return bool((self._used + cost <= self._budget).all())

    def _admit(self, folder: str, key: Hashable, block: Block, cost: list[int]) -> bool:
        with self._lock:
            if (folder, key) not in self._entries and self._has_room(cost):
                self._entries[folder, key] = block, np.array(cost)
                self._used += cost
            return (folder, key) in self._entries


@cache
def block_cache() -> BlockCache:
    """The cache of this process. It takes a quarter of the memory, and half of the free space in TMPDIR."""
    disk = shutil.disk_usage(tempfile.gettempdir()).free / 2
    return BlockCache(
        Budget(
            _megabytes("FLINKML_OPT_BLOCK_MEMORY_MB", memory_limit() / 4),
            _megabytes("FLINKML_OPT_BLOCK_DISK_MB", disk),
            address_space_limit() / 8,
        )
    )


def _fits_a_byte(labels: np.ndarray) -> bool:
    return bool((np.clip(labels, -128, 127).astype(np.int8) == labels).all())


def _with_labels(block: Block, kind: type) -> Block:
    """The same rows, and the same memo."""
    return block if block.labels.dtype == kind else replace(block, labels=block.labels.astype(kind))


def _arrays_of(block: Block) -> list[np.ndarray]:
    matrix = block.features
    features = [matrix] if block.is_dense else [matrix.data, matrix.indices, matrix.indptr]
    return [
        *features,
        *block.codes,
        block.labels,
        *(x for x in (block.row_weights, block.groups) if x is not None),
    ]


def _spilled(block: Block) -> Block:
    # The file loses its name at once, so its space comes back when the map or the process goes.
    with tempfile.NamedTemporaryFile(prefix="flinkml-opt-") as file:
        Packed([block.features, block.labels, block.row_weights, block.groups, block.codes]).write(file)
        file.flush()
        features, labels, row_weights, groups, codes = load(file.name)
    return Block(features, labels, row_weights, block.first_row, block.held_out, groups, codes=codes)


def _megabytes(variable: str, default: float) -> float:
    return float(os.environ[variable]) * 2**20 if variable in os.environ else default

"""Parsing the input once, into chunks on a disk."""

import hashlib
import pickle
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from flinkml_opt import storage
from flinkml_opt.data.source import Chunk, Profile, Source
from flinkml_opt.errors import DamagedFileError
from flinkml_opt.objective.sums import merge_all
from flinkml_opt.run.dataset import StagedChunk
from flinkml_opt.run.stored import load, store
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.serialization import Packed


@dataclass
class Staged:
    """Chunks, each under its place in the input, and their profile."""

    chunks: list[tuple[int, StagedChunk]]
    profile: Profile | None

    def merge(self, other: Self) -> Self:
        self.chunks += other.chunks
        self.profile = merge_all([self.profile, other.profile])
        return self

    def in_order(self) -> list[StagedChunk]:
        return [chunk for _, chunk in sorted(self.chunks, key=lambda item: item[0]) if chunk.rows]


@dataclass(frozen=True)
class Stager:
    workspace: Workspace
    on_workers: bool
    row_major: bool
    held_out: bool = False

    def path(self, name: str) -> str:
        return storage.join(self.workspace.chunk_folder(self.on_workers), name)

    def stage(self, chunk: Chunk, place: int = 0, name: str | None = None) -> Staged:
        name = name or f"chunk-{secrets.token_hex(8)}"
        profile = self.profile(chunk)
        # Forcing chunks to the disk would halve the speed of reading, so they are checked on resuming.
        packed = Packed(chunk, row_major=self.row_major)
        nbytes = store(self.path(name), packed, checked=self.workspace.lasting)
        return Staged([(place, StagedChunk(name, chunk.rows, nbytes, self.held_out))], profile)

    def profile(self, chunk: Chunk) -> Profile | None:
        return None if self.held_out else chunk.profile()


@dataclass(frozen=True)
class InputSplit:
    """A split of some files, with all that a worker needs to stage it."""

    source: Source
    split: Any
    stager: Stager

    @property
    def size(self) -> int:
        return int(self.split.size)

    @cached_property
    def name(self) -> str:
        return hashlib.sha256(pickle.dumps((self.split, self.stager.held_out))).hexdigest()[:24]

    def stage(self, place: int) -> Iterator[Staged]:
        """A split that an earlier attempt finished has a receipt, and is not parsed again."""
        receipt, chunks = self.stager.path(receipt_name(self.name)), []
        if (earlier := self._staged_before(receipt, place)) is not None:
            yield earlier
            return
        for number, chunk in enumerate(self.source.read(self.split)):
            staged = self.stager.stage(chunk, place, f"chunk-{self.name}-{number}")
            chunks.append(staged.chunks[0][1])
            yield staged
        store(receipt, chunks, checked=True)

    def _staged_before(self, receipt: str, place: int) -> Staged | None:
        def staged(chunk: StagedChunk) -> Staged:
            parsed = load(self.stager.path(chunk.name), verify=True)
            return Staged([(place, chunk)], self.stager.profile(parsed))

        try:
            found: Staged | None = merge_all(map(staged, load(receipt, verify=True)))
        except DamagedFileError:
            return None
        return found


def receipt_name(split: str) -> str:
    return f"parsed-{split}"

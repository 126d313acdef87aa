"""Reading the input once, in parallel, into chunks in the work directory."""

import hashlib
import pickle
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from flinkml_opt import storage
from flinkml_opt.data.formats.files import FileSource
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk, Profile, Source
from flinkml_opt.data.vectors import chunk_of_vectors
from flinkml_opt.dataflow.batching import MakeChunks
from flinkml_opt.dataflow.jobs import Job, Share, shares_of
from flinkml_opt.dataflow.spreading import Apply, Gather
from flinkml_opt.errors import StorageError
from flinkml_opt.run.dataset import StagedChunk
from flinkml_opt.run.planning import merge_profiles
from flinkml_opt.run.stored import load, store
from flinkml_opt.serialization import Packed

_CHUNK_BYTES = 16 << 20


@dataclass
class Staged:
    """Chunks, each under its place in the input, and their profile."""

    chunks: list[tuple[int, StagedChunk]]
    profile: Profile | None

    @classmethod
    def merged(cls, parts: Iterable["Staged"]) -> "Staged":
        total = cls([], None)
        for part in parts:
            total.chunks += part.chunks
            total.profile = merge_profiles([total.profile, part.profile])
        return total

    def in_order(self) -> list[StagedChunk]:
        return [chunk for _, chunk in sorted(self.chunks, key=lambda item: item[0]) if chunk.rows]


@dataclass(frozen=True)
class Stager:
    job: Job
    row_major: bool = False
    held_out: bool = False

    def stage(self, chunk: Chunk, place: int = 0, name: str | None = None) -> Staged:
        self.job.stop_if_abandoned()
        name = name or f"chunk-{secrets.token_hex(8)}"
        profile = None if self.held_out else chunk.profile()
        nbytes = store(storage.join(self.job.folder, name), Packed(chunk, row_major=self.row_major))
        return Staged([(place, StagedChunk(name, chunk.rows, nbytes, self.held_out))], profile)


class Feed(ABC):
    """Where the rows come from."""

    options: DataOptions
    ordered = False

    @abstractmethod
    def read(self, numbers: Any, workers: int, stager: Stager) -> Any:
        """A PCollection with one list of `Staged`. `numbers` holds the workers' numbers."""

    def identity(self) -> Any:
        """None if there is no telling whether the input has changed."""
        return None

    def nbytes(self) -> int:
        """The size of the input, or 0 if it is unknown."""
        return 0


@dataclass
class FileFeed(Feed):
    source: FileSource
    ordered = True

    def __post_init__(self) -> None:
        self.options = self.source.options

    def read(self, numbers: Any, workers: int, stager: Stager) -> Any:
        work = shares_of(self.source.splits(workers), workers)
        staged = numbers | "Read" >> beam.ParDo(Apply(_read_share), work, self.source, stager)
        return staged | "GatherProfiles" >> Gather(workers, Staged.merged)

    def identity(self) -> Any:
        return self.source.identity()

    def nbytes(self) -> int:
        return sum(file.size for file in self.source.files)


@dataclass
class TransformFeed(Feed):
    """A root transform that yields `LabeledVector`s."""

    transform: Any
    options: DataOptions

    def read(self, numbers: Any, workers: int, stager: Stager) -> Any:
        def to_chunk(points: Sequence[Any]) -> Chunk:
            with stager.job.working():
                return chunk_of_vectors(points)

        def finish(chunk: Chunk) -> tuple[int, Staged]:
            with stager.job.working():
                return secrets.randbelow(workers), stager.stage(chunk)

        points = numbers.pipeline | "Input" >> self.transform
        staged = in_one_window(points) | "Stage" >> beam.ParDo(MakeChunks(to_chunk, _CHUNK_BYTES, finish))
        # With these, even an empty input reaches the step that reports it.
        blanks = numbers | "Blanks" >> beam.Map(lambda worker: (worker, Staged([], None)))
        return (staged, blanks) | beam.Flatten() | "GatherProfiles" >> Gather(workers, Staged.merged)


@dataclass
class MemoryFeed(Feed):
    """Chunks in the driver's memory. They are staged from there, and not sent inside the job."""

    chunks: Sequence[Chunk]
    options: DataOptions

    def read(self, numbers: Any, workers: int, stager: Stager) -> Any:
        staged = Staged.merged(stager.stage(chunk, place) for place, chunk in enumerate(self.chunks))
        return numbers.pipeline | "Staged" >> beam.Create([[staged]])


def in_one_window(rows: Any) -> Any:
    return rows if rows.windowing.is_default() else rows | beam.WindowInto(beam.window.GlobalWindows())


def _read_share(worker: int, work: list[Share], source: Source, stager: Stager) -> Any:
    with stager.job.working():
        splits = stager.job.reading(work[worker])
        parts = (part for place, split in splits for part in _read_split(source, split, place, stager))
        return worker, Staged.merged(parts)


def _read_split(source: Source, split: Any, place: int, stager: Stager) -> Iterator[Staged]:
    # A split that an earlier attempt finished has a receipt, and is not parsed again.
    name = hashlib.sha256(pickle.dumps((split, stager.held_out))).hexdigest()[:24]
    receipt = storage.join(stager.job.folder, f"split-{name}")
    if (earlier := _staged_before(receipt, place, stager)) is not None:
        yield earlier
        return
    chunks = []
    for number, chunk in enumerate(source.read(split)):
        staged = stager.stage(chunk, place, f"chunk-{name}-{number}")
        chunks.append(staged.chunks[0][1])
        yield staged
    store(receipt, chunks)


def _staged_before(receipt: str, place: int, stager: Stager) -> Staged | None:
    if not storage.exists(receipt):
        return None
    try:
        return Staged.merged(
            Staged(
                [(place, chunk)],
                None if chunk.held_out else load(storage.join(stager.job.folder, chunk.name)).profile(),
            )
            for chunk in load(receipt)
        )
    except StorageError:  # the machine went down before these files reached its disk
        return None

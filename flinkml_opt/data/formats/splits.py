"""Cutting files into splits of even size."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

from flinkml_opt import storage
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk
from flinkml_opt.errors import UsageError
from flinkml_opt.storage import FileInfo

# A smaller split costs more to hand out than to read.
SMALLEST_SPLIT = 1 << 20
LARGEST_SPLIT = 96 << 20
# A file of up to this size is fetched in one read.
SMALL_FILE_BYTES = 4 << 20
# Cutting opens each large file on the driver while every worker waits, and an object store answers slowly.
_FILES_AT_ONCE = 32
CSV_OPTIONS = ("delimiter", "quote", "escape", "row_names", "header", "skip_rows", "whole_files")

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class FileRange:
    """A range of a file's bytes, or of a Parquet file's row groups. With no `end`, all the rest."""

    file: FileInfo
    size: int
    start: int = 0
    end: int | None = None
    # What the reader worked out about the file while it cut it.
    layout: Any = None

    @property
    def path(self) -> str:
        return self.file.path


@dataclass(frozen=True)
class Split:
    parts: tuple[FileRange, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


class Reader(ABC):
    """One format."""

    @property
    def columns(self) -> list[str]:
        return []

    @abstractmethod
    def cut(self, file: FileInfo, count: int) -> Iterable[FileRange]:
        """About `count` parts, or one if the file can only be read from its start."""

    @abstractmethod
    def read(self, parts: Sequence[FileRange]) -> Iterator[Chunk]:
        """At least one chunk."""


def refuse_options(options: DataOptions, names: Iterable[str], format: str) -> None:
    """An option that a format has no use for is a mistake, about the option or about the format."""
    for name in names:
        if getattr(options, name) != getattr(DataOptions(), name):
            raise UsageError(
                f"--{name} does not apply to {format}, which this input is read as (see --format)"
            )


def make_splits(
    files: Sequence[FileInfo], workers: int, cut: Callable[[FileInfo, int], Iterable[FileRange]]
) -> list[Split]:
    """About as many splits for each worker. `cut` divides a file into about so many parts, if it can."""
    total = sum(file.size for file in files)
    count = workers * max(1, -(-total // (workers * LARGEST_SPLIT)))
    target = max(total / count, SMALLEST_SPLIT)
    groups: dict[int, list[FileRange]] = {}
    position = 0
    large = {file.path: file for file in files if round(file.size / target) > 1}
    cuts = on_threads(lambda path: cut(large[path], round(large[path].size / target)), list(large))
    parts_of = dict(zip(large, cuts, strict=True))
    for file in files:
        for part in parts_of.get(file.path, [FileRange(file, file.size)]):
            groups.setdefault(int((position + part.size / 2) // target), []).append(part)
            position += part.size
    return [Split(tuple(parts)) for parts in groups.values()]


def byte_ranges(file: FileInfo, count: int, layout: Any = None) -> list[FileRange]:
    edges = [file.size * number // count for number in range(count + 1)]
    return [FileRange(file, end - start, start, end, layout) for start, end in pairwise(edges)]


def on_threads(function: Callable[[str], _Result], paths: Sequence[str]) -> list[_Result]:
    """`map`, with many requests to a store at once."""
    if not any(map(storage.is_url, paths)):
        return list(map(function, paths))
    with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        futures = [pool.submit(copy_context().run, function, path) for path in paths]
    return [future.result() for future in futures]


def fetched_ahead(parts: Sequence[FileRange]) -> Iterator[FileRange]:
    return storage.fetch_ahead(parts, lambda part: part.end is None)

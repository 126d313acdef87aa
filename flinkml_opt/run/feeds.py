"""Where the rows of a fit come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from flinkml_opt.data.formats.files import FileSource, open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk, Encoding
from flinkml_opt.data.tables.rows import chunks_of_table, is_table
from flinkml_opt.objective.sums import merge_all
from flinkml_opt.run.executor import Executor, Reading, shares_of
from flinkml_opt.run.staging import InputSplit, Staged, Stager

# From (a storable context, all that was staged), the storable result.
Finish = Callable[[Any, Staged | None], Any]

# Rows stay with the worker that parses them unless it would hold this many times the mean, and this much.
_MOST_SKEW, _SMALL_SHARE_BYTES = 2, 64 << 20


class Feed(ABC):
    options: DataOptions
    ordered = False
    paths: Sequence[str] = ()

    @abstractmethod
    def stage(self, executor: Executor, stager: Stager, finish: Finish, context: Any = None) -> Any:
        """Stage all rows, and return `finish(context, staged)`."""

    def splits(self, workers: int, stager: Stager) -> list[InputSplit]:
        """What a worker could parse again by itself."""
        return []

    def can_stay_on(self, workers: int) -> bool:
        """Whether workers with no shared disk can each keep the rows that they parse."""
        return False

    def identity(self) -> Any:
        """None if there is no telling whether the input has changed."""
        return None


class FileFeed(Feed):
    ordered = True

    def __init__(self, source: FileSource) -> None:
        self.source, self.options = source, source.options
        self.paths = [file.path for file in source.files]
        self._splits: Sequence[Any] | None = None

    def stage(self, executor: Executor, stager: Stager, finish: Finish, context: Any = None) -> Any:
        splits = self.splits(executor.parallelism, stager)
        return executor.read(stager.workspace, splits, Reading(_stage_split, finish, context))

    def splits(self, workers: int, stager: Stager) -> list[InputSplit]:
        return [InputSplit(self.source, split, stager) for split in self._cut(workers)]

    def can_stay_on(self, workers: int) -> bool:
        splits = self._cut(workers)
        loads = [sum(splits[place].size for place in share) for share in shares_of(splits, workers)]
        return bool(max(loads) <= max(_MOST_SKEW * sum(loads) / workers, _SMALL_SHARE_BYTES))

    def identity(self) -> Any:
        return self.source.identity()

    def _cut(self, workers: int) -> Sequence[Any]:
        self._splits = self._splits or self.source.splits(workers)  # cutting opens every large file
        return self._splits


@dataclass
class MemoryFeed(Feed):
    """Chunks in the driver's memory. They are staged from there, and not sent inside a job."""

    chunks: Sequence[Chunk]
    options: DataOptions
    ordered: bool = False

    def stage(self, executor: Executor, stager: Stager, finish: Finish, context: Any = None) -> Any:
        staged = merge_all(stager.stage(chunk, place) for place, chunk in enumerate(self.chunks))
        return finish(context, staged)


@dataclass(frozen=True)
class Validation:
    """Rows that choose lambda."""

    feed: Feed
    for_encoding: Callable[[Encoding], Feed]

    @classmethod
    def of(cls, input: Any, options: DataOptions) -> "Validation":
        return cls(feed_of(input, options), partial(feed_of, input, options))


def feed_of(input: Any, options: DataOptions, encoding: Encoding | None = None) -> Feed:
    """From paths, or from a data frame or an Arrow table."""
    if is_table(input):
        return MemoryFeed(chunks_of_table(input, options, encoding), options, ordered=True)
    return FileFeed(open_files(input, options, encoding))


def _stage_split(context: Any, place: int, split: InputSplit) -> Iterator[Staged]:
    return split.stage(place)

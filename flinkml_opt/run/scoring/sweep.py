"""Showing every chunk of some input to a model, and merging what comes of that."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from flinkml_opt.data.drift import Drift
from flinkml_opt.data.source import Chunk, Source
from flinkml_opt.errors import EngineError, InputError
from flinkml_opt.model.model import Model
from flinkml_opt.objective.sums import merge_all
from flinkml_opt.run.executor import Executor, Reading, retried
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.serialization import storable

# Gives the storable `Sums` of a chunk that has rows. It is also told a folder that the driver can read,
# and the chunk's place in the input.
Visit = Callable[[Model, Chunk, str, tuple[int, int]], Any]


@storable("tally")
@dataclass(frozen=True)
class Tally:
    sums: Any = None
    drift: Drift = field(default_factory=Drift)
    splits: int = 0

    def merge(self, other: "Tally") -> "Tally":
        sums = merge_all([self.sums, other.sums])
        return Tally(sums, self.drift.merge(other.drift), self.splits + other.splits)


def sweep(executor: Executor, workspace: Workspace, model: Model, source: Source, visit: Visit) -> Tally:
    """Raises InputError if no row is usable."""
    splits = source.splits(executor.parallelism)
    reading = Reading(
        partial(_tally, source, visit, workspace.shared), context=dataclasses.replace(model, training={})
    )
    total: Tally = retried(lambda: executor.read(workspace, splits, reading)) or Tally()
    if total.splits != len(splits):
        raise EngineError(
            f"{total.splits} of {len(splits)} splits were read: the runner lost or repeated work"
        )
    if not total.drift.rows:
        cause = f"the input has no usable rows{' that pass --where' * bool(source.options.where)}."
        raise InputError(" ".join([cause, *total.drift.left_out.describe()[1]]))
    return total


def _tally(
    source: Source, visit: Visit, folder: str, model: Model, place: int, split: Any
) -> Iterator[Tally]:
    for number, chunk in enumerate(source.read(split)):
        sums = visit(model, chunk, folder, (place, number)) if chunk.rows else None
        yield Tally(sums, model.encoding.drift(chunk))
    yield Tally(splits=1)

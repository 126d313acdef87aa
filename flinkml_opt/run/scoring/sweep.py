"""One job that shows every chunk of some input to a model, and merges what comes of that."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import apache_beam as beam

from flinkml_opt import storage
from flinkml_opt.data.drift import Drift
from flinkml_opt.data.source import Chunk, Source
from flinkml_opt.dataflow.engines.base import Engine
from flinkml_opt.dataflow.jobs import Job, Share, run_job, shares_of
from flinkml_opt.dataflow.parcels import Parcel, Post
from flinkml_opt.dataflow.spreading import Gather, NumberWorkers
from flinkml_opt.errors import EngineError, InputError
from flinkml_opt.model.model import Model
from flinkml_opt.objective.sums import merge_all
from flinkml_opt.run.stored import load, store
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.serialization import storable

# Gives the storable `Sums` of a chunk that has rows. Its last argument is the chunk's place in the input.
Visit = Callable[[Model, Chunk, Job, tuple[int, int]], Any]

_RESULT = "tally"


@storable("tally")
@dataclass(frozen=True)
class Tally:
    sums: Any = None
    drift: Drift = field(default_factory=Drift)
    splits: int = 0

    def merge(self, other: "Tally") -> "Tally":
        sums = merge_all([self.sums, other.sums])
        return Tally(sums, self.drift.merge(other.drift), self.splits + other.splits)


def sweep(engine: Engine, workspace: Workspace, model: Model, source: Source, visit: Visit) -> Tally:
    """Raises InputError if no row is usable."""
    workers, splits = engine.parallelism, source.splits(engine.parallelism)
    work = shares_of(splits, workers)

    def build(pipeline: Any, job: Job) -> None:
        steps, parcel = _Steps(job, visit), Post(job).send(dataclasses.replace(model, training={}))
        (
            pipeline
            | NumberWorkers(workers)
            | "Score" >> beam.Map(steps.read_share, work, source, parcel)
            | Gather(workers, steps.merge)
            | "Store" >> beam.Map(steps.store_total)
        )

    run_job(engine, workspace, build)
    total: Tally = load(storage.join(workspace.folder, _RESULT))
    if total.splits != len(splits):
        raise EngineError(
            f"{total.splits} of {len(splits)} splits were read: the runner lost or repeated work"
        )
    if not total.drift.rows:
        raise InputError(" ".join(["the input has no usable rows.", *total.drift.left_out.describe()[1]]))
    return total


@dataclass(frozen=True)
class _Steps:
    job: Job
    # Every step carries it, so that a worker that only merges has imported the classes of its sums.
    visit: Visit

    def read_share(
        self, worker: int, work: list[Share], source: Source, parcel: Parcel
    ) -> tuple[int, Parcel]:
        with self.job.working():
            model, total = Post(self.job).read(parcel), Tally(splits=len(work[worker]))
            for place, split in self.job.reading(work[worker]):
                for number, chunk in enumerate(source.read(split)):
                    self.job.stop_if_abandoned()
                    sums = self.visit(model, chunk, self.job, (place, number)) if chunk.rows else None
                    total = total.merge(Tally(sums, model.encoding.drift(chunk)))
            return worker, Post(self.job).send(total)

    def merge(self, parcels: Sequence[Parcel]) -> Parcel:
        with self.job.working():
            return Post(self.job).send(self._total(parcels))

    def store_total(self, parcels: Sequence[Parcel]) -> None:
        with self.job.working():
            store(storage.join(self.job.folder, _RESULT), self._total(parcels))

    def _total(self, parcels: Sequence[Parcel]) -> Tally:
        tallies: Iterable[Tally] = map(Post(self.job).take, parcels)
        return reduce(Tally.merge, tallies)

"""The driver loop: it runs jobs of chained stages until the solver stops, and keeps the checkpoint."""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import apache_beam as beam

from flinkml_opt import storage
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Encoding
from flinkml_opt.dataflow.engines.base import Engine
from flinkml_opt.dataflow.job_length import JobLength
from flinkml_opt.dataflow.jobs import Job, run_job
from flinkml_opt.dataflow.merging import total_of
from flinkml_opt.dataflow.parcels import Parcel
from flinkml_opt.dataflow.spreading import Apply, NumberWorkers
from flinkml_opt.dataflow.stage import LATEST, Baton, Iterate, Loop, iterate, iterate_to_the_end
from flinkml_opt.dataflow.staging import Feed, Staged, Stager
from flinkml_opt.errors import FlinkMLError, InputError
from flinkml_opt.objective.sums import Query
from flinkml_opt.run.checkpoints import load_checkpoint, save_checkpoint
from flinkml_opt.run.dataset import DATASET, Dataset, load_dataset
from flinkml_opt.run.planning import WarmStart, initial_weights, make_plan
from flinkml_opt.run.stored import load, store
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.solvers.base import Method, Progress, Solution, Solver

_CHECKPOINT_SECONDS = 1.0
# A large state is saved less often, so that saving takes about this share of the time.
_CHECKPOINT_SHARE = 0.1

_log = logging.getLogger(__name__)


@dataclass
class Driver:
    engine: Engine
    workspace: Workspace
    method: Method
    feed: Feed
    warm: WarmStart | None = None
    # The validation rows, which can be read only once the training rows have settled the encoding.
    held_out: Callable[[Encoding], Feed] | None = None
    stages_per_job: int | None = None
    on_progress: Callable[[Progress], None] = lambda progress: None

    def __post_init__(self) -> None:
        self.jobs = 0
        self.resumed_at: Progress | None = None
        self._folder = self.workspace.folder
        self._dataset: Dataset | None = None
        self._solver: Solver[Any] | None = None
        self._state: Any = None
        self._saved: Any = None
        self._save_after = time.monotonic() + _CHECKPOINT_SECONDS

    @property
    def dataset(self) -> Dataset:
        if self._dataset is None:
            self._dataset = load_dataset(self._folder)
        return self._dataset

    @property
    def solver(self) -> Solver[Any]:
        if self._solver is None:
            self._solver = self.method.solver(self.dataset.plan.summary)
        return self._solver

    def solve(self) -> Solution:
        length = JobLength.for_input(self.engine, self.stages_per_job, self.feed.nbytes())
        if self.workspace.inherited:
            self._resume()
        if self._state is None:
            first = length.stages(self.method.likely_passes, self.method.most_passes)
            self._run(0 if self.held_out else first, length)
        if self.held_out and not self.dataset.chunks[-1].held_out:
            self._stage_held_out(self.held_out(self.dataset.plan.encoding))
        while self.solver.query(self._state) is not None:
            progress = self.solver.progress(self._state)
            most = max(self.method.most_passes - progress.passes, 1)
            self._run(length.stages(progress.passes_left, most), length)
        return self.solver.solution(self._state)

    def save(self) -> None:
        """Keep the newest state if that is possible, before an error ends the run."""
        with contextlib.suppress(FlinkMLError):
            self._checkpoint()

    def sum_over_data(self, query: Query) -> Any:
        """One more pass, which is none of the solver's."""
        path = storage.join(self._folder, "sums")

        def build(pipeline: Any, job: Job) -> None:
            loop = Loop(self.method, self.engine.parallelism, job, type(query))
            baton = Baton(self.dataset.plan.summary, self.dataset.rows, Parcel(), loop.post.send(query))
            side = pipeline | "Query" >> beam.Create([baton])
            pipeline | NumberWorkers(loop.workers) | Iterate(loop, side, partial(_store_total, path=path))

        self._run_job(build)
        return load(path)

    def _resume(self) -> None:
        if not self._is_staged():
            _log.info("Resuming: the parts of the input that were staged are not parsed again.")
            return
        self._saved = load_checkpoint(self._folder)
        self._state = self._saved or self.solver.start(
            initial_weights(self.dataset.plan, self.solver, self.warm)
        )
        self.resumed_at = self.solver.progress(self._state)
        _log.info("Resuming from the checkpoint after iteration %d.", self.resumed_at.iterations)

    def _is_staged(self) -> bool:
        # Chunks are not forced to the disk, which would halve the speed of reading. After a crash of
        # the machine they may be short, and are then parsed again.
        sizes = {file.path.rpartition("/")[2]: file.size for file in storage.list_files(self._folder)}
        if DATASET in sizes and all(sizes.get(chunk.name) == chunk.nbytes for chunk in self.dataset.chunks):
            return True
        self._dataset = None
        return False

    def _run(self, stages: int | None, length: JobLength) -> None:
        started, before = time.monotonic(), self._passes()
        shared = self._run_job(partial(self._build, stages=stages))
        if self.engine.in_process:
            self._adopt(shared)
        else:
            self._state = self._saved = load_checkpoint(self._folder)
            self.on_progress(self.solver.progress(self._state))
        length.record(self._passes() - before, time.monotonic() - started)

    def _run_job(self, build: Callable[[Any, Job], object]) -> dict[str, Any]:
        self.jobs += 1
        return run_job(self.engine, self.workspace, build, lambda job: self._adopt(job.memory.values))

    def _build(self, pipeline: Any, job: Job, stages: int | None) -> None:
        loop = Loop(self.method, self.engine.parallelism, job)
        numbers = pipeline | NumberWorkers(loop.workers)
        if self._state is None:
            staged = self.feed.read(numbers, loop.workers, Stager(job, self.method.picks_rows))
            warm = loop.post.send(self.warm)
            baton = staged | "Plan" >> beam.ParDo(
                Apply(_plan), loop, self.feed.options, self.feed.ordered, warm
            )
        else:
            first = loop.baton(self.dataset.plan.summary, self.dataset.rows, self._state, first=True)
            baton = pipeline | "Checkpoint" >> beam.Create([first])
        if stages is None:
            iterate_to_the_end(numbers, baton, loop)
            return
        baton = iterate(numbers, baton, loop, stages)
        if not job.in_process:
            baton | "Save" >> beam.Map(_save, loop)

    def _stage_held_out(self, feed: Feed) -> None:
        def build(pipeline: Any, job: Job) -> None:
            numbers = pipeline | NumberWorkers(self.engine.parallelism)
            staged = feed.read(numbers, self.engine.parallelism, Stager(job, held_out=True))
            staged | beam.Map(_add_held_out, job)

        self._run_job(build)
        self._dataset = None

    def _passes(self) -> int:
        return 0 if self._state is None else self.solver.progress(self._state).passes

    def _adopt(self, shared: dict[str, Any]) -> None:
        """Take the newest state from workers in this process, in the midst of a job too."""
        summary, state = shared.get(LATEST, (None, self._state))
        if state is not self._state:
            self._solver, self._state = self._solver or self.method.solver(summary), state
            self.on_progress(self.solver.progress(state))
        # A start can be made again, and the time to save it would put off the first checkpoint of any use.
        if time.monotonic() >= self._save_after and self._passes():
            self._checkpoint()

    def _checkpoint(self) -> None:
        if self.workspace.lasting and self._state is not self._saved:
            started = time.monotonic()
            save_checkpoint(self._folder, self._passes(), self._state)
            self._saved = self._state
            self._save_after = started + max(
                _CHECKPOINT_SECONDS, (time.monotonic() - started) / _CHECKPOINT_SHARE
            )


def _plan(parts: list[Staged], loop: Loop, options: DataOptions, ordered: bool, warm_start: Parcel) -> Baton:
    assert loop.job
    with loop.working():
        staged, warm = Staged.merged(parts), loop.post.read(warm_start)
        plan = make_plan(staged.profile, options, loop.method, warm)
        solver = loop.method.solver(plan.summary)
        state = solver.start(initial_weights(plan, solver, warm))
        dataset = Dataset(plan, staged.in_order(), ordered)
        store(storage.join(loop.job.folder, DATASET), dataset, durable=loop.job.lasting)
        return loop.baton(plan.summary, dataset.rows, state, first=True)


def _add_held_out(parts: list[Staged], job: Job) -> None:
    with job.working():
        if not (chunks := Staged.merged(parts).in_order()):
            raise InputError("the validation input is empty: it has no rows")
        dataset = load_dataset(job.folder)
        training = [chunk for chunk in dataset.chunks if not chunk.held_out]
        whole = dataclasses.replace(dataset, chunks=training + chunks)
        store(storage.join(job.folder, DATASET), whole, durable=job.lasting)


def _save(baton: Baton, loop: Loop) -> None:
    assert loop.job
    with loop.working():
        state = loop.post.read(baton.state)
        save_checkpoint(loop.job.folder, loop.method.solver(baton.summary).progress(state).passes, state)
        for parcel in (baton.state, baton.query or Parcel()):
            loop.post.discard(parcel)


def _store_total(group: Any, loop: Loop, baton: Baton, path: str) -> list[Baton]:
    store(path, total_of(group, baton.rows, loop.post))
    return []

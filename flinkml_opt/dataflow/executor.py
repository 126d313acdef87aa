"""The executor of every Beam runner: one job reads the splits, and further jobs chain some passes each."""

import contextlib
import math
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

import apache_beam as beam

from flinkml_opt import storage
from flinkml_opt.dataflow import placement
from flinkml_opt.dataflow.engines.base import Engine
from flinkml_opt.dataflow.gradient_sum import Iteration, PartialSums
from flinkml_opt.dataflow.job import Job, Payload, received, reported_error
from flinkml_opt.dataflow.job_length import JobLength
from flinkml_opt.dataflow.stage import (
    Iterate,
    Loop,
    StateLostError,
    merge_in_a_tree,
    merger_of,
    sum_gradients,
    sums_of,
)
from flinkml_opt.errors import StorageError, UsageError
from flinkml_opt.objective.sums import Query, merge_all
from flinkml_opt.run.executor import Executor, Reading, Snapshot, shares_of
from flinkml_opt.run.partitions import Partition, StagedInput
from flinkml_opt.run.stored import load, store
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.solvers.base import Method, Progress

_RESULT = "result"


class BeamExecutor(Executor):
    def __init__(self, start: Callable[[], Engine], stages_per_job: int | None) -> None:
        self._start, self._stages_per_job = start, stages_per_job
        self._length: JobLength | None = None
        self._steps_stay = True

    @cached_property
    def engine(self) -> Engine:
        """Started when it is first needed, so that bad input is refused without a wait."""
        engine, stages = self._start(), self._stages_per_job
        if stages and stages > engine.most_stages:
            raise UsageError(
                f"--stages_per_job is {stages}, and must be from 1 to {engine.most_stages} on {engine.name}"
            )
        return engine

    @property
    def name(self) -> str:
        return self.engine.name

    @property
    def parallelism(self) -> int:
        return self.engine.parallelism

    @property
    def in_process(self) -> bool:
        return self.engine.in_process

    def read(self, workspace: Workspace, splits: Sequence[Any], reading: Reading) -> Any:
        def read_shares(pipeline: Any, job: Job, context: Payload) -> Any:
            shares = pipeline | "Shares" >> beam.Create(list(enumerate(shares_of(splits, self.parallelism))))
            return shares | "Read" >> beam.Map(_read_share, splits, reading.visit, context, job)

        return self.gather(workspace, read_shares, reading.finish, reading.context)

    def gather(
        self,
        workspace: Workspace,
        results: Callable[[Any, Job, Payload], Any],
        finish: Callable[[Any, Any], Any],
        context: Any,
    ) -> Any:
        """`finish(context, merged)` of `results(pipeline, job, context)`, which are by `merger_of`."""

        def build(pipeline: Any, job: Job) -> None:
            sent, combiner = job.embed(context), _MergeInOrder(job)
            merged = results(pipeline, job, sent) | "Merge" >> beam.CombinePerKey(combiner)
            total = merge_in_a_tree(merged, self.parallelism, combiner, combiner.compact)
            total | "Finish" >> beam.Map(_finish, finish, sent, job)

        return self._run(workspace, build)

    def advance(self, staged: StagedInput, method: Method, snapshot: Snapshot) -> Snapshot:
        workspace, summary = staged.workspace, staged.dataset.plan.summary
        if self._length is None:
            state_bytes = 8 * math.prod(summary.weights_shape) * (8 if method.stops_by_itself else 1)
            self._length = JobLength(self.engine, staged, method, state_bytes)
        stages = min(self._stages_per_job or self._length.stages(snapshot.progress), _left(method, snapshot))

        def build(pipeline: Any, job: Job) -> None:
            loop = Loop(method, self.parallelism, job, self._steps_stay)
            passes, state = snapshot.progress.passes, snapshot.state
            handle = workspace.checkpoint_path(passes) if state is None else job.embed(state)
            first = _iteration(staged, job, snapshot.progress, handle, snapshot.query)
            partitions, keyed = self._partitions(pipeline, staged, job)
            iteration = pipeline | "Start" >> beam.Create([first])
            for number in range(1, stages + 1):
                iteration = keyed | f"Pass{number}" >> Iterate(loop, iteration, is_last=number == stages)
            is_over = iteration | "Hand back" >> beam.Map(_hand_back, job, staged.is_needed_after)
            if staged.splits:
                placement.clear_up(partitions, job, is_over)

        def as_snapshot(last: Iteration) -> Snapshot:
            state = received(last.state) if workspace.disk else None
            return Snapshot(last.progress, None if last.query is None else received(last.query), state)

        started = time.monotonic()
        try:
            following: Snapshot = self._run(workspace, build, as_snapshot)
        except StateLostError:
            self._steps_stay = False
            raise
        self._length.record(following.progress.passes - snapshot.progress.passes, time.monotonic() - started)
        return following

    def sum(self, staged: StagedInput, method: Method, query: Query) -> Any:
        def build(pipeline: Any, job: Job) -> None:
            iteration = _iteration(staged, job, Progress(0, 0, None, 1), b"", query)
            partitions, keyed = self._partitions(pipeline, staged, job)
            loop = Loop(method, self.parallelism, job)
            total = sum_gradients(keyed, loop, pipeline | "Query" >> beam.Create([iteration]))
            is_over = total | "Hand back" >> beam.Map(_hand_back_sums, job)
            if staged.splits:
                placement.clear_up(partitions, job, is_over)

        return self._run(staged.workspace, build, query_class=type(query))

    def _partitions(self, pipeline: Any, staged: StagedInput, job: Job) -> tuple[Any, Any]:
        """One on each worker, bare and then by its merger.

        `Create` deals its elements out in turn. A `Reshuffle` after it would place them at random.
        """
        bare = placed = pipeline | "Partitions" >> beam.Create(staged.partitions(self.parallelism))
        if staged.splits:
            placed = placement.with_splits(bare, staged.splits, self.parallelism, job)
        return bare, placed | "ByMerger" >> beam.Map(_by_merger)

    def _run(
        self,
        workspace: Workspace,
        build: Callable[[Any, Job], None],
        take: Callable[[Any], Any] = lambda result: result,
        query_class: type | None = None,
    ) -> Any:
        """`take(result)` of one job, whose files are then removed."""
        self.jobs += 1
        job = Job(workspace, f"job-{secrets.token_hex(6)}", storage.current_settings(), query_class)
        try:
            storage.make_private_folder(job.folder, parents=False)
            self.engine.run(lambda pipeline: build(pipeline, job))
            return take(load(storage.join(job.folder, _RESULT)))
        except Exception as failure:
            if error := reported_error(failure, self.in_process):
                raise error from None
            raise
        finally:
            with contextlib.suppress(StorageError):  # the run's folder will go as a whole
                storage.remove(job.folder)


class _MergeInOrder(beam.CombineFn):
    """Merges (number, result) by number, so that the rounding is the same in every run."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def create_accumulator(self) -> list[Any]:
        return []

    def add_input(self, accumulator: list[Any], numbered: tuple[int, Any]) -> list[Any]:
        return [*accumulator, numbered]

    def merge_accumulators(self, accumulators: Iterable[list[Any]]) -> list[Any]:
        return [numbered for accumulator in accumulators for numbered in accumulator]

    def extract_output(self, accumulator: list[Any]) -> tuple[int, Any]:
        numbers, results = zip(*sorted(accumulator, key=itemgetter(0)), strict=True)
        with self._job.working():
            return numbers[0], merge_all(results)


def _left(method: Method, snapshot: Snapshot) -> int:
    return max(method.most_passes - snapshot.progress.passes, 1)


def _iteration(staged: StagedInput, job: Job, progress: Progress, state: Payload, query: Any) -> Iteration:
    summary, rows = staged.dataset.plan.summary, staged.dataset.rows
    return Iteration(summary, rows, progress, state, job.embed(query))


def _by_merger(partition: Partition) -> tuple[int, Partition]:
    return merger_of(partition.number), partition


def _read_share(
    share: tuple[int, list[int]], splits: Sequence[Any], visit: Any, context: Payload, job: Job
) -> tuple[int, tuple[int, Any]]:
    worker, places = share
    with job.working():
        given, merged = received(context) if places else None, None
        for place in places:
            for result in visit(given, place, splits[place]):
                job.stop_if_abandoned()
                merged = merge_all([merged, result])
    return merger_of(worker), (worker, merged)


def _finish(keyed: Any, finish: Callable[[Any, Any], Any], context: Payload, job: Job) -> None:
    with job.working():
        store(storage.join(job.folder, _RESULT), finish(received(context), keyed[1][1]))


def _hand_back(iteration: Iteration, job: Job, rows_are_needed: bool) -> bool:
    """Returns whether the run is over."""
    with job.working():
        store(storage.join(job.folder, _RESULT), iteration)
    return iteration.query is None and not rows_are_needed


def _hand_back_sums(keyed: tuple[int, PartialSums], job: Job) -> bool:
    with job.working():
        store(storage.join(job.folder, _RESULT), sums_of(keyed[1]))
    return True

"""Each iteration is a Beam stage: a `CombineFn` sums gradients over the partitions, with the weights as a
side input, and a driver loop tests convergence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsSingleton

from flinkml_opt.dataflow.gradient_sum import GradientSum, Iteration, PartialSums, opened
from flinkml_opt.dataflow.job import Job, Payload, received
from flinkml_opt.errors import DamagedFileError, EngineError, JobError
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.run.executor import Snapshot
from flinkml_opt.run.stored import store
from flinkml_opt.solvers.base import Method

# No worker merges more results than this, however many workers there are. Each level costs a shuffle.
FAN_IN = 8
_PASSES = Metrics.counter("flinkml_opt", "passes")


class StateLostError(JobError):
    """A step ran on another worker than the last, whose disk has the solver's state."""


@dataclass(frozen=True)
class Loop:
    """What the stages of one job share."""

    method: Method
    workers: int
    job: Job
    # Whether the runner is trusted to run every step of a job on one worker, as Flink does.
    steps_stay: bool = True

    def iteration(self, summary: DataSummary, rows: int, state: Any, *, is_last: bool = False) -> Iteration:
        snapshot, workspace = Snapshot.of(self.method.solver(summary), state), self.job.workspace
        query, progress = snapshot.query, snapshot.progress
        kept: Payload
        if workspace and not workspace.disk and (is_last or query is None):
            # The driver could not reach it, and has no need to: the next job starts from this checkpoint.
            store(kept := workspace.checkpoint_path(progress.passes), state, checked=True)
        else:
            kept = self.job.keep(state) if self.steps_stay else self.job.send(state)
        return Iteration(summary, rows, progress, kept, None if query is None else self.job.send(query))


class Iterate(beam.PTransform):
    """From partitions or blocks, keyed by `merger_of`, to the `Iteration` that follows `iteration`."""

    def __init__(self, loop: Loop, iteration: beam.PCollection[Iteration], *, is_last: bool = False) -> None:
        super().__init__()
        self._loop, self._iteration, self._is_last = loop, iteration, is_last

    def expand(self, partitions: Any) -> beam.PCollection[Iteration]:
        total = sum_gradients(partitions, self._loop, self._iteration)
        return total | "Step" >> beam.Map(_step, self._loop, self._is_last)


def sum_gradients(partitions: Any, loop: Loop, iteration: beam.PCollection[Iteration]) -> Any:
    combiner = GradientSum(loop.method, loop.job)
    combine = beam.CombinePerKey(combiner, AsSingleton(iteration))
    sums = partitions | "GradientSum" >> combine.with_output_types(tuple[int, PartialSums])
    return merge_in_a_tree(sums, loop.workers, combiner, combiner.compact)


def merger_of(worker: int) -> int:
    return worker // FAN_IN


def merge_in_a_tree(merged: Any, workers: int, combiner: Any, compact: Callable[[Any], Any]) -> Any:
    """From the results of the first mergers, by their keys, to one."""
    mergers, first_key = merger_of(workers - 1) + 1, 0
    while mergers > 1:
        # Each level has keys of its own, or one worker would be the first merger of them all.
        keyed = merged | f"Up{mergers}" >> beam.Map(_to_parent, first_key, first_key + mergers, compact)
        combine = beam.CombinePerKey(combiner).with_output_types(merged.element_type)
        merged = keyed | f"Merge{mergers}" >> combine
        mergers, first_key = merger_of(mergers - 1) + 1, first_key + mergers
    return merged


def sums_of(total: PartialSums) -> Any:
    assert total.iteration
    if total.rows != total.iteration.rows:
        raise EngineError(
            f"a pass summed {total.rows:,} rows of {total.iteration.rows:,}: the runner lost or repeated work"
        )
    return opened(total.sums)


def _to_parent(keyed: tuple[int, Any], first_key: int, first_parent: int, compact: Any) -> tuple[int, Any]:
    return first_parent + merger_of(keyed[0] - first_key), compact(keyed[1])


def _step(keyed: tuple[int, PartialSums], loop: Loop, is_last: bool) -> Iteration:
    total, last = keyed[1], keyed[1].iteration
    assert last
    if not last.progress.passes_left:
        return last
    with loop.job.working():
        try:
            state = received(last.state)
        except DamagedFileError as error:
            raise StateLostError("the solver's state is on another worker's disk") from error
        state = loop.method.solver(last.summary).advance(state, sums_of(total))
        _PASSES.inc()
        return loop.iteration(last.summary, last.rows, state, is_last=is_last)

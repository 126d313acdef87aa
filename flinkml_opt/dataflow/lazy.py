"""Training as stages of the caller's own pipeline. Blocks stay in a PCollection, and no file is written."""

import secrets
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton, PCollection

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk, Plan, Profile
from flinkml_opt.dataflow.batching import MakeChunks, in_one_window
from flinkml_opt.dataflow.engines.selection import shape_of_stages
from flinkml_opt.dataflow.gradient_sum import Iteration
from flinkml_opt.dataflow.job import Job, received
from flinkml_opt.dataflow.stage import Iterate, Loop, merger_of
from flinkml_opt.errors import NotConvergedError, UsageError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.sums import merge_all
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.run.outcome import Fit
from flinkml_opt.run.planning import WarmStart, initial_weights, make_plan
from flinkml_opt.solvers.base import Method

# A block is one record for the runner, so it stays well below Flink's buffers.
CHUNK_BYTES = 1 << 20
# For a solver that stops by itself, and seldom needs more. Idle stages are not free.
_USUAL_STAGES = 50
# A runner delivers the blocks to idle stages too. After these passes they stop at a gate if the solver has
# finished. An open gate costs a copy of the data.
_GATES = (6, 12, 24, 48, 96)
_WAY_OUT = (
    "give optimize() a root PTransform and options=..., and the driver loop runs as many jobs as it takes"
)
_Profiled = tuple[int, Profile | None]


class FitLazily(beam.PTransform):
    """From rows to a PCollection with one `Fit`."""

    def __init__(
        self, method: Method, chunking: MakeChunks, options: DataOptions, initial: Any = None
    ) -> None:
        super().__init__()
        self._method = method.with_small_sums()
        self._chunking, self._options, self._initial = chunking, options, initial

    def expand(self, rows: Any) -> PCollection[Fit]:
        if not rows.is_bounded:
            raise UsageError("training needs a bounded PCollection, and this one is a stream")
        limit, workers = shape_of_stages(rows.pipeline)
        stages, loop = self._stages(limit), Loop(self._method, workers, Job())
        initial = AsSingleton(self._initial) if isinstance(self._initial, PCollection) else self._initial
        chunks = in_one_window(rows) | "Chunks" >> beam.ParDo(self._chunking).with_output_types(Chunk)
        begun = (
            chunks
            | "Profile" >> beam.Map(_profile)
            | "MergeProfiles" >> beam.CombineGlobally(_merge_profiles)
            | "Plan" >> beam.Map(_begin, loop, self._options, initial)
        )
        plan = AsSingleton(begun | "Encoding" >> beam.Keys())
        blocks = chunks | "Blocks" >> beam.Map(_encode, plan, workers)
        iteration = begun | "Start" >> beam.Values()
        for number in range(1, stages + 1):
            iteration = blocks | f"Pass{number}" >> Iterate(loop, iteration)
            if number in _GATES and number + 1 < stages:
                blocks |= f"Gate{number}" >> beam.Map(_unless_stopped, AsSingleton(iteration))
        return iteration | "Finish" >> beam.Map(_finish, loop, plan, stages)

    def _stages(self, limit: int) -> int:
        needed = self._method.most_passes
        if needed <= limit:
            return needed
        if self._method.stops_by_itself:
            return min(limit, _USUAL_STAGES)
        raise UsageError(
            f"{needed - 1} iterations are {needed} chained stages, and this runner can plan {limit} in one "
            f"pipeline. Use at most {limit - 1} iterations, or {_WAY_OUT}"
        )


def _profile(chunk: Chunk) -> _Profiled:
    return chunk.rows, chunk.profile()


def _merge_profiles(profiled: Iterable[_Profiled]) -> _Profiled:
    parts = list(profiled)
    return sum(rows for rows, _ in parts), merge_all(profile for _, profile in parts)


def _begin(profiled: _Profiled, loop: Loop, options: DataOptions, initial: Any) -> tuple[Plan, Iteration]:
    warm = WarmStart(initial) if isinstance(initial, WeightVector) else initial
    plan = make_plan(profiled[1], options, loop.method, warm)
    solver = loop.method.solver(plan.summary)
    return plan, loop.iteration(plan.summary, profiled[0], solver.start(initial_weights(plan, solver, warm)))


def _encode(chunk: Chunk, plan: Plan, workers: int) -> tuple[int, Block]:
    return merger_of(secrets.randbelow(workers)), plan.encoding.block(chunk)


def _unless_stopped(keyed: tuple[int, Block], iteration: Iteration) -> tuple[int, Block]:
    # A stage needs some element, to pass the iteration on.
    return keyed if iteration.query else (keyed[0], keyed[1].take(np.empty(0, np.intp)))


def _finish(iteration: Iteration, loop: Loop, plan: Plan, stages: int) -> Fit:
    if iteration.query is not None:
        raise NotConvergedError(
            f"the solver needs more than the {stages} stages of this pipeline: {_WAY_OUT}"
        )
    return Fit(loop.method.solver(iteration.summary).solution(received(iteration.state)), plan)

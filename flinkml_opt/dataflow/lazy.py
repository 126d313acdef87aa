"""Training as stages of the caller's own pipeline. Blocks stay in a PCollection, and no file is written."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PCollection

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk, Plan
from flinkml_opt.dataflow.batching import MakeChunks
from flinkml_opt.dataflow.engines.direct import asked_parallelism
from flinkml_opt.dataflow.engines.selection import most_stages_of
from flinkml_opt.dataflow.engines.shortcuts import building_quickly
from flinkml_opt.dataflow.shelf import Shelf
from flinkml_opt.dataflow.spreading import Apply, Gather
from flinkml_opt.dataflow.stage import Baton, Loop, iterate
from flinkml_opt.dataflow.staging import in_one_window
from flinkml_opt.errors import NotConvergedError, UsageError
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.run.outcome import Fit
from flinkml_opt.run.planning import WarmStart, initial_weights, make_plan, merge_profiles
from flinkml_opt.solvers.base import Method

# A block is one record for the runner, so it stays well below Flink's buffers.
_CHUNK_BYTES = 1 << 20
# For a solver that stops by itself, and seldom needs more. Idle stages are not free.
_USUAL_STAGES = 50
_WAY_OUT = (
    "give optimize() a root PTransform and options=..., and the driver loop runs as many jobs as it takes"
)


class FitLazily(beam.PTransform):
    """From rows to a PCollection with one `Fit`."""

    def __init__(
        self,
        method: Method,
        to_chunk: Callable[[Sequence[Any]], Chunk],
        options: DataOptions,
        initial: Any = None,
    ) -> None:
        super().__init__()
        self._method = method.with_small_sums()
        self._to_chunk, self._options, self._initial = to_chunk, options, initial

    def expand(self, rows: Any) -> Any:
        if not rows.is_bounded:
            raise UsageError("training needs a bounded PCollection, and this one is a stream")
        with building_quickly(rows.pipeline):
            return self._fit(rows, self._stages(most_stages_of(rows.pipeline)))

    def _fit(self, rows: Any, stages: int) -> Any:
        pipeline, shelf = rows.pipeline, Shelf(rows.pipeline.runner)
        loop = Loop(self._method, asked_parallelism(pipeline._options) or 1, shelf=shelf)
        initial = AsSingleton(self._initial) if isinstance(self._initial, PCollection) else self._initial
        packing = MakeChunks(self._to_chunk, _CHUNK_BYTES, shelf.put)
        chunks = in_one_window(rows) | "Chunks" >> beam.ParDo(packing)
        profiles = chunks | "Profile" >> beam.ParDo(Apply(_profile), shelf, loop.workers)
        # With this, even an empty input reaches the step that reports it.
        blank = pipeline | "Blank" >> beam.Create([(0, (0, None))])
        begun = (
            (profiles, blank)
            | beam.Flatten()
            | "GatherProfiles" >> Gather(loop.workers, _merge)
            | "Plan" >> beam.Map(_begin, loop, self._options, initial)
        )
        plan = AsSingleton(begun | "Encoding" >> beam.Keys())
        blocks = chunks | "Blocks" >> beam.ParDo(Apply(_encode), shelf, plan)
        baton = iterate(blocks, begun | "Start" >> beam.Values(), loop, stages)
        return baton | "Finish" >> beam.Map(_finish, loop, shelf, plan, stages)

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


def _profile(element: Any, shelf: Shelf, workers: int) -> Any:
    chunk = shelf.get(element)
    return secrets.randbelow(workers), (chunk.rows, chunk.profile())


def _merge(parts: list[Any]) -> Any:
    return sum(rows for rows, _ in parts), merge_profiles(profile for _, profile in parts)


def _begin(parts: list[Any], loop: Loop, options: DataOptions, initial: Any) -> Any:
    rows, profile = _merge(parts)
    warm = WarmStart(initial) if isinstance(initial, WeightVector) else initial
    plan = make_plan(profile, options, loop.method, warm)
    solver = loop.method.solver(plan.summary)
    return plan, loop.baton(plan.summary, rows, solver.start(initial_weights(plan, solver, warm)))


def _encode(element: Any, shelf: Shelf, plan: Plan) -> Any:
    return shelf.put(plan.encoding.block(shelf.get(element)))


def _finish(baton: Baton, loop: Loop, shelf: Shelf, plan: Plan, stages: int) -> Fit:
    shelf.clear()
    if baton.query is not None:
        raise NotConvergedError(
            f"the solver needs more than the {stages} stages of this pipeline: {_WAY_OUT}"
        )
    solver = loop.method.solver(baton.summary)
    return Fit(solver.solution(loop.post.read(baton.state)), plan, solver.loss_function)

"""Beam's in-process runner, with one feedback edge: the stages of a loop are planned once and run many times.

Beam's model has no cycles, so a job otherwise needs a copy of the stages for each iteration. Building,
planning and setting up a copy costs several times as much as running it. All that this package knows of
how FnApiRunner schedules its stages is in this file.
"""

from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.pvalue import AsIter
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers

from flinkml_opt.dataflow.spreading import StatelessDoFn

# Beam binds a side input to `process` once for all bundles, unless a parameter asks for the window.
FRESH_SIDE_INPUTS = beam.DoFn.WindowParam

_USUAL_CACHE_MB = worker_handlers.STATE_CACHE_SIZE_MB


class Repeat(beam.PTransform):
    """Runs `body(first)`, and again with its output in the place of `first`, until that output is empty.

    The body is a chain of stages whose only side input is `first`, in the global window, and it puts
    out at most one element. Its readers of `first` have a parameter that defaults to `FRESH_SIDE_INPUTS`.
    A pipeline can have one loop, and needs a `LoopingRunner`.
    """

    def __init__(self, body: Callable[[Any], Any]) -> None:
        super().__init__()
        self._body = body

    def expand(self, first: Any) -> Any:
        last = self._body(first)
        first.pipeline.runner.loop_ends = first.producer.full_label, last.producer.full_label
        # The runner keeps only the outputs that another stage reads.
        return first | "Keep" >> beam.ParDo(_Ignore(), AsIter(last))


class _Ignore(StatelessDoFn):
    def process(self, element: Any, side_input: Any) -> None:
        pass


class LoopingRunner(fn_runner.FnApiRunner):
    def __init__(self) -> None:
        super().__init__()
        # The transforms that make the loop's first side input, and its next.
        self.loop_ends: tuple[str | None, str | None] = None, None
        # For each transform and tag that reads the first, the buffer that it is read from.
        self._readers: dict[tuple[str, str], Any] = {}
        # The loop's first stage, and its main input.
        self._entry: tuple[str, Any] | None = None

    def run_stages(self, stage_context: Any, stages: Any) -> Any:
        # To weigh a side input, the cache walks the globals of every module. Ours are read only once.
        worker_handlers.STATE_CACHE_SIZE_MB = 0
        try:
            return super().run_stages(stage_context, stages)
        finally:
            worker_handlers.STATE_CACHE_SIZE_MB = _USUAL_CACHE_MB

    def _execute_bundle(self, context: Any, manager: Any, bundle_input: Any) -> Any:
        stage, (first, last) = manager.stage, self.loop_ends
        names = {transform.unique_name for transform in stage.transforms}
        if self._entry is None and any(name in names for name, _ in self._readers):
            self._entry = stage.name, bundle_input
        if last in names:
            manager.num_workers = 1  # the others would each run an empty bundle
        super()._execute_bundle(context, manager, bundle_input)
        if first in names:
            self._readers = context.side_input_descriptors_by_stage[stage.name]
        elif last in names:
            ((buffer_id, _),) = context.side_input_descriptors_by_stage[stage.name].values()
            self._feed_back(context, context.pcoll_buffers.pop(buffer_id))
        return beam_fn_api_pb2.InstructionResponse()  # without the metrics, which nobody reads

    def _feed_back(self, context: Any, output: Any) -> None:
        if not any(output):
            return
        for (name, tag), (buffer_id, _) in self._readers.items():
            context.pcoll_buffers[buffer_id] = output
            key = beam_fn_api_pb2.StateKey.IterableSideInput(transform_id=name, side_input_id=tag)
            context.state_servicer.clear(beam_fn_api_pb2.StateKey(iterable_side_input=key))
        context.commit_side_inputs_to_state(self._readers)
        context.queues.ready_inputs.enque(self._entry)

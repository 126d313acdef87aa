"""A user's root transform as the source of a fit's rows."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk
from flinkml_opt.data.vectors import chunk_of_vectors
from flinkml_opt.dataflow.batching import MakeChunks, in_one_window
from flinkml_opt.dataflow.executor import BeamExecutor
from flinkml_opt.dataflow.job import Job, Payload
from flinkml_opt.dataflow.stage import merger_of
from flinkml_opt.errors import UsageError
from flinkml_opt.run.executor import Executor
from flinkml_opt.run.feeds import Feed, Finish
from flinkml_opt.run.staging import Stager

_CHUNK_BYTES = 16 << 20


@dataclass
class TransformFeed(Feed):
    """The transform yields `LabeledVector`s."""

    transform: Any
    options: DataOptions

    def stage(self, executor: Executor, stager: Stager, finish: Finish, context: Any = None) -> Any:
        if not isinstance(executor, BeamExecutor):
            raise UsageError("a PTransform needs one of Beam's runners, and the runner is local")
        workers = executor.parallelism

        def stage_rows(pipeline: Any, job: Job, context: Payload) -> Any:
            def to_chunk(points: Sequence[Any]) -> Chunk:
                with job.working():
                    return chunk_of_vectors(points)

            def stage(chunk: Chunk) -> Any:
                with job.working():
                    return merger_of(secrets.randbelow(workers)), (0, stager.stage(chunk))

            points = in_one_window(pipeline | "Input" >> self.transform)
            staged = points | "Stage" >> beam.ParDo(MakeChunks(to_chunk, _CHUNK_BYTES, stage))
            # With this, even an empty input reaches the step that reports it.
            return (staged, pipeline | "Blank" >> beam.Create([(0, (0, None))])) | beam.Flatten()

        return executor.gather(stager.workspace, stage_rows, finish, context)

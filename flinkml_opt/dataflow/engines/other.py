"""Any other Beam runner, used as it comes."""

import contextlib
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions, StandardOptions
from apache_beam.runners.runner import PipelineState, create_runner

from flinkml_opt.dataflow.engines.base import Costs, Engine
from flinkml_opt.dataflow.engines.direct import in_background
from flinkml_opt.dataflow.engines.flags import refuse_unknown_flags
from flinkml_opt.errors import JobError, UsageError
from flinkml_opt.threads import available_cores

MOST_STAGES = 34


_COSTS_OF_PRISM = Costs(job_seconds=0.5, stage_seconds=0.1, most_stages=MOST_STAGES)
# A service such as Dataflow starts new machines for each job.
_COSTS_OF_A_SERVICE = Costs(job_seconds=120.0, stage_seconds=1.0, most_stages=MOST_STAGES)


class OtherEngine(Engine):
    def __init__(self, options: PipelineOptions, parallelism: int | None) -> None:
        refuse_unknown_flags(options, ())
        runner = options.view_as(StandardOptions).runner
        try:
            self._runner = create_runner(runner) if isinstance(runner, str) else runner
        except (ValueError, ImportError) as error:
            raise UsageError(f"cannot use the runner {runner}: {error}") from error
        self._options = options
        self.name = type(self._runner).__name__
        self.parallelism = parallelism or available_cores()
        is_prism, portable = self.name == "PrismRunner", options.view_as(PortableOptions)
        self.in_process = is_prism and portable.environment_type in (None, "LOOPBACK")
        self.costs = _COSTS_OF_PRISM if is_prism else _COSTS_OF_A_SERVICE

    def run(self, build: Callable[[Any], object], while_waiting: Callable[[], None] = lambda: None) -> None:
        try:
            pipeline = beam.Pipeline(self._runner, self._options)
        except (ValueError, ImportError) as error:  # Beam checks the runner's own flags here
            raise UsageError(f"cannot use the runner {self.name}: {error}") from error
        build(pipeline)
        result = pipeline.run()
        try:
            in_background(lambda: self._wait(result), while_waiting)
        except BaseException:
            with contextlib.suppress(Exception):
                result.cancel()
            raise

    def _wait(self, result: Any) -> None:
        try:
            state = result.wait_until_finish()
        except Exception as error:
            raise JobError(f"the job failed on {self.name}: {error}") from error
        if state not in (None, PipelineState.DONE):
            raise JobError(f"the job on {self.name} ended as {state}")

"""From pipeline options to an executor."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

from apache_beam.options import pipeline_options as groups
from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt.dataflow.beam_internals import beam_left_as_found
from flinkml_opt.dataflow.engines import direct, other
from flinkml_opt.dataflow.engines.base import Engine
from flinkml_opt.dataflow.engines.flags import given_in, refuse_unknown_flags
from flinkml_opt.dataflow.executor import BeamExecutor
from flinkml_opt.errors import UsageError
from flinkml_opt.run.executor import Executor
from flinkml_opt.run.local import LocalExecutor
from flinkml_opt.run.options import RunOptions, refuse_too_many_workers

_DIRECT = ("direct", "switchingdirect", "fnapi", "bundlebaseddirect")
_FLINK = ("flink", "portable")


@contextlib.contextmanager
def open_executor_of_options(running: RunOptions) -> Iterator[Executor]:
    with beam_left_as_found(), contextlib.ExitStack() as stack:
        options = copy.deepcopy(running.options) if running.options else PipelineOptions([])
        if running.parallelism:
            options.view_as(groups.FlinkRunnerOptions).parallelism = running.parallelism
        check_options(options)
        # The stages' types are checked in users' pipelines. Here that would only slow each job's start.
        options.view_as(groups.TypeOptions).pipeline_type_check = False
        family = _family(options.view_as(groups.StandardOptions).runner)

        def start() -> Engine:
            if family in _FLINK:
                from flinkml_opt.dataflow.engines.flink.engine import open_flink

                return stack.enter_context(open_flink(options))
            kind = direct.DirectEngine if family in _DIRECT else other.OtherEngine
            return kind(options, asked_parallelism(options))

        if family != "local":
            yield BeamExecutor(start, running.stages_per_job)
        elif running.stages_per_job:
            raise UsageError("--stages_per_job has no effect on the local runner, which has no jobs")
        else:
            yield stack.enter_context(LocalExecutor.open(asked_parallelism(options)))


def check_options(options: PipelineOptions, own_flags: Iterable[str] = ()) -> None:
    """Refuse what would have no effect, as far as that can be told without a job server."""
    standard = options.view_as(groups.StandardOptions)
    family = _family(standard.runner)
    if standard.streaming:
        raise UsageError("--streaming does not apply: the input is bounded, and the jobs are batch jobs")
    if family in ("local", "prism", *_DIRECT) or (family == "flink" and _is_embedded(options)):
        refuse_too_many_workers(asked_parallelism(options))
    if family in ("local", *_DIRECT):
        refuse_unknown_flags(options, own_flags)
        of_flink = groups.FlinkRunnerOptions, groups.JobServerOptions, groups.PortableOptions
        for name in given_in(options, *of_flink):
            if name != "parallelism":
                runner = "the local runner" if family == "local" else "DirectRunner"
                raise UsageError(f"--{name} has no effect on {runner}. Add --runner=FlinkRunner")
    if family == "local":
        for name in given_in(options, groups.DirectOptions):
            raise UsageError(f"--{name} has no effect on the local runner. Give --runner=DirectRunner")


def asked_parallelism(options: PipelineOptions) -> int | None:
    asked = options.view_as(groups.FlinkRunnerOptions).parallelism
    return None if asked in (None, -1) else RunOptions(parallelism=asked).parallelism


def shape_of_stages(pipeline: Any) -> tuple[int, int]:
    """How many chained stages the runner of a user's own pipeline can plan, and its workers."""
    if _family(pipeline.runner) in _DIRECT:
        return direct.MOST_STAGES, 1
    workers = asked_parallelism(pipeline.options) or 1
    if _family(pipeline.runner) in _FLINK:
        from flinkml_opt.dataflow.engines.flink.engine import most_stages

        return most_stages(pipeline.options), workers
    return other.MOST_STAGES, workers


def _is_embedded(options: PipelineOptions) -> bool:
    return not {"flink_master", "job_endpoint"} & set(
        given_in(options, groups.FlinkRunnerOptions, groups.PortableOptions)
    )


def _family(runner: Any) -> str:
    name = runner or "direct" if isinstance(runner, str | None) else type(runner).__name__
    return name.rpartition(".")[2].lower().removesuffix("runner")

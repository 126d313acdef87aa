"""Flink as an engine for the driver, and as a runner for a user's own pipelines.

To put one element on each subtask, use `pipeline | Create(range(parallelism))` and nothing more.
`Create` deals its elements out in turn from a single subtask, and every consumer then finds each
element on the same subtask. A further `Reshuffle` undoes that: each subtask starts dealing at a
random place, so two elements often land together.
"""

import contextlib
import copy
import dataclasses
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions, StandardOptions

from flinkml_opt.dataflow.beam_internals import beam_left_as_found, hang_ups_ignored, with_remembered_views
from flinkml_opt.dataflow.engines.base import Costs, Engine
from flinkml_opt.dataflow.engines.flags import refuse_unknown_flags
from flinkml_opt.dataflow.engines.flink.cache import cache_folder
from flinkml_opt.dataflow.engines.flink.cluster import Cluster
from flinkml_opt.dataflow.engines.flink.job_service import JobService
from flinkml_opt.dataflow.engines.flink.options import check, chosen_version, connect, given, launch_of
from flinkml_opt.dataflow.engines.flink.runner import FlinkRunner
from flinkml_opt.dataflow.engines.flink.server import job_server
from flinkml_opt.dataflow.engines.flink.tuning import MOST_STAGES, STACK_BYTES
from flinkml_opt.dataflow.engines.flink.workers import loopback_pool
from flinkml_opt.errors import EngineError, UsageError
from flinkml_opt.scratch import scratch_directory
from flinkml_opt.threads import available_cores

# Beam's own job server for Flink 1.x plans with the DataSet API, in time that doubles with each stage.
_MOST_DATA_SET_STAGES = 8
# The plan of a longer job comes near to overflowing a stack of the default size.
_MOST_STAGES_ON_ANY_JVM = 24
# Stages times parallelism, which the number of threads follows.
_MOST_STAGE_SLOTS = 320
_log = logging.getLogger(__name__)


class FlinkEngine(Engine):
    def __init__(self, runner: FlinkRunner, options: PipelineOptions) -> None:
        self._runner = runner
        self._options = options
        self.parallelism = runner.parallelism
        self.in_process = runner.loopback is not None
        self.name = _name_of(runner)
        self.costs = _costs_of(runner, most_stages(options))

    @property
    def most_stages(self) -> int:
        return most_stages(self._options)

    def run(self, build: Callable[[Any], object], while_waiting: Callable[[], None] = lambda: None) -> None:
        pipeline = beam.Pipeline(self._runner, self._options)
        shutil.rmtree(pipeline.local_tempdir)
        build(pipeline)
        self._runner.while_waiting = while_waiting
        pipeline.run()


@contextlib.contextmanager
def open_flink(options: PipelineOptions) -> Iterator[Engine]:
    """Start the Flink that `options` ask for, or connect to it. Nothing of it is left afterwards."""
    with beam_left_as_found(), _open_runner(options) as (runner, completed):
        # Nobody reads the driver's Beam metrics. Beam's own server hangs without them, though.
        if runner.has_our_server:
            runner.defaults["disable_metrics"] = True
        yield FlinkEngine(runner, completed)


@contextlib.contextmanager
def flink_options(options: PipelineOptions) -> Iterator[PipelineOptions]:
    """Yield options with which your own pipelines run on flinkml-opt's Flink job server.

        with flink_options(PipelineOptions(parallelism=2)) as options, beam.Pipeline(options=options) as p:
            ...

    `Pipeline.run` returns once the job has ended, and raises JobError if it failed.
    """
    with _open_runner(options) as (runner, completed):
        completed.view_as(StandardOptions).runner = runner
        yield completed


def most_stages(options: PipelineOptions) -> int:
    """How many chained stages one job can have. This starts nothing."""
    values = given(options)
    runner = values.get("runner")
    if isinstance(runner, FlinkRunner):
        beams_own = not runner.has_our_server
    else:
        beams_own = "job_endpoint" in values or "flink_job_server_jar" in values
    maybe_data_set = beams_own and (chosen_version(options) or "1").startswith("1")
    return _MOST_DATA_SET_STAGES if maybe_data_set else MOST_STAGES


@contextlib.contextmanager
def _open_runner(options: PipelineOptions) -> Iterator[tuple[FlinkRunner, PipelineOptions]]:
    values = given(options)
    if isinstance(values.get("runner"), FlinkRunner):  # these options came from `flink_options`
        shared = values["runner"]
        yield dataclasses.replace(shared, defaults=dict(shared.defaults)), copy.deepcopy(options)
        return
    check(values)
    cluster = connect(options)
    parallelism = _parallelism(values, cluster)
    with contextlib.ExitStack() as stack:
        stack.enter_context(hang_ups_ignored())  # until the server, and with it every stream, has ended
        if cluster:
            stack.callback(cluster.cancel_abandoned)
        if "job_endpoint" in values:
            server, log = None, stack.enter_context(scratch_directory()) / "beam.log"
        else:
            server = stack.enter_context(
                job_server(launch_of(values, chosen_version(options), cluster, parallelism))
            )
            log = server.log
        stack.enter_context(_beam_logging_to(log))
        loopback = None
        if values.get("environment_type", "LOOPBACK") == "LOOPBACK":
            loopback = stack.enter_context(loopback_pool(values.get("max_cache_memory_usage_mb", 0) << 20))
        service = JobService(server.endpoint() if server else values["job_endpoint"])
        stack.callback(service.close)
        cache = cache_folder(values.get("jar_cache_dir"))
        server_options = _server_options(options, service, always=server is None)
        runner = FlinkRunner(service, server, cluster, parallelism, loopback, log, cache, server_options)
        if runner.jar_to_upload:
            _log.info(
                "Each job uploads Beam's jar, since the cluster's lib/ lacks %s. "
                "`flinkml-opt job-server --flink_lib` puts it there, and makes jobs start sooner.",
                runner.jar_to_upload.name,
            )
        if server and not cluster:
            # The worker is then stopped after the job, and not as part of it. Beam pays for that with
            # a thread for each job that it never ends, which a lasting cluster cannot afford.
            runner.defaults["environment_cache_millis"] = 1000
        completed = with_remembered_views(options)
        completed.view_as(PortableOptions).environment_type = values.get("environment_type", "LOOPBACK")
        yield runner, completed


@contextlib.contextmanager
def _beam_logging_to(log: Path) -> Iterator[None]:
    """Send what Beam and gRPC log to the file `log`, and not to the user's terminal."""
    handler = logging.FileHandler(log, errors="replace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s - %(message)s"))
    with contextlib.ExitStack() as undo:
        undo.callback(handler.close)
        for logger in map(logging.getLogger, ("apache_beam", "grpc")):
            logger.addHandler(handler)
            undo.callback(logger.removeHandler, handler)
            if logger.propagate:
                logger.propagate = False
                undo.callback(setattr, logger, "propagate", True)
        yield


def _name_of(runner: FlinkRunner) -> str:
    if runner.cluster:
        return f"Flink {runner.cluster.version} at {runner.cluster.url}"
    if not runner.server:
        return f"the job server at {runner.service.endpoint}"
    launch = runner.server.launch
    return "embedded Flink" if launch.jar else f"embedded Flink {launch.version}"


def _costs_of(runner: FlinkRunner, limit: int) -> Costs:
    stages = min(limit, max(_MOST_STAGE_SLOTS // runner.parallelism, 4))
    deep = runner.cluster and runner.has_our_server and runner.cluster.stack_bytes() >= STACK_BYTES
    elsewhere = stages if deep else min(stages, _MOST_STAGES_ON_ANY_JVM)
    if not runner.has_our_server:
        return Costs(7.0 if runner.cluster else 1.1, 0.25, elsewhere)
    if runner.cluster:
        return Costs(3.5 if runner.jar_to_upload else 0.6, 0.15, elsewhere)
    return Costs(0.4, 0.15, stages)


def _parallelism(values: dict[str, Any], cluster: Cluster | None) -> int:
    asked: int | None = values.get("parallelism")
    if not cluster:
        return asked or available_cores()
    slots = cluster.slots()
    if slots < (asked or 1):
        raise EngineError(
            f"the Flink cluster at {cluster.url} has too few slots: {slots}, and the job needs {asked or 1}. "
            f"Start more TaskManagers{', or lower --parallelism' if slots else ''}"
        )
    return asked or cluster.usable_slots()


def _server_options(options: PipelineOptions, service: JobService, *, always: bool) -> list[Any]:
    """The options that the server takes. Describing them is slow, so ask only if a flag calls for it."""
    if not always:
        with contextlib.suppress(UsageError):
            refuse_unknown_flags(options, ())
            return []
    described = service.describe_options()
    refuse_unknown_flags(options, [option.name for option in described])
    return described

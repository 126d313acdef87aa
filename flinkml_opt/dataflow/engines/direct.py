"""DirectRunner: Beam's in-process engine, with a thread for each core."""

import logging
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import apache_beam as beam
from apache_beam.options import pipeline_options as groups
from apache_beam.runners.portability.fn_api_runner import fn_runner

from flinkml_opt.dataflow.engines.base import Costs, Engine
from flinkml_opt.dataflow.engines.flags import given_in, refuse_unknown_flags
from flinkml_opt.dataflow.engines.looping import LoopingRunner
from flinkml_opt.dataflow.engines.shortcuts import stop_timing_transforms, with_remembered_views
from flinkml_opt.errors import UsageError
from flinkml_opt.threads import available_cores

# Beam's planner recurses once for each stage, and Python's stack ends near 200 of them.
MOST_STAGES = 150
# For workers in other processes, which each job starts anew. With threads, one job loops to the end.
_COSTS = Costs(job_seconds=1.5, stage_seconds=0.025, most_stages=24)

# The advice against in-memory workers is for code that holds the GIL, which NumPy and Arrow release.
logging.getLogger(fn_runner.__name__).addFilter(lambda record: "direct_num_workers" not in str(record.msg))


class DirectEngine(Engine):
    name = "DirectRunner"
    costs = _COSTS
    most_stages = MOST_STAGES

    def __init__(self, options: groups.PipelineOptions) -> None:
        self._options = with_remembered_views(options)
        direct = self._options.view_as(groups.DirectOptions)
        workers = direct.direct_num_workers if "direct_num_workers" in given_in(options, type(direct)) else 0
        self.parallelism = asked_parallelism(options) or workers or available_cores()
        self.in_process = self.loops = direct.direct_running_mode != "multi_processing"
        direct.direct_num_workers = self.parallelism
        stop_timing_transforms()
        self._options.view_as(groups.TypeOptions).pipeline_type_check = False

    def run(self, build: Callable[[Any], object], while_waiting: Callable[[], None] = lambda: None) -> None:
        # By its name, DirectRunner would first try to download another engine.
        pipeline = beam.Pipeline(LoopingRunner(), self._options)
        shutil.rmtree(pipeline.local_tempdir)
        build(pipeline)
        in_background(lambda: pipeline.runner.run_pipeline(pipeline, self._options), while_waiting)


def refuse_flags_of_others(options: groups.PipelineOptions) -> None:
    refuse_unknown_flags(options, ())
    for name in given_in(options, groups.FlinkRunnerOptions, groups.JobServerOptions, groups.PortableOptions):
        if name != "parallelism":
            raise UsageError(f"--{name} has no effect on DirectRunner. Add --runner=FlinkRunner")


def asked_parallelism(options: groups.PipelineOptions) -> int | None:
    asked = options.view_as(groups.FlinkRunnerOptions).parallelism
    if asked is None or asked == -1:
        return None
    if asked < 1:
        raise UsageError(f"parallelism is {asked}, and must be 1 or more")
    return int(asked)


def in_background(work: Callable[[], object], while_waiting: Callable[[], None]) -> None:
    """Leave this thread free for progress, checkpoints and signals."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([outcome], timeout=0.1).done:
        while_waiting()
    outcome.result()

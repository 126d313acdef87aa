"""DirectRunner: Beam's `FnApiRunner`, with a thread for each core."""

import logging
import os
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from flinkml_opt.dataflow.engines.base import Costs, Engine
from flinkml_opt.dataflow.engines.flags import given_in
from flinkml_opt.errors import UsageError
from flinkml_opt.threads import available_cores

# Beam's planner recurses once for each stage, and Python's stack ends near 200 of them.
MOST_STAGES = 150
_COSTS_OF_THREADS = Costs(job_seconds=0.1, stage_seconds=0.04, most_stages=40)
# Each job starts its processes anew.
_COSTS_OF_PROCESSES = Costs(job_seconds=1.5, stage_seconds=0.04, most_stages=40)
_has_run_in: set[int] = set()


class DirectEngine(Engine):
    name = "DirectRunner"
    most_stages = MOST_STAGES

    def __init__(self, options: PipelineOptions, parallelism: int | None) -> None:
        """`options` must be a copy, since they are changed."""
        if _has_run_in - {os.getpid()}:
            raise UsageError(
                "this process was forked from one that has used DirectRunner, and would wait for ever for "
                "Beam's threads. Leave out options= to run locally, or start processes with 'spawn'"
            )
        self._options, direct = options, options.view_as(DirectOptions)
        workers = direct.direct_num_workers if "direct_num_workers" in given_in(options, DirectOptions) else 0
        self.parallelism = direct.direct_num_workers = parallelism or workers or available_cores()
        self.in_process = direct.direct_running_mode != "multi_processing"
        self.costs = _COSTS_OF_THREADS if self.in_process else _COSTS_OF_PROCESSES

    def run(self, build: Callable[[Any], object], while_waiting: Callable[[], None] = lambda: None) -> None:
        _has_run_in.add(os.getpid())
        # By its name, DirectRunner would first try to download another engine.
        pipeline = beam.Pipeline(FnApiRunner(), self._options)
        shutil.rmtree(pipeline.local_tempdir)  # a kill would leave it
        build(pipeline)

        # Beam's advice against workers in memory is for code that holds the GIL. NumPy and Arrow release it.
        def is_shown(record: logging.LogRecord) -> bool:
            return "direct_num_workers" not in str(record.msg)

        log = logging.getLogger(FnApiRunner.__module__)
        log.addFilter(is_shown)
        try:
            in_background(lambda: pipeline.runner.run_pipeline(pipeline, self._options), while_waiting)
        finally:
            log.removeFilter(is_shown)


def in_background(work: Callable[[], object], while_waiting: Callable[[], None]) -> None:
    """Leave this thread free for signals."""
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

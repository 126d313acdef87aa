"""A Beam runner that sends every pipeline to one job server that is already running."""

import logging
import re
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.portable_runner import PortableMetrics
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState
from apache_beam.transforms import environments

from flinkml_opt.dataflow.beam_internals import send_with_each_do_fn, with_combiners_lifted
from flinkml_opt.dataflow.engines.flink.cache import keep_log
from flinkml_opt.dataflow.engines.flink.cluster import Cluster, JobWatch
from flinkml_opt.dataflow.engines.flink.job_service import JobFailure, JobService
from flinkml_opt.dataflow.engines.flink.options import given, split_off_storage
from flinkml_opt.dataflow.engines.flink.server import JobServer
from flinkml_opt.dataflow.engines.flink.workers import DRIVER, UNFIT, installation
from flinkml_opt.errors import EngineError, JobError

_log = logging.getLogger(__name__)
_NO_BEAM_CLASS = re.compile(r"(ClassNotFoundException|NoClassDefFoundError): (org.apache|flinkmlopt).beam")
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_WORKER_GONE = re.compile(r"CANCELLED: (client|call already) cancelled|SDK harness closed connection")
_NO_POOL = re.compile(r"UNAVAILABLE.*?ExternalEnvironmentFactory\.createEnvironment", re.DOTALL)


@dataclass(eq=False, repr=False)
class FlinkRunner(PipelineRunner):
    """Runs a pipeline to its end. A job that fails raises JobError, or EngineError if it always would."""

    service: JobService
    # None with --job_endpoint, where the server is the user's.
    server: JobServer | None
    # None where Flink is embedded, or known to the server alone.
    cluster: Cluster | None
    parallelism: int
    # The pool of workers in this process, if that is where they are.
    loopback: str | None
    log: Path
    cache: Path
    server_options: list[Any]
    defaults: dict[str, Any] = field(default_factory=dict)
    while_waiting: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self._submitted = 0
        self._recovering = False
        self.has_our_server = bool(self.server and self.server.is_ours)
        # What the cluster needs on its class path. Beam's own server uploads itself.
        self._jar = self.server.runner_jar if self.cluster and self.server and self.server.is_ours else None
        in_lib = self.cluster and self._jar and self.cluster.has_on_class_path(self._jar)
        self.jar_to_upload = None if in_lib else self._jar

    def __reduce__(self) -> tuple[Any, ...]:
        # Transforms that keep their pipeline's options are pickled with them, runner included.
        return str, ("FlinkRunner",)

    def run_pipeline(self, pipeline: Any, options: PipelineOptions) -> PipelineResult:
        # Beam would remove this folder after the job, so a kill would leave it.
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)
        return super().run_pipeline(pipeline, options)

    def default_environment(self, options: PipelineOptions) -> Any:
        pool = self.loopback or _plain_pool(given(options))
        if not pool:
            return super().default_environment(options)
        # Beam's own way would also stage a list of the driver's packages, which no pool reads.
        return environments.ExternalEnvironment(
            pool, {DRIVER: installation()}, capabilities=environments.python_sdk_capabilities()
        )

    def run_portable_pipeline(self, pipeline: Any, options: PipelineOptions) -> PipelineResult:
        for_server, for_storage = split_off_storage(given(options, self.server_options))
        pipeline = with_combiners_lifted(pipeline, options)
        if for_storage and not self.loopback:
            send_with_each_do_fn(pipeline, for_storage)
        name = f"{for_server.get('job_name', 'flinkml-opt')}-{secrets.token_hex(6)}"
        settings = {
            **self.defaults,
            **for_server,
            "job_name": name,
            "parallelism": self._slots_for_next_job(),
        }
        if self.jar_to_upload:
            settings["files_to_stage"] = [*settings.get("files_to_stage", ()), str(self.jar_to_upload)]
        watch = self.cluster and JobWatch(self.cluster, name, settings["parallelism"])

        def while_waiting() -> None:
            self.while_waiting()
            if watch:
                watch.check()

        self._submitted += 1
        try:
            job_id = self.service.run(pipeline, settings, while_waiting)
        except BaseException as error:
            self._recovering = True
            if self.cluster:  # Beam's own job server forgets a cancelled job, and leaves it running
                self.cluster.abandon(name)
            if isinstance(error, JobFailure):
                raise self._explain(error, for_server) from None
            raise
        if self.server:
            self.server.warm = True
        return _Finished(lambda: self.service.metrics(job_id))

    def _slots_for_next_job(self) -> int:
        if not self.cluster:
            return self.parallelism
        if self._recovering:
            self.cluster.await_recovery()
        slots = min(self.cluster.slots() or self.parallelism, self.parallelism)
        if self._recovering and slots < self.parallelism:
            _log.warning("The cluster has lost slots. Going on with %d of %d.", slots, self.parallelism)
        self._recovering = False
        return slots

    def _explain(self, failure: JobFailure, values: dict[str, Any]) -> EngineError:
        with self.log.open("a", errors="replace") as log:
            log.write(f"The job failed:\n{failure.report}\n")
        kind: type[EngineError] = JobError
        cause = f"the Flink job failed: {failure}"
        if self.server and self.server.has_died():
            kind, cause = EngineError, "the JVM of the Flink job server died, perhaps for lack of memory"
        elif unfit := str(failure).partition(UNFIT)[2]:
            kind, cause = EngineError, unfit
        elif missing := _NO_MODULE.search(str(failure)):
            kind = EngineError
            cause = (
                f"a worker cannot import {missing[1]}. Install it, in the driver's version, for the Python "
                "of every worker pool"
            )
        elif "Pipeline construction environment and pipeline runtime environment" in str(failure):
            kind, cause = EngineError, f"a worker has another Beam or Python than the driver: {failure}"
        elif "StackOverflowError" in str(failure):
            kind = EngineError
            cause = "the job's plan overflowed Flink's stack. Chain fewer stages, or start Flink with -Xss4m"
        elif self._jar and not self.jar_to_upload and _NO_BEAM_CLASS.search(failure.report):
            self.jar_to_upload = self._jar  # for the retry
            cause = "the JobManager has Beam's jar in its lib/, but a TaskManager does not"
        elif _NO_POOL.search(failure.report) and self.loopback:
            kind = EngineError
            cause = (
                "a TaskManager cannot reach the workers in this process, which only one on this machine "
                "can. Run a worker pool beside each TaskManager, and pass --environment_type=EXTERNAL"
            )
        elif _NO_POOL.search(failure.report):
            # A pool that was there before may be restarting.
            kind = JobError if self._submitted > 1 else EngineError
            cause = f"a TaskManager finds no worker pool at {_pool_address(values)} (--environment_config)"
        elif _WORKER_GONE.search(str(failure)):
            cause = "a Python worker died or stopped answering, perhaps for lack of memory"
        return kind(f"{cause}\n{keep_log(self.log, self.cache)}")


def _plain_pool(values: dict[str, Any]) -> str | None:
    """The address of an EXTERNAL pool that is sent no packages and no parameters."""
    packages = values.keys() & {"requirements_file", "setup_file", "extra_packages"}
    address = _pool_address(values)
    return None if values["environment_type"] != "EXTERNAL" or packages or "{" in address else address


def _pool_address(values: dict[str, Any]) -> str:
    listed = dict(option.partition("=")[::2] for option in values.get("environment_options", ()))
    return str(
        values.get("environment_config") or listed.get("external_service_address") or "localhost:50000"
    )


class _Finished(PipelineResult):
    def __init__(self, fetch_metrics: Callable[[], Any]) -> None:
        super().__init__(PipelineState.DONE)
        self._fetch_metrics = fetch_metrics

    def wait_until_finish(self, duration: float | None = None) -> Any:
        return self.state

    def metrics(self) -> Any:
        return PortableMetrics(self._fetch_metrics())

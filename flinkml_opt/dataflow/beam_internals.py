"""All that needs a private name of Beam's, or undoes what Beam does to a process.

Nothing here changes a class of Beam's. It acts on objects that are ours, or is undone on return.
tests/test_beam_internals.py has a test for each name, so a new Beam fails there first.
"""

import argparse
import contextlib
import copy
import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import grpc
from apache_beam.coders import typecoders
from apache_beam.internal import pickler
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import common_urns, python_urns
from apache_beam.portability.api import beam_fn_api_pb2, beam_runner_api_pb2
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.worker import bundle_processor, data_plane, sdk_worker

# The threads on which a worker reads its streams.
READERS = ("read_grpc_client_inputs", "read_state")

_beam_log = logging.getLogger(sdk_worker.__name__)


def flags_of(options: PipelineOptions) -> list[str]:
    """The words that the options were made from."""
    return list(options._flags or ())


def parser_of_all_options() -> tuple[argparse.ArgumentParser, set[str]]:
    """A parser of the flags of every group of options, and their names."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False, conflict_handler="resolve")
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    return parser, {flag.removeprefix("--") for flag in parser._option_string_actions}


def with_remembered_views(options: PipelineOptions) -> PipelineOptions:
    """A copy of `options` for building pipelines, which Beam does with a new view for each transform."""
    return _RememberedViews(options._flags, **copy.deepcopy(options._all_options))


class _RememberedViews(PipelineOptions):
    # Making a view builds an argument parser. A view holds no values of its own, so one can serve all.
    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


def with_combiners_lifted(pipeline: Any, options: PipelineOptions) -> Any:
    """A pipeline's proto as Beam's own portable runner sends it: each bundle combines before the shuffle."""
    return PortableRunner._optimize_pipeline(pipeline, options)


def send_with_each_do_fn(pipeline: Any, storage_options: dict[str, Any]) -> None:
    """Make the pickled DoFns of a pipeline's proto give Beam's file systems these options, on unpickling.

    Pipeline options do not reach the workers of a pool, and Flink would show credentials on its web pages.
    """
    for transform in pipeline.components.transforms.values():
        if transform.spec.urn == common_urns.primitives.PAR_DO.urn:
            par_do = beam_runner_api_pb2.ParDoPayload.FromString(transform.spec.payload)
            if par_do.do_fn.urn == python_urns.PICKLED_DOFN_INFO:
                par_do.do_fn.payload = pickler.dumps(_Envelope(storage_options, par_do.do_fn.payload))
                transform.spec.payload = par_do.SerializeToString()


@dataclass(frozen=True, repr=False)
class _Envelope:
    storage_options: dict[str, Any]
    do_fn: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_envelope, (self.storage_options, self.do_fn)


def _open_envelope(storage_options: dict[str, Any], do_fn: bytes) -> Any:
    # As Beam's own worker does when it starts. The process serves this job alone.
    FileSystems.set_options(PipelineOptions([], **storage_options))
    return pickler.loads(do_fn)


def _shared(change: Callable[[], Iterator[None]]) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """A context that changes the whole process: of calls that overlap, the first enters, the last leaves."""
    lock, entered, holders = threading.Lock(), contextlib.ExitStack(), set[object]()

    @contextlib.contextmanager
    def held() -> Iterator[None]:
        with lock:
            if not holders:
                entered.enter_context(contextlib.contextmanager(change)())
            holders.add(holder := object())
        try:
            yield
        finally:
            with lock:
                holders.remove(holder)
                if not holders:
                    entered.close()

    return held


@_shared
def beam_left_as_found() -> Iterator[None]:
    """Undo what making options and a `Pipeline` sets for the whole process."""
    root = logging.getLogger()
    had_handlers, file_system_options = bool(root.handlers), FileSystems._pipeline_options
    library = pickler.USE_DILL if pickler.is_currently_dill() else pickler.USE_CLOUDPICKLE
    compatibility = getattr(typecoders.registry, "update_compatibility_version", None)
    try:
        yield
    finally:
        FileSystems.set_options(file_system_options)
        pickler.set_library(library)
        typecoders.registry.update_compatibility_version = compatibility
        # Beam calls `logging.basicConfig`, after which the program's own call would do nothing.
        first = root.handlers[0] if root.handlers and not had_handlers else None
        if type(first) is logging.StreamHandler:
            root.removeHandler(first)


@_shared
def hang_ups_ignored() -> Iterator[None]:
    """Let a worker's reading threads end quietly when Flink breaks their streams, as it does after a job."""
    report, others = threading.excepthook, set(threading.enumerate())
    loggers = [logging.getLogger(module.__name__) for module in (data_plane, sdk_worker)]

    def hook(failure: threading.ExceptHookArgs) -> None:
        name = failure.thread.name if failure.thread else ""
        if name not in READERS or not isinstance(failure.exc_value, grpc.RpcError):
            report(failure)

    def is_no_hang_up(record: logging.LogRecord) -> bool:
        return record.threadName not in READERS

    threading.excepthook = hook
    for logger in loggers:
        logger.addFilter(is_no_hang_up)
    try:
        yield
    finally:
        deadline = time.monotonic() + 2
        for thread in set(threading.enumerate()) - others:
            if thread.name in READERS and thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))
        for logger in loggers:
            logger.removeFilter(is_no_hang_up)
        if threading.excepthook is hook:
            threading.excepthook = report


class Worker(sdk_worker.SdkHarness):
    """Serves one TaskManager for one job, and ends when that hangs up."""

    def serve(self) -> None:
        # Flink ends even a good job by breaking a stream, and Beam then skips its tidying up.
        for step in (
            self.run,
            self.hang_up,
            self._data_channel_factory.close,
            self._state_handler_factory.close,
            self._bundle_processor_cache.shutdown,
        ):
            with contextlib.suppress(grpc.RpcError):
                step()

    def hang_up(self) -> None:
        self._responses.put(sdk_worker.Sentinel.sentinel)

    def create_worker(self) -> Any:
        return _Instructions(_UnsampledProcessors(self._bundle_processor_cache), lambda: self._alive)


class _Instructions(sdk_worker.SdkWorker):
    def __init__(self, processors: Any, job_is_running: Callable[[], bool]) -> None:
        super().__init__(processors)
        self._job_is_running = job_is_running

    def do_instruction(self, request: Any) -> Any:
        """Answers a failure itself, since the harness would print it straight to stderr."""
        try:
            return super().do_instruction(request)
        except Exception:
            error = traceback.format_exc()
        if self._job_is_running():
            _beam_log.error("A bundle failed: %s", error)
            if request.HasField("process_bundle"):
                self._open_data_channel(request.process_bundle.process_bundle_descriptor_id)
        return beam_fn_api_pb2.InstructionResponse(instruction_id=request.instruction_id, error=error)

    def _open_data_channel(self, descriptor_id: str) -> None:
        # A bundle that fails in its set-up never opens it, and Flink would wait three minutes for that.
        processors = self.bundle_processor_cache
        descriptor = processors.fns.get(descriptor_id)
        for transform in descriptor.transforms.values() if descriptor else ():
            if transform.spec.urn == bundle_processor.DATA_INPUT_URN:
                port = beam_fn_api_pb2.RemoteGrpcPort.FromString(transform.spec.payload)
                processors.data_channel_factory.create_data_channel(port)


class _UnsampledProcessors:
    """A worker's bundle processors, without their estimates of the time in each transform.

    A bundle ends by waiting for its sampling thread, which naps for up to 0.2 s once the bundle is old.
    On Flink the first bundle of every stage is as old as the job.
    """

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def get(self, instruction_id: str, descriptor_id: str) -> Any:
        processor = self._cache.get(instruction_id, descriptor_id)
        processor.state_sampler.run = lambda: None
        return processor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

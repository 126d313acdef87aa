"""The service through which a TaskManager asks for a worker."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc

from flinkml_opt import __version__
from flinkml_opt.dataflow.beam_internals import Worker
from flinkml_opt.errors import EngineError

# The parameter in which a driver tells the pool its versions, and the start of the pool's refusal.
DRIVER, UNFIT = "flinkml-opt-driver", "unfit worker: "


def installation() -> str:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"flinkml-opt {__version__} with Beam {beam.__version__} on Python {python}"


class _Pool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    def __init__(self, start_worker: Callable[[str, str], None]) -> None:
        self._start_worker = start_worker

    def StartWorker(self, request: Any, context: Any) -> Any:
        if (driver := request.params.get(DRIVER, installation())) != installation():
            return beam_fn_api_pb2.StartWorkerResponse(
                error=f"{UNFIT}a worker has {installation()}, and the driver has {driver}. "
                "Install the same versions on both, and restart the worker pools"
            )
        self._start_worker(request.control_endpoint.url, request.worker_id)
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(self, request: Any, context: Any) -> Any:
        # A worker ends by itself. Stopping it by its id could hit another TaskManager's, since
        # under Beam's own job server they all count from 1.
        return beam_fn_api_pb2.StopWorkerResponse()


@contextlib.contextmanager
def worker_pool(
    start_worker: Callable[[str, str], None], port: int = 0, host: str = "127.0.0.1"
) -> Iterator[str]:
    """Yield the address of a pool that calls `start_worker(control_endpoint, worker_id)`."""
    with ThreadPoolExecutor(thread_name_prefix="worker-pool") as threads:
        server = grpc.server(threads, options=[("grpc.so_reuseport", 0)])
        beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(_Pool(start_worker), server)
        try:
            port = server.add_insecure_port(f"{host}:{port}")
        except RuntimeError as error:
            raise EngineError(
                f"the worker pool cannot listen on {host}:{port}. Is the port taken?"
            ) from error
        server.start()
        try:
            yield f"{host}:{port}"
        finally:
            server.stop(None)


@contextlib.contextmanager
def loopback_pool(state_cache_bytes: int) -> Iterator[str]:
    """Yield the address of a pool whose workers are threads of this process."""
    serving: dict[threading.Thread, Worker] = {}

    def start_worker(control_endpoint: str, worker_id: str) -> None:
        worker = Worker(control_endpoint, worker_id=worker_id, state_cache_size=state_cache_bytes)

        def serve() -> None:
            try:
                worker.serve()
            finally:
                del serving[thread]

        thread = threading.Thread(target=serve, name="beam-worker", daemon=True)
        serving[thread] = worker
        thread.start()

    try:
        with worker_pool(start_worker) as address:
            yield address
    finally:
        remaining = serving.copy()
        for worker in remaining.values():
            worker.hang_up()
        deadline = time.monotonic() + 1
        for thread in remaining:
            thread.join(max(deadline - time.monotonic(), 0))

"""A worker pool for `--environment_type=EXTERNAL`, to run beside each TaskManager.

    python -m flinkml_opt.dataflow.engines.flink.pool --service_port 50000

Like Beam's own pool it gives each job a new process. That process is forked from one that has
already imported Beam, and so starts in milliseconds. The pool listens on loopback alone.
"""

import argparse
import ipaddress
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt.dataflow.beam_internals import Worker, hang_ups_ignored
from flinkml_opt.dataflow.engines.flink.workers import worker_pool
from flinkml_opt.errors import EngineError

_PRELOADED = [Worker.__module__, "pyarrow.compute", "pyarrow.parquet", "scipy.sparse"]
_LONGEST_SOCKET_FOLDER = 70


def _work(control_endpoint: str, worker_id: str) -> None:
    logging.basicConfig(format="%(asctime)s worker %(process)d %(levelname)s %(message)s", force=True)
    # Without options, Beam's S3 client does not even look for credentials in the environment.
    FileSystems.set_options(PipelineOptions([]))
    with hang_ups_ignored():
        Worker(control_endpoint, worker_id=worker_id).serve()
        # A bundle of a cancelled job may still be running.
        os._exit(0)


def _loopback(address: str) -> str:
    if not ipaddress.IPv4Address(address).is_loopback:
        raise argparse.ArgumentTypeError("a pool runs anybody's code, so it stays on loopback")
    return address


def main() -> None:
    parser = argparse.ArgumentParser(description="Start Beam workers for the TaskManagers on this host.")
    parser.add_argument("--service_port", type=int, default=50000, help="default: %(default)s")
    parser.add_argument(
        "--service_host",
        type=_loopback,
        default="127.0.0.1",
        help="a loopback address (default: %(default)s)",
    )
    flags = parser.parse_args()
    if len(tempfile.gettempdir()) > _LONGEST_SOCKET_FOLDER:
        tempfile.tempdir = "/tmp"  # for the fork server's socket alone: workers read TMPDIR for themselves
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(_PRELOADED)
    # The first fork waits for the imports, so let it not be a job's.
    first = forks.Process()
    first.start()
    first.join()

    def start_worker(control_endpoint: str, worker_id: str) -> None:
        forks.Process(target=_work, args=(control_endpoint, worker_id), daemon=True).start()

    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: sys.exit())
    try:
        with worker_pool(start_worker, flags.service_port, flags.service_host) as address:
            print(f"The worker pool listens on {address}", flush=True)
            while True:
                time.sleep(3600)
    except EngineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

"""What one small job costs on a standalone cluster: Beam's own submission beside ours, in one run.

    python -m benchmarks.cluster_submission [--jobs 6]

Each line has a fresh cluster of two TaskManagers, with the workers in a pool, and one job server for
all its jobs. (Beam's FlinkRunner would start a server for each job too; that is not counted.)
"""

import argparse
import contextlib
import logging
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt.dataflow.engines.flink.engine import open_flink
from flinkml_opt.scratch import scratch_directory
from scripts.flink_cluster import BEAMS_POOL, OUR_POOL, LocalCluster, free_port
from scripts.stock_job_server import stock_job_server


def one_stage(pipeline: beam.Pipeline) -> None:
    key = beam.pvalue.AsSingleton(pipeline | "Key" >> beam.Create([0]))
    sums = pipeline | beam.Create([1, 2]) | beam.Map(lambda value, key: (key, value), key)
    sums | beam.GroupByKey() | beam.MapTuple(lambda _, values: sum(values))


@contextlib.contextmanager
def beams_submission(cluster: LocalCluster) -> Iterator[Callable[[], None]]:
    port = free_port()
    command = ["java", "-Xmx2g", f"-Djava.io.tmpdir={cluster.folder}", "-jar", str(stock_job_server())]
    command += [f"--job-port={port}", "--artifact-port=0", "--expansion-port=0"]
    options = PipelineOptions(
        [*cluster.flags(), "--runner=PortableRunner", "--parallelism=2", f"--job_endpoint=localhost:{port}"]
    )

    def submit() -> None:
        with beam.Pipeline(options=options) as pipeline:
            one_stage(pipeline)

    log = cluster.folder / "stock.log"
    with (
        log.open("ab") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            while "JobService started" not in log.read_text() and server.poll() is None:
                time.sleep(0.1)
            yield submit
        finally:
            server.kill()


@contextlib.contextmanager
def our_submission(cluster: LocalCluster) -> Iterator[Callable[[], None]]:
    with open_flink(PipelineOptions(cluster.flags())) as engine:
        yield lambda: engine.run(one_stage)


SETUPS = {
    "Beam's job server, Beam's pool": (beams_submission, BEAMS_POOL, False),
    "our job server, Beam's pool": (our_submission, BEAMS_POOL, False),
    "our job server, our pool": (our_submission, OUR_POOL, False),
    "our job server, our pool, jar in lib/": (our_submission, OUR_POOL, True),
}


def measure(name: str, folder: Path, jobs: int) -> tuple[list[float], list[int]]:
    """The seconds of each job that passed, and the numbers of those that failed."""
    submission, pool, beam_in_lib = SETUPS[name]
    seconds, failed = [], []
    with (
        LocalCluster(folder, beam_in_lib=beam_in_lib, pool_module=pool) as cluster,
        submission(cluster) as submit,
    ):
        for job in range(1, jobs + 1):
            start = time.perf_counter()
            try:
                submit()
            except Exception:
                failed.append(job)
            else:
                seconds.append(time.perf_counter() - start)
    return seconds, failed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--jobs", type=int, default=6)
    jobs = parser.parse_args().jobs
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)  # failed jobs are counted in the table
    print("| submission | first job that passed | median job | against Beam's | jobs that failed |")
    print("|---|---|---|---|---|")
    stock = None
    for name in SETUPS:
        with scratch_directory() as folder:
            seconds, failed = measure(name, folder, jobs)
        seconds = seconds or [float("nan")]
        median = statistics.median(seconds)
        stock = stock or median
        print(
            f"| {name} | {seconds[0]:.1f} s | {median:.2f} s | {median / stock:.2f} | {failed or 'none'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

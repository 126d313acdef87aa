"""A hundred fits in a row on one cluster: does time, metaspace, the count of processes or the disk grow?

    python -m benchmarks.cluster_soak [--fits 100] [--upload]

Each fit is two jobs, which read generated data and take two steps, with the workers in a pool. The exit
status is 1 if a fit fails, or if the last third of the fits needs clearly more of anything than the middle.
"""

import argparse
import json
import statistics
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt import GradientDescent, LogisticLoss, flink_options
from flinkml_opt.scratch import scratch_directory
from scripts.flink_cluster import LocalCluster

# What each measure may gain, beyond a tenth of itself, by chance or by the timing of a collection.
SLACK = {"seconds": 0.5, "metaspace MB": 5, "threads": 10, "processes": 0, "disk MB": 5}


def write_data(path: Path) -> None:
    random = np.random.default_rng(0)
    features = random.normal(size=(20_000, 20))
    labels = features @ random.normal(size=20) + random.logistic(size=len(features)) > 0
    columns = {f"x{index}": column for index, column in enumerate(features.T)}
    pq.write_table(pa.table({**columns, "label": labels.astype(int)}), path, row_group_size=10_000)


def metaspace_bytes(cluster: LocalCluster) -> int:
    def get(path: str):
        with urllib.request.urlopen(f"http://{cluster.master}{path}", timeout=30) as reply:
            return json.load(reply)

    query = "metrics?get=Status.JVM.Memory.Metaspace.Used"
    # Flink refreshes its metrics when they are asked for, and answers with those it had.
    get(f"/jobmanager/{query}")
    time.sleep(1)
    return int(
        sum(
            float(m.get("value", m.get("sum")))
            for part in ("jobmanager", "taskmanagers")
            for m in get(f"/{part}/{query}")
        )
    )


def footprint(cluster: LocalCluster, work: Path) -> dict[str, float]:
    metaspace = metaspace_bytes(cluster)
    roots = [psutil.Process(cluster.pid(file.stem)) for file in cluster.folder.glob("*.pid")]
    files = [
        file for folder in (cluster.folder / "tmp", work) for file in folder.rglob("*") if file.is_file()
    ]
    return {
        "metaspace MB": metaspace / 1e6,
        "threads": sum(root.num_threads() for root in roots),
        "processes": sum(1 + len(root.children(recursive=True)) for root in roots),
        "disk MB": sum(file.stat().st_size for file in files) / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--fits", type=int, default=100, help="at least 3")
    parser.add_argument("--upload", action="store_true", help="leave Beam's jar out of Flink's lib/")
    flags = parser.parse_args()
    rows, descent = [], GradientDescent(loss_function=LogisticLoss(), iterations=2)
    with (
        scratch_directory() as folder,
        LocalCluster(folder / "cluster", beam_in_lib=not flags.upload) as cluster,
        flink_options(PipelineOptions(cluster.flags())) as options,
    ):
        write_data(folder / "data.parquet")
        print(f"| fit | {' | '.join(SLACK)} |\n{'|---' * (len(SLACK) + 1)}|")
        for fit in range(1, flags.fits + 1):
            start = time.perf_counter()
            descent.fit(folder / "data.parquet", options=options, work_dir=folder / "work")
            rows.append({"seconds": time.perf_counter() - start, **footprint(cluster, folder / "work")})
            print(f"| {fit} | {' | '.join(f'{rows[-1][name]:.1f}' for name in SLACK)} |", flush=True)
    third = len(rows) // 3
    grown = []
    for name, slack in SLACK.items():
        middle, last = (
            statistics.median(row[name] for row in part) for part in (rows[third:-third], rows[-third:])
        )
        print(f"{name}: {middle:.1f} in the middle third, {last:.1f} in the last")
        if last > 1.1 * middle + slack:
            grown.append(name)
    sys.exit(f"grown: {', '.join(grown)}" if grown else None)


if __name__ == "__main__":
    main()

"""Two TaskManagers that share no disk, and an object store as slow as a cloud's."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.bench import FLINK, OURS, Bench, timed
from benchmarks.cases.case import Case
from benchmarks.cases.fits import DENSE, SPARSE
from benchmarks.datasets import RECIPES
from benchmarks.object_store import ObjectStore, object_store
from benchmarks.objective import Objective
from benchmarks.results import Figure, Row, best

_CLICKS, _HASH_BITS, _FILES = "clicks.parquet", 20, "400-files"
_OBJECTIVES = {_CLICKS: Objective(1e-5), DENSE.data: DENSE.objective, SPARSE.data: SPARSE.objective}


@contextmanager
def cluster_and_store(scratch: Path) -> Iterator[tuple[list[str], ObjectStore]]:
    """The cluster's flags, and the store. Each TaskManager has a pool and a disk of its own."""
    from scripts.flink_cluster import LocalCluster

    with (
        object_store(scratch / "store") as store,
        mock.patch.dict(os.environ, store.environment),
        LocalCluster(scratch / "cluster", own_pools=True) as cluster,
    ):
        yield cluster.flags(), store


def _train(name: str, data: object, place: object, *flags: str) -> Figure:
    files = ["--input", data, "--output", f"{place}/model.json"]
    return timed(name, [*OURS, "train", *files, "--json", "--quiet", *flags])


def _spark(bench: Bench, store: ObjectStore, data: str, url: str, timeout: float) -> Figure:
    jars = bench.folder.parent / "s3a"
    if not jars.exists():
        pom = Path(__file__).parent.parent / "peers" / "s3a.xml"
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
        subprocess.run(["mvn", "-B", "-q", "-f", pom, *goal], check=True, timeout=900)
    settings: dict[str, Any] = {
        "endpoint": store.endpoint,
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": store.key,
        "secret.key": store.secret,
    }
    words = [f"--conf spark.hadoop.fs.s3a.{name}={value}" for name, value in settings.items()]
    arguments = f"--driver-memory 8g --driver-class-path {jars}/* {' '.join(words)} pyspark-shell"
    url, objective = url.replace("s3://", "s3a://"), _OBJECTIVES[data].to_json()
    if data == _CLICKS:
        command = bench.peer("spark", "fit_table", url, bench.scratch / "spark", objective, _HASH_BITS)
    else:
        width = RECIPES[data].features
        command = bench.peer("spark", "fit", url, bench.scratch / "weights.npz", objective, width)
    with mock.patch.dict(os.environ, PYSPARK_SUBMIT_ARGS=arguments):
        return timed("Spark ML", command, timeout)


def _on_a_store(name: str, data: str, about: str) -> Case:
    def measure(bench: Bench) -> Iterator[Row]:
        path = bench.warm(data)
        objective = [*_OBJECTIVES[data].flags, *[f"--hash_bits={_HASH_BITS}"] * (data == _CLICKS)]
        with cluster_and_store(bench.scratch / name) as (cluster, store):
            url, flags = store.upload(path, data), [*objective, *cluster]
            # The first fit also warms the cluster's JVMs, as earlier jobs have on a cluster in use.
            local = [*flags, f"--work_dir={bench.scratch}/work"]
            on_disk = best(_train("on a local disk", path, bench.scratch, *local) for _ in range(2))
            ours = _train("ours", url, store.root, *flags, *store.flags, f"--work_dir={store.root}/work")
            traffic = store.take_traffic()
            assert on_disk
            yield Row(f"{about}, two TaskManagers on S3", ours, [on_disk], within=2)
            moved = Figure("ours", (traffic.bytes_up + traffic.bytes_down) / 1e6)
            moved.note = f"{traffic.bytes_up / 1e6:,.0f} up, {traffic.requests:,} requests"
            size = Figure("the input", path.stat().st_size / 1e6)
            yield Row(f"{about}, bytes through the store", moved, [size], within=5, unit="MB")
            spark = _spark(bench, store, data, url, max(bench.timeout, 6 * (ours.value or 0)))
            yield Row(f"{about}, two TaskManagers on S3, against Spark", ours, [spark], times_better=5)

    return Case(name, f"{about} on a slow object store", measure, data=(data,))


def _small_files(bench: Bench) -> Iterator[Row]:
    path, objective = bench.warm(_FILES), DENSE.objective.flags
    with cluster_and_store(bench.scratch / "files") as (cluster, store):
        url = store.upload(path, _FILES)
        engines = {"local": [], "DirectRunner": ["--runner=DirectRunner"], "embedded Flink": list(FLINK)}
        for engine, flags in {**engines, "two TaskManagers": cluster}.items():

            def fit(data: object, place: object, *more: str, flags: list[str] = flags) -> Figure:
                work = [f"--work_dir={place}/work"] * (flags is cluster)
                runs = (_train("ours", data, place, *objective, *flags, *work, *more) for _ in range(2))
                return best(runs) or Figure("ours", None)

            on_disk = replace(fit(path, bench.scratch), name="on a local disk")
            yield Row(
                f"400 small files on S3, {engine}", fit(url, store.root, *store.flags), [on_disk], within=3
            )


CASES = [
    _on_a_store("store-clicks", _CLICKS, "click log, 2M rows"),
    _on_a_store("store-dense", DENSE.data, "dense"),
    _on_a_store("store-sparse", SPARSE.data, "sparse"),
    Case("store-files", "small files on a slow object store", _small_files, data=(_FILES,)),
]

"""How time and memory grow with the rows and the features, and the two-TaskManager cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.bench import FLINK, OURS, Bench, memory_of, timed
from benchmarks.cases.case import Case
from benchmarks.cases.fits import DENSE, SPARSE
from benchmarks.cases.interfaces import MEDIUM
from benchmarks.contest import Contest
from benchmarks.datasets import RECIPES
from benchmarks.objective import Objective
from benchmarks.results import Figure, Row

# Memory that does not grow with the rows still varies a little from run to run.
_NO_GROWTH = 1.25


def _train(bench: Bench, data: str, objective: Objective, *flags: str, prefix: Sequence[str] = ()) -> Figure:
    files = ["--input", bench.warm(data), "--output", bench.scratch / "model.json"]
    return timed("ours", [*prefix, *OURS, "train", *files, *objective.flags, "--json", *flags])


def _growth(about: str, large: Figure, small: Figure, memory_within: float) -> Iterator[Row]:
    yield Row(about, large, [small], within=10)
    yield Row(f"{about}, memory", memory_of(large), [memory_of(small)], within=memory_within, unit="MB")


def _rows(bench: Bench) -> Iterator[Row]:
    recipe = RECIPES["rows-20m"]
    cap = recipe.rows * (recipe.features or 0) * 8 // 3
    small = replace(_train(bench, "rows-2m", DENSE.objective), name="2M x 30")
    yield from _growth("20M x 30", _train(bench, "rows-20m", DENSE.objective), small, _NO_GROWTH)
    capped = _train(bench, "rows-20m", DENSE.objective, prefix=["prlimit", f"--data={cap}"])
    yield Row(f"20M x 30 with RLIMIT_DATA at {cap / 1e9:g} GB, a third of the data", capped)


def _features(bench: Bench) -> Iterator[Row]:
    for engine, flags in (("local", ()), ("embedded Flink", FLINK)):
        small = replace(Contest(bench, SPARSE).ours("train", *flags), name="1M features")
        large = _train(bench, "features-10m.libsvm", SPARSE.objective, *flags)
        yield from _growth(f"10M features, {engine}", large, small, 10)


def _cluster(bench: Bench) -> Iterator[Row]:
    from scripts.flink_cluster import LocalCluster

    with LocalCluster(bench.scratch / "cluster") as cluster:
        flags = [*cluster.flags(), f"--work_dir={bench.scratch / 'work'}"]
        small = replace(Contest(bench, MEDIUM).ours("train", *flags), name="200,000 rows")
        large = Contest(bench, DENSE).ours("train", *flags)
    embedded = replace(Contest(bench, DENSE).ours("train", *FLINK), name="embedded Flink")
    yield Row("dense: `train` on two TaskManagers that are running", large, [embedded])
    about = "dense: the driver's and job server's memory on that cluster"
    yield Row(about, memory_of(large), [memory_of(small)], within=_NO_GROWTH, unit="MB")


CASES = [
    Case("rows", "ten times the rows, and three times a memory cap", _rows, ("rows-2m", "rows-20m")),
    Case("features", "ten million features on both engines", _features, ("features-10m.libsvm",), SPARSE),
    Case("cluster", "two TaskManagers with a worker pool", _cluster, (MEDIUM.data,), DENSE),
]

"""Delta and Iceberg beside the same bare Parquet files, and JSON lines and Avro beside Spark."""

from collections.abc import Iterator

from benchmarks import processes
from benchmarks.bench import LONG_TIMEOUT, OURS, Bench, program, timed
from benchmarks.cases.case import Case
from benchmarks.objective import Objective
from benchmarks.results import Figure, Row, best

_OBJECTIVE = Objective(1e-4)
_LIBRARIES = {"Delta": "deltalake", "Iceberg": "pyiceberg.table,pyiceberg.io.pyarrow"}
_RUNS = 3


def _train(bench: Bench, data: str) -> list[object]:
    files = ["--input", bench.data(data), "--output", bench.scratch / "model.json"]
    return ["train", *files, *_OBJECTIVE.flags, "--json", "--quiet"]


def _import_apart(bench: Bench, name: str, data: str, modules: str = "") -> Figure:
    run = processes.run(program("lakes", modules, *_train(bench, data)), LONG_TIMEOUT)
    if run.error or run.timed_out:
        return Figure(name, None, note=run.error or "timed out")
    imports, summary = run.printed[0]["import_seconds"], run.printed[-1]
    note = f"and {imports:.2f} s of import" * bool(modules)
    return Figure(name, run.seconds - imports, False, note, run.megabytes or None, summary["passes"])


def _lakes(bench: Bench) -> Iterator[Row]:
    """The best of a few runs each, as the differences are small and the first run warms the cache."""
    bare = best(_import_apart(bench, "bare Parquet", "lake") for _ in range(_RUNS))
    for name, modules in _LIBRARIES.items():
        ours = best(_import_apart(bench, "ours", f"lake.{name.lower()}", modules) for _ in range(_RUNS))
        assert ours and bare
        yield Row(f"{name}, 100 files, 2M x 30", ours, [bare], within=1.2)


def _records(name: str, format: str) -> Case:
    data, about = f"mixed.{name}", f"{format}, 1M rows of the mixed table"

    def measure(bench: Bench) -> Iterator[Row]:
        path = bench.warm(data)
        ours = timed("ours", [*OURS, *_train(bench, data)])
        command = bench.peer("spark", "fit_table", path, bench.scratch / name, _OBJECTIVE.to_json(), 0)
        yield Row(f"{about}: file to model", ours, [timed("Spark ML", command)], times_better=5)

    return Case(name, about, measure, data=(data,))


CASES = [
    Case(
        "lakes", "Delta and Iceberg against bare Parquet", _lakes, data=("lake", "lake.delta", "lake.iceberg")
    ),
    _records("jsonl", "JSON lines"),
    _records("avro", "Avro"),
]

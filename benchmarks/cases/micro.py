"""The parts that are timed inside a process."""

import os
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import processes
from benchmarks.bench import LONG_TIMEOUT, Bench, program
from benchmarks.cases.case import Case
from benchmarks.results import Figure, Row, best


def _figures(command: list[object]) -> list[Figure]:
    """What a program printed: ours first, then what ours is compared with."""
    run = processes.run(command, LONG_TIMEOUT)
    if run.error or run.timed_out:
        return [Figure("ours", None, note=run.error or "timed out")]
    return [Figure(**printed) for printed in run.printed]


def _row(about: str, command: list[object]) -> Row:
    ours, *peers = _figures(command)
    return Row(about, ours, peers, unit="ms")


def _passes(bench: Bench) -> Iterator[Row]:
    path = bench.data("dense.parquet")
    yield replace(_row("a dense gradient pass", program("passes", "memory", path)), within=1.5)


def _cores(bench: Bench) -> Iterator[Row]:
    cores = list(map(str, sorted(os.sched_getaffinity(0))))

    def row(about: str, work: str, data: str) -> Row:
        command = program("passes", work, bench.warm(data))
        two, one = (_figures(["taskset", "-c", ",".join(cores[:count]), *command])[0] for count in (2, 1))
        return Row(f"{about}, two cores", two, [replace(one, name="one core")], unit="ms")

    yield replace(row("a dense pass, local", "local", "dense.parquet"), times_better=1.8)
    yield row("a bare read of the same memory", "read", "dense.parquet")
    yield replace(row("a sparse pass, local", "local", "sparse.libsvm"), times_better=1.8)


def _inference(bench: Bench) -> Iterator[Row]:
    rows = 1_000 if bench.quick else 100_000
    yield _row(f"`RunInference` on {rows:,} vectors", program("inference", rows))


def _estimators(bench: Bench) -> Iterator[Row]:
    many = 2_000 if bench.quick else 100_000
    shapes = [(many, 20, "independent"), (many, 100, "correlated"), (many, many // 2, "sparse")]
    for model in ("logistic", "multinomial", "ridge", "lasso"):
        for rows, features, columns in shapes:
            about = f"estimators: {model}, {rows:,} x {features:,} {columns}"
            row = _row(about, program("estimators", model, columns, rows, features, bench.seed))
            row.peers = [peer for peer in [best(row.peers)] if peer]
            yield replace(row, times_better=2)


CASES = [
    Case("passes", "a pass beside a read of memory", _passes, ("dense.parquet",)),
    Case("cores", "one core to two", _cores, ("dense.parquet", "sparse.libsvm")),
    Case("inference", "single vectors through RunInference", _inference),
    Case("estimators", "in memory, beside scikit-learn", _estimators),
]

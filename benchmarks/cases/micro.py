"""Start-up, and the parts that are timed inside a process."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks import processes
from benchmarks.bench import LONG_TIMEOUT, OURS, Bench, program, timed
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


def _start_up(bench: Bench) -> Iterator[Row]:
    def fastest(name: str, *command: object) -> Figure:
        return best(timed(name, command) for _ in range(3)) or Figure(name, None)

    beam = [fastest("importing Beam", sys.executable, "-c", "import apache_beam")]
    files = ["--input", bench.data("small.libsvm"), "--output", bench.scratch / "model.json"]
    yield Row(
        "a 1,000-row file, `train`", fastest("ours", *OURS, "train", *files, "--json"), beam, within=1.5
    )
    yield Row("`train --help`", fastest("ours", *OURS, "train", "--help"), beam, within=0.2)


def _passes(bench: Bench) -> Iterator[Row]:
    path = bench.data("dense.parquet")
    yield replace(_row("a dense gradient pass", program("passes", "memory", path)), within=1.5)
    yield replace(_row("2,000 iterations on 100 rows", program("passes", "tiny")), within=5)


def _cores(bench: Bench) -> Iterator[Row]:
    cores = list(map(str, sorted(os.sched_getaffinity(0))))

    def row(about: str, work: str, data: str) -> Row:
        command = program("passes", work, bench.warm(data))
        two, one = (_figures(["taskset", "-c", ",".join(cores[:count]), *command])[0] for count in (2, 1))
        return Row(f"{about}, two cores", two, [replace(one, name="one core")], unit="ms")

    yield replace(row("a dense pass on DirectRunner", "beam", "dense.parquet"), times_better=1.8)
    yield row("a bare read of the same memory", "read", "dense.parquet")
    yield replace(row("a sparse pass on DirectRunner", "beam", "sparse.libsvm"), times_better=1.8)


def _elements(bench: Bench) -> Iterator[Row]:
    rows = 5_000 if bench.quick else 500_000
    row = _row(f"{rows:,} `LabeledVector`s staged", program("elements", "staging", rows))
    yield replace(row, within=1.5)
    yield _row(f"`RunInference` on {rows // 5:,} vectors", program("elements", "inference", rows // 5))


def _estimators(bench: Bench) -> Iterator[Row]:
    many = 2_000 if bench.quick else 100_000
    shapes = [(1_000, 20, "independent"), (1_000, 100, "correlated"), (many, 20, "independent")]
    shapes += [(many, 100, "correlated"), (many, many // 2, "sparse")]
    for model in ("logistic", "multinomial", "ridge", "lasso"):
        for rows, features, columns in shapes:
            about = f"estimators: {model}, {rows:,} x {features:,} {columns}"
            row = _row(about, program("estimators", model, columns, rows, features, bench.seed))
            row.peers = [peer for peer in [best(row.peers)] if peer]
            yield replace(row, times_better=2 if rows >= 100_000 else 0.8)


CASES = [
    Case("start-up", "a small file and --help, beside importing Beam", _start_up, ("small.libsvm",)),
    Case(
        "passes", "a pass beside a read of memory, and a tiny fit beside NumPy", _passes, ("dense.parquet",)
    ),
    Case("cores", "one core to two", _cores, ("dense.parquet", "sparse.libsvm")),
    Case("elements", "single vectors into blocks, and through RunInference", _elements),
    Case("estimators", "in memory, beside scikit-learn", _estimators),
]

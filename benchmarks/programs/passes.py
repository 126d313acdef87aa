"""The cost of a pass of gradient descent: `memory INPUT`, `local INPUT` or `read INPUT`."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.loading import CORES, load
from benchmarks.programs.timing import fastest, report
from flinkml_opt import DataOptions, GradientDescent, LogisticLoss
from flinkml_opt.data.vectors import chunks_of_arrays


def _descent(iterations: int) -> GradientDescent:
    return GradientDescent(loss_function=LogisticLoss(), iterations=iterations, learning_rate=1e-3)


def in_memory(path: Path) -> None:
    """A pass is the difference between a longer and a shorter fit, on rows in NumPy's usual order."""
    X, y = load(path)
    X = X if sparse.issparse(X) else np.ascontiguousarray(X)
    chunks = chunks_of_arrays(X, y)
    short, long = (fastest(lambda n=n: _descent(n).fit_chunks(chunks, DataOptions()), 2) for n in (1, 16))  # type: ignore[misc]
    report("ours", (long - short) / 15)
    _read(X)


def _read(X: Any) -> None:
    shares = np.array_split(X.data if sparse.issparse(X) else X.ravel("K"), CORES)
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        report("one read of the memory", fastest(lambda: list(pool.map(np.dot, shares, shares)), 10))


def from_files(path: Path) -> None:
    """From the first report of progress to the last, which leaves out start-up and parsing."""
    seen: dict[int, float] = {}

    def note(progress: Any) -> None:
        if progress.passes:
            seen.setdefault(progress.passes, time.perf_counter())

    _descent(100).fit(path, on_progress=note)
    first, last = min(seen), max(seen)
    report("ours", (seen[last] - seen[first]) / (last - first))


if __name__ == "__main__":
    if sys.argv[1] == "read":
        _read(load(Path(sys.argv[2]))[0])
    else:
        {"memory": in_memory, "local": from_files}[sys.argv[1]](Path(sys.argv[2]))

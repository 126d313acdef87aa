"""The cost of a pass of gradient descent: `memory INPUT`, `beam INPUT`, `read INPUT` or `tiny`."""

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
from flinkml_opt import DataOptions, GradientDescent, LabeledVector, LogisticLoss, SquaredLoss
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


def on_beam(path: Path) -> None:
    """From the first report of progress to the last, which leaves out start-up and parsing.

    The first report can come up to a pass late, which flatters the figure by at most 1%.
    """
    seen: dict[int, float] = {}

    def note(progress: Any) -> None:
        if progress.passes:
            seen.setdefault(progress.passes, time.perf_counter())

    _descent(100).fit(path, on_progress=note)
    first, last = min(seen), max(seen)
    report("ours", (seen[last] - seen[first]) / (last - first))


def tiny() -> None:
    random = np.random.default_rng(0)
    X, y = random.standard_normal((100, 10)), random.standard_normal(100)
    points = [LabeledVector(label, row) for label, row in zip(y, X, strict=True)]
    descent = GradientDescent(loss_function=SquaredLoss(), iterations=2000)

    def bare_loop() -> np.ndarray:
        weights, intercept = np.zeros(10), 0.0
        for iteration in range(1, 2001):
            residuals, step = X @ weights + intercept - y, 0.1 / iteration**0.5 / len(y)
            weights -= step * (X.T @ residuals)
            intercept -= step * residuals.sum()
        return weights

    np.testing.assert_allclose(descent.optimize(points).weights, bare_loop())
    report("ours", fastest(lambda: descent.optimize(points), 5))
    report("a bare NumPy loop", fastest(bare_loop, 5))


if __name__ == "__main__":
    if sys.argv[1] == "tiny":
        tiny()
    elif sys.argv[1] == "read":
        _read(load(Path(sys.argv[2]))[0])
    else:
        {"memory": in_memory, "beam": on_beam}[sys.argv[1]](Path(sys.argv[2]))

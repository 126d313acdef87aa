"""Arithmetic on arrays the size of the weights. All workers wait for the step, so it uses every core.

Long arrays go in segments, which do not depend on the number of cores, and so neither does the rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.threads import available_cores, on_all_cores

# Long enough to outweigh handing a segment to a thread.
_SEGMENT_VALUES = 1 << 17


def by_segments(work: Callable[..., Any], *arrays: Any) -> Any:
    """The sum of what `work` returns for the same rows of each array. Numbers are passed on as they are."""
    rows, size = len(arrays[0]), arrays[0].size
    if size < 2 * _SEGMENT_VALUES:
        return work(*arrays)
    step = max(1, _SEGMENT_VALUES * rows // size)

    def run(starts: np.ndarray) -> list[Any]:
        return [work(*(x[start : start + step] if np.ndim(x) else x for x in arrays)) for start in starts]

    shares = np.array_split(np.arange(0, rows, step), available_cores())
    return sum(result for share in on_all_cores(run, shares) for result in share if result is not None)


def dot(left: Floats, right: Floats) -> float:
    return float(by_segments(np.vdot, left, right))


def plus(base: Floats, factor: float, other: Floats, out: Floats | None = None) -> Floats:
    """base + factor * other."""

    def add(base: Floats, other: Floats, out: Floats) -> None:
        if abs(factor) == 1:
            (np.add if factor > 0 else np.subtract)(base, other, out=out)
        else:
            np.add(base, factor * other, out=out)

    out = np.empty(base.shape) if out is None else out
    by_segments(add, base, other, out)
    return out


def scaled(values: Floats, factor: Any, out: Floats | None = None) -> Floats:
    """values * factor, for a number or a factor for each row."""

    def multiply(values: Floats, factor: Any, out: Floats) -> None:
        np.multiply(values, factor, out=out)

    out = np.empty(values.shape) if out is None else out
    by_segments(multiply, values, factor, out)
    return out

"""The cores that this process may use. It imports nothing heavy, since Flink's head start needs it."""

import contextvars
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_all_cores(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`map` on threads, this one among them. NumPy's error state holds in all."""
    futures = [_pool(os.getpid()).submit(contextvars.copy_context().run, function, x) for x in items[1:]]
    try:
        results = list(map(function, items[:1]))
        # What no other thread has begun is done here, so a busy pool holds nobody up.
        taken = [
            function(x) if future.cancel() else future for x, future in zip(items[1:], futures, strict=True)
        ]
        return results + [x.result() if isinstance(x, Future) else x for x in taken]
    finally:
        for future in futures:
            future.cancel()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Starting a thread can take longer than a small fit. A forked process needs threads of its own."""
    return ThreadPoolExecutor(max(available_cores() - 1, 1), "flinkml-opt")

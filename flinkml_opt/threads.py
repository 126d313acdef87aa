"""This process's cores, and work on all of them. It imports nothing heavy: Flink's head start needs it."""

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

# One thread that decompresses keeps about this many busy.
_MOST_STREAM_THREADS = 3
_ITEMS_AHEAD = 8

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


def map_on_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map`, a few items ahead. `Executor.map` would first read all the items."""
    waiting: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(min(available_cores(), _MOST_STREAM_THREADS)) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > _ITEMS_AHEAD:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


class _BlasLimit:
    """The limit is the whole process's, so of fits that overlap the first sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limiter: Any = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limiter = _blas_libraries().limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")  # finding them takes milliseconds


# Blocks are summed in parallel already, and BLAS's own threads would spin against ours.
single_threaded_blas = _BlasLimit().held

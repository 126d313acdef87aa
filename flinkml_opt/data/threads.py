"""Work on a stream's items with several threads, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from flinkml_opt.cores import available_cores

# One thread that decompresses keeps about this many busy.
_MOST_THREADS = 3
_ITEMS_AHEAD = 8

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_on_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map`, a few items ahead. `Executor.map` would first read all the items."""
    waiting: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(min(available_cores(), _MOST_THREADS)) as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > _ITEMS_AHEAD:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)

"""The `local` runner: threads of this process, and no Beam."""

import contextvars
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.sums import Query, add_block, merge_all
from flinkml_opt.run.executor import Executor, Reading, Snapshot, shares_of
from flinkml_opt.run.options import refuse_too_many_workers
from flinkml_opt.run.partitions import StagedInput
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.solvers.base import Method, iterate
from flinkml_opt.threads import available_cores, single_threaded_blas

# Below this many bytes for each thread, handing a pass over costs more than it saves.
_LEAST_BYTES_FOR_A_THREAD = 1 << 20


class LocalExecutor(Executor):
    name = "local"
    in_process = True

    def __init__(self, pool: ThreadPoolExecutor, parallelism: int) -> None:
        self._pool, self._parallelism = pool, parallelism
        self._stopped = threading.Event()

    @classmethod
    @contextmanager
    def open(cls, parallelism: int | None = None) -> Iterator["LocalExecutor"]:
        refuse_too_many_workers(parallelism)
        parallelism = parallelism or available_cores()
        # Solvers test for non-finite values themselves.
        with np.errstate(all="ignore"), ThreadPoolExecutor(max(parallelism - 1, 1), "flinkml-opt") as pool:
            yield cls(pool, parallelism)

    @property
    def parallelism(self) -> int:
        return self._parallelism

    def read(self, workspace: Workspace, splits: Sequence[Any], reading: Reading) -> Any:
        # Workers go on to the end of any earlier split, so that the same input gets the same error.
        failures: dict[float, Exception] = {}

        def read_share(places: list[int]) -> Iterator[Any]:
            for place in places:
                try:
                    for result in reading.visit(reading.context, place, splits[place]):
                        if self._stopped.is_set() or min(list(failures), default=math.inf) < place:
                            return
                        yield result
                except Exception as error:
                    failures[place] = error
                    return

        shares = [share for share in shares_of(splits, self._parallelism) if share]
        results = self._map(lambda places: merge_all(read_share(places)), shares)
        if failures:
            raise failures[min(failures)]
        return reading.finish(reading.context, merge_all(results))

    def advance(self, staged: StagedInput, method: Method, snapshot: Snapshot) -> Snapshot:
        solver = method.solver(staged.dataset.plan.summary)
        states = iterate(solver, snapshot.state, lambda query: self._sum(staged, query, solver.loss_function))
        return Snapshot.of(solver, next(states))

    def sum(self, staged: StagedInput, method: Method, query: Query) -> Any:
        return self._sum(staged, query, method.solver(staged.dataset.plan.summary).loss_function)

    def sum_blocks(self, partitions: Sequence[Iterable[Block]], query: Query, loss: LossFunction) -> Any:
        def sum_partition(blocks: Iterable[Block]) -> Any:
            total = None
            for block in blocks:
                if not self._stopped.is_set():
                    total = add_block(total, block, query, loss)
            return total

        return merge_all(self._map(sum_partition, partitions))

    def _sum(self, staged: StagedInput, query: Query, loss: LossFunction) -> Any:
        workers = min(self._parallelism, staged.dataset.nbytes // _LEAST_BYTES_FOR_A_THREAD + 1)
        return self.sum_blocks(staged.partitions(workers), query, loss)

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """This thread takes the first item. No thread is at work once this has returned or raised."""
        if len(items) < 2:
            return list(map(function, items))
        with single_threaded_blas():
            futures = [self._pool.submit(contextvars.copy_context().run, function, x) for x in items[1:]]
            try:
                return [function(items[0]), *(future.result() for future in futures)]
            except BaseException:
                self._stopped.set()
                wait(futures)
                raise

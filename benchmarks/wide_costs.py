"""What a pass costs for its width, timed in this process on the stages' own code and on real files.

Two cores cannot run many workers at once, so each worker's part runs in turn and is timed alone.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from flinkml_opt import DataOptions, LossSums, WeightVector
from flinkml_opt.data.vectors import chunks_of_arrays
from flinkml_opt.dataflow import merging
from flinkml_opt.dataflow.parcels import Post
from flinkml_opt.objective.sums import add_block
from flinkml_opt.run.planning import make_plan
from flinkml_opt.serialization import Packed
from flinkml_opt.solvers.base import Method

_ROWS, _VALUES_A_ROW, _PASSES = 2000, 40, 10


@dataclass(frozen=True)
class Widths:
    """A solver's mean pass, for each byte of its weights."""

    query_bytes: float
    sums_bytes: float
    # To read the state, advance it, and write it and the next query.
    step_seconds: float


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def widths_of(method: Method, features: int, post: Post) -> Widths:
    random = np.random.default_rng(0)
    X = sparse.random_array((_ROWS, features), density=_VALUES_A_ROW / features, format="csr", rng=random)
    X = X + sparse.csr_array(random.normal(size=(_ROWS, 30))) @ sparse.eye_array(30, features)
    y = np.sign(X @ random.normal(size=features))
    (chunk,) = chunks_of_arrays(X, y)
    plan = make_plan(chunk.profile(), DataOptions(), method, None)
    solver, block = method.solver(plan.summary), plan.encoding.block(chunk)

    def send(state: Any) -> Any:
        return post.send(state), post.send(solver.query(state))

    def step(state: Any, sums: Any) -> Any:
        return send(solver.advance(post.read(state), sums))

    parcels, passes = send(solver.start(None)), list[tuple[int, int, float]]()
    while len(passes) < _PASSES and (query := post.read(parcels[1])) is not None:
        sums = add_block(None, block, query, solver.loss_function)
        sizes = Packed(query).nbytes, Packed(sums).nbytes
        seconds, following = timed(partial(step, parcels[0], sums))
        passes.append((*sizes, seconds + timed(lambda spent=parcels: list(map(post.discard, spent)))[0]))  # type: ignore[misc]
        parcels = following
    return Widths(*map(float, np.mean(passes, axis=0) / (8 * features)))


def time_tree(tree: merging.Tree, features: int, post: Post) -> list[list[float]]:
    """The seconds of each worker's sending, then of each merger in each level, then of the step's merge."""

    def send(worker: int, sums: LossSums) -> list[Any]:
        return list(merging.partials_of(worker, 1, sums, tree, post))

    sums = LossSums(0.0, WeightVector(np.ones(features)), 1.0)
    seconds, sent = zip(*(timed(partial(send, worker, sums)) for worker in range(tree.workers)), strict=True)
    rounds, records = [list(seconds)], [record for records in sent for record in records]
    for left in reversed(range(tree.levels)):
        merged = [timed(partial(merging.merge_group, group, left, post)) for group in _grouped(records)]
        rounds.append([seconds for seconds, _ in merged])
        records = [record for _, record in merged]
    last, total = timed(partial(merging.total_of, _grouped(records)[0], tree.workers, post))
    assert (total.gradient.weights == tree.workers).all()
    for file in post.slice_files(of_all_jobs=True):
        post.discard(file)
    return [*rounds, [last]]


def _grouped(records: list[Any]) -> list[Any]:
    groups = defaultdict(list)
    for key, value in records:
        groups[key].append(value)
    return list(groups.items())

"""The loop over blocks that are in this process's memory."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.sums import Query, add_block, merge_all
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.solvers.base import Solution, Solver
from flinkml_opt.threads import available_cores, on_all_cores, single_threaded_blas


def solve_in_memory(
    solver: Solver[Any], blocks: Sequence[Block], initial_weights: WeightVector | None = None
) -> Solution:
    threads = min(available_cores(), len(blocks))
    shares = [blocks[first::threads] for first in range(threads)]
    # Solvers test for non-finite values themselves.
    with np.errstate(all="ignore"), single_threaded_blas() if threads > 1 else nullcontext():
        state = solver.start(initial_weights)
        while (query := solver.query(state)) is not None:
            add = partial(_sum_blocks, query, solver.loss_function)
            state = solver.advance(
                state, merge_all(on_all_cores(add, shares)) if threads > 1 else add(blocks)
            )
        return solver.solution(state)


def _sum_blocks(query: Query, loss_function: LossFunction, blocks: Sequence[Block]) -> Any:
    total = None
    for block in blocks:
        total = add_block(total, block, query, loss_function)
    return total

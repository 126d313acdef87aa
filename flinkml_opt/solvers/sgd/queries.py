"""The queries of gradient descent: the loss and its gradient over all rows, or over a mini-batch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.moments import Moments
from flinkml_opt.objective.row_keys import row_keys, uniform
from flinkml_opt.objective.sums import LossSums, Query, merge_all, merged
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.serialization import storable

# Enough windows that two batches seldom share many rows, and few enough to find at once.
_STRATA = 32


@storable("batch")
@dataclass(frozen=True, slots=True)
class Batch:
    """The rows whose keys fall in one random window of each stratum of [0, 1).

    Each row is in it with probability `fraction`. With the keys sorted, finding the rows costs in
    proportion to their number, where a draw for each row would cost in proportion to all rows.
    """

    seed: int
    iteration: int
    fraction: float

    def rows_of(self, block: Block) -> np.ndarray:
        if (sorted_keys := block.memo.get(("sorted keys", self.seed))) is None:
            keys = row_keys(block, self.seed)
            order = np.argsort(keys)
            sorted_keys = block.memo["sorted keys", self.seed] = keys[order], order
        keys, order = sorted_keys
        strata = np.arange(_STRATA)
        start = uniform((strata + self.iteration * _STRATA).astype(np.uint64), ~self.seed)
        end = start + self.fraction
        # A window that passes the end of its stratum goes on from the stratum's start.
        edges = np.array([start, np.zeros(_STRATA), np.minimum(end, 1.0), np.maximum(end - 1.0, 0.0)])
        first, last = np.searchsorted(keys, ((edges + strata) / _STRATA).reshape(2, -1))
        counts = last - first
        positions = np.arange(counts.sum()) + np.repeat(last - np.cumsum(counts), counts)
        rows: np.ndarray = np.sort(order[positions])
        return rows


@storable("descent-sums")
@dataclass(slots=True)
class DescentSums:
    whole: LossSums | None
    batch: LossSums | None = None
    moments: Moments | None = None

    def merge(self, other: Self) -> Self:
        self.whole = merged(self.whole, other.whole)
        self.batch = merged(self.batch, other.batch)
        self.moments = merged(self.moments, other.moments)
        return self


@storable("descent-query")
@dataclass(slots=True)
class DescentQuery(Query):
    weights: WeightVector
    whole: bool = True
    batch: Batch | None = None
    moments: bool = False

    def sums(self, block: Block, loss_function: LossFunction) -> DescentSums:
        sums = DescentSums(self._loss(block, loss_function) if self.whole else None)
        if self.batch and len(rows := self.batch.rows_of(block)):
            sums.batch = self._loss(block.take(rows), loss_function)
        if self.moments:
            sums.moments = Moments.of(block)
        return sums

    def _loss(self, block: Block, loss_function: LossFunction) -> Any:
        return merge_all([loss_function.loss_gradient(tile, self.weights) for tile in block.tiles()])

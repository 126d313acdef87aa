"""The pass that brings an even share of the rows to the solver, and reads no others."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flinkml_opt.objective.blocks import Block, joined_features, joined_weights
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.sums import Query
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable

# Neighbours share lines of the processor's cache, and pages of a mapped file.
_RUN_ROWS = 64


@storable("sampled-rows")
@dataclass
class SampledRows:
    # Features, labels and row weights from each block.
    parts: list[tuple[Matrix, Floats, Floats | None]]

    def merge(self, other: Self) -> Self:
        self.parts += other.parts
        return self

    def block(self) -> Block:
        features, labels, weights = zip(*self.parts, strict=True)
        rows = list(map(len, labels))
        return Block(joined_features(features), np.concatenate(labels), joined_weights(weights, rows))


@storable("row-sample")
@dataclass(frozen=True)
class RowSample(Query):
    """One run of rows in every `period`."""

    period: int

    def sums(self, block: Block, loss_function: LossFunction) -> SampledRows:
        # A start of its own for each block, or blocks shorter than a period would give too many rows.
        stride = self.period * _RUN_ROWS
        shift = int(uniform(np.array([block.first_row or 0], np.uint64), 0)[0] * stride)
        rows = np.add.outer(np.arange(shift - stride, block.rows, stride), np.arange(_RUN_ROWS)).ravel()
        taken = block.take(rows[(rows >= 0) & (rows < block.rows)])
        return SampledRows([(taken.features, taken.labels, taken.row_weights)])

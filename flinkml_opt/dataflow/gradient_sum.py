"""The combiner of every pass."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
import numpy as np

from flinkml_opt.data.vectors import chunk_of_vectors
from flinkml_opt.errors import InputError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction, as_loss_function, linear_partial_loss
from flinkml_opt.objective.losses import PartialLossFunction
from flinkml_opt.objective.sums import LossSums, Query, add_block, merge_all
from flinkml_opt.objective.vectors import LabeledVector, WeightVector
from flinkml_opt.solvers.sgd.queries import DescentQuery

_WAITING_ROWS = 1024


@dataclass
class _Accumulator:
    total: Any = None
    # Single rows wait until there are enough to sum as a block.
    waiting: list[LabeledVector] = field(default_factory=list)


class GradientSum(beam.CombineFn):
    """Sums the loss and its gradient over `LabeledVector`s or `Block`s, at the weights of a side input.

        points | beam.CombineGlobally(GradientSum(SquaredLoss()), AsSingleton(weights)).without_defaults()

    yields `.loss`, `.gradient` and `.count`. A combiner sees only some rows, so it cannot tell which
    class is positive: labels must be -1 and +1, or 0 to k - 1 for weights of shape (k, d).

    A solver's side input is a `Query`: the weights, and what else to sum at them.
    """

    def __init__(self, loss_function: LossFunction | PartialLossFunction) -> None:
        super().__init__()
        self._loss_function = as_loss_function(loss_function)

    def create_accumulator(self, weights: WeightVector | Query) -> _Accumulator:
        return _Accumulator()

    def add_input(
        self, accumulator: _Accumulator, rows: LabeledVector | Block, weights: WeightVector | Query
    ) -> _Accumulator:
        if isinstance(rows, Block):
            query = weights if isinstance(weights, Query) else DescentQuery(weights)
            accumulator.total = add_block(accumulator.total, rows, query, self._loss_function)
            return accumulator
        accumulator.waiting.append(rows)
        return accumulator if len(accumulator.waiting) < _WAITING_ROWS else self.compact(accumulator, weights)

    def compact(self, accumulator: _Accumulator, weights: Any) -> _Accumulator:
        points, accumulator.waiting = accumulator.waiting, []
        return (
            self.add_input(accumulator, self._block_of(points, weights), weights) if points else accumulator
        )

    def merge_accumulators(self, accumulators: Iterable[_Accumulator], weights: Any) -> _Accumulator:
        remaining = iter(accumulators)
        merged = next(remaining, None) or _Accumulator()
        for other in remaining:
            # Only the first accumulator may be changed, now or by a later merge.
            total = copy.deepcopy(other.total) if merged.total is None else other.total
            merged.total = merge_all((merged.total, total))
            merged.waiting += other.waiting
        return merged

    def extract_output(self, accumulator: _Accumulator, weights: WeightVector | Query) -> Any:
        total = self.compact(accumulator, weights).total
        if isinstance(weights, Query):
            return total
        return total.whole if total else LossSums(0.0, WeightVector(np.zeros_like(weights.weights)), 0.0)

    def _block_of(self, points: list[LabeledVector], weights: WeightVector) -> Block:
        chunk = chunk_of_vectors(points)
        assert chunk.targets is not None
        labels, width = chunk.targets.raw(), weights.weights.shape[-1]
        if linear_partial_loss(self._loss_function) and chunk.matrix.shape[1] != width:
            raise InputError(f"the vectors have {chunk.matrix.shape[1]} values, and the weights {width}")
        if labels.dtype.kind not in "biuf":
            raise InputError(f"GradientSum needs numbers as labels, and one is {points[0].label!r}")
        allowed = range(len(weights.weights)) if weights.weights.ndim == 2 else (-1, 1)
        if self._loss_function.task == "classification" and not (known := np.isin(labels, allowed)).all():
            raise InputError(
                f"GradientSum needs the labels {list(allowed)}, and one is "
                f"{labels[~known][0]:g}. GradientDescent and Trainer take any labels"
            )
        return Block(chunk.matrix, labels.astype(np.float64), chunk.targets.weights)

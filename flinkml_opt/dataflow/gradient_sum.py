"""The combiner of every pass, and its side input."""

import copy
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.metrics import Metrics

from flinkml_opt.data.vectors import chunk_of_vectors
from flinkml_opt.dataflow.job import Job, Payload, received
from flinkml_opt.errors import InputError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction, as_loss_function, linear_partial_loss
from flinkml_opt.objective.losses import PartialLossFunction
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.sums import LossSums, Query, add_block, merge_all
from flinkml_opt.objective.vectors import LabeledVector, WeightVector
from flinkml_opt.run.partitions import Partition
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.base import Method, Progress
from flinkml_opt.solvers.sgd.queries import DescentQuery

_WAITING_ROWS = 1024
_ROWS = Metrics.counter("flinkml_opt", "rows")


@storable("iteration")
@dataclass(frozen=True)
class Iteration:
    """What one stage hands to the next, as its side input."""

    summary: DataSummary
    # The rows that each pass must see, no more and no fewer.
    rows: int
    progress: Progress
    # The solver's, for the step alone.
    state: Payload
    # The weights, and what to sum at them. None once the solver has stopped, and later stages do no work.
    query: Payload | None


@dataclass
class PartialSums:
    rows: int = 0
    # The first partition among the rows. Merging in this order makes the rounding the same in every run.
    first: int = 0
    # None while there are no rows, and a `Payload` on the way to another worker.
    sums: Any = None
    # Single rows wait until there are enough to sum as a block.
    waiting: list[LabeledVector] = field(default_factory=list)
    iteration: Iteration | None = None


class _PartialSumsCoder(beam.coders.Coder):
    def encode(self, value: PartialSums) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: PartialSums) -> int:
        # Beam would otherwise encode each pass's total for a metric, though it goes straight to the step.
        return len(value.sums) if isinstance(value.sums, Payload) else 0


beam.coders.registry.register_coder(PartialSums, _PartialSumsCoder)
Weights = WeightVector | Iteration


class GradientSum(beam.CombineFn):
    """Sums the loss and its gradient over `LabeledVector`s or `Block`s, at the weights of a side input.

        points | beam.CombineGlobally(GradientSum(SquaredLoss()), AsSingleton(weights)).without_defaults()

    yields `.loss`, `.gradient` and `.count`. A combiner sees only some rows, so it cannot tell which
    class is positive: labels must be -1 and +1, or 0 to k - 1 for weights of shape (k, d).

    In a fit it is given the `Method` and its `Job`. Its elements are then partitions, blocks or the partial
    sums of other workers, its side input is an `Iteration`, and it yields `PartialSums`.
    """

    def __init__(self, loss_function: LossFunction | PartialLossFunction | Method, job: Job = Job()) -> None:  # noqa: B008
        super().__init__()
        self._loss = loss_function if isinstance(loss_function, Method) else as_loss_function(loss_function)
        self._job = job

    def create_accumulator(self, weights: Weights | None = None) -> PartialSums:
        return PartialSums()

    def add_input(self, accumulator: PartialSums, rows: Any, weights: Weights | None = None) -> PartialSums:
        if isinstance(rows, PartialSums):
            return self.merge_accumulators([accumulator, rows])
        if not isinstance(rows, Block | Partition):
            accumulator.waiting.append(rows)
            return (
                self.compact(accumulator, weights)
                if len(accumulator.waiting) >= _WAITING_ROWS
                else accumulator
            )
        if isinstance(weights, Iteration) and weights.query is None:
            return accumulator
        if isinstance(rows, Partition) and not accumulator.rows:
            accumulator.first = rows.number
        with self._job.working():
            query, loss_function = self._query(weights)
            for block in [rows] if isinstance(rows, Block) else rows:
                self._job.stop_if_abandoned()
                accumulator.sums = add_block(opened(accumulator.sums), block, query, loss_function)
                accumulator.rows += block.rows
                _ROWS.inc(block.rows)
        return accumulator

    def compact(self, accumulator: PartialSums, weights: Weights | None = None) -> PartialSums:
        """Beam calls this before it sends an accumulator on."""
        points, accumulator.waiting = accumulator.waiting, []
        if points:
            assert isinstance(weights, WeightVector)
            self.add_input(accumulator, self._block_of(points, weights), weights)
        if isinstance(self._loss, Method) and not isinstance(accumulator.sums, Payload | None):
            with self._job.working():
                accumulator.sums = self._job.send(accumulator.sums)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[PartialSums], weights: Any = None) -> PartialSums:
        merged, *others = list(accumulators) or [PartialSums()]
        parts = sorted((part for part in (merged, *others) if part.rows), key=lambda part: part.first)
        # Only the first accumulator may be changed, now or by a later merge.
        sums = [part.sums if part is merged else copy.deepcopy(part.sums) for part in parts]
        with self._job.working():
            merged.sums = sums[0] if len(sums) == 1 else merge_all(map(opened, sums))
        merged.first = parts[0].first if parts else 0
        for other in others:
            merged.rows += other.rows
            merged.waiting += other.waiting
            merged.iteration = merged.iteration or other.iteration
        return merged

    def extract_output(self, accumulator: PartialSums, weights: Weights | None = None) -> Any:
        if isinstance(weights, WeightVector):
            sums = self.compact(accumulator, weights).sums
            return sums.whole if sums else LossSums(0.0, WeightVector(np.zeros_like(weights.weights)), 0.0)
        # The step needs no side input of its own then, and so every runner can fuse it with the merge.
        accumulator.iteration = accumulator.iteration or (weights and replace(weights, query=None))
        return accumulator

    def _query(self, weights: Weights | None) -> tuple[Query, LossFunction]:
        if isinstance(self._loss, Method):
            assert isinstance(weights, Iteration) and weights.query is not None
            return received(weights.query), self._loss.solver(weights.summary).loss_function
        assert isinstance(weights, WeightVector)
        return DescentQuery(weights), self._loss

    def _block_of(self, points: list[LabeledVector], weights: WeightVector) -> Block:
        chunk = chunk_of_vectors(points)
        assert chunk.targets is not None and isinstance(self._loss, LossFunction)
        labels, width = chunk.targets.raw(), weights.weights.shape[-1]
        if linear_partial_loss(self._loss) and chunk.matrix.shape[1] != width:
            raise InputError(f"the vectors have {chunk.matrix.shape[1]} values, and the weights {width}")
        if labels.dtype.kind not in "biuf":
            raise InputError(f"GradientSum needs numbers as labels, and one is {points[0].label!r}")
        allowed = range(len(weights.weights)) if weights.weights.ndim == 2 else (-1, 1)
        if self._loss.task == "classification" and not (known := np.isin(labels, allowed)).all():
            raise InputError(
                f"GradientSum needs the labels {list(allowed)}, and one is "
                f"{labels[~known][0]:g}. GradientDescent and Trainer take any labels"
            )
        return Block(chunk.matrix, labels.astype(np.float64), chunk.targets.weights)


def opened(sums: Any) -> Any:
    return received(sums, writable=True) if isinstance(sums, Payload) else sums

"""What the solver asks of the rows: a sample of them once, and then sums at a point."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from flinkml_opt.objective.blocks import Block, joined_features, joined_weights
from flinkml_opt.objective.loss_functions import LossFunction, linear_partial_loss
from flinkml_opt.objective.losses import Multinomial, PartialLossFunction, class_signs
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.sums import Query, merge_all
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.additive.designs import Design, Rows, Source

# A tile's codes and scores stay in the processor's cache.
_TILE_ROWS = 1 << 15
# Where a loss is straight, a row keeps this share of the curvature that would bound it from above.
_LEAST_CURVATURE = 0.1


@dataclass
class Slopes:
    """The loss of some rows, and its first two derivatives by each score, all times the row's weight."""

    loss: float
    gradient: Floats
    curvature: Floats
    # Only for the multinomial loss, whose outputs are coupled.
    probabilities: Floats | None
    weights: Floats | None

    @classmethod
    def of(cls, loss: PartialLossFunction, scores: Floats, block: Block) -> Self:
        labels, weights, probabilities = block.labels, block.row_weights, None
        if len(scores) > 1 and isinstance(many := loss.for_many_classes(), Multinomial):
            losses, by_row = many.loss_and_derivative(scores.T, labels)
            gradient = np.ascontiguousarray(by_row.T)
            probabilities = gradient + (labels == np.arange(len(scores))[:, None])
            curvature = np.abs(gradient) * (1.0 - np.abs(gradient))
        else:
            p, y = scores.ravel(), labels if len(scores) == 1 else class_signs(labels, len(scores)).T.ravel()
            first, second = loss.derivative(p, y), loss.curvature(p, y)
            if loss.traits.robust:
                second = np.maximum(second, _LEAST_CURVATURE * np.abs(first) / (np.abs(p - y) + 1e-300))
            losses, gradient, curvature = (x.reshape(scores.shape) for x in (loss.loss(p, y), first, second))
        if weights is not None:
            losses, gradient, curvature = losses * weights, gradient * weights, curvature * weights
        return cls(float(losses.sum()), gradient, curvature, probabilities, weights)

    def bent(self, moves: Floats) -> Floats:
        """How the gradient changes when the scores move."""
        if self.probabilities is None:
            return self.curvature * moves
        change = self.probabilities * (moves - (self.probabilities * moves).sum(axis=0))
        return np.asarray(change if self.weights is None else change * self.weights)


@storable("effect-sums")
@dataclass
class EffectSums:
    """With g and h a row's weighted derivatives."""

    # Of the loss, the weights, g^2, and h times the weight.
    totals: Floats
    # X' g, and `Design.curvature` of h. The first of each is the intercept's.
    gradients: list[Floats]
    curvatures: list[Floats]

    @classmethod
    def of(cls, slopes: Slopes, designs: Sequence[Design], with_curvature: bool) -> Self:
        g, h, weights = slopes.gradient, slopes.curvature, slopes.weights
        weight, noise = (g.shape[1], h.sum()) if weights is None else (weights.sum(), (h @ weights).sum())
        return cls(
            np.array([slopes.loss, weight, np.vdot(g, g), noise]),
            [g.sum(axis=1), *(design.totals(g) for design in designs)],
            [h.sum(axis=1), *(design.curvature(h) for design in designs if with_curvature)],
        )

    def merge(self, other: Self) -> Self:
        self.totals = self.totals + other.totals
        self.gradients = list(map(np.add, self.gradients, other.gradients))
        self.curvatures = list(map(np.add, self.curvatures, other.curvatures))
        return self

    @property
    def loss(self) -> float:
        return float(self.totals[0])

    @property
    def weight(self) -> float:
        return float(self.totals[1])


@storable("effect-query")
@dataclass(frozen=True)
class EffectQuery(Query):
    sources: list[Source]
    # For each source. None stands for zeros.
    weights: list[Floats | None]
    intercepts: Floats
    # For a loss that follows it.
    residual_spread: float | None
    with_curvature: bool = True

    def sums(self, block: Block, loss_function: LossFunction) -> EffectSums:
        loss = self.loss(loss_function)
        # Each tile pays for all the weights, so wide effects take longer tiles.
        step = max(_TILE_ROWS, 4 * max((w.shape[1] for w in self.weights if w is not None), default=0))
        tiles = (block.take(slice(start, start + step)) for start in range(0, block.rows, step))
        total: EffectSums = merge_all(self._tile_sums(tile, loss) for tile in tiles)
        return total

    def loss(self, loss_function: LossFunction) -> PartialLossFunction:
        loss = linear_partial_loss(loss_function)
        assert loss is not None
        return loss.for_residuals(self.residual_spread) if self.residual_spread else loss

    def designs(self, block: Block) -> list[Design]:
        rows = Rows(block)
        return [source.on(rows) for source in self.sources]

    def scores(self, designs: Sequence[Design], rows: int) -> Floats:
        scores = np.repeat(self.intercepts[:, None], rows, axis=1)
        for design, weights in zip(designs, self.weights, strict=True):
            if weights is not None:
                scores += design.times(weights)
        return scores

    def _tile_sums(self, tile: Block, loss: PartialLossFunction) -> EffectSums:
        designs = self.designs(tile)
        slopes = Slopes.of(loss, self.scores(designs, tile.rows), tile)
        return EffectSums.of(slopes, designs, self.with_curvature)


@storable("coded-sample")
@dataclass(frozen=True)
class Sample:
    keys: Floats
    features: Matrix
    codes: list[np.ndarray]
    labels: Floats
    weights: Floats | None

    def block(self) -> Block:
        return Block(self.features, self.labels, self.weights, codes=self.codes)


@storable("coded-samples")
@dataclass
class Samples:
    # Nothing writes into them.
    parts: list[Sample]

    def merge(self, other: Self) -> Self:
        self.parts = self.parts + other.parts
        return self

    def joined(self) -> Sample:
        """In the order of the keys, which no cut of the input changes."""
        parts = self.parts
        keys = np.concatenate([part.keys for part in parts])
        order = np.argsort(keys)
        weights = joined_weights([part.weights for part in parts], [len(part.keys) for part in parts])
        return Sample(
            keys[order],
            joined_features([part.features for part in parts])[order],
            [np.concatenate(column)[order] for column in zip(*(part.codes for part in parts), strict=True)],
            np.concatenate([part.labels for part in parts])[order],
            None if weights is None else weights[order],
        )


@storable("sample-query")
@dataclass(frozen=True)
class SampleQuery(Query):
    rate: float
    seed: int

    def sums(self, block: Block, loss_function: LossFunction) -> Samples:
        # Rows with no place count from their block's start. Keys from content would take equal rows together.
        first = block.rows if block.first_row is None else block.first_row
        keys = uniform(np.arange(first, first + block.rows, dtype=np.uint64), self.seed)
        is_taken = keys < self.rate
        if block.row_weights is not None:
            is_taken &= block.row_weights > 0
        rows = np.flatnonzero(is_taken)
        taken = block.take(rows)
        return Samples(
            [Sample(keys[rows], taken.features, list(taken.codes), taken.labels, taken.row_weights)]
        )

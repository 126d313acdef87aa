"""The pass that `Trainer` asks for: the loss and its derivatives at one point for each of many descents."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from flinkml_opt.objective.blocks import Block, times, transposed_times
from flinkml_opt.objective.loss_functions import LossFunction, linear_partial_loss
from flinkml_opt.objective.losses import PartialLossFunction, class_signs
from flinkml_opt.objective.sums import Query, merge_all, merged
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.columns import ColumnStatistics, StatisticsRequest
from flinkml_opt.solvers.newton.curvature import Diagonal, GramRequest, grams_of
from flinkml_opt.solvers.newton.folds import Folds, GroupSizes
from flinkml_opt.solvers.newton.residuals import histogram_of
from flinkml_opt.solvers.newton.row_terms import (
    RowTerms,
    Screening,
    Smoothing,
    plain_terms,
    screened,
    smoothed_terms,
    stretched_hinge,
)

# Points share a sweep of a block until their rows' curvatures come to this many.
BATCH_VALUES = 1 << 22
# Below this many vectors, a product for each is quicker than one for all.
_FEWEST_STACKED = 4
# In a column whose rows all have less than this share of the greatest curvature, a step is only rounding.
_FLAT = 1e-28


@storable("evaluation-point")
@dataclass(frozen=True)
class EvaluationPoint:
    # Shape (features + 1, outputs), in the input's units. The last row holds the intercepts.
    point: Floats
    # The fold to score and not fit.
    fold: int | None = None
    # The class to tell from the rest.
    target: int | None = None
    smoothing: Smoothing | None = None
    # Each row's curvature is raised by this much of its slope, which shortens steps where the loss is flat.
    damping: float = 0.0
    diagonal: bool = False
    gram: GramRequest | None = None
    screening: Screening | None = None
    # A flat row of a piecewise quadratic loss gets the curvature that a logarithmic barrier of this weight
    # has at the row's distance from curving. The step then sees the rows that it is about to run into.
    barrier: float = 0.0
    # The intercepts of a cold start, whose loss a warm start must beat.
    baseline: Floats | None = None

    @property
    def takes_whole_hessian(self) -> bool:
        return self.gram is not None and self.gram.is_whole


@storable("point-sums")
@dataclass
class PointSums:
    """The sums at an evaluation point, with the names of `RowTerms`."""

    weight: float = 0.0
    loss: float = 0.0
    # For hinge, a sum for each of `STRETCHES`.
    exact: Any = 0.0
    minorant: float = 0.0
    # A sum for each output.
    curvature: Any = 0.0
    curvature_by_lever: float = 0.0
    baseline_loss: float = 0.0
    held_out_weight: float = 0.0
    held_out_loss: float = 0.0
    residual_histogram: Any = 0.0
    intercept_gradient: Any = 0.0
    worst_loss: float = 0.0
    # Of the curved rows of a piecewise quadratic loss.
    least_radius: float = math.inf
    gradient: Floats | None = None
    diagonal: Diagonal | None = None
    grams: list[Any] = field(default_factory=list)

    def merge(self, other: Self) -> Self:
        for name in _ADDED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.worst_loss = max(self.worst_loss, other.worst_loss)
        self.least_radius = min(self.least_radius, other.least_radius)
        if other.gradient is None:
            return self
        if self.gradient is None:
            # Only held-out rows so far. Copies, because later merges write into these.
            self.gradient, self.diagonal, self.grams = deepcopy((other.gradient, other.diagonal, other.grams))
            return self
        self.gradient += other.gradient
        self.diagonal = merged(self.diagonal, other.diagonal)
        self.grams = [own.merge(theirs) for own, theirs in zip(self.grams, other.grams, strict=True)]
        return self


_ADDED = (
    *("weight", "loss", "exact", "minorant", "curvature", "curvature_by_lever", "baseline_loss"),
    *("held_out_weight", "held_out_loss", "residual_histogram", "intercept_gradient"),
)


@storable("evaluation-sums")
@dataclass
class EvaluationSums:
    points: list[PointSums]
    statistics: ColumnStatistics | None = None
    groups: GroupSizes | None = None

    def merge(self, other: Self) -> Self:
        for own, theirs in zip(self.points, other.points, strict=True):
            own.merge(theirs)
        self.statistics = merged(self.statistics, other.statistics)
        self.groups = merged(self.groups, other.groups)
        return self


@storable("evaluation")
@dataclass(frozen=True)
class Evaluation(Query):
    points: list[EvaluationPoint]
    statistics: StatisticsRequest | None = None
    folds: Folds | None = None
    # For a loss that follows the residuals: their spread so far and, while they are watched, the labels'.
    residual_spread: float | None = None
    label_spread: float | None = None
    most_held_out_loss: float = math.inf

    sees_held_out = True

    def sums(self, block: Block, loss_function: LossFunction) -> EvaluationSums:
        loss = linear_partial_loss(loss_function)
        assert loss is not None
        loss = loss.for_residuals(self.residual_spread) if self.residual_spread else loss
        predictions = block.rows * self.points[0].point.shape[1]
        if predictions > 2 * BATCH_VALUES and block.rows > 1:
            whole: EvaluationSums = merge_all(self.sums(half, loss_function) for half in _halves(block))
            return whole
        batch, sums = max(1, BATCH_VALUES // predictions), EvaluationSums([])
        for start in range(0, len(self.points), batch):
            sums.points += self._sweep(block, loss, self.points[start : start + batch])
        if self.statistics and not block.held_out:
            sums.statistics = ColumnStatistics.of(block, self.statistics)
            sums.groups = GroupSizes.of(block) if self.folds else None
        return sums

    def _sweep(
        self, block: Block, loss: PartialLossFunction, points: list[EvaluationPoint]
    ) -> list[PointSums]:
        tallies = [_Tally(at, loss, self) for at in points]
        if len(tallies) == 1 and not block.is_dense:
            tallies[0].remember_anchored(block)
        factors = [point[:-1] for tally in tallies for point in tally.points]
        folds = self.folds.of_rows(block) if self.folds and not block.held_out else None
        start = 0
        for tile in block.tiles():
            tile_folds = None if folds is None else folds[start : start + tile.rows]
            start += tile.rows
            products = iter(_products(times, tile.features, factors))
            slopes = [
                tally.add(tile, tile_folds, [next(products) + point[-1] for point in tally.points])
                for tally in tallies
            ]
            if not block.held_out:
                gradients = _products(transposed_times, tile.features, slopes)
                for tally, gradient in zip(tallies, gradients, strict=True):
                    tally.add_gradient(gradient)
        return [tally.finish(block) for tally in tallies]


class _Tally:
    """One evaluation point's sums over one block, taken tile by tile."""

    def __init__(self, at: EvaluationPoint, loss: PartialLossFunction, query: Evaluation) -> None:
        self._at, self._loss, self._query, self._sums = at, loss, query, PointSums()
        anchor = at.smoothing.anchor if at.smoothing else None
        self.points = [at.point] if anchor is None else [at.point, anchor]
        self._anchored: Floats | float = 0.0
        self._curvatures: list[Floats] = []
        self._chances: list[Floats] = []
        self._weights: list[Floats] = []

    def remember_anchored(self, tile: Block) -> None:
        """An anchor lasts for several passes, so a block that is one tile keeps its predictions."""
        if len(self.points) > 1:
            anchor = self.points.pop()
            # Each round and each lambda has an anchor of another length.
            mark = self._at.target, self._at.fold, float(np.vdot(anchor, anchor))
            known = tile.memo.get("anchored")
            if known is None or known[0] != mark:
                known = tile.memo["anchored"] = mark, (times(tile.features, anchor[:-1]) + anchor[-1])[:, 0]
            self._anchored = known[1]

    def add(self, tile: Block, folds: np.ndarray | None, predictions: list[Floats]) -> Floats:
        """Returns the rows' weighted slopes."""
        at, loss, sums, weights, p = self._at, self._loss, self._sums, tile.row_weights, predictions[0]
        y = tile.labels if at.target is None else np.where(tile.labels == at.target, 1.0, -1.0)
        if at.smoothing:
            anchored = predictions[1][:, 0] if len(predictions) > 1 else self._anchored
            terms = smoothed_terms(loss, p[:, 0], y, at.smoothing, anchored)
        else:
            terms = plain_terms(loss, p, y)
        exact = terms.loss if terms.exact is None else terms.exact
        if tile.held_out:
            sums.held_out_weight += tile.total_weight
            sums.held_out_loss += _total(np.fmin(exact, self._query.most_held_out_loss), weights)
            return terms.slope
        if folds is not None and at.fold is not None:
            held_weights = (folds == at.fold) * (1.0 if weights is None else weights)
            sums.held_out_weight += float(held_weights.sum())
            sums.held_out_loss += _total(np.fmin(exact, self._query.most_held_out_loss), held_weights)
            weights = (1.0 if weights is None else weights) - held_weights
        if at.screening:
            terms = screened(terms, loss, p, y, weights, at.screening)
        elif loss.traits.piecewise_quadratic:
            curved = _weighted(terms.curvature[:, 0], weights) > 0
            radius = loss.curvature_radius(p[curved, 0], y[curved]).min(initial=math.inf)
            sums.least_radius = min(sums.least_radius, float(radius))
        if at.baseline is not None:
            sums.baseline_loss += _total(_constant_losses(loss, at.baseline, y), weights)
        if self._query.label_spread:
            sums.residual_histogram += histogram_of(y - p[:, 0], weights, self._query.label_spread)
        sums.weight += tile.rows if weights is None else float(weights.sum())
        smoothed = _total(terms.loss, weights)
        sums.loss += smoothed
        sums.minorant += smoothed if terms.minorant is None else _total(terms.minorant, weights)
        if terms.exact is None:
            sums.exact += smoothed
        else:
            sums.exact += (stretched_hinge if loss.traits.hinge else _total)(exact, weights)
        if exact.max() > sums.worst_loss:
            sums.worst_loss = max(sums.worst_loss, float(_weighted(exact, weights, np.sign).max()))
        self._add_curvature(tile, terms, weights, p, y)
        slopes = _weighted(terms.slope, weights)
        sums.intercept_gradient += slopes.sum(axis=0)
        return slopes

    def add_gradient(self, gradient: Floats) -> None:
        if self._sums.gradient is None:
            self._sums.gradient = gradient
        else:
            self._sums.gradient += gradient

    def finish(self, block: Block) -> PointSums:
        if self._at.gram and self._curvatures:
            coupling = (
                (np.concatenate(self._chances), np.concatenate(self._weights)) if self._chances else None
            )
            self._sums.grams = grams_of(block, self._at.gram, np.concatenate(self._curvatures), coupling)
        return self._sums

    def _add_curvature(
        self, tile: Block, terms: RowTerms, weights: Floats | None, p: Floats, y: Floats
    ) -> None:
        at, sums = self._at, self._sums
        curvature = _weighted(terms.curvature, weights)
        sums.curvature += curvature.sum(axis=0)
        if terms.lever is not None:
            sums.curvature_by_lever += _total(terms.lever, curvature[:, 0])
        if at.damping:
            curvature = curvature + at.damping * _weighted(np.abs(terms.slope), weights)
            curvature[curvature < _FLAT * curvature.max()] = 0.0
        if at.barrier:
            barriers = at.barrier / self._loss.curvature_radius(p[:, 0], y) ** 2
            curvature = np.maximum(
                curvature, np.minimum(barriers, 1.0 if weights is None else weights)[:, None]
            )
        if at.diagonal:
            sums.diagonal = merge_all([sums.diagonal, Diagonal.of(tile.features, curvature)])
        if at.gram:
            self._curvatures.append(curvature)
            if at.gram.coupled and curvature.shape[1] > 1:
                self._chances.append(terms.slope + (class_signs(tile.labels, curvature.shape[1]) > 0))
                self._weights.append(np.ones((tile.rows, 1)) if weights is None else weights[:, None])


def _constant_losses(loss: PartialLossFunction, intercepts: Floats, y: Floats) -> Floats:
    if len(intercepts) > 1:
        return np.asarray(np.logaddexp.reduce(intercepts) - intercepts[y.astype(np.intp)])
    return loss.loss(np.full(len(y), intercepts[0]), y)


def _halves(block: Block) -> Iterator[Block]:
    """For so many classes that the predictions of a whole block would outweigh its features."""
    for rows in (slice(0, block.rows // 2), slice(block.rows // 2, None)):
        half = block.take(rows)
        half.first_row = None if block.first_row is None else block.first_row + rows.start
        yield half


def _total(values: Floats, weights: Floats | None) -> float:
    total = float(values.sum() if weights is None else values @ weights)
    return total if math.isfinite(total) else float(_weighted(values, weights).sum())


def _weighted(values: Floats, weights: Floats | None, power: Any = np.asarray) -> Floats:
    if weights is None:
        return values
    weighted: Floats = (values.T * power(weights)).T
    if not np.isfinite(weighted.sum()):
        weighted[weights == 0] = 0.0  # a row that does not count may overflow
    return weighted


def _products(product: Callable[[Matrix, Floats], Floats], X: Matrix, factors: list[Floats]) -> list[Floats]:
    """The product of X with each factor."""
    outputs = factors[0].shape[1]
    if not isinstance(X, np.ndarray) or len(factors) == 1 or len(factors) * outputs < _FEWEST_STACKED:
        return [product(X, factor) for factor in factors]
    stacked = product(X, np.concatenate([factor.T for factor in factors]).T)
    return [stacked[:, start : start + outputs] for start in range(0, stacked.shape[1], outputs)]

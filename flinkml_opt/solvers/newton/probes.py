"""The pass that `Trainer` asks for: the loss and its derivatives at one point for each of many fits."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction, linear_partial_loss
from flinkml_opt.objective.losses import HingeLoss, PartialLossFunction, class_signs
from flinkml_opt.objective.products import times, transposed_times
from flinkml_opt.objective.row_keys import row_keys
from flinkml_opt.objective.sums import Query, merge_all
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.curvature import Diagonal, Gram, GramRequest, grams_of
from flinkml_opt.solvers.newton.row_terms import (
    RowTerms,
    Smoothing,
    plain_terms,
    smoothed_terms,
    stretched_hinge,
)
from flinkml_opt.solvers.newton.survey import Survey, SurveyRequest

# Probes share a sweep of a block until their rows' curvatures come to this many.
_BATCH_VALUES = 1 << 22
# Below this many vectors, a product for each is quicker than one for all.
_FEWEST_STACKED = 4


@storable("probe")
@dataclass(frozen=True)
class Probe:
    # Shape (features + 1, outputs), in the input's units. The last row holds the intercepts.
    point: Floats
    # The fold to score and not fit.
    fold: int | None = None
    # The class to tell from the rest.
    target: int | None = None
    smoothing: Smoothing | None = None
    # Each row's curvature is raised by this much of its slope, which shortens steps where the loss is flat.
    lift: float = 0.0
    diagonal: bool = False
    gram: GramRequest | None = None

    @property
    def takes_whole_hessian(self) -> bool:
        return self.gram is not None and self.gram.columns is None and self.gram.coupled


@storable("reading")
@dataclass
class Reading:
    """A probe's sums, with the names of `RowTerms`."""

    weight: float = 0.0
    loss: float = 0.0
    # For hinge, a sum for each of `STRETCHES`.
    exact: Any = 0.0
    minorant: float = 0.0
    # The sums of each output's curvature, and of curvature * lever.
    bend: Any = 0.0
    tilt: float = 0.0
    worst_loss: float = 0.0
    held_out_weight: float = 0.0
    held_out_loss: float = 0.0
    gradient: Floats | None = None
    intercept_gradient: Any = 0.0
    diagonal: Diagonal | None = None
    grams: list[Gram] = field(default_factory=list)

    merges_by_cell: ClassVar[bool] = True

    def merge(self, other: Self) -> Self:
        for name in _ADDED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.worst_loss = max(self.worst_loss, other.worst_loss)
        if other.gradient is None:
            return self
        if self.gradient is None:
            # Only held-out rows so far. Copies, because later merges write into these.
            self.gradient, self.diagonal, self.grams = deepcopy((other.gradient, other.diagonal, other.grams))
            return self
        self.gradient += other.gradient
        self.diagonal = merge_all([self.diagonal, other.diagonal])
        self.grams = [own.merge(theirs) for own, theirs in zip(self.grams, other.grams, strict=True)]
        return self


_ADDED = (
    *("weight", "loss", "exact", "minorant", "bend", "tilt"),
    *("held_out_weight", "held_out_loss", "intercept_gradient"),
)


@storable("readings")
@dataclass
class Readings:
    readings: list[Reading]
    survey: Survey | None

    merges_by_cell: ClassVar[bool] = True

    def merge(self, other: Self) -> Self:
        for own, theirs in zip(self.readings, other.readings, strict=True):
            own.merge(theirs)
        self.survey = merge_all([self.survey, other.survey]) if self.survey else deepcopy(other.survey)
        return self


@storable("probes")
@dataclass(frozen=True)
class Probes(Query):
    probes: list[Probe]
    survey: SurveyRequest | None
    folds: int
    seed: int

    sees_held_out = True

    def sums(self, block: Block, loss_function: LossFunction) -> Readings:
        loss = linear_partial_loss(loss_function)
        assert loss is not None
        predictions = block.rows * self.probes[0].point.shape[1]
        if predictions > 2 * _BATCH_VALUES and block.rows > 1:
            whole: Readings = merge_all(self.sums(half, loss_function) for half in _halves(block))
            return whole
        batch = max(1, _BATCH_VALUES // predictions)
        readings = [
            reading
            for start in range(0, len(self.probes), batch)
            for reading in self._sweep(block, loss, self.probes[start : start + batch])
        ]
        return Readings(
            readings, Survey.of(block, self.survey) if self.survey and not block.held_out else None
        )

    def _sweep(self, block: Block, loss: PartialLossFunction, probes: list[Probe]) -> list[Reading]:
        tallies = [_Tally(probe, loss) for probe in probes]
        if len(tallies) == 1 and not block.is_dense:
            tallies[0].remember_anchored(block)
        points = [point for tally in tallies for point in tally.points]
        folds = self._folds_of(block) if self.folds and not block.held_out else None
        start = 0
        for tile in block.tiles():
            tile_folds = None if folds is None else folds[start : start + tile.rows]
            start += tile.rows
            products = iter(_products(times, tile.features, [point[:-1] for point in points]))
            slopes = [
                tally.add(tile, tile_folds, [next(products) + point[-1] for point in tally.points])
                for tally in tallies
            ]
            if not block.held_out:
                gradients = _products(transposed_times, tile.features, slopes)
                for tally, gradient in zip(tallies, gradients, strict=True):
                    tally.add_gradient(gradient)
        return [tally.finish(block) for tally in tallies]

    def _folds_of(self, block: Block) -> np.ndarray:
        key = ("folds", self.folds, self.seed)
        if key not in block.memo:
            block.memo[key] = (row_keys(block, self.seed) * self.folds).astype(np.int8)
        folds: np.ndarray = block.memo[key]
        return folds


class _Tally:
    """One probe's reading of one block, taken tile by tile."""

    def __init__(self, probe: Probe, loss: PartialLossFunction) -> None:
        self._probe, self._loss, self._reading = probe, loss, Reading()
        anchor = probe.smoothing.anchor if probe.smoothing else None
        self.points = [probe.point] if anchor is None else [probe.point, anchor]
        self._anchored: Floats | float = 0.0
        self._curvatures: list[Floats] = []
        self._couplings: list[Floats] = []

    def remember_anchored(self, tile: Block) -> None:
        """An anchor lasts for several passes, so a block that is one tile keeps its predictions."""
        if len(self.points) > 1:
            anchor = self.points.pop()
            # Each round and each lambda has an anchor of another length.
            mark = self._probe.target, self._probe.fold, float(np.vdot(anchor, anchor))
            known = tile.memo.get("anchored")
            if known is None or known[0] != mark:
                known = tile.memo["anchored"] = mark, (times(tile.features, anchor[:-1]) + anchor[-1])[:, 0]
            self._anchored = known[1]

    def add(self, tile: Block, folds: np.ndarray | None, predictions: list[Floats]) -> Floats:
        """Returns the rows' weighted slopes."""
        reading, weights = self._reading, tile.row_weights
        terms = self._terms(tile, predictions)
        exact = terms.loss if terms.exact is None else terms.exact
        if tile.held_out:
            reading.held_out_weight += tile.total_weight
            reading.held_out_loss += _total(exact, weights)
            return terms.slope
        if folds is not None and self._probe.fold is not None:
            held = folds == self._probe.fold
            held_weights = held * (1.0 if weights is None else weights)
            reading.held_out_weight += float(held_weights.sum())
            reading.held_out_loss += _total(exact, held_weights)
            weights = (1.0 if weights is None else weights) - held_weights
        reading.weight += tile.rows if weights is None else float(weights.sum())
        reading.loss += _total(terms.loss, weights)
        if exact.max() > reading.worst_loss:
            reading.worst_loss = max(reading.worst_loss, float(_weighted(exact, weights, np.sign).max()))
        self._add_curvature(tile, terms, weights)
        if terms.minorant is not None:
            reading.exact += (stretched_hinge if type(self._loss) is HingeLoss else _total)(exact, weights)
            reading.minorant += _total(terms.minorant, weights)
        slopes = _weighted(terms.slope, weights)
        reading.intercept_gradient += slopes.sum(axis=0)
        return slopes

    def add_gradient(self, gradient: Floats) -> None:
        if self._reading.gradient is None:
            self._reading.gradient = gradient
        else:
            self._reading.gradient += gradient

    def finish(self, block: Block) -> Reading:
        if self._probe.gram and self._curvatures:
            coupling = np.concatenate(self._couplings) if self._couplings else None
            self._reading.grams = grams_of(
                block, self._probe.gram, np.concatenate(self._curvatures), coupling
            )
        if not self._probe.smoothing:
            self._reading.exact = self._reading.minorant = self._reading.loss
        return self._reading

    def _terms(self, tile: Block, predictions: list[Floats]) -> RowTerms:
        probe = self._probe
        y = tile.labels if probe.target is None else np.where(tile.labels == probe.target, 1.0, -1.0)
        if probe.smoothing:
            anchored = predictions[1][:, 0] if len(predictions) > 1 else self._anchored
            return smoothed_terms(self._loss, predictions[0][:, 0], y, probe.smoothing, anchored)
        return plain_terms(self._loss, predictions[0], y)

    def _add_curvature(self, tile: Block, terms: RowTerms, weights: Floats | None) -> None:
        probe, reading = self._probe, self._reading
        curvature = _weighted(terms.curvature, weights)
        reading.bend += curvature.sum(axis=0)
        if terms.lever is not None:
            reading.tilt += _total(terms.lever, curvature[:, 0])
        if probe.lift:
            curvature = curvature + probe.lift * _weighted(np.abs(terms.slope), weights)
        if probe.diagonal:
            reading.diagonal = merge_all([reading.diagonal, Diagonal.of(tile.features, curvature)])
        if probe.gram:
            self._curvatures.append(curvature)
            if probe.gram.coupled and curvature.shape[1] > 1:
                probabilities = terms.slope + (class_signs(tile.labels, curvature.shape[1]) > 0)
                self._couplings.append(_weighted(probabilities, weights, np.sqrt))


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

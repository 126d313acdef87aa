"""One effect's rows and columns of the Hessian, as far as the sample shows them."""

import math
from functools import cached_property

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.additive.conjugate_gradients import solved
from flinkml_opt.solvers.additive.designs import Cells, Design, Span, is_pair
from flinkml_opt.solvers.additive.effects import Effect
from flinkml_opt.solvers.additive.passes import Slopes

# A feature is rare if fewer of the sample's rows have it.
_FEWEST_SAMPLED = 8
_MUCH_RARE = 0.3
# Where the sample shows less than this share of a feature's curvature, the diagonal makes up for it.
_LEAST_SHOWN = 0.5
# For an effect whose own block is no diagonal, and too large to form.
_ACCURACY = 0.1
# Probes measure about this many features in all, within the second number of probes.
_PROBED_FEATURES, _MOST_PROBES = 10_000, 4


class Part:
    """The sample cannot tell how a rare feature bears on others.

    So its rows take a stand-in for the feature's weight: the mean of the rare cells or, in a pair, of those
    in its row and its column. What is left of the weight has the feature's own curvature and no other.
    """

    def __init__(
        self, effect: Effect, design: Design, curvature: Floats, slopes: Slopes, scale: float
    ) -> None:
        self.prior, self._source, self._design = effect.prior, effect.source, design
        self._curvature, self._slopes, self._scale = curvature, slopes, scale
        self.is_cells = isinstance(effect.source, Cells)
        self.has_overlaps = isinstance(effect.source, Span) and effect.source.has_overlaps

    @cached_property
    def gram(self) -> Floats:
        return self.prior.gram(self._curvature)

    @cached_property
    def diagonal(self) -> Floats:
        return self.prior.gram_diagonal(self._curvature)

    @cached_property
    def is_rare_pair(self) -> bool:
        return is_pair(self._source) and bool(self._rare_curvature.sum() > _MUCH_RARE * self._curvature.sum())

    def moves(self, change: Floats) -> tuple[Floats, Floats | float]:
        """What a change of coefficients does to the sample's scores, and to the cells' gradient besides."""
        weights = self.prior.weights(change)
        if self._rare is None:
            return self._design.times(weights), self._missed * weights if self._scale != 1 else 0.0
        stand_ins = self._by_margins(self._rare_curvature * weights)
        left = self._rare_curvature * (weights - stand_ins)
        besides = self._missed * weights + left - self._rare_curvature * self._by_margins(left)
        return self._design.times(np.where(self._rare, stand_ins, weights)), besides

    def gradient_change(self, bent: Floats, besides: Floats | float) -> Floats:
        """From the change in the sample's gradient, and the rest that `moves` gave."""
        totals = self._design.totals(bent) * self._scale
        if self._rare is not None:
            totals = np.where(
                self._rare, self._rare_curvature * self._by_margins(totals * self._rare), totals
            )
        return self.prior.project(totals + besides)

    def own_times(self, change: Floats) -> Floats:
        """G change, with G the effect's own block for each output."""
        moves, besides = self.moves(change)
        return self.gradient_change(self._slopes.curvature * moves, besides)

    def solve(self, target: Floats, penalty: float) -> Floats:
        """(G + penalty I)^-1 target."""
        diagonal = self.diagonal + penalty
        return solved(lambda x: self.own_times(x) + penalty * x, lambda x: x / diagonal, target, _ACCURACY)

    def freedom(self, penalty: float) -> float:
        """Hutchinson's estimate of the trace of G (G + penalty I)^-1, from vectors with the covariance G."""
        random, total = np.random.default_rng(0), 0.0
        spreads = np.sqrt(self._slopes.curvature / self._scale), np.sqrt(self._missed + self._rare_curvature)
        probes = min(math.ceil(_PROBED_FEATURES / self._curvature.size), _MOST_PROBES)
        for _ in range(probes):
            probe = self.gradient_change(*(random.choice([-1.0, 1.0], x.shape) * x for x in spreads))
            total += float(np.vdot(probe, self.solve(probe, penalty)))
        return total / probes

    @cached_property
    def _rare(self) -> np.ndarray | None:
        if self._scale == 1 or (self.prior.bases and self.prior.copies == 1):
            return None
        counts = self._design.counts()
        return None if counts is None or counts.min() >= _FEWEST_SAMPLED else counts < _FEWEST_SAMPLED

    @cached_property
    def _rare_curvature(self) -> Floats:
        return self._curvature * (0.0 if self._rare is None else self._rare)

    @cached_property
    def _missed(self) -> Floats:
        if self._scale == 1:
            return np.zeros(self._curvature.shape)
        whole, shown = self._curvature, self._scale * self._design.curvature(self._slopes.curvature)
        if whole.ndim == 3:
            whole, shown = (np.diagonal(x, axis1=1, axis2=2) for x in (whole, shown))
        missed = np.maximum(whole - shown / _LEAST_SHOWN, 0.0)
        return missed if self._rare is None else missed * ~self._rare

    def _by_margins(self, totals: Floats) -> Floats | float:
        """For each cell, its margins' totals over their rare curvature."""
        if not isinstance(self._source, Cells):
            return 0.0
        grid, (whole, *sides) = totals.reshape(self._grid), self._margins
        mean = grid.sum(axis=(1, 2), keepdims=True) / whole
        if not self._source.is_pair:
            return np.asarray(mean[:, 0])
        across, down = (
            grid.sum(axis, keepdims=True) / side for axis, side in zip((1, 2), sides, strict=True)
        )
        return np.asarray((across - mean + down).reshape(totals.shape))

    @cached_property
    def _grid(self) -> tuple[int, int, int]:
        assert isinstance(self._source, Cells)
        return len(self._curvature), self._source.axes[0].size, -1

    @cached_property
    def _margins(self) -> list[Floats]:
        grid = self._rare_curvature.reshape(self._grid)
        sums = (grid.sum(axis, keepdims=True) for axis in ((1, 2), 1, 2))
        return [np.where(total > 0, total, np.inf) for total in sums]

"""The column statistics that the first pass takes, and what follows from them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.moments import Moments
from flinkml_opt.objective.sums import merged
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable

# NumPy reduces a matrix row by row, which is slow for short rows, so this many are laid side by side.
_ROWS_ABREAST = 128
# Enough to see most columns vary.
_GLANCED_ROWS = 16
# Sparse columns that are fuller than this, as a table's numbers are, are quicker to sum when dense.
_MOSTLY_FULL = 0.3


@storable("column-statistics-request")
@dataclass(frozen=True)
class StatisticsRequest:
    ranges: bool
    # The columns whose moments are wanted.
    standardized: np.ndarray
    # Whether a dense column that is seen to vary may be given the range of all numbers, which costs nothing.
    constants_only: bool = False


@storable("column-statistics-sums")
@dataclass
class ColumnStatistics:
    """Over the rows whose weight is above 0."""

    rows: int
    lowest: Floats | None = None
    highest: Floats | None = None
    moments: Moments | None = None

    @classmethod
    def of(cls, block: Block, request: StatisticsRequest) -> "ColumnStatistics | None":
        if block.row_weights is not None and not block.row_weights.all():
            block = block.take(np.flatnonzero(block.row_weights))
        if not block.rows:
            return None
        X, found = block.features, cls(block.rows)
        if request.ranges and request.constants_only and block.is_dense:
            found.lowest, found.highest = np.full(X.shape[1], -np.inf), np.full(X.shape[1], np.inf)
            some = X[:: max(block.rows // _GLANCED_ROWS, 1)]
            if len(still := np.flatnonzero((some == some[0]).all(axis=0))):
                found.lowest[still], found.highest[still] = ranges_of(X[:, still])
        elif request.ranges:
            found.lowest, found.highest = ranges_of(X)
        if len(request.standardized):
            chosen = X if len(request.standardized) == X.shape[1] else X[:, request.standardized]
            if not block.is_dense and chosen.nnz > _MOSTLY_FULL * block.rows * chosen.shape[1]:
                chosen = chosen.toarray(order="F")
            found.moments = Moments.of(Block(chosen, block.labels, block.row_weights))
        return found

    def merge(self, other: Self) -> Self:
        self.rows += other.rows
        if self.lowest is not None and self.highest is not None:
            assert other.lowest is not None and other.highest is not None
            self.lowest = np.minimum(self.lowest, other.lowest)
            self.highest = np.maximum(self.highest, other.highest)
        self.moments = merged(self.moments, other.moments)
        return self


@storable("columns")
@dataclass(frozen=True)
class Columns:
    # Shape (features, 1), or 1.0. To standardise a feature is to penalise its weight times its spread,
    # since no step depends on the features' units.
    spread: Any
    # The features whose weight stays 0.
    constant: np.ndarray
    lowest: Floats | None
    highest: Floats | None

    @classmethod
    def of(
        cls, statistics: ColumnStatistics, standardized: np.ndarray, features: int, fit_intercept: bool
    ) -> "Columns":
        constant = np.zeros(features, bool)
        spread: Any = 1.0
        if statistics.lowest is not None:
            constant = (statistics.lowest == statistics.highest) & (fit_intercept | (statistics.lowest == 0))
        if statistics.moments:
            units = statistics.moments.units(fit_intercept)
            constant[standardized[units == 0]] = True
            spread = np.ones((features, 1))
            spread[standardized, 0] = np.where(units > 0, units, 1.0)
        return cls(spread, np.flatnonzero(constant), statistics.lowest, statistics.highest)

    def extent(self, centre: Floats) -> Floats | None:
        """How far each feature gets from `centre`, if that is known."""
        if self.lowest is None or self.highest is None or self.lowest.min(initial=0.0) == -np.inf:
            return None
        extent: Floats = np.maximum(self.highest - centre, centre - self.lowest)
        return extent


def ranges_of(X: Matrix) -> tuple[Floats, Floats]:
    """The lowest and the highest value in each column."""
    rows, width = X.shape
    if not isinstance(X, np.ndarray):
        columns = X.tocsc()
        return columns.min(axis=0).toarray(), columns.max(axis=0).toarray()
    if X.flags.c_contiguous and rows > _ROWS_ABREAST and 1 < width < _ROWS_ABREAST:
        whole = rows - rows % _ROWS_ABREAST
        abreast = X[:whole].reshape(-1, _ROWS_ABREAST * width)
        X = np.vstack(
            [abreast.min(axis=0).reshape(-1, width), abreast.max(axis=0).reshape(-1, width), X[whole:]]
        )
    return X.min(axis=0).astype(np.float64), X.max(axis=0).astype(np.float64)

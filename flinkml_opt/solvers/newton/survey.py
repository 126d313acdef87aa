"""What the first pass learns about the columns."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.moments import Moments
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable

_ROWS_ABREAST = 128
_GLANCED_ROWS = 16


@storable("survey-request")
@dataclass(frozen=True)
class SurveyRequest:
    ranges: bool
    # The columns whose moments are wanted.
    standardized: np.ndarray
    # Whether a dense column that is seen to vary may be given the range of all numbers, which costs nothing.
    constants_only: bool = False


@storable("survey")
@dataclass
class Survey:
    lowest: Floats | None
    highest: Floats | None
    moments: Moments | None

    merges_by_cell: ClassVar[bool] = True

    @classmethod
    def of(cls, block: Block, request: SurveyRequest) -> "Survey | None":
        if block.row_weights is not None and not block.row_weights.all():
            block = block.take(np.flatnonzero(block.row_weights))
        if not block.rows:
            return None
        X, survey = block.features, cls(None, None, None)
        if request.ranges and request.constants_only and block.is_dense:
            survey.lowest, survey.highest = np.full(X.shape[1], -np.inf), np.full(X.shape[1], np.inf)
            some = X[:: max(block.rows // _GLANCED_ROWS, 1)]
            if len(still := np.flatnonzero((some == some[0]).all(axis=0))):
                survey.lowest[still], survey.highest[still] = ranges_of(X[:, still])
        elif request.ranges:
            survey.lowest, survey.highest = ranges_of(X)
        if len(request.standardized):
            chosen = X if len(request.standardized) == X.shape[1] else X[:, request.standardized]
            if not block.is_dense and chosen.nnz > 0.3 * block.rows * chosen.shape[1]:
                chosen = chosen.toarray(order="F")  # a table's numeric columns
            survey.moments = Moments.of(Block(chosen, block.labels, block.row_weights))
        return survey

    def merge(self, other: Self) -> Self:
        if self.lowest is not None and self.highest is not None:
            assert other.lowest is not None and other.highest is not None
            self.lowest = np.minimum(self.lowest, other.lowest)
            self.highest = np.maximum(self.highest, other.highest)
        if self.moments and other.moments:
            self.moments.merge(other.moments)
        return self


def ranges_of(X: Matrix) -> tuple[Floats, Floats]:
    """The lowest and the highest value in each column."""
    rows, width = X.shape
    if not isinstance(X, np.ndarray):
        columns = X.tocsc()
        return columns.min(axis=0).toarray(), columns.max(axis=0).toarray()
    if X.flags.c_contiguous and rows > _ROWS_ABREAST and 1 < width < _ROWS_ABREAST:
        # NumPy reduces row by row, which is slow for short rows.
        whole = rows - rows % _ROWS_ABREAST
        abreast = X[:whole].reshape(-1, _ROWS_ABREAST * width)
        X = np.vstack(
            [abreast.min(axis=0).reshape(-1, width), abreast.max(axis=0).reshape(-1, width), X[whole:]]
        )
    return X.min(axis=0).astype(np.float64), X.max(axis=0).astype(np.float64)

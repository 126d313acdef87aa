"""A block: many rows in one dense or sparse matrix, the unit that sums are taken over."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from flinkml_opt.objective.vectors import Floats, Matrix

# A pass reads each dense tile twice, for predictions and for the gradient. At this size the second
# read comes from the processor's cache, and Python's cost for each tile is still small.
TILE_BYTES = 6 << 20


@dataclass(slots=True, eq=False)
class Block:
    """Rows that are ready for a loss. The arrays may be read-only views of a mapped file.

    `features` has one column for each weight. It is a float64 CSR array, or a float32 or float64
    array in either memory order. `labels` are the numbers to fit, -1 and +1 for two classes, or
    0 to k - 1 for more.
    """

    features: Matrix
    labels: Floats
    row_weights: Floats | None = None
    # The number of the first row in the whole input. Rows of a PCollection have none.
    first_row: int | None = None
    # Validation rows are scored and never fitted.
    held_out: bool = False
    # A uint64 for each row: rows with the same one share a fold. None leaves folds to the row keys.
    groups: np.ndarray | None = None
    # What passes derive from these rows and want to keep. It lasts as long as a worker caches the block.
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)
    # Where penalties are learnt: for each term of indicators, each row's cell. `features` has the others.
    codes: Sequence[np.ndarray] = ()

    @property
    def rows(self) -> int:
        return len(self.labels)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.features, np.ndarray)

    @property
    def total_weight(self) -> float:
        return float(self.rows if self.row_weights is None else self.row_weights.sum())

    def take(self, rows: slice | np.ndarray) -> "Block":
        """Some of the rows, as float64. Keys belong to the whole block, so take them first."""
        return Block(
            self.features[rows].astype(np.float64, copy=False),
            self.labels[rows],
            None if self.row_weights is None else self.row_weights[rows],
            held_out=self.held_out,
            groups=None if self.groups is None else self.groups[rows],
            codes=[column[rows] for column in self.codes],
        )

    def tile_slices(self, tile_bytes: int = TILE_BYTES) -> list[slice]:
        step = max(64, tile_bytes // (8 * self.features.shape[1] + 64))
        return [slice(start, start + step) for start in range(0, self.rows, step)]

    def tiles(self) -> Iterator["Block"]:
        """The block in float64 tiles: runs of rows that fit the processor's cache. A sparse block is one."""
        if not self.is_dense or (self.features.nbytes <= TILE_BYTES and self.features.itemsize == 8):
            yield self
        else:
            yield from map(self.take, self.tile_slices())


def joined_features(matrices: Sequence[Matrix]) -> Matrix:
    """The rows of each in turn: dense if all of them are."""
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.concatenate(matrices)
    return sparse.vstack([sparse.csr_array(matrix, dtype=np.float64) for matrix in matrices], format="csr")


def joined_weights(weights: Sequence[Floats | None], rows: Sequence[int]) -> Floats | None:
    """The row weights of parts with so many rows. A part without any counts each row once."""
    if all(part is None for part in weights):
        return None
    return np.concatenate(
        [np.ones(count) if part is None else part for part, count in zip(weights, rows, strict=True)]
    )


def times(X: Matrix, factor: Floats) -> Floats:
    """X @ factor, for a vector or a matrix with a column for each output."""
    product: Floats
    if not isinstance(X, np.ndarray):
        product = X @ factor
    elif factor.ndim == 2 and factor.shape[1] > 1:
        product = (factor.T @ X.T).T  # losses reduce across the outputs, so each is kept contiguous
    else:
        product = _dot(X, factor)
    return product


def transposed_times(X: Matrix, factor: Floats) -> Floats:
    """X.T @ factor: the sum of the rows, weighted by a vector or by each column of a matrix."""
    product: Floats = np.ascontiguousarray(_dot(factor.T, X).T) if isinstance(X, np.ndarray) else X.T @ factor
    return product


def _dot(left: np.ndarray, right: np.ndarray) -> Any:
    # `@` keeps the interpreter's lock when its result is small. `np.dot` lets go, but copies strided data.
    return np.dot(left, right) if left.flags.forc and right.flags.forc else left @ right

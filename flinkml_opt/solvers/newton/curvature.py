"""Sums that describe the Hessian: its diagonal, and its dense block on some columns."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.products import transposed_times
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.survey import ranges_of

# No row's chance of being sampled is below this share of the rate, which bounds its weight.
LEAST_CHANCE = 0.5
_PIECE_VALUES = 1 << 16
_ROWS_FOR_A_MEAN = 1024
_CACHE_LINE_BYTES = 64
# The rows after the last whole run are never drawn, so they must be a small share.
_LEAST_ROWS_FOR_RUNS = 512


@storable("diagonal")
@dataclass
class Diagonal:
    """With c the rows' curvatures: the sum of c for each output, and of c x and c x^2 for their mean."""

    totals: Floats
    first: Floats
    second: Floats

    merges_by_cell: ClassVar[bool] = True

    @classmethod
    def of(cls, X: Matrix, curvature: Floats) -> "Diagonal":
        shared = curvature[:, 0] if curvature.shape[1] == 1 else curvature.mean(axis=1)
        return cls(curvature.sum(axis=0), transposed_times(X, shared), transposed_times(_squared(X), shared))

    def merge(self, other: Self) -> Self:
        self.totals += other.totals
        self.first += other.first
        self.second += other.second
        return self


@storable("gram-request")
@dataclass(frozen=True)
class GramRequest:
    # None stands for all.
    columns: np.ndarray | None
    # A point near the columns' means. With None, each block takes its own.
    centre: Floats | None
    # The share of the rows to sample.
    rate: float
    # Whether one matrix holds all classes and their cross terms, or each class has its own.
    coupled: bool
    # Whether to take the columns' ranges over the rows that are summed.
    ranges: bool = False


@storable("gram")
@dataclass
class Gram:
    """The sum of c z z' for z = (x - centre, 1), of shape (outputs, columns + 1, outputs, columns + 1).

    Raw products would lose the spread of a timestamp, and half the digits of a least-squares fit.
    """

    centre: Floats
    matrix: Floats
    # How far each column gets from the centre that was asked for.
    extent: Floats | None = None

    def merge(self, other: Self) -> Self:
        self.matrix += other.about(self.centre).matrix
        if self.extent is not None and other.extent is not None:
            np.maximum(self.extent, other.extent, out=self.extent)
        return self

    def about(self, centre: Floats) -> "Gram":
        shift = np.zeros(len(centre) + 1)
        if not np.count_nonzero(np.subtract(self.centre, centre, out=shift[:-1])):
            return self
        matrix = self.matrix + self.matrix[..., -1:] * shift
        matrix += matrix[:, -1:] * shift[:, None, None]
        return Gram(centre, matrix)


def grams_of(block: Block, request: GramRequest, curvature: Floats, coupling: Floats | None) -> list[Gram]:
    """The Hessian is the sum of (diag(curvature) - the off-diagonal part of coupling coupling') z z'."""
    if request.coupled:
        return [_gram(block, request, curvature, coupling)]
    return [_gram(block, request, curvature[:, [output]], None) for output in range(curvature.shape[1])]


def gram_seconds(columns: float, values: float, outputs: int = 1) -> tuple[float, float]:
    """One core's time for a row with `values` non-zeros, by dense products and by sparse ones."""
    size = columns * outputs
    return size * size / 55e9 + size * 3e-9, (values * values * 3e-9 + values * 2e-8 if outputs == 1 else 1)


def _gram(block: Block, request: GramRequest, curvature: Floats, coupling: Floats | None) -> Gram:
    X = block.features
    if request.rate < 1:
        importance = curvature[:, 0] if curvature.shape[1] == 1 else curvature.sum(axis=1)
        X, rows, chances = _sample(block, request, importance)
        curvature = curvature[rows] / chances[:, None]
        coupling = None if coupling is None else coupling[rows] / np.sqrt(chances)[:, None]
    if request.columns is not None:
        X = X[:, request.columns]
    centre = _near_mean(X, curvature) if request.centre is None else request.centre
    values = X.size / max(X.shape[0], 1)
    dense_time, sparse_time = gram_seconds(X.shape[1], values, curvature.shape[1])
    if not block.is_dense and sparse_time < dense_time:
        gram = _sparse_gram(X, curvature[:, 0], centre)
    else:
        gram = _dense_gram(X, curvature, coupling, centre)
    if request.ranges:
        lowest, highest = ranges_of(X) if X.shape[0] else (centre, centre)
        gram.extent = np.maximum(highest - centre, centre - lowest)
    return gram


def _near_mean(X: Matrix, curvature: Floats) -> Floats:
    if isinstance(X, np.ndarray) and len(X) > 4 * _ROWS_FOR_A_MEAN:
        some = slice(None, None, len(X) // _ROWS_FOR_A_MEAN)
        if curvature[some].sum() * some.step > 0.5 * curvature.sum():
            X, curvature = X[some].copy(), curvature[some]
    shares = curvature.sum(axis=1)
    return transposed_times(X, shares) / (shares.sum() or 1.0)


def _sample(block: Block, request: GramRequest, importance: Floats) -> tuple[Matrix, np.ndarray, Floats]:
    """Rows drawn by their importance: their features, their numbers, and the chance that each had."""
    X = block.features
    if not block.is_dense:
        # A row matters as much as its share of each of its columns, so those of a rare column are all kept.
        squares = _squared(X)
        totals = squares.T @ importance
        columns = slice(None) if request.columns is None else request.columns
        rarity = np.zeros_like(totals)
        rarity[columns] = 1.0 / np.maximum(totals[columns], 1e-200)
        importance = importance * (squares @ rarity)
    elif X.strides[0] == X.itemsize and block.rows >= _LEAST_ROWS_FOR_RUNS:
        # In column order, a line of the cache holds a run of rows, and one row costs as much as its run.
        run = _CACHE_LINE_BYTES // X.itemsize
        whole = block.rows - block.rows % run
        runs, chances = _draw(block, request.rate, importance[:whole].reshape(-1, run) @ np.ones(run))
        lines = X[:whole].T.view(f"V{_CACHE_LINE_BYTES}")[:, runs]
        rows = np.add.outer(run * runs, np.arange(run)).ravel()
        return np.ascontiguousarray(lines).view(X.dtype).T, rows, chances.repeat(run)
    rows, chances = _draw(block, request.rate, importance)
    return X[rows], rows, chances


def _draw(block: Block, rate: float, importance: Floats) -> tuple[np.ndarray, Floats]:
    if "curvature draws" not in block.memo:
        places = np.arange(len(importance), dtype=np.uint64) + np.uint64(block.first_row or 0)
        block.memo["curvature draws"] = uniform(places, 0).astype(np.float32)
    chances = importance * (rate / (importance.mean() or 1.0))
    np.clip(chances, LEAST_CHANCE * rate, 1.0, out=chances)
    drawn = np.flatnonzero(block.memo["curvature draws"] < chances)
    return drawn, chances[drawn]


def _dense_gram(X: Matrix, curvature: Floats, coupling: Floats | None, centre: Floats) -> Gram:
    (rows, outputs), size = curvature.shape, len(centre) + 1
    matrix = np.zeros((outputs, size, outputs, size))
    # Pieces fit the nearest cache, unless adding a product to the matrix would cost as much as taking it.
    step = max(min(6 * size * outputs, 2048), _PIECE_VALUES // (size * outputs))
    step = max(rows, 1) if rows < 2 * step else step
    for start in range(0, rows, step):
        part = slice(start, start + step)
        piece = X if rows <= step else X[part]
        centred = (piece if isinstance(piece, np.ndarray) else piece.toarray()) - centre
        roots = np.sqrt(curvature[part])
        if coupling is None:
            _add_products(matrix[0, :, 0], centred, roots)
        else:
            _add_coupled_products(matrix, centred, roots, coupling[part])
    return Gram(centre, matrix)


def _add_products(matrix: Floats, centred: Floats, roots: Floats) -> None:
    if not (roots == 1).all():
        centred *= roots
    border = np.dot(roots[:, 0], centred)
    matrix[:-1, :-1] += np.dot(centred.T, centred)
    matrix[-1, :-1] += border
    matrix[:-1, -1] += border
    matrix[-1, -1] += np.vdot(roots, roots)


def _add_coupled_products(matrix: Floats, centred: Floats, roots: Floats, coupling: Floats) -> None:
    z = np.ones((centred.shape[1] + 1, len(centred)))
    z[:-1] = centred.T
    spread = (np.ascontiguousarray(coupling.T)[:, None] * z).reshape(-1, len(centred))
    cross = np.dot(spread, spread.T).reshape(matrix.shape)
    for output, root in enumerate(roots.T):
        own = z * root
        cross[output, :, output] = -np.dot(own, own.T)
    matrix -= cross


def _sparse_gram(X: Matrix, curvature: Floats, centre: Floats) -> Gram:
    # Only a full column can have a mean far above its spread, and centring one keeps the matrix sparse.
    full = np.bincount(X.indices, minlength=len(centre)) == X.shape[0]
    own_centre, roots = np.where(full, centre, 0.0), np.sqrt(curvature)
    z = _with_values(X, (X.data - own_centre[X.indices]) * roots.repeat(np.diff(X.indptr)))
    matrix = np.empty((len(centre) + 1,) * 2)
    matrix[:-1, :-1] = (z.T.tocsr() @ z).toarray()
    matrix[-1] = matrix[:, -1] = np.append(z.T @ roots, curvature.sum())
    return Gram(own_centre, matrix[None, :, None, :])


def _squared(X: Matrix) -> Matrix:
    return np.square(X) if isinstance(X, np.ndarray) else _with_values(X, np.square(X.data))


def _with_values(X: Matrix, values: Floats) -> Matrix:
    return sparse.csr_array((values, X.indices, X.indptr), shape=X.shape)

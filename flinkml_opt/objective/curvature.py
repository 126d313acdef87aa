"""Sums that describe the Hessian: its diagonal, and its dense block on some columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.products import transposed_times
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable

# No row's chance of being sampled is below this share of the rate, which bounds its weight.
LEAST_CHANCE = 0.5
_PIECE_VALUES = 1 << 17
_CACHE_LINE_ROWS = 8


@storable("diagonal")
@dataclass
class Diagonal:
    """With c the rows' curvatures: the sum of c for each output, and of c x and c x^2 for their mean."""

    totals: Floats
    first: Floats
    second: Floats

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


@storable("gram")
@dataclass
class Gram:
    """The sum of c z z' for z = (x - centre, 1), of shape (outputs, columns + 1, outputs, columns + 1).

    Raw products would lose the spread of a timestamp, and half the digits of a least-squares fit.
    """

    centre: Floats
    matrix: Floats

    def merge(self, other: Self) -> Self:
        self.matrix += other.about(self.centre).matrix
        return self

    def about(self, centre: Floats) -> "Gram":
        shift = np.append(self.centre - centre, 0.0)
        if not shift.any():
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
    return size * size / 55e9 + size * 1.5e-9, (values * values * 3e-9 + values * 2e-8 if outputs == 1 else 1)


def _gram(block: Block, request: GramRequest, curvature: Floats, coupling: Floats | None) -> Gram:
    X = block.features
    if request.rate < 1:
        rows, chances = _sample(block, request, curvature.sum(axis=1))
        X = X.T.take(rows, axis=1).T if block.is_dense and X.flags.f_contiguous else X[rows]
        curvature = curvature[rows] / chances[:, None]
        coupling = None if coupling is None else coupling[rows] / np.sqrt(chances)[:, None]
    if request.columns is not None:
        X = X[:, request.columns]
    centre = request.centre
    if centre is None:
        shares = curvature.sum(axis=1)
        centre = transposed_times(X, shares) / (shares.sum() or 1.0)
    if not block.is_dense:
        dense_time, sparse_time = gram_seconds(X.shape[1], X.nnz / max(X.shape[0], 1), curvature.shape[1])
        if sparse_time < dense_time:
            return _sparse_gram(X, curvature[:, 0], centre)
    return _dense_gram(X, curvature, coupling, centre)


def _sample(block: Block, request: GramRequest, importance: Floats) -> tuple[np.ndarray, Floats]:
    """Rows drawn by their importance, and the chance that each had."""
    run = _CACHE_LINE_ROWS if block.is_dense and block.features.flags.f_contiguous else 1
    if "curvature draws" not in block.memo:
        runs = np.arange(0, block.rows, run, dtype=np.uint64) + np.uint64(block.first_row or 0)
        block.memo["curvature draws"] = uniform(runs, 0).astype(np.float32)
    if not block.is_dense:
        # A row matters as much as its share of each of its columns, so those of a rare column are all kept.
        squares = _squared(block.features)
        totals = squares.T @ importance
        columns = slice(None) if request.columns is None else request.columns
        rarity = np.zeros_like(totals)
        rarity[columns] = 1.0 / np.maximum(totals[columns], 1e-200)
        importance = importance * (squares @ rarity)
    chances = importance * (request.rate / (importance.mean() or 1.0))
    np.clip(chances, LEAST_CHANCE * request.rate, 1.0, out=chances)
    rows = np.flatnonzero(block.memo["curvature draws"].repeat(run)[: block.rows] < chances)
    return rows, chances[rows]


def _dense_gram(X: Matrix, curvature: Floats, coupling: Floats | None, centre: Floats) -> Gram:
    (rows, outputs), size = curvature.shape, len(centre) + 1
    matrix = np.zeros((outputs, size, outputs, size))
    step = max(2048, _PIECE_VALUES // (size * outputs))
    for start in range(0, rows, step):
        part = slice(start, start + step)
        piece = X if rows <= step else X[part]
        piece = piece if isinstance(piece, np.ndarray) else piece.toarray()
        by_column = size < 32 or piece.strides[0] < piece.strides[1]
        z = np.empty((len(piece), size), order="F" if by_column else "C")
        np.subtract(piece, centre, out=z[:, :-1])
        z[:, -1] = 1.0
        roots = np.sqrt(curvature[part])
        if coupling is None:
            if not (roots == 1).all():
                z *= roots
            matrix[0, :, 0] += np.dot(z.T, z)
            continue
        spread = (coupling[part, :, None] * z[:, None, :]).reshape(len(z), -1)
        cross = np.dot(spread.T, spread).reshape(matrix.shape)
        for output in range(outputs):
            own = z * roots[:, [output]]
            cross[output, :, output] = -np.dot(own.T, own)
        matrix -= cross
    return Gram(centre, matrix)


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

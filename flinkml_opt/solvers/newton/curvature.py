"""Sums that describe the Hessian: its diagonal, and its dense part on some columns."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import sparse

from flinkml_opt.objective.blocks import Block, transposed_times
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.columns import ranges_of

# No row's chance of being sampled is below this share of the rate, which bounds its weight.
LEAST_CHANCE = 0.5
# The values of a tile that fits the nearest cache.
_TILE_VALUES = 1 << 16

# What ties the outputs of the multinomial loss: the rows' probabilities, and their weights as a column.
Coupling = tuple[Floats, Floats]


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
    # Whether to take the columns' ranges over the rows that are summed.
    ranges: bool = False
    # A `Gram`, or a `GramRoot` that is triangular or is the rows themselves. A root needs a `centre`.
    form: Literal["products", "triangle", "rows"] = "products"

    @property
    def is_whole(self) -> bool:
        return self.columns is None and self.coupled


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
        self.extent = _farthest(self.extent, other.extent)
        return self

    def about(self, centre: Floats) -> "Gram":
        shift = np.zeros(len(centre) + 1)
        if not np.count_nonzero(np.subtract(self.centre, centre, out=shift[:-1])):
            return self
        matrix = self.matrix + self.matrix[..., -1:] * shift
        matrix += matrix[:, -1:] * shift[:, None, None]
        return Gram(centre, matrix)


@storable("gram-root")
@dataclass
class GramRoot:
    """A matrix R such that R'R is a `Gram`'s matrix, with a column for each output and each entry of z.

    Products lose what columns differ by past their eighth digit, and R does not. Where rows are few, R is
    the weighted rows, and sparse. Otherwise it is their QR factor, merged as in the tall-skinny QR.
    """

    centre: Floats
    root: Matrix
    extent: Floats | None = None

    def merge(self, other: Self) -> Self:
        if isinstance(self.root, np.ndarray):
            self.root = np.linalg.qr(np.vstack([self.root, other.root]), mode="r")
        else:
            self.root = sparse.vstack([self.root, other.root], format="csr")
        self.extent = _farthest(self.extent, other.extent)
        return self


def _farthest(own: Floats | None, other: Floats | None) -> Floats | None:
    return None if own is None or other is None else np.maximum(own, other)


def grams_of(
    block: Block, request: GramRequest, curvature: Floats, coupling: Coupling | None
) -> list[Gram | GramRoot]:
    """`curvature` is weighted, with a column for each output."""
    if request.coupled:
        return [_gram(block, request, curvature, coupling)]
    return [_gram(block, request, curvature[:, [output]], None) for output in range(curvature.shape[1])]


def gram_seconds(columns: float, values: float, outputs: int = 1) -> tuple[float, float]:
    """One core's time for a row with `values` non-zeros, by dense products and by sparse ones."""
    size = columns * outputs
    return size * size / 55e9 + size * 3e-9, (values * values * 3e-9 + values * 2e-8 if outputs == 1 else 1)


def _gram(
    block: Block, request: GramRequest, curvature: Floats, coupling: Coupling | None
) -> Gram | GramRoot:
    X = block.features
    if request.rate < 1:
        rows, odds = _sample(block, request, curvature[:, 0] if coupling is None else curvature.sum(axis=1))
        X, curvature = X[rows], curvature[rows] / odds[:, None]
        coupling = coupling and (coupling[0][rows], coupling[1][rows] / odds[:, None])
    if request.columns is not None:
        X = X[:, request.columns]
    centre = request.centre
    if centre is None:
        centre = transposed_times(X, curvature.sum(axis=1)) / (curvature.sum() or 1.0)
    dense_time, sparse_time = gram_seconds(X.shape[1], X.size / max(X.shape[0], 1), curvature.shape[1])
    gram: Gram | GramRoot
    if request.form != "products":
        gram = _root(X, _row_roots(curvature, coupling), centre, triangular=request.form == "triangle")
    elif not block.is_dense and sparse_time < dense_time:
        gram = _sparse_gram(X, curvature[:, 0], centre)
    else:
        gram = _dense_gram(X, curvature, coupling and coupling[0] * np.sqrt(coupling[1]), centre)
    if request.ranges:
        lowest, highest = ranges_of(X) if X.shape[0] else (centre, centre)
        gram.extent = np.maximum(highest - centre, centre - lowest)
    return gram


def _sample(block: Block, request: GramRequest, importance: Floats) -> tuple[np.ndarray, Floats]:
    """Rows drawn by their importance: their numbers, and the chance that each had."""
    if not block.is_dense:
        # A row matters as much as its share of each of its columns, so those of a rare column are all kept.
        squares = _squared(block.features)
        totals = squares.T @ importance
        columns = slice(None) if request.columns is None else request.columns
        rarity = np.zeros_like(totals)
        rarity[columns] = 1.0 / np.maximum(totals[columns], 1e-200)
        importance = importance * (squares @ rarity)
    if "curvature draws" not in block.memo:
        places = np.arange(len(importance), dtype=np.uint64) + np.uint64(block.first_row or 0)
        block.memo["curvature draws"] = uniform(places, 0).astype(np.float32)
    chances = importance * (request.rate / (importance.mean() or 1.0))
    np.clip(chances, LEAST_CHANCE * request.rate, 1.0, out=chances)
    drawn = np.flatnonzero(block.memo["curvature draws"] < chances)
    return drawn, chances[drawn]


def _row_roots(curvature: Floats, coupling: Coupling | None) -> Floats:
    """For each row, a square root of its curvature in the predictions. Shape (rows, outputs, outputs)."""
    if coupling is None:
        return np.sqrt(curvature)[:, :, None]
    chances, weights = coupling
    roots: Floats = np.sqrt(weights * chances)[:, :, None] * (np.eye(chances.shape[1]) - chances[:, None])
    return roots


def _root(X: Matrix, roots: Floats, centre: Floats, triangular: bool) -> GramRoot:
    curved = np.flatnonzero(roots.any(axis=(1, 2)))
    outputs, shift = roots.shape[1], sparse.csr_array(centre[None])
    gram = GramRoot(centre, np.zeros((0, outputs * (len(centre) + 1))))
    step = max(4 * len(centre), _TILE_VALUES // (len(centre) + 1)) if triangular else X.shape[0]
    for rows in np.array_split(curved, len(curved) // max(step, 1) + 1):
        ones = sparse.csr_array(np.ones((len(rows), 1)))
        z = sparse.hstack([sparse.csr_array(X[rows], dtype=np.float64) - ones @ shift, ones], format="csr")
        parts = [[z * roots[rows, a, b, None] for b in range(outputs)] for a in range(outputs)]
        weighted = sparse.block_array(parts, format="csr")
        if triangular:
            gram.merge(GramRoot(centre, weighted.toarray()))
        else:
            gram.root = sparse.vstack([sparse.csr_array(gram.root), weighted], format="csr")
    return gram


def _dense_gram(X: Matrix, curvature: Floats, coupling: Floats | None, centre: Floats) -> Gram:
    """The sum of (diag(curvature) - the off-diagonal part of coupling coupling') z z'."""
    (rows, outputs), size = curvature.shape, len(centre) + 1
    matrix = np.zeros((outputs, size, outputs, size))
    # Tiles fit the nearest cache, unless adding a product to the matrix would cost as much as taking it.
    step = max(min(6 * size * outputs, 2048), _TILE_VALUES // (size * outputs))
    step = max(rows, 1) if rows < 2 * step else step
    for start in range(0, rows, step):
        part = slice(start, start + step)
        tile = X if rows <= step else X[part]
        centred = (tile if isinstance(tile, np.ndarray) else tile.toarray()) - centre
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

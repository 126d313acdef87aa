"""The dense part of a Hessian, as a matrix or as a square root, and solving with it when it is singular."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable

# Beside a diagonal of 1, this is as small a ridge as rounding leaves meaningful.
_RIDGE = 1e-13
# The rows of a triangle that one product solves for.
_LEAF = 32
# With pivots above this, a Cholesky factor keeps enough digits for a Newton step.
_SAFE_PIVOT = 1e-9
# A combination of columns that is this small beside their values is only their rounding.
_DUPLICATE = 1e-13
# Woodbury's identity loses a column whose diagonal term is below this share of its curvature.
_STIFF = 1e-10
# So many columns are factored at once, however few the rows.
FEW_COLUMNS = 256
# A kernel of this many rows takes about a second to factor. Beyond it, conjugate gradients take over.
MOST_KERNEL_ROWS = 4096
# They stop at this share of the squared residual, since the next pass changes the Hessian in any case.
_RESIDUAL_LEFT, _MOST_ITERATIONS = 1e-3, 1000


@storable("cholesky-factor")
@dataclass(frozen=True)
class Cholesky:
    """The factor of a matrix with a positive diagonal, scaled to 1, and with a ridge if it needs one."""

    scale: Floats
    lower: Floats

    @classmethod
    def of(cls, matrix: Floats, ridge: float = 0.0) -> "Cholesky":
        scale = matrix.diagonal() ** -0.5
        scaled = matrix * scale
        scaled *= scale[:, None]
        while ridge < len(matrix):
            np.fill_diagonal(scaled, 1.0 + ridge)
            try:
                factor = cls(scale, np.asarray(np.linalg.cholesky(scaled), np.float64))
            except np.linalg.LinAlgError:
                ridge = max(10 * ridge, _RIDGE)
                continue
            if ridge or factor.least_pivot > _RIDGE:
                return factor
            ridge = _RIDGE
        return cls(scale, np.eye(len(matrix)))

    @property
    def least_pivot(self) -> float:
        """The smallest share of a column's spread that the columns before it leave unexplained."""
        return float(self.lower.diagonal().min(initial=1.0)) ** 2

    def whitened(self, values: Floats) -> Floats:
        """The first half of a solve, for a vector or for each column of a matrix."""
        solved: Floats = (values.T * self.scale).T
        for leaf, inverse in self._leaves:
            solved[leaf] = inverse @ (solved[leaf] - self.lower[leaf, : leaf.start] @ solved[: leaf.start])
        return solved

    def solve(self, vector: Floats) -> Floats:
        solved = self.whitened(vector)
        for leaf, inverse in reversed(self._leaves):
            solved[leaf] = solved[leaf] @ inverse
            solved[: leaf.start] -= solved[leaf] @ self.lower[leaf, : leaf.start]
        return solved * self.scale

    @cached_property
    def _leaves(self) -> list[tuple[slice, np.ndarray]]:
        """The inverses of the blocks on the diagonal.

        NumPy has no triangular solver, and SciPy's would load a second BLAS, which a small fit would feel.
        """
        leaves = [slice(start, start + _LEAF) for start in range(0, len(self.scale), _LEAF)]
        return [(leaf, np.linalg.inv(self.lower[leaf, leaf])) for leaf in leaves]


@storable("spectral-factor")
@dataclass(frozen=True)
class Spectral:
    """The inverse of R'R + D as V V', from singular values, which tell near duplicates from exact ones."""

    vectors: Floats

    @classmethod
    def of(cls, root: Matrix, diagonal: Floats, sizes: Floats, damped: bool) -> "Spectral | Cholesky":
        matrix = root.T @ root + np.diag(diagonal)
        if (factor := Cholesky.of(matrix)).least_pivot > _SAFE_PIVOT or not np.isfinite(matrix).all():
            return factor
        root = root.toarray() if sparse.issparse(root) else root
        stacked = np.vstack([root, np.diag(np.sqrt(diagonal))]) / sizes
        _, values, vectors = np.linalg.svd(np.linalg.qr(stacked, mode="r"))
        # Along duplicates the gradient is rounding, and only an L1 penalty has a reason to move.
        values[values < _DUPLICATE] = _DUPLICATE if damped else _RIDGE**0.5
        return cls(vectors.T / values / sizes[:, None])

    def solve(self, vector: Floats) -> Floats:
        return self.vectors @ (vector @ self.vectors)


@storable("woodbury-factor")
@dataclass(frozen=True)
class Woodbury:
    """The inverse of R'R + D for an R of few rows, through the kernel I + R D^-1 R'.

    Stiff columns, such as the intercept, stay out of the kernel, and are solved for by a Schur complement.
    """

    root: Matrix
    stiff: np.ndarray
    # 1 / D, and 0 for the stiff columns.
    inverse: Floats
    kernel: Cholesky
    complement: Spectral | Cholesky

    @classmethod
    def of(cls, root: Matrix, diagonal: Floats, sizes: Floats, damped: bool) -> "Woodbury":
        curvatures = (root * root).sum(axis=0)
        stiff = np.flatnonzero(curvatures)
        if len(stiff) > max(FEW_COLUMNS, root.shape[0]):
            stiff = np.flatnonzero(diagonal < _STIFF * curvatures)
            stiff = stiff[np.argsort(-sizes[stiff] / np.sqrt(diagonal[stiff] + 1e-100))[:FEW_COLUMNS]]
        inverse = 1.0 / np.maximum(diagonal, _STIFF * curvatures)
        inverse[stiff] = 0.0
        coupled = root[:, stiff].toarray()
        if (inverse * curvatures).any():
            kernel = Cholesky.of(((root * inverse) @ root.T).toarray() + np.eye(root.shape[0]))
            coupled = kernel.whitened(coupled)
        else:
            kernel, root = Cholesky.of(np.eye(0)), root[:0]
        return cls(root, stiff, inverse, kernel, Spectral.of(coupled, diagonal[stiff], sizes[stiff], damped))

    def solve(self, vector: Floats) -> Floats:
        solved: Floats = self.inverse * vector
        held = self.root.T @ self.kernel.solve(self.root @ solved)
        solved[self.stiff] = self.complement.solve((vector - held)[self.stiff])
        solved -= self.inverse * (self.root.T @ self.kernel.solve(self.root @ solved))
        return solved


@storable("iterative-factor")
@dataclass(frozen=True)
class ConjugateGradients:
    """About the inverse of R'R + D, for an R with too many rows for a kernel. Its iterations take no pass."""

    root: Matrix
    diagonal: Floats
    # The preconditioner: a factor on the heaviest columns, and a diagonal's inverse on the others.
    heavy: np.ndarray
    factor: Spectral | Cholesky
    inverse: Floats

    @classmethod
    def of(cls, root: Matrix, diagonal: Floats, sizes: Floats, damped: bool) -> "ConjugateGradients":
        curvatures = (root * root).sum(axis=0)
        heavy = np.argsort(-curvatures / (diagonal + 1e-100))[:FEW_COLUMNS]
        factor = Spectral.of(root[:, heavy], diagonal[heavy], sizes[heavy], damped)
        return cls(root, diagonal, heavy, factor, 1 / (curvatures + diagonal))

    def solve(self, vector: Floats) -> Floats:
        solved, residual, direction = np.zeros_like(vector), vector.copy(), np.zeros_like(vector)
        sizes = [np.inf]
        while len(sizes) <= _MOST_ITERATIONS:
            turned = self.inverse * residual
            turned[self.heavy] = self.factor.solve(residual[self.heavy])
            sizes.append(float(turned @ residual))
            if not sizes[-1] > _RESIDUAL_LEFT * sizes[1]:
                break
            direction = turned + sizes[-1] / sizes[-2] * direction
            product = self.root.T @ (self.root @ direction) + self.diagonal * direction
            length = sizes[-1] / (direction @ product)
            solved += length * direction
            residual -= length * product
        return solved


Factor = Cholesky | Spectral | Woodbury | ConjugateGradients


@storable("dense-hessian")
@dataclass(frozen=True)
class DenseHessian:
    # Of the loss and the L2 term, with `padding` added to its diagonal.
    matrix: Floats
    # Curvature that the rows do not have, which keeps a step finite. No certificate may count on it.
    padding: Floats
    # The root mean square of each column as it is stored, by the rows' curvatures. Rounding follows it.
    sizes: Floats

    least_damping: ClassVar[float] = 1e-12
    # The share of a column's size that may be left in its gradient as rounding. More could hide the slope
    # along near duplicates, which a matrix cannot tell from exact ones.
    rounding: ClassVar[float] = 3e-16

    @property
    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def times(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def factor(self, free: np.ndarray | None = None, damping: float = 0.0) -> Factor:
        """Of the part on the free weights, with its diagonal raised by the share `damping`."""
        return Cholesky.of(self.matrix if free is None else self.matrix[free][:, free], damping)


@storable("root-hessian")
@dataclass(frozen=True)
class RootHessian:
    """R'R + diag(ridge), where the ridge is the L2 term and the padding."""

    root: Matrix
    ridge: Floats
    padding: Floats
    sizes: Floats

    least_damping: ClassVar[float] = 1e-30
    # A root misses no direction but that of exact duplicates, so this may be generous.
    rounding: ClassVar[float] = 1e-12

    @cached_property
    def diagonal(self) -> Floats:
        return np.asarray((self.root * self.root).sum(axis=0) + self.ridge)

    def times(self, vector: Floats) -> Floats:
        return np.asarray(self.root.T @ (self.root @ vector) + self.ridge * vector)

    def factor(self, free: np.ndarray | None = None, damping: float = 0.0) -> Factor:
        chosen = slice(None) if free is None else np.flatnonzero(free)
        by_rows = Woodbury if self.root.shape[0] <= MOST_KERNEL_ROWS else ConjugateGradients
        kind = by_rows if sparse.issparse(self.root) else Spectral
        diagonal = (self.ridge + damping * self.diagonal)[chosen]
        return kind.of(self.root[:, chosen], diagonal, self.sizes[chosen], damped=damping > 0)


Hessian = DenseHessian | RootHessian

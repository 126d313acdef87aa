"""Solving with a Hessian that may be badly scaled or singular."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

# Beside a diagonal of 1, this is as small a ridge as rounding leaves meaningful.
_RIDGE = 1e-13
_LEAF = 32


@storable("cholesky")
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

    def solve(self, vector: Floats) -> Floats:
        lower, solved = self.lower, vector * self.scale
        for leaf, inverse in self._leaves:
            if leaf.start:
                solved[leaf] -= lower[leaf, : leaf.start] @ solved[: leaf.start]
            solved[leaf] = inverse @ solved[leaf]
        for leaf, inverse in reversed(self._leaves):
            solved[leaf] = solved[leaf] @ inverse
            if leaf.start:
                solved[: leaf.start] -= solved[leaf] @ lower[leaf, : leaf.start]
        return solved * self.scale

    @cached_property
    def _leaves(self) -> list[tuple[slice, np.ndarray]]:
        """The inverses of the blocks on the diagonal.

        NumPy has no triangular solver, and SciPy's would load a second BLAS, which a small fit would feel.
        """
        leaves = [slice(start, start + _LEAF) for start in range(0, len(self.scale), _LEAF)]
        return [(leaf, np.linalg.inv(self.lower[leaf, leaf])) for leaf in leaves]

"""The shape of each effect's penalty.

Weights are a basis times coefficients, and the penalty on a coefficient is its square over its variance.
Those variances are a sum of a few fixed spectra, each with a strength that is learnt. Cosines diagonalise
the penalties on neighbours' differences: with variances 1 / k^2 the first differences, and with 1 / k^4
the second. A flat spectrum is a plain L2 penalty.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.additive.layout import Axis

_POWERS = np.array([4.0, 2.0, 0.0])
# With more levels than this, a curve for each costs more than a weight for each cell is worse.
MOST_CURVES = 200


@storable("effect-prior")
@dataclass(frozen=True)
class Prior:
    """Coefficients have the shape (outputs, copies, rank), and weights (outputs, cells)."""

    copies: int
    # A row for each strength, scaled so that a strength is about the variance of the effect on the score.
    spectra: Floats
    # None if each cell is a coefficient. The basis of a surface has the products of two bases' columns.
    bases: tuple[Floats, ...] = ()
    # Whether the copy, and not the place in it, is what changes from one cell to the next.
    interleaved: bool = False
    # For a surface, the columns of each basis that are multiplied.
    products: np.ndarray | None = None

    @property
    def rank(self) -> int:
        return len(self.spectra[0])

    @cached_property
    def basis(self) -> Floats:
        if self.products is None:
            return self.bases[0]
        first, second = (basis[:, columns] for basis, columns in zip(self.bases, self.products, strict=True))
        return (first[:, None] * second).reshape(-1, self.rank)

    def weights(self, coefficients: Floats) -> Floats:
        cells = coefficients @ self.basis.T if self.bases else coefficients
        return (cells.swapaxes(1, 2) if self.interleaved else cells).reshape(len(cells), -1)

    def project(self, totals: Floats) -> Floats:
        """The transpose of `weights`."""
        return self._by_copy(totals) @ self.basis if self.bases else totals[:, :, None]

    def gram(self, curvature: Floats) -> Floats:
        """The Hessian of the loss by each copy's coefficients."""
        if not self.bases:
            return curvature[:, :, None, None]
        if curvature.ndim == 3:
            return (self.basis.T @ curvature @ self.basis)[:, None]
        return (self.basis.T * self._by_copy(curvature)[:, :, None]) @ self.basis

    def gram_diagonal(self, curvature: Floats) -> Floats:
        if not self.bases or curvature.ndim == 3:
            return np.diagonal(self.gram(curvature), axis1=2, axis2=3)
        return self._by_copy(curvature) @ np.square(self.basis)

    def _by_copy(self, cells: Floats) -> Floats:
        if self.interleaved:
            return cells.reshape(len(cells), -1, self.copies).swapaxes(1, 2)
        return cells.reshape(len(cells), self.copies, -1)


def independent(width: int, square_length: float = 1.0) -> Prior:
    """For features whose squares sum to `square_length` in a row."""
    return Prior(width, np.array([[1.0 / square_length]]))


def slopes(spreads: Floats) -> Prior:
    """One strength that all the columns share, and one for each that stands out."""
    count = len(spreads)
    spectra = np.vstack([np.ones(count), np.eye(count)]) if count > 1 else np.ones((1, 1))
    return Prior(1, spectra, (np.diag(1.0 / spreads),))


def of_cells(axes: tuple[Axis, ...], shares: list[Floats], most_rank: int, centred: bool = True) -> Prior:
    """For one axis or two. `shares` has the weight of the rows in each cell of each.

    A `centred` prior leaves the margins to other terms.
    """
    cells, is_curve = int(np.prod([axis.size for axis in axes])), [axis.ordered > 1 for axis in axes]
    if not any(is_curve):
        return independent(cells)
    if len(axes) == 2 and all(is_curve):
        (first, across), (second, down) = (_cosines(a, s, centred) for a, s in zip(axes, shares, strict=True))
        roughness = np.outer(across, down).ravel()
        kept = np.argsort(roughness, kind="stable")[:most_rank]
        products = np.array(np.divmod(kept, len(down)))
        return Prior(1, _spectra(roughness[kept]), (first, second), products=products)
    along = is_curve.index(True)
    axis = axes[along]
    if cells > MOST_CURVES * axis.size:
        return independent(cells)
    basis, frequencies = _cosines(axis, shares[along], centred)
    spectra = _spectra(frequencies[:most_rank])
    if axis.ordered < axis.size:  # gaps may differ from all values, however smooth the curve
        spectra = np.vstack([spectra, np.eye(spectra.shape[1])[0]])
    interleaved = len(axes) == 2 and along == 0
    return Prior(cells // axis.size, spectra, (np.ascontiguousarray(basis[:, :most_rank]),), interleaved)


def _cosines(axis: Axis, shares: Floats, centred: bool) -> tuple[Floats, Floats]:
    """A basis, from smooth to rough, and the frequency of each column. The first is for gaps, if any."""
    count, frequencies = axis.ordered, np.arange(float(centred), axis.ordered)
    basis = np.zeros((axis.size, len(frequencies)))
    basis[:count] = np.sqrt(2) * np.cos(np.outer(np.arange(count) + 0.5, frequencies) * np.pi / count)
    known = shares[:count] + 1e-9 * shares.sum() + 1e-300
    known /= known.sum()
    if centred:
        basis[:count] -= known @ basis[:count]
    if count < axis.size:
        gap = np.eye(axis.size)[-1] - centred * shares[-1] / max(shares.sum(), 1e-300)
        basis, frequencies = np.column_stack([gap, basis]), np.append(1.0, frequencies)
    return basis, np.maximum(frequencies, 1.0)


def _spectra(roughness: Floats) -> Floats:
    spectra = roughness ** -(_POWERS if len(roughness) > 2 else _POWERS[1:2])[:, None]
    return np.asarray(spectra / spectra.sum(axis=1, keepdims=True))

"""How strong an effect's prior should be: the strengths that make the rows most likely.

The loss is taken as quadratic in the effect's coefficients c, with the others held: c' G c / 2 - b' c, in
units of the noise. Evidence is the log of the marginal likelihood, less that of having no such effect.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flinkml_opt.objective.vectors import Floats

# The ratios of signal to noise that a first guess tries, for the coefficient that is best measured.
_RATIOS = 4.0 ** np.arange(-3, 11)
# A strength stays above this ratio, since the update cannot leave 0.
_LEAST_RATIO = 1e-4
# The most coefficients for which the guess is worked out one by one. More are pooled by their curvature.
_MOST_APART = 256


@dataclass(frozen=True)
class Posterior:
    mean: Floats
    evidence: float
    # For each column of the basis, over all outputs and copies: the effective degrees of freedom, and the
    # squares of the mean in units of the prior.
    freedom: Floats
    squares: Floats

    @classmethod
    def of(cls, gram: Floats, pull: Floats, variances: Floats) -> Self:
        spreads = np.sqrt(variances)
        inverse, log_determinant = whitened_inverse(gram, spreads)
        whitened = applied(inverse, pull * spreads)
        mean = whitened * spreads
        freedom = (1.0 - np.diagonal(inverse, axis1=2, axis2=3)).sum(axis=(0, 1))
        evidence = (float(np.vdot(mean, pull)) - log_determinant) / 2
        return cls(mean, evidence, freedom, np.square(whitened).sum(axis=(0, 1)))


def whitened_inverse(gram: Floats, spreads: Floats) -> tuple[Floats, float]:
    """(I + s G s)^-1 for each output and copy, and the log of the determinant of them all."""
    matrix = gram * spreads * spreads[:, None] + np.eye(len(spreads))
    if len(spreads) == 1:
        return 1.0 / matrix, float(np.log(matrix).sum())
    from scipy.linalg.lapack import dpotrf, dtrtri

    # Where a fit is exact, rounding in G can outweigh the 1.
    np.einsum("...ii->...i", matrix)[...] *= 1.0 + 1e-12
    roots = np.array(
        [dtrtri(dpotrf(part, lower=1)[0], lower=1)[0] for part in matrix.reshape(-1, *gram.shape[2:])]
    )
    log_determinant = -2 * float(np.log(np.diagonal(roots, axis1=1, axis2=2)).sum())
    return (roots.swapaxes(1, 2) @ roots).reshape(gram.shape), log_determinant


def applied(matrices: Floats, vectors: Floats) -> Floats:
    return matrices[..., 0] * vectors if vectors.shape[-1] == 1 else (matrices @ vectors[..., None])[..., 0]


def updated(strengths: Floats, spectra: Floats, posterior: Posterior, diagonal: Floats) -> Floats:
    """One Fellner-Schall step: each strength moves by the ratio of what it explains to what it costs."""
    shares = spectra / (strengths @ spectra)
    ratios = (shares @ posterior.squares) / np.maximum(shares @ posterior.freedom, 1e-300)
    return np.asarray(np.maximum(strengths * ratios, _LEAST_RATIO * _units(spectra, diagonal)))


def first_guess(spectra: Floats, diagonal: Floats, pull: Floats) -> tuple[Floats, float]:
    """Each spectrum's best strength on its own, and the best evidence, as if G were diagonal."""
    units = _units(spectra, diagonal)
    squares, curvatures, counts = _pooled(pull, diagonal)
    strengths, best = np.empty(len(spectra)), -np.inf
    for number, (spectrum, unit) in enumerate(zip(spectra, units, strict=True)):
        used = np.flatnonzero(spectrum)
        variances = (_RATIOS * unit)[:, None, None] * spectrum[used]
        signal = variances * curvatures[:, used]
        gains = variances * squares[:, used] / (1.0 + signal) - counts[:, used] * np.log1p(signal)
        evidence = gains.sum(axis=(1, 2)) / 2
        strengths[number], best = _RATIOS[evidence.argmax()] * unit, max(best, evidence.max())
    return strengths, float(best)


def _units(spectra: Floats, diagonal: Floats) -> Floats:
    """The strengths at which signal equals noise, for the coefficient that is best measured."""
    return np.asarray(1.0 / np.maximum((spectra * diagonal.max(axis=(0, 1))).max(axis=1), 1e-100))


def _pooled(pull: Floats, diagonal: Floats) -> tuple[Floats, Floats, Floats]:
    """Sums of b^2, mean curvatures and counts, for coefficients with about the same curvature."""
    squares, curvatures = np.square(pull).reshape(-1, pull.shape[2]), diagonal.reshape(-1, pull.shape[2])
    if pull.shape[2] > 1 or len(squares) <= _MOST_APART:
        return squares, curvatures, np.ones(squares.shape)
    seen = np.flatnonzero(curvatures)
    squares, curvatures = squares.take(seen), curvatures.take(seen)
    exponents = np.frexp(curvatures)[1]
    pools = exponents - exponents.min(initial=exponents.max(initial=0))
    counts = np.bincount(pools).astype(np.float64)
    means = np.bincount(pools, curvatures) / np.maximum(counts, 1.0)
    return np.asarray(np.bincount(pools, squares), np.float64)[:, None], means[:, None], counts[:, None]

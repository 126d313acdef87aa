"""The stand-in for the Hessian: dense on some columns, or on all, and diagonal on the rest.

It works on centred features, which parts the intercept from the weights without making sparse data dense.
"""

from dataclasses import dataclass, replace

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.cholesky import Cholesky
from flinkml_opt.solvers.newton.curvature import Gram
from flinkml_opt.solvers.newton.lasso import minimize_lasso
from flinkml_opt.solvers.newton.long_arrays import piecewise, scaled
from flinkml_opt.solvers.newton.penalty import Columns, Penalty
from flinkml_opt.solvers.newton.probes import Probe, Reading
from flinkml_opt.solvers.newton.problem import Problem

# What rounding leaves of a mean square when the squared mean is taken from it.
_CANCELLATION = 1e-13
_TINY = 1e-100
# Along collinear columns an L1 penalty slopes and nothing bends, so an undamped step would have no end.
_ORTHANT_RIDGE = 1e-2


@storable("metric")
@dataclass(frozen=True)
class Metric:
    centre: Floats
    # The loss's curvature along each output's intercept.
    totals: Floats
    # 1 / curvature along each centred weight, and 0 for those that stay as they are. Shape (features, 1).
    inverse: Floats
    # The root mean square of a row's distance from the centre, in standardised units.
    radius: float
    fit_intercept: bool
    # The rows of a point that the dense part spans, and its matrices: one in all, or one for each output.
    rows: np.ndarray
    matrices: list[Floats]
    factors: list[Cholesky]

    def centred(self, gradient: Floats, out: Floats | None = None) -> Floats:
        """The gradient by the weights of centred features."""

        def shift(part: Floats, centre: Floats, out: Floats) -> None:
            np.subtract(part, np.dot(centre[:, None], gradient[-1:]), out=out)

        centred = np.empty(gradient.shape) if out is None else out
        piecewise(shift, gradient[:-1], self.centre, centred[:-1])
        centred[-1] = gradient[-1]
        return centred

    def uncentred(self, step: Floats) -> Floats:
        """A step in the weights of centred features, changed in place to the input's terms."""
        step[-1] -= piecewise(lambda part, centre: np.dot(centre, part), step[:-1], self.centre)
        return step

    def solve(self, gradient: Floats) -> Floats:
        """The inverse times `gradient`, in place."""
        return self.uncentred(self.solve_centred(self.centred(gradient, out=gradient)))

    def solve_centred(self, step: Floats, free: np.ndarray | None = None) -> Floats:
        """The same for centred features. The mask is that of a `restricted` metric."""
        pulls = self._grouped(step)
        scaled(step[:-1], self.inverse, out=step[:-1])
        step[-1] *= self.fit_intercept / self.totals
        if len(self.factors) == 1 and free is None:
            step[self.rows] = self.factors[0].solve(pulls[0]).reshape(step.shape[1], -1).T
        elif self.matrices:
            masks = np.ones(pulls.shape, bool) if free is None else self._grouped(free)
            solved = np.zeros_like(pulls)
            for group, (factor, mask) in enumerate(zip(self.factors, masks, strict=True)):
                solved[group, mask] = factor.solve(pulls[group, mask])
            step[self.rows] = solved.reshape(step.shape[1], -1).T
        return step

    def restricted(self, free: np.ndarray, most_inverse: Floats) -> "Metric":
        """The part that spans the free weights, with a cap on the diagonal's inverse."""
        masks = self._grouped(free)
        parts = (matrix[mask][:, mask] for matrix, mask in zip(self.matrices, masks, strict=False))
        factors = [Cholesky.of(part, _ORTHANT_RIDGE) for part in parts]
        return replace(self, inverse=np.minimum(self.inverse, most_inverse), factors=factors)

    def spans(self, point: Floats) -> bool:
        """Whether one dense matrix spans all the weights that are not zero."""
        inside = self.rows[self.rows < len(self.centre)]
        return len(self.matrices) == 1 and np.count_nonzero(point[inside]) == np.count_nonzero(point[:-1])

    def proximal_step(
        self, point: Floats, gradient: Floats, l1: Floats, small_gain: float
    ) -> tuple[Floats, bool]:
        """The step to the minimum of the dense part's model, and whether that was found."""
        start, pull, l1 = (self._grouped(part)[0] for part in (point, self.centred(gradient), l1))
        start = np.where(l1 > 0, start, 0.0)
        end, found = minimize_lasso(self.matrices[0], pull, start, l1, small_gain)
        step = np.zeros_like(point)
        step[self.rows] = (end - start).reshape(step.shape[1], -1).T
        return self.uncentred(step), found

    def bend(self, step: Floats) -> tuple[float, float]:
        """The dense part's curvature along a step, and what that would be if no terms cancelled."""
        centred = step.copy()
        centred[-1] += self.centre @ step[:-1]
        (moves,), (matrix,) = self._grouped(centred), self.matrices
        return float(moves @ matrix @ moves), float(np.abs(moves) @ np.sqrt(matrix.diagonal())) ** 2

    def _grouped(self, values: np.ndarray) -> np.ndarray:
        groups = max(len(self.matrices), 1)
        spanned: np.ndarray = values[self.rows].T
        return spanned.reshape(groups, spanned.size // groups)


def measure_metric(
    probe: Probe, reading: Reading, penalty: Penalty, columns: Columns, problem: Problem
) -> Metric:
    fit_intercept = problem.fit_intercept
    totals, centre, curvature = curvature_by_feature(reading, fit_intercept)
    total = totals.sum() / len(totals)
    radius = float(np.sqrt((curvature / columns.spread**2).sum() / total))
    if problem.has_few_bent_rows:
        # A nearly even metric keeps the steps within the span of the rows, where the optimum lies.
        curvature += 30 * (curvature / columns.spread**2).mean() * columns.spread**2
    # With few rows and a weak penalty, a more even metric saves a fifth of the passes, for the same reason.
    loose = problem.bends_gently and problem.summary.features > problem.summary.rows and not penalty.has_l1
    curvature += penalty.l2 * (4 if loose and penalty.constant * reading.weight <= 1 else 1)
    if not penalty.has_l2:
        # No row that bends has these features. This is what a single one would add.
        flat, extent = curvature[:, 0] <= _TINY, columns.extent(centre)
        curvature[flat, 0] = total / reading.weight * (1.0 if extent is None else extent[flat] ** 2) + _TINY
    inverse = 1.0 / curvature
    inverse[columns.constant] = 0.0
    if not reading.grams:
        return Metric(centre, totals, inverse, radius, fit_intercept, np.zeros(0, np.intp), [], [])

    assert probe.gram is not None
    features = len(centre)
    spanned = np.arange(features) if probe.gram.columns is None else probe.gram.columns
    kept, own_centre = _with_last(inverse[spanned, 0] > 0, fit_intercept), centre[spanned]
    ridge = _with_last(
        penalty.l2[spanned, 0] if np.ndim(penalty.l2) else np.full(len(spanned), penalty.l2, float), 0
    )
    if columns.lowest is None:  # so constant columns are not known, and must not seem free to move
        ridge[:-1] += _CANCELLATION * total * own_centre**2
    fallback = _with_last(curvature[spanned, 0], total)[kept]
    matrices = [
        _penalized(gram.about(own_centre), kept, reading.weight, ridge[kept], fallback)
        for gram in reading.grams
    ]
    factors = [] if penalty.has_l1 else [Cholesky.of(matrix) for matrix in matrices]
    rows = _with_last(spanned, features)[kept]
    return Metric(centre, totals, inverse, radius, fit_intercept, rows, matrices, factors)


def curvature_by_feature(reading: Reading, fit_intercept: bool) -> tuple[Floats, Floats, Floats]:
    """The intercepts' curvatures, the centre, and each centred feature's curvature, as means."""
    if reading.diagonal:
        origin: Floats | float = 0.0
        totals, first, second = reading.diagonal.totals, reading.diagonal.first, reading.diagonal.second
    else:
        origin = reading.grams[0].centre
        grams = [gram.about(reading.grams[0].centre).matrix for gram in reading.grams]
        blocks = [gram[output, :, output] for gram in grams for output in range(len(gram))]
        parts = np.array([(block[-1], block.diagonal()) for block in blocks])
        totals, (first, second) = parts[:, 0, -1], parts[:, :, :-1].sum(axis=0) / len(blocks)
    totals = np.maximum(totals, _TINY * reading.weight)
    total = totals.sum() / len(totals)
    if fit_intercept:
        shift = first / total
        centre = shift + origin if np.ndim(origin) else shift
        second = np.maximum(second - first * shift, _CANCELLATION * second)
    else:
        centre = np.zeros_like(first)
        second = np.maximum(second + origin * (2 * first + total * origin), 0.0)
    second /= reading.weight
    return totals / reading.weight, centre, second[:, None]


def _with_last(values: np.ndarray, last: float) -> np.ndarray:
    """`np.append`, in a third of its time."""
    longer = np.empty(len(values) + 1, values.dtype)
    longer[:-1], longer[-1] = values, last
    return longer


def _penalized(gram: Gram, kept: np.ndarray, weight: float, ridge: Floats, fallback: Floats) -> Floats:
    outputs = len(gram.matrix)
    matrix = gram.matrix.reshape(outputs * len(kept), -1)
    if not kept.all():
        mask = np.tile(kept, outputs)
        matrix = matrix[mask][:, mask]
    matrix = matrix / weight
    diagonal = matrix.diagonal() + np.concatenate([ridge] * outputs)
    np.fill_diagonal(matrix, np.where(diagonal > _TINY, diagonal, np.concatenate([fallback] * outputs)))
    return matrix

"""The stand-in for the Hessian: dense on some columns, or on all, and diagonal on the rest.

It works on centred features, which parts the intercept from the weights without making sparse data dense.
"""

from dataclasses import dataclass, replace

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.columns import Columns
from flinkml_opt.solvers.newton.curvature import Gram, GramRoot
from flinkml_opt.solvers.newton.evaluation import EvaluationPoint, PointSums
from flinkml_opt.solvers.newton.hessian import DenseHessian, Factor, Hessian, RootHessian
from flinkml_opt.solvers.newton.lasso import minimize_lasso
from flinkml_opt.solvers.newton.long_arrays import by_segments, scaled
from flinkml_opt.solvers.newton.penalty import Penalty
from flinkml_opt.solvers.newton.problem import Problem

# What rounding leaves of a mean square when the squared mean is taken from it.
_CANCELLATION = 1e-13
# Curvature that counts as none, and still has a finite inverse square.
_TINY = 1e-100
# Along collinear columns an L1 penalty slopes and nothing curves, so an undamped step would have no end.
_ORTHANT_DAMPING = 1e-2
# With more features than rows the optimum lies in the span of the rows, and a nearly even diagonal keeps
# the steps there. These multiples of the mean curvature, and of a weak L2 term, took the fewest passes.
_EVENING, _WEAK_L2_EVENING = 30, 4
# Where a weight's rows have gone flat, the L1 term alone may pull it this many times as far as zero.
OVERSHOOT = 4.0


@storable("preconditioner")
@dataclass(frozen=True)
class Preconditioner:
    centre: Floats
    # The features' means by the rows' curvatures, where those are not the centre.
    mean: Floats | None
    # The loss's curvature along each output's intercept.
    totals: Floats
    # 1 / curvature along each centred weight, and 0 for those that stay as they are. Shape (features, 1).
    inverse: Floats
    # A mask of the features that no curved row has.
    flat: np.ndarray
    # The root mean square of a row's distance from the mean, in standardised units.
    radius: float
    fit_intercept: bool
    # The rows of a point that the dense part spans, and its Hessians: one in all, or one for each output.
    rows: np.ndarray
    hessians: list[Hessian]
    factors: list[Factor]

    @property
    def has_root(self) -> bool:
        return any(isinstance(hessian, RootHessian) for hessian in self.hessians)

    def prediction_rounding(self, point: Floats) -> float:
        """What rounding does to the predictions of the dense part, by the rows' curvatures."""
        parts = zip(self.hessians, self.grouped(point), strict=False)
        return float(np.finfo(float).eps * sum(hessian.sizes @ np.abs(part) for hessian, part in parts))

    def centred(self, gradient: Floats, out: Floats | None = None, centre: Floats | None = None) -> Floats:
        """The gradient by the weights of centred features."""

        def shift(part: Floats, centre: Floats, out: Floats) -> None:
            np.subtract(part, np.dot(centre[:, None], gradient[-1:]), out=out)

        centred = np.empty(gradient.shape) if out is None else out
        by_segments(shift, gradient[:-1], self.centre if centre is None else centre, centred[:-1])
        centred[-1] = gradient[-1]
        return centred

    def uncentred(self, step: Floats) -> Floats:
        """A step in the weights of centred features, changed in place to the input's terms."""
        step[-1] -= by_segments(lambda part, centre: np.dot(centre, part), step[:-1], self.centre)
        return step

    def solve(self, gradient: Floats) -> Floats:
        """The inverse times `gradient`, in place."""
        return self.uncentred(self.solve_centred(self.centred(gradient, out=gradient)))

    def solve_centred(self, step: Floats, free: np.ndarray | None = None) -> Floats:
        """The same for centred features. The mask is that of a `restricted` preconditioner."""
        pulls = self.grouped(step)
        scaled(step[:-1], self.inverse, out=step[:-1])
        step[-1] *= self.fit_intercept / self.totals
        masks = np.ones(pulls.shape, bool) if free is None else self.grouped(free)
        solved = np.zeros_like(pulls)
        for group, factor in enumerate(self.factors):
            solved[group, masks[group]] = factor.solve(pulls[group, masks[group]])
        step[self.rows] = solved.reshape(step.shape[1], -1).T
        return step

    def restricted(self, free: np.ndarray, most_inverse: Floats) -> "Preconditioner":
        """The part that spans the free weights, with a cap on the diagonal's inverse."""
        parts = zip(self.hessians, self.grouped(free), strict=False)
        factors = [hessian.factor(mask, _ORTHANT_DAMPING) for hessian, mask in parts]
        return replace(self, inverse=np.minimum(self.inverse, most_inverse), factors=factors)

    def spans(self, point: Floats) -> bool:
        """Whether one Hessian spans all the weights that are not zero."""
        inside = self.rows[self.rows < len(self.centre)]
        return len(self.hessians) == 1 and np.count_nonzero(point[inside]) == np.count_nonzero(point[:-1])

    def newton_step(self, point: Floats, gradient: Floats, penalty: Penalty, small_gain: float) -> Floats:
        """The step to the minimum of the dense part's model, for centred features. Other weights stay."""
        pulls = self.grouped(self.centred(gradient))
        if penalty.has_l1:
            l1 = self.grouped(penalty.l1_of(point))
            starts = np.where(l1 > 0, self.grouped(point), 0.0)
            models = zip(self.hessians, pulls, starts, l1, strict=True)
            solved = np.array([minimize_lasso(*model, small_gain) for model in models])
        else:
            solved = -np.array([factor.solve(pull) for factor, pull in zip(self.factors, pulls, strict=True)])
        step = np.zeros_like(point)
        step[self.rows] = solved.reshape(step.shape[1], -1).T
        return step

    def grouped(self, values: np.ndarray) -> np.ndarray:
        """The entries that the dense part spans, with a row for each Hessian."""
        groups = max(len(self.hessians), 1)
        spanned: np.ndarray = values[self.rows].T
        return spanned.reshape(groups, spanned.size // groups)


def preconditioner_of(
    at: EvaluationPoint, sums: PointSums, penalty: Penalty, columns: Columns, problem: Problem
) -> Preconditioner:
    fit_intercept, features = problem.fit_intercept, problem.summary.features
    totals, mean, curvature = curvature_by_feature(sums, fit_intercept)
    total = totals.sum() / len(totals)
    radius = float(np.sqrt((curvature / columns.spread**2).sum() / total))
    spanned = np.zeros(0, np.intp) if at.gram is None else at.gram.columns
    spanned = np.arange(features) if spanned is None else spanned
    squares = curvature[spanned, 0] + total * mean[spanned] ** 2
    flat = curvature[:, 0] <= _TINY
    if problem.has_few_curved_rows:
        curvature += _EVENING * (curvature / columns.spread**2).mean() * columns.spread**2
    loose = problem.traits.self_concordant and problem.is_wide and not penalty.has_l1
    curvature += penalty.l2 * (_WEAK_L2_EVENING if loose and penalty.constant * sums.weight <= 1 else 1)
    if not penalty.has_l2:
        # What a single curved row would add.
        one_row, extent = total / problem.summary.rows, columns.extent(mean)
        curvature[flat, 0] += one_row * (1.0 if extent is None else extent[flat] ** 2) + _TINY
    inverse = 1.0 / curvature
    inverse[columns.constant] = 0.0
    result = Preconditioner(mean, None, totals, inverse, flat, radius, fit_intercept, spanned, [], [])
    if not sums.grams:
        return result

    kept = np.append(inverse[spanned, 0] > 0, fit_intercept)
    rows, outputs = np.append(spanned, features)[kept], len(totals) // len(sums.grams)

    def for_each_weight(of_features: Floats, of_intercept: float) -> Floats:
        return np.concatenate([np.concatenate([of_features, [of_intercept]])[kept]] * outputs)

    l2 = for_each_weight(np.broadcast_to(penalty.l2, (features, 1))[spanned, 0], 0.0)
    fallbacks = np.array([for_each_weight(curvature[spanned, 0], total)] * len(sums.grams))
    sizes = np.sqrt(np.maximum(for_each_weight(squares, total), fallbacks[0]))
    if penalty.has_l1:
        pulls = (penalty.l1_of(at.point) / (OVERSHOOT * np.abs(at.point)))[rows].T.reshape(fallbacks.shape)
        fallbacks = np.where(pulls > 0, np.minimum(fallbacks, pulls), fallbacks)
    mask, hessians = np.concatenate([kept] * outputs), list[Hessian]()
    for gram, fallback in zip(sums.grams, fallbacks, strict=True):
        if isinstance(gram, GramRoot):
            root = gram.root[:, np.flatnonzero(mask)] / sums.weight**0.5
            padding = np.where((root * root).sum(axis=0) + l2 > _TINY, 0.0, fallback)
            if outputs > 1 and fit_intercept:
                padding[-1] += total  # to move all intercepts alike changes nothing, so one may stay
            hessians.append(RootHessian(root, l2 + padding, padding, sizes))
            result = replace(result, centre=mean.copy(), mean=mean)
            result.centre[spanned] = gram.centre
        else:
            matrix = gram.about(mean[spanned]).matrix.reshape(len(mask), -1)
            matrix = (matrix if mask.all() else matrix[mask][:, mask]) / sums.weight
            padding = np.where(matrix.diagonal() + l2 > _TINY, 0.0, fallback)
            if columns.lowest is None:  # so constant columns are not known, and must not seem free to move
                rounding = for_each_weight(_CANCELLATION * total * mean[spanned] ** 2, 0.0)
                padding += np.where(matrix.diagonal() < _CANCELLATION * rounding, rounding, 0.0)
            np.fill_diagonal(matrix, matrix.diagonal() + l2 + padding)
            hessians.append(DenseHessian(matrix, padding, sizes))
    factors = [] if penalty.has_l1 else [hessian.factor() for hessian in hessians]
    return replace(result, rows=rows, hessians=hessians, factors=factors)


def curvature_by_feature(sums: PointSums, fit_intercept: bool) -> tuple[Floats, Floats, Floats]:
    """The intercepts' curvatures, the features' means, and each centred feature's curvature."""
    if sums.diagonal:
        origin: Floats | float = 0.0
        totals, first, second = sums.diagonal.totals, sums.diagonal.first, sums.diagonal.second
    else:
        (gram,) = sums.grams
        assert isinstance(gram, Gram)
        origin, own = gram.centre, [gram.matrix[output, :, output] for output in range(len(gram.matrix))]
        parts = np.array([(matrix[-1], matrix.diagonal()) for matrix in own])
        totals, (first, second) = parts[:, 0, -1], parts[:, :, :-1].mean(axis=0)
    totals = np.maximum(totals, _TINY * sums.weight)
    total = totals.sum() / len(totals)
    if fit_intercept:
        shift = first / total
        mean = shift + origin if np.ndim(origin) else shift
        second = np.maximum(second - first * shift, _CANCELLATION * second)
    else:
        mean = np.zeros_like(first)
        second = np.maximum(second + origin * (2 * first + total * origin), 0.0)
    second /= sums.weight
    return totals / sums.weight, mean, second[:, None]

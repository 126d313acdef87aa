"""When a descent may be called converged. docs/solvers.md gives the reasoning."""

import math
from dataclasses import dataclass

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.columns import Columns
from flinkml_opt.solvers.newton.curvature import LEAST_CHANCE
from flinkml_opt.solvers.newton.evaluation import EvaluationPoint, PointSums
from flinkml_opt.solvers.newton.lasso import steepest_slope
from flinkml_opt.solvers.newton.line_search import Iterate, slope_along
from flinkml_opt.solvers.newton.penalty import Penalty
from flinkml_opt.solvers.newton.preconditioner import Preconditioner
from flinkml_opt.solvers.newton.problem import Problem

# The share of its radius that a step may move a row, for its curvature to stay within a factor of 2.
_SAFE_MOVE = 0.5
# The share of a product's terms that rounding may leave in it.
_PRODUCT_ROUNDING = 2e-15
# The share of a column's size that rounding leaves in its gradient at worst.
_GRADIENT_ROUNDING = 3e-14
# A step with less than this share of its columns' curvature runs between near duplicates.
_NEAR_DUPLICATES = 1e-10
# Curvature that may end at once says little of how far the intercept has yet to go: this many units.
_INTERCEPT_DOUBT = 0.1


@dataclass(frozen=True)
class Evidence:
    """What one pass has shown at an accepted iterate."""

    problem: Problem
    penalty: Penalty
    columns: Columns
    at: EvaluationPoint
    sums: PointSums
    here: Iterate
    preconditioner: Preconditioner
    # The share of the rows that its dense part was taken from.
    rate: float
    # Without smoothing.
    objective: float

    @property
    def slack(self) -> float:
        """What smoothing or screening hides: the gap that would remain at the optimum of what is left."""
        return max(self.objective - self._tangent, 0.0)

    @property
    def _tangent(self) -> float:
        """The objective here, with the loss replaced by a plane that lies below it everywhere."""
        return self.here.value + (self.sums.minorant - self.sums.loss) / self.sums.weight

    @property
    def _heaviest_row(self) -> float:
        """The most rows that one of the sample stands for."""
        return 1.0 if self.rate == 1 else 1.0 / (LEAST_CHANCE * self.rate)

    @property
    def is_separable(self) -> bool:
        unpenalized = not (self.penalty.has_l1 or self.penalty.has_l2)
        return unpenalized and self.problem.traits.logistic and self.sums.worst_loss < 0.99 * math.log(2)

    def relative(self, gap: float) -> float:
        return self.problem.relative(gap, self.objective)

    def lower_bound(self) -> float:
        """The value of the dual at the rows' slopes, each moved along its curvature until they sum to 0."""
        problem, sums, at, preconditioner = self.problem, self.sums, self.at, self.preconditioner
        trivial = 0.0 if problem.traits.non_negative else -math.inf
        if not (self.penalty.has_l1 or self.penalty.has_l2):
            return trivial
        pull = self.here.gradient[-1] * problem.fit_intercept
        shift = pull / np.maximum(sums.curvature / sums.weight, 1e-300)
        if np.abs(shift).max() > problem.curvature_radius(at.smoothing) and not problem.traits.quadratic:
            return trivial
        measured = at.diagonal or (at.gram and at.gram.rate == 1)
        mean_is_exact = measured and problem.outputs == 1 and not (at.damping or at.barrier)
        blur = 0.0 if mean_is_exact else preconditioner.radius * float(np.linalg.norm(pull))
        gradient = preconditioner.centred(self.here.gradient, centre=preconditioner.mean)[:-1]
        gradient[self.columns.constant] = 0.0
        gap = self.penalty.duality_gap(self.here.point[:-1], gradient, sums.minorant / sums.weight, blur)
        gap += float(pull @ shift) + abs(sums.curvature_by_lever / sums.weight * shift[0])
        if not problem.has_steady_curvature:
            gap += _INTERCEPT_DOUBT * problem.unit * float(np.abs(pull).sum())
        return max(trivial, self._tangent - gap)

    def model_gap(self, decrement: float) -> float:
        """Twice what the quadratic model has left to gain, had the unsampled rows no curvature at all."""
        return (math.sqrt(self._heaviest_row * decrement) + math.sqrt(self.slack)) ** 2

    def decrement_of(self, newton: Floats) -> float:
        return max(-slope_along(self.here, self.preconditioner.uncentred(newton.copy()), self.penalty), 0.0)

    def newton_gap(self, newton: Floats, earlier_decrement: float = math.inf) -> float:
        """The relative gap that a Newton step on the dense part proves, or infinity.

        The step predicts a slope for each row. If no row leaves the reach of its curvature, those slopes
        are a point of the dual. Any gradient that they leave, the penalty must absorb.
        """
        problem, decrement = self.problem, self.decrement_of(newton)
        gap = self.model_gap(decrement)
        if len(self.preconditioner.hessians) > 1 or not self.relative(gap) <= problem.tolerance:
            return math.inf
        if self.at.screening:
            if decrement * self.sums.weight > _SAFE_MOVE**2 * self.at.screening.cutoff:
                return math.inf
        elif not problem.traits.quadratic:
            reach = self._reach(newton)
            if not self._curvature_lasts(reach, earlier_decrement):
                return math.inf
            gap += self.at.damping * reach * abs(self.objective)
        left = self.slopes_left(newton, decrement)
        if left[-1].any():
            return math.inf
        return self.relative(gap + self.penalty.absorbed(left[:-1], self.objective))

    def slopes_left(self, newton: Floats, decrement: float) -> Floats:
        """The most that each weight's slope can be after the step, beyond rounding."""
        preconditioner, l1 = self.preconditioner, self.penalty.l1_of(newton)
        gradient, end = preconditioner.centred(self.here.gradient), self.here.point + newton
        # Outside the dense part, the Cauchy-Schwarz inequality bounds what the step does to the gradient.
        drift = np.sqrt(self._heaviest_row * decrement * end.shape[1] / preconditioner.inverse)
        left = np.abs(gradient + l1 * np.sign(end)) - l1 * (end == 0)
        drift[preconditioner.flat] = 0.0
        left[:-1] += drift
        left[self.columns.constant] = left[-1] = 0.0
        inside = []
        groups = map(preconditioner.grouped, (newton, gradient, end, l1))
        for hessian, step, pull, point, factors in zip(preconditioner.hessians, *groups, strict=True):
            slope = steepest_slope(point, pull + hessian.times(step) - hessian.padding * step, factors)
            roots = hessian.sizes if preconditioner.has_root else np.sqrt(hessian.diagonal)
            rounding = hessian.rounding * hessian.sizes * self._ordinary_slope
            inside.append(np.abs(slope) - rounding - _PRODUCT_ROUNDING * roots * (roots @ np.abs(step)))
        left[preconditioner.rows] = np.reshape(inside, (end.shape[1], -1)).T
        return np.asarray(np.maximum(left, 0.0))

    def runs_between_duplicates(self, newton: Floats) -> bool:
        """Whether the step follows a real slope where the Hessian's products have no digits left."""
        preconditioner = self.preconditioner
        gradient = preconditioner.centred(self.here.gradient)
        groups = map(preconditioner.grouped, (newton, gradient))
        for hessian, step, pull in zip(preconditioner.hessians, *groups, strict=True):
            curvature = step @ (hessian.times(step) - hessian.padding * step)
            rounding = _GRADIENT_ROUNDING * self._ordinary_slope * (hessian.sizes @ np.abs(step))
            if curvature < _NEAR_DUPLICATES * ((hessian.diagonal - hessian.padding) @ step**2):
                return bool(-pull @ step > rounding)
        return False

    @property
    def _ordinary_slope(self) -> float:
        """The root mean square of slope / sqrt(curvature) over the rows, if the loss were quadratic."""
        return math.sqrt(2 * max(abs(self.objective), self.problem.negligible))

    def _reach(self, newton: Floats) -> float:
        """The most that the step can move the prediction of a row that it credits with curvature."""
        preconditioner, asked = self.preconditioner, self.at.gram
        extent = self.columns.extent(preconditioner.centre)
        if extent is None and asked and asked.ranges and asked.centre is not None:
            spanned = slice(None) if asked.columns is None else asked.columns
            extent = np.zeros_like(preconditioner.centre)
            extent[spanned] = self.sums.grams[0].extent + np.abs(
                preconditioner.centre[spanned] - asked.centre
            )
        if extent is None:
            return math.inf
        moves = extent[:, None] * np.abs(newton[:-1])
        # An outlier in the sample shortens the step along its column by as much as it weighs there.
        reach = (
            moves.sum(axis=0) + np.abs(newton[-1]) + (self._heaviest_row - 1) * moves.max(axis=0, initial=0.0)
        )
        # A probability follows the difference of two predictions.
        return float(reach.max()) * min(self.problem.outputs, 2)

    def _curvature_lasts(self, reach: float, earlier_decrement: float) -> bool:
        problem = self.problem
        if self.at.barrier or not reach <= _SAFE_MOVE * problem.curvature_radius(self.at.smoothing):
            return False
        if problem.has_steady_curvature:
            return True
        if problem.traits.piecewise_quadratic and self.rate == 1:
            return reach <= self.sums.least_radius
        # Among many rows, or in an unknown loss, some curvature always ends nearby. The step before shows
        # that this does not matter.
        return self.relative(earlier_decrement) <= problem.tolerance

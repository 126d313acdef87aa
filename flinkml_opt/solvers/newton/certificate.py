"""When a fit may be called converged. docs/solvers.md gives the reasoning."""

import math
from dataclasses import dataclass

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.curvature import LEAST_CHANCE
from flinkml_opt.solvers.newton.fit import Fit, Outcome
from flinkml_opt.solvers.newton.line_search import Foothold
from flinkml_opt.solvers.newton.metric import Metric
from flinkml_opt.solvers.newton.penalty import Columns, Penalty
from flinkml_opt.solvers.newton.probes import Reading
from flinkml_opt.solvers.newton.problem import Problem

# One cell that is M spreads from the rest can hold the decrement down to about 1 / M, and no lower.
_VANISHING = 1e-18
_MOST_STALLS = 12


@dataclass(frozen=True)
class Evidence:
    """What one accepted pass has shown."""

    problem: Problem
    penalty: Penalty
    columns: Columns
    reading: Reading
    here: Foothold
    metric: Metric
    objective: float

    @property
    def slack(self) -> float:
        """What smoothing hides: the gap that would remain at the smoothed optimum."""
        return max(self.objective - self._tangent, 0.0)

    @property
    def _tangent(self) -> float:
        """The objective here, with the loss replaced by a plane that lies below it everywhere."""
        return self.here.value + (self.reading.minorant - self.reading.loss) / self.reading.weight

    def relative(self, gap: float) -> float:
        size = min(abs(self.objective) - gap, self.problem.ordinary)
        return max(gap, 0.0) / max(size, self.problem.negligible, 1e-300)

    def lower_bound(self, fit: Fit) -> float:
        """The value of the dual at the rows' slopes, each moved along its curvature until they sum to 0."""
        floor = 0.0 if self.problem.is_built_in else -math.inf
        if not (self.penalty.has_l1 or self.penalty.has_l2):
            return floor
        reading, metric, probe = self.reading, self.metric, fit.probe
        pull = self.here.gradient[-1] * self.problem.fit_intercept
        shift = pull / np.maximum(reading.bend / reading.weight, 1e-300)
        room = probe.smoothing.width * self.problem.kink if probe.smoothing else self.problem.unit
        if np.abs(shift).max() > room and not self.problem.is_quadratic:
            return floor
        measured = probe.diagonal or (probe.gram and probe.gram.rate == 1)
        centre_is_exact = measured and self.problem.outputs == 1 and not probe.lift
        blur = 0.0 if centre_is_exact else metric.radius * float(np.linalg.norm(pull))
        minorant = reading.minorant / reading.weight
        gradient = metric.centred(self.here.gradient)[:-1]
        gradient[self.columns.constant] = 0.0
        gap = self.penalty.duality_gap(self.here.point[:-1], gradient, minorant, blur)
        gap += float(pull @ shift) + abs(reading.tilt / reading.weight * shift[0])
        if not (self.problem.bends_gently or self.problem.is_hinge):
            # Curvature that may end at once says little of how far the intercept has yet to go.
            gap += 0.1 * self.problem.unit * float(np.abs(pull).sum())
        return max(self._tangent - gap, floor)

    def newton_gap(self, fit: Fit, decrement: float) -> float:
        """Twice what the quadratic model has left to gain, had the unsampled rows no curvature at all."""
        return self.relative((math.sqrt(_heaviest_row(fit) * decrement) + math.sqrt(self.slack)) ** 2)

    def model_holds(self, fit: Fit, step: Floats) -> bool:
        """Whether no row's curvature can vanish on the way to the model's minimum."""
        problem = self.problem
        if problem.is_quadratic:
            return True
        extent, asked = self.columns.extent(self.metric.centre), fit.probe.gram
        if extent is None and asked and asked.ranges:
            # Only the rows that were summed are credited with curvature.
            summed = self.reading.grams[0].extent
            assert summed is not None and asked.centre is not None
            extent = summed + np.abs(self.metric.centre - asked.centre)
        if extent is None:
            return False
        moves = extent[:, None] * np.abs(step[:-1])
        reach = moves.sum(axis=0) + np.abs(step[-1] + self.metric.centre @ step[:-1])
        # An outlier in the sample shortens the step along its column by as much as it weighs there.
        reach += (_heaviest_row(fit) - 1) * moves.max(axis=0, initial=0.0)
        room = fit.probe.smoothing.width * problem.kink if fit.probe.smoothing else problem.unit
        room *= 0.5 if problem.outputs == 1 else 0.25
        if reach.max() > room or fit.probe.lift * problem.unit > 1e-3:
            return False
        if problem.bends_gently or problem.is_hinge:
            return True
        # Curvature that jumps may do so within any distance, so the step before must agree.
        return len(fit.decrements) > 1 and self.relative(fit.decrements[-2]) <= problem.tolerance

    def has_stopped(self, fit: Fit, decrement: float) -> bool:
        """Whether what is left to gain is lost in rounding."""
        tolerance = self.problem.tolerance
        least = 1e-4 * tolerance if fit.stalls >= _MOST_STALLS else _VANISHING
        return self.relative(decrement) <= least and self.newton_gap(fit, decrement) <= tolerance

    def is_separable(self) -> bool:
        unpenalized = not (self.penalty.has_l1 or self.penalty.has_l2)
        return unpenalized and self.problem.is_logistic and self.reading.worst_loss < 0.99 * math.log(2)


def _heaviest_row(fit: Fit) -> float:
    """The most rows that one of the sample stands for."""
    return 1.0 if fit.rate == 1 else 1.0 / (LEAST_CHANCE * fit.rate)


def judge(
    evidence: Evidence, fit: Fit, decrement: float, newton_step: Floats | None
) -> tuple[Outcome | None, float]:
    """The outcome, if there is one, and the relative gap. `newton_step` is by the Hessian at this point."""
    tolerance = evidence.problem.tolerance
    if evidence.is_separable():
        return "separable", math.inf
    gap = evidence.relative(evidence.objective - fit.floor) if fit.floor > -math.inf else math.inf
    if gap <= tolerance:
        return "exact fit" if evidence.objective <= evidence.problem.negligible else "duality gap", gap
    estimate = evidence.newton_gap(fit, decrement)
    if newton_step is not None and estimate <= tolerance and evidence.model_holds(fit, newton_step):
        return "Newton decrement", estimate
    # An old metric may still hold the curvature of an outlier that has long gone flat.
    fresh = fit.probe.diagonal or fit.probe.gram or evidence.problem.is_quadratic
    if fresh and evidence.has_stopped(fit, decrement):
        return "no further descent", tolerance
    if fit.stalls >= 3 * _MOST_STALLS:
        return "stuck", gap
    return None, gap

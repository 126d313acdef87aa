"""One step of one descent: judge the point that was tried, and choose the next.

Newton, proximal Newton and L-BFGS are all this one step. They differ in how much of the Hessian the
preconditioner holds, and so in how much is left for the history to tell.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.certificate import Evidence
from flinkml_opt.solvers.newton.columns import Columns
from flinkml_opt.solvers.newton.costs import SHORT_HISTORY
from flinkml_opt.solvers.newton.evaluation import EvaluationPoint, PointSums
from flinkml_opt.solvers.newton.hessian import Cholesky
from flinkml_opt.solvers.newton.line_search import MOST_TRIALS, Iterate, Search, search_on
from flinkml_opt.solvers.newton.long_arrays import by_segments, plus
from flinkml_opt.solvers.newton.penalty import Penalty
from flinkml_opt.solvers.newton.policy import HessianPolicy
from flinkml_opt.solvers.newton.preconditioner import preconditioner_of
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.rounds import (
    barely_smoothed,
    next_smoothing,
    real_objective,
    round_is_over,
    smoothing_for_newton,
)
from flinkml_opt.solvers.newton.row_terms import Screening
from flinkml_opt.solvers.newton.state import Descent, Outcome
from flinkml_opt.solvers.newton.steps import Step, choose_step

# Damping, for each unit. It starts at the first where curvature may be missing, rises tenfold within the
# next two after a step that was cut below `_SHORT_STEP`, and falls tenfold after a whole one, to nothing.
_FIRST_DAMPING, _LEAST_RAISED_DAMPING, _MOST_DAMPING, _NO_DAMPING = 0.1, 1e-2, 1.0, 1e-9
_SHORT_STEP = 0.2
# Without an L2 term, only damping bounds the step of a feature whose rows have all gone flat. Its least,
# by whether the whole Hessian is taken and whether the loss has a kink:
_LEAST_DAMPING = {(True, False): 0.0, (True, True): 5e-4, (False, False): 1e-3, (False, True): 0.1}
# A barrier starts at this share of a rejected step's gain, and rises and falls by that factor.
_BARRIER_SHARE, _BARRIER_FACTOR = 0.1, 3
# A step that was cut below this share shows that the preconditioner, and so the history, missed something.
_BLIND_STEP = 1e-4
# While the objective falls by more than the first share, so does the curvature, and older steps mislead.
# Below the second, the Hessian has stopped changing.
_FAST_DECREASE, _SLOW_DECREASE = 0.03, 1e-3
# A sample is too small if the decrement keeps this share of itself from one Newton step to the next.
_SLOW_CONVERGENCE = 0.2
# An objective this many times the cold start's has run wild.
_WILD = 10
# Enough for the pace of a descent, and for its stalls.
_KEPT_DECREMENTS = 12
# A pass stalls if the objective falls by no more than its rounding, and the decrement is no lower.
_ROUNDING, _LOWER = 1e-14, 0.9
# So many stalls call for a check, show that nothing is left to gain, and end the descent.
_SOME_STALLS, _MANY_STALLS, _MOST_STALLS = 3, 12, 48
# A check keeps the rows that resist this many decrements. One that fails waits until the decrement has
# fallen by the next factor, which the last forgives a little with every step.
_CUTOFF_DECREMENTS, _CHECK_FALL, _CHECK_FORGIVENESS = 16, 30, 1.4
# Relative decrements: what rounding leaves of one, and one that L-BFGS cannot be expected to lower.
_LEAST_DECREMENT, _VANISHING = 1e-27, 1e-18
# After many stalls, a decrement below this share of the tolerance is taken for rounding.
_NOTHING_LEFT = 1e-4
# Least squares is not confirmed by a second pass if its objective has this relative error at most.
_EXACT_ENOUGH = 1e-9


@dataclass(frozen=True)
class Stepper:
    policy: HessianPolicy

    @property
    def problem(self) -> Problem:
        return self.policy.costs.problem

    def begin(
        self,
        constant: float,
        fold: int | None = None,
        target: int | None = None,
        start: Floats | None = None,
        near: bool = False,
    ) -> Descent:
        """A descent from `start`, which is dropped if it does worse than no weights."""
        problem, intercepts = self.problem, self.problem.cold_intercepts(target)
        point = start
        if point is None:
            point = np.zeros((problem.summary.features + 1, problem.outputs))
            point[-1] = intercepts
        damping = 0.0 if problem.has_steady_curvature else _FIRST_DAMPING / problem.unit
        smoothing, wants = problem.first_smoothing(warm=start is not None), self.policy.first(near)
        baseline = None if start is None else intercepts
        return Descent(
            constant, EvaluationPoint(point, fold, target, smoothing, damping, *wants, baseline=baseline)
        )

    def resumed(self, descent: Descent, similar: bool) -> Descent:
        """A descent that goes on from where one for another loss has come to."""
        at, fresh = descent.trial, self.begin(descent.constant, start=descent.trial.point, near=similar)
        trial = replace(fresh.trial, damping=at.damping if similar else fresh.trial.damping)
        return replace(
            fresh,
            trial=trial,
            objectives=descent.objectives,
            passes=descent.passes,
            dropped_start=descent.dropped_start,
        )

    def advance(self, before: Descent, sums: PointSums, columns: Columns) -> Descent:
        problem, descent, at = self.problem, replace(before, passes=before.passes + 1), before.next_point
        penalty = Penalty(problem.norm, descent.constant, columns)
        if not sums.weight:
            raise InputError("there are too few rows to choose lambda: one fold holds them all")
        if problem.outputs > 1 and (descent.needs_root or descent.check):
            # The classes' gradients sum to 0, but for rounding that no curvature would stand against.
            assert sums.gradient is not None
            intercepts = sums.intercept_gradient - sums.intercept_gradient.mean()
            gradient = sums.gradient - sums.gradient.mean(axis=1, keepdims=True)
            sums = replace(sums, gradient=gradient, intercept_gradient=intercepts)
        here = _iterate(at.point, sums, penalty)
        objective, stretch = real_objective(here, sums, penalty)
        if descent.check:
            preconditioner = preconditioner_of(at, sums, penalty, columns, problem)
            evidence = Evidence(problem, penalty, columns, at, sums, here, preconditioner, 1.0, objective)
            return self._checked(descent, evidence, stretch)
        if descent.accepted is None:
            if restarted := self._restarted(descent, sums, objective, columns):
                return restarted
        elif search := search_on(descent.search, descent.accepted, here, descent.decrements[-1], penalty):
            return self._retried(descent, search, sums.weight)

        evidence = self._accept(descent, here, sums, objective, penalty, columns)
        if evidence.is_separable:
            return _finished(descent, "separable", here.point)
        # Each round of smoothing starts far from its dual optimum, so there the best bound so far is kept.
        descent.lower_bound = max(descent.lower_bound if at.smoothing else -math.inf, evidence.lower_bound())
        descent.gap = evidence.relative(objective - descent.lower_bound)
        outcome: Outcome = "exact fit" if objective <= problem.negligible else "duality gap"
        if descent.gap <= problem.tolerance and not penalty.has_l1:
            return _finished(descent, outcome, here.point * stretch)

        step = choose_step(evidence, descent)
        self._note_progress(descent, before, evidence, step)
        if step.newton is not None:
            if exact := self._solved_exactly(descent, evidence, step.newton):
                return exact
            if descent.gap > problem.tolerance:
                gap = evidence.newton_gap(step.newton, (math.inf, *before.decrements)[-1])
                descent.gap, outcome = min(descent.gap, gap), "Newton decrement"
        point = plus(here.point, 1, step.change)
        # One more pass is granted to turn weights that are about to vanish into exact zeros.
        tidying = penalty.has_l1 and before.gap > problem.tolerance and here.point[point == 0].any()
        if descent.gap <= problem.tolerance and not tidying:
            return _finished(descent, outcome, here.point * stretch)
        if descent.stalls >= _MOST_STALLS:
            return _finished(descent, "stuck", here.point)
        return self._aimed_at(descent, evidence, point, step)

    def _restarted(
        self, descent: Descent, sums: PointSums, objective: float, columns: Columns
    ) -> Descent | None:
        """None unless the start is worse than none, overflows, or has weights on constant columns."""
        at = descent.trial
        # A start with no weights is a step or two from the cold one, unless its intercept is wild.
        most = sums.baseline_loss / sums.weight * (1 if at.point[:-1].any() else _WILD)
        if at.baseline is not None and not objective <= most:
            cold = self.begin(descent.constant, at.fold, at.target)
            return replace(cold, dropped_start=True)
        wild = at.smoothing and descent.objectives and not objective <= _WILD * abs(descent.objectives[0])
        if wild and self.policy.has_whole_hessian and not descent.insists:
            # The untried step that ended a round ran off along a flat direction.
            return replace(self.begin(descent.constant, at.fold, at.target), insists=True, forgetful=True)
        if not math.isfinite(objective):
            return _finished(descent, "stuck", at.point)
        if not at.point[columns.constant].any():
            return None
        point = at.point.copy()
        if columns.lowest is not None and self.problem.fit_intercept:
            point[-1] += columns.lowest[columns.constant] @ point[columns.constant]
        point[columns.constant] = 0.0
        return replace(descent, trial=replace(at, point=point))

    def _retried(self, descent: Descent, search: Search, weight: float) -> Descent:
        assert descent.accepted is not None
        problem, at, start = self.problem, descent.trial, descent.accepted.point
        traits, raised = problem.traits, _BARRIER_FACTOR * at.barrier
        barrier = _BARRIER_SHARE * weight * descent.decrements[-1]
        if search.trials > MOST_TRIALS:
            return _finished(descent, "stuck", start)
        if traits.piecewise_quadratic and search.share < _BLIND_STEP and search.trials > _SOME_STALLS:
            # A row with huge values is about to curve, perhaps within less than a digit of the weights.
            at = replace(at, point=start, barrier=max(raised, barrier), diagonal=True)
            if traits.squared_hinge and not at.smoothing:
                at = replace(at, smoothing=barely_smoothed(problem, descent.objectives[-1]))
            return replace(descent, trial=at, accepted=None, search=None, history=())
        if descent.search is None:
            # The sample may have missed a rare feature or an outlier, or the loss may be flat here.
            descent.effort *= 4 if descent.rate < 1 and not descent.age else 1
            if search.share < _SHORT_STEP and not (traits.quadratic or traits.hinge or descent.history):
                damping = min(max(10 * at.damping * problem.unit, _LEAST_RAISED_DAMPING), _MOST_DAMPING)
                at = replace(at, damping=damping / problem.unit)
            if descent.insists and traits.piecewise_quadratic and not at.smoothing:
                at = replace(at, barrier=max(raised, search.share * barrier))
        descent.search, descent.struggled = search, True
        descent.trial = replace(at, point=start + search.share * search.step)
        return descent

    def _accept(
        self,
        descent: Descent,
        here: Iterate,
        sums: PointSums,
        objective: float,
        penalty: Penalty,
        columns: Columns,
    ) -> Evidence:
        problem, at, last = self.problem, descent.trial, descent.accepted
        descent.age += 1
        if at.diagonal or at.gram:
            descent.preconditioner = preconditioner_of(at, sums, penalty, columns, problem)
            descent.measured_at = objective
        if at.gram:
            descent.age, descent.rate = 0, at.gram.rate
        assert descent.preconditioner is not None
        decrease = (last.value - here.value) / abs(here.value or 1.0) if last else math.inf
        # Old steps tell less than a whole Hessian does, unless that is a sample's and has stopped changing.
        if at.takes_whole_hessian and not (
            descent.rate < 1 and decrease < _SLOW_DECREASE and not problem.kink
        ):
            descent.history = ()
        elif descent.search and descent.search.share < _BLIND_STEP:
            descent.history, descent.measured_at = (), math.inf
        elif last:
            memory = SHORT_HISTORY if decrease > _FAST_DECREASE else self.policy.costs.history
            pair = plus(here.point, -1, last.point), plus(here.gradient, -1, last.gradient)
            descent.history = (*descent.history[1 - memory :], pair)
        here = replace(
            here, noise=descent.preconditioner.prediction_rounding(here.point) * abs(here.value) ** 0.5
        )
        descent.accepted, descent.objectives = here, (*descent.objectives, objective)
        descent.held_out_loss, descent.held_out_weight = sums.held_out_loss, sums.held_out_weight
        return Evidence(
            problem, penalty, columns, at, sums, here, descent.preconditioner, descent.rate, objective
        )

    def _note_progress(self, descent: Descent, before: Descent, evidence: Evidence, step: Step) -> None:
        last, value, decrement = before.accepted, evidence.here.value, step.decrement
        fell = last is None or last.value - value > _ROUNDING * abs(value) + last.noise
        wasted = 1 + (descent.search.trials if descent.search else 0)
        descent.stalls = (
            0 if fell or decrement < _LOWER * min(descent.decrements) else descent.stalls + wasted
        )
        slow = last and _SLOW_CONVERGENCE * descent.decrements[-1] < decrement < _SLOW_DECREASE * abs(value)
        if slow and descent.rate < 1 and descent.trial.takes_whole_hessian and not self.problem.kink:
            descent.effort *= 2
        descent.decrements = (*descent.decrements[1 - _KEPT_DECREMENTS :], decrement)
        descent.check_below *= _CHECK_FORGIVENESS

    def _solved_exactly(self, descent: Descent, evidence: Evidence, newton: Floats) -> Descent | None:
        """Least squares needs no pass to confirm its step, while rounding leaves the model many digits."""
        here, preconditioner = evidence.here, evidence.preconditioner
        scored = evidence.sums.held_out_weight > 0
        if not (self.problem.traits.quadratic and self.policy.is_newton) or descent.rate < 1 or scored:
            return None
        (hessian,), (step,) = preconditioner.hessians, preconditioner.grouped(newton)
        decrement = evidence.decrement_of(newton)
        objective = here.value - decrement + 0.5 * float(step @ hessian.times(step))
        error = _ROUNDING * (here.value + float(np.abs(step) @ np.sqrt(hessian.diagonal)) ** 2)
        for factor in preconditioner.factors:
            # Without an L1 term, all digits of the weights are wanted too.
            error = max(
                error,
                _ROUNDING * here.value / factor.least_pivot if isinstance(factor, Cholesky) else math.inf,
            )
        left = evidence.slopes_left(newton, decrement)
        error += math.inf if left[-1].any() else evidence.penalty.absorbed(left[:-1], objective)
        if not error < min(_EXACT_ENOUGH, self.problem.tolerance) * objective:
            return None
        descent.objectives, descent.gap = (*descent.objectives, objective), error / objective
        return _finished(descent, "Newton decrement", here.point + preconditioner.uncentred(newton))

    def _aimed_at(self, descent: Descent, evidence: Evidence, point: Floats, step: Step) -> Descent:
        problem, at, insisted = self.problem, descent.trial, descent.insists
        self._escalate(descent, evidence, step)
        newton, smoothing = self.policy.is_newton or descent.insists, at.smoothing
        diagonal, gram = self.policy.next(descent, evidence, point)
        if descent.insists and (fresh := smoothing_for_newton(descent, evidence, not insisted)):
            smoothing, descent.accepted, descent.last_slack = fresh, None, math.inf
            point = evidence.here.point
        elif smoothing and round_is_over(descent, evidence, newton):
            # An untried step along a flat direction may have spoilt the multipliers before.
            point = evidence.here.point if descent.insists else point
            smoothing = next_smoothing(descent, evidence, point)
            descent.accepted, descent.struggled, descent.last_slack = None, False, evidence.slack
            descent.finished_rounds += 1
        damping, barrier = at.damping * problem.unit, at.barrier
        if not descent.search:
            damping = 0.1 * damping if 0.1 * damping > _NO_DAMPING else 0.0
            barrier = min(barrier / _BARRIER_FACTOR, step.decrement * evidence.sums.weight)
        if not (evidence.penalty.has_l2 or problem.traits.quadratic):
            damping = max(damping, _LEAST_DAMPING[newton, bool(problem.kink)])
        descent.trial = EvaluationPoint(
            point, at.fold, at.target, smoothing, damping / problem.unit, diagonal, gram, barrier=barrier
        )
        descent.search = None
        if descent.needs_root and not evidence.preconditioner.has_root:
            descent.history = ()
        if gram:
            descent.preconditioner = None
        return descent

    def _escalate(self, descent: Descent, evidence: Evidence, step: Step) -> None:
        """Turn to dearer passes where the cheap ones fail to descend, or to prove that they are done."""
        policy, needs_check = self.policy, self._needs_check(descent, evidence)
        if step.newton is not None and not descent.needs_root:
            descent.needs_root = evidence.runs_between_duplicates(step.newton)
        if policy.is_slow(descent):
            descent.insists = descent.needs_root = True
        elif (needs_check or descent.needs_root) and policy.has_whole_hessian and not policy.is_newton:
            descent.insists, needs_check = True, needs_check and descent.insists
        if needs_check:
            descent.check = self._check(descent, evidence)

    def _needs_check(self, descent: Descent, evidence: Evidence) -> bool:
        """Whether the descent seems done though nothing proves it, and screening would cost little."""
        problem, decrement = self.problem, descent.decrements[-1]
        if (
            decrement > descent.check_below
            or evidence.relative(evidence.model_gap(decrement)) > problem.tolerance
        ):
            return False
        if descent.stalls >= _SOME_STALLS:
            return True
        if evidence.at.gram:
            return (
                evidence.relative(_CUTOFF_DECREMENTS * decrement * problem.summary.rows) <= problem.tolerance
            )
        return evidence.relative(decrement) <= _VANISHING

    def _check(self, descent: Descent, evidence: Evidence) -> EvaluationPoint:
        at, size = evidence.at, max(abs(evidence.objective), self.problem.negligible)
        decrement = max(descent.decrements[-1], _LEAST_DECREMENT * size)
        descent.check_below = decrement / _CHECK_FALL
        diagonal, gram = self.policy.fullest(
            replace(descent, insists=descent.insists and self.policy.has_whole_hessian), evidence, at.point
        )
        assert gram is not None
        cutoff = _CUTOFF_DECREMENTS * decrement * evidence.sums.weight
        screening = Screening(cutoff, self.problem.curvature_radius(at.smoothing))
        gram = replace(gram, rate=1.0, ranges=False)
        return EvaluationPoint(at.point, at.fold, at.target, at.smoothing, 0.0, diagonal, gram, screening)

    def _checked(self, descent: Descent, evidence: Evidence, stretch: float) -> Descent:
        here, preconditioner, tolerance = evidence.here, evidence.preconditioner, self.problem.tolerance
        descent.check = None
        newton = preconditioner.newton_step(here.point, here.gradient, evidence.penalty, math.inf)
        if (gap := evidence.newton_gap(newton)) <= tolerance:
            descent.gap, descent.has_flat_rows = gap, evidence.slack > 0
            return _finished(descent, "Newton decrement", here.point * stretch)
        left = evidence.slopes_left(newton, 0.0)
        descent.needs_root |= bool(left[preconditioner.rows].any())
        if self.policy.has_whole_hessian:
            return descent
        # Outside the dense part there is only the diagonal to judge by.
        decrement = evidence.decrement_of(newton) + float((left[:-1] ** 2 * preconditioner.inverse).sum())
        least = (
            _NOTHING_LEFT * tolerance if descent.stalls >= _MANY_STALLS else _CUTOFF_DECREMENTS * _VANISHING
        )
        done = (
            evidence.relative(decrement) <= least
            and evidence.relative(evidence.model_gap(decrement)) <= tolerance
        )
        if done and not left[preconditioner.rows].any():
            descent.gap, descent.has_flat_rows = tolerance, evidence.slack > 0
            return _finished(descent, "no further descent", here.point * stretch)
        return descent


def _iterate(point: Floats, sums: PointSums, penalty: Penalty) -> Iterate:
    assert sums.gradient is not None

    def fill(out: Floats, summed: Floats, weights: Floats, l2: Any) -> Any:
        np.multiply(summed, 1 / sums.weight, out=out)
        if penalty.has_l2:
            out += l2 * weights
        return np.vdot(out, out)

    gradient = np.empty(point.shape)
    gradient[-1] = sums.intercept_gradient / sums.weight
    size = by_segments(fill, gradient[:-1], sums.gradient, point[:-1], penalty.l2)
    value = sums.loss / sums.weight + penalty.value(point[:-1])
    finite = math.isfinite(size + np.vdot(gradient[-1], gradient[-1]))
    return Iterate(point, value if finite else math.inf, gradient)


def _finished(descent: Descent, outcome: Outcome, point: Floats) -> Descent:
    result = EvaluationPoint(point, descent.trial.fold, descent.trial.target)
    return replace(
        descent, outcome=outcome, trial=result, accepted=None, search=None, history=(), preconditioner=None
    )

"""One step of one fit: judge the point that was tried, and choose the next.

Newton, proximal Newton and L-BFGS are all this one step. They differ in how much of the Hessian the
metric holds, and so in how much is left for the last steps to tell.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.certificate import Evidence, judge
from flinkml_opt.solvers.newton.fit import Fit, Outcome
from flinkml_opt.solvers.newton.line_search import MOST_TRIALS, Foothold, Search, search_on
from flinkml_opt.solvers.newton.long_arrays import piecewise, plus
from flinkml_opt.solvers.newton.metric import measure_metric
from flinkml_opt.solvers.newton.penalty import Columns, Penalty
from flinkml_opt.solvers.newton.probes import Probe, Reading
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.refresh import Refresh
from flinkml_opt.solvers.newton.rounds import next_smoothing, real_objective, round_is_over
from flinkml_opt.solvers.newton.steps import choose_step

_KEPT_DECREMENTS = 12


@dataclass(frozen=True)
class Descent:
    problem: Problem
    refresh: Refresh

    def begin(
        self,
        constant: float,
        fold: int | None,
        target: int | None,
        start: Floats | None = None,
        near: bool = False,
    ) -> Fit:
        problem = self.problem
        point = problem.cold_start(target) if start is None else start
        lift = 0.0 if problem.bends_gently or problem.is_hinge else 0.1 / problem.unit
        smoothing = problem.first_smoothing(warm=start is not None)
        return Fit(constant, Probe(point, fold, target, smoothing, lift, *self.refresh.first(near)))

    def advance(self, before: Fit, reading: Reading, columns: Columns) -> Fit:
        fit, probe = replace(before), before.probe
        penalty = Penalty(self.problem.norm, fit.constant, columns)
        if not reading.weight:
            raise InputError("there are too few rows for cv: one fold holds them all")
        here = self._foothold(probe.point, reading, penalty)
        if fit.foothold is None:
            if not math.isfinite(here.value) or probe.point[columns.constant].any():
                return self._begun_again(fit, here, columns)
        elif search := search_on(fit.search, fit.foothold, here, fit.decrements[-1], penalty):
            return self._retried(fit, search)

        objective, stretch = real_objective(here, reading, penalty)
        self._accept(fit, here, reading, objective, penalty, columns)
        assert fit.metric is not None
        evidence = Evidence(self.problem, penalty, columns, reading, here, fit.metric, objective)
        # Each round of smoothing starts far from its dual optimum, so there the best bound so far is kept.
        fit.floor = max(fit.floor if probe.smoothing else -math.inf, evidence.lower_bound(fit))
        if not penalty.has_l1 and evidence.relative(objective - fit.floor) <= self.problem.tolerance:
            outcome, fit.gap = judge(evidence, fit, 0.0, None)
            assert outcome is not None
            return _finished(fit, outcome, here.point * stretch)

        step = choose_step(evidence, fit, self.refresh.is_newton)
        self._note_progress(fit, before, here, step.decrement)
        outcome, fit.gap = judge(evidence, fit, step.decrement, step.newton)
        if step.newton is not None and (exact := self._solved_exactly(fit, evidence, step.newton)):
            return exact
        point = plus(here.point, 1, step.change)
        # One more pass is granted to turn weights that are about to vanish into exact zeros.
        tidying = penalty.has_l1 and before.gap > self.problem.tolerance and here.point[point == 0].any()
        if outcome and not tidying:
            return _finished(fit, outcome, here.point * stretch)
        return self._aimed_at(fit, evidence, point)

    def _least_lift(self) -> float:
        """Without an L2 term, nothing else bounds the step of a feature whose rows have all gone flat."""
        problem = self.problem
        if problem.norm.shares[1] or problem.is_quadratic:
            return 0.0
        if self.refresh.is_newton:
            return 5e-4 / problem.unit if problem.kink else 0.0
        return (0.1 if problem.kink else 1e-3) / problem.unit

    def _foothold(self, point: Floats, reading: Reading, penalty: Penalty) -> Foothold:
        assert reading.gradient is not None

        def fill(out: Floats, summed: Floats, weights: Floats, l2: Any) -> Any:
            np.multiply(summed, 1 / reading.weight, out=out)
            if penalty.has_l2:
                out += l2 * weights
            return np.vdot(out, out)

        gradient = np.empty(point.shape)
        gradient[-1] = reading.intercept_gradient / reading.weight
        size = piecewise(fill, gradient[:-1], reading.gradient, point[:-1], penalty.l2)
        value = reading.loss / reading.weight + penalty.value(point[:-1])
        finite = math.isfinite(size + np.vdot(gradient[-1], gradient[-1]))
        return Foothold(point, value if finite else math.inf, gradient)

    def _begun_again(self, fit: Fit, here: Foothold, columns: Columns) -> Fit:
        """The start overflows, or has weights on constant columns."""
        probe, point = fit.probe, here.point.copy()
        if not math.isfinite(here.value):
            if fit.objectives or not point[:-1].any():
                return _finished(fit, "stuck", point)
            return self.begin(fit.constant, probe.fold, probe.target)
        if columns.lowest is not None and self.problem.fit_intercept:
            point[-1] += columns.lowest[columns.constant] @ point[columns.constant]
        point[columns.constant] = 0.0
        return replace(fit, probe=replace(probe, point=point))

    def _retried(self, fit: Fit, search: Search) -> Fit:
        assert fit.foothold is not None
        problem, start, lift = self.problem, fit.foothold.point, fit.probe.lift
        if search.trials > MOST_TRIALS:
            return _finished(fit, "stuck", start)
        if fit.search is None:
            # The sample may have missed a rare feature or an outlier, or the loss may be flat here.
            fit.effort *= 4 if fit.rate < 1 and not fit.age else 1
            if search.share < 0.2 and not (problem.is_quadratic or problem.is_hinge or fit.pairs):
                lift = min(max(10 * lift, 1e-2 / problem.unit), 1 / problem.unit)
        fit.search, fit.struggled = search, True
        fit.probe = replace(fit.probe, point=start + search.share * search.step, lift=lift)
        return fit

    def _accept(
        self, fit: Fit, here: Foothold, reading: Reading, objective: float, penalty: Penalty, columns: Columns
    ) -> None:
        probe, last = fit.probe, fit.foothold
        fit.age += 1
        if probe.diagonal or probe.gram:
            fit.metric = measure_metric(probe, reading, penalty, columns, self.problem)
            fit.measured_at = objective
        if probe.gram:
            fit.age, fit.rate = 0, probe.gram.rate
        # Old steps tell less than a whole Hessian does, unless that is a sample's and has stopped changing.
        near = last is not None and last.value - here.value < 1e-3 * abs(here.value)
        if probe.takes_whole_hessian and not (fit.rate < 1 and near and not self.problem.kink):
            fit.pairs = ()
        elif fit.search and fit.search.share < 1e-4:
            # The metric was blind to something, and so is all that was learnt through it.
            fit.pairs, fit.measured_at = (), math.inf
        elif last:
            # While the objective falls fast, so does the curvature, and older steps mislead.
            memory = 3 if last.value - here.value > 0.03 * abs(here.value) else self.refresh.costs.memory
            kept = fit.pairs[1 - memory :]
            fit.pairs = (*kept, (plus(here.point, -1, last.point), plus(here.gradient, -1, last.gradient)))
        fit.foothold, fit.objectives = here, (*fit.objectives, objective)
        fit.held_out_loss, fit.held_out_weight = reading.held_out_loss, reading.held_out_weight

    def _note_progress(self, fit: Fit, before: Fit, here: Foothold, decrement: float) -> None:
        last = before.foothold
        fell = last is None or last.value - here.value > 1e-14 * abs(here.value)
        wasted = 1 + (fit.search.trials if fit.search else 0)
        fit.stalls = 0 if fell or decrement < 0.9 * min(fit.decrements) else fit.stalls + wasted
        slow = last and fit.decrements and 0.2 * fit.decrements[-1] < decrement < 1e-3 * abs(here.value)
        if slow and fit.rate < 1 and fit.probe.takes_whole_hessian and not self.problem.kink:
            fit.effort *= 2
        fit.decrements = (*fit.decrements[1 - _KEPT_DECREMENTS :], decrement)

    def _solved_exactly(self, fit: Fit, evidence: Evidence, step: Floats) -> Fit | None:
        """Least squares needs no pass to confirm its step, while rounding leaves the model many digits."""
        here, metric = evidence.here, evidence.metric
        scored = evidence.reading.held_out_weight > 0
        if not self.problem.is_quadratic or fit.rate < 1 or scored:
            return None
        if evidence.penalty.has_l1:
            bend, gross = metric.bend(step)
            objective, error = here.value - fit.decrements[-1] + 0.5 * bend, 1e-14 * (here.value + gross)
        else:
            objective = here.value - 0.5 * fit.decrements[-1]
            error = 1e-14 * here.value / metric.factors[0].least_pivot
        if error > min(1e-9, self.problem.tolerance) * objective or not objective:
            return None
        fit.objectives, fit.gap = (*fit.objectives, objective), error / objective
        return _finished(fit, "Newton decrement", here.point + step)

    def _aimed_at(self, fit: Fit, evidence: Evidence, point: Floats) -> Fit:
        probe = fit.probe
        diagonal, gram = self.refresh.next(fit, evidence, point)
        smoothing = probe.smoothing
        if smoothing and round_is_over(fit, evidence, self.refresh.is_newton):
            smoothing = next_smoothing(fit, evidence, point)
            fit.foothold, fit.struggled, fit.last_slack = None, False, evidence.slack
            fit.finished_rounds += 1
        lift = probe.lift if fit.search else 0.1 * probe.lift
        lift = max(lift if lift * self.problem.unit > 1e-9 else 0.0, self._least_lift())
        fit.probe = Probe(point, probe.fold, probe.target, smoothing, lift, diagonal, gram)
        fit.search = None
        if gram:
            fit.metric = None
        return fit


def _finished(fit: Fit, outcome: Outcome, point: Floats) -> Fit:
    probe = Probe(point, fit.probe.fold, fit.probe.target)
    return replace(fit, outcome=outcome, probe=probe, foothold=None, search=None, pairs=(), metric=None)

"""The solver of `Trainer`: descents for each class, fold and lambda, all stepping on the same passes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import GenericLossFunction
from flinkml_opt.objective.moments import standardized_features
from flinkml_opt.objective.penalties import L2Regularization
from flinkml_opt.objective.vectors import Floats, WeightVector
from flinkml_opt.solvers.base import Progress, Solution, Solver
from flinkml_opt.solvers.newton.columns import Columns
from flinkml_opt.solvers.newton.costs import CostModel
from flinkml_opt.solvers.newton.descent import Stepper
from flinkml_opt.solvers.newton.evaluation import Evaluation, EvaluationSums, PointSums
from flinkml_opt.solvers.newton.folds import Folds
from flinkml_opt.solvers.newton.head_start import (
    MOST_SAMPLE_PASSES,
    RowSample,
    SampledRows,
    fit_to_sample,
    sample_for,
)
from flinkml_opt.solvers.newton.lambda_path import (
    LONGEST_PATH,
    PATH_LENGTH,
    plan_path,
    remaining_lambdas,
    scored,
)
from flinkml_opt.solvers.newton.parameters import Parameters, parameters_of
from flinkml_opt.solvers.newton.policy import HessianPolicy
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.residuals import spread_of
from flinkml_opt.solvers.newton.state import Descent, LambdaPath, State
from flinkml_opt.solvers.newton.verdict import objective_history, refuse_unfinished, solution_of

# Features times classes, times folds + 1 under `cv`.
MOST_WEIGHTS = 1 << 27
# Lambdas share passes while their weights and matrices come to no more numbers than this.
_WAVE_VALUES = 1 << 23
# Digits are dear without Newton, and a lambda's score needs few: this many times the tolerance, up to that.
_SCOUTING, _LOOSEST_SCOUTING = 100, 5e-3
# Weights that average less than this, or sum to less than two rows, are shares and do not count rows.
_LEAST_MEAN_COUNT = 0.1
# The residuals tell of the optimum's once the relative decrement is below this: for Newton, and for L-BFGS.
_TELLING_DECREMENT = {True: 0.05, False: 1e-4}


class NewtonSolver(Solver[State]):
    def __init__(
        self,
        problem: Problem,
        parameters: Parameters,
        folds: Folds | None,
        pass_price: float,
        may_sample: bool,
    ) -> None:
        """`folds` is set where held-out rows choose lambda. Validation blocks need no fold of their own."""
        self.loss_function = GenericLossFunction(problem.loss)
        self._problem, self._parameters, self._folds, self._may_sample = (
            problem,
            parameters,
            folds,
            may_sample,
        )
        held_out: list[int | None] = [None, *range(folds.count if folds else 0)]
        self._roles = [(fold, target) for fold in held_out for target in problem.targets]
        self._refuse_oversize()
        self._costs = CostModel(problem, pass_price)
        self._is_newton = self._stepper(State(0, [])).policy.is_newton

    def start(self, initial_weights: WeightVector | None) -> State:
        # An earlier model may have seen the held-out rows.
        weights = None if self._folds else initial_weights
        state = State(
            0, [], warm=weights is not None, sampling=initial_weights is None and bool(self._sample())
        )
        return self._begun(state, self._problem.points_of(weights) if weights else None)

    def query(self, state: State) -> Evaluation | RowSample | None:
        if state.sampling:
            return self._sample()
        asking = state.descents[: len(self._roles)] if state.in_unison else state.descents
        points = [descent.next_point for descent in asking if descent.outcome is None]
        if not points or state.passes >= self._parameters.max_passes:
            return None
        policy, folds = self._stepper(state).policy, state.folds or self._folds
        return Evaluation(
            points,
            None if state.columns else policy.statistics(self._standardized()),
            folds if folds and folds.count else None,
            state.residual_spread,
            self._problem.residual_spread if self._is_settling(state) else None,
            policy.costs.problem.most_held_out_loss if folds else math.inf,
        )

    def advance(self, state: State, sums: EvaluationSums | SampledRows) -> State:
        state = replace(state, passes=state.passes + 1, in_unison=False)
        if isinstance(sums, SampledRows):
            return self._started_from(sums.block(), replace(state, sampling=False))
        if state.columns is None:
            state = self._with_statistics(state, sums)
        assert state.columns is not None
        if self._folds and state.path is None and not self._is_settling(state):
            planned = plan_path(self._costs, sums.points, state.columns, state.default_constant)
            return self._next_wave(state, planned, [])
        stepper, points = self._stepper(state), cycle(sums.points)
        descents = [
            d if d.outcome else stepper.advance(d, next(points), state.columns) for d in state.descents
        ]
        state = replace(state, descents=descents)
        if self._is_settling(state):
            return self._following_residuals(state, sums.points[0])
        path = state.path
        if path is None or not remaining_lambdas(path) or not all(descent.outcome for descent in descents):
            return state
        for first in range(0, len(descents), len(self._roles)):
            path = scored(path, descents[first : first + len(self._roles)])
        return self._next_wave(state, path, descents[-len(self._roles) :])

    def progress(self, state: State) -> Progress:
        history = objective_history(state.descents[-len(self._roles) :][: len(self._problem.targets)])
        left = max(
            (self._passes_left(descent) for descent in state.descents if not descent.outcome), default=0
        )
        left = min(left, max(self._parameters.max_passes - state.passes, 0))
        return Progress(max(len(history) - 1, 0), state.passes, history[-1] if history else None, left)

    def solution(self, state: State) -> Solution:
        policy = self._stepper(state).policy
        refuse_unfinished(policy.costs.problem, state)
        return solution_of(policy, state, self._folds)

    def peak_bytes(self, workers: int) -> int:
        # The factors are bytes, from the peak allocations of fits with one and two million weights.
        problem, features = self._problem, self._problem.summary.features
        weights, descents = features * problem.outputs, len(self._roles) * min(self._wave(), PATH_LENGTH)
        extra = 16 * bool(problem.kink or problem.norm.shares[0])
        matrix = 8 * weights**2 if self._costs.is_narrow else 0
        kept = (16 * self._costs.history + 40 + extra) * weights + 34 * features + 2 * matrix
        summed = (16 + extra) * weights + 32 * features + 2 * matrix
        return descents * (kept + workers * summed) + 16 * weights + 36 * workers * len(self._standardized())

    def _stepper(self, state: State) -> Stepper:
        problem = self._problem
        if state.residual_spread:
            loss = problem.loss.for_residuals(state.residual_spread)
            problem = replace(problem, loss=loss, residual_spread=state.residual_spread)
        if state.path and remaining_lambdas(state.path) and not self._is_newton:
            loose = max(min(_SCOUTING * problem.tolerance, _LOOSEST_SCOUTING), problem.tolerance)
            problem = replace(problem, asked_tolerance=loose)
        sharing = min(self._wave(), PATH_LENGTH) * len(self._roles)
        return Stepper(HessianPolicy(replace(self._costs, problem=problem, descents=sharing)))

    def _begun(self, state: State, points: Sequence[Floats | None] | None, near: bool = False) -> State:
        """With a descent on all rows for each target."""
        stepper, targets = self._stepper(state), self._problem.targets
        constant = self._parameters.regularization_constant or state.default_constant
        starts = zip(targets, points or [None] * len(targets), strict=True)
        return replace(
            state, descents=[stepper.begin(float(constant), None, *start, near) for start in starts]
        )

    def _with_statistics(self, state: State, sums: EvaluationSums) -> State:
        problem, descents = self._problem, state.descents
        if sums.statistics is None:
            raise InputError("no row has a weight above 0")
        rows, weight = sums.statistics.rows, problem.summary.total_weight
        default = 1 / (rows if weight < max(_LEAST_MEAN_COUNT * rows, 2) else weight)
        if self._parameters.regularization_constant is None and state.path is None:
            descents = [replace(descent, constant=default) for descent in descents]
        columns = Columns.of(
            sums.statistics, self._standardized(), problem.summary.features, problem.fit_intercept
        )
        folds = self._folds and self._folds.dealt(sums.groups)
        return replace(state, descents=descents, columns=columns, folds=folds, default_constant=default)

    def _is_settling(self, state: State) -> bool:
        return self._problem.residual_spread is not None and not state.settled

    def _following_residuals(self, state: State, sums: PointSums) -> State:
        """Lower the spread as far as is safe. Under `cv` it settles first, so that all scores compare."""
        (descent,), label_spread = state.descents, self._problem.summary.labels.spread
        spread, doubt = state.residual_spread or label_spread, 0.0
        if not descent.converged:
            if descent.outcome or descent.search or not descent.accepted or not sums.curvature.all():
                return state
            if descent.decrements[-1] > _TELLING_DECREMENT[self._is_newton] * descent.objectives[-1]:
                return state
            doubt = math.sqrt(descent.decrements[-1] * sums.weight / sums.curvature[0])
        exact = descent.objectives[-1] <= self._problem.negligible
        if not exact and (lower := spread_of(sums.residual_histogram, label_spread, doubt)) < spread:
            state = replace(state, residual_spread=lower)
            resumed = self._stepper(state).resumed(descent, similar=2 * lower > spread)
            return replace(state, descents=[resumed])
        if descent.converged:
            state = replace(state, settled=True)
            return self._begun(state, None) if self._folds else state
        return state

    def _sample(self) -> RowSample | None:
        return sample_for(self._problem) if self._may_sample and self._is_newton and not self._folds else None

    def _started_from(self, sample: Block, state: State) -> State:
        whole = self._problem
        if not sample.total_weight:
            return state
        stored = whole.summary.stored_values * sample.rows // whole.summary.rows
        summary = replace(whole.summary, rows=sample.rows, stored_values=stored)
        # With little or no penalty, a feature that the sample seldom shows would take a wild weight.
        norm = whole.norm if any(whole.norm.shares) else L2Regularization()
        parameters = Parameters(**parameters_of(self._parameters))
        parameters.regularization_constant = max(parameters.regularization_constant or 0.0, 1 / sample.rows)
        parameters.max_passes = MOST_SAMPLE_PASSES
        problem = replace(whole, summary=summary, norm=norm, residual_spread=None)
        point = fit_to_sample(NewtonSolver(problem, parameters, None, self._costs.pass_price, False), sample)
        return state if point is None else self._begun(state, [point], near=True)

    def _next_wave(self, state: State, path: LambdaPath, last: list[Descent]) -> State:
        """Descents for the next lambdas, each from where its like ended, or else the best lambda's."""
        state = replace(state, path=path)
        stepper = self._stepper(state)
        if not (lambdas := remaining_lambdas(path)[: self._wave()]):
            polished = [stepper.begin(d.constant, None, d.trial.target, d.trial.point) for d in path.best]
            return replace(state, descents=path.best if self._is_newton else polished)
        points: list[Floats | None] = [descent.trial.point for descent in last]
        starts = list(zip(self._roles, points or [None] * len(self._roles), strict=True))
        descents = [stepper.begin(constant, *role, point) for constant in lambdas for role, point in starts]
        return replace(state, descents=descents, in_unison=True)

    def _passes_left(self, descent: Descent) -> int:
        digits = math.log10(min(max(descent.gap, self._problem.tolerance), 1.0) / self._problem.tolerance)
        per_digit = 1.0 if self._is_newton else max(2.0, len(descent.objectives) / 5)
        return 1 + int(digits * per_digit * (2 if self._problem.kink else 1))

    def _standardized(self) -> np.ndarray:
        return np.flatnonzero(standardized_features(self._parameters.standardize, self._problem.summary))

    def _wave(self) -> int:
        """The most lambdas that share their passes."""
        if not self._folds:
            return 1
        problem, costs = self._problem, self._costs
        weights = (problem.summary.features + 1) * problem.outputs
        values = weights**2 if costs.is_narrow else 4 * weights + costs.most_columns**2 // 4
        return max(1, min(LONGEST_PATH, _WAVE_VALUES // (values * len(self._roles))))

    def _refuse_oversize(self) -> None:
        problem, folds = self._problem, self._folds.count if self._folds else 0
        classes = problem.outputs * len(problem.targets)
        if problem.summary.features * problem.outputs * len(self._roles) > MOST_WEIGHTS:
            factors = [f"{problem.summary.features:,} features"]
            factors += [f"{classes:,} classes"] * (classes > 1) + [f"{folds + 1} fits for {folds} folds"] * (
                folds > 0
            )
            advice = ", or --validation in place of --cv" if folds > 1 else ""
            raise UsageError(
                f"{' by '.join(factors)} are more than the {MOST_WEIGHTS:,} weights that can be fitted at "
                f"once: use fewer features (--hash_bits){advice}"
            )

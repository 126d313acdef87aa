"""FlinkML's gradient descent. One pass gives the objective and the gradient, so k steps take k + 1."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt.errors import DivergenceError
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.moments import Scaling, Standardize
from flinkml_opt.objective.penalties import RegularizationPenalty
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.sums import LossSums
from flinkml_opt.objective.vectors import Floats, Task, WeightVector
from flinkml_opt.serialization import settings_of, storable
from flinkml_opt.solvers.base import Method, Progress, Solution, Solver
from flinkml_opt.solvers.sgd.queries import Batch, DescentQuery, DescentSums
from flinkml_opt.solvers.sgd.schedules import LearningRateMethod

# Mini-batches leave the objective noisy, so a small rise is no divergence.
_DIVERGED_RISE = 0.01
# The objectives that each step copies, before they join the earlier ones.
_RECENT_OBJECTIVES = 256
# Enough to show how fast the objective's changes shrink.
_PASSES_BEFORE_A_GUESS = 16


@storable("descent-state")
@dataclass(slots=True)
class DescentState:
    # The weights that the steps move: those of the standardised features once `scaling` is known.
    point: WeightVector
    scaling: Scaling | None
    steps: int
    passes: int
    # The objective's history, in two parts so that adding to it does not copy it all.
    earlier: Floats
    recent: tuple[float, ...]
    converged: bool = False


@dataclass(frozen=True, kw_only=True)
class GradientDescentMethod(Method):
    loss_function: LossFunction
    penalty: RegularizationPenalty
    regularization_constant: float
    iterations: int
    learning_rate: float
    schedule: LearningRateMethod
    threshold: float | None
    batch_fraction: float
    seed: int
    standardize: Standardize
    fit_intercept: bool

    @property
    def task(self) -> Task:
        return self.loss_function.task

    @property
    def most_passes(self) -> int:
        return self.iterations + 1

    @property
    def likely_passes(self) -> int:
        return self.most_passes if self.threshold is None else min(self.most_passes, _PASSES_BEFORE_A_GUESS)

    @property
    def stops_by_itself(self) -> bool:
        return False

    @property
    def picks_rows(self) -> bool:
        return self.batch_fraction < 1.0

    def solver(self, summary: DataSummary) -> "GradientDescentSolver":
        return GradientDescentSolver(self, summary)

    def settings(self) -> dict[str, Any]:
        return settings_of(self)


class GradientDescentSolver(Solver[DescentState]):
    def __init__(self, method: GradientDescentMethod, summary: DataSummary) -> None:
        self.loss_function = method.loss_function.for_labels(summary.labels)
        self._method = method
        self._summary = summary
        # The iterations from one full objective to the next.
        self._period = math.ceil(1.0 / method.batch_fraction)

    def start(self, initial_weights: WeightVector | None) -> DescentState:
        point = initial_weights or WeightVector(np.zeros(self._summary.weights_shape))
        point = WeightVector(point.weights.copy(), point.intercept if self._method.fit_intercept else 0.0)
        return DescentState(point, None, 0, 0, np.empty(0), ())

    def query(self, state: DescentState) -> DescentQuery | None:
        method, steps = self._method, state.steps
        if state.passes > steps:
            return None
        last = steps == method.iterations
        return DescentQuery(
            self._in_input_units(state),
            last or steps % self._period == 0,
            Batch(method.seed, steps + 1, method.batch_fraction) if self._period > 1 and not last else None,
            steps == 0 and method.standardize == "on",
        )

    def advance(self, state: DescentState, sums: DescentSums) -> DescentState:
        method = self._method
        point, scaling, steps, earlier, recent = (
            state.point,
            state.scaling,
            state.steps,
            state.earlier,
            state.recent,
        )
        if sums.moments:
            scaling = Scaling.of(sums.moments, method.fit_intercept)
            point = scaling.from_input_units(point)
        converged = False
        if sums.whole:
            penalty = method.regularization_constant * method.penalty.value(point.weights)
            objective = float(sums.whole.loss / sums.whole.count + penalty)
            if not math.isfinite(objective):
                raise self._divergence(f"the objective is {objective} after iteration {steps}")
            if recent and method.threshold is not None and steps % self._period == 0:
                converged = recent[-1] == 0 or abs((recent[-1] - objective) / recent[-1]) < method.threshold
            if len(recent) == _RECENT_OBJECTIVES:
                earlier, recent = np.append(earlier, recent), ()
            recent = (*recent, objective)
        if converged or steps == method.iterations:
            return DescentState(point, scaling, steps, steps + 1, earlier, recent, converged)
        taken = sums.batch if self._period > 1 else sums.whole
        if taken and taken.count:
            point = self._stepped(point, scaling, taken, steps + 1)
        return DescentState(point, scaling, steps + 1, steps + 1, earlier, recent)

    def progress(self, state: DescentState) -> Progress:
        left = 0 if state.passes > state.steps else self._method.most_passes - state.passes
        if left and self._method.threshold is not None:
            left = min(left, self._passes_to_threshold(state.recent, self._method.threshold))
        return Progress(
            max(state.passes - 1, 0), state.passes, state.recent[-1] if state.recent else None, left
        )

    def solution(self, state: DescentState) -> Solution:
        history, weights = [*state.earlier.tolist(), *state.recent], self._in_input_units(state)
        if not (np.isfinite(weights.weights).all() and np.isfinite(weights.intercept).all()):
            raise self._divergence(f"a weight is not finite after iteration {state.steps}")
        labels = self._summary.labels
        rounding = 1e-26 * max(abs(labels.minimum), abs(labels.maximum)) ** 2  # of a start that fits exactly
        if history[-1] - history[0] > _DIVERGED_RISE * abs(history[0]) + rounding:
            raise self._divergence(
                f"the objective rose from {history[0]:.6g} to {history[-1]:.6g} by iteration {state.steps}"
            )
        details: dict[str, Any] = {"solver": "gradient descent"}
        if state.converged:
            return Solution(
                weights,
                "converged",
                state.steps,
                state.passes,
                history,
                details,
                loss_function=self.loss_function,
            )
        messages = []
        if len(history) > 1 and history[-2]:
            span = (state.steps - 1) % self._period + 1
            fall = details["last_relative_fall"] = (history[-2] - history[-1]) / abs(history[-2]) / span
            messages.append(
                f"At the iteration limit the objective was still {'falling' if fall >= 0 else 'rising'} by "
                f"{100 * abs(fall):.3g}% an iteration. `train` finds the optimum with nothing to tune; "
                "or raise --iterations."
            )
        return Solution(
            weights,
            "iteration_limit",
            state.steps,
            state.passes,
            history,
            details,
            messages,
            loss_function=self.loss_function,
        )

    def peak_bytes(self, workers: int) -> int:
        # The factors are bytes, from the peak allocations of fits with two million weights.
        moments = 72 * self._summary.features * (self._method.standardize == "on")
        return (24 + 16 * workers) * math.prod(self._summary.weights_shape) + workers * moments

    def _stepped(self, point: WeightVector, scaling: Scaling | None, sums: LossSums, j: int) -> WeightVector:
        method, constant = self._method, self._method.regularization_constant
        rate = method.schedule.rate(method.learning_rate, j, constant)
        gradient = scaling.gradient(sums.gradient) if scaling else sums.gradient
        weights = method.penalty.take_step(point.weights, gradient.weights / sums.count, constant, rate)
        shift = rate * gradient.intercept / sums.count if method.fit_intercept else 0.0
        return WeightVector(weights, point.intercept - shift)

    def _in_input_units(self, state: DescentState) -> WeightVector:
        return state.scaling.to_input_units(state.point) if state.scaling else state.point

    def _passes_to_threshold(self, recent: tuple[float, ...], threshold: float) -> int:
        """A guess, for changes that go on shrinking at their last rate."""
        if len(recent) >= 3 and recent[-2]:
            before, last = abs(recent[-3] - recent[-2]), abs(recent[-2] - recent[-1])
            if 0 < threshold * abs(recent[-2]) < last < before:
                periods = math.log(threshold * abs(recent[-2]) / last) / math.log(last / before)
                return (math.ceil(1.2 * periods) + 1) * self._period
        return _PASSES_BEFORE_A_GUESS * self._period

    def _divergence(self, symptom: str) -> DivergenceError:
        ways = (
            "a lower --learning_rate"
            if self._method.standardize == "on"
            else ("--standardize on, or a lower --learning_rate")
        )
        return DivergenceError(
            f"gradient descent diverged: {symptom}. Use `train`, which needs no learning rate, or try {ways}"
        )

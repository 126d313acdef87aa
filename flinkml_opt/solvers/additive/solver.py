"""The solver that chooses terms, and learns the penalty of each."""

from dataclasses import replace

import numpy as np

from flinkml_opt.errors import InputError
from flinkml_opt.objective.loss_functions import GenericLossFunction
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.solvers.additive.passes import EffectQuery, EffectSums, SampleQuery, Samples
from flinkml_opt.solvers.additive.state import State
from flinkml_opt.solvers.additive.steps import Stepper
from flinkml_opt.solvers.additive.verdict import solution_of
from flinkml_opt.solvers.base import Progress, Solution, Solver
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.threads import single_threaded_blas

# Up to the first number, the sample is all the rows. Past it, the sample has the second.
_MOST_WHOLE_ROWS, _SAMPLE_ROWS = 60_000, 30_000
# Long rows make for a smaller sample, down to the second number of rows.
_MOST_SAMPLE_VALUES, _FEWEST_SAMPLE_ROWS = 8_000_000, 5000
_MOST_STEPS_IN_MEMORY = 500
_LIKELY_PASSES = 28


class AdditiveSolver(Solver[State]):
    def __init__(self, problem: Problem, max_passes: int, seed: int) -> None:
        self.loss_function = GenericLossFunction(problem.loss)
        self._max_passes, self._seed, summary = max_passes, seed, problem.summary
        affordable = max(
            _MOST_SAMPLE_VALUES * summary.rows / max(summary.stored_values, 1), _FEWEST_SAMPLE_ROWS
        )
        is_whole = summary.rows <= min(_MOST_WHOLE_ROWS, affordable)
        self._rate = 1.0 if is_whole else min(_SAMPLE_ROWS, affordable) / summary.rows
        self._stepper = Stepper(problem, is_whole)

    def start(self, initial_weights: WeightVector | None) -> State:
        """Initial weights are not used, so that the terms depend on the rows alone."""
        return State(0, None, [], np.empty(0))

    def query(self, state: State) -> SampleQuery | EffectQuery | None:
        if state.outcome or state.passes >= self._max_passes:
            return None
        if state.sample is None:
            # Where few rows have a weight, a first sample may find none of them.
            return SampleQuery(self._rate * 16**state.passes, self._seed)
        return self._stepper.query(state)

    def advance(self, state: State, sums: Samples | EffectSums) -> State:
        state, stepper = replace(state, passes=state.passes + 1), self._stepper
        # The matrices are too small to share out, and the choice of terms must not depend on the cores.
        with single_threaded_blas(), np.errstate(all="ignore"):
            if isinstance(sums, EffectSums):
                return stepper.advance(state, sums)
            if not len((sample := sums.joined()).labels):
                if self._rate * 16 ** (state.passes - 1) >= 1:
                    raise InputError("no row has a weight above 0")
                return state
            state = stepper.begin(state, sample)
            for _ in range(_MOST_STEPS_IN_MEMORY if stepper.is_whole else 0):
                if (state := stepper.advance(state, None)).outcome:
                    break
            return state

    def progress(self, state: State) -> Progress:
        left = 1 if self._stepper.is_whole else max(_LIKELY_PASSES - state.passes, 4)
        left = 0 if state.outcome else min(left, max(self._max_passes - state.passes, 0))
        objective = state.objectives[-1] if state.objectives else None
        return Progress(max(len(state.objectives) - 1, 0), state.passes, objective, left)

    def solution(self, state: State) -> Solution:
        return solution_of(self._stepper, state)

    def peak_bytes(self, workers: int) -> int:
        summary = self._stepper.problem.summary
        weights = summary.features * self._stepper.outputs
        return int(weights * (300 + 64 * workers) + 40 * self._rate * summary.stored_values)

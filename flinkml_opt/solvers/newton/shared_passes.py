"""The solver of `Trainer`: fits for each class, fold and lambda, all stepping on the same passes."""

import math
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.objective.loss_functions import GenericLossFunction
from flinkml_opt.objective.moments import standardized_features
from flinkml_opt.objective.vectors import Floats, WeightVector
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.base import Progress, Solution, Solver
from flinkml_opt.solvers.newton.costs import Costs
from flinkml_opt.solvers.newton.descent import Descent
from flinkml_opt.solvers.newton.fit import Fit
from flinkml_opt.solvers.newton.head_start import fit_to_sample, sample_for
from flinkml_opt.solvers.newton.lambda_path import PATH_LENGTH, LambdaPath, lambdas_for
from flinkml_opt.solvers.newton.metric import curvature_by_feature
from flinkml_opt.solvers.newton.penalty import Columns
from flinkml_opt.solvers.newton.probes import Probes, Readings
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.refresh import Refresh
from flinkml_opt.solvers.newton.row_sample import RowSample, SampledRows
from flinkml_opt.solvers.newton.survey import SurveyRequest
from flinkml_opt.solvers.newton.verdict import objective_history, refuse_unfinished, solution_of

if TYPE_CHECKING:
    from flinkml_opt.solvers.newton.training import Training

# Features times classes, times folds + 1 under `cv`. Each takes about 150 bytes where the step runs.
MOST_WEIGHTS = 1 << 27
# Lambdas share passes while their weights and matrices come to no more numbers than this.
_WAVE_VALUES = 1 << 23


@storable("shared-passes")
@dataclass(frozen=True)
class State:
    passes: int
    fits: list[Fit]
    # These two are known after the first pass.
    columns: Columns | None = None
    path: LambdaPath | None = None
    # At the start of a wave all its lambdas ask the same, so only the first one's fits do.
    in_unison: bool = False
    # Whether the next pass takes a sample to start from and, once it has, the objective that start must beat.
    sampling: bool = False
    to_beat: float = math.inf


class SharedPasses(Solver[State]):
    def __init__(self, training: "Training", problem: Problem) -> None:
        self.loss_function = GenericLossFunction(problem.loss)
        self._training, self._problem = training, problem
        self._folds: list[int | None] = [None, *range(training.cv or 0)]
        self._fits_per_lambda = len(self._folds) * len(problem.targets)
        self._refuse_oversize()
        self._wave = self._lambdas_per_wave()
        self._costs = Costs(problem, training.pass_price, self._wave * self._fits_per_lambda)
        self._descent = self._scouting = Descent(problem, Refresh(self._costs))
        if training.chooses_lambda and not self._descent.refresh.is_newton:
            # Digits are dear without Newton, and a lambda's score needs few of them.
            rough = replace(
                problem, asked_tolerance=max(min(100 * problem.tolerance, 5e-3), problem.tolerance)
            )
            self._scouting = Descent(rough, Refresh(replace(self._costs, problem=rough)))

    def start(self, initial_weights: WeightVector | None) -> State:
        problem, training = self._problem, self._training
        constant = training.regularization_constant
        if constant is None:
            constant = 1.0 / problem.summary.total_weight
        cold = initial_weights is None or training.chooses_lambda  # an earlier model has seen held-out rows
        points = (
            [None] * len(problem.targets)
            if cold or not initial_weights
            else problem.points_of(initial_weights)
        )
        starts = zip(problem.targets, points, strict=True)
        fits = [self._descent.begin(float(constant), None, target, point) for target, point in starts]
        return State(0, fits, sampling=initial_weights is None and self._sample() is not None)

    def query(self, state: State) -> Probes | RowSample | None:
        if state.sampling:
            return self._sample()
        asking = state.fits[: self._fits_per_lambda] if state.in_unison else state.fits
        probes = [fit.probe for fit in asking if fit.outcome is None]
        if not probes or state.passes >= self._training.max_passes:
            return None
        survey = None if state.columns else self._descent.refresh.survey(self._standardized())
        return Probes(probes, survey, self._training.cv or 0, self._training.seed)

    def advance(self, state: State, sums: Readings | SampledRows) -> State:
        state, problem = replace(state, passes=state.passes + 1, in_unison=False), self._problem
        if isinstance(sums, SampledRows):
            return self._started_from(sums, replace(state, sampling=False))
        if state.columns is None:
            if sums.survey is None:
                raise InputError("no row has a weight above 0")
            columns = Columns.of(
                sums.survey, self._standardized(), problem.summary.features, problem.fit_intercept
            )
            state = replace(state, columns=columns)
            if self._training.chooses_lambda:
                return self._next_wave(state, LambdaPath(self._lambdas(sums, columns), [], [], []), [])
            reading = sums.readings[0]
            if state.to_beat < math.inf and not reading.loss / reading.weight <= state.to_beat:
                # The sample missed something, such as an outlier.
                return replace(state, fits=[self._descent.begin(state.fits[0].constant, None, None)])
        assert state.columns is not None
        readings = cycle(sums.readings)
        scouting = state.path is not None and bool(state.path.remaining)
        descent = self._scouting if scouting else self._descent
        fits = [
            fit if fit.outcome else descent.advance(fit, next(readings), state.columns) for fit in state.fits
        ]
        if state.path is None or not scouting or not all(fit.outcome for fit in fits):
            return replace(state, fits=fits)
        path = state.path
        for first in range(0, len(fits), self._fits_per_lambda):
            path = path.scored(fits[first : first + self._fits_per_lambda])
        return self._next_wave(state, path, fits[-self._fits_per_lambda :])

    def progress(self, state: State) -> Progress:
        leading = state.fits[-self._fits_per_lambda :][: len(self._problem.targets)]
        history = objective_history(leading)
        left = max((self._passes_left(fit) for fit in state.fits if fit.outcome is None), default=0)
        left = min(left, max(self._training.max_passes - state.passes, 0))
        return Progress(max(len(history) - 1, 0), state.passes, history[-1] if history else None, left)

    def solution(self, state: State) -> Solution:
        refuse_unfinished(self._problem, state.fits, state.passes)
        return solution_of(self._training, self._descent.refresh, state.fits, state.passes, state.path)

    def peak_bytes(self, workers: int) -> int:
        weights = self._problem.summary.features * self._problem.outputs * self._fits_per_lambda * self._wave
        return weights * (150 + 24 * workers)

    def _sample(self) -> RowSample | None:
        training = self._training
        allowed = training.may_sample and not training.chooses_lambda and self._descent.refresh.is_newton
        return sample_for(self._costs) if allowed else None

    def _started_from(self, sample: SampledRows, state: State) -> State:
        constant = state.fits[0].constant
        survey = SurveyRequest(True, self._standardized(), constants_only=True)
        if (start := fit_to_sample(sample.block(), self._costs, constant, survey)) is None:
            return state
        point, to_beat = start
        return replace(
            state, fits=[self._descent.begin(constant, None, None, point, near=True)], to_beat=to_beat
        )

    def _next_wave(self, state: State, path: LambdaPath, last: list[Fit]) -> State:
        """Fits for the next lambdas, each from where its like ended, or else the best lambda's."""
        if not path.remaining:
            fits = path.best_fits
            if self._scouting is not self._descent:
                fits = [
                    self._descent.begin(fit.constant, None, fit.probe.target, fit.probe.point) for fit in fits
                ]
            return replace(state, fits=fits, path=path)
        roles = [(fold, target) for fold in self._folds for target in self._problem.targets]
        points: list[Floats | None] = [fit.probe.point for fit in last]
        points = points or [None] * len(roles)
        fits = [
            self._scouting.begin(constant, *role, point)
            for constant in path.remaining[: self._wave]
            for role, point in zip(roles, points, strict=True)
        ]
        return replace(state, fits=fits, path=path, in_unison=True)

    def _lambdas(self, sums: Readings, columns: Columns) -> list[float]:
        slopes, curvatures = [], []
        for reading in sums.readings:
            assert reading.gradient is not None
            _, centre, curvature = curvature_by_feature(reading, self._problem.fit_intercept)
            gradient = (reading.gradient - np.outer(centre, reading.intercept_gradient)) / reading.weight
            slopes.append(np.abs(gradient / columns.spread).max(axis=1))
            curvatures.append((curvature / columns.spread**2)[:, 0])
        kept = np.delete(np.arange(len(slopes[0])), columns.constant)
        return lambdas_for(self._problem, np.max(slopes, axis=0)[kept], np.mean(curvatures, axis=0)[kept])

    def _passes_left(self, fit: Fit) -> int:
        digits = math.log10(min(max(fit.gap, self._problem.tolerance), 1.0) / self._problem.tolerance)
        per_digit = 1.0 if self._descent.refresh.is_newton else max(2.0, len(fit.objectives) / 5)
        return 1 + int(digits * per_digit * (2 if self._problem.kink else 1))

    def _standardized(self) -> np.ndarray:
        return np.flatnonzero(standardized_features(self._training.standardize, self._problem.summary))

    def _lambdas_per_wave(self) -> int:
        if not self._training.chooses_lambda:
            return 1
        problem, costs = self._problem, Costs(self._problem, 0.0)
        weights = (problem.summary.features + 1) * problem.outputs
        values = weights**2 if costs.is_narrow else 4 * weights + costs.most_columns**2 // 4
        return max(1, min(PATH_LENGTH, _WAVE_VALUES // (values * self._fits_per_lambda)))

    def _refuse_oversize(self) -> None:
        problem, folds = self._problem, self._training.cv
        classes = problem.outputs * len(problem.targets)
        if problem.summary.features * problem.outputs * self._fits_per_lambda > MOST_WEIGHTS:
            factors = [f"{problem.summary.features:,} features"]
            factors += [f"{classes:,} classes"] * (classes > 1) + [
                f"{len(self._folds)} fits for {folds} folds"
            ] * bool(folds)
            advice = ", or --validation in place of --cv" if folds else ""
            raise UsageError(
                f"{' by '.join(factors)} are more than the {MOST_WEIGHTS:,} weights that can be fitted at "
                f"once: use fewer features (--hash_bits){advice}"
            )

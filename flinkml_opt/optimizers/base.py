"""What `GradientDescent` and `Trainer` share: the objective's parameters, and the ways to run."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk
from flinkml_opt.data.vectors import chunk_of_vectors
from flinkml_opt.errors import UsageError
from flinkml_opt.model.model import Model
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.losses import PartialLossFunction
from flinkml_opt.objective.moments import Standardize
from flinkml_opt.objective.penalties import RegularizationPenalty
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.run.in_memory import solve_in_memory
from flinkml_opt.run.outcome import Fit
from flinkml_opt.run.planning import WarmStart, initial_weights, make_plan, merge_profiles
from flinkml_opt.solvers.base import Method
from flinkml_opt.threads import on_all_cores

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_POINTS_IN_A_CHUNK = 1 << 16


@dataclass(kw_only=True)
class Optimizer(ABC):
    """Each parameter is a keyword and has a setter, which changes the optimizer and returns it."""

    loss_function: LossFunction | PartialLossFunction | None = None
    regularization_penalty: RegularizationPenalty
    regularization_constant: float | None
    standardize: Standardize = "auto"
    fit_intercept: bool = True
    seed: int = 0

    @abstractmethod
    def method(self, validation: bool = False) -> Method:
        """The parameters as they are now, checked. Raises UsageError."""

    def optimize(self, data: Any, initial_weights: Any = None, **keywords: Any) -> Any:
        """The `WeightVector` of `solve` or, for a PCollection, a PCollection that holds it."""
        solution = self.solve(data, initial_weights, **keywords)
        if _is_beam(data, "PCollection"):
            return _map(solution, "Weights", lambda solution: solution.weight_vector)
        return solution.weight_vector

    def solve(
        self,
        data: Any,
        initial_weights: Any = None,
        *,
        options: Any = None,
        data_options: DataOptions | None = None,
        **running: Any,
    ) -> Any:
        """The `Solution` for `LabeledVector`s, which `data` gives in one of three ways.

        In memory, they are fitted in this process, or on Beam if `options` (`PipelineOptions`) is given.
        From a root PTransform, the driver loop runs on the runner of `options`. For both, `running` may
        hold `work_dir`, `stages_per_job` and `resume`. A PCollection is fitted lazily, as stages of its
        own pipeline: `initial_weights` may then be a PCollection too, and so is the result.
        """
        method, data_options = self.method(), data_options or DataOptions()
        if _is_beam(data, "PCollection"):
            if options or running:
                raise UsageError(
                    f"a PCollection runs with its pipeline: {next(iter(running), 'options')} has no use"
                )
            from flinkml_opt.dataflow.lazy import FitLazily

            initial = initial_weights if _is_beam(initial_weights, "PCollection") else _warm(initial_weights)
            fitting = FitLazily(method, chunk_of_vectors, data_options, initial)
            fits = data | _unused_label(data.pipeline, type(self).__name__) >> fitting
            return _map(fits, "Solution", lambda fit: fit.solution)
        if not _is_beam(data, "PTransform"):
            points = list(data)
            starts = range(0, len(points), _POINTS_IN_A_CHUNK)
            data = [chunk_of_vectors(points[start : start + _POINTS_IN_A_CHUNK]) for start in starts]
            if options is None:
                if running:
                    raise UsageError(f"{next(iter(running))} has no use in memory. Give options= as well")
                return self.fit_chunks(data, data_options, initial_weights).solution
        from flinkml_opt.dataflow.fitting import fit_on_beam
        from flinkml_opt.dataflow.staging import MemoryFeed, TransformFeed

        feed = MemoryFeed(data, data_options) if isinstance(data, list) else TransformFeed(data, data_options)
        return fit_on_beam(method, feed, _warm(initial_weights), options, **running).solution

    def fit(
        self,
        input: Paths,
        data_options: DataOptions | None = None,
        *,
        options: Any = None,
        initial_model: Model | str | os.PathLike[str] | None = None,
        validation: Paths | None = None,
        **running: Any,
    ) -> Fit:
        """Fit files on the runner of `options`, as the commands do. The result has `.model`.

        `running` may hold `output` and `report` (paths to write), `work_dir`, `stages_per_job`, `resume`
        and `on_progress`.
        """
        method = self.method(validation is not None)
        from flinkml_opt.dataflow.fitting import fit_files

        return fit_files(
            method, input, data_options or DataOptions(), initial_model, validation, options, **running
        )

    def fit_chunks(self, chunks: Sequence[Chunk], data_options: DataOptions, initial: Any = None) -> Fit:
        """Fit parsed rows in this process, without Beam."""
        method, warm = self.method(), _warm(initial)
        profiles = on_all_cores(lambda chunk: chunk.profile(), chunks)
        plan = make_plan(merge_profiles(profiles), data_options, method, warm)
        solver = method.solver(plan.summary)
        blocks = on_all_cores(plan.encoding.block, chunks)
        solution = solve_in_memory(solver, blocks, initial_weights(plan, solver, warm))
        return Fit(solution, plan, solver.loss_function)

    def set_loss_function(self, loss_function: LossFunction | PartialLossFunction) -> Self:
        return self._set(loss_function=loss_function)

    def set_regularization_penalty(self, regularization_penalty: RegularizationPenalty) -> Self:
        return self._set(regularization_penalty=regularization_penalty)

    def set_regularization_constant(self, regularization_constant: float) -> Self:
        return self._set(regularization_constant=regularization_constant)

    def set_standardize(self, standardize: Standardize) -> Self:
        return self._set(standardize=standardize)

    def set_fit_intercept(self, fit_intercept: bool) -> Self:
        return self._set(fit_intercept=fit_intercept)

    def set_seed(self, seed: int) -> Self:
        return self._set(seed=seed)

    def _set(self, **parameters: Any) -> Self:
        vars(self).update(parameters)
        return self

    def _require(
        self, name: str, allowed: str, kind: type = Real, holds: Callable[[Any], bool] = lambda value: True
    ) -> None:
        value = getattr(self, name)
        if not (isinstance(value, kind) and holds(value)):
            raise UsageError(f"{name} is {value!r}, and must be {allowed}")


def _warm(initial: Any) -> WarmStart | None:
    if isinstance(initial, Model):
        return WarmStart.of(initial)
    if initial is not None and not isinstance(initial, WeightVector):
        raise UsageError(f"initial_weights is a {type(initial).__name__}, and must be a WeightVector")
    return None if initial is None else WarmStart(initial)


def _is_beam(value: object, kind: str) -> bool:
    # Whoever has one of Beam's objects has imported Beam, and nobody else should pay for that.
    return (beam := sys.modules.get("apache_beam")) is not None and isinstance(value, getattr(beam, kind))


def _map(collection: Any, label: str, function: Callable[[Any], Any]) -> Any:
    import apache_beam as beam

    return collection | _unused_label(collection.pipeline, label) >> beam.Map(function)


def _unused_label(pipeline: Any, label: str) -> str:
    return f"{label}{len(pipeline.applied_labels)}"

"""What `GradientDescent` and `Trainer` share: the objective's parameters, and the ways to run."""

import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from flinkml_opt import storage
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
from flinkml_opt.run.feeds import Feed, MemoryFeed, Validation, feed_of
from flinkml_opt.run.fitting import fit_feed, fit_in_memory
from flinkml_opt.run.options import Path, RunOptions
from flinkml_opt.run.outcome import Fit
from flinkml_opt.run.planning import WarmStart
from flinkml_opt.runners import open_executor
from flinkml_opt.solvers.base import Method, Solution

_POINTS_IN_A_CHUNK = 1 << 16

_log = logging.getLogger(__name__)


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

    def method_for(self, options: DataOptions, has_validation_input: bool = False) -> Method:
        """`method`, with the options that hold rows out."""
        if has_validation_input and options.validation_where:
            raise UsageError("--validation and --validation_where both choose lambda: give one of them")
        if options.fold_by and not getattr(self, "cv", None):
            raise UsageError("--fold_by has no effect without --cv")
        return self.method(has_validation_input or bool(options.validation_where))

    def optimize(self, data: Any, initial_weights: Any = None, **keywords: Any) -> Any:
        """The `WeightVector` of `solve` or, for a PCollection, a PCollection that holds it."""
        solution = self.solve(data, initial_weights, **keywords)
        if _is_beam(data, "PCollection"):
            return _map(solution, "Weights", _weights_of)
        return solution.weight_vector

    def solve(
        self,
        data: Any,
        initial_weights: Any = None,
        *,
        data_options: DataOptions | None = None,
        **running: Any,
    ) -> Any:
        """The `Solution` for `LabeledVector`s, which `data` gives in one of three ways.

        In memory, they are fitted in this process, or on Beam if `options` (`PipelineOptions`) is given.
        From a root PTransform, the driver loop runs on the runner of `options`. For both, `running` holds
        the fields of `RunOptions`. A PCollection is fitted lazily, as stages of its own pipeline:
        `initial_weights` may then be a PCollection too, and so is the result.
        """
        method, data_options, run = self.method(), data_options or DataOptions(), RunOptions(**running)
        for name in ("where", "validation_where", "fold_by"):
            if getattr(data_options, name):
                raise UsageError(f"--{name} names a column, and a LabeledVector has none")
        if _is_beam(data, "PCollection"):
            if run != RunOptions():
                raise UsageError(f"a PCollection runs with its pipeline: {next(iter(running))} has no use")
            from flinkml_opt.dataflow.batching import MakeChunks
            from flinkml_opt.dataflow.lazy import CHUNK_BYTES, FitLazily

            initial = initial_weights if _is_beam(initial_weights, "PCollection") else _warm(initial_weights)
            fitting = FitLazily(method, MakeChunks(chunk_of_vectors, CHUNK_BYTES), data_options, initial)
            fits = data | _unused_label(data.pipeline, type(self).__name__) >> fitting
            return _map(fits, "Solution", _solution_of)
        feed: Feed
        if _is_beam(data, "PTransform"):
            from apache_beam.options.pipeline_options import PipelineOptions

            from flinkml_opt.dataflow.feed import TransformFeed

            feed, run = (
                TransformFeed(data, data_options),
                replace(run, options=run.options or PipelineOptions([])),
            )
        else:
            points = list(data)
            starts = range(0, len(points), _POINTS_IN_A_CHUNK)
            chunks = [chunk_of_vectors(points[start : start + _POINTS_IN_A_CHUNK]) for start in starts]
            if run == RunOptions():
                return _solution_of(self.fit_chunks(chunks, data_options, initial_weights))
            feed = MemoryFeed(chunks, data_options)
        with open_executor(run) as executor:
            return _solution_of(fit_feed(method, feed, executor, run, _warm(initial_weights)))

    def fit(
        self,
        input: Any,
        data_options: DataOptions | None = None,
        *,
        initial_model: Model | Path | None = None,
        validation: Any = None,
        **running: Any,
    ) -> Fit:
        """Fit files, as the commands do, or a pandas, polars or Arrow table. The result has `.model`.

        `running` holds the fields of `RunOptions`, such as `options` for a Beam runner, and `output`.
        """
        options, run = data_options or DataOptions(), RunOptions(**running)
        method = self.method_for(options, validation is not None)
        with open_executor(run) as executor:
            if isinstance(initial_model, str | os.PathLike):
                if run.report:
                    storage.refuse_to_replace(os.fspath(run.report), [os.fspath(initial_model)])
                initial_model = Model.load(initial_model)
            feed, warm = feed_of(input, options), _warm(initial_model)
            if isinstance(feed, MemoryFeed) and validation is None and run == RunOptions():
                fit = fit_in_memory(method, feed.chunks, options, warm)
            else:
                held_out = None if validation is None else Validation.of(validation, options)
                fit = fit_feed(method, feed, executor, run, warm, held_out)
        return _logged(fit)

    def fit_chunks(self, chunks: Sequence[Chunk], data_options: DataOptions, initial: Any = None) -> Fit:
        """Fit parsed rows in this process, without Beam."""
        return fit_in_memory(self.method_for(data_options), chunks, data_options, _warm(initial))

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


def _logged(fit: Fit) -> Fit:
    for warning in fit.warnings:
        _log.warning("%s", warning)
    return fit


def _solution_of(fit: Fit) -> Solution:
    return _logged(fit).solution


def _weights_of(solution: Solution) -> WeightVector:
    return solution.weight_vector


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

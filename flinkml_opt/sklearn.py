"""`Trainer` as scikit-learn estimators. They fit in this process, on all its cores, without Beam."""

import inspect
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from itertools import takewhile
from typing import Any, ClassVar, Self, cast

import numpy as np
import pyarrow as pa

from flinkml_opt.data.drift import Drift
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables.rows import chunks_of_table, is_table
from flinkml_opt.data.vectors import chunks_of_arrays
from flinkml_opt.errors import FlinkMLError, FlinkMLWarning, InputError, UsageError, for_reader, needs_extra
from flinkml_opt.model.by_column import ModelByColumn
from flinkml_opt.model.model import Model
from flinkml_opt.model.saved_loss import class_positions
from flinkml_opt.objective.losses import PartialLossFunction
from flinkml_opt.objective.named_losses import LOSSES
from flinkml_opt.objective.penalties import (
    ElasticNetRegularization,
    L1Regularization,
    L2Regularization,
    NoRegularization,
    NormPenalty,
)
from flinkml_opt.objective.vectors import Floats, Task
from flinkml_opt.optimizers.trainer import Trainer
from flinkml_opt.solvers.newton.parameters import Parameters, parameters_of
from flinkml_opt.solvers.newton.training import Training

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import type_of_target
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

__all__ = ["LinearClassifier", "LinearRegressor"]

_PARAMETERS = {
    "--cv": "folds",
    "--weight": "sample_weight",
    "--loss": "loss",
    "--penalty": "penalty",
    "--loss logistic": "LinearClassifier",
    "--loss squared": "LinearRegressor",
    "--loss poisson": 'LinearRegressor("poisson")',
}


class _InMemoryTrainer(Trainer):
    def method(self, validation: bool = False) -> Training:
        return replace(super().method(validation), pass_price=0.0)


# scikit-learn reads the parameters off the constructor, and brings its own repr.
@dataclass(repr=False, eq=False)
class _LinearModel(Parameters, BaseEstimator):
    _task: ClassVar[Task]

    loss: str | PartialLossFunction
    _: KW_ONLY
    penalty: str | None = "l2"
    l1_ratio: float = 0.5
    folds: int | None = None
    categorical: Sequence[str | int | bool] | str | None = None
    terms: Sequence[str] | str | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def coef_(self) -> Floats:
        """The weights in the order of the columns. `get_feature_names_out` names them."""
        weights: Floats = self.model_.weights
        # Selectors take entry j for column j without checking, and scikit-learn has no tag to stop them.
        if weights.shape[-1] != self.n_features_in_ and _caller().startswith("sklearn.feature_selection"):
            raise UsageError(
                f"a selector needs one coefficient for each column, and these {self.n_features_in_} columns "
                f"make {weights.shape[-1]} features. Encode their categories and gaps before the selector"
            )
        return np.atleast_2d(weights) if self._task == "classification" else weights

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The name of each entry of `coef_`, such as `age`, `age is missing` and `city=Oslo`."""
        check_is_fitted(self, "model_")
        known = getattr(self, "feature_names_in_", None)
        if input_features is not None and len(input_features) != self.n_features_in_:
            raise UsageError(f"input_features should have length equal to the {self.n_features_in_} columns")
        if input_features is not None and known is not None and list(input_features) != list(known):
            raise UsageError("input_features is not equal to feature_names_in_")
        if not isinstance(self.model_, ModelByColumn):
            return np.array(
                _default_names(self.n_features_in_) if input_features is None else input_features, object
            )
        model = self.model_ if input_features is None else self.model_.renamed(input_features)
        return np.array(model.feature_names, object)

    def _fit(self, X: Any, y: np.ndarray, row_weights: Floats | None) -> None:
        options = DataOptions(categorical=self._categorical(X) if is_table(X) else (), terms=self.terms or ())
        trainer = _InMemoryTrainer(
            loss_function=self._loss_function(),
            regularization_penalty=self._penalty(),
            cv=self.folds,
            **parameters_of(self),
        )
        with _in_our_words():
            chunks = (
                chunks_of_table(X, options, y=y, row_weights=row_weights)
                if is_table(X)
                else chunks_of_arrays(X, y, row_weights)
            )
            fit = trainer.fit_chunks(chunks, options)
        _warn(fit.warnings)
        self.model_ = ModelByColumn.view(fit.model) if is_table(X) else fit.model
        self.n_iter_ = fit.solution.iterations
        self.regularization_constant_ = fit.solution.details["regularization_constant"]

    def _declared(self) -> list[Any]:
        given = self.categorical.split(",") if isinstance(self.categorical, str) else self.categorical
        return [] if given is None else list(np.array(given, object).ravel())

    def _categorical(self, X: Any) -> list[str]:
        """The names of the columns that `categorical` gives by name, by position or as a mask."""
        names, given = [str(name) for name in _column_names(X)], self._declared()
        if given and all(isinstance(item, bool | np.bool_) for item in given):
            if len(given) != len(names):
                raise UsageError(f"categorical is a mask of {len(given)} columns, and X has {len(names)}")
            return [name for name, chosen in zip(names, given, strict=True) if chosen]
        for item in given:
            if not isinstance(item, str) and item not in range(-len(names), len(names)):
                raise UsageError(
                    f"categorical holds {item!r}, and must hold names or positions below {len(names)}"
                )
        return [item if isinstance(item, str) else names[int(item)] for item in given]

    def _features(self, X: Any, reset: bool) -> Any:
        """A table stays one, since the model encodes its text and its gaps. So may an array's columns."""
        X = pa.table(X) if isinstance(X, pa.RecordBatch) else X  # scikit-learn finds no names in a batch
        if reset:
            self._on_table = is_table(X)
            self._as_table = not self._on_table and bool(self._declared() or self.terms)
        if self._as_table:
            X = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
            return pa.table(
                [pa.array(column, from_pandas=True) for column in X.T], _default_names(X.shape[1])
            )
        if is_table(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if self._on_table:
                return X
            return check_array(X, accept_sparse="csr", ensure_all_finite=False)
        # The data layer finds NaN and infinity, in less time.
        kinds = [np.float64, np.float32]
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=kinds, ensure_all_finite=False)

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, Floats | None]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        X = self._features(X, reset=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        if sample_weight is None:
            return X, y, None
        weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != y.shape:
            raise InputError(f"sample_weight has shape {weights.shape}, and y has {y.shape}")
        if not weights.any():
            raise InputError("every sample weight is zero")
        return X, y, weights

    def _score_slices(self, X: Any) -> Iterator[Floats]:
        check_is_fitted(self, "model_")
        model: Model = self.model_
        if self._on_table and not is_table(X) and not cast(ModelByColumn, model).takes_columns_as_they_are:
            raise InputError("the model was fitted on a data frame whose columns it encodes: give it one")
        X = self._features(X, reset=False)
        if not is_table(X):
            return model.score_slices(X)
        encoding = model.encoding
        with _in_our_words():
            chunks = chunks_of_table(X, DataOptions(), encoding, labelled=False)
        _warn(encoding.describe_drift(reduce(Drift.merge, map(encoding.drift, chunks)))[1])
        return model.slices_of(map(encoding.features, chunks))

    def _loss_function(self) -> PartialLossFunction:
        names = [name for name, kind in LOSSES.items() if kind.task == self._task]
        if isinstance(self.loss, str) and self.loss in names:
            return LOSSES[self.loss]()
        if isinstance(self.loss, PartialLossFunction) and self.loss.task == self._task:
            return self.loss
        raise UsageError(
            f"loss is {self.loss!r}, and must be {', '.join(names)} or a PartialLossFunction for {self._task}"
        )

    def _penalty(self) -> NormPenalty:
        match self.penalty:
            case "l2":
                return L2Regularization()
            case "l1":
                return L1Regularization()
            case "elastic-net":
                return ElasticNetRegularization(self.l1_ratio)
            case "none" | None:
                return NoRegularization()
        raise UsageError(f"penalty is {self.penalty!r}, and must be l2, l1, elastic-net or none")


def _gives_probabilities(estimator: "LinearClassifier") -> bool:
    loss = LOSSES.get(estimator.loss) if isinstance(estimator.loss, str) else estimator.loss
    return getattr(loss, "link", None) == "logit"


@dataclass(repr=False, eq=False)
class LinearClassifier(ClassifierMixin, _LinearModel):
    """Logistic regression or a linear support vector machine, for arrays, sparse matrices and data frames.

    The parameters are `Trainer`'s, with `folds` for its `cv`. The default lambda, 1 / n, is scikit-learn's
    C = 1. `class_weight` is "balanced" or a dict. `categorical` has the names or positions of columns
    of numbers that stand for categories. `model_` is the fitted `Model`, whose labels are positions in
    `classes_`.
    """

    _task = "classification"

    loss: str | PartialLossFunction = "logistic"
    _: KW_ONLY
    class_weight: str | dict[Any, float] | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._rows(X, y, sample_weight)
        classes = np.unique(y)
        whole = classes.dtype.kind in "biuf" and not (classes % 1).any()
        if not whole and (kind := type_of_target(classes, raise_unknown=True)) == "continuous":
            raise InputError(f"Unknown label type: {kind}. For numbers with fractions, use LinearRegressor")
        if len(classes) < 2:
            raise InputError(f"all rows are of one class, {classes[0]}, and a classifier needs two")
        positions = classes.searchsorted(y)
        if self.class_weight is not None:
            weights = np.ones(len(y)) if weights is None else weights
            weights = weights * self._class_weights(classes, np.bincount(positions, weights))[positions]
        self._fit(X, positions, weights)
        self.classes_ = classes[self.model_.class_array]
        self.intercept_ = np.atleast_1d(self.model_.intercept)
        return self

    def _class_weights(self, classes: np.ndarray, totals: np.ndarray) -> Floats:
        # scikit-learn's own function takes row weights only from 1.7 on.
        if isinstance(self.class_weight, dict):
            labels = classes.tolist()
            if not self.class_weight.keys() <= set(labels) and not self.class_weight.keys() >= set(labels):
                raise UsageError(f"class_weight has {list(self.class_weight)}, and the classes are {labels}")
            return np.array([self.class_weight.get(label, 1.0) for label in labels], np.float64)
        if self.class_weight != "balanced":
            raise UsageError(f"class_weight is {self.class_weight!r}, and must be 'balanced' or a dict")
        present = totals > 0
        shares: Floats = np.divide(totals[present].mean(), totals, out=np.zeros(len(totals)), where=present)
        return shares

    def decision_function(self, X: Any) -> Floats:
        return np.concatenate(list(self._score_slices(X)))

    def predict(self, X: Any) -> np.ndarray:
        positions = np.concatenate(list(map(class_positions, self._score_slices(X))))
        labels: np.ndarray = self.classes_[positions]
        return labels

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Floats:
        return np.concatenate([self.model_.loss.log_probabilities(s) for s in self._score_slices(X)])

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        logarithms: Floats = self.predict_log_proba(X)
        return np.exp(logarithms)


@dataclass(repr=False, eq=False)
class LinearRegressor(RegressorMixin, _LinearModel):
    """Ridge, lasso, robust and generalised linear regression, for arrays, sparse matrices and data frames.

    The parameters are `Trainer`'s, with `folds` for its `cv`. The default lambda, 1 / n, is `Ridge`'s
    alpha = 1. `categorical` is as in `LinearClassifier`, and `model_` is the fitted `Model`.
    """

    _task = "regression"

    loss: str | PartialLossFunction = "squared"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._rows(X, y, sample_weight)
        self._fit(X, y.astype(np.float64, copy=False), weights)
        self.intercept_ = self.model_.intercept
        return self

    def predict(self, X: Any) -> Floats:
        return np.concatenate([self.model_.predictions_of(scores) for scores in self._score_slices(X)])


def _column_names(table: Any) -> list[Any]:
    return list(table.column_names if isinstance(table, pa.Table) else table.columns)


def _default_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


@contextmanager
def _in_our_words() -> Iterator[None]:
    try:
        yield
    except FlinkMLError as error:
        error.parameters = _PARAMETERS
        raise


def _caller() -> str:
    """The module that called the function that calls this."""
    return str(sys._getframe(2).f_globals.get("__name__"))


def _warn(lines: Iterable[str]) -> None:
    for line in lines:
        depth = sum(1 for _ in takewhile(lambda frame: frame.filename == __file__, inspect.stack(0)))
        warnings.warn(for_reader(line, _PARAMETERS), FlinkMLWarning, stacklevel=depth + 1)

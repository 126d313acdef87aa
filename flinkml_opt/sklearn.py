"""`Trainer` as scikit-learn estimators. They fit in this process, on all its cores, without Beam."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables.rows import chunks_of_table
from flinkml_opt.data.vectors import chunks_of_arrays
from flinkml_opt.errors import InputError, UsageError, needs_extra
from flinkml_opt.model.saved_loss import class_positions
from flinkml_opt.objective.losses import PartialLossFunction
from flinkml_opt.objective.moments import Standardize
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
from flinkml_opt.solvers.newton.training import Training

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import type_of_target
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

__all__ = ["LinearClassifier", "LinearRegressor"]


class _InMemoryTrainer(Trainer):
    def method(self, validation: bool = False) -> Training:
        return replace(super().method(validation), pass_price=0.0)


# scikit-learn reads the parameters off the constructor, and brings its own repr.
@dataclass(repr=False, eq=False)
class _LinearModel(BaseEstimator):
    _task: ClassVar[Task]

    loss: str | PartialLossFunction
    _: KW_ONLY
    penalty: str | None = "l2"
    regularization_constant: float | None = None
    l1_ratio: float = 0.5
    standardize: Standardize = "auto"
    fit_intercept: bool = True
    tolerance: float | None = None
    max_passes: int = Trainer.max_passes
    folds: int | None = None
    seed: int = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Any, y: np.ndarray, row_weights: Floats | None) -> None:
        options = DataOptions()
        if _is_frame(X):
            chunks = chunks_of_table(X, options, y=y, row_weights=row_weights)
        else:
            chunks = chunks_of_arrays(X, y, row_weights)
        trainer = _InMemoryTrainer(
            loss_function=self._loss_function(),
            regularization_penalty=self._penalty(),
            regularization_constant=self.regularization_constant,
            standardize=self.standardize,
            fit_intercept=self.fit_intercept,
            tolerance=self.tolerance,
            max_passes=self.max_passes,
            cv=self.folds,
            seed=self.seed,
        )
        fit = trainer.fit_chunks(chunks, options)
        self.model_ = fit.model
        self.n_iter_ = fit.solution.iterations
        self.regularization_constant_ = fit.solution.details["regularization_constant"]

    def _features(self, X: Any, reset: bool) -> Any:
        """A data frame stays one, since the model encodes its text and its gaps."""
        if _is_plain(X, 2, "f") or (_is_frame(X) and (reset or self._fitted_on_frame)):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        # The data layer finds NaN and infinity, in less time.
        kinds = [np.float64, np.float32]
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=kinds, ensure_all_finite=False)

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, Floats | None]:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        self._fitted_on_frame = _is_frame(X)
        X = self._features(X, reset=True)
        if not (_is_plain(y, 1, "biuf") and np.isfinite(y).all()):
            y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        if sample_weight is None:
            return X, y, None
        weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if weights.shape != y.shape:
            raise InputError(f"sample_weight has shape {weights.shape}, and y has {y.shape}")
        if not weights.any():
            raise InputError("every sample weight is zero")
        return X, y, weights

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self, "model_")
        if self._fitted_on_frame and not _is_frame(X):
            names = getattr(self, "feature_names_in_", range(self.n_features_in_))
            if list(map(str, names)) != list(self.model_.feature_names):
                raise InputError("the model was fitted on a data frame whose columns it encodes: give it one")
        return self.model_.scores(self._features(X, reset=False))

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
    C = 1. `class_weight` is "balanced" or a dict. `model_` is the fitted `Model`, whose labels are
    positions in `classes_`, and whose `feature_names` name the columns of `coef_`.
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
            shares = compute_class_weight(self.class_weight, classes=classes, y=y, sample_weight=weights)
            weights = np.nan_to_num(shares, posinf=0.0)[positions] * (1.0 if weights is None else weights)
        self._fit(X, positions, weights)
        self.classes_ = classes[self.model_.class_array]
        self.coef_, self.intercept_ = np.atleast_2d(self.model_.weights), np.atleast_1d(self.model_.intercept)
        return self

    def decision_function(self, X: Any) -> Floats:
        return self._scores(X)

    def predict(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        labels: np.ndarray = self.classes_[class_positions(scores)]
        return labels

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Floats:
        scores = self._scores(X)
        return self.model_.loss.log_probabilities(scores)

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        logarithms: Floats = self.predict_log_proba(X)
        return np.exp(logarithms)


@dataclass(repr=False, eq=False)
class LinearRegressor(RegressorMixin, _LinearModel):
    """Ridge, lasso, robust and generalised linear regression, for arrays, sparse matrices and data frames.

    The parameters are `Trainer`'s, with `folds` for its `cv`. The default lambda, 1 / n, is `Ridge`'s
    alpha = 1. `model_` is the fitted `Model`, whose `feature_names` name the entries of `coef_`.
    """

    _task = "regression"

    loss: str | PartialLossFunction = "squared"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._rows(X, y, sample_weight)
        self._fit(X, y.astype(np.float64, copy=False), weights)
        self.coef_, self.intercept_ = self.model_.weights, self.model_.intercept
        return self

    def predict(self, X: Any) -> Floats:
        scores = self._scores(X)
        return self.model_.predictions_of(scores)


def _is_plain(array: Any, dimensions: int, kinds: str) -> bool:
    """Whether scikit-learn's checks would return it as it is. They take a quarter of a small fit."""
    return (
        type(array) is np.ndarray
        and array.ndim == dimensions
        and array.dtype.kind in kinds
        and array.size > 0
    )


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")

"""An estimator's `fit` beside scikit-learn's solvers: `MODEL COLUMNS ROWS FEATURES SEED`."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

from benchmarks.objective import Objective
from benchmarks.peers.ladder import TOLERANCES
from benchmarks.programs.timing import fastest, report
from flinkml_opt.sklearn import LinearClassifier, LinearRegressor

_CLASSES = 5
_SPARSE_VALUES = 20
_LASSO_STRENGTH = 0.01
# A pause for the threads of the peer's BLAS, which spin after their work.
_SETTLING_SECONDS = 0.2


def _features(random: np.random.Generator, columns: str, rows: int, features: int) -> Any:
    if columns == "sparse":
        places = (features ** random.random(rows * _SPARSE_VALUES)).astype(np.int32) - 1
        cells = np.arange(rows, dtype=np.int32).repeat(_SPARSE_VALUES), places
        return sparse.csr_array((random.uniform(0.1, 1.1, len(places)), cells), shape=(rows, features))
    X = random.standard_normal((rows, features))
    if columns == "independent":
        return X
    mixing = np.eye(features) + 0.25 * random.standard_normal((features, features))
    return X @ mixing * np.exp(random.uniform(-2, 2, features)) + random.uniform(-3, 3, features)


def _labels(random: np.random.Generator, model: str, X: Any) -> np.ndarray:
    truth = random.standard_normal((X.shape[1], _CLASSES if model == "multinomial" else 1))
    if not sparse.issparse(X):
        truth /= X.std(axis=0)[:, None]
    if model == "lasso":
        truth[np.arange(len(truth)) % 3 > 0] = 0.0
    scores = X @ truth
    scores = 2 * (scores - scores.mean(axis=0)) / scores.std(axis=0)
    if model == "multinomial":
        return np.asarray(np.argmax(scores + random.gumbel(size=scores.shape), axis=1))
    if model == "logistic":
        return np.asarray(scores[:, 0] + random.logistic(size=len(scores)) > 0, int)
    return np.asarray(scores[:, 0] + random.standard_normal(len(scores)))


def _peers(model: str, is_sparse: bool) -> dict[str, Callable[[float], Any]]:
    """Each solver's estimator for a tolerance. The likely best comes first."""
    if model == "lasso":
        grams = (
            {"coordinate descent": False}
            if is_sparse
            else {"with a Gram matrix": True, "coordinate descent": False}
        )
        return {
            name: lambda tol, gram=gram: Lasso(_LASSO_STRENGTH, tol=tol, precompute=gram)  # type: ignore[misc]
            for name, gram in grams.items()
        }
    kind, solvers = LogisticRegression, ["newton-cholesky", "lbfgs", "newton-cg"]
    if model == "ridge":
        kind, solvers = Ridge, ["cholesky", "lsqr", "sparse_cg"]
    return {
        solver: lambda tol, solver=solver: kind(solver=solver, tol=tol, max_iter=1000)  # type: ignore[misc]
        for solver in (solvers[:0:-1] if is_sparse else solvers)
    }


def main(model: str, columns: str, rows: int, features: int, seed: int) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    random = np.random.default_rng(seed)
    X = _features(random, columns, rows, features)
    y, regresses = _labels(random, model, X), model in ("ridge", "lasso")
    objective = Objective(1 / rows, "squared" if regresses else "logistic")
    if model == "lasso":
        objective = Objective(_LASSO_STRENGTH, "squared", "l1")

    def ours(tolerance: float | None = None) -> Any:
        kind = LinearRegressor if regresses else LinearClassifier
        return kind(
            penalty=objective.penalty, regularization_constant=objective.strength, tolerance=tolerance
        )

    def value(estimator: Any) -> float:
        return objective.value(X, y, (estimator.coef_, estimator.intercept_))

    def seconds(estimator: Any, first: float) -> float:
        time.sleep(_SETTLING_SECONDS)
        return fastest(lambda: estimator.fit(X, y), min(max(int(1 / first), 1), 20))

    optimum = value(ours(1e-10).fit(X, y))
    to_beat = np.inf
    for name, make in {"ours": ours, **_peers(model, sparse.issparse(X))}.items():
        for tolerance in [None] if name == "ours" else TOLERANCES:
            estimator, start = make(tolerance), time.perf_counter()  # type: ignore[arg-type]
            estimator.fit(X, y)
            first, gap = time.perf_counter() - start, value(estimator) / optimum - 1
            if gap <= objective.gap:
                report(name, best := min(first, seconds(estimator, first)), gap=gap)
                to_beat = to_beat if name == "ours" else min(to_beat, best)
                break
            if name == "ours" or first > to_beat + _SETTLING_SECONDS:
                report(name, first, gap=gap, lower_bound=True)
                break


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))

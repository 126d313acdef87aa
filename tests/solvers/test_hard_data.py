""" "Converged" is true on data that fools the usual stopping rules."""

import numpy as np
import pytest
from scipy import optimize, sparse

from flinkml_opt.errors import NotConvergedError
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, SquaredLoss
from flinkml_opt.objective.named_losses import SquaredHingeLoss, TweedieLoss
from flinkml_opt.objective.penalties import L2Regularization, NoRegularization
from flinkml_opt.solvers.newton.costs import CostModel
from flinkml_opt.solvers.newton.policy import HessianPolicy
from tests.solvers.harness import libsvm, logistic_data, logistic_optimum, mean_loss, text_like_data, train


def with_outlier(X, y, size, own_side):
    X = X.copy()
    column = np.argmax(np.abs(X.T @ y))
    X[7, column] = size * y[7] * np.sign(X[:, column] @ y) * (1 if own_side else -1)
    return X, y


def with_rare_feature(X, y):
    return np.c_[X, 50.0 * (np.arange(len(y)) < 6)], np.r_[[1, 1, 1, 1, 1, -1], y[6:]]


CASES = {
    "constant": lambda X, y: (np.c_[X, np.full(len(y), 1.7e9), np.zeros(len(y))], y),
    "duplicate": lambda X, y: (np.c_[X, X[:, :2]], y),
    "collinear": lambda X, y: (np.c_[X, X.sum(axis=1), np.eye(3)[np.arange(len(y)) % 3]], y),
    "nearly collinear": lambda X, y: (np.c_[X[:, 1:], X[:, 1] + 1e-4 * X[:, 0]], y),
    "timestamps": lambda X, y: (np.c_[X[:, 1:], 1.7e12 + np.round(1e7 * X[:, 0])], y),
    "outlier": lambda X, y: with_outlier(X, y, 1e9, own_side=True),
    "outlier against the rest": lambda X, y: with_outlier(X, y, 1e5, own_side=False),
    "rare feature in one block": with_rare_feature,
    "sorted by label": lambda X, y: (X[np.argsort(y)], np.sort(y)),
    "one positive in a thousand": lambda X, y: (X, np.where(np.arange(len(y)) % 1000 == 0, 1.0, -1.0)),
}


@pytest.mark.parametrize("constant", [0.0, 1e-4])
@pytest.mark.parametrize("case", CASES)
def test_every_solver_finds_the_logistic_optimum(case, constant, monkeypatch):
    X, y = CASES[case](*logistic_data(4000, 4))
    optimum = logistic_optimum(X, y, constant)

    def check(features):
        solution = train(features, y, LogisticLoss(), L2Regularization(), constant)
        w, b = solution.weight_vector.weights, solution.weight_vector.intercept
        assert mean_loss("logistic", X, y, w, b) + constant * (w @ w) / 2 == pytest.approx(optimum, rel=1e-6)
        return solution.details["solver"]

    assert check(X) == "Newton"
    monkeypatch.setattr(CostModel, "rate", lambda self, columns, rough=False: 0.05)
    check(np.asfortranarray(X))
    check(sparse.csr_array(X))
    monkeypatch.setattr(HessianPolicy, "is_newton", False)
    assert check(X).startswith("preconditioned L-BFGS")


@pytest.mark.parametrize("case", CASES)
def test_least_squares(case):
    X, y = CASES[case](*logistic_data(2000, 4))
    A = np.c_[X - np.median(X, axis=0), np.ones(len(y))]
    A /= np.linalg.norm(A, axis=0) + 1e-100
    optimum = np.mean((A @ np.linalg.lstsq(A, y, rcond=1e-10)[0] - y) ** 2) / 2
    for features in (X, sparse.csr_array(X)):
        solution = train(features, y, SquaredLoss(), NoRegularization())
        fitted = solution.weight_vector
        assert mean_loss("squared", X, y, fitted.weights, fitted.intercept) == pytest.approx(
            optimum, rel=1e-6
        )
        assert solution.passes <= 2


def test_one_huge_cell_in_a9a_does_not_end_the_fit_early(shared):
    X, y = libsvm(shared / "libsvm" / "a9a")
    X, y = with_outlier(X[:1500, :45].toarray(), y[:1500], 1e5, own_side=False)
    solution = train(sparse.csr_array(X), y, LogisticLoss(), L2Regularization(), 1e-4)
    assert solution.objective == pytest.approx(logistic_optimum(X, y, 1e-4), rel=1e-6)


@pytest.mark.parametrize("loss", [LogisticLoss(), SquaredHingeLoss(), HingeLoss()])
@pytest.mark.parametrize("classes", [2, 3])
def test_an_outlier_that_the_fit_gets_right_changes_nothing(loss, classes):
    X, y = logistic_data(300, 3)
    y = y + (classes == 3) * (y > 0) * (X[:, 2] > 0)
    clean = train(X, y, loss, None, 1e-3, tolerance=1e-9 if loss != HingeLoss() else None)
    w = clean.weight_vector.weights
    # A row far out in a direction where every one of its margins is positive.
    far = w * 1e7 if classes == 2 else np.linalg.lstsq(w, [2e7, -1e7, -1e7])[0]
    label = 1.0 if classes == 2 else -1.0
    solution = train(np.r_[X, [far]], np.append(y, label), loss, None, 1e-3 * 300 / 301)
    assert solution.objective * 301 / 300 == pytest.approx(clean.objective, rel=solution.details["tolerance"])


@pytest.mark.parametrize("features", [60, 3000])
def test_more_features_than_rows(features):
    X, y = text_like_data(40, features)
    solution = train(X, y, LogisticLoss(), L2Regularization(), 1e-3)
    # The optimum lies in the span of the rows.
    rotated = np.linalg.qr(X.toarray().T)[1].T
    assert solution.objective == pytest.approx(logistic_optimum(rotated, y, 1e-3), rel=1e-6)


@pytest.mark.parametrize(("rows", "features"), [(200, 5), (30, 60), (30, 3000)])
def test_an_exact_fit_converges(rows, features):
    X, _ = text_like_data(rows, features)
    y = X @ np.linspace(1, 2, features) + 3
    solution = train(X, y, SquaredLoss(), NoRegularization())
    fitted = solution.weight_vector
    np.testing.assert_allclose(X @ fitted.weights + fitted.intercept, y, rtol=1e-6)
    assert solution.details["certificate"] == "exact fit"


def test_constant_labels_need_only_the_intercept():
    solution = train(logistic_data(50, 3)[0], np.full(50, 0.1), SquaredLoss())
    assert solution.weight_vector.intercept == pytest.approx(0.1)
    np.testing.assert_allclose(solution.weight_vector.weights, 0, atol=1e-12)


def test_separable_classes_with_no_penalty_are_named(shared):
    X, y = libsvm(shared / "libsvm" / "agaricus.txt.test")
    with pytest.raises(NotConvergedError, match="separable"):
        train(X, y, LogisticLoss(), NoRegularization())
    hinge = train(X, y, HingeLoss(), NoRegularization())
    assert hinge.objective == 0
    assert any("separable" in message for message in hinge.messages)


def test_some_separable_rows_leave_the_rest_at_their_optimum():
    X, y = logistic_data(500, 3)
    marked = (np.arange(500) < 40) & (y > 0)
    solution = train(np.c_[X, marked], y, LogisticLoss(), NoRegularization())
    infimum = logistic_optimum(X[~marked], y[~marked], 0.0) * np.mean(~marked)
    assert solution.objective == pytest.approx(infimum, rel=1e-6)
    assert any("separable" in message for message in solution.messages)


def test_values_too_large_to_square_are_refused():
    X, y = logistic_data(50, 3)
    with pytest.raises(NotConvergedError, match="too large"):
        train(X * 1e200, y, LogisticLoss())


def test_hinge_with_no_penalty_and_a_feature_whose_rows_go_flat():
    X, y = logistic_data(400, 10)
    X = np.c_[X, np.arange(400)[:, None] // 2 == np.arange(6)]
    margins = np.c_[X, np.ones(400)] * y[:, None]
    bounds = [(None, None)] * 17 + [(0, None)] * 400
    program = optimize.linprog(
        np.r_[np.zeros(17), np.ones(400)], -np.c_[margins, np.eye(400)], -np.ones(400), bounds=bounds
    )
    assert train(X, y, HingeLoss(), NoRegularization()).objective == pytest.approx(
        program.fun / 400, rel=1e-4
    )


def test_an_amount_of_zero_may_have_any_low_prediction():
    X, _ = logistic_data(300, 2)
    y = np.random.default_rng(0).poisson(np.exp(X[:, 0])).astype(float)
    clean = train(X, y, TweedieLoss(), NoRegularization())
    solution = train(np.r_[X, [[-1e9, 0]]], np.append(y, 0), TweedieLoss(), NoRegularization())
    assert solution.objective * 301 / 300 == pytest.approx(clean.objective, rel=1e-6)


@pytest.mark.parametrize("constant", [0.0, 1e-4])
@pytest.mark.parametrize("size", [1e6, 1e10, 1e13])
def test_an_outlier_in_wide_data(size, constant):
    X, y = logistic_data(1000, 4)
    optimum = logistic_optimum(np.delete(X, 7, axis=0), np.delete(y, 7), constant / 0.999) * 0.999
    padded = sparse.hstack(
        [sparse.csr_array(with_outlier(X, y, size, True)[0]), sparse.csr_array((1000, 2100))]
    )
    solution = train(padded.tocsr(), y, LogisticLoss(), L2Regularization(), constant, blocks=1)
    assert solution.objective == pytest.approx(optimum, rel=1e-6)

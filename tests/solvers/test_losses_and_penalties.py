"""Each loss and penalty, against scikit-learn, a linear program or the conditions of optimality."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special
from sklearn import linear_model, metrics, svm

from flinkml_opt.errors import InputError, NotConvergedError, UsageError
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, PartialLossFunction, SquaredLoss
from flinkml_opt.objective.named_losses import (
    LOSSES,
    GammaLoss,
    HuberLoss,
    PoissonLoss,
    SquaredHingeLoss,
    TweedieLoss,
)
from flinkml_opt.objective.penalties import ElasticNetRegularization, L1Regularization, NoRegularization
from tests.solvers.harness import libsvm, logistic_data, mean_loss, stored, text_like_data, train


class LogCosh(PartialLossFunction):
    task = "regression"

    def loss(self, p, y):
        return np.logaddexp(p - y, y - p) - np.log(2)

    def derivative(self, p, y):
        return np.tanh(p - y)


@dataclass
class Pinball(PartialLossFunction):
    quantile: float
    task = "regression"

    def loss(self, p, y):
        return np.maximum(self.quantile * (y - p), (1 - self.quantile) * (p - y))

    def derivative(self, p, y):
        return (p >= y) - self.quantile


def regression_data(rows=400, features=4):
    X, _ = logistic_data(rows, features)
    return X, X @ np.linspace(-1, 1, features) + np.random.default_rng(1).standard_t(2, rows)


def minimum_by_bfgs(losses, X, y, constant):
    def objective(w):
        return losses(X @ w[1:] + w[0], y).mean() + constant * (w[1:] @ w[1:]) / 2

    return optimize.minimize(objective, np.zeros(X.shape[1] + 1), jac="3-point", tol=1e-10).fun


@pytest.mark.parametrize("name", LOSSES)
def test_derivatives_match_finite_differences(name):
    loss, rng = LOSSES[name](), np.random.default_rng(0)
    p = rng.normal(size=200)
    y = (
        rng.choice([-1.0, 1.0], 200)
        if loss.task == "classification"
        else rng.poisson(2, 200) + 1.0 * (name == "gamma")
    )
    for function, derivative in [(loss.loss, loss.derivative), (loss.derivative, loss.curvature)]:
        slope = (function(p + 1e-6, y) - function(p - 1e-6, y)) / 2e-6
        np.testing.assert_allclose(derivative(p, y), slope, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "loss", [PoissonLoss(), TweedieLoss(1.3), TweedieLoss(1), TweedieLoss(2), GammaLoss()]
)
def test_deviances_match_scikit_learn_on_amounts_in_dollars(loss):
    X, _ = logistic_data(500, 4)
    rng = np.random.default_rng(2)
    y = rng.gamma(2, 1e5 * np.exp(0.3 * X[:, 0])) * (rng.random(500) < (1 if loss.power == 2 else 0.6))
    peer = linear_model.TweedieRegressor(
        power=loss.power, alpha=1e-2, link="log", solver="newton-cholesky", tol=1e-9
    ).fit(X, y)
    optimum = (
        metrics.mean_tweedie_deviance(y, peer.predict(X), power=loss.power) / 2
        + 5e-3 * peer.coef_ @ peer.coef_
    )
    solution = train(X, y, loss, None, 1e-2)
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert solution.passes <= 8


@pytest.mark.parametrize(
    ("loss", "labels", "cause"),
    [
        (PoissonLoss(), [1, -2, 3], "labels of 0 or more, and the smallest is -2"),
        (TweedieLoss(), [0, 0, 0], "some label above 0"),
        (GammaLoss(), [1, 0, 3], "gamma loss needs labels above 0"),
    ],
)
def test_a_loss_checks_its_labels(loss, labels, cause):
    with pytest.raises(InputError, match=cause):
        train(np.eye(3), np.array(labels), loss)


def test_a_loss_checks_its_parameters():
    with pytest.raises(UsageError, match="from 1 to 2"):
        TweedieLoss(3)
    with pytest.raises(UsageError, match="above 0"):
        HuberLoss(0)


@pytest.mark.parametrize("threshold", [0.02, 1.0])
def test_huber(threshold):
    X, y = regression_data()
    optimum = minimum_by_bfgs(lambda p, y: special.huber(threshold, p - y), X, y, 1e-3)
    assert train(X, y, HuberLoss(threshold), None, 1e-3).objective == pytest.approx(optimum, rel=1e-6)


def test_huber_follows_the_spread_of_the_labels_and_ignores_a_wild_one():
    X, y = regression_data()
    small = train(X, y, HuberLoss(), tolerance=1e-12).weight_vector.weights
    dollars = 1e5 * y + 3e5
    np.testing.assert_allclose(
        train(X, dollars, HuberLoss(), tolerance=1e-12).weight_vector.weights, 1e5 * small, rtol=1e-5
    )
    fits = []
    for wild in (1e8, 1e13):
        dollars[np.argmax(y)] = wild
        fits.append(train(X, dollars, HuberLoss()).weight_vector.weights)
    np.testing.assert_allclose(*fits, atol=100)


def test_squared_hinge_on_wide_separable_text(shared):
    X, y = libsvm(shared / "libsvm" / "sofia_demo.train")
    X, y = X[:400, :8000], y[:400]
    solution = train(X, y, SquaredHingeLoss(), None, 1e-3, fit_intercept=False)
    X32 = type(X)((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)
    w = (
        svm.LinearSVC(C=2.5, fit_intercept=False, tol=1e-9, max_iter=10**5, random_state=0)
        .fit(X32, y)
        .coef_[0]
    )
    optimum = np.mean(np.maximum(1 - y * (X @ w), 0) ** 2) + 1e-3 * (w @ w) / 2
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert train(X, y, SquaredHingeLoss(), None, 1e-3).objective < optimum  # an intercept can only help


def test_a_smooth_loss_of_ones_own_needs_no_curvature():
    X, y = regression_data()
    solution = train(X, y, LogCosh(), None, 1e-3)
    assert solution.objective == pytest.approx(minimum_by_bfgs(LogCosh().loss, X, y, 1e-3), rel=1e-6)
    assert solution.details["loss"].endswith(":LogCosh")


def test_a_loss_of_ones_own_may_have_a_kink():
    X, y = regression_data(300, 3)
    peer = linear_model.QuantileRegressor(quantile=0.8, alpha=1e-2).fit(X, y)
    optimum = metrics.mean_pinball_loss(y, peer.predict(X), alpha=0.8) + 1e-2 * np.abs(peer.coef_).sum()
    solution = train(X, y, Pinball(0.8), L1Regularization(), 1e-2, carry=stored)
    assert solution.objective == pytest.approx(optimum, rel=1e-4)


def test_a_wrong_derivative_is_not_called_converged():
    class Backwards(LogCosh):
        def derivative(self, p, y):
            return np.tanh(p - y) + 0.5

    with pytest.raises(NotConvergedError, match="derivative"):
        train(*regression_data(), Backwards())


@pytest.mark.parametrize("constant", [0.0, 1e-2])
def test_hinge_with_l1_or_no_penalty_matches_a_linear_program(shared, constant):
    X, y = libsvm(shared / "libsvm" / "heart_scale")
    margins, (rows, features) = X.toarray() * y[:, None], X.shape
    costs = np.r_[np.full(2 * features, constant), 0, 0, np.full(rows, 1 / rows)]
    program = optimize.linprog(costs, -np.c_[margins, -margins, y, -y, np.eye(rows)], -np.ones(rows))
    assert train(X, y, HingeLoss(), L1Regularization(), constant).objective == pytest.approx(
        program.fun, rel=1e-4
    )


@pytest.mark.parametrize("constant", [1e-4, 1e-2])
def test_wide_hinge(constant):
    X, y = text_like_data(300, 3000)
    solution = train(X, y, HingeLoss(), None, constant, blocks=2)
    peer = svm.SVC(kernel="linear", C=1 / (300 * constant), tol=1e-7).fit(X, y)
    w = peer.coef_.toarray()[0]
    dual = constant * (np.abs(peer.dual_coef_).sum() - (w @ w) / 2)
    fitted = solution.weight_vector
    objective = (
        mean_loss("hinge", X, y, fitted.weights, fitted.intercept) + constant * (fitted.weights**2).sum() / 2
    )
    assert solution.objective == pytest.approx(objective, rel=1e-9)
    assert objective == pytest.approx(dual, rel=1e-4)
    assert "L-BFGS" in solution.details["solver"]


def test_hinge_tells_each_class_from_the_rest_in_shared_passes(shared):
    X, y = libsvm(shared / "libsvm" / "dna.scale")
    X, y = X[:600, 70:110], y[:600]
    together = train(X, y, HingeLoss(), None, 1e-2, carry=stored)
    apart = [train(X, y == label, HingeLoss(), None, 1e-2) for label in (1, 2, 3)]
    w, b = together.weight_vector.weights, together.weight_vector.intercept
    assert mean_loss("hinge", X, y, w, b) + 1e-2 * (w**2).sum() / 2 == pytest.approx(together.objective)
    assert together.objective == pytest.approx(sum(fit.objective for fit in apart), rel=1e-4)
    assert together.passes == max(fit.passes for fit in apart)


def test_elastic_net_has_the_zeros_of_coordinate_descent():
    X, y = regression_data(100, 30)
    peer = linear_model.ElasticNet(alpha=0.5, l1_ratio=0.7, tol=1e-14, max_iter=10**5).fit(X, y)
    weights = train(X, y, SquaredLoss(), ElasticNetRegularization(0.7), 0.5).weight_vector.weights
    assert 0 < np.count_nonzero(weights) < 30
    np.testing.assert_allclose(weights, peer.coef_, rtol=1e-7)


def test_l1_with_thousands_of_weights_that_are_not_zero():
    X, y = text_like_data(12_000, 20_000)
    solution = train(X, y, SquaredLoss(), L1Regularization(), 1e-4, fit_intercept=False, blocks=2)
    peer = linear_model.Lasso(alpha=1e-4, fit_intercept=False, tol=1e-9, max_iter=10**5).fit(X, y)
    optimum = mean_loss("squared", X, y, peer.coef_, 0.0) + 1e-4 * np.abs(peer.coef_).sum()
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert np.count_nonzero(solution.weight_vector.weights) == pytest.approx(
        np.count_nonzero(peer.coef_), rel=0.01
    )
    assert np.count_nonzero(peer.coef_) > 3000


@pytest.mark.parametrize("features", [20, 1000])
def test_multinomial_with_l1_meets_the_conditions_of_optimality(features):
    X, y = text_like_data(600, features)
    y = (y > 0) * (1 + (X[:, [1]].toarray()[:, 0] > 1))
    fitted = train(X, y, LogisticLoss(), L1Regularization(), 3e-3, tolerance=1e-9).weight_vector
    errors = special.softmax(X @ fitted.weights.T + fitted.intercept, axis=1) - np.eye(3)[y]
    pull, used = -(X.T @ errors).T / (600 * 3e-3), fitted.weights != 0
    np.testing.assert_allclose(errors.mean(axis=0), 0, atol=1e-6)
    np.testing.assert_allclose(pull[used], np.sign(fitted.weights[used]), atol=1e-3)
    assert np.abs(pull[~used]).max() <= 1.001


@pytest.mark.parametrize("sampled_hessian", [False, True])
def test_many_classes_with_a_matrix_for_each(sampled_hessian, request):
    if sampled_hessian:
        request.getfixturevalue("sampled")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6)) @ rng.normal(size=(6, 110)) + 0.1 * rng.normal(size=(1500, 110))
    y = np.argmax(X[:, :20] + 3 * rng.gumbel(size=(1500, 20)), axis=1)
    solution = train(X, y, LogisticLoss(), None, 1e-2, blocks=2)
    fitted = solution.weight_vector
    errors = special.softmax(X @ fitted.weights.T + fitted.intercept, axis=1) - np.eye(20)[y]
    gradient = np.c_[errors.T @ X / 1500 + 1e-2 * fitted.weights, errors.mean(axis=0)]
    assert (gradient**2).sum() / 2e-2 < 2e-6 * solution.objective
    assert solution.passes < 100


def test_no_penalty_matches_scikit_learn_for_three_classes():
    X, y = logistic_data(500, 3)
    y = (y > 0) * (1 + (np.arange(500) % 3 == 0))
    peer = linear_model.LogisticRegression(C=np.inf, tol=1e-10).fit(X, y)
    solution = train(X, y, LogisticLoss(), NoRegularization())
    assert solution.objective == pytest.approx(metrics.log_loss(y, peer.predict_proba(X)), rel=1e-6)


@pytest.mark.parametrize("constant", [1e-4, 0.03, 1.0])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_narrow_lasso_takes_one_pass(constant, fit_intercept):
    X, signs = logistic_data(500, 30)
    X, y = X + 3, X[:, :5].sum(axis=1) + signs
    peer = linear_model.Lasso(constant, fit_intercept=fit_intercept, tol=1e-14, max_iter=10**6).fit(X, y)
    solution = train(X, y, SquaredLoss(), L1Regularization(), constant, fit_intercept=fit_intercept)
    optimum = mean_loss("squared", X, y, peer.coef_, peer.intercept_) + constant * np.abs(peer.coef_).sum()
    assert solution.passes == 1
    assert solution.objective == pytest.approx(optimum, rel=1e-9)
    np.testing.assert_allclose(solution.weight_vector.weights, peer.coef_, atol=1e-6)
    np.testing.assert_array_equal(solution.weight_vector.weights == 0, peer.coef_ == 0)

"""A slice of `python -m benchmarks.awkward`, and each kind of fault that it or users have shown."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import linear_model

from benchmarks.awkward import trial
from benchmarks.awkward.problems import Problem, problem_of
from benchmarks.awkward.reference import Objective
from flinkml_opt import ElasticNetRegularization, HingeLoss, L1Regularization, LogisticLoss, PoissonLoss
from flinkml_opt.solvers.newton import costs, hessian, lasso, policy
from tests.solvers.harness import logistic_data, stored, text_like_data, train

# Problems that once ended in a false "converged" or in exit 3.
ONCE_WRONG = [37, 49, 139, 214, 297, 408, 442, 479, 533, 542, 1586, 1981, 2055, 167993222]


def given(X, y, loss, penalty="l2", constant=None, standardize=False):
    classes = len(np.unique(y)) if loss in ("logistic", "hinge") else 0
    problem = Problem(0, loss, penalty, "narrow", classes, constant, standardize, True, False)
    problem.sparse, problem.X, problem.y = sparse.issparse(X), X.toarray() if sparse.issparse(X) else X, y
    return problem


@pytest.mark.parametrize("seed", [*range(3000, 3025), *ONCE_WRONG])
def test_a_generated_problem(seed):
    result = trial.trial_of(problem_of(seed))
    assert result.verdict in ("right", "unconfirmed", "separable"), result.note


def test_the_reference_agrees_with_a_linear_program():
    X, y = logistic_data(80, 4)
    margins = X * y[:, None]
    prices = np.r_[np.full(8, 0.01), 0, 0, np.full(80, 1 / 80)]
    program = optimize.linprog(prices, -np.c_[margins, -margins, y, -y, np.eye(80)], -np.ones(80))
    assert Objective(given(X, y, "hinge", "l1"), 0.01, None).minimum() == pytest.approx(program.fun, rel=1e-8)


def test_the_judge_sees_a_fit_that_is_slightly_off(monkeypatch):
    problem = given(*logistic_data(100, 3), "logistic")
    solution = trial.solve(problem)
    solution.weight_vector.weights *= 1.01
    monkeypatch.setattr(trial, "solve", lambda problem: solution)
    assert trial.trial_of(problem).verdict == "falsely converged"


@pytest.mark.parametrize("penalty", ["l2", "l1", "none"])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("with_duration", [False, True])
def test_timestamps_a_third_of_a_second_apart(loss, penalty, with_duration):
    X, y = logistic_data(400, 2)
    start = np.round(1.7e12 + 3e10 * np.random.default_rng(1).random(400))
    duration = np.round(300 + 50 * X[:, 0])
    result = trial.trial_of(
        given(np.c_[X[:, 1], start, start + duration, duration][:, : 3 + with_duration], y, loss, penalty)
    )
    assert result.verdict in ("right", "unconfirmed"), result.note
    assert result.passes <= 14


@pytest.mark.parametrize("size", [1e12, -1e12])
@pytest.mark.parametrize("label", [0, 1, 2])
def test_a_sentinel_among_three_classes(size, label):
    X, _ = logistic_data(200, 3)
    y = np.argmax(X + np.random.default_rng(1).gumbel(size=X.shape), axis=1) * 1.0
    X[np.flatnonzero(y == label)[0], 0] = size
    result = trial.trial_of(given(X, y, "logistic"))
    assert result.verdict in ("right", "unconfirmed"), result.note


def wide_counts():
    rng = np.random.default_rng(0)
    X = sparse.random_array((100, 2100), density=0.01, format="csr", rng=rng)
    return X, rng.poisson(np.exp(rng.normal(1, 2, 100))) * 1.0


def test_wide_standardised_poisson_with_all_state_read_back():
    X, y = wide_counts()
    solution = train(X, y, PoissonLoss(), standardize="on", carry=stored)
    optimum = Objective(given(X, y, "poisson", standardize=True), 1 / 100, None).minimum()
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert solution.details["solver"] == "preconditioned L-BFGS, then Newton"
    assert solution.passes < 100


@pytest.mark.parametrize("kernel_rows", [4096, 10])
def test_wide_separable_hinge(monkeypatch, kernel_rows):
    for module in (costs, hessian):
        monkeypatch.setattr(module, "MOST_KERNEL_ROWS", kernel_rows)
    monkeypatch.setattr(policy, "_ORDINARY_STEPS", 10)
    X, y = text_like_data(120, 2500, values=12)
    solution = train(X, y, HingeLoss(), None, 1e-7, blocks=2)
    assert solution.objective == pytest.approx(
        Objective(given(X, y, "hinge"), 1e-7, None).minimum(), rel=1e-4
    )
    assert solution.passes < 150


@pytest.mark.parametrize("penalty", [L1Regularization(), ElasticNetRegularization(0.9)])
def test_a_start_with_large_weights_on_rare_levels(penalty):
    X, y = logistic_data(300, 1, signal=4)
    X = np.c_[X, np.eye(300)[:, :10]]
    cold = train(X, y, LogisticLoss(), penalty, 1e-6)
    start = replace(cold.weight_vector, weights=cold.weight_vector.weights + np.append(0, 100 * y[:10]))
    warm = train(X, y, LogisticLoss(), penalty, 1e-6, start=start)
    assert not any("initial weights" in message for message in warm.messages)
    assert warm.objective == pytest.approx(cold.objective, rel=1e-6)


def test_a_constant_column_stands_for_a_missing_intercept():
    X, _ = logistic_data(100, 2)
    X, y = np.c_[X + 10, np.ones(100)], X @ [2.0, -3.0] + 100 + np.random.default_rng(1).normal(size=100)
    problem = replace(given(X, y, "squared", "none", standardize=True), fit_intercept=False)
    problem.X, problem.y = X, y
    peer = linear_model.LinearRegression(fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(trial.solve(problem).weight_vector.weights, peer.coef_, rtol=1e-9)


def test_a_lasso_step_goes_on_while_it_drops_one_weight_a_round(monkeypatch):
    monkeypatch.setattr(lasso, "_MOST_LOSSES", 0)
    rng = np.random.default_rng(0)
    root, start, l1 = rng.normal(size=(10, 100)), rng.normal(size=100), np.full(100, 0.01)
    curvature = hessian.RootHessian(root, np.zeros(100), np.zeros(100), np.ones(100))
    with np.errstate(invalid="ignore"):
        step = lasso.minimize_lasso(curvature, np.zeros(100), start, l1, np.inf)
    reference = linear_model.LassoLars(0.01 / 10, fit_intercept=False).fit(root, root @ start)
    assert start + step == pytest.approx(reference.coef_, abs=1e-8)

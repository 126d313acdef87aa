"""Weights, scaling, warm starts, limits and the choice of lambda."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, metrics

from flinkml_opt.errors import InputError, NotConvergedError, UsageError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import GenericLossFunction, LinearPrediction
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, SquaredLoss
from flinkml_opt.objective.named_losses import PoissonLoss
from flinkml_opt.objective.penalties import L1Regularization, L2Regularization, NoRegularization
from flinkml_opt.objective.row_keys import row_keys
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.optimizers.trainer import Trainer
from flinkml_opt.solvers.newton import evaluation
from flinkml_opt.solvers.newton import solver as newton_solver
from tests.solvers.harness import (
    libsvm,
    logistic_data,
    mean_loss,
    prepare,
    run,
    stored,
    summary_of,
    text_like_data,
    train,
)


def assert_same_weights(first, second, tolerance=1e-7):
    np.testing.assert_allclose(first.weights, second.weights, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(first.intercept, second.intercept, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("loss", [LogisticLoss(), SquaredLoss(), HingeLoss()])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_weight_of_two_is_a_repeated_row(loss, classes):
    X, y = logistic_data(120, 3)
    y = y + (classes == 3) * (np.arange(120) % 2) * (y > 0)
    repeats = np.arange(120) % 5
    repeats[:30] = 0  # a whole block
    weighted = train(X, y, loss, weights=repeats.astype(float), standardize="on")
    repeated = train(X.repeat(repeats, axis=0), y.repeat(repeats), loss, standardize="on")
    assert weighted.details["regularization_constant"] == 1 / repeats.sum()
    assert weighted.objective == pytest.approx(repeated.objective, rel=weighted.details["tolerance"])
    assert_same_weights(weighted.weight_vector, repeated.weight_vector, 1e-5)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("penalty", [L1Regularization(), L2Regularization()])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, np.float32])
def test_standardising_is_fitting_standardised_columns(fit_intercept, penalty, layout):
    X, y = logistic_data(300, 4)
    X = np.float32(X * [1e-3, 1, 50, 1e4] + [0, 3, -40, 2e4]).astype(float)
    centre, spread = X.mean(axis=0) * fit_intercept, X.std(axis=0)
    common = {"fit_intercept": fit_intercept, "tolerance": 1e-13}
    # With no intercept, a constant column takes its place.
    by_hand = train(np.c_[(X - centre) / spread, np.ones(300)], y, LogisticLoss(), penalty, 2e-2, **common)
    inside = train(
        layout(np.c_[X, np.full(300, 5)]), y, LogisticLoss(), penalty, 2e-2, standardize="on", **common
    )
    weights = by_hand.weight_vector.weights / np.append(spread, 5)
    assert inside.objective == pytest.approx(by_hand.objective, rel=1e-11)
    np.testing.assert_allclose(inside.weight_vector.weights, weights, rtol=1e-5)
    assert inside.weight_vector.intercept == pytest.approx(
        by_hand.weight_vector.intercept - weights[:-1] @ centre, rel=1e-5
    )


def test_no_intercept_matches_scikit_learn():
    X, y = logistic_data(300, 4, offset=1.0)
    X = np.c_[X + 2, np.ones(300)]
    peer = linear_model.LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12).fit(X, y)
    solution = train(X, y, LogisticLoss(), fit_intercept=False, tolerance=1e-13)
    assert_same_weights(solution.weight_vector, WeightVector(peer.coef_[0], 0.0), 1e-5)


@pytest.mark.parametrize(
    ("loss", "wide"), [(LogisticLoss(), False), (LogisticLoss(), True), (HingeLoss(), False)]
)
def test_a_warm_start_on_more_data_saves_passes(loss, wide):
    X, y = text_like_data(10_000, 5000) if wide else logistic_data(10_000, 8, signal=4)
    yesterday = train(X[:9700, :-1], y[:9700], loss, None, 1e-4).weight_vector
    start = WeightVector(np.append(yesterday.weights, 0), yesterday.intercept)
    cold, warm = train(X, y, loss, None, 1e-4), train(X, y, loss, None, 1e-4, start=start)
    assert warm.objective == pytest.approx(cold.objective, rel=cold.details["tolerance"])
    assert warm.passes < cold.passes


@pytest.mark.parametrize(
    ("loss", "size"), [(LogisticLoss(), 300.0), (PoissonLoss(), 3.0), (PoissonLoss(), 1e3)]
)
def test_a_bad_start_ends_at_the_optimum_too(loss, size):
    X, y = logistic_data(300, 3)
    X, y = np.c_[X, np.full(300, 2.0)], y + 1
    solution = train(X, y, loss, start=WeightVector([size, -size, size, size], -size))
    assert solution.objective == pytest.approx(train(X, y, loss).objective, rel=1e-6)
    assert solution.weight_vector.weights[3] == 0


def test_a_higher_limit_resumes_from_the_state_that_fell_short():
    X, y = logistic_data(300, 4)
    short, blocks = prepare(X, y, LogisticLoss(), max_passes=4)
    state = stored(run(short, blocks, short.start(None)))
    assert short.progress(state).passes == 4
    with pytest.raises(NotConvergedError, match=r"after 4 passes.*gap.*tolerance is 1e-06"):
        short.solution(state)
    longer, _ = prepare(X, y, LogisticLoss())
    assert longer.progress(state).passes_left > 0
    resumed, unbroken = longer.solution(run(longer, blocks, state)), train(X, y, LogisticLoss())
    assert (resumed.weight_vector, resumed.passes) == (unbroken.weight_vector, unbroken.passes)
    assert Trainer(max_passes=4).method().settings() == Trainer().method().settings()
    assert Trainer(tolerance=1e-3).method().settings() != Trainer().method().settings()


def test_the_labels_choose_the_loss():
    X, y = logistic_data(20, 2)
    for classify, loss in [(True, LogisticLoss()), (False, SquaredLoss())]:
        solver = Trainer().method().solver(summary_of(X, y, None, classify))
        assert solver.loss_function.partial_loss == loss


class Bent(LinearPrediction):
    pass


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"loss_function": GenericLossFunction(SquaredLoss(), Bent())}, "linear prediction"),
        ({"regularization_penalty": "l2"}, "built-in penalties"),
        ({"regularization_constant": -1}, "0 or more"),
        ({"tolerance": 0}, "tolerance is 0"),
        ({"max_passes": 0}, "max_passes is 0"),
        ({"cv": 1}, "from 2 to"),
        ({"cv": 3, "regularization_constant": 0.1}, "leave regularization_constant unset"),
        ({"cv": 3, "regularization_penalty": NoRegularization()}, "no penalty"),
    ],
)
def test_wrong_parameters_are_named(parameters, cause):
    with pytest.raises(UsageError, match=cause):
        Trainer(**parameters).method()


def test_too_many_weights_are_refused_before_any_is_made():
    summary = replace(summary_of(np.eye(50), np.arange(50), None, True), features=10**6)
    with pytest.raises(UsageError, match="1,000,000 features by 50 classes by 6 fits for 5 folds"):
        Trainer(cv=5).method().solver(summary)


def peer_fit(X, y, constant):
    return linear_model.LogisticRegression(
        C=1 / (constant * len(y)), solver="newton-cholesky", tol=1e-10
    ).fit(X, y)


def test_cross_validation_scores_each_lambda_as_separate_fits_do():
    X, y = logistic_data(200, 10, signal=1)
    solution = train(X, y, LogisticLoss(), cv=3, seed=7, tolerance=1e-11, blocks=2, carry=stored)
    path = solution.details["lambda_path"]
    folds = (row_keys(Block(X, y, first_row=0), 7) * 3).astype(int)
    for position in (0, 9, 19):
        peers = [peer_fit(X[folds != fold], y[folds != fold], path["lambdas"][position]) for fold in range(3)]
        losses = [
            metrics.log_loss(y[folds == fold], peer.predict_proba(X[folds == fold]))
            for fold, peer in enumerate(peers)
        ]
        assert path["scores"][position] == pytest.approx(
            np.average(losses, weights=np.bincount(folds)), rel=1e-5
        )
        assert path["standard_errors"][position] == pytest.approx(np.std(losses, ddof=1) / 3**0.5, rel=1e-3)
    assert 0 < np.argmin(path["scores"]) < 19
    assert (
        path["best"]
        == path["lambdas"][np.argmin(path["scores"])]
        == solution.details["regularization_constant"]
    )
    refit = peer_fit(X, y, path["best"])
    assert_same_weights(solution.weight_vector, WeightVector(refit.coef_[0], refit.intercept_[0]), 1e-4)


def test_five_folds_by_twenty_lambdas_on_a9a_share_their_passes(shared):
    solution = train(*libsvm(shared / "libsvm" / "a9a"), LogisticLoss(), cv=5, blocks=2)
    assert len(solution.details["lambda_path"]["scores"]) == 20
    assert solution.passes <= 15


def test_validation_rows_are_scored_and_never_fitted():
    X, y = logistic_data(300, 10, signal=1)
    solution = train(
        X[:150], y[:150], SquaredLoss(), L1Regularization(), validation=(X[150:], y[150:]), carry=stored
    )
    path = solution.details["lambda_path"]
    peers = [
        linear_model.Lasso(alpha=constant, tol=1e-12, max_iter=10**5).fit(X[:150], y[:150])
        for constant in path["lambdas"]
    ]
    scores = [metrics.mean_squared_error(y[150:], peer.predict(X[150:])) / 2 for peer in peers]
    np.testing.assert_allclose(path["scores"], scores, rtol=1e-6)
    assert np.abs(peers[0].coef_).max() < 1e-12 < np.abs(peers[1].coef_).max()
    assert path["standard_errors"] is None
    np.testing.assert_allclose(solution.weight_vector.weights, peers[np.argmin(scores)].coef_, atol=1e-7)


def test_a_path_too_big_to_hold_is_walked_in_waves_to_the_same_choice(monkeypatch):
    X, y = logistic_data(200, 10, signal=1)
    whole = train(X, y, LogisticLoss(), cv=3, blocks=1).details["lambda_path"]
    monkeypatch.setattr(newton_solver, "_WAVE_VALUES", 1000)
    waves = train(X, y, LogisticLoss(), cv=3, blocks=1).details["lambda_path"]
    assert waves["best"] == whole["best"]
    assert len(waves["scores"]) < 20
    np.testing.assert_allclose(waves["scores"], whole["scores"][: len(waves["scores"])], rtol=1e-3)


def test_too_few_rows_for_folds():
    with pytest.raises(InputError, match="too few rows"):
        train(np.ones((1, 1)), np.ones(1), SquaredLoss(), cv=2)


def test_the_solver_loads_neither_beam_nor_a_second_blas():
    loaded = "{'apache_beam', 'scipy.linalg'} & set(sys.modules)"
    script = f"import sys, flinkml_opt.solvers.newton.training; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_block_with_too_many_predictions_is_summed_in_parts(monkeypatch):
    X, y = logistic_data(90, 2)
    y = (y > 0) * (1 + np.arange(90) % 2)
    whole = train(X, y, LogisticLoss(), cv=2, blocks=1)
    monkeypatch.setattr(evaluation, "BATCH_VALUES", 50)
    parts = train(X, y, LogisticLoss(), cv=2, blocks=1)
    np.testing.assert_allclose(*(fit.details["lambda_path"]["scores"] for fit in (whole, parts)), rtol=1e-7)


def test_a_wide_path_is_scouted_roughly_and_its_best_fit_finished():
    X, y = text_like_data(500, 2100, values=8)
    solution = train(X[:300], y[:300], LogisticLoss(), validation=(X[300:], y[300:]), blocks=1, carry=stored)
    path = solution.details["lambda_path"]
    direct = train(X[:300], y[:300], LogisticLoss(), None, path["best"], tolerance=1e-10)
    fitted = direct.weight_vector
    assert solution.objective == pytest.approx(direct.objective, rel=1e-6)
    held_out = mean_loss("logistic", X[300:], y[300:], fitted.weights, fitted.intercept)
    assert min(path["scores"]) == pytest.approx(held_out, rel=2e-3)

"""What the solver chooses by itself: lambda, its path and folds, Huber's threshold, and the start."""

import copy
import io
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import linear_model

from flinkml_opt import (
    Block,
    GradientDescent,
    HingeLoss,
    HuberLoss,
    InputError,
    L1Regularization,
    L2Regularization,
    LabeledVector,
    LogisticLoss,
    PartialLossFunction,
    PoissonLoss,
    SquaredLoss,
    Trainer,
    WeightVector,
)
from flinkml_opt.objective.losses import LossTraits
from flinkml_opt.objective.sums import add_block
from flinkml_opt.serialization import Packed
from flinkml_opt.solvers.newton import solver as newton_solver
from flinkml_opt.solvers.newton.folds import Folds, GroupSizes
from tests.solvers.harness import (
    blocks_of,
    logistic_data,
    mean_loss,
    prepare,
    run,
    stored,
    summary_of,
    text_like_data,
    train,
)


@pytest.mark.parametrize("total", [1.0, 0.8, 12.0])
def test_shares_are_not_a_sample_of_one_row(total):
    X, y = logistic_data(300, 3)
    weights = np.random.default_rng(0).random(300) * (np.arange(300) >= 50)
    solution = train(X, y, LogisticLoss(), weights=total * weights / weights.sum())
    assert solution.details["regularization_constant"] == 1 / 250
    assert any("too small to count rows" in message for message in solution.messages)


@pytest.mark.parametrize("weights", [np.full(300, 0.5), np.arange(300) % 20 == 0])
def test_fractions_of_rows_and_masks_still_count_rows(weights):
    solution = train(*logistic_data(300, 3), LogisticLoss(), weights=weights * 1.0)
    assert solution.details["regularization_constant"] == 1 / weights.sum()


def test_a_start_that_is_worse_than_none_costs_one_pass():
    X, _ = logistic_data(300, 3)
    y = np.random.default_rng(0).poisson(np.exp(0.5 * X[:, 0])) * 1.0
    yesterday = train(X, y, PoissonLoss()).weight_vector
    cold, warm = (train(X * [100, 1, 1], y, PoissonLoss(), start=start) for start in (None, yesterday))
    assert (warm.weight_vector, warm.passes) == (cold.weight_vector, cold.passes + 1)
    assert any("worse than none" in message for message in warm.messages)


def line_with_outliers(share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    return X, X @ [1000.0, -500.0] + rng.normal(size=600) + 1e4 * (rng.random(600) < share)


@pytest.mark.parametrize("share", [0.0, 0.1, 0.25])
def test_hubers_threshold_follows_the_residuals(share):
    X, y = line_with_outliers(share)
    solution = train(X, y, HuberLoss(), None, 0.0, carry=stored)
    fitted, threshold = solution.weight_vector, solution.loss_function.partial_loss.threshold
    spread = stats.median_abs_deviation(y - X @ fitted.weights - fitted.intercept, scale="normal")
    assert threshold == pytest.approx(1.345 * spread, rel=0.06)
    np.testing.assert_allclose(np.append(fitted.weights, fitted.intercept), [1000, -500, 0], atol=1)
    assert train(X, y, HuberLoss(threshold), None, 0.0).objective == pytest.approx(
        solution.objective, rel=1e-6
    )


def test_hubers_threshold_is_the_same_from_any_start_and_for_every_lambda():
    X, y = line_with_outliers(0.1)
    cold = train(X, y, HuberLoss())
    assert train(X, y, HuberLoss(), start=cold.weight_vector, blocks=1).loss_function == cold.loss_function
    assert train(X, y, HuberLoss(), cv=2, blocks=1).loss_function == cold.loss_function


@pytest.mark.parametrize("penalty", [L2Regularization(), L1Regularization()])
@pytest.mark.parametrize("scales", [[1, 1, 1e5, 1e5, 1e5], [1e-5, 1e-5, 1, 1, 1]])
@pytest.mark.parametrize("wave_values", [1 << 23, 200])
def test_the_path_reaches_columns_of_any_scale(monkeypatch, penalty, scales, wave_values):
    monkeypatch.setattr(newton_solver, "_WAVE_VALUES", wave_values)
    X, y = logistic_data(300, 2)
    X = np.c_[X, np.random.default_rng(1).normal(size=(300, 3))]
    peer = linear_model.LogisticRegression().fit(X, y)
    fitted = train(X * scales, y, LogisticLoss(), penalty, cv=2, blocks=1).weight_vector
    loss = mean_loss("logistic", X * scales, y, fitted.weights, fitted.intercept)
    assert loss < 1.05 * mean_loss("logistic", X, y, peer.coef_[0], peer.intercept_)


def test_the_path_goes_on_while_its_scores_fall():
    X, _ = logistic_data(100, 2)
    X[:, 1] = X[:, 0] + 1e-2 * X[:, 1]
    solution = train(X, 100 * (X[:, 0] - X[:, 1]), SquaredLoss(), cv=2, blocks=1)
    np.testing.assert_allclose(solution.weight_vector.weights, [100, -100], rtol=1e-3)


def with_groups(X, y, groups, marked=False, **parameters):
    summary = replace(summary_of(X, y, None, False), has_validation_rows=marked)
    solver, blocks = Trainer(**parameters).method(marked).solver(summary), blocks_of(X, y)
    for block in blocks:
        block.groups = groups[block.first_row : block.first_row + block.rows].astype(np.uint64)
    return solver.solution(run(solver, blocks, solver.start(None), stored))


def ridge(X, y, constant):
    return linear_model.Ridge(constant * len(y)).fit(X, y)


@pytest.mark.parametrize("marked", [False, True])
def test_groups_are_held_out_whole_and_the_last_fit_takes_all_rows(marked):
    X, y = logistic_data(120, 6)
    groups = np.arange(120) % (2 if marked else 3)
    solution = with_groups(X, y, groups, marked, cv=None if marked else 3)
    path = solution.details["lambda_path"]
    for constant, score in list(zip(path["lambdas"], path["scores"], strict=True))[::6]:
        held = [groups == group for group in ([1] if marked else range(3))]
        errors = [ridge(X[~rows], y[~rows], constant).predict(X[rows]) - y[rows] for rows in held]
        assert score == pytest.approx(np.mean(np.square(errors)) / 2, rel=1e-6)
    np.testing.assert_allclose(solution.weight_vector.weights, ridge(X, y, path["best"]).coef_, atol=1e-6)


@pytest.mark.parametrize(("groups", "spread"), [(5, 0), (11, 20), (20_000, 400)])
def test_folds_of_groups_are_even(groups, spread):
    keys = (
        np.random.default_rng(0).integers(0, 2**63, groups).astype(np.uint64).repeat(20 if groups < 99 else 1)
    )
    block = Block(np.zeros((len(keys), 1)), np.zeros(len(keys)), groups=keys)
    folds = Folds(5, 0).dealt(GroupSizes.of(block)).of_rows(block)
    assert np.ptp(np.bincount(folds, minlength=5)) <= spread
    assert len(set(zip(keys, folds, strict=True))) == groups


def test_fewer_groups_than_folds_are_refused():
    with pytest.raises(InputError, match="3 distinct values, too few for 5 folds"):
        with_groups(*logistic_data(60, 2), np.arange(60) % 3, cv=5)


def test_a_subclass_keeps_the_traits_of_a_loss_until_it_changes_the_formula():
    class Mine(HingeLoss):
        pass

    class Doubled:
        def loss(self, p, y):
            return 2 * super().loss(p, y)

        def derivative(self, p, y):
            return 2 * super().derivative(p, y)

    X, y = logistic_data(200, 3)
    assert train(X, y, Mine()).objective_history == train(X, y, HingeLoss()).objective_history
    for parent in (SquaredLoss, LogisticLoss):
        doubled = type("Mixed", (Doubled, parent), {})()
        assert doubled.traits == LossTraits()
        assert type(doubled).curvature is PartialLossFunction.curvature
        plain = train(X, y, parent(), None, 0.05).objective
        assert train(X, y, doubled, None, 0.1).objective == pytest.approx(2 * plain, rel=1e-6)


def test_gradient_descent_keeps_a_constant_column_where_there_is_no_intercept():
    points = [LabeledVector(2 * x + 30, [x, 5.0]) for x in np.linspace(-1, 1, 21)]
    descent = GradientDescent(loss_function=SquaredLoss(), standardize="on", fit_intercept=False)
    weights = descent.set_iterations(200).set_learning_rate(0.9).optimize(points)
    np.testing.assert_allclose(weights.weights, [2, 6], rtol=1e-6)


def test_every_parameter_has_a_setter():
    assert Trainer().set_tolerance(1e-3).set_cv(3).set_max_passes(7) == Trainer(
        tolerance=1e-3, cv=3, max_passes=7
    )
    assert not hasattr(Trainer(), "set_learning_rate")


def as_bytes(value):
    stream = io.BytesIO()
    Packed(value).write(stream)
    return stream.getvalue()


@pytest.mark.parametrize(
    "optimizer",
    [
        Trainer(cv=2, standardize="on"),
        Trainer(loss_function=HingeLoss(), regularization_penalty=L1Regularization()),
        GradientDescent(loss_function=LogisticLoss(), batch_fraction=0.05, standardize="on"),
    ],
)
def test_a_merge_and_a_step_leave_what_they_are_given(optimizer):
    X, y = logistic_data(80, 2)
    X = np.c_[X, 1e9 + 1e7 * X[:, 0], 1e9 + 1e7 * X[:, 0] + y + X[::-1, 1]]
    solver, blocks = optimizer.method().solver(summary_of(X, y, None, True)), blocks_of(X, y, count=6)
    state = solver.start(WeightVector(np.zeros(4)))
    for _ in range(4):
        with np.errstate(all="ignore"):
            parts = [add_block(None, block, solver.query(state), solver.loss_function) for block in blocks]
            before, total = as_bytes([state, parts]), copy.deepcopy(parts[0])
            for part in parts[1:]:
                total = total.merge(part)
            advanced = solver.advance(state, total)
        assert as_bytes([state, parts]) == before
        state = advanced


def test_the_estimate_of_memory_is_near_the_peak():
    solver, blocks = prepare(*text_like_data(200, 1_500_000), LogisticLoss(), blocks=2, max_passes=6)
    tracemalloc.start()
    try:
        run(solver, blocks, solver.start(None))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert solver.peak_bytes(1) == pytest.approx(peak, rel=0.35)


def test_one_huge_held_out_cell_does_not_choose_lambda():
    X, y = logistic_data(400, 2)
    clean = train(X, y, LogisticLoss()).weight_vector.weights
    X[0, np.abs(clean).argmin()] = -1e12 * y[0] * np.sign(clean[np.abs(clean).argmin()])
    chosen, default = train(X, y, LogisticLoss(), cv=2, blocks=1), train(X, y, LogisticLoss())
    assert np.abs(chosen.weight_vector.weights).max() > 0.5 * np.abs(default.weight_vector.weights).max()

"""The mathematics of gradient descent, in memory, against a row loop."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import flinkml_opt as fo
from flinkml_opt import GradientDescent, LabeledVector, WeightVector
from flinkml_opt import LearningRateMethod as Rate
from flinkml_opt.solvers.sgd.queries import Batch
from tests import reference
from tests.reference import descend, flat, points, problem

LOSSES = {"squared": fo.SquaredLoss(), "logistic": fo.LogisticLoss(), "hinge": fo.HingeLoss()}
PENALTIES = [
    (fo.NoRegularization(), 0, 0),
    (fo.L2Regularization(), 0, 1),
    (fo.L1Regularization(), 1, 0),
    (fo.ElasticNetRegularization(l1_ratio=0.3), 0.3, 0.7),
]
X, Y = problem()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("penalty", "l1", "l2"), PENALTIES)
def test_defaults_follow_the_row_loop(loss, penalty, l1, l2):
    solution = GradientDescent(loss_function=LOSSES[loss], regularization_penalty=penalty).solve(
        points(X, Y, mixed=True)
    )
    w, b, history = descend(loss, X, Y, [0.1 / j**0.5 for j in range(1, 11)], 0.1 * l1, 0.1 * l2)
    np.testing.assert_allclose(flat(solution.weight_vector), [*w, b], atol=1e-13)
    np.testing.assert_allclose(solution.objective_history, history, rtol=1e-12)
    assert (solution.status, solution.iterations, solution.passes) == ("iteration_limit", 10, 11)


@pytest.mark.parametrize(
    ("method", "rate"),
    [
        (Rate.Constant, lambda j: 0.2),
        (Rate.Bottou(optimal_init=30), lambda j: 1 / (0.4 * (30 + j - 1))),
        (Rate.InvScaling(decay=0.3), lambda j: 0.2 / j**0.3),
        (Rate.InvScaling(), lambda j: 0.2 / j**0.6),
        (Rate.Xu(-0.75), lambda j: 0.2 * (1 + 0.4 * 0.2 * j) ** 0.75),
        (Rate.Xu(0.0), lambda j: 0.2),
        (Rate.Xu(), lambda j: 0.2 * (1 + 0.4 * 0.2 * j) ** -0.6),
    ],
)
def test_learning_rate_methods_from_given_weights(method, rate):
    sgd = GradientDescent().set_loss_function(fo.SquaredLoss()).set_learning_rate_method(method)
    sgd.set_learning_rate(0.2).set_regularization_constant(0.4).set_decay(0.6).set_iterations(6)
    start = WeightVector([1.0, -2.0, 0.5, 0.0], 0.7)
    w, b, _ = descend("squared", X, Y, map(rate, range(1, 7)), start=(start.weights.copy(), 0.7))
    np.testing.assert_allclose(flat(sgd.optimize(points(X, Y), start)), [*w, b], atol=1e-13)
    assert start == WeightVector([1.0, -2.0, 0.5, 0.0], 0.7)


@pytest.mark.parametrize("loss", LOSSES.values())
def test_derivatives_match_finite_differences(loss):
    p, y = np.random.default_rng(1).normal(size=50) * 3, np.tile([-1.0, 1.0], 25)
    numeric = (loss.loss(p + 1e-6, y) - loss.loss(p - 1e-6, y)) / 2e-6
    np.testing.assert_allclose(loss.derivative(p, y), numeric, atol=1e-7)


def test_logistic_loss_is_finite_at_any_margin():
    p, y = np.array([1e300, -1e300, 40.0]), np.ones(3)
    np.testing.assert_allclose(fo.LogisticLoss().loss(p, y), [0, 1e300, np.exp(-40)])
    np.testing.assert_allclose(fo.LogisticLoss().derivative(p, y), [0, -1, -np.exp(-40)], atol=1e-300)


def test_it_stops_after_the_first_small_change():
    _, _, history = descend("logistic", X, Y, [0.05] * 900)
    stop = 1 + int(np.argmax(np.abs(np.diff(history) / history[:-1]) < 3e-4))
    sgd = GradientDescent(loss_function=fo.LogisticLoss(), learning_rate_method=Rate.Constant)
    solution = (
        sgd.set_learning_rate(0.05).set_iterations(900).set_convergence_threshold(3e-4).solve(points(X, Y))
    )
    assert stop > 256
    assert (solution.status, solution.iterations, solution.passes) == ("converged", stop, stop + 1)
    np.testing.assert_allclose(solution.objective_history, history[: stop + 1])


def test_an_objective_of_zero_has_converged():
    sgd = GradientDescent(loss_function=fo.SquaredLoss(), convergence_threshold=1e-9)
    solution = sgd.solve([LabeledVector(2.0, [1.0]), LabeledVector(4.0, [2.0])], WeightVector([2.0]))
    assert (solution.status, solution.iterations) == ("converged", 1)


@pytest.mark.parametrize(("rate", "symptom"), [(4.0, "rose from .* by iteration 10"), (1e100, "iteration 2")])
def test_divergence_is_an_error(rate, symptom):
    sgd = GradientDescent(
        loss_function=fo.SquaredLoss(), learning_rate=rate, learning_rate_method=Rate.Constant
    )
    with pytest.raises(fo.DivergenceError, match=symptom):
        sgd.optimize(points(X, Y))


def test_standardizing_is_descent_on_standardized_columns():
    raw = np.column_stack([X * [1e4, 1e-3, 1, 1] + [5e4, 0, 1e3, 0], np.full(len(X), 0.1)])
    mean, spread = raw[:, :4].mean(axis=0), raw[:, :4].std(axis=0)
    sgd = GradientDescent(loss_function=fo.LogisticLoss(), regularization_penalty=fo.L2Regularization())
    solution = sgd.set_standardize("on").solve(points(raw, Y, mixed=True))
    w, b, history = descend(
        "logistic", (raw[:, :4] - mean) / spread, Y, 0.1 / np.arange(1, 11) ** 0.5, l2=0.1
    )
    np.testing.assert_allclose(
        flat(solution.weight_vector), [*w / spread, 0, b - w @ (mean / spread)], rtol=1e-9
    )
    np.testing.assert_allclose(solution.objective_history, history)
    assert solution.passes == 11


@pytest.mark.parametrize(("negative", "positive"), [(0, 1), (2, 4), ("no", "yes")])
def test_any_two_labels(negative, positive):
    sgd = GradientDescent(loss_function=fo.HingeLoss())
    named = points(X, [positive if label > 0 else negative for label in Y])
    assert sgd.optimize(named) == sgd.optimize(points(X, Y))


def test_many_classes():
    y = np.arange(len(X)) % 3
    one_step = {"iterations": 1, "learning_rate": 0.3}
    start = WeightVector(np.random.default_rng(2).normal(size=(3, 4)), [0.1, 0.2, 0.3])
    scores = X @ start.weights.T + start.intercept
    solution = GradientDescent(loss_function=fo.LogisticLoss(), **one_step).solve(points(X, y), start)
    errors = softmax(scores, axis=1) - np.eye(3)[y]
    np.testing.assert_allclose(solution.weight_vector.weights, start.weights - 0.3 * errors.T @ X / len(y))
    assert solution.objective_history[0] == pytest.approx(
        np.mean(logsumexp(scores, 1) - scores[range(len(y)), y])
    )
    rest = GradientDescent(loss_function=fo.HingeLoss(), **one_step).optimize(points(X, y), start)
    for k in range(3):
        w, b, _ = descend(
            "hinge", X, np.where(y == k, 1, -1), [0.3], start=(start.weights[k], start.intercept[k])
        )
        np.testing.assert_allclose([*rest.weights[k], rest.intercept[k]], [*w, b])


def test_a_weight_of_two_is_a_repeated_row():
    sgd, rows = GradientDescent(loss_function=fo.LogisticLoss(), standardize="on"), points(X, Y)
    doubled = [LabeledVector(row.label, row.vector, 2.0) for row in rows[:20]] + rows[20:]
    np.testing.assert_allclose(flat(sgd.optimize(doubled)), flat(sgd.optimize(rows + rows[:20])))


def test_batches_are_fresh_fair_samples():
    block = fo.Block(np.zeros((2000, 1)), np.zeros(2000), first_row=0)
    batches = [Batch(7, iteration, 0.1).rows_of(block) for iteration in range(1, 401)]
    assert all(len(set(batch)) == len(batch) for batch in batches)
    counts = np.bincount(np.concatenate(batches), minlength=2000)
    assert counts.mean() == pytest.approx(40, rel=0.02)
    assert counts.std() == pytest.approx(6, rel=0.2)  # as for independent draws
    assert len(np.intersect1d(batches[0], batches[1])) < 60
    assert not np.array_equal(batches[0], Batch(8, 1, 0.1).rows_of(block))


def test_a_mini_batch_step_uses_its_rows_alone():
    rows = Batch(3, 1, 0.25).rows_of(fo.Block(X, Y))
    sgd = GradientDescent(loss_function=fo.LogisticLoss(), iterations=1, batch_fraction=0.25, seed=3)
    w, b, _ = descend("logistic", X[rows], Y[rows], [0.1])
    solution = sgd.solve(points(X, Y))
    np.testing.assert_allclose(flat(solution.weight_vector), [*w, b])
    assert solution.objective == pytest.approx(reference.sums("logistic", X, Y, w, b)[0] / len(Y))


def test_mini_batches_ignore_order_and_storage_and_test_the_full_objective():
    X, y = problem(rows=600)
    sgd = GradientDescent(loss_function=fo.LogisticLoss(), iterations=400, batch_fraction=0.3)
    solution = sgd.set_convergence_threshold(5e-3).solve(points(X, y))
    order = np.argsort(y)
    np.testing.assert_allclose(
        flat(sgd.optimize(points(X[order], y[order], True))), flat(solution.weight_vector)
    )
    assert solution.status == "converged"
    assert solution.iterations == 4 * (len(solution.objective_history) - 1)


def test_an_empty_batch_takes_no_step():
    sgd = GradientDescent(loss_function=fo.SquaredLoss(), regularization_penalty=fo.L2Regularization())
    start = WeightVector(np.ones(4), 1.0)
    assert sgd.set_batch_fraction(1e-12).optimize(points(X, Y), start) == start


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss_function": None}, "loss_function is not set"),
        ({"loss_function": fo.SquaredLoss}, "must be a loss"),
        ({"iterations": 0}, "iterations is 0"),
        ({"iterations": 2.5}, "whole number"),
        ({"learning_rate": float("nan")}, "learning_rate is nan"),
        ({"regularization_constant": -1}, "0 or more"),
        ({"batch_fraction": 1.5}, "at most 1"),
        ({"learning_rate_method": Rate.Bottou(1), "regularization_constant": 0}, "Bottou"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(fo.UsageError, match=message):
        GradientDescent(**{"loss_function": fo.SquaredLoss(), **parameters}).optimize(points(X, Y))


@pytest.mark.parametrize(
    ("data", "start", "message"),
    [
        ([], None, "empty"),
        ([LabeledVector(1, [1.0]), LabeledVector(1, [2.0])], None, "one"),
        ([LabeledVector(1, [1.0]), LabeledVector(0, [np.nan])], None, "(?i)nan"),
        (points(X, Y), WeightVector([0.0]), r"shape \(1,\)"),
    ],
)
def test_bad_data(data, start, message):
    with pytest.raises(ValueError, match=message):
        GradientDescent(loss_function=fo.HingeLoss()).optimize(data, start)


def test_training_in_memory_does_not_import_beam():
    program = (
        "import sys; from flinkml_opt import GradientDescent, LabeledVector, SquaredLoss, Trainer\n"
        "for kind in GradientDescent, Trainer:\n"
        "    kind(loss_function=SquaredLoss()).optimize([LabeledVector(1, [1]), LabeledVector(2, [3])])\n"
        "assert 'apache_beam' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0

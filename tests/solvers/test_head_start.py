"""Tall fits start from a sample, and end at the optimum of all rows whatever the sample missed."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn import linear_model

from flinkml_opt.errors import NotConvergedError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.losses import LogisticLoss, SquaredLoss
from flinkml_opt.objective.named_losses import PoissonLoss
from flinkml_opt.objective.penalties import L1Regularization, L2Regularization, NoRegularization
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.optimizers.trainer import Trainer
from flinkml_opt.solvers.newton.head_start import RowSample
from tests.solvers.harness import blocks_of, logistic_data, mean_loss, prepare, stored, summary_of, train

ROWS = 80_000


@pytest.fixture(scope="module")
def tall():
    return logistic_data(ROWS, 5)


@pytest.fixture(autouse=True)
def sampled_hessians(monkeypatch):
    """As with millions of rows."""
    monkeypatch.setattr("flinkml_opt.solvers.newton.costs.CostModel._pass_seconds", 1e-3)


def excess(X, y, solution, constant):
    """The objective over that of scikit-learn's optimum, less 1."""
    centre = np.median(X, axis=0)
    peer = linear_model.LogisticRegression(C=1 / constant / len(y), solver="newton-cholesky", tol=1e-12)
    peer.fit(X - centre, y)
    weights, intercept = solution.weight_vector.weights, solution.weight_vector.intercept
    ours = mean_loss("logistic", X, y, weights, intercept) + constant * np.sum(weights**2) / 2
    coefficients = peer.coef_[0] if len(peer.coef_) == 1 else peer.coef_
    theirs = mean_loss("logistic", X - centre, y, coefficients, peer.intercept_)
    return ours / (theirs + constant * np.sum(peer.coef_**2) / 2) - 1


def unsampled_rows(X, y, loss):
    solver, _ = prepare(X, y, loss)
    query = solver.query(solver.start(None))
    assert isinstance(query, RowSample)
    numbered = blocks_of(X, np.arange(len(y)))
    return np.setdiff1d(
        np.arange(len(y)), np.concatenate([query.sums(b, None).block().labels for b in numbered])
    )


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("order", ["as drawn", "by label"])
def test_a_sample_saves_passes(tall, layout, order):
    X, y = tall
    rows = np.argsort(y, kind="stable") if order == "by label" else slice(None)
    X, y = X[rows], y[rows]
    solution = train(layout(X), y, LogisticLoss(), constant=1e-5, carry=stored)
    from_zero = train(layout(X), y, LogisticLoss(), constant=1e-5, start=WeightVector(np.zeros(5)))
    assert excess(X, y, solution, 1e-5) < 1e-6
    assert solution.objective_history[0] < 1.01 * solution.objective
    assert solution.passes < from_zero.passes


@pytest.mark.parametrize("size", [1e3, -1e3, 1e7, -1e7])
def test_a_huge_cell_outside_the_sample(tall, size):
    X, y = tall[0].copy(), tall[1]
    X[unsampled_rows(X, y, LogisticLoss())[100], np.abs(X.T @ y).argmax()] = size
    solution = train(X, y, LogisticLoss(), constant=1e-5)
    assert excess(X, y, solution, 1e-5) < 1e-6


def test_a_feature_that_the_sample_never_shows_and_constant_columns(tall):
    X, y = tall
    X = np.c_[X, np.zeros(ROWS), np.full(ROWS, 1.7e9), np.zeros(ROWS)]
    unseen = unsampled_rows(X, y, LogisticLoss())
    X[unseen[y[unseen] > 0][:300], 5] = 1.0
    solution = train(X, y, LogisticLoss(), constant=1e-5)
    assert excess(X, y, solution, 1e-5) < 1e-6
    assert solution.weight_vector.weights[5] > 3
    np.testing.assert_allclose(solution.weight_vector.weights[6:], 0, atol=1e-9)


def test_a_start_that_is_wild_on_the_other_rows_is_dropped(tall):
    X = tall[0].copy()
    y = np.random.default_rng(1).poisson(np.exp(0.5 * X[:, 0])).astype(float)
    X[unsampled_rows(X, y, PoissonLoss())[100], 0] = 600.0
    solution = train(X, y, PoissonLoss())
    from_zero = train(X, y, PoissonLoss(), start=WeightVector(np.zeros(5), np.log(y.mean())))
    assert solution.objective == pytest.approx(from_zero.objective, rel=2e-6)
    assert solution.passes <= from_zero.passes + 2


@pytest.mark.parametrize("penalty", [L1Regularization(), NoRegularization()])
def test_other_penalties_with_weights_and_standardisation(tall, penalty):
    X, y = tall
    more = {"weights": np.random.default_rng(2).integers(0, 3, ROWS).astype(float), "standardize": "on"}
    constant = 1e-2 if any(penalty.shares) else None
    solution = train(X, y, LogisticLoss(), penalty, constant, **more)
    from_zero = train(X, y, LogisticLoss(), penalty, constant, start=WeightVector(np.zeros(5)), **more)
    assert solution.objective_history[0] < 1.01 * solution.objective
    assert solution.objective == pytest.approx(from_zero.objective, rel=1e-6)


def test_three_classes(tall):
    X = tall[0]
    y = (X[:, :3] + np.random.default_rng(3).gumbel(size=(ROWS, 3))).argmax(axis=1)
    solution = train(X, y, LogisticLoss(), constant=1e-5)
    assert solution.objective_history[0] < 1.01 * solution.objective
    assert excess(X, y, solution, 1e-5) < 1e-6


def test_no_sample_is_taken_of_a_rare_class_or_for_a_lazy_pipeline(tall):
    X, y = tall

    def samples(method, labels):
        solver = method.solver(summary_of(X, labels, None, True))
        return isinstance(solver.query(solver.start(None)), RowSample)

    assert samples(Trainer().method(), y)
    assert not samples(Trainer().method(), np.where(np.arange(ROWS) < 50, 1.0, -1.0))
    assert not samples(Trainer().method().with_small_sums(), y)


@pytest.mark.parametrize("block_rows", [10, 700, 40_000])
def test_the_sample_has_its_share_whatever_the_blocks(block_rows):
    rows = np.arange(200_000.0)
    blocks = [
        Block(rows[at : at + block_rows, None], rows[at : at + block_rows], None, at)
        for at in range(0, len(rows), block_rows)
    ]
    taken = np.concatenate([RowSample(20).sums(block, None).block().labels for block in blocks])
    assert len(np.unique(taken)) == len(taken) == pytest.approx(10_000, rel=0.2)
    assert taken.mean() == pytest.approx(100_000, rel=0.15)


@pytest.mark.parametrize("penalty", [L2Regularization(), L1Regularization()])
@pytest.mark.parametrize("loss", [SquaredLoss(), LogisticLoss()])
def test_a_timestamp_that_spans_a_minute_fits_as_its_seconds_do(tall, loss, penalty):
    X, rng = tall[0], np.random.default_rng(4)
    seconds = np.round(rng.uniform(0, 60, ROWS), 3)
    y = X[:, 0] + seconds / 10 - 3 + rng.logistic(size=ROWS)
    y = y > 0 if loss.task == "classification" else y
    fits = [
        train(np.c_[X, seconds + epoch, np.full(ROWS, 0.1)], y, loss, penalty, 1e-4) for epoch in (0, 1.7e9)
    ]
    assert fits[1].objective == pytest.approx(fits[0].objective, rel=1e-6)
    np.testing.assert_allclose(fits[1].weight_vector.weights, fits[0].weight_vector.weights, atol=2e-3)
    assert fits[1].weight_vector.weights[-1] == 0


@pytest.mark.parametrize("rows", [10, ROWS])
def test_a_matrix_with_no_values_leaves_the_intercept(rows):
    solution = train(sparse.csr_array((rows, 3)), np.arange(rows) % 5 == 0, LogisticLoss())
    assert not solution.weight_vector.weights.any()
    assert solution.weight_vector.intercept == pytest.approx(np.log(1 / 4), abs=2e-3)


def test_a_run_that_stops_after_its_sample_resumes_on_beam(tall, tmp_path):
    X, y = tall
    pq.write_table(
        pa.table({"label": y, **{f"x{j}": x for j, x in enumerate(X.T)}}), tmp_path / "rows.parquet"
    )
    running = {"work_dir": tmp_path / "work", "output": tmp_path / "model.json"}
    trainer = Trainer(regularization_constant=1e-5, standardize="off", max_passes=1)
    with pytest.raises(NotConvergedError, match="after 1 pass"):
        trainer.fit(tmp_path / "rows.parquet", **running)
    fit = trainer.set_max_passes(20).fit(tmp_path / "rows.parquet", **running)
    assert fit.summary["resumed_from"]["pass"] == 1
    assert fit.solution.objective_history[0] < 1.01 * fit.solution.objective
    assert excess(X, y, fit.solution, 1e-5) < 1e-6

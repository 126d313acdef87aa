"""Products, sampled Hessians and long arrays, against plain NumPy."""

import multiprocessing
import threading

import numpy as np
import pytest
from scipy import sparse

from flinkml_opt.objective.blocks import Block, times, transposed_times
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss
from flinkml_opt.solvers.newton import long_arrays
from flinkml_opt.solvers.newton.curvature import GramRequest, grams_of
from flinkml_opt.solvers.newton.hessian import Cholesky
from flinkml_opt.threads import on_all_cores
from tests.solvers.harness import prepare, run, text_like_data, train

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "some rows of columns": lambda X: np.asfortranarray(np.r_[X[:3], X])[len(X[:3]) :],
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("outputs", [(), (1,), (3,), (7,), (40,)])
@pytest.mark.parametrize("shape", [(0, 4), (1, 1), (5, 3), (1003, 1), (3001, 120), (70, 900)])
def test_products(layout, outputs, shape):
    rng = np.random.default_rng(0)
    X, right, left = rng.normal(size=shape), *(rng.normal(size=(size, *outputs)) for size in shape[::-1])
    laid_out = LAYOUTS[layout](X)
    np.testing.assert_allclose(times(laid_out, right), X @ right, atol=1e-10, strict=True)
    np.testing.assert_allclose(transposed_times(laid_out, left), X.T @ left, atol=1e-10, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_sampled_hessian_is_near_the_whole_one(layout, kind):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(100_003, 4)) + np.arange(4)).astype(kind)
    curvature = np.exp(-np.abs(X[:, :1])).astype(float)
    block = Block(LAYOUTS[layout](X), np.zeros(len(X)), first_row=0)
    (gram,) = grams_of(block, GramRequest(None, np.ones(4), 0.2, True, ranges=True), curvature, None)
    z = np.c_[X - np.ones(4), np.ones(len(X))]
    whole = (z * curvature).T @ z
    ratios = np.linalg.eigvals(np.linalg.solve(whole, gram.about(np.ones(4)).matrix[0, :, 0]))
    np.testing.assert_allclose(ratios, 1, atol=0.1)
    reach = np.abs(z[:, :-1]).max(axis=0)
    assert (0.7 * reach < gram.extent).all()
    assert (gram.extent <= reach).all()


@pytest.mark.parametrize("size", [0, 1, 32, 33, 150])
def test_cholesky_solves(size):
    rng = np.random.default_rng(size)
    A = rng.normal(size=(2 * size, size)) * np.exp(rng.uniform(-8, 8, size))
    x = rng.normal(size=size) / np.linalg.norm(A, axis=0)
    np.testing.assert_allclose(Cholesky.of(A.T @ A).solve(A.T @ (A @ x)), x, rtol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("standardize", ["on", "off"])
def test_a_step_in_segments_is_the_same_step(monkeypatch, classes, standardize):
    X, y = text_like_data(400, 3000)
    y = np.where(np.arange(400) % 5 == 0, 0.0, y) if classes == 3 else y
    solver, blocks = prepare(X, y, LogisticLoss(), standardize=standardize, max_passes=6)
    whole = run(solver, blocks, solver.start(None)).descents[0]
    monkeypatch.setattr(long_arrays, "_SEGMENT_VALUES", 700)
    segments = run(solver, blocks, solver.start(None)).descents[0]
    np.testing.assert_allclose(segments.objectives, whole.objectives, rtol=1e-9)
    np.testing.assert_allclose(segments.trial.point, whole.trial.point, rtol=1e-6, atol=1e-8)


def test_remembered_anchors_change_no_number():
    X, y = text_like_data(1500, 3000)
    solver, blocks = prepare(X, y, HingeLoss(), regularization_constant=1e-2)

    def forget(state):
        for block in blocks:
            block.memo.clear()

    forgetful = solver.solution(run(solver, blocks, solver.start(None), watch=forget))
    assert train(X, y, HingeLoss(), constant=1e-2).objective_history == forgetful.objective_history


def test_work_on_all_cores_keeps_order_errors_and_the_error_state():
    with np.errstate(divide="raise"):
        states = on_all_cores(lambda number: (number, np.geterr()["divide"]), range(50))
    assert states == [(number, "raise") for number in range(50)]
    assert on_all_cores(lambda row: on_all_cores(abs, row), [[-1, -2], [-3, -4]]) == [[1, 2], [3, 4]]
    assert on_all_cores(abs, []) == []
    with pytest.raises(ZeroDivisionError):
        on_all_cores(lambda number: 1 / number, [1, 2, 0, 3])


def _meet():
    barrier = threading.Barrier(2, timeout=20)
    on_all_cores(lambda _: barrier.wait(), range(2))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_threads_of_its_own():
    _meet()
    child = multiprocessing.get_context("fork").Process(target=_meet)
    child.start()
    child.join(30)
    assert child.exitcode == 0

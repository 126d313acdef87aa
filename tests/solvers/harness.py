"""Runs `Trainer`'s solver on arrays cut into blocks, and states the objective independently."""

import io
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import sparse, special
from sklearn.datasets import load_svmlight_file

from benchmarks.awkward.trial import data_summary
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.sums import add_block, merge_all
from flinkml_opt.optimizers.trainer import Trainer
from flinkml_opt.serialization import Packed, unpack
from flinkml_opt.solvers.base import iterate
from flinkml_opt.threads import single_threaded_blas


@cache
def libsvm(path, features=None):
    X, y = load_svmlight_file(str(path), n_features=features)
    return sparse.csr_array(X), y


def encoded(y, classify):
    if not classify:
        return np.asarray(y, float)
    classes, codes = np.unique(y, return_inverse=True)
    return 2.0 * codes - 1 if len(classes) == 2 else codes.astype(float)


def summary_of(X, y, weights, classify):
    return data_summary(y, weights, classify, X.shape[1], X.nnz if sparse.issparse(X) else X.size)


def blocks_of(X, y, weights=None, count=4, held_out=False):
    edges = np.linspace(0, len(y), count + 1).astype(int)
    return [
        Block(X[a:b], y[a:b], None if weights is None else weights[a:b], int(a), held_out)
        for a, b in pairwise(edges)
    ]


def stored(value):
    """The value as another worker reads it, with read-only arrays."""
    stream = io.BytesIO()
    Packed(value).write(stream)
    return unpack(stream.getvalue())


def run(solver, blocks, state, carry=lambda value: value, watch=None):
    def sum_over_rows(query):
        parts = [add_block(None, block, carry(query), solver.loss_function) for block in blocks]
        return merge_all([parts[0], *map(carry, parts[1:])])

    with np.errstate(all="ignore"), single_threaded_blas():
        # One pass at a time, so that each starts from a state that was carried.
        while (advanced := next(iterate(solver, state, sum_over_rows), None)) is not None:
            state = carry(advanced)
            if watch:
                watch(state)
    return state


def prepare(X, y, loss, *, weights=None, blocks=4, validation=None, **parameters):
    classify = loss.task == "classification"
    y = encoded(y, classify)
    method = Trainer(loss_function=loss, **parameters).method(validation=validation is not None)
    parts = blocks_of(X, y, weights, blocks)
    if validation is not None:
        parts = blocks_of(validation[0], encoded(validation[1], classify), None, 2, held_out=True) + parts
    return method.solver(summary_of(X, y, weights, classify)), parts


def train(
    X, y, loss, penalty=None, constant=None, *, start=None, carry=lambda value: value, watch=None, **more
):
    if penalty is not None:
        more["regularization_penalty"] = penalty
    solver, blocks = prepare(X, y, loss, regularization_constant=constant, **more)
    return solver.solution(run(solver, blocks, carry(solver.start(start)), carry, watch))


def mean_loss(name, X, y, weights, intercept):
    p = X @ weights.T + intercept
    if name == "squared":
        return np.mean((p - y) ** 2) / 2
    y = encoded(y, True)
    if p.ndim == 2 and name == "logistic":
        return np.mean(special.logsumexp(p, axis=1) - p[np.arange(len(y)), y.astype(int)])
    margins = y * p if p.ndim == 1 else np.where(y[:, None] == np.arange(p.shape[1]), p, -p)
    return (np.logaddexp(0, -margins) if name == "logistic" else np.maximum(1 - margins, 0)).sum() / len(y)


def logistic_data(rows, features, seed=0, signal=2.0, offset=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)) @ (np.eye(features) + 0.25 * rng.normal(size=(features, features)))
    p = X @ rng.normal(size=features)
    return X, np.where(rng.random(rows) < special.expit(signal * p / p.std() + offset), 1.0, -1.0)


def text_like_data(rows, features, values=20, seed=0):
    rng = np.random.default_rng(seed)
    columns = (features ** rng.random(rows * values)).astype(np.int32) - 1
    cells = (rng.random(rows * values) + 0.1, (np.arange(rows, dtype=np.int32).repeat(values), columns))
    X = sparse.csr_array(cells, shape=(rows, features))
    p = X @ rng.normal(size=features)
    return X, np.where(rng.random(rows) < special.expit(2 * (p - p.mean()) / p.std()), 1.0, -1.0)


def logistic_optimum(X, y, constant):
    """The least L2 logistic objective, by many damped Newton steps, each a least-squares problem."""
    X = X.toarray() if sparse.issparse(X) else X
    A = np.c_[X - np.median(X, axis=0), np.ones(len(y))]
    roots = np.diag(np.append(np.full(X.shape[1], np.sqrt(constant)), 0.0))

    def objective(w):
        return np.logaddexp(0, -y * (A @ w)).mean() + 0.5 * np.sum((roots @ w) ** 2)

    w = np.zeros(A.shape[1])
    for _ in range(45):
        margins = np.clip(y * (A @ w), -600, 600)
        left = np.r_[A * (0.5 / np.cosh(margins / 2) / np.sqrt(len(y)))[:, None], roots]
        right = np.r_[y * np.exp(-margins / 2) / np.sqrt(len(y)), -roots @ w]
        norms = np.linalg.norm(left, axis=0) + 1e-100
        step = np.linalg.lstsq(left / norms, right, rcond=1e-12)[0] / norms
        w = min((w + step * share for share in (1, 4, 0.3, 0.01)), key=objective)
    return objective(w)

"""Gradient descent as a row loop that shares no code with the product, and data to run it on."""

import math

import numpy as np
from scipy import sparse

from flinkml_opt import LabeledVector

LOSSES = {
    "squared": lambda p, y: ((p - y) ** 2 / 2, p - y),
    "logistic": lambda p, y: (math.log(1 + math.exp(-y * p)), -y / (1 + math.exp(y * p))),
    "hinge": lambda p, y: (max(0.0, 1 - y * p), -y if y * p <= 1 else 0.0),
}


def sums(loss, X, y, w, b):
    total, gradient, intercept = 0.0, np.zeros(len(w)), 0.0
    for row, label in zip(X, y, strict=True):
        value, slope = LOSSES[loss](float(row @ w + b), label)
        total, gradient, intercept = total + value, gradient + slope * row, intercept + slope
    return total, gradient, intercept


def descend(loss, X, y, rates, l1=0.0, l2=0.0, start=None):
    """The weights, the intercept and the objectives, for one step at each of `rates`."""
    w, b = start or (np.zeros(X.shape[1]), 0.0)
    history = []
    for rate in [*rates, None]:
        total, gradient, intercept = sums(loss, X, y, w, b)
        history.append(total / len(y) + l1 * np.abs(w).sum() + l2 * (w @ w) / 2)
        if rate is not None:
            w = w - rate * (gradient / len(y) + l2 * w)
            w, b = np.sign(w) * np.maximum(np.abs(w) - rate * l1, 0), b - rate * intercept / len(y)
    return w, b, history


def problem(rows=60, features=4, seed=0):
    """Features of which a third are 0, and labels of -1 and +1."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)) * (random.random((rows, features)) > 1 / 3)
    return X, np.where(X @ random.normal(size=features) + 0.3 + random.normal(size=rows) > 0, 1.0, -1.0)


def points(X, y, mixed=False):
    forms = [np.array, list, lambda row: sparse.csr_array(row[None])] if mixed else [np.array]
    return [LabeledVector(y[i], forms[i % len(forms)](X[i])) for i in range(len(y))]


def flat(weight_vector):
    return np.append(weight_vector.weights, weight_vector.intercept)


def write_libsvm(path, X, y):
    cells = (" ".join(f"{j + 1}:{float(value)!r}" for j, value in enumerate(row) if value) for row in X)
    path.write_text("".join(f"{label:g} {row}\n" for label, row in zip(y, cells, strict=True)))
    return path


def write_wide_libsvm(path, X, y, width):
    """The columns are spread over so many features. Returns where they are."""
    columns = np.linspace(0, width - 1, X.shape[1]).astype(int)
    cells = (
        " ".join(f"{j + 1}:{float(value)!r}" for j, value in zip(columns, row, strict=True)) for row in X
    )
    path.write_text("".join(f"{label:g} {row}\n" for label, row in zip(y, cells, strict=True)))
    return columns

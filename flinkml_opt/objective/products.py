"""Products with a block's features, in forms that threads can run side by side.

NumPy's `@` keeps the interpreter's lock when its result is small, however long it takes. `np.dot` always
lets go, but copies a matrix that is not contiguous.
"""

import numpy as np

from flinkml_opt.objective.vectors import Floats, Matrix

_LOCKED_RESULT = 500
# SciPy's product with several vectors is several times slower for each than its product with one.
_MOST_SINGLE_VECTORS = 4


def times(X: Matrix, factor: Floats) -> Floats:
    """X @ factor, for a vector or a matrix with a column for each output."""
    product: Floats
    if isinstance(X, np.ndarray):
        product = np.dot(X, factor) if X.flags.forc else X @ factor
    elif factor.ndim == 2 and 1 < factor.shape[1] <= _MOST_SINGLE_VECTORS:
        product = np.column_stack([X @ column for column in factor.T])
    else:
        product = X @ factor
    return product


def transposed_times(X: Matrix, factor: Floats) -> Floats:
    """X.T @ factor: the sum of the rows, weighted by a vector or by each column of a matrix."""
    if not isinstance(X, np.ndarray) or X.flags.forc:
        return times(X.T, factor)
    (rows, width), columns = X.shape, factor.reshape(len(factor), -1)
    # Some rows of a matrix in column order. Their sums by parts are a result large enough to free the lock.
    parts = _LOCKED_RESULT // (width * columns.shape[1]) + 1
    if parts == 1 or rows < parts:
        return times(X.T, factor)
    whole = rows - rows % parts
    sums = X[:whole].reshape(parts, -1, width).mT @ columns[:whole].reshape(parts, -1, columns.shape[1])
    total: Floats = sums.sum(axis=0) + X[whole:].T @ columns[whole:]
    return total.reshape(width, *factor.shape[1:])

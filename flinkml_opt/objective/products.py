"""Products with a block's features, each in the form that the libraries run fastest.

NumPy's `@` keeps the interpreter's lock when its result is small, however long it takes. `np.dot` always
lets go, but copies a matrix that is not contiguous.
"""

import numpy as np

from flinkml_opt.objective.vectors import Floats, Matrix

_LOCKED_RESULT = 500
# OpenBLAS first copies the operands of any larger product, which takes most of the time of a narrow one.
_UNCOPIED_PRODUCT = 900_000
_MOST_NARROW_OUTPUTS = 16
# SciPy's product with several vectors is several times slower for each than its product with one.
_MOST_SINGLE_VECTORS = 4


def times(X: Matrix, factor: Floats) -> Floats:
    """X @ factor, for a vector or a matrix with a column for each output."""
    outputs = factor.shape[1] if factor.ndim == 2 else 1
    product: Floats
    if not isinstance(X, np.ndarray):
        singly = 1 < outputs <= _MOST_SINGLE_VECTORS
        product = np.array([X @ column for column in factor.T]).T if singly else X @ factor
    elif outputs == 1:
        product = np.dot(X, factor) if X.flags.forc else X @ factor
    else:
        # Each output's column is contiguous, since losses reduce across them.
        size = _part_rows(X, outputs)
        product, whole = np.empty((len(X), outputs), order="F"), len(X) - len(X) % size
        np.matmul(factor.T, _parts(X, size).mT, out=_parts(product, size).mT)
        product[whole:] = X[whole:] @ factor
    return product


def transposed_times(X: Matrix, factor: Floats) -> Floats:
    """X.T @ factor: the sum of the rows, weighted by a vector or by each column of a matrix."""
    if not isinstance(X, np.ndarray) or (factor.size == len(X) and X.flags.forc):
        return times(X.T, factor)
    columns = factor[:, None] if factor.ndim == 1 else factor
    # The parts' sums are a result large enough to free the lock.
    parts = _LOCKED_RESULT // max(X.shape[1] * columns.shape[1], 1) + 1
    size = min(_part_rows(X, columns.shape[1]), max(len(X) // parts, 1))
    whole = len(X) - len(X) % size
    total: Floats = (_parts(columns, size).mT @ _parts(X, size)).sum(axis=0) + columns[whole:].T @ X[whole:]
    return total[0] if factor.ndim == 1 else np.ascontiguousarray(total.T)


def _part_rows(X: np.ndarray, outputs: int) -> int:
    rows = _UNCOPIED_PRODUCT // max(outputs * X.shape[1], 1)
    narrow = 1 < outputs <= _MOST_NARROW_OUTPUTS and 4 * outputs <= rows < len(X)
    return rows if narrow else max(len(X), 1)


def _parts(matrix: np.ndarray, size: int) -> np.ndarray:
    """A view of a matrix as a stack of parts with `size` rows, without the rows that are left over."""
    count = len(matrix) // size
    return matrix[: count * size].reshape(count, size, matrix.shape[1])

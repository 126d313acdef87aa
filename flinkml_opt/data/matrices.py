"""Users' arrays and vectors as the matrices that blocks hold."""

import contextlib
import struct
from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any

import numpy as np
from scipy import sparse

from flinkml_opt.data.options import MAX_FEATURES
from flinkml_opt.errors import InputError
from flinkml_opt.objective.blocks import joined_features
from flinkml_opt.objective.vectors import Matrix


def stored_values(matrix: Matrix) -> int:
    return int(matrix.size)  # a sparse array's size is the number of values that it stores


def matrix_bytes(matrix: Matrix) -> int:
    return int(matrix.nbytes if isinstance(matrix, np.ndarray) else 12 * matrix.size + matrix.indptr.nbytes)


def checked_matrix(X: Any) -> Matrix:
    """A finite float array, or a float64 CSR array with each index once in a row. Copied only if need be."""
    matrix = X if sparse.issparse(X) else _floats(X)
    if matrix.ndim != 2:
        raise InputError(f"the features must have one row for each example, and have shape {matrix.shape}")
    if matrix.shape[1] > MAX_FEATURES:
        raise InputError(f"there are {matrix.shape[1]:,} features, and the limit is {MAX_FEATURES:,}")
    if sparse.issparse(X):
        matrix = sparse.csr_array(X, dtype=np.float64)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    if len(rows := rows_not_finite(matrix)):
        raise InputError(f"the vector of row {rows[0] + 1} holds NaN or infinity")
    return matrix


def rows_not_finite(matrix: Matrix) -> np.ndarray:
    dense = isinstance(matrix, np.ndarray)
    values = matrix if dense else matrix.data
    # One sweep with no temporary array clears nearly all data. einsum never warns of overflow.
    if np.isfinite(np.einsum("ij->" if dense else "i->", values)):
        return np.empty(0, np.intp)
    if dense:
        return np.flatnonzero(~np.isfinite(values).all(axis=1))
    return np.unique(matrix.indptr.searchsorted(np.flatnonzero(~np.isfinite(values)), "right") - 1)


def row_range(matrix: Matrix, rows: slice) -> Matrix:
    """A view of some rows. SciPy's own slicing, and its constructor, would copy them."""
    if isinstance(matrix, np.ndarray):
        return matrix[rows]
    starts = matrix.indptr[rows.start : rows.stop + 1]
    view = sparse.csr_array((len(starts) - 1, matrix.shape[1]))
    view.data, view.indices = matrix.data[starts[0] : starts[-1]], matrix.indices[starts[0] : starts[-1]]
    view.indptr = starts - starts[0]
    return view


def csr_of(values: np.ndarray, indices: np.ndarray, lengths: Any, width: int) -> Matrix:
    """A CSR array from its rows' values and indices, end to end, and the number in each row."""
    starts = np.zeros(len(lengths) + 1, np.int32 if len(values) < 2**31 else np.int64)
    np.cumsum(lengths, out=starts[1:])
    parts = values.astype(np.float64, copy=False), indices.astype(starts.dtype, copy=False), starts
    return sparse.csr_array(parts, shape=(len(lengths), width))


def joined_rows(matrices: Sequence[Matrix]) -> Matrix:
    """`joined_features`, for users' vectors, which may differ in length."""
    _require_one_length({matrix.shape[1:] for matrix in matrices})
    return joined_features(matrices)


def stack_vectors(vectors: Sequence[Any]) -> Matrix:
    """One row for each vector: dense if all of them are."""
    if not vectors:
        return np.empty((0, 0))
    kinds = set(map(type, vectors))
    if kinds <= {list, tuple} and (packed := _packed_numbers(vectors)) is not None:
        return checked_matrix(packed)
    sparse_kinds = {kind for kind in kinds if issubclass(kind, sparse.sparray | sparse.spmatrix)}
    if not sparse_kinds:
        return checked_matrix(_stack_dense(vectors))
    is_sparse = np.array([type(vector) in sparse_kinds for vector in vectors])
    matrix = _stack_sparse([vector for vector in vectors if type(vector) in sparse_kinds])
    if not is_sparse.all():
        dense = _stack_dense([vector for vector in vectors if type(vector) not in sparse_kinds])
        _require_one_length({dense.shape[1:], matrix.shape[1:]})
        places = np.argsort(np.argsort(is_sparse, kind="stable"))
        matrix = sparse.vstack([sparse.csr_array(dense), matrix], format="csr")[places]
    return checked_matrix(matrix)


def _packed_numbers(vectors: Sequence[Any]) -> np.ndarray | None:
    """Lists of plain numbers and of one length, in half of NumPy's time. None for any others."""
    with contextlib.suppress(Exception):  # whatever is wrong with them, the general way will name it
        # `pack` would take the real part of a NumPy complex number. A sum has the type of any such item.
        if _are_plain(vectors[0][:1]) and _are_plain(map(sum, vectors)):
            rows = starmap(struct.Struct(f"{len(vectors[0])}d").pack, vectors)
            return np.frombuffer(b"".join(rows)).reshape(len(vectors), len(vectors[0]))
    return None


def _are_plain(numbers: Iterable[Any]) -> bool:
    return set(map(type, numbers)) <= {float, int}


def _stack_dense(vectors: Sequence[Any]) -> np.ndarray:
    try:
        matrix = _floats(vectors)
    except InputError:
        _require_one_length({np.asarray(vector, object).shape for vector in vectors})
        raise
    return matrix[:, 0] if matrix.ndim == 3 and matrix.shape[1] == 1 else matrix


def _stack_sparse(vectors: Sequence[Any]) -> Matrix:
    width = _require_one_length({vector.shape for vector in vectors})
    rows = [vector if vector.format in ("csr", "coo") else vector.tocsr() for vector in vectors]
    values = [row.data for row in rows]
    indices = np.concatenate([row.indices if row.format == "csr" else row.coords[-1] for row in rows])
    return csr_of(np.concatenate(values), indices, list(map(len, values)), width)


def _require_one_length(shapes: set[tuple[int, ...]]) -> int:
    for shape in shapes:
        if shape[:-1] not in ((), (1,)) or not shape:
            raise InputError(f"a vector has shape {shape}, and must be a single row")
    lengths = sorted({shape[-1] for shape in shapes})
    if len(lengths) > 1:
        raise InputError(
            f"the vectors differ in length: some have {lengths[0]} values and some {lengths[-1]}"
        )
    return lengths[0]


def _floats(values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"the features must be real numbers: {error}") from error

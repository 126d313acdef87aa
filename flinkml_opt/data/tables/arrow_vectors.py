"""Columns that hold a vector in each row: lists of numbers, and the vectors that Spark ML writes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import is_valid, to_numpy
from flinkml_opt.data.matrices import csr_of, rows_not_finite
from flinkml_opt.data.options import MAX_FEATURES
from flinkml_opt.objective.vectors import Matrix

# Marks some rows as bad, with the cause for each.
Refuse = Callable[[np.ndarray, Callable[[int], str]], None]
_SPARK_SPARSE = 0


def holds_vectors(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == ["type", "size", "indices", "values"]
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean
    return is_list and any(test(kind.value_type) for test in tests)


def matrix_of(column: Any, name: str, size: int | None, refuse: Refuse) -> Matrix:
    """A row for each vector. Those that are refused have some row too. By default, most have `size`."""
    is_spark = pa.types.is_struct(column.type)
    form, stated, index_lists, lists = column.flatten() if is_spark else (None, None, None, column)
    lengths, values = _flattened(
        lists, pa.float32() if lists.type.value_type == pa.float32() else pa.float64()
    )
    is_sparse = (to_numpy(form, -1) == _SPARK_SPARSE) if is_spark else np.zeros(len(column), bool)
    sizes = np.where(is_sparse, to_numpy(stated, -1), lengths) if is_spark else lengths
    present = is_valid(lists)
    if size is None:
        distinct, counts = np.unique(
            sizes[present & (sizes >= 0) & (sizes <= MAX_FEATURES)], return_counts=True
        )
        size = int(distinct[counts.argmax()]) if len(distinct) else 0
    refuse(np.flatnonzero(~present), lambda _: f"the column {name!r} has no vector")
    usual = f"{size:,} are expected" if size else f"the limit is {MAX_FEATURES:,}"
    refuse(
        np.flatnonzero(sizes != size),
        lambda row: f"the vector in {name!r} has {sizes[row]:,} values; {usual}",
    )
    good = present & (sizes == size)
    if good.all() and not is_sparse.any():
        matrix = values.reshape(len(column), size)
    else:
        # A dense vector's indices count from the start of its row.
        indices = np.arange(len(values)) - np.repeat(lengths.cumsum() - lengths, lengths)
        if is_sparse.any():
            index_lengths, given = _flattened(index_lists, pa.int32())
            paired = is_sparse & (index_lengths == lengths)
            indices[np.repeat(paired, lengths)] = given[np.repeat(paired, index_lengths)]
            damaged = is_sparse & ~paired
            damaged[
                lengths.cumsum().searchsorted(np.flatnonzero((indices < 0) | (indices >= size)), "right")
            ] = True
            refuse(np.flatnonzero(damaged), lambda _: f"the indices of the vector in {name!r} do not fit it")
            good &= ~damaged
        if not good.all():
            stays = np.repeat(good, lengths)
            values, indices, lengths = values[stays], indices[stays], lengths * good
        matrix = csr_of(values, indices, lengths, size)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
    refuse(rows_not_finite(matrix), lambda _: f"the vector in {name!r} holds a null, NaN or infinity")
    return matrix


def _flattened(lists: Any, kind: Any) -> tuple[np.ndarray, np.ndarray]:
    values = pc.cast(lists.flatten(), kind, safe=False)
    lengths = to_numpy(pc.list_value_length(lists), 0).astype(np.int64)
    return lengths, to_numpy(values, np.nan if pa.types.is_floating(kind) else -1)

"""The features of whatever a user hands to `Model.predict`."""

from collections.abc import Iterator, Mapping
from typing import Any

from scipy import sparse

from flinkml_opt.data.matrices import checked_matrix, stack_vectors
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Encoding
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.rows import chunk_of_rows, chunks_of_table, is_table
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import LabeledVector, Matrix


def is_record(row: Any) -> bool:
    """Whether `row` has named fields, as a dict, a `beam.Row` and a named tuple do."""
    return isinstance(row, Mapping) or hasattr(row, "_asdict")


def has_names(X: Any) -> bool:
    """Whether `X` is a table, a dict of columns or a list of records."""
    if isinstance(X, list | tuple):
        return bool(X) and is_record(X[0])
    return is_table(X) or isinstance(X, Mapping)


def feature_matrices(X: Any, encoding: Encoding) -> Iterator[Matrix]:
    """The rows of `X` in order, in matrices with one column for each weight."""
    X = list(X) if isinstance(X, Iterator) and not is_table(X) else X
    if has_names(X) and isinstance(X, list | tuple):
        yield encoding.features(chunk_of_rows(X, DataOptions(), encoding, labelled=False))
    elif has_names(X) and isinstance(encoding, TableEncoding):
        yield from map(encoding.features, chunks_of_table(X, DataOptions(), encoding, labelled=False))
    elif not isinstance(X, list | tuple):
        yield _fitted(checked_matrix(X), encoding.width)
    elif X:
        vectors = [row.vector if isinstance(row, LabeledVector) else row for row in X]
        yield _fitted(stack_vectors(vectors), encoding.width)


def _fitted(matrix: Matrix, width: int) -> Matrix:
    if matrix.shape[1] != width:
        if not sparse.issparse(matrix):
            raise InputError(f"the rows have {matrix.shape[1]} features, and the model has {width}")
        # A sparse matrix may end at the last index that it happens to use, as a LIBSVM file does.
        matrix = matrix.copy()
        matrix.resize(matrix.shape[0], width)
    return matrix

"""CSV in which a user's text stays text when a spreadsheet opens it, and a model's weights as such CSV."""

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from flinkml_opt import storage
from flinkml_opt.data.arrow import from_numpy, from_strings
from flinkml_opt.errors import UsageError
from flinkml_opt.model.model import Model

INTERCEPT = "(intercept)"
# The text of this many cells is in memory at a time.
_CELLS_AT_ONCE = 1 << 19
# Some spreadsheets trim a cell first, and some take the full-width signs for the usual ones.
_FORMULA = r"^([\t\r\n]|\s*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}])"
_NUMBER = r"^ *[-+](\d+([.,]\d+)*[.,]?|[.,]\d+)([eE][-+]?\d+)? *$"


def write_coefficients(model: Model, path: str | os.PathLike[str], *, verbatim: bool = False) -> int:
    """Write a CSV table of the intercept and then each feature. Returns the number of escaped cells."""
    classes, names, weights = model.classes or [], model.feature_names, np.atleast_2d(model.weights)
    headings = ["feature", *([f"weight_{name}" for name in classes] if len(classes) > 2 else ["weight"])]

    def table(features: Sequence[str], values: np.ndarray) -> Any:
        return pa.Table.from_arrays([from_strings(features), *map(from_numpy, values)], headings)

    with storage.atomic_write(storage.absolute(path)) as stream:
        escaped = write_csv(
            table([INTERCEPT], np.reshape(model.intercept, (-1, 1))), stream, verbatim=verbatim
        )
        step = max(1, _CELLS_AT_ONCE // len(headings))
        for start in range(0, len(names), step):
            rows = table(names[start : start + step], weights[:, start : start + step])
            escaped += write_csv(rows, stream, header=False, verbatim=verbatim)
    return escaped


def write_csv(table: Any, stream: IO[bytes], *, header: bool = True, verbatim: bool = False) -> int:
    """Write an Arrow table. Returns the number of cells that got a ' in front, so as not to be formulas."""
    columns = [
        _writable(column, name) for column, name in zip(table.columns, table.column_names, strict=True)
    ]
    names, escaped = from_strings(table.column_names), 0
    if not verbatim:
        names, escaped = _inert(names) if header else (names, 0)
        for position, column in enumerate(columns):
            if pa.types.is_string(column.type):
                columns[position], count = _inert(column)
                escaped += count
    options = csv.WriteOptions(include_header=header, batch_size=max(1, _CELLS_AT_ONCE // len(columns)))
    csv.write_csv(pa.Table.from_arrays(columns, names.to_pylist()), stream, options)
    return escaped


def _writable(column: Any, name: str) -> Any:
    """Numbers as they are, and all else as text, whatever type hid it."""
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise UsageError(f"CSV cannot hold the column {name!r}, of type {kind}: write Parquet") from error


def _inert(texts: Any) -> tuple[Any, int]:
    risky = pc.match_substring_regex(texts, _FORMULA)
    if not pc.any(risky).as_py():
        return texts, 0
    risky = pc.and_not(risky, pc.match_substring_regex(texts, _NUMBER))
    marked = pc.binary_replace_slice(texts, 0, 0, "'")
    return pc.if_else(risky, marked, texts), pc.sum(risky).as_py()

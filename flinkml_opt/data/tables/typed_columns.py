"""Arrow columns of any type as numbers, days or text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import from_numpy, to_numpy

_FLOATS = (pa.float64(), pa.float32())
_TICKS_IN_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_OTHER_TEXT = (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def in_one_array(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain(column: Any) -> Any:
    """The same values without a dictionary or an extension type, and text in one type."""
    if column.type == pa.string():
        return column
    if isinstance(column, pa.ExtensionArray):
        if column.type.extension_name == "arrow.uuid":
            return pc.cast(column.storage, pa.binary())
        column = column.storage
    if pa.types.is_dictionary(column.type):
        return plain(column.dictionary).take(column.indices)
    if column.type in _OTHER_TEXT or pa.types.is_fixed_size_binary(column.type):
        try:
            return pc.cast(column, pa.string())
        except pa.ArrowInvalid:  # bytes that are no text
            return pc.cast(column, pa.binary())
    return column


def without_views(column: Any) -> Any:
    """Arrow cannot take rows from the views that polars keeps text in."""
    kind = _without_views(column.type)
    return column if kind == column.type else pc.cast(column, kind)


def _without_views(kind: Any) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_large_list(kind):
        return pa.large_list(kind.value_field.with_type(_without_views(kind.value_type)))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def holds_dates(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def days_of(column: Any) -> Any:
    """Arrow dates or timestamps as days from 1970, in UTC."""
    if pa.types.is_date32(column.type):
        return pc.cast(column.view(pa.int32()), pa.float64())
    in_a_second = _TICKS_IN_A_SECOND[getattr(column.type, "unit", "ms")]
    return from_numpy(to_numpy(column.view(pa.int64()), np.nan) / (86400 * in_a_second))


def as_floats(column: Any) -> Any:
    """None unless the column's type is a number's. A duration is its seconds."""
    kind = column.type
    if pa.types.is_duration(kind):
        return from_numpy(to_numpy(column.view(pa.int64()), np.nan) / _TICKS_IN_A_SECOND[kind.unit])
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null
    if not any(test(kind) for test in tests):
        return None
    return column if kind in _FLOATS else pc.cast(column, pa.float64(), safe=False)


def in_milliseconds(durations: Any) -> Any:
    """As the first reading rules cut them."""
    return pc.cast(durations, pa.duration("ms"), safe=False)

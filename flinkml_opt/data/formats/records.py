"""Nested records as flat tables, in which a field is named by its path, as in `user.age`."""

from collections.abc import Iterator, Sequence
from typing import Any

import orjson
import pyarrow as pa

from flinkml_opt.data.tables.arrow_vectors import holds_vectors

SPARK_VECTOR = ["type", "size", "indices", "values"]


def flat_table(table: Any) -> Any:
    def leaves(name: str, column: Any) -> Iterator[tuple[str, Any]]:
        if not pa.types.is_struct(column.type) or holds_vectors(column.type):
            yield name, column
            return
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from leaves(f"{name}.{field.name}", child)

    found = [leaf for pair in zip(table.column_names, table.columns, strict=True) for leaf in leaves(*pair)]
    return pa.Table.from_arrays([column for _, column in found], [name for name, _ in found])


def column_of(values: Sequence[Any]) -> Any:
    """Python values as an Arrow array. Those of several types become their spellings."""
    kinds = set(map(type, values)) - {type(None)}
    try:
        if len(kinds) < 2 or kinds == {int, float}:
            return pa.array(values)
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array(
        [value if value is None or isinstance(value, str) else _spelling(value) for value in values]
    )


def _spelling(value: Any) -> str:
    return orjson.dumps(value, default=str).decode() if isinstance(value, bool | list | dict) else str(value)

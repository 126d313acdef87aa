"""From Avro's records to flat tables."""

import io
import json
import uuid
from collections.abc import Iterator
from typing import Any

import fastavro
import pyarrow as pa
from fastavro.schema import SchemaParseException

from flinkml_opt.data.formats.records import SPARK_VECTOR, column_of, flat_table

_PRIMITIVES = ("boolean", "int", "long", "float", "double", "bytes", "string")
_PLAIN_LOGICAL_TYPES = (None, "date", "timestamp-millis", "timestamp-micros", "uuid")


class Schema:
    """Polars decodes records 15 times as fast as fastavro, but not of every schema."""

    def __init__(self, written: Any) -> None:
        self._written, self._named = written, dict[str, Any]()
        try:
            self._parsed = fastavro.parse_schema(written, self._named)
        except SchemaParseException as error:
            raise ValueError(error) from error
        self._leaves = {".".join(path): (path, kind) for path, kind in self._leaves_of(self._parsed, (), ())}
        self.names = list(self._leaves)
        self.enums = [name for name, (_, kind) in self._leaves.items() if kind["type"] == "enum"]

    def table(self, count: int, data: bytes, names: list[str]) -> Any:
        """Some columns of the records in `data`. Raises OSError if they are damaged."""
        if count > len(data):
            raise OSError("a block has fewer records than it says")
        return (
            self._by_polars(count, data)
            if _suits_polars(self._written)
            else self._by_fastavro(count, data, names)
        )

    def _leaves_of(self, record: Any, path: tuple[str, ...], within: tuple[str, ...]) -> Iterator[Any]:
        for field in record["fields"]:
            kind = _without_null(field["type"])
            kind = self._named.get(kind, {"type": kind}) if isinstance(kind, str) else kind
            kind = {"type": "union"} if isinstance(kind, list) else kind
            names = [child["name"] for child in kind.get("fields", ())]
            if names and names != SPARK_VECTOR and kind["name"] not in (*within, record["name"]):
                yield from self._leaves_of(kind, (*path, field["name"]), (*within, record["name"]))
            else:
                yield (*path, field["name"]), kind

    def _by_polars(self, count: int, data: bytes) -> Any:
        import polars

        file, sync = io.BytesIO(), bytes(16)
        fastavro.schemaless_writer(file, _CONTAINER, _container(self._written, count, data, sync))
        file.seek(0)
        try:
            frame = polars.read_avro(file)
        except (polars.exceptions.PolarsError, polars.exceptions.PanicException) as error:
            raise OSError(error) from error
        # The frame's own conversion waits for a thread pool, which a forked process lacks.
        columns = [
            series.to_arrow(compat_level=polars.CompatLevel.oldest()) for series in frame.get_columns()
        ]
        return flat_table(pa.Table.from_arrays(columns, frame.columns))

    def _by_fastavro(self, count: int, data: bytes, names: list[str]) -> Any:
        stream = io.BytesIO(data)
        try:
            records = [fastavro.schemaless_reader(stream, self._parsed, None) for _ in range(count)]
        except (ValueError, LookupError, OverflowError, RecursionError) as error:
            raise OSError(error) from error
        columns = [_column(records, *self._leaves[name]) for name in names]
        return pa.Table.from_arrays(columns or [pa.nulls(count)], names or [""])


# A container file of one block is itself an Avro record.
_CONTAINER = {
    "type": "record",
    "name": "container",
    "fields": [
        {"name": "magic", "type": {"type": "fixed", "name": "magic", "size": 4}},
        {"name": "meta", "type": {"type": "map", "values": "string"}},
        {"name": "sync", "type": {"type": "fixed", "name": "sync", "size": 16}},
        {"name": "count", "type": "long"},
        {"name": "data", "type": "bytes"},
        {"name": "end", "type": "sync"},
    ],
}


def _container(schema: Any, count: int, data: bytes, sync: bytes) -> dict[str, Any]:
    meta = {"avro.schema": json.dumps(schema)}
    return {"magic": b"Obj\x01", "meta": meta, "sync": sync, "count": count, "data": data, "end": sync}


def _without_null(kind: Any) -> Any:
    others = [branch for branch in kind if branch != "null"] if isinstance(kind, list) else []
    return others[0] if len(others) == 1 and len(kind) == 2 else kind


def _suits_polars(kind: Any, may_be_null: bool = False) -> bool:
    """It lacks maps, unions of several types, names of types, and enums that may be null."""
    if isinstance(kind, list):
        return _without_null(kind) is not kind and _suits_polars(_without_null(kind), True)
    if isinstance(kind, str):
        return kind in _PRIMITIVES
    match kind["type"]:
        case "record":
            return bool(kind["fields"]) and all(_suits_polars(f["type"], may_be_null) for f in kind["fields"])
        case "array":
            return _without_null(kind["items"]) in _PRIMITIVES
        case "enum":
            return not may_be_null
    logical = kind.get("logicalType")
    is_plain = logical in _PLAIN_LOGICAL_TYPES or (
        logical == "decimal" and kind.get("precision", 99) <= 38 and "scale" in kind
    )
    return is_plain and kind["type"] in _PRIMITIVES


def _column(records: list[Any], path: tuple[str, ...], kind: Any) -> Any:
    if kind["type"] == "map":  # no feature is made of one, and its keys may be any number
        return pa.nulls(len(records), pa.map_(pa.string(), pa.string()))
    values = records
    for name in path:
        values = [None if value is None else value[name] for value in values]
    if kind.get("logicalType") == "uuid":
        values = [str(value) if isinstance(value, uuid.UUID) else value for value in values]
    return column_of(values)

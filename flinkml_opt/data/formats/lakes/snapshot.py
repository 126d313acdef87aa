"""One version of a table: its columns, and the Parquet files that hold its rows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from flinkml_opt.data.formats.partitions import repeated
from flinkml_opt.storage import FileInfo

_FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Column:
    """A column as the table has it now. An older file may lack it, or have another name or type for it."""

    name: str
    type: Any
    # What files know it by: its id if they have ids, and otherwise one of these names.
    id: int | None
    stored_names: tuple[str, ...]
    # The fields of a struct.
    children: tuple["Column", ...] = ()
    # For files that lack it, an Arrow array of one value. None stands for null.
    default: Any = None

    @property
    def filler(self) -> Any:
        return pa.nulls(1, self.type) if self.default is None else self.default

    def conformed(self, stored: Any) -> Any:
        """A file's array, as the table has it."""
        if self.children and pa.types.is_struct(stored.type):
            found = find_columns(self.children, list(stored.type))
            arrays = [
                repeated(child.filler, len(stored)) if name is None else child.conformed(stored.field(name))
                for child, name in zip(self.children, found, strict=True)
            ]
            return pa.StructArray.from_arrays(arrays, [c.name for c in self.children], mask=stored.is_null())
        return stored if pa.types.is_nested(self.type) else stored.cast(self.type, safe=False)


def find_columns(columns: Iterable[Column], fields: Sequence[Any]) -> list[str | None]:
    """The name of each column among a file's Arrow fields."""
    by_id = {int(f.metadata[_FIELD_ID]): f.name for f in fields if f.metadata and _FIELD_ID in f.metadata}
    by_name = {f.name.casefold(): f.name for f in fields} | {f.name: f.name for f in fields}

    def find(column: Column) -> str | None:
        if by_id and column.id is not None:
            return by_id.get(column.id)
        names = [*column.stored_names, *map(str.casefold, column.stored_names)]
        return next((by_name[name] for name in names if name in by_name), None)

    return list(map(find, columns))


@dataclass(frozen=True)
class LiveFile:
    file: FileInfo
    columns: tuple[Column, ...]
    # The values of the columns that only the log holds, each as an Arrow array of one.
    partition: Mapping[str, Any] = field(default_factory=dict)
    # The positions of its deleted rows, in order.
    deleted: np.ndarray | None = None


@dataclass(frozen=True)
class Snapshot:
    path: str
    format: str
    # Delta's version, or Iceberg's snapshot id.
    version: int | None
    files: list[LiveFile]

    def describe(self) -> dict[str, Any]:
        return {"path": self.path, "format": self.format, "version": self.version}


def local_spelling(location: str) -> str:
    """A location as `storage` spells it. Logs have the spellings of Hadoop."""
    location = re.sub(r"^file:(//[^/]*)?(?=/)", "", location)
    return re.sub(r"^s3[an]://", "s3://", location)

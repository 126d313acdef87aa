"""The live files of an Iceberg table."""

import gzip
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.conversions import from_bytes
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.table import DataScan
from pyiceberg.table.metadata import TableMetadataUtil
from pyiceberg.transforms import IdentityTransform

from flinkml_opt import storage
from flinkml_opt.data.arrow import to_numpy
from flinkml_opt.data.conditions import Condition
from flinkml_opt.data.formats.lakes.snapshot import Column, LiveFile, Snapshot, local_spelling
from flinkml_opt.data.formats.logs import ICEBERG_METADATA
from flinkml_opt.data.formats.partitions import conditions_on
from flinkml_opt.errors import FlinkMLError, InputError
from flinkml_opt.storage import FileInfo

_NUMBERED = re.compile(r".*/v?(\d+)(?:-[^/]*|\.[^/]*)")
_BOUNDED = (
    *(types.IntegerType, types.LongType, types.FloatType, types.DoubleType, types.StringType),
    *(types.DateType, types.TimestampType, types.TimestamptzType),
)


def snapshot(path: str, conditions: Sequence[Condition]) -> Snapshot:
    metadata_file = path if ICEBERG_METADATA.fullmatch(path) else _current_metadata(path)
    try:
        return _snapshot(path, metadata_file, conditions)
    except (FlinkMLError, MemoryError):
        raise
    except Exception as error:  # PyIceberg's errors for damaged metadata have no class in common
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{metadata_file} cannot be read as an Iceberg table: {cause}") from error


def _snapshot(path: str, metadata_file: str, conditions: Sequence[Condition]) -> Snapshot:
    text = _content(metadata_file)
    metadata = TableMetadataUtil.parse_raw(
        (gzip.decompress(text) if text[:2] == b"\x1f\x8b" else text).decode()
    )
    if (current := metadata.current_snapshot()) is None:
        return Snapshot(path, "iceberg", None, [])
    files = _Files(_relocation(metadata_file, metadata.location, current.manifest_list))
    try:
        tasks = sorted(DataScan(metadata, files).plan_files(), key=lambda task: task.file.file_path)
    except ValueError as error:
        if "equality delete" not in str(error):
            raise
        raise InputError(
            f"{path}: this Iceberg table has equality delete files, which cannot be read here. Compact it "
            "first, with rewrite_data_files"
        ) from error
    schema = metadata.schema()
    for task in tasks:
        if task.file.file_format != FileFormat.PARQUET or task.file.key_metadata:
            kind = "encrypted" if task.file.key_metadata else task.file.file_format.name
            raise InputError(
                f"{path}: this Iceberg table has {kind} data files, and only plain Parquet is read"
            )
    columns = _columns(schema.fields, metadata.name_mapping())
    specs, names = metadata.specs(), [column.name for column in columns]
    tests = [(schema.fields[names.index(name)], test) for name, test in conditions_on(names, conditions)]
    passing = [
        task
        for task in tasks
        if all(test.may_hold(*_bounds(task.file, specs, field)) for field, test in tests)
    ] or tasks[:1]
    deleted = _deleted_rows(passing, files, path)
    live = [
        LiveFile(
            FileInfo(files.locate(task.file.file_path), task.file.file_size_in_bytes, 0.0),
            _with_partition_defaults(columns, task.file, specs),
            deleted=deleted.get(task.file.file_path),
        )
        for task in passing
    ]
    return Snapshot(path, "iceberg", current.snapshot_id, live)


def _current_metadata(folder: str) -> str:
    """Only a catalog knows for certain. Without one it is the last, as long as the history has no fork."""
    listed = [
        f for f in storage.list_files(storage.join(folder, "metadata")) if ICEBERG_METADATA.fullmatch(f.path)
    ]
    if len(listed) == 1:
        return listed[0].path
    by_number = defaultdict(list)
    for file in listed:
        if numbered := _NUMBERED.fullmatch(file.path):
            by_number[int(numbered[1])].append(file.path)
    if not by_number:
        raise InputError(f"{folder} has no numbered metadata/*.metadata.json. Give --input the current one")
    # Two last files are a failed commit beside a good one. Two first ones are two tables in one folder.
    for rivals in (by_number[max(by_number)], by_number.get(0, [])):
        if len(rivals) > 1:
            raise InputError(
                f"{' and '.join(rivals)} have the same number, so only the catalog knows the table's current "
                "state. Give --input the metadata file that it names"
            )
    return by_number[max(by_number)][0]


def _relocation(metadata_file: str, written_at: str, manifest_list: str) -> Callable[[str], str]:
    """Metadata holds full paths, so those of a table that was copied or moved lead to its old place."""
    old, new = local_spelling(written_at).rstrip("/") + "/", metadata_file.rpartition("/metadata/")[0] + "/"

    def moved(location: str) -> str:
        location = local_spelling(location)
        return new + location[len(old) :] if location.startswith(old) else location

    return moved if old != new and storage.exists(moved(manifest_list)) else local_spelling


def _content(path: str) -> bytes:
    with storage.open_read(path) as stream:
        return stream.read()


class _Files(FileIO):
    """PyIceberg reads through `storage`, so that stores are reached in one way, with one set of keys."""

    def __init__(self, locate: Callable[[str], str]) -> None:
        super().__init__()
        self.locate = locate

    def new_input(self, location: str) -> InputFile:
        return _File(self.locate(location))

    def new_output(self, location: str) -> Any:
        raise NotImplementedError("tables are only read")

    def delete(self, location: Any) -> None:
        raise NotImplementedError("tables are only read")


class _File(InputFile):
    def __len__(self) -> int:
        return len(_content(self.location))

    def exists(self) -> bool:
        return storage.exists(self.location)

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(_content(self.location))


def _columns(fields: Iterable[Any], name_mapping: Any) -> tuple[Column, ...]:
    """Files that were added without ids are read by the names of `name_mapping`."""
    mapped = {entry.field_id: entry for entry in name_mapping or ()}
    columns = []
    for field in fields:
        entry, kind = mapped.get(field.field_id), _arrow_type(field)
        is_struct = isinstance(field.field_type, types.StructType)
        columns.append(
            Column(
                field.name,
                kind,
                field.field_id,
                (field.name,) if entry is None else tuple(entry.names),
                _columns(field.field_type.fields, getattr(entry, "fields", None)) if is_struct else (),
                None if field.initial_default is None else pa.array([field.initial_default], kind),
            )
        )
    return tuple(columns)


def _arrow_type(field: Any) -> Any:
    kind = schema_to_pyarrow(field.field_type, include_field_ids=False)
    return pa.string() if kind == pa.large_string() else kind


def _identity_values(file: Any, specs: Any) -> dict[int, Any]:
    """The values, by field id, of the columns that a file is partitioned by as they are."""
    fields = enumerate(specs[file.spec_id].fields)
    return {f.source_id: file.partition[at] for at, f in fields if isinstance(f.transform, IdentityTransform)}


def _with_partition_defaults(columns: tuple[Column, ...], file: Any, specs: Any) -> tuple[Column, ...]:
    """A file that came from Hive lacks its partition's columns."""
    values = _identity_values(file, specs)
    if not values:
        return columns
    return tuple(
        replace(c, default=pa.array([values[c.id]], c.type)) if c.id in values else c for c in columns
    )


def _bounds(file: Any, specs: Any, field: Any) -> list[Any]:
    if not isinstance(field.field_type, _BOUNDED):
        return [None, None]
    if field.field_id in (identity := _identity_values(file, specs)):
        ends = [identity[field.field_id]] * 2
    else:
        stored = [(bounds or {}).get(field.field_id) for bounds in (file.lower_bounds, file.upper_bounds)]
        ends = [None if raw is None else from_bytes(field.field_type, raw) for raw in stored]
    return list(pa.array(ends, _arrow_type(field)).to_pylist())


def _deleted_rows(tasks: Sequence[Any], files: _Files, path: str) -> dict[str, np.ndarray]:
    """The positions of the deleted rows of each data file. Each delete file is read once."""
    users = defaultdict(set)
    for task in tasks:
        for delete_file in task.delete_files:
            users[delete_file.file_path, delete_file.file_format].add(task.file.file_path)
    positions = defaultdict(list)
    for (location, format), data_files in users.items():
        if format != FileFormat.PARQUET:
            kind = "deletion vectors" if format == FileFormat.PUFFIN else f"{format.name} delete files"
            raise InputError(
                f"{path}: this Iceberg table has {kind}, which cannot be read here. Compact it first, with "
                "rewrite_data_files"
            )
        table = pq.ParquetFile(pa.BufferReader(_content(files.locate(location)))).read(["file_path", "pos"])
        for data_file, rows in zip(
            *table.group_by("file_path").aggregate([("pos", "list")]).select(["file_path", "pos_list"]),
            strict=True,
        ):
            if data_file.as_py() in data_files:
                positions[data_file.as_py()].append(to_numpy(rows.values))
    return {data_file: np.unique(np.concatenate(rows)) for data_file, rows in positions.items()}

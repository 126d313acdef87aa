"""The live files of a Delta table."""

import contextlib
import datetime
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import deltalake
import numpy as np
import pyarrow as pa
from deltalake.exceptions import DeltaError

from flinkml_opt import storage
from flinkml_opt.data.arrow import to_numpy
from flinkml_opt.data.conditions import Condition
from flinkml_opt.data.formats.lakes.snapshot import Column, LiveFile, Snapshot, local_spelling
from flinkml_opt.data.formats.partitions import conditions_on
from flinkml_opt.data.formats.splits import on_threads
from flinkml_opt.errors import InputError, StorageError, UsageError
from flinkml_opt.storage import FileInfo

_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
_DELETION_VECTOR = re.compile(r".*/deletion_vector_[^/]*\.bin")


def snapshot(path: str, conditions: Sequence[Condition]) -> Snapshot:
    with _opened(path) as table:
        if unknown := sorted(set(table.protocol().reader_features or ()) - _READER_FEATURES):
            raise InputError(f"{path}: this Delta table uses {', '.join(unknown)}, which cannot be read here")
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        fields = json.loads(table.schema().to_json())["fields"]
        columns = _columns(fields, pa.schema(table.schema().to_arrow()), mapping)
        actions = pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=False)).read_all()
        partitions = {
            name: _nested(actions, "partition", name) for name in table.metadata().partition_columns
        }
        paths = [_located(path, relative) for relative in actions["path"].to_pylist()]
        deleted = _deleted_rows(table, path, paths)
        version = table.version()
    passes = _may_pass(actions, columns, partitions, conditions)
    sizes, times = actions["size_bytes"].to_pylist(), actions["modification_time"].to_pylist()
    in_order = sorted(range(len(paths)), key=paths.__getitem__)
    files = [
        LiveFile(
            FileInfo(paths[row], sizes[row], times[row] / 1000),
            columns,
            # A slice would take all the values along to the workers.
            {name: pa.concat_arrays([values.slice(row, 1)]) for name, values in partitions.items()},
            deleted.get(paths[row]),
        )
        for row in [row for row in in_order if passes[row]] or in_order[:1]
    ]
    return Snapshot(path, "delta", version, files)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    """A remote log is read from a local copy, so that stores are reached in one way, with one set of keys."""
    try:
        if not storage.is_url(path):
            yield deltalake.DeltaTable(Path(path).as_uri())
            return
        with tempfile.TemporaryDirectory(prefix="flinkml-delta-") as folder:
            _copy(path, _recent_log(path), folder)
            table = deltalake.DeltaTable(folder)
            if _has_deletion_vectors(table):
                vectors = [f.path for f in storage.list_files(path) if _DELETION_VECTOR.fullmatch(f.path)]
                _copy(path, vectors, folder)
            yield table
    except DeltaError as error:
        raise InputError(f"{path} cannot be read as a Delta table: {_first_line(error)}") from error
    except OSError as error:
        raise StorageError(f"cannot read the log of {path}: {_first_line(error)}") from error
    except BaseException as error:  # a panic in Rust is no Exception
        if "Forked process" not in str(error):
            raise
        raise UsageError(
            f"{path}: deltalake cannot run in a fork of a process that has used it. Start processes with "
            'multiprocessing.get_context("spawn")'
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _recent_log(path: str) -> list[str]:
    """The files of the log from its last checkpoint on."""
    log = storage.join(path, "_delta_log")
    pointer, first = storage.join(log, "_last_checkpoint"), 0
    if storage.exists(pointer):
        with contextlib.suppress(ValueError, KeyError):  # it is only a hint
            first = int(json.loads(storage.read_bytes(pointer))["version"])
    names = (file.path[len(log) + 1 :] for file in storage.list_files(log))
    wanted = re.compile(r"(\d{20})\.[^/]*(?:json|parquet)|_sidecars/[\w-][^/]*")
    return [
        f"{log}/{name}" for name in names if (m := wanted.fullmatch(name)) and int(m[1] or first) >= first
    ]


def _copy(root: str, paths: list[str], folder: str) -> None:
    def copy(path: str) -> None:
        target = Path(folder, *(name for name in path[len(root) :].split("/") if name != ".."))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(storage.read_bytes(path))

    on_threads(copy, paths)


def _columns(fields: list[Any], arrow_fields: Any, mapping: str) -> tuple[Column, ...]:
    columns = []
    for field, arrow_field in zip(fields, arrow_fields, strict=True):
        noted, kind = field.get("metadata", {}), field["type"]
        stored_name = noted.get("delta.columnMapping.physicalName") if mapping != "none" else None
        is_struct = isinstance(kind, dict) and kind["type"] == "struct"
        columns.append(
            Column(
                field["name"],
                arrow_field.type,
                noted.get("delta.columnMapping.id") if mapping == "id" else None,
                (stored_name or field["name"],),
                _columns(kind["fields"], arrow_field.type, mapping) if is_struct else (),
            )
        )
    return tuple(columns)


def _located(root: str, uri: str) -> str:
    return (
        local_spelling(unquote(uri)) if re.match(r"/|[\w+.-]+:/", uri) else storage.join(root, unquote(uri))
    )


def _nested(actions: Any, group: str, name: str) -> Any:
    """A field of the add actions, or nulls."""
    if group not in actions.schema.names or actions[group].type.get_field_index(name) < 0:
        return pa.nulls(actions.num_rows)
    return actions[group].combine_chunks().flatten()[actions[group].type.get_field_index(name)]


def _has_deletion_vectors(table: Any) -> bool:
    return "deletionVectors" in (table.protocol().reader_features or ())


def _deleted_rows(table: Any, root: str, paths: list[str]) -> dict[str, np.ndarray]:
    deleted = {}
    prefix = storage.join(local_spelling(unquote(table.table_uri)), "")
    for batch in (
        pa.RecordBatchReader.from_stream(table.deletion_vectors()) if _has_deletion_vectors(table) else ()
    ):
        for uri, stays in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            path = local_spelling(unquote(uri))
            path = storage.join(root, path[len(prefix) :]) if path.startswith(prefix) else path
            deleted[path] = np.flatnonzero(~to_numpy(stays.values))
    for path in deleted.keys() - set(paths):
        raise InputError(f"{root}: a deletion vector is for {path}, which is not among the table's files")
    return deleted


def _may_pass(
    actions: Any, columns: Sequence[Column], partitions: dict[str, Any], conditions: Sequence[Condition]
) -> np.ndarray:
    passes, by_name = np.ones(actions.num_rows, bool), {column.name: column for column in columns}
    for name, condition in conditions_on(list(by_name), conditions):
        if name in partitions:
            passes &= condition.mask(partitions[name])
        elif not pa.types.is_decimal(by_name[name].type):  # whose bounds are rounded
            lows, highs = (
                _nested(actions, end, by_name[name].stored_names[0]).to_pylist() for end in ("min", "max")
            )
            for row, (low, high) in enumerate(zip(lows, highs, strict=True)):
                if isinstance(high, datetime.datetime):  # the log cuts times to milliseconds
                    high = high + datetime.timedelta(milliseconds=1) if high.year < 9999 else None
                is_cut = isinstance(high, str) and len(high) >= 32  # and text to so many characters
                passes[row] &= is_cut or condition.may_hold(low, high)
    return passes

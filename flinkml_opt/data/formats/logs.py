"""Finding the logs of tables whose folders also hold files that are deleted, replaced or not committed."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flinkml_opt import storage
from flinkml_opt.data.formats.splits import on_threads
from flinkml_opt.errors import InputError, StorageError

ICEBERG_METADATA = re.compile(r".*\.metadata\.json(\.gz)?")


@dataclass(frozen=True)
class _Kind:
    table: str
    # The name that --format knows it by, if it can be read.
    format: str | None
    # A file that such a log has. Without one, the folder's name is proof enough.
    proof: re.Pattern[str] = re.compile(".*")
    # The files that the log governs.
    data: re.Pattern[str] = re.compile(".*")


_COLUMNAR = re.compile(r".*\.(parquet|avro|orc)")
_KINDS = {
    "_delta_log": _Kind("a Delta table", "delta", data=_COLUMNAR),
    "metadata": _Kind("an Iceberg table", "iceberg", ICEBERG_METADATA, _COLUMNAR),
    ".hoodie": _Kind("a Hudi table", None),
    "_spark_metadata": _Kind("the output of a Spark stream", None),
    "snapshot": _Kind("a Paimon table", None, re.compile(r".*/snapshot-\d+"), _COLUMNAR),
}


def table_format(folder: str) -> str | None:
    """The format of the table that this is the folder or the metadata file of, if it can be read."""
    if ICEBERG_METADATA.fullmatch(folder):
        return "iceberg"
    logs = _present([storage.join(folder, name) for name, kind in _KINDS.items() if kind.format], folder)
    return _kind_of(logs[0]).format if logs else None


def refuse_logged_files(root: str, paths: Sequence[str]) -> None:
    """Raises InputError if a log, above `root` or below it, governs one of `paths`."""
    folders = _ancestors(paths)
    if not storage.is_url(root):
        folders |= _ancestors([storage.join(os.path.realpath(root), "")])
    logs = sorted(storage.join(folder, name) for folder in folders for name in _KINDS)
    if storage.is_url(root) and any(folder.startswith(storage.join(root, "")) for folder in folders):
        # One listing spares a request for each log that each subfolder might have.
        present = _ancestors(file.path for file in storage.list_files(root))
        logs = [log for log in logs if log in present or not log.startswith(storage.join(root, ""))]
    for log in _present(logs, root):
        kind, table = _kind_of(log), log.rpartition("/")[0]
        is_above = not table.startswith(storage.join(root, ""))
        if any(kind.data.fullmatch(path) and (is_above or path.startswith(f"{table}/")) for path in paths):
            advice = (
                f"Give --input {table}, and choose rows with --where"
                if kind.format
                else "Such a log cannot be read here: export the live rows to Parquet"
            )
            raise InputError(
                f"the input has files of {kind.table}, and only its log {log} tells which are live. {advice}"
            )


def _ancestors(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and not path.endswith(":/") and path not in folders:
            folders.add(path)
    return folders


def _kind_of(log: str) -> _Kind:
    return _KINDS[log.rpartition("/")[2]]


def _present(logs: list[str], root: str) -> list[str]:
    found = on_threads(lambda log: _is_log(log, root), logs)
    return [log for log, is_log in zip(logs, found, strict=True) if is_log]


def _is_log(folder: str, root: str) -> bool:
    if not storage.is_url(folder) and not os.path.isdir(folder):
        return False
    try:
        return any(_kind_of(folder).proof.fullmatch(file.path) for file in storage.list_files(folder))
    except StorageError:
        if folder.startswith(storage.join(root, "")):
            raise
        return False  # the right to read an input often ends at its own folder

"""From what the user names as input to the files to read, and their format."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from flinkml_opt import storage
from flinkml_opt.data.conditions import Condition, parse_conditions
from flinkml_opt.data.formats import leftovers, logs
from flinkml_opt.data.formats.lakes.snapshot import LiveFile, Snapshot
from flinkml_opt.data.formats.partitions import folder_values, passing_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.data.streams import TextFile
from flinkml_opt.errors import InputError, needs_extra
from flinkml_opt.storage import FileInfo
from flinkml_opt.storage.paths import resolver

_LAKES = ("delta", "iceberg")
_FORMAT_OF_EXTENSION = {
    **dict.fromkeys(["csv", "tsv"], "csv"),
    **dict.fromkeys(["libsvm", "svm", "svmlight"], "libsvm"),
    **dict.fromkeys(["parquet", "pq"], "parquet"),
    **dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl"),
    "avro": "avro",
}
_ARCHIVE = re.compile(r"\.(gz|bz2|zstd?|xz|zip)$")
_WILDCARD = re.compile(r"[*?[]")
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*("[^"\n]*"\s*:|\})')
_LIBSVM_LINE = re.compile(rb"\s*([^\s:;\"]+[ \t]+)?[-\w.]+:[^\s:,;]+(\s|$)")
_LONE_NUMBER = re.compile(rb"\s*[-+.\deE]+\s*$")


@dataclass
class Listing:
    """The input at one moment, without the files in which no row can pass `--where`."""

    files: list[FileInfo] = field(default_factory=list)
    format: str = ""
    # The keys of the partition folders below the input.
    partitions: list[str] = field(default_factory=list)
    # What their tables' logs say of those files that have one, by path.
    live_files: dict[str, LiveFile] = field(default_factory=dict)
    # The path, format and version of each such table.
    tables: list[dict[str, Any]] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def remarks(self) -> Remarks:
        report = {"tables": self.tables, "files_passed_over": self.leftovers}
        warnings = [leftovers.describe(self.leftovers)] if self.leftovers else []
        return Remarks({key: value for key, value in report.items() if value}, (*warnings, *self.warnings))


def list_input(patterns: Iterable[str | os.PathLike[str]], options: DataOptions) -> Listing:
    given = list(dict.fromkeys(os.fspath(pattern) for pattern in patterns))
    if not given:
        raise InputError("no input was given")
    listing, conditions = Listing(), parse_conditions(options.where)
    named, plain = [], []
    for pattern in given:
        if (snapshot := _snapshot(storage.absolute(pattern), options, conditions)) is not None:
            listing.tables.append(snapshot.describe())
            listing.files += [
                live.file for live in snapshot.files if live.file.path not in listing.live_files
            ]
            listing.live_files |= {live.file.path: live for live in snapshot.files}
            continue
        files = storage.list_inputs([pattern])
        if [file.path for file in files] == [storage.absolute(pattern)]:
            named.append(files[0].path)
        else:
            files = _data_files(storage.absolute(pattern), files, listing)
        plain += files
    if len(given) > 1 and named:  # one file alone is wanted for itself, but several may be a glob's matches
        for folder, paths in _by_folder(named).items():
            logs.refuse_logged_files(folder, paths)
    if len(given) > 1:
        resolved, first_of = resolver(), dict[str, FileInfo]()
        plain = [file for file in plain if first_of.setdefault(resolved(file.path), file) is file]
    listing.leftovers = [path for path in dict.fromkeys(listing.leftovers) if path not in named]
    if not (files := [file for file in plain if file.size]) and not listing.files:
        passed_over = f". {leftovers.describe(listing.leftovers)}" if listing.leftovers else ""
        raise InputError(f"{plain[0].path if plain else given[0]}: the input is empty{passed_over}")
    # If none passes, one is read all the same, for its columns.
    listing.files += passing_files(files, listing.partitions, conditions) or files[:1]
    listing.warnings += _twins(listing.files)
    listing.format = "parquet" if listing.tables else options.format or _format(listing.files)
    return listing


def _snapshot(path: str, options: DataOptions, conditions: Sequence[Condition]) -> Snapshot | None:
    path = path.rstrip("/")
    is_data_file = _extension(path) in _FORMAT_OF_EXTENSION and not logs.ICEBERG_METADATA.fullmatch(path)
    format = options.format
    if format not in _LAKES and not (is_data_file and storage.stat(path)):
        format = logs.table_format(path)
    if format == "delta":
        with needs_extra("delta"):
            from flinkml_opt.data.formats.lakes import delta
        return delta.snapshot(path, conditions)
    if format == "iceberg":
        with needs_extra("iceberg"):
            from flinkml_opt.data.formats.lakes import iceberg
        return iceberg.snapshot(path, conditions)
    return None


def _data_files(pattern: str, files: list[FileInfo], listing: Listing) -> list[FileInfo]:
    """Those of a folder's or a glob's files that are data. What else they show is added to `listing`."""
    root = pattern.rstrip("/")
    if not files[0].path.startswith(f"{root}/"):
        root = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    below = {file.path[len(root) + 1 :]: file for file in files}
    below = {path: file for path, file in below.items() if not leftovers.is_of_a_run(path)}
    passed_over = {path for path in below if leftovers.is_leftover(path, pattern[len(root) + 1 :], below)}
    listing.leftovers += [file.path for path, file in below.items() if path in passed_over and file.size]
    below = {path: file for path, file in below.items() if path not in passed_over}
    logs.refuse_logged_files(root, [file.path for file in below.values()])
    folders = dict.fromkeys(path.rpartition("/")[0] for path, file in below.items() if file.size)
    keys = (key for folder in folders for key in folder_values(f"{folder}/"))
    listing.partitions = list(dict.fromkeys([*listing.partitions, *keys]))
    return list(below.values())


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    folders: dict[str, list[str]] = {}
    for path in paths:
        folders.setdefault(path.rpartition("/")[0], []).append(path)
    return folders


def _twins(files: Sequence[FileInfo]) -> list[str]:
    paths = {file.path for file in files}
    twins = sorted(path for path in paths if _ARCHIVE.search(path) and _ARCHIVE.sub("", path) in paths)
    return [
        f"Both {path} and {_ARCHIVE.sub('', path)} are read. If one is a copy, its rows count twice."
        for path in twins[:1]
    ]


def _extension(path: str) -> str:
    return _ARCHIVE.sub("", path.lower()).rpartition(".")[2]


def _format(files: Sequence[FileInfo]) -> str:
    named: dict[str, str] = {}
    for file in files:
        if format := _FORMAT_OF_EXTENSION.get(_extension(file.path)):
            named.setdefault(format, file.path)
    if len(named) > 1:
        raise InputError(f"the input mixes formats: {' and '.join(named.values())}. Narrow it with a glob")
    return next(iter(named), None) or next(filter(None, map(_format_of_content, files)), "libsvm")


def _format_of_content(file: FileInfo) -> str | None:
    head = TextFile.listed(file).head(1 << 16)
    if head.startswith((b"PAR1", b"Obj\x01")):
        return "parquet" if head.startswith(b"PAR1") else "avro"
    if head.startswith((b"ARROW1", b"SQLite format 3")) or (head.startswith(b"ORC") and b"\0" in head):
        raise InputError(
            f"{file.path} is an Arrow, ORC or SQLite file, which cannot be read. Save it as Parquet"
        )
    # UTF-16 is ASCII with zeros between.
    head = head.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"")
    if _JSON_START.match(head):
        return "jsonl"
    lines = [line.partition(b"#")[0] for line in head.splitlines()]
    telling = [line for line in lines if line.strip() and not _LONE_NUMBER.match(line)][:20]
    if not telling:
        return None
    return "libsvm" if 2 * sum(bool(_LIBSVM_LINE.match(line)) for line in telling) >= len(telling) else "csv"

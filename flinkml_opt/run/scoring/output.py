"""The files that `predict` writes. Workers write parts, which are published once all are there."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa

from flinkml_opt import storage
from flinkml_opt.errors import FlinkMLError, InputError, StorageError, UsageError
from flinkml_opt.model.export.spreadsheet import write_csv
from flinkml_opt.serialization import storable

_FORMAT_OF_EXTENSION = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet"}
# Both list shards, which is how we know our own: other programs name their files as we do.
# The second exists while shards move into a folder that cannot be replaced in one step.
_SUCCESS, _MOVING = "_SUCCESS", "_MOVING"
_SHARD = re.compile(r"part-\d{5,}\.(csv|parquet)")
# A killed upload may leave a temporary file, and an object store may list the folder itself.
_LEFTOVER = re.compile(r"\.flinkml-opt-\w+\.tmp|")
_COPY_BYTES = 4 << 20


@storable("output-part")
@dataclass(frozen=True)
class WrittenFile:
    path: str
    # The number of cells that were escaped.
    escaped: int
    # The serialised Arrow schema of the kept columns, whose types can differ between files and in JSON.
    kept: bytes


@dataclass(frozen=True)
class Output:
    """A file or, with `shards`, a folder of them. Its extension gives the format."""

    path: str
    shards: bool = False
    # Write CSV cells as they are, even those that a spreadsheet would take for formulas.
    verbatim: bool = False
    # A hidden folder beside the output, from which shards take their places by a rename.
    staging: str = field(init=False)

    def __post_init__(self) -> None:
        path = storage.absolute(self.path).rstrip("/" * self.shards)
        parent = (path if storage.is_url(path) else os.path.realpath(path)).rpartition("/")[0]
        object.__setattr__(self, "path", path)
        object.__setattr__(self, "staging", storage.join(parent, f".flinkml-opt-{secrets.token_hex(8)}.tmp"))
        if os.path.splitext(path)[1].lower() not in _FORMAT_OF_EXTENSION:
            raise UsageError(f"--output is {path}, and must end in .csv or .parquet")
        if self.verbatim and self.format != "csv":
            raise UsageError("--verbatim has no effect: Parquet values are always written as they are")

    @property
    def format(self) -> str:
        return _FORMAT_OF_EXTENSION[os.path.splitext(self.path)[1].lower()]

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Surrounds the job and `publish`. It fails at once if publishing would."""
        if not self.shards:
            storage.check_writable(self.path)
            yield
            return
        self._old_files()
        try:
            storage.check_writable(storage.join(self.staging, _SUCCESS))  # which makes the folder
            yield
        finally:
            with contextlib.suppress(FlinkMLError):  # it must not hide how the run ended
                storage.remove(self.staging)

    def write_part(self, table: Any, kept: int, name: str, work_folder: str) -> WrittenFile:
        """On a worker. The first `kept` columns of `table` are the input's.

        A bundle that runs again writes the same parts under the same names, each in one step.
        """
        # A worker on another machine cannot write to the driver's disk.
        staged = self.shards and (storage.is_url(self.staging) or os.access(self.staging, os.W_OK))
        path = storage.join(self.staging if staged else work_folder, f"part-{name}")
        types = table.select(range(kept)).schema.serialize().to_pybytes()
        with storage.atomic_write(path, private=not staged, durable=staged) as stream:
            if self.format == "csv":
                return WrittenFile(
                    path, write_csv(table, stream, header=self.shards, verbatim=self.verbatim), types
                )
            # Parquet files cannot be joined without decoding them, so they are encoded only once joined.
            with (_parquet_writer if self.shards else pa.ipc.new_stream)(stream, table.schema) as writer:
                writer.write_table(table)
        return WrittenFile(path, 0, types)

    def publish(self, parts: Sequence[WrittenFile], columns: list[str]) -> int:
        """Make the output of the parts, in this order. Returns the number of names that were escaped."""
        if self.shards:
            self._publish_shards(parts)
            return 0
        with storage.atomic_write(self.path) as stream:
            if self.format == "parquet":
                _join_as_parquet(parts, stream)
                return 0
            header = pa.Table.from_arrays([pa.nulls(0)] * len(columns), columns)
            escaped = write_csv(header, stream, verbatim=self.verbatim)
            _concatenate([part.path for part in parts], stream)
            return escaped

    def _publish_shards(self, parts: Sequence[WrittenFile]) -> None:
        common = _common_types(parts) if self.format == "parquet" else None
        digits, staged = max(5, len(str(len(parts)))), [self._staged(part, common) for part in parts]
        names = [f"part-{number:0{digits}}.{self.format}" for number in range(len(parts))]
        old = self._old_files()
        if storage.is_url(self.path):
            self._move_in(staged, names, old)
            return
        new = storage.join(self.staging, "new")
        storage.move(staged, [storage.join(new, name) for name in names])
        _write_names(storage.join(new, _SUCCESS), names)
        try:
            _swap_folder(new, os.path.realpath(self.path), f"{self.staging}.old")
        except OSError as error:
            raise StorageError(f"cannot write {self.path}: {error}") from error

    def _staged(self, part: WrittenFile, common: Any) -> str:
        """The shard's path in `staging`. Only one that is elsewhere, or has other types, is read here."""
        path = storage.join(self.staging, part.path.rpartition("/")[2])
        if common is not None and _schema(part.kept) != common:
            from pyarrow import parquet

            table = _with_types(
                parquet.ParquetFile(pa.BufferReader(storage.read_bytes(part.path))).read(), common
            )
            with storage.atomic_write(path) as stream, _parquet_writer(stream, table.schema) as writer:
                writer.write_table(table)
        elif path != part.path:
            with storage.atomic_write(path) as stream:
                _concatenate([part.path], stream)
        return path

    def _move_in(self, parts: list[str], names: list[str], old: list[str]) -> None:
        """An object store cannot rename a folder, so there _SUCCESS alone says that the shards are whole."""
        success, moving = (storage.join(self.path, name) for name in (_SUCCESS, _MOVING))
        _write_names(moving, sorted({*names, *filter(_SHARD.fullmatch, old)}))
        storage.remove(success)
        storage.move(parts, [storage.join(self.path, name) for name in names])
        stale = set(old) - {*names, _SUCCESS, _MOVING, ""}
        storage.remove(*(storage.join(self.path, name) for name in stale))
        _write_names(success, names)
        storage.remove(moving)

    def _old_files(self) -> list[str]:
        """The names in the output's folder. Raises UsageError unless we wrote them all."""
        if os.path.isfile(self.path):
            raise UsageError(f"cannot write shards into {self.path}: it is a file")
        names = {file.path.removeprefix(f"{self.path}/") for file in storage.list_files(self.path)}
        if os.path.isdir(self.path):  # a listing of files leaves out empty folders, and links to folders
            names.update(os.listdir(self.path))
        ours: set[str] = set()
        for listing in names & {_SUCCESS, _MOVING}:
            listed = storage.read_bytes(storage.join(self.path, listing)).decode(errors="replace").split()
            if listed and all(map(_SHARD.fullmatch, listed)):
                ours.update(listed, [listing])
        if foreign := [name for name in names - ours if not _LEFTOVER.fullmatch(name)]:
            raise UsageError(
                f"cannot replace {self.path}: it holds {max(foreign)}, which is not among the shards that "
                f"predict lists in {_SUCCESS}. Choose another --output, or empty the folder"
            )
        return sorted(names)


def _write_names(path: str, names: Sequence[str]) -> None:
    with storage.atomic_write(path) as stream:
        stream.write("".join(f"{name}\n" for name in names).encode())


def _swap_folder(new: str, target: str, old: str) -> None:
    try:
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(target, new)
            os.rename(target, old)
        os.rename(new, target)
    finally:
        if os.path.exists(old) and not os.path.exists(target):
            os.rename(old, target)
        storage.remove(old)


def _concatenate(parts: Sequence[str], stream: IO[bytes]) -> None:
    for part in parts:
        with storage.open_read(part) as source:
            shutil.copyfileobj(source, stream, _COPY_BYTES)


def _join_as_parquet(parts: Sequence[WrittenFile], stream: IO[bytes]) -> None:
    common, writer = _common_types(parts), None
    with contextlib.ExitStack() as writing:
        for part in parts:
            table = _with_types(pa.ipc.open_stream(storage.read_bytes(part.path)).read_all(), common)
            writer = writer or writing.enter_context(_parquet_writer(stream, table.schema))
            writer.write_table(table)


def _schema(serialised: bytes) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(serialised))


def _common_types(parts: Sequence[WrittenFile]) -> Any:
    """For each kept column, a type that holds its values in all the parts: text, if no other does."""
    fields = []
    for versions in zip(*map(_schema, dict.fromkeys(part.kept for part in parts)), strict=True):
        try:
            fields += pa.unify_schemas([pa.schema([v]) for v in versions], promote_options="permissive")
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            fields.append(pa.field(versions[0].name, pa.string()))
    return pa.schema(fields)


def _with_types(table: Any, kept: Any) -> Any:
    for position, column in enumerate(kept):
        try:
            table = table.set_column(position, column, table[position].cast(column.type))
        except pa.ArrowException as error:
            raise InputError(
                f"the column {column.name!r} in --keep has types that Parquet cannot hold together: {error}"
            ) from error
    return table


def _parquet_writer(stream: IO[bytes], schema: Any) -> Any:
    from pyarrow import parquet

    # Scores hardly repeat, and trying a dictionary on them would take most of the time.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return parquet.ParquetWriter(stream, schema, use_dictionary=repeating)

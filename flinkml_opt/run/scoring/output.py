"""The files that `predict` writes. Workers write parts, which are published once all are there."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
from apache_beam.io.filesystems import FileSystems

from flinkml_opt import storage
from flinkml_opt.errors import InputError, StorageError, UsageError
from flinkml_opt.model.export.spreadsheet import write_csv

_FORMAT_OF_EXTENSION = {".csv": "csv", ".parquet": "parquet", ".pq": "parquet"}
_SUCCESS = "_SUCCESS"
# A killed upload may leave a temporary file, and an object store may list the folder itself.
_OUR_FILE = re.compile(rf"part-\d+\.(csv|parquet)|{_SUCCESS}|\.flinkml-opt-\w+\.tmp|")
_COPY_BYTES = 4 << 20


@dataclass(frozen=True)
class Output:
    """A file or, with `shards`, a folder of them. Its extension gives the format."""

    path: str
    shards: bool = False
    # Write CSV cells as they are, even those that a spreadsheet would take for formulas.
    verbatim: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", storage.absolute(self.path).rstrip("/" * self.shards))
        if os.path.splitext(self.path)[1].lower() not in _FORMAT_OF_EXTENSION:
            raise UsageError(f"--output is {self.path}, and must end in .csv or .parquet")
        if self.verbatim and self.format != "csv":
            raise UsageError("--verbatim has no effect: Parquet values are always written as they are")

    @property
    def format(self) -> str:
        return _FORMAT_OF_EXTENSION[os.path.splitext(self.path)[1].lower()]

    def check(self) -> None:
        """Fail now if publishing would."""
        if self.shards:
            self._old_shards()
        storage.check_writable(self._sibling() if self.shards else self.path)

    def write_part(self, table: Any, stream: IO[bytes]) -> int:
        """Returns the number of cells that were escaped."""
        if self.format == "csv":
            return write_csv(table, stream, header=self.shards, verbatim=self.verbatim)
        if self.shards:
            with _parquet_writer(stream, table.schema) as writer:
                writer.write_table(table)
        else:  # Parquet files cannot be joined without decoding them, so they are encoded only once joined
            with pa.ipc.new_stream(stream, table.schema) as writer:
                writer.write_table(table)
        return 0

    def publish(self, parts: Sequence[str], columns: list[str]) -> int:
        """Make the output of the parts, one at a time. Returns the number of names that were escaped."""
        if self.shards:
            self._publish_shards(parts)
            return 0
        with storage.atomic_write(self.path) as stream:
            if self.format == "parquet":
                _join_as_parquet(parts, stream)
                return 0
            header = pa.Table.from_arrays([pa.nulls(0)] * len(columns), columns)
            escaped = write_csv(header, stream, verbatim=self.verbatim)
            _concatenate(parts, stream)
            return escaped

    def _publish_shards(self, parts: Sequence[str]) -> None:
        digits, new = max(5, len(str(len(parts)))), self._sibling()
        names = [f"part-{number:0{digits}}.{self.format}" for number in range(len(parts))]
        try:
            for name, part in zip(names, parts, strict=True):
                with storage.atomic_write(storage.join(new, name)) as stream:
                    _concatenate([part], stream)
            with storage.atomic_write(storage.join(new, _SUCCESS)) as stream:
                stream.write("".join(f"{name}\n" for name in names).encode())
            old_files = self._old_shards()
            if storage.is_url(self.path):
                self._move_files(new, names, old_files)
            else:
                self._swap_folder(new)
        except OSError as error:
            raise StorageError(f"cannot write {self.path}: {error}") from error
        finally:
            storage.remove(new)

    def _swap_folder(self, new: str) -> None:
        target, old = os.path.realpath(self.path), self._sibling()
        try:
            with contextlib.suppress(FileNotFoundError):
                os.rename(target, old)
            os.rename(new, target)
        finally:
            if os.path.exists(old) and not os.path.exists(target):
                os.rename(old, target)
            storage.remove(old)

    def _move_files(self, new: str, names: list[str], old_files: list[str]) -> None:
        """An object store cannot rename a folder, so there _SUCCESS alone says that the shards are whole."""
        storage.remove(storage.join(self.path, _SUCCESS), *old_files)
        for group in (names, [_SUCCESS]):
            FileSystems.rename(
                *([storage.join(folder, name) for name in group] for folder in (new, self.path))
            )

    def _old_shards(self) -> list[str]:
        if os.path.isfile(self.path):
            raise UsageError(f"cannot write shards into {self.path}: it is a file")
        paths = [file.path for file in storage.list_files(self.path)]
        for path in paths:
            if not _OUR_FILE.fullmatch(path.removeprefix(f"{self.path}/")):
                raise UsageError(f"cannot replace {self.path}: it holds {path}, which predict did not write")
        return paths

    def _sibling(self) -> str:
        path = self.path if storage.is_url(self.path) else os.path.realpath(self.path)
        return storage.join(path.rpartition("/")[0], f".flinkml-opt-{secrets.token_hex(8)}.tmp")


def _concatenate(parts: Sequence[str], stream: IO[bytes]) -> None:
    for part in parts:
        with storage.open_read(part) as source:
            shutil.copyfileobj(source, stream, _COPY_BYTES)


def _join_as_parquet(parts: Sequence[str], stream: IO[bytes]) -> None:
    schemas = []
    for part in parts:
        with storage.open_read(part) as source:
            schemas.append(pa.ipc.open_stream(source).schema)
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        with _parquet_writer(stream, schema) as writer:
            for part in parts:
                table = pa.ipc.open_stream(storage.read_bytes(part)).read_all()
                writer.write_table(table.cast(schema))
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise InputError(
            f"a column in --keep has types that one Parquet file cannot hold: {error}"
        ) from error


def _parquet_writer(stream: IO[bytes], schema: Any) -> Any:
    from pyarrow import parquet

    # Scores hardly repeat, and trying a dictionary on them would take most of the time.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return parquet.ParquetWriter(stream, schema, use_dictionary=repeating)

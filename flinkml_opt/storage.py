"""Paths to streams, listing and atomic replacement: local files directly, URLs through Beam."""

import contextlib
import fnmatch
import functools
import glob
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from flinkml_opt.errors import FlinkMLError, InputError, StorageError, UsageError, needs_extra

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True, order=True)
class FileInfo:
    path: str
    size: int
    modified: float


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def absolute(path: str | os.PathLike[str]) -> str:
    """A spelling of `path` that means the same in a worker with another current folder."""
    text = os.fspath(path).removeprefix("file://")
    return text if is_url(text) else os.path.abspath(os.path.expanduser(text))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names])


def list_inputs(patterns: Iterable[str | os.PathLike[str]]) -> list[FileInfo]:
    """The files of each file, folder or glob in turn, in name order, each once.

    Inside a folder or a glob's matches, names that start with `_` or `.` are passed over.
    """
    found: dict[str, FileInfo] = {}
    resolved = _resolver()
    for pattern in patterns:
        with _reporting("read", os.fspath(pattern), InputError):
            path = absolute(pattern)
            files = sorted(_match_url(path) if is_url(path) else _match_local(path))
        if not files:
            raise InputError(f"{os.fspath(pattern)}: no file matches this input")
        for file in files:
            found.setdefault(resolved(file.path), file)
    return list(found.values())


def list_files(folder: str) -> list[FileInfo]:
    """Every file under `folder`, at any depth. A missing folder has none."""
    with _reporting("list", folder):
        if is_url(folder):
            return sorted(_list_url(join(folder, "")))
        files = []
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # another run may be tidying up
                    files.append(_local_info(os.path.join(parent, name)))
        return sorted(files)


def exists(path: str) -> bool:
    with _reporting("look for", path):
        return bool(_beam(path).exists(path)) if is_url(path) else os.path.exists(path)


def open_read(path: str) -> IO[bytes]:
    """A seekable stream of the bytes as they are stored, never decompressed."""
    with _reporting("read", path, InputError):
        if is_url(path):
            return cast(IO[bytes], _beam(path).open(path, compression_type="uncompressed"))
        return open(path, "rb")


def read_bytes(path: str) -> bytes:
    with _reporting("read", path), open_read(path) as stream:
        return stream.read()


@contextlib.contextmanager
def atomic_write(path: str, *, private: bool = False, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a stream whose content takes the place of `path` once it is whole, or not at all.

    `private` files are for their owner alone. `durable` ones are on the disk before they appear.
    """
    with _reporting("write", path):
        yield from _write_url(path) if is_url(path) else _write_local(path, private, durable)


def check_writable(path: str) -> None:
    """Fail now if `path` could not be written later. What is there stays as it is."""
    if path.endswith("/") or os.path.isdir(path):
        raise UsageError(f"cannot write {path}: it is a folder, and a file name is needed")
    probe = _temporary_name(path if is_url(path) else os.path.realpath(path))
    try:
        with atomic_write(probe, durable=False) as stream:
            stream.write(b"\n")
    except StorageError as error:
        raise UsageError(f"cannot write {path}: {_cause(error.__cause__ or error)}") from error
    remove(probe)


def refuse_to_replace(output: str, inputs: Iterable[str]) -> None:
    """Raises UsageError if writing the file or folder `output` would remove one of `inputs`."""
    resolved = _resolver()
    replaced = join(resolved(output), "")
    for path in inputs:
        if join(resolved(path), "").startswith(replaced):
            raise UsageError(f"writing {output} would replace {path}, which this run reads")


def make_private_folder(path: str, *, parents: bool = True) -> None:
    if not is_url(path):
        with _reporting("create", path):
            Path(path).mkdir(mode=0o700, parents=parents, exist_ok=True)


def remove(*paths: str) -> None:
    """Remove files, and folders with all they hold. What is missing is no error."""
    for path in paths:
        with _reporting("remove", path):
            if is_url(path):
                doomed = [f.path for f in _list_url(path) if f"{f.path}/".startswith(join(path, ""))]
                if doomed:
                    _beam(path).delete(doomed)
            elif os.path.isdir(path):
                shutil.rmtree(path, ignore_errors=True)
            else:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(path)


def _resolver() -> Callable[[str], str]:
    """A function from paths to their spellings without links, which follows each folder once."""
    real_folder = functools.cache(os.path.realpath)

    def resolved(path: str) -> str:
        if is_url(path):
            return path
        folder, name = os.path.split(path := absolute(path))
        return os.path.realpath(path) if os.path.islink(path) else join(real_folder(folder), name)

    return resolved


def _write_local(path: str, private: bool, durable: bool) -> Iterator[IO[bytes]]:
    target = os.path.realpath(path)  # through a link, not over it
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError("it is not a regular file")
    if not private:  # a private file's folder is gone only if its run is, and must not come back
        os.makedirs(os.path.dirname(target), exist_ok=True)
    temporary = _temporary_name(target)
    mode = 0o600 if private else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)


def _write_url(path: str) -> Iterator[IO[bytes]]:
    # Beam's streams publish what they hold when closed or collected, even after an error. So the
    # upload starts only when the content is whole, and goes to another name first.
    file_systems, temporary = _beam(path), _temporary_name(path)
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        try:
            with file_systems.create(temporary, compression_type="uncompressed") as stream:
                shutil.copyfileobj(spool, stream)
                if not spool.tell() and path.startswith("s3://"):
                    # S3 refuses an upload with no parts, and Beam has no public way to send an empty one.
                    stream.raw._uploader._write_to_s3(b"")
            file_systems.rename([temporary], [path])
        except BaseException:
            with contextlib.suppress(Exception):
                file_systems.delete([temporary])
            raise


def _temporary_name(path: str) -> str:
    return join(path.rpartition("/")[0], f".flinkml-opt-{secrets.token_hex(8)}.tmp")


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _local_info(path: str) -> FileInfo:
    status = os.stat(path)
    return FileInfo(path, status.st_size, status.st_mtime)


def _match_local(pattern: str) -> Iterator[FileInfo]:
    if os.path.exists(pattern):
        roots = [pattern]
    else:
        spelled = pattern.split("/")
        roots = [
            match
            for match in glob.glob(pattern, recursive=True)
            if not any(_is_hidden(name) and not _asked_for(name, spelled) for name in match.split("/"))
        ]
    for root in roots:
        if os.path.isfile(root):
            yield _local_info(root)
        elif not os.path.isdir(root):
            raise OSError("it is not a regular file or a folder, and workers must be able to seek in it")
        for parent, folders, names in os.walk(root, onerror=_raise_unless_file, followlinks=True):
            folders[:] = [name for name in folders if not _is_hidden(name)]
            yield from (_local_info(os.path.join(parent, name)) for name in names if not _is_hidden(name))


def _raise_unless_file(error: OSError) -> None:
    # A folder that cannot be listed must not pass for an empty one.
    if not isinstance(error, NotADirectoryError):
        raise error


def _asked_for(name: str, spelled: list[str]) -> bool:
    return any(_is_hidden(part) and fnmatch.fnmatchcase(name, part) for part in spelled)


def _match_url(pattern: str) -> Iterator[FileInfo]:
    spelled = pattern.rstrip("/").split("/")
    for file in _list_url(_WILDCARD.split(pattern)[0]):
        if not file.path.endswith("/") and _leads_to(spelled, file.path.split("/")):
            yield file


def _leads_to(spelled: list[str], names: list[str]) -> bool:
    """Whether a glob's parts match the first `names`, and nothing past them is hidden."""
    if not spelled or not names:
        return not spelled and not any(map(_is_hidden, names))
    if spelled[0] == "**":
        return _leads_to(spelled[1:], names) or (not _is_hidden(names[0]) and _leads_to(spelled, names[1:]))
    visible = _is_hidden(spelled[0]) or not _is_hidden(names[0])
    return visible and fnmatch.fnmatchcase(names[0], spelled[0]) and _leads_to(spelled[1:], names[1:])


def _list_url(prefix: str) -> list[FileInfo]:
    (match,) = _beam(prefix).match([prefix + "**"])
    return [FileInfo(m.path, m.size_in_bytes, m.last_updated_in_seconds) for m in match.metadata_list]


def _beam(url: str) -> Any:
    from apache_beam.io.filesystems import FileSystems

    if url.startswith("s3://"):
        with needs_extra("s3"):
            import boto3  # noqa: F401
    try:
        FileSystems.get_filesystem(url)
    except ValueError as error:
        raise UsageError(f"{url}: {error}") from error
    return FileSystems


def _cause(error: BaseException) -> str:
    details = getattr(error, "exception_details", None)  # where Beam keeps the real error
    if isinstance(details, dict) and details:
        return _cause(next(iter(details.values())))
    return str(getattr(error, "strerror", None) or error)


@contextlib.contextmanager
def _reporting(verb: str, path: str, kind: type[FlinkMLError] = StorageError) -> Iterator[None]:
    try:
        yield
    except FlinkMLError:
        raise
    except Exception as error:
        # The clients behind Beam's file systems raise errors of their own, which are no OSErrors.
        if not isinstance(error, OSError) and not is_url(path):
            raise
        raise kind(f"cannot {verb} {path}: {_cause(error)}") from error

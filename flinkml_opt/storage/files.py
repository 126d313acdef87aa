"""The operations on files, and the errors that users see when they fail."""

import contextlib
import importlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Protocol, TypeVar

from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.storage.base import FileInfo, FileSystem, reporting
from flinkml_opt.storage.local import LocalFiles
from flinkml_opt.storage.paths import absolute, is_url, resolver, temporary_name
from flinkml_opt.storage.remote import RemoteFiles
from flinkml_opt.storage.settings import current_settings
from flinkml_opt.storage.stores.base import REQUESTS_AT_ONCE

_STORE_OF_SCHEME = {"s3": "s3", "gs": "gcs", "azfs": "azure", "hdfs": "hdfs"}
# Reading a larger file takes much longer than asking for it.
_LARGEST_FETCHED_AHEAD = 8 << 20
_MOST_BYTES_AHEAD = 32 << 20
_MOST_STORES_KEPT = 16

_LOCAL = LocalFiles()
_remote: dict[tuple[int, str, str], RemoteFiles] = {}


class _File(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def size(self) -> int: ...


_Item = TypeVar("_Item", bound=_File)


def list_inputs(patterns: Iterable[str | os.PathLike[str]]) -> list[FileInfo]:
    """The files of each file, folder or glob in turn, in name order, each once.

    Inside a folder or a glob's matches, names that start with `_` or `.` are passed over, but for
    partitions such as `_region=EU/`.
    """
    found: dict[str, FileInfo] = {}
    resolved = resolver()
    for pattern in patterns:
        with reporting("read", os.fspath(pattern), InputError):
            path = absolute(pattern)
            files = sorted(_system_of(path).match(path))
        if not files:
            raise InputError(f"{os.fspath(pattern)}: no file matches this input")
        for file in files:
            found.setdefault(resolved(file.path), file)
    return list(found.values())


def list_files(folder: str) -> list[FileInfo]:
    """Every file under `folder`, at any depth. A missing folder has none."""
    with reporting("list", folder):
        return sorted(_system_of(folder).walk(folder))


def stat(path: str) -> FileInfo | None:
    """A file as it is now, or None. A store may give its time in whole seconds here, unlike in a listing."""
    with reporting("look for", path), contextlib.suppress(FileNotFoundError, IsADirectoryError):
        return _system_of(path).info(path)
    return None


def exists(path: str) -> bool:
    """Whether there is such a file, or a local folder."""
    with reporting("look for", path):
        return _system_of(path).exists(path)


def open_read(path: str, size: int | None = None) -> IO[bytes]:
    """A seekable stream of an input's bytes as they are stored, never decompressed.

    Give the `size` that the file was listed with, if it was: that spares a store a request, and reading
    from it fails if the size is another by now.
    """
    with reporting("read", path, InputError):
        return _system_of(path).open(path, size)


def read_bytes(path: str) -> bytes:
    """A file that this package wrote, in one request. If it is missing, that too is a StorageError."""
    with reporting("read", path):
        return _system_of(path).read(path)


def fetch_ahead(items: Iterable[_Item], whole: Callable[[_Item], bool] = lambda _: True) -> Iterator[_Item]:
    """Yield each of `items`, while the small remote files among the next are fetched on threads.

    Until the next item is asked for, `open_read` finds this one's file in memory. `whole` tells the items
    that stand for all of their file.
    """
    waiting: deque[tuple[_Item, Future[bytes] | None]] = deque()

    def hand_over() -> Iterator[_Item]:
        item, fetch = waiting.popleft()
        # The reader asks again for a file that is gone, and reports that in its own words.
        if fetch is None or isinstance(fetch.exception(), FileNotFoundError):
            yield item
            return
        with reporting("read", item.path):
            content = fetch.result()
        with _remote_system(item.path).holding(item.path, content):
            yield item

    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "fetch")
    try:
        for item in items:
            wanted = is_url(item.path) and item.size <= _LARGEST_FETCHED_AHEAD and whole(item)
            waiting.append((item, pool.submit(_system_of(item.path).read, item.path) if wanted else None))
            while waiting and (
                waiting[0][1] is None
                or len(waiting) > 2 * REQUESTS_AT_ONCE
                or sum(ahead.size for ahead, fetch in waiting if fetch) > _MOST_BYTES_AHEAD
            ):
                yield from hand_over()
        while waiting:
            yield from hand_over()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def atomic_write(path: str, *, private: bool = False, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a stream whose content takes the place of `path` once it is whole, or not at all.

    `private` files are for their owner alone, and their folder must have been made. `durable` ones are on
    the disk before they appear.
    """
    with reporting("write", path), _system_of(path).write(path, private=private, durable=durable) as stream:
        yield stream


def check_writable(path: str) -> None:
    """Fail now if `path` could not be written later. What is there stays as it is."""
    system = _system_of(path)
    with reporting("write", path, UsageError):
        if path.endswith("/") or system.is_folder(path):
            raise UsageError(f"cannot write {path}: it is a folder, and a file name is needed")
        probe = temporary_name(path if is_url(path) else os.path.realpath(path))
        with system.write(probe, private=False, durable=False) as stream:
            stream.write(b"\n")
        system.remove(probe)


def move(sources: Sequence[str], targets: Sequence[str]) -> None:
    """Move files within one file system, many at once and in no order.

    Each target is replaced whole or not at all. An object store copies the bytes, but on its own side.
    """
    if sources:
        with reporting("move files to", targets[0].rpartition("/")[0]):
            _system_of(sources[0]).move(list(zip(sources, targets, strict=True)))


def make_private_folder(path: str, *, parents: bool = True) -> None:
    with reporting("create", path):
        _system_of(path).make_private_folder(path, parents=parents)


def remove(*paths: str) -> None:
    """Remove files, and folders with all they hold, in this order. What is missing is no error."""
    for path in paths:
        with reporting("remove", path):
            _system_of(path).remove(path)


def _system_of(path: str) -> FileSystem:
    return _remote_system(path) if is_url(path) else _LOCAL


def _remote_system(url: str) -> RemoteFiles:
    """One client for each store and its settings. A forked child makes its own, with their locks free."""
    settings, scheme = current_settings().values, url.partition("://")[0]
    module = importlib.import_module(f"{__package__}.stores.{_STORE_OF_SCHEME.get(scheme, 'beam')}")
    environment = [os.environ.get(name) for name in module.ENVIRONMENT]
    key = os.getpid(), scheme, repr((sorted(settings.items()), environment))
    if not (system := _remote.get(key)):
        if len(_remote) >= _MOST_STORES_KEPT:
            _remote.clear()
        system = _remote.setdefault(key, RemoteFiles(module.connect(scheme, settings)))
    return system

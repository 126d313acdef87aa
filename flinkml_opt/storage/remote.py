"""A file system made of a store's requests: as few as will do, side by side, and tried again for a while."""

import contextlib
import errno
import functools
import io
import logging
import random
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeVar

from flinkml_opt.errors import FlinkMLError, InputError
from flinkml_opt.storage.base import FileInfo, FileSystem, reporting
from flinkml_opt.storage.paths import glob_leads_to, join
from flinkml_opt.storage.stores.base import REQUESTS_AT_ONCE, TIMEOUT_SECONDS, Range, Store

# A store that is down ends the run within half a minute. What was done is in the checkpoint.
PATIENCE_SECONDS = 20.0
_QUIET_SECONDS = 2.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# A stream asks for at least the first of these, and for twice as much each time that it reads straight on.
_LEAST_RANGE, _MOST_READ_AHEAD = 256 << 10, 4 << 20
_WILDCARD = re.compile(r"[*?[]")

_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)


class RemoteFiles(FileSystem):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[str, bytes] = {}
        # When the requests began to fail, if the last one did.
        self._failing_since: float | None = None
        self._last_failure = 0.0
        self._warned = False

    def info(self, path: str) -> FileInfo:
        return self._ask(self._store.info, path)

    def exists(self, path: str) -> bool:
        try:
            self.info(path)
        except (FileNotFoundError, IsADirectoryError):
            return False
        return True

    def is_folder(self, path: str) -> bool:
        return self._ask(self._store.is_folder, path)

    def match(self, pattern: str) -> list[FileInfo]:
        literal = pattern.rstrip("/")
        prefix, *wildcards = _WILDCARD.split(literal)
        files = self._files(prefix if wildcards else join(literal, ""))
        if not files and not wildcards and pattern == literal:
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                return [self.info(literal)]
        # As on a disk, a name that holds a bracket is first taken as it is.
        named = [file for file in files if join(file.path, "").startswith(join(literal, ""))]
        parts = (_WILDCARD.sub(r"[\g<0>]", literal) if named else literal).split("/")
        return [file for file in named or files if glob_leads_to(parts, file.path.split("/"))]

    def walk(self, folder: str) -> list[FileInfo]:
        try:
            return self._files(join(folder, ""))
        except FileNotFoundError:  # of the bucket
            return []

    def open(self, path: str, size: int | None) -> IO[bytes]:
        content = self._held.get(path)
        if content is not None and size in (None, len(content)):
            return io.BytesIO(content)
        stream = _RangeReader(path, functools.partial(self._ask, self._store.get, path), size)
        if size is None:
            stream.fetch(_LEAST_RANGE)  # which tells the size, or that there is no such file
        return io.BufferedReader(stream)

    @contextlib.contextmanager
    def holding(self, path: str, content: bytes) -> Iterator[None]:
        """Let `open` find a file in memory."""
        self._held[path] = content
        try:
            yield
        finally:
            self._held.pop(path, None)

    def read(self, path: str) -> bytes:
        return self._ask(self._store.get, path, 0, None).content

    @contextlib.contextmanager
    def write(self, path: str, *, private: bool, durable: bool) -> Iterator[IO[bytes]]:
        # The upload starts once the content is whole, and can then be repeated.
        with tempfile.TemporaryFile() as spool:
            yield spool
            size = spool.seek(0, io.SEEK_END)

            def put(url: str) -> None:
                spool.seek(0)
                self._store.put(url, spool, size, private=private)

            self._ask(put, path)

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        _side_by_side(lambda move: self._ask(self._store.move, *move), moves)
        self._delete([source for source, _ in moves])

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._delete(self._ask(self._store.to_delete, path.rstrip("/")))

    def make_private_folder(self, path: str, *, parents: bool) -> None:
        self._ask(self._store.make_private_folder, path, parents)

    def _files(self, prefix: str) -> list[FileInfo]:
        return [file for file in self._ask(self._store.listing, prefix) if not file.path.endswith("/")]

    def _delete(self, urls: Sequence[str]) -> None:
        def delete(url: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                self._ask(self._store.delete, url)

        _side_by_side(delete, [url for url in urls if not url.endswith("/")])
        for folder in sorted((url for url in urls if url.endswith("/")), reverse=True):
            delete(folder)

    def _ask(self, request: Callable[..., _Result], url: str, *arguments: Any) -> _Result:
        """The clients' own retries are off: they last for minutes, in silence, and each in its own way."""
        pause = 0.1
        while True:
            began = time.monotonic()
            try:
                result = request(url, *arguments)
            except (FlinkMLError, MemoryError):
                raise
            except Exception as error:
                status, cause = self._store.explain(error)
                if status == 404:
                    raise FileNotFoundError(errno.ENOENT, cause) from error
                if status is None and isinstance(error, OSError):
                    raise
                if status not in _PASSING_STATUSES or not self._is_worth_waiting(url, cause, began):
                    raise OSError(cause) from error
                time.sleep(random.uniform(pause / 2, pause))
                pause = min(2 * pause, 2.0)
            else:
                self._failing_since = None
                return result

    def _is_worth_waiting(self, url: str, cause: str, began: float) -> bool:
        """One clock serves all requests, so that tidying up after an outage does not wait it out again."""
        now, since = time.monotonic(), self._failing_since
        if since is None or began - self._last_failure > _QUIET_SECONDS + 1:
            since, self._warned = now, False
        self._failing_since, self._last_failure = since, now
        waited = now - since + min(now - began, TIMEOUT_SECONDS)
        if _QUIET_SECONDS < waited < PATIENCE_SECONDS and not self._warned:
            self._warned = True
            _log.warning("The store of %s is failing, and gets a few more tries: %s", url, cause)
        return waited < PATIENCE_SECONDS


def _side_by_side(function: Callable[[Any], object], items: Sequence[Any]) -> None:
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "store")
    try:
        list((pool.map if len(items) > 1 else map)(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


class _RangeReader(io.RawIOBase):
    """Reads by ranges, all of one version of the file."""

    def __init__(self, url: str, get: Callable[[int, int], Range], size: int | None) -> None:
        self._url, self._get, self._size = url, get, size
        self._version: str | None = None
        self._position = self._start = 0
        self._content = memoryview(b"")
        self._read_ahead = _LEAST_RANGE

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size or 0)[whence], 0)
        return self._position

    def readall(self) -> bytes:
        buffer = bytearray(max((self._size or 0) - self._position, 0))
        view = memoryview(buffer)
        while view:
            view = view[self.readinto(view) :]
        return bytes(buffer)

    def readinto(self, buffer: Any) -> int:
        if self._position >= (self._size or 0):
            return 0
        if not 0 <= self._position - self._start < len(self._content):
            with reporting("read", self._url, InputError):
                self.fetch(len(buffer))
        given = self._content[self._position - self._start :][: len(buffer)]
        buffer[: len(given)] = given
        self._position += len(given)
        return len(given)

    def fetch(self, count: int) -> None:
        straight_on = self._content and self._position == self._start + len(self._content)
        self._read_ahead = min(2 * self._read_ahead, _MOST_READ_AHEAD) if straight_on else _LEAST_RANGE
        start, end = self._position, self._position + max(count, self._read_ahead)
        if self._size is not None and end > self._size:
            end = self._size
            # Whoever reads a file's last bytes first, as of Parquet, wants those before them next.
            start = start if straight_on else max(min(start, end - _LEAST_RANGE), 0)
        got = self._get(start, end)
        if self._size not in (None, got.size) or self._version not in (None, got.version):
            raise OSError("it changed while it was being read")
        if len(got.content) != min(end, got.size) - start:
            raise OSError(f"the store sent {len(got.content)} bytes for those from {start} to {end}")
        self._start, self._content = start, memoryview(got.content)
        self._size, self._version = got.size, got.version

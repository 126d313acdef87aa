"""This machine's files."""

import contextlib
import errno
import fnmatch
import glob
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from flinkml_opt.storage.base import WRONG_PATH, FileInfo, FileSystem
from flinkml_opt.storage.paths import is_hidden, temporary_name


class LocalFiles(FileSystem):
    def info(self, path: str) -> FileInfo:
        status = os.stat(path)
        return FileInfo(path, status.st_size, status.st_mtime)

    def exists(self, path: str) -> bool:
        try:
            os.stat(path)
        except OSError as error:
            _raise_a_fault(error)
            return False
        return True

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def match(self, pattern: str) -> Iterator[FileInfo]:
        for root in [pattern] if self.exists(pattern) else _visible_matches(pattern):
            if os.path.isfile(root):
                yield self.info(root)
                continue
            if not os.path.isdir(root):
                cause = "it is not a regular file or a folder, and workers must be able to seek in it"
                raise OSError(errno.EINVAL, cause)
            # A folder that cannot be listed must not pass for an empty one.
            for parent, folders, names in os.walk(root, onerror=_raise, followlinks=True):
                folders[:] = [name for name in folders if not is_hidden(name, folder=True)]
                yield from (self.info(os.path.join(parent, name)) for name in names if not is_hidden(name))

    def walk(self, folder: str) -> Iterator[FileInfo]:
        for parent, _, names in os.walk(folder, onerror=_raise_a_fault):
            for name in names:
                with contextlib.suppress(FileNotFoundError):  # another run may be tidying up
                    yield self.info(os.path.join(parent, name))

    def open(self, path: str, size: int | None) -> IO[bytes]:
        return open(path, "rb")

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    @contextlib.contextmanager
    def write(self, path: str, *, private: bool, durable: bool) -> Iterator[IO[bytes]]:
        target = os.path.realpath(path)  # through a link, not over it
        if os.path.exists(target) and not os.path.isfile(target):
            raise OSError(errno.EINVAL, "it is not a regular file")
        if not private:  # a private file's folder is gone only if its run is, and must not come back
            os.makedirs(os.path.dirname(target), exist_ok=True)
        temporary = temporary_name(target)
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

    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        for source, target in moves:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(source, target)

    def remove(self, path: str) -> None:
        if os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            Path(path).unlink(missing_ok=True)

    def make_private_folder(self, path: str, *, parents: bool) -> None:
        Path(path).mkdir(mode=0o700, parents=parents, exist_ok=True)


def _visible_matches(pattern: str) -> Iterator[str]:
    spelled = list(filter(is_hidden, pattern.split("/")))
    for match in glob.glob(pattern, recursive=True):
        *folders, last = match.split("/")
        hidden = [name for name in folders if is_hidden(name, folder=True)]
        if is_hidden(last, folder=os.path.isdir(match)):
            hidden.append(last)
        if all(any(fnmatch.fnmatchcase(name, part) for part in spelled) for name in hidden):
            yield match


def _raise(error: OSError) -> None:
    raise error


def _raise_a_fault(error: OSError) -> None:
    """A failing disk or a stale mount must not pass for a missing file."""
    if error.errno not in WRONG_PATH:
        raise error

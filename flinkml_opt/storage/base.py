"""What every file system offers."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import IO

from flinkml_opt.errors import FlinkMLError, StorageError

# The causes that lie in the path itself, and so would be the same tomorrow.
WRONG_PATH = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.EINVAL),
    *(errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES, errno.EPERM, errno.EROFS),
)


@dataclass(frozen=True, order=True)
class FileInfo:
    path: str
    size: int
    modified: float


class FileSystem(ABC):
    """Its methods raise OSError, and FileNotFoundError for what is missing."""

    @abstractmethod
    def info(self, path: str) -> FileInfo: ...

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def is_folder(self, path: str) -> bool:
        """Whether a folder has this name, so that no file can."""

    @abstractmethod
    def match(self, pattern: str) -> Iterable[FileInfo]:
        """The files of a file, folder or glob, but for the hidden ones that it does not spell out."""

    @abstractmethod
    def walk(self, folder: str) -> Iterable[FileInfo]:
        """Every file under `folder`, at any depth. A missing folder has none."""

    @abstractmethod
    def open(self, path: str, size: int | None) -> IO[bytes]:
        """A seekable stream. `size` is the file's, if that is known."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def write(self, path: str, *, private: bool, durable: bool) -> AbstractContextManager[IO[bytes]]:
        """A stream whose content takes the place of `path` once it is whole, or not at all."""

    @abstractmethod
    def move(self, moves: Sequence[tuple[str, str]]) -> None:
        """Give each file its new name, in the place of any file that has it."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, or a folder with all that it holds. What is missing is no error."""

    @abstractmethod
    def make_private_folder(self, path: str, *, parents: bool) -> None: ...


@contextmanager
def reporting(verb: str, path: str, wrong_path: type[FlinkMLError] = StorageError) -> Iterator[None]:
    """Turn an OSError into `wrong_path` if the path is to blame, and into a StorageError if not."""
    try:
        yield
    except OSError as error:
        kind = wrong_path if error.errno in WRONG_PATH else StorageError
        raise kind(f"cannot {verb} {path}: {error.strerror or error}") from error

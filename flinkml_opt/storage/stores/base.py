"""What a store must answer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import IO, NamedTuple

from flinkml_opt.errors import UsageError
from flinkml_opt.storage.base import FileInfo

# Of silence, while connecting or reading.
TIMEOUT_SECONDS = 12.0
REQUESTS_AT_ONCE = 16
# The status that stands for a connection that failed or timed out.
NO_ANSWER = 503


class Range(NamedTuple):
    content: bytes
    # Of the whole file.
    size: int
    version: str


class Store(ABC):
    """Each method tries once, and raises its client's own errors. The defaults suit a store of objects."""

    @abstractmethod
    def explain(self, error: Exception) -> tuple[int | None, str]:
        """The HTTP status that the error amounts to, if any, and its cause in words."""

    @abstractmethod
    def listing(self, prefix: str) -> list[FileInfo]:
        """All whose URL starts with `prefix`, at any depth. An object that marks a folder ends in `/`."""

    @abstractmethod
    def info(self, url: str) -> FileInfo: ...

    @abstractmethod
    def get(self, url: str, start: int, end: int | None) -> Range:
        """The bytes that the file has from `start` to `end`. With no `end`, all of them, from 0."""

    @abstractmethod
    def put(self, url: str, content: IO[bytes], size: int, *, private: bool) -> None:
        """Replace the file whole, or not at all."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Replace `target` whole, or not at all. `source` may be left, and is deleted next."""

    @abstractmethod
    def delete(self, url: str) -> None: ...

    def to_delete(self, url: str) -> list[str]:
        """What `delete` must be given for a file or a folder to be gone."""
        return [file.path for file in self.listing(url) if f"{file.path}/".startswith(f"{url}/")]

    def is_folder(self, url: str) -> bool:
        return False

    def make_private_folder(self, url: str, parents: bool) -> None:
        return None


def split_url(url: str, form: str) -> list[str]:
    """The parts of a URL of a form such as s3://BUCKET/KEY. The last may be empty."""
    count = form.count("/") - 1
    parts = [*url.partition("://")[2].split("/", count - 1), ""][:count]
    if len(parts) < count or not all(parts[:-1]):
        raise UsageError(f"{url} must have the form {form}")
    return parts


def size_in(headers: Mapping[str, str], content: bytes) -> int:
    """The size of the whole file, from the answer to a GET."""
    whole = headers.get("content-range", "").rpartition("/")[2]
    return int(whole) if whole else len(content)

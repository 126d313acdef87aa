"""A text file as UTF-8 bytes, decompressed, in batches that end where a line does."""

import bz2
import codecs
import contextlib
import errno
import io
import lzma
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from flinkml_opt import storage
from flinkml_opt.errors import FlinkMLError, InputError, StorageError
from flinkml_opt.serialization import storable

_LONGEST_LINE = 256 << 20
# Where the first row after an offset starts in a stream that can seek, or else the stream's end.
Boundary = Callable[[IO[bytes], int], int]

_LINE_END = re.compile(rb"\n|\r(?=[^\n])")
_MAGIC_NUMBERS = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ)|(?P<zip>PK\x03\x04)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<workbook>\xd0\xcf\x11\xe0)"
)
_DECODERS = ("pyarrow", "zlib", "isal", "igzip", "_lzma", "zipfile")


def next_line(stream: IO[bytes], offset: int) -> int:
    """The `Boundary` of formats in which each line is a row."""
    stream.seek(offset)
    text = b""
    while more := stream.read(1 << 16):
        offset, text = offset + len(text[:-1]), text[-1:] + more
        if found := _LINE_END.search(text):
            return offset + found.end()
    return offset + len(text)


@storable("text-file")
@dataclass(frozen=True)
class TextFile:
    path: str
    encoding: str = "utf-8"
    # As it was listed. A store then needs no request to open it, and refuses it if it has changed.
    size: int | None = None

    @classmethod
    def listed(cls, file: storage.FileInfo, encoding: str | None = None) -> "TextFile":
        return cls(file.path, codecs.lookup(encoding or "utf-8").name.removesuffix("-sig"), file.size)

    @contextlib.contextmanager
    def open(self, offset: int = 0) -> Iterator[IO[bytes]]:
        """The text from `offset` on. Offsets count the bytes that this stream gives."""
        with storage.open_read(self.path, self.size) as raw, reading(self.path):
            stream = _decompressed(raw, self.path)
            if self.encoding != "utf-8":
                stream = io.BufferedReader(_Transcoded(stream, self.encoding))
            if stream is raw:
                stream.seek(offset)
            else:
                while offset and (passed := stream.read(min(offset, 1 << 24))):
                    offset -= len(passed)
            yield stream

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def can_split(self) -> bool:
        with storage.open_read(self.path, self.size) as raw, reading(self.path):
            return self.encoding == "utf-8" and _compression(raw) is None

    def batches(
        self,
        start: int,
        end: int | None,
        size: int,
        boundary: Boundary = next_line,
        first_row: int = 0,
        longest: int = _LONGEST_LINE,
    ) -> Iterator[tuple[int, bytes]]:
        """Offsets and about `size` bytes of lines, from the boundary after `start` to that after `end`.

        The range from 0 begins at the offset `first_row`. Ranges that meet share a boundary.
        """
        with self.open(first_row) as stream:
            offset, remaining = first_row, math.inf
            if end is not None:
                offset = boundary(stream, start) if start else first_row
                remaining = boundary(stream, end) - offset
                if remaining < 0:
                    raise InputError(f"{self.path}: its quotes hide where rows start. Give --whole_files")
                stream.seek(offset)
            rest = b""
            while remaining:
                asked = int(remaining if remaining < size * 5 // 4 else min(max(size, len(rest)), remaining))
                more = stream.read(asked)
                text, remaining = rest + more, remaining - asked if len(more) == asked else 0
                # A carriage return at the very end may be half of a line end.
                cut = (text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1) if remaining else len(text)
                if len(text) > longest and not _LINE_END.search(text, 0, longest + 2):
                    line = self.lines_before(offset) + 1
                    raise InputError(f"{self.path}, line {line}: it is past the limit of {longest >> 20} MB")
                text, rest = text[:cut], text[cut:]
                if text:
                    yield offset, text
                offset += cut

    def lines_before(self, offset: int) -> int:
        lines, previous = 0, b""
        with self.open() as stream:
            while offset and (text := stream.read(min(offset, 1 << 24))):
                lines += text.count(b"\n") + text.count(b"\r") - (previous + text).count(b"\r\n")
                offset, previous = offset - len(text), b"\r" * text.endswith(b"\r")
        return lines


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Tell a damaged file, whichever library decodes it, from a store that fails."""
    try:
        yield
    except (FlinkMLError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(f"{path}: {error}. Name the file's text encoding with --encoding") from error
    except Exception as error:
        # Decoders raise OSErrors too, but with no number. A damaged offset makes a seek invalid.
        has_number = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
        if has_number or isinstance(error, ConnectionError | TimeoutError):
            raise StorageError(f"cannot read {path}: {error}") from error
        if not type(error).__module__.startswith(_DECODERS) and not isinstance(error, OSError | EOFError):
            raise
        raise InputError(f"{path}: the file is truncated, damaged or unreadable: {error}") from error


def _compression(raw: IO[bytes]) -> str | None:
    found = _MAGIC_NUMBERS.match(raw.read(10))
    raw.seek(0)
    return found.lastgroup if found else None


def _decompressed(raw: IO[bytes], path: str) -> Any:
    match _compression(raw):
        case None:
            return raw
        case "gzip":
            from isal import igzip

            return igzip.open(raw)  # type: ignore[no-untyped-call]
        case "bzip2":
            return bz2.open(raw)
        case "xz":
            return lzma.open(raw)
        case "zstd":
            import pyarrow as pa

            return io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
        case "zip":
            archive = zipfile.ZipFile(raw)
            members = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
            if len(members) == 1 and not archive.getinfo(members[0]).flag_bits & 1:  # the bit of a password
                return archive.open(members[0])
    raise InputError(
        f"{path} is a workbook, or a zip archive with a password or several files. Unpack it or save as CSV"
    )


class _Transcoded(io.RawIOBase):
    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._parts = codecs.iterdecode(iter(lambda: stream.read(1 << 16), b""), encoding)
        self._pending = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or next(self._parts, "").encode()
        given, self._pending = self._pending[: len(buffer)], self._pending[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)

"""Reading Avro container files, as the Avro 1.12 specification lays them out."""

import bz2
import contextlib
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import fastavro
import pyarrow as pa

from flinkml_opt import storage
from flinkml_opt.data.formats.avro_records import Schema
from flinkml_opt.data.formats.listing import Listing
from flinkml_opt.data.formats.splits import CSV_OPTIONS, FileRange, byte_ranges, refuse_options
from flinkml_opt.data.formats.table_reader import TableReader, assembled, stored_columns
from flinkml_opt.data.places import Place
from flinkml_opt.data.source import Request
from flinkml_opt.data.streams import TextFile, reading
from flinkml_opt.data.tables.builder import CHUNK_BYTES, TableBatch
from flinkml_opt.data.tables.selection import Header, Selection
from flinkml_opt.errors import InputError
from flinkml_opt.storage import FileInfo

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16


def _snappy(data: bytes) -> bytes:
    plain: bytes = pa.decompress(data[:-4], _varint(io.BytesIO(data)), "snappy", asbytes=True)
    if zlib.crc32(plain) != int.from_bytes(data[-4:]):
        raise OSError("a block's checksum is wrong")
    return plain


_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": lambda data: zlib.decompress(data, wbits=-15),
    "snappy": _snappy,
    "zstandard": lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(),
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
}


@dataclass(frozen=True)
class _Container:
    stream: IO[bytes]
    size: int
    schema: Schema
    codec: str
    # The marker that ends the header and each block.
    sync: bytes

    def blocks(self, start: int, end: int | None) -> Iterator[tuple[int, bytes]]:
        """The count and bytes of the records of each block whose preceding marker starts in a range."""
        if start > self.stream.tell() - _SYNC_BYTES:
            self._pass_marker(start)
        while (position := self.stream.tell()) < self.size and (end is None or position - _SYNC_BYTES < end):
            count, size = _long(self.stream), _long(self.stream)
            data = self.stream.read(size) if 0 <= size < self.size else b""
            if self.stream.read(_SYNC_BYTES) != self.sync or count < 0:
                raise OSError(f"the block at byte {position:,} does not end in the file's marker")
            yield count, _CODECS[self.codec](data)

    def _pass_marker(self, offset: int) -> None:
        self.stream.seek(offset)
        text = b""
        while more := self.stream.read(1 << 16):
            text = text[1 - _SYNC_BYTES :] + more
            if (at := text.find(self.sync)) >= 0:
                self.stream.seek(self.stream.tell() - len(text) + at + _SYNC_BYTES)
                return


class AvroReader(TableReader):
    def __init__(self, listing: Listing, request: Request) -> None:
        super().__init__(listing, request)
        refuse_options(request.options, (*CSV_OPTIONS, "encoding"), "Avro")
        with _opened(listing.files[0]) as container:
            self._selection = Selection.of(self._header_of(container.schema, listing.files[0].path), request)

    def cut(self, file: FileInfo, count: int) -> Iterable[FileRange]:
        return byte_ranges(file, count)

    def _header_of(self, schema: Schema, path: str) -> Header:
        return self._header(schema.names, path, schema.enums)

    def _batches(self, part: FileRange) -> Iterator[TableBatch]:
        with _opened(part.file) as container:
            schema = container.schema
            header = self._header_of(schema, part.path)
            origins = self._origins(header, self._selection.locate(header), schema.names, part.path)
            place = Place(TextFile(part.path), None, 0, after_byte=part.start)
            for count, data in _joined(container.blocks(part.start, part.end)):
                table = assembled(
                    schema.table(count, data, stored_columns(origins)), origins, self._selection.names
                )
                yield TableBatch(table, [(0, place)], self._request.options.decimal, typed=True)
                place = place.after(count)


@contextlib.contextmanager
def _opened(file: FileInfo) -> Iterator[_Container]:
    with storage.open_read(file.path, file.size) as stream, reading(file.path):
        if stream.read(len(_MAGIC)) != _MAGIC:
            raise InputError(f"{file.path} is not an Avro container file")
        try:
            noted: Any = fastavro.schemaless_reader(stream, {"type": "map", "values": "bytes"}, None)
            schema = Schema(json.loads(noted["avro.schema"]))
        except (ValueError, LookupError, TypeError, OverflowError, MemoryError) as error:
            raise OSError(f"its header has no schema of a record ({error})") from error
        if (codec := noted.get("avro.codec", b"null").decode(errors="replace")) not in _CODECS:
            raise InputError(f"{file.path} is compressed with {codec}, which is none of {', '.join(_CODECS)}")
        if len(sync := stream.read(_SYNC_BYTES)) < _SYNC_BYTES:
            raise EOFError("it ends within its header")
        yield _Container(stream, file.size, schema, codec, sync)


def _joined(blocks: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Blocks are small. Their records, end to end, are a larger one."""
    records, size, parts = 0, 0, []
    for count, data in blocks:
        records, size = records + count, size + len(data)
        parts.append(data)
        if size >= CHUNK_BYTES // 4 and records:
            yield records, b"".join(parts)
            records, size, parts = 0, 0, []
    if records:
        yield records, b"".join(parts)


def _varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise EOFError("it ends within a block")


def _long(stream: IO[bytes]) -> int:
    zigzag = _varint(stream)
    return (zigzag >> 1) ^ -(zigzag & 1)

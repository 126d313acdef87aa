"""Values in files of the work directory.

A file that a later run may read is in format 2: a header, the value, and its CRC-32. Any other holds
just the value, as all files of format 1 do.
"""

import ctypes
import struct
from typing import IO, Any, cast

from isal.isal_zlib import crc32

from flinkml_opt import storage
from flinkml_opt.errors import DamagedFileError, InputError, StorageError
from flinkml_opt.serialization import Packed, unpack

# It is as long as the arrays' alignment. Format 1 has its version in the same place.
_HEADER = struct.pack("<8sQ48x", b"FLINKMLO", 2)
_CHECKSUM = struct.Struct("<I")
# Linux's own call. Where a file system lacks it, `os.posix_fallocate` would write to every block.
_FALLOCATE = getattr(ctypes.CDLL(None), "fallocate64", None)
_KEEP_SIZE = 1


def store(path: str, value: object, *, checked: bool = False, durable: bool = False) -> int:
    """Write a value, or a `Packed` one, for its owner alone. Returns the file's bytes."""
    packed = value if isinstance(value, Packed) else Packed(value)
    with storage.atomic_write(path, private=True, durable=durable) as stream:
        # Blocks that are found all at once make a write a fifth quicker. If this fails, the write says why.
        if _FALLOCATE and packed.nbytes >= 1 << 20 and not storage.is_url(path):
            _FALLOCATE(stream.fileno(), _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(packed.nbytes))
        if not checked:
            packed.write(stream)
            return packed.nbytes
        stream.write(_HEADER)
        summing = _Summing(stream)
        packed.write(cast(IO[bytes], summing))
        stream.write(_CHECKSUM.pack(summing.checksum))
        return len(_HEADER) + packed.nbytes + _CHECKSUM.size


def load(path: str, *, verify: bool = False) -> Any:
    """A value with read-only arrays. Raises DamagedFileError, unless the fault is the storage's."""
    return value_in(view(path), path, verify=verify)


def value_in(content: memoryview, path: str, *, verify: bool = False) -> Any:
    if content[: len(_HEADER)] == _HEADER:
        content, checksum = content[len(_HEADER) : -_CHECKSUM.size], content[-_CHECKSUM.size :]
        if verify and _CHECKSUM.pack(crc32(content)) != checksum:
            raise DamagedFileError(f"{path} does not hold what was written")
    try:
        return unpack(content, path)
    except StorageError as error:
        raise DamagedFileError(str(error)) from error


def view(path: str) -> memoryview:
    """A file's bytes. A local file is mapped, so that its pages stay the kernel's to drop."""
    import pyarrow as pa  # its maps hold no file descriptor, unlike the standard library's

    try:
        if storage.is_url(path):
            return memoryview(storage.read_bytes(path))
        with pa.memory_map(path) as file:
            return memoryview(file.read_buffer()).cast("B").toreadonly()
    except (OSError, InputError, StorageError) as error:
        if not storage.exists(path):
            raise DamagedFileError(f"{path} is missing") from error
        raise StorageError(f"cannot read {path}: {error.__cause__ or error}") from error


class _Summing:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.checksum = stream, 0

    def write(self, content: bytes) -> None:
        self.checksum = crc32(content, self.checksum)
        self._stream.write(content)

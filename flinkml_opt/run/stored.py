"""Values in files of the work directory."""

import ctypes
from typing import IO, Any

from flinkml_opt import storage
from flinkml_opt.errors import StorageError
from flinkml_opt.serialization import Packed, unpack

# Linux's own call. Where a file system lacks it, `os.posix_fallocate` would write to every block.
_FALLOCATE = getattr(ctypes.CDLL(None), "fallocate64", None)
_KEEP_SIZE = 1


def store(path: str, value: object, *, durable: bool = False) -> int:
    """Write a value, or a `Packed` one, for its owner alone. Returns its bytes."""
    packed = value if isinstance(value, Packed) else Packed(value)
    with storage.atomic_write(path, private=True, durable=durable) as stream:
        _reserve(stream, packed.nbytes)
        packed.write(stream)
    return packed.nbytes


def load(path: str) -> Any:
    """A value with read-only arrays."""
    return unpack(view(path), path)


def view(path: str) -> Any:
    """A file's bytes. A local file is mapped, so that its pages stay the kernel's to drop."""
    if storage.is_url(path):
        return storage.read_bytes(path)
    import pyarrow as pa  # its maps hold no file descriptor, unlike the standard library's

    try:
        with pa.memory_map(path) as file:
            return memoryview(file.read_buffer()).toreadonly()
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error}") from error


def _reserve(stream: IO[bytes], size: int) -> None:
    """Blocks that are found all at once make a write a fifth quicker. If this fails, the write says why."""
    if _FALLOCATE and size >= 1 << 20:
        _FALLOCATE(stream.fileno(), _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))

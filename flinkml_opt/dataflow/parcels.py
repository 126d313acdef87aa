"""Values between the stages of a job. They travel as handles if they are large, or stay in one process."""

import io
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt import storage
from flinkml_opt.dataflow.jobs import Job
from flinkml_opt.errors import JobError, StorageError
from flinkml_opt.run.stored import load, store
from flinkml_opt.serialization import Packed, unpack

# Far below the limits of gRPC and of Flink's records, and small enough that a runner may keep copies.
_MOST_INLINE_BYTES = 256 << 10
_SLICES = "slices"


@dataclass(frozen=True)
class Parcel:
    content: bytes | None = None
    handle: str = ""
    # Where its bytes are in the handle's file.
    start: int = 0
    nbytes: int = 0


@dataclass(frozen=True)
class Post:
    """Sends and opens parcels. Without a job there is no work directory, and all travels through Beam."""

    job: Job | None

    def send(self, value: object) -> Parcel:
        handle = f"parcel-{self.job.id}-{secrets.token_hex(6)}" if self.job else ""
        if self.job and self.job.in_process:
            self.job.memory.values[handle] = value
            return Parcel(handle=handle)
        packed = Packed(value)
        if self.job is None or packed.nbytes <= _MOST_INLINE_BYTES:
            stream = io.BytesIO()
            packed.write(stream)
            return Parcel(stream.getvalue())
        store(storage.join(self.job.folder, handle), packed)
        return Parcel(handle=handle, nbytes=packed.nbytes)

    def send_slices(self, values: Sequence[object]) -> list[Parcel]:
        """Parcels to take, which share one file. So it stays, until `slice_files` has it removed."""
        if self.job is None or self.job.in_process:
            return [self.send(value) for value in values]
        handle, parcels, start = f"{_SLICES}/{self.job.id}-{secrets.token_hex(6)}", [], 0
        storage.make_private_folder(storage.join(self.job.folder, _SLICES), parents=False)
        with storage.atomic_write(storage.join(self.job.folder, handle), private=True, durable=False) as file:
            for packed in map(Packed, values):
                packed.write(file)
                parcels.append(Parcel(None, handle, start, packed.nbytes))
                start += packed.nbytes
        return parcels

    def slice_files(self, *, of_all_jobs: bool) -> list[Parcel]:
        """What `send_slices` has written, to `discard` once its pass is over."""
        if self.job is None or self.job.in_process:
            return []
        files = storage.list_files(storage.join(self.job.folder, _SLICES))
        names = [file.path.rpartition("/")[2] for file in files]
        return [
            Parcel(handle=f"{_SLICES}/{name}")
            for name in names
            if of_all_jobs or name.startswith(self.job.id)
        ]

    def read(self, parcel: Parcel) -> Any:
        """The value, which must not be changed."""
        if self.job is None or parcel.content is not None:
            return unpack(parcel.content)
        if self.job.in_process:
            if parcel.handle not in self.job.memory.values:
                raise JobError("the runner repeated a bundle whose input is used up")
            return self.job.memory.values[parcel.handle]
        return load(storage.join(self.job.folder, parcel.handle))

    def take(self, parcel: Parcel) -> Any:
        """The value, to change at will. Take a parcel once only."""
        if self.job is None or parcel.content is not None:
            return unpack(bytearray(parcel.content or b""))
        if self.job.in_process:
            value = self.read(parcel)
        else:
            path = storage.join(self.job.folder, parcel.handle)
            value = unpack(_read_range(path, parcel.start, parcel.nbytes), path)
        if not parcel.handle.startswith(_SLICES):
            self.discard(parcel)
        return value

    def discard(self, parcel: Parcel) -> None:
        if self.job and parcel.handle:
            if self.job.in_process:
                del self.job.memory.values[parcel.handle]
            else:
                storage.remove(storage.join(self.job.folder, parcel.handle))


def _read_range(path: str, start: int, nbytes: int) -> np.ndarray:
    content = np.empty(nbytes, np.uint8)
    left = content.data
    try:
        with storage.open_read(path) as stream:
            raw = stream.raw  # type: ignore[attr-defined]  # the buffer over an object store reads 16 MB ahead
            raw.seek(start)
            while left and (count := raw.readinto(left)):
                left = left[count:]
    except Exception as error:  # the clients of object stores have errors of their own
        raise StorageError(f"cannot read {path}: {error.__cause__ or error}") from error
    if left:
        raise StorageError(f"cannot read {path}: it ends too soon")
    return content

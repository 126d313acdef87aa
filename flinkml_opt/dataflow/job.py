"""What a worker knows of its job: how values travel, and how an error gets back to the driver."""

import contextlib
import io
import math
import mmap
import os
import re
import secrets
import sys
import traceback
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import flinkml_opt.solvers.additive.scoring
import flinkml_opt.solvers.additive.solver  # noqa: F401  (a worker may receive their values before it has a solver)
from flinkml_opt import __version__, storage
from flinkml_opt.errors import DamagedFileError, EngineError, FlinkMLError, StorageError, keeping_flags
from flinkml_opt.run.stored import load, store
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.serialization import Packed, unpack
from flinkml_opt.threads import single_threaded_blas

# A storable value on its way: its bytes, or a handle, which is the path of a file that holds them.
Payload = bytes | str

# A file on a shared disk is far cheaper than the runner. A store is far dearer, but a runner's heap has to
# hold several values at once.
_MOST_BYTES_BESIDE_A_DISK, _MOST_BYTES_BESIDE_A_STORE = 256 << 10, 64 << 20
_REPORTED = re.compile(r"flinkml-opt-error:([\w.]+):(\w+):([\w.~%-]*):([\w.~%-]*)")


@dataclass(frozen=True)
class Job:
    """A bundle may run twice, so each value gets a new file, and none is removed before the job ends.

    In a user's own pipeline there is no workspace: all travels through Beam, and errors are Beam's to show.
    """

    workspace: Workspace | None = None
    name: str = ""
    stores: storage.Settings | None = None
    # The class of a query that is not the method's. Unpickling it imports its module, which registers it.
    query_class: type | None = None
    version: str = __version__

    @property
    def folder(self) -> str:
        assert self.workspace
        return storage.join(self.workspace.shared, self.name)

    def send(self, value: object) -> Payload:
        if not self.workspace:
            return _payload(value, math.inf, "")
        most = _MOST_BYTES_BESIDE_A_DISK if self.workspace.disk else _MOST_BYTES_BESIDE_A_STORE
        return _payload(value, most, self.folder)

    def embed(self, value: object) -> Payload:
        """`send`, for a value that goes into the job's graph, which must stay small."""
        return _payload(value, _MOST_BYTES_BESIDE_A_DISK, self.folder)

    def keep(self, value: object) -> Payload:
        """`send`, for a value that only this worker will want. Without a shared disk it stays on its own."""
        if not self.workspace or self.workspace.disk:
            return self.send(value)
        storage.make_private_folder(folder := storage.join(self.workspace.own_folder(), self.name))
        return _payload(value, _MOST_BYTES_BESIDE_A_DISK, folder)

    def stop_if_abandoned(self) -> None:
        """The driver removes the job's folder when it gives up, and not every runner can be cancelled."""
        if self.workspace and self.workspace.disk and not os.path.isdir(self.folder):
            raise EngineError(
                f"a worker cannot see the work directory {self.workspace.disk}. It must have the same path, "
                "and the same owner, for the driver and for every worker"
            )

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Wrap all that a worker does, so that the driver raises its error, and does not retry."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(np.errstate(all="ignore"))  # solvers test for non-finite values themselves
            if self.stores is None:
                yield
                return
            for context in (keeping_flags(), single_threaded_blas(), storage.using(self.stores)):
                stack.enter_context(context)
            try:
                if self.version != __version__:
                    raise EngineError(
                        f"the driver has flinkml-opt {self.version}, and a worker {__version__}"
                    )
                self.stop_if_abandoned()
                yield
            except Exception as error:
                raise RuntimeError(_as_text(error)) from None


def received(payload: Payload, *, writable: bool = False) -> Any:
    """To write into the value's arrays changes nothing for any other reader."""
    if isinstance(payload, bytes):
        return unpack(bytearray(payload) if writable else payload)
    if not writable:
        return load(payload)
    if storage.is_url(payload):
        return unpack(bytearray(storage.read_bytes(payload)), payload)
    try:
        with open(payload, "rb") as file:
            return unpack(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), payload)
    except OSError as error:
        kind = DamagedFileError if isinstance(error, FileNotFoundError) else StorageError
        raise kind(f"cannot read {payload}: {error.strerror}") from error


def reported_error(failure: Exception, in_process: bool) -> Exception | None:
    """The error that a worker raised, if the runner's own tells of one."""
    with keeping_flags():
        found = _REPORTED.search(str(failure))
    if not found:
        return None
    message, frames = map(urllib.parse.unquote, found.group(3, 4))
    kind = getattr(sys.modules.get(found[1]), found[2], None)
    if isinstance(kind, type) and issubclass(kind, FlinkMLError):
        return kind(message)
    if isinstance(kind, type) and issubclass(kind, Exception) and (in_process or kind is MemoryError):
        with contextlib.suppress(TypeError):  # it may need other arguments
            (error := kind(message)).add_note(f"On a worker:\n{frames}")
            return error
    return FlinkMLError(f"a worker failed:\n{frames}{found[2]}: {message}")


def _as_text(error: Exception) -> str:
    """The text of an exception is all that every runner passes on."""
    kind = MemoryError if isinstance(error, MemoryError) else type(error)
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-4))
    texts = [urllib.parse.quote(text, "", errors="replace") for text in (str(error), frames)]
    return ":".join(["flinkml-opt-error", kind.__module__, kind.__name__, *texts])


def _payload(value: object, most_bytes: float, folder: str) -> Payload:
    if (packed := Packed(value)).nbytes > most_bytes:
        store(path := storage.join(folder, secrets.token_hex(8)), packed)
        return path
    packed.write(stream := io.BytesIO())
    return stream.getvalue()

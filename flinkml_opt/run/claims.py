"""One live run to a folder. A claim ends with its process, however that ends."""

import contextlib
import fcntl
import os
import secrets
import threading
import time
from collections.abc import Iterator

from flinkml_opt import storage
from flinkml_opt.errors import FlinkMLError

_BEAT_SECONDS = 1.0
_SILENCE_SECONDS = 5.0


def claim(folder: str) -> contextlib.AbstractContextManager[bool]:
    """Enters as True while this process holds the folder, and as False if another does."""
    return _heartbeat(folder) if storage.is_url(folder) else _lock(folder)


@contextlib.contextmanager
def _lock(folder: str) -> Iterator[bool]:
    with contextlib.ExitStack() as stack:
        try:
            lock = os.open(storage.join(folder, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = os.fstat(lock).st_nlink > 0  # else its last holder has just removed the folder
        except (BlockingIOError, FileNotFoundError, PermissionError):
            held = False
        yield held


@contextlib.contextmanager
def _heartbeat(folder: str) -> Iterator[bool]:
    # Object stores have no locks. Each claimant writes before it looks, so of two, at least one sees
    # the other and gives way. A claim is dead if it stays the same, so no clocks need agree.
    claims = storage.join(folder, "claims")
    mine = storage.join(claims, secrets.token_hex(8))
    done = threading.Event()

    def beat() -> None:
        with storage.atomic_write(mine, private=True) as stream:
            stream.write(secrets.token_bytes(8))

    def keep_beating() -> None:
        while not done.wait(_BEAT_SECONDS):
            with contextlib.suppress(FlinkMLError):
                beat()

    def others() -> dict[str, bytes]:
        paths = [file.path for file in storage.list_files(claims) if not file.path.endswith((mine, ".tmp"))]
        return {path: storage.read_bytes(path) for path in paths}

    beat()
    thread = threading.Thread(target=keep_beating, daemon=True)
    thread.start()
    try:
        try:
            if before := others():
                time.sleep(_SILENCE_SECONDS)
            held = not before or others() == before
        except FlinkMLError:  # a claim went away as we read it, so its run was alive
            held = False
        if held:
            storage.remove(*before)
        yield held
    finally:
        done.set()
        thread.join()
        with contextlib.suppress(FlinkMLError):
            storage.remove(mine)

"""One live run to a folder. A claim ends with its process, however that ends."""

import contextlib
import fcntl
import os
import secrets
import threading
import time
from collections.abc import Iterator

from flinkml_opt import storage
from flinkml_opt.errors import FlinkMLError, InputError

# GCS allows an object one write a second.
_BEAT_SECONDS = 2.0
_SILENCE_SECONDS = 8.0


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
    # the other and gives way.
    claims = storage.join(folder, "claims")
    mine = storage.join(claims, secrets.token_hex(8))
    settings, done = storage.current_settings(), threading.Event()

    def beat() -> None:
        with storage.atomic_write(mine, private=True) as stream:
            stream.write(secrets.token_bytes(8))

    def keep_beating() -> None:
        with storage.using(settings):
            while not done.wait(_BEAT_SECONDS):
                with contextlib.suppress(FlinkMLError):
                    beat()

    storage.make_private_folder(claims)
    beat()
    thread = threading.Thread(target=keep_beating, name="heartbeat", daemon=True)
    thread.start()
    try:
        yield _outlast_the_others(claims, mine)
    finally:
        done.set()
        thread.join()  # or a late beat would outlive the removal
        with contextlib.suppress(FlinkMLError):
            storage.remove(mine)


def _outlast_the_others(claims: str, mine: str) -> bool:
    """Remove the other claims if all are dead. One is dead if it stays the same, so no clocks need agree."""
    others = [file.path for file in storage.list_files(claims) if not file.path.endswith((mine, ".tmp"))]
    if not others:
        return True
    before, deadline = list(map(_last_beat, others)), time.monotonic() + _SILENCE_SECONDS
    while None not in before and list(map(_last_beat, others)) == before:
        if time.monotonic() > deadline:
            storage.remove(*others)
            return True
        time.sleep(_BEAT_SECONDS / 4)
    return False


def _last_beat(claim: str) -> bytes | None:
    """None if the claim is gone, so that its run was alive just now. A fault of the store is raised."""
    with contextlib.suppress(InputError), storage.open_read(claim) as stream:
        return stream.read()
    return None

"""Temporary folders that are removed even if this process is killed."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flinkml_opt.threads import on_all_cores

# The read ends when the pipe closes, which the kernel does however this process dies. The second
# removal catches what a child that was still dying wrote after the first.
_JANITOR = 'trap "" HUP INT TERM; read -r _; rm -rf -- "$1"; sleep 2; rm -rf -- "$1"'


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Yield a new folder under TMPDIR that only its owner can read."""
    path = tempfile.mkdtemp(prefix="flinkml-opt-")
    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, "janitor", path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as janitor:
        try:
            yield Path(path)
        finally:
            _remove(path)
            janitor.kill()


def _remove(folder: str) -> None:
    # Freeing a large file's pages takes the kernel a while, which the cores can share. What this
    # leaves, for whatever cause, goes with the folder.
    with suppress(OSError, RuntimeError):
        on_all_cores(
            os.remove, [entry.path for entry in os.scandir(folder) if entry.stat().st_size > 1 << 20]
        )
    shutil.rmtree(folder, ignore_errors=True)

"""A solver's states in the work directory, named by their pass.

Every run in a folder computes the same states, so the one with the most passes is the best, even if
a job that outlived its driver wrote it.
"""

import re
from typing import Any

from flinkml_opt import storage
from flinkml_opt.run.stored import load, store

_NAME = re.compile(r"/pass-(\d+)$")


def save_checkpoint(folder: str, passes: int, state: Any) -> None:
    checkpoints = storage.join(folder, "checkpoints")
    storage.make_private_folder(checkpoints, parents=False)
    store(storage.join(checkpoints, f"pass-{passes}"), state, durable=True)
    storage.remove(*(path for number, path in _checkpoints(folder) if number < passes))


def load_checkpoint(folder: str) -> Any:
    """The newest state, or None."""
    found = _checkpoints(folder)
    return load(max(found)[1]) if found else None


def _checkpoints(folder: str) -> list[tuple[int, str]]:
    files = storage.list_files(storage.join(folder, "checkpoints"))
    return [(int(match[1]), file.path) for file in files if (match := _NAME.search(file.path))]

"""The folder that one run stages its data and checkpoints in."""

import contextlib
import dataclasses
import json
import logging
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flinkml_opt import storage
from flinkml_opt.errors import DivergenceError, FlinkMLError, InputError, StorageError, UsageError
from flinkml_opt.run.claims import claim
from flinkml_opt.scratch import scratch_directory

MANIFEST = "manifest.json"
_RUN_FOLDER = re.compile(r"/(flinkml-run-[0-9a-f]{16})/")
_CHECKPOINT = re.compile(r"/pass-(\d+)$")
_ABANDONED_SECONDS = 7 * 24 * 3600
_OWN_FOLDER, _OWN_FOLDER_SECONDS = "flinkml-opt-rows-", 24 * 3600

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunIdentity:
    """Digests that tell whether a stopped run and a new one are the same."""

    input: str
    settings: str
    # A new run with the same purpose, such as the same output, makes a stopped one worthless.
    purpose: str
    # What the digests cannot vouch for, such as a user's class.
    unverified: str | None = None


@dataclass(frozen=True)
class Workspace:
    folder: str
    # A folder on a disk that the driver and all workers see, if there is one. It is `folder` if that can be.
    disk: str | None
    # Whether it outlives a failure, so that checkpoints are worth writing.
    lasting: bool = False
    # Whether it holds the work of an earlier run.
    inherited: bool = False

    @property
    def shared(self) -> str:
        """The nearest folder that the driver and all workers see."""
        return self.disk or self.folder

    @property
    def dataset_path(self) -> str:
        return storage.join(self.folder, "dataset")

    def chunk_folder(self, on_workers: bool) -> str:
        return (self.disk or self.own_folder()) if on_workers else self.folder

    def own_folder(self) -> str:
        """The run's folder on the disk of the worker that asks. It is made if need be."""
        path = storage.join(tempfile.gettempdir(), _OWN_FOLDER + self.folder.rpartition("-")[2])
        storage.make_private_folder(path, parents=False)
        if os.lstat(path).st_uid != os.getuid():
            raise StorageError(f"cannot use {path}: it is another user's")
        return path

    def checkpoint_path(self, passes: int) -> str:
        storage.make_private_folder(folder := storage.join(self.folder, "checkpoints"), parents=False)
        return storage.join(folder, f"pass-{passes}")

    def checkpoints(self) -> dict[int, str]:
        """By their pass. Every run in a folder computes the same states, so the last is the best."""
        paths = [file.path for file in storage.list_files(storage.join(self.folder, "checkpoints"))]
        return {int(found[1]): path for path in paths if (found := _CHECKPOINT.search(path))}


@contextlib.contextmanager
def open_workspace(
    in_process: bool, work_dir: str | None, identity: RunIdentity | None = None
) -> Iterator[Workspace]:
    """Yield a private folder that workers can see. With `identity`, it may be a stopped run's.

    The folder is removed at the end, unless the run has an identity and could be resumed.
    """
    with contextlib.ExitStack() as stack:
        if work_dir is None:
            if not in_process:
                raise UsageError(
                    "the workers are other processes, and need a --work_dir that they and the driver can see"
                )
            folder = str(stack.enter_context(scratch_directory()))
            yield Workspace(folder, folder)
            return
        root = storage.absolute(work_dir)
        inherited = _take_over(root, identity, stack)
        folder = inherited or _create(root, identity, stack)
        disk: str | None = folder
        if storage.is_url(folder):
            disk = str(stack.enter_context(scratch_directory())) if in_process else None
        workspace = Workspace(folder, disk, identity is not None, inherited is not None)
        try:
            yield workspace
        except BaseException as error:
            with contextlib.suppress(FlinkMLError):
                if identity is None or not _is_worth_keeping(workspace, error):
                    _discard(folder)
            raise
        _discard(folder)


def remove_abandoned_own_folders() -> None:
    """A run that is killed cannot tell its workers to clear up. To lose a live folder only costs time."""
    for path in Path(tempfile.gettempdir()).glob(f"{_OWN_FOLDER}*"):
        with contextlib.suppress(OSError):
            if time.time() - path.lstat().st_mtime > _OWN_FOLDER_SECONDS:
                shutil.rmtree(path)


def _is_worth_keeping(workspace: Workspace, error: BaseException) -> bool:
    if isinstance(error, StorageError):  # half-staged data must not keep a disk full
        return bool(workspace.checkpoints())
    return not isinstance(error, InputError | DivergenceError)


def _create(root: str, identity: RunIdentity | None, claims: contextlib.ExitStack) -> str:
    folder = storage.join(root, f"flinkml-run-{secrets.token_hex(8)}")
    try:
        storage.make_private_folder(folder)
        claims.enter_context(claim(folder))
        with storage.atomic_write(storage.join(folder, MANIFEST), private=True) as stream:
            stream.write(
                json.dumps({"format": 1, **(dataclasses.asdict(identity) if identity else {})}).encode()
            )
    except StorageError as error:
        raise StorageError(f"cannot use the work directory {root}: {error}") from error
    return folder


def _take_over(root: str, identity: RunIdentity | None, claims: contextlib.ExitStack) -> str | None:
    """Claim a stopped run of this identity, and remove those that nobody will resume."""
    taken = None
    for folder, manifest, age in _runs(root):
        same = differs = None
        if identity:
            differs = [
                part for part in ("input", "settings") if manifest.get(part) != getattr(identity, part)
            ]
            same = not differs and not identity.unverified and taken is None
        superseded = identity is not None and manifest.get("purpose") == identity.purpose
        if not (same or superseded or age > _ABANDONED_SECONDS):
            if differs and "input" in manifest:
                _log.info("Not resuming the run in %s: it has other %s.", folder, " and ".join(differs))
            continue
        with contextlib.ExitStack() as attempt:
            if not attempt.enter_context(claim(folder)) or not storage.exists(storage.join(folder, MANIFEST)):
                _log.info("Another run is using %s, so this one works in a folder of its own.", folder)
            elif same:
                taken = folder
                claims.enter_context(attempt.pop_all())
            else:
                if superseded and differs:
                    _log.info("Starting afresh: the %s changed since the checkpoint.", " and ".join(differs))
                elif superseded and identity and identity.unverified:
                    _log.info(
                        "Starting afresh: there is no telling whether %s is unchanged. --resume says it is.",
                        identity.unverified,
                    )
                _discard(folder)
    return taken


def _runs(root: str) -> Iterator[tuple[str, dict[str, object], float]]:
    """Each run's folder, its manifest and the seconds since it last wrote."""
    written: dict[str, float] = {}
    for file in storage.list_files(root):
        if match := _RUN_FOLDER.match(file.path, len(root.rstrip("/"))):
            written[match[1]] = max(written.get(match[1], 0.0), file.modified)
    for name, when in sorted(written.items(), key=lambda item: -item[1]):
        folder, manifest = storage.join(root, name), {}
        try:
            manifest = json.loads(storage.read_bytes(storage.join(folder, MANIFEST)))
        except ValueError:  # it is damaged, or its run is starting or going away
            pass
        except StorageError:
            if storage.exists(storage.join(folder, MANIFEST)):
                raise  # to start afresh would throw its checkpoint away
        yield folder, manifest, time.time() - when


def _discard(folder: str) -> None:
    # The manifest goes first, so that a folder that is half removed is never resumed.
    storage.remove(storage.join(folder, MANIFEST), folder)

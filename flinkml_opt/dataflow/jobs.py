"""Running one job: retries when the engine fails, and the workers' own errors brought back whole."""

import contextlib
import itertools
import logging
import math
import re
import secrets
import threading
import time
import traceback
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flinkml_opt import __version__, errors, storage
from flinkml_opt.dataflow.engines.base import Engine
from flinkml_opt.errors import EngineError, FlinkMLError, InputError, JobError
from flinkml_opt.run.workspace import MANIFEST, Workspace
from flinkml_opt.threads import single_threaded_blas

# Splits in input order, each with its place in the input.
Share = list[tuple[int, Any]]

ATTEMPTS = 3
_PAUSE_SECONDS = 2.0
_EARLIER_SPLITS_SECONDS = 5.0
_REPORTED = re.compile(r"flinkml-opt-error:(\w+):([\w.~%-]*)")

_log = logging.getLogger(__name__)


@dataclass
class SharedMemory:
    """What the driver and workers in its own process share for the length of a job."""

    values: dict[str, Any] = field(default_factory=dict)
    # The error that comes first in the input, and the place of its split.
    error: BaseException | None = None
    error_place: float = math.inf
    busy_workers: int = 0
    changed: threading.Condition = field(default_factory=threading.Condition)

    @contextlib.contextmanager
    def worker(self) -> Iterator[None]:
        with self.changed:
            self.busy_workers += 1
        try:
            yield
        except Exception as error:
            with self.changed:
                if _this_worker.place < self.error_place:
                    self.error, self.error_place = error, _this_worker.place
            raise
        finally:
            with self.changed:
                self.busy_workers -= 1
                self.changed.notify_all()

    def first_error(self) -> BaseException | None:
        """Workers on earlier splits may yet find bad input. The same input should get the same message."""
        with self.changed:
            if isinstance(self.error, InputError):
                self.changed.wait_for(lambda: not self.busy_workers, _EARLIER_SPLITS_SECONDS)
            return self.error


class _Worker(threading.local):
    place = -1


_RUNNING: dict[str, SharedMemory] = {}
_this_worker = _Worker()


@dataclass(frozen=True)
class Job:
    """What a worker knows of the job that it works for."""

    id: str
    folder: str
    in_process: bool
    lasting: bool
    version: str = __version__

    @property
    def memory(self) -> SharedMemory:
        memory = _RUNNING.get(self.id)
        if memory is None or memory.error_place <= _this_worker.place:
            raise JobError("the job was stopped")
        return memory

    def stop_if_abandoned(self) -> None:
        """Call it between pieces of long work. Other processes are stopped by their runner."""
        if self.in_process:
            _ = self.memory

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Wrap all that a worker does, so that the driver raises its error, and does not retry."""
        _this_worker.place = -1
        with np.errstate(all="ignore"):  # solvers test for non-finite values themselves
            if self.in_process:
                with self.memory.worker():
                    yield
                return
            try:
                _prepare_worker(self)
                yield
            except Exception as error:
                raise RuntimeError(_as_text(error)) from None

    def reading(self, share: Share) -> Iterator[tuple[int, Any]]:
        """A worker's splits in turn, until an earlier one has failed."""
        for _this_worker.place, split in share:
            self.stop_if_abandoned()
            yield _this_worker.place, split


def run_job(
    engine: Engine,
    workspace: Workspace,
    build: Callable[[Any, Job], object],
    while_waiting: Callable[[Job], None] = lambda job: None,
) -> dict[str, Any]:
    """Run the pipeline of `build(pipeline, job)`. Each attempt builds anew, with a `Job` of its own.

    Returns what workers in this process left in `job.memory.values`.
    """
    for attempt in itertools.count(1):
        try:
            return _attempt(engine, workspace, build, while_waiting)
        except JobError as error:
            if attempt == ATTEMPTS:
                raise JobError(f"the job failed {ATTEMPTS} times. The last time: {error}") from error
            _log.warning("The job failed, and will run again: %s", str(error).partition("\n")[0])
            time.sleep(_PAUSE_SECONDS * attempt)
    raise AssertionError


def _attempt(
    engine: Engine,
    workspace: Workspace,
    build: Callable[[Any, Job], object],
    while_waiting: Callable[[Job], None],
) -> dict[str, Any]:
    job = Job(secrets.token_hex(6), workspace.folder, engine.in_process, workspace.lasting)
    memory = _RUNNING[job.id] = SharedMemory()

    def tick() -> None:
        if not memory.error:
            while_waiting(job)

    try:
        engine.run(lambda pipeline: build(pipeline, job), tick)
    except Exception as error:
        if first := memory.first_error():
            raise first from first.__cause__
        if reported := _REPORTED.search(str(error)):
            kind = getattr(errors, reported[1], FlinkMLError)
            raise kind(urllib.parse.unquote(reported[2])) from None
        raise
    finally:
        del _RUNNING[job.id]
    return memory.values


def shares_of(splits: Sequence[Any], workers: int) -> list[Share]:
    """Each worker's splits, so that their sizes come to nearly the same."""
    places: list[list[int]] = [[] for _ in range(workers)]
    loads = np.zeros(workers)
    for place in sorted(range(len(splits)), key=lambda place: -splits[place].size):
        lightest = int(loads.argmin())
        places[lightest].append(place)
        loads[lightest] += splits[place].size
    return [[(place, splits[place]) for place in sorted(share)] for share in places]


_PREPARED: set[str] = set()


def _prepare_worker(job: Job) -> None:
    if job.id in _PREPARED:
        return
    if job.version != __version__:
        raise EngineError(f"the driver has flinkml-opt {job.version}, and a worker has {__version__}")
    if not storage.exists(storage.join(job.folder, MANIFEST)):
        raise EngineError(
            f"a worker cannot see the work directory {job.folder}. It must have the same path, and the "
            "same owner, for the driver and for every worker"
        )
    _BLAS_LIMIT.enter_context(single_threaded_blas())
    _PREPARED.add(job.id)


_BLAS_LIMIT = contextlib.ExitStack()  # never closed: a worker's process is ours for as long as it lives


def _as_text(error: Exception) -> str:
    """The text of an exception is all that every runner passes on."""
    ours = isinstance(error, FlinkMLError)
    message = (
        str(error) if ours else "a worker failed:\n" + "".join(traceback.format_exception(error, limit=-4))
    )
    kind = type(error) if ours else FlinkMLError
    return f"flinkml-opt-error:{kind.__name__}:{urllib.parse.quote(message, '')}"

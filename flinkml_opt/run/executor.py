"""What the driver needs of whatever does the work: to read splits, and to run passes."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from flinkml_opt.errors import JobError
from flinkml_opt.objective.sums import Query
from flinkml_opt.run.partitions import StagedInput
from flinkml_opt.run.workspace import Workspace
from flinkml_opt.solvers.base import Method, Progress, Solver

_ATTEMPTS = 3
_PAUSE_SECONDS = 2.0
_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """What to do with each split. The functions travel pickled."""

    # From (context, the split's place in the input, the split), values that have `merge`.
    visit: Callable[[Any, int, Any], Iterator[Any]]
    # From (context, all those merged, or None), the result. It must be storable.
    finish: Callable[[Any, Any], Any] = lambda context, merged: merged
    # A storable value that may be large, such as a model.
    context: Any = None


@dataclass(frozen=True)
class Snapshot:
    """A solver between two passes."""

    progress: Progress
    # None once it has stopped.
    query: Query | None
    # None if workers have written it to the store, as the checkpoint of this pass.
    state: Any

    @classmethod
    def of(cls, solver: Solver[Any], state: Any) -> "Snapshot":
        progress, query = solver.progress(state), solver.query(state)
        return cls(
            replace(progress, passes_left=0 if query is None else progress.passes_left or 1), query, state
        )


class Executor(ABC):
    """Any of its methods may raise JobError, and then be called again."""

    jobs = 0

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parallelism(self) -> int: ...

    @property
    @abstractmethod
    def in_process(self) -> bool:
        """Whether the workers are threads of this process, and so see its local files."""

    @abstractmethod
    def read(self, workspace: Workspace, splits: Sequence[Any], reading: Reading) -> Any:
        """Each split has a `.size`, by which they are shared out."""

    @abstractmethod
    def advance(self, staged: StagedInput, method: Method, snapshot: Snapshot) -> Snapshot:
        """Run one pass or more."""

    @abstractmethod
    def sum(self, staged: StagedInput, method: Method, query: Query) -> Any:
        """A pass that is none of the solver's."""


def retried(action: Callable[[], _Result]) -> _Result:
    for attempt in range(1, _ATTEMPTS):
        try:
            return action()
        except JobError as error:
            _log.warning("The job failed, and will run again: %s", str(error).partition("\n")[0])
            time.sleep(_PAUSE_SECONDS * attempt)
    try:
        return action()
    except JobError as error:
        raise JobError(f"the job failed {_ATTEMPTS} times. The last time: {error}") from error


def shares_of(splits: Sequence[Any], workers: int) -> list[list[int]]:
    """The places of each worker's splits, in order, so that their sizes come to nearly the same."""
    shares: list[list[int]] = [[] for _ in range(workers)]
    loads = np.zeros(workers)
    for place in sorted(range(len(splits)), key=lambda place: -splits[place].size):
        lightest = int(loads.argmin())
        shares[lightest].append(place)
        loads[lightest] += splits[place].size
    return [sorted(share) for share in shares]

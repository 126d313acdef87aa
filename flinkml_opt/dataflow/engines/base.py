"""What the driver needs from a runner."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Costs:
    """What a runner charges for no work at all. The driver sizes its jobs by these."""

    job_seconds: float
    stage_seconds: float
    # Past this many chained stages, planning or running a job gets slow or fails.
    most_stages: int


class Engine(ABC):
    """A started runner, which runs one job at a time."""

    name: str
    costs: Costs
    # How many bundles run at once.
    parallelism: int
    # Whether workers are threads of this process, and so see its memory and its local files.
    in_process: bool

    @property
    def most_stages(self) -> int:
        """The longest job that a user may ask for."""
        return self.costs.most_stages

    @abstractmethod
    def run(self, build: Callable[[Any], object], while_waiting: Callable[[], None] = lambda: None) -> None:
        """Run the pipeline that `build(pipeline)` makes, calling `while_waiting` a few times a second.

        Raises JobError if the job fails. Any exception in this thread, KeyboardInterrupt too,
        cancels the job on its way out.
        """

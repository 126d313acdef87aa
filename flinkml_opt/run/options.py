"""Where and how a run goes, as against what it computes."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

from flinkml_opt.errors import UsageError

if TYPE_CHECKING:
    from flinkml_opt.solvers.base import Progress
    from flinkml_opt.storage import Settings

Path = str | os.PathLike[str]
# Each takes a thread, a stack and sums of its own.
MOST_WORKERS_IN_A_PROCESS = 1024


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The keywords that `fit`, `solve` and `optimize` take for running."""

    # Beam's `PipelineOptions`. With none, the run is local.
    options: Any = None
    # By default these two are those of `options`.
    stores: "Settings | None" = None
    parallelism: int | None = None
    work_dir: Path | None = None
    resume: bool = False
    stages_per_job: int | None = None
    on_progress: Callable[["Progress"], None] | None = None
    output: Path | None = None
    report: Path | None = None

    def __post_init__(self) -> None:
        for name in ("parallelism", "stages_per_job"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= 1):
                raise UsageError(f"--{name} is {value}, and must be 1 or more")
        if self.resume and not self.work_dir:
            raise UsageError("--resume needs the --work_dir that holds the checkpoint")


def refuse_too_many_workers(parallelism: int | None) -> None:
    """For workers that are threads of this process."""
    if (parallelism or 0) > MOST_WORKERS_IN_A_PROCESS:
        raise UsageError(
            f"--parallelism is {parallelism:,}, and one machine runs at most {MOST_WORKERS_IN_A_PROCESS:,} "
            "workers. More than it has cores gain nothing: leave it out, or give a cluster's --flink_master"
        )

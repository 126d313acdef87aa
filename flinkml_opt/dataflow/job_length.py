"""How many stages to chain in the next job."""

import shutil

from flinkml_opt.dataflow.engines.base import Engine
from flinkml_opt.run.partitions import StagedInput
from flinkml_opt.solvers.base import Method, Progress

# A failure loses the job under way, so one lasts about this many times its own price, within these bounds.
_PRICES_IN_A_JOB = 30
_LEAST_SECONDS, _MOST_SECONDS = 3.0, 600.0
# Until a job has been timed: a slow worker's pace over its staged rows.
_BYTES_PER_SECOND = 2e9
_STORE_BYTES_PER_SECOND = 50e6
# No file of a job is removed before it ends, and they may take this share of the free disk.
_DISK_SHARE = 0.25


class JobLength:
    def __init__(self, engine: Engine, staged: StagedInput, method: Method, state_bytes: int) -> None:
        self._costs, self._method, self._disk = engine.costs, method, staged.workspace.disk
        self._pass_seconds = staged.dataset.nbytes / engine.parallelism / _BYTES_PER_SECOND
        self._pass_bytes = state_bytes * (2 + engine.parallelism // 2)
        # Without a shared disk, the state goes to the store and back between two jobs.
        moving = 0.0 if self._disk else 2 * state_bytes / _STORE_BYTES_PER_SECOND
        self._price = self._costs.job_seconds + moving

    def stages(self, progress: Progress) -> int:
        likely = progress.passes_left if progress.passes else self._method.likely_passes
        # Stages that turn out idle are insurance against one more job, and worth its price.
        stages = min(likely + self._price / self._costs.stage_seconds, self._costs.most_stages)
        seconds = min(max(_PRICES_IN_A_JOB * self._price, _LEAST_SECONDS), _MOST_SECONDS)
        stages = min(stages, seconds / max(self._pass_seconds, self._costs.stage_seconds))
        if self._disk:
            stages = min(stages, _DISK_SHARE * shutil.disk_usage(self._disk).free / self._pass_bytes)
        return max(int(stages), 1)

    def record(self, passes: int, seconds: float) -> None:
        if passes:
            self._pass_seconds = max(seconds - self._price, 0.0) / passes

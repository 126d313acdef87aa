"""How many stages to chain in the next job."""

from dataclasses import dataclass

from flinkml_opt.dataflow.engines.base import Engine

# Workers elsewhere save a checkpoint only as a job ends, so a failure costs up to this much work.
_JOB_SECONDS = 60.0
# Until a job has been timed: a slow worker's pace over its share of the input.
_BYTES_PER_SECOND = 200e6


@dataclass
class JobLength:
    engine: Engine
    fixed: int | None
    pass_seconds: float

    @classmethod
    def for_input(cls, engine: Engine, fixed: int | None, input_bytes: int) -> "JobLength":
        return cls(engine, fixed, input_bytes / engine.parallelism / _BYTES_PER_SECOND)

    def stages(self, likely_passes: int, most_passes: int) -> int | None:
        """None for a job that loops until the solver stops."""
        if self.fixed:
            return min(self.fixed, most_passes)
        if self.engine.loops:
            return None
        costs = self.engine.costs
        # Stages that turn out idle are insurance against one more job, and worth half its price.
        spare = min(int(costs.job_seconds / costs.stage_seconds / 2), likely_passes)
        stages = min(likely_passes + spare, most_passes, costs.most_stages)
        if not self.engine.in_process:
            budget = max(_JOB_SECONDS, 10 * costs.job_seconds)
            stages = min(stages, int(budget / (self.pass_seconds + costs.stage_seconds)))
        return max(stages, 1)

    def record(self, passes: int, seconds: float) -> None:
        if passes:
            self.pass_seconds = max(seconds - self.engine.costs.job_seconds, 0.0) / passes

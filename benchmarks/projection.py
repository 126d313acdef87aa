"""A model of `sgd`'s time on a cluster with an object store: its costs, checks of it, and a projection.

python -m benchmarks.projection [DATA_FOLDER]

seconds = start + jobs * job + bytes / workers * read
          + passes * (levels * stage + bytes / workers * sum + weights * (1 + merged) * travel)

`merged` counts the gradients that the mergers on one path up the tree receive. The costs are measured on
two TaskManagers that share no disk, with the store's delay and its limit on a connection.
"""

import math
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks import datasets, processes
from benchmarks.bench import LONG_TIMEOUT, OURS
from benchmarks.cases.store import cluster_and_store
from flinkml_opt.dataflow.stage import FAN_IN

_WIDE = 1_000_000


@dataclass(frozen=True)
class Fit:
    bytes: float
    features: int
    passes: int
    jobs: int = 1
    workers: int = 2

    @property
    def fan_ins(self) -> list[int]:
        senders, levels = self.workers, []
        while senders > 1:
            levels.append(min(senders, FAN_IN))
            senders = math.ceil(senders / FAN_IN)
        return levels


@dataclass(frozen=True)
class Costs:
    start: float
    job: float
    stage: float
    read: float
    sum: float
    travel: float

    def terms(self, fit: Fit) -> dict[str, float]:
        share = fit.bytes / fit.workers
        return {
            "start and jobs": self.start + fit.jobs * self.job,
            "reading": share * self.read,
            "stages": fit.passes * len(fit.fan_ins) * self.stage,
            "summing": fit.passes * share * self.sum,
            "weights and gradients": fit.passes * 8 * fit.features * (1 + sum(fit.fan_ins)) * self.travel,
        }


@dataclass
class Runs:
    flags: list[str]

    def seconds(self, url: str, passes: int, jobs: int = 1) -> float:
        descent = ["--loss=logistic", "--learning_rate=1e-4", f"--iterations={passes - 1}"]
        command = [*OURS, "sgd", "--input", url, *descent, f"--stages_per_job={passes // jobs}", *self.flags]
        if (run := processes.run(command, LONG_TIMEOUT)).error:
            raise SystemExit(run.error)
        return run.seconds


def measure(runs: Runs, narrow: str, wide: str, dense: str, dense_bytes: float) -> Costs:
    """Each cost is the difference between two fits that differ in that alone."""
    runs.seconds(narrow, 18)  # it warms the JVMs
    short, long = runs.seconds(narrow, 2), runs.seconds(narrow, 18)
    stage, job = (long - short) / 16, (runs.seconds(narrow, 18, jobs=3) - long) / 2
    travel = ((runs.seconds(wide, 18) - runs.seconds(wide, 2)) / 16 - stage) / (3 * 8 * _WIDE)
    dense_short, share = runs.seconds(dense, 2), dense_bytes / 2
    summing = (runs.seconds(dense, 18) - dense_short) / 16 - stage
    reading = dense_short - short - 2 * summing
    return Costs(short - job - 2 * stage, job, stage, reading / share, summing / share, travel)


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, cluster_and_store(Path(folder)) as (cluster, store):

        def two_rows(features: int) -> str:
            (path := Path(folder, f"{features}.libsvm")).write_text(f"1 1:1\n-1 {features}:1\n")
            return store.upload(path, path.name)

        def generated(name: str) -> tuple[str, float]:
            recipe = datasets.RECIPES[name]
            url = store.upload(datasets.generated(name, data, 0, False), name)
            return url, 8.0 * recipe.rows * (recipe.features or 0)

        runs = Runs([*cluster, *store.flags, f"--work_dir={store.root}/work"])
        costs = measure(runs, two_rows(2), two_rows(_WIDE), *generated("dense.parquet"))
        print(costs, "\n\n| check | predicted s | measured s |\n|---|---|---|")
        (medium, medium_bytes), (rows, rows_bytes) = generated("medium.parquet"), generated("rows-2m")
        for about, url, fit in (
            ("200,000 x 100", medium, Fit(medium_bytes, 100, 12, 3)),
            ("2M x 30", rows, Fit(rows_bytes, 30, 20, 2)),
            ("2M features", two_rows(2 * _WIDE), Fit(0, 2 * _WIDE, 10)),
        ):
            predicted, measured = sum(costs.terms(fit).values()), runs.seconds(url, fit.passes, fit.jobs)
            print(f"| {about}, {fit.passes} passes in {fit.jobs} | {predicted:.1f} | {measured:.1f} |")
    for features, row_bytes in ((100, 8 * 100), (_WIDE, 12 * 40)):
        for workers in (10, 100, 1000):
            jobs = 1 if workers == 10 else 3  # a wide job chains at least four stages
            terms = costs.terms(Fit(1e9 * row_bytes, features, 10, jobs, workers))
            parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in terms.items())
            print(f"{features:,} features on {workers} workers: {sum(terms.values()):.0f} s ({parts})")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else processes.ROOT / "benchmarks" / "data" / "full-0")

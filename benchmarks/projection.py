"""A model of a fit's time: its costs measured on the process cluster, checks, and a projection.

python -m benchmarks.projection

seconds = start + jobs * job + bytes / workers * read
          + passes * (levels * stage + bytes / workers * sum + broadcast + sending + merging + step)

The last four grow with the weights. Every worker fetches the query and writes its sums, the busiest
merger of each level fetches and writes, and one worker takes the step.
"""

import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import datasets, processes
from benchmarks.bench import LONG_TIMEOUT, OURS, timed
from benchmarks.wide_costs import Widths, time_tree, widths_of
from flinkml_opt import GradientDescent, LogisticLoss, Trainer
from flinkml_opt.dataflow.jobs import Job
from flinkml_opt.dataflow.merging import Tree
from flinkml_opt.dataflow.parcels import Post
from scripts.flink_cluster import LocalCluster

_DATA = processes.ROOT / "benchmarks" / "data" / "full-0"
_WORKERS = 2
_WIDE = 4_000_000
_WORKERS_IN_TURN = 64
_ONE_MERGE = Tree(_WORKERS)


@dataclass(frozen=True)
class Fit:
    bytes: float
    features: int
    passes: int
    jobs: int
    widths: Widths
    tree: Tree = _ONE_MERGE


def busiest(keys: int, workers: int) -> float:
    """How many keys the busiest worker gets, on average. Flink places them by their hash."""
    loads = np.random.default_rng(0).multinomial(keys, np.full(workers, 1 / workers), size=200)
    return float(loads.max(axis=1).mean())


@dataclass(frozen=True)
class Files:
    """Seconds a byte, to write sums into the work directory, and to fetch and add them."""

    write: float
    fetch: float

    def merging(self, tree: Tree, sums_bytes: float) -> float:
        senders, seconds = tree.workers, 0.0
        for _ in range(tree.levels):
            groups = math.ceil(senders / tree.fan_in)
            merger = sums_bytes / tree.slices * (min(senders, tree.fan_in) * self.fetch + self.write)
            seconds += busiest(groups * tree.slices, tree.workers) * merger
            senders = groups
        joining = tree.slices > 1
        return seconds + (senders + joining) * sums_bytes * self.fetch


@dataclass(frozen=True)
class Costs:
    start: float
    job: float
    stage: float
    read: float
    sum: float
    files: Files

    def terms(self, fit: Fit) -> dict[str, float]:
        share, weights = fit.bytes / fit.tree.workers, 8 * fit.features
        sums = weights * fit.widths.sums_bytes
        return {
            "start and jobs": self.start + fit.jobs * self.job,
            "reading": share * self.read,
            "stages": fit.passes * (fit.tree.levels + 1) * self.stage,
            "summing": fit.passes * share * self.sum,
            "broadcast": fit.passes * weights * fit.widths.query_bytes * self.files.fetch,
            "sending": fit.passes * sums * self.files.write,
            "merging": fit.passes * self.files.merging(fit.tree, sums),
            "step": fit.passes * weights * fit.widths.step_seconds,
        }


@dataclass
class Runs:
    flags: list[str]

    def seconds(self, path: Path, passes: int, jobs: int = 1, repeats: int = 2) -> float:
        descent = ["--loss=logistic", "--learning_rate=1e-4", f"--iterations={passes - 1}"]
        command = [*OURS, "sgd", "--input", path, *descent, f"--stages_per_job={passes // jobs}", *self.flags]
        figures = [timed("ours", command, LONG_TIMEOUT) for _ in range(repeats)]
        if failed := [figure.note for figure in figures if figure.value is None]:
            raise SystemExit(failed[0])
        return min(figure.value or 0 for figure in figures)


def _staged_bytes(name: str) -> float:
    recipe = datasets.RECIPES[name]
    return 8.0 * recipe.rows * (recipe.features or 0)


def measure(runs: Runs, scratch: Path, files: Files) -> Costs:
    """Each cost is the difference between two fits that differ in that alone."""
    narrow = scratch / "narrow.libsvm"
    narrow.write_text("1 1:1\n-1 2:1\n")
    short, long = runs.seconds(narrow, 2, repeats=3), runs.seconds(narrow, 18)
    stage = (long - short) / 16
    job = (runs.seconds(narrow, 18, jobs=6) - long) / 5
    dense, size = datasets.generated("dense.parquet", _DATA, 0, False), _staged_bytes("dense.parquet")
    dense_short = runs.seconds(dense, 2)
    summing = (runs.seconds(dense, 18) - dense_short) / 16 - stage
    reading = dense_short - short - 2 * summing
    share = size / _WORKERS
    return Costs(short - job - 2 * stage, job, stage, reading / share, summing / share, files)


def measure_files(post: Post) -> Files:
    sending, (merging,) = min((time_tree(Tree(8), _WIDE, post) for _ in range(3)), key=lambda run: run[1])
    return Files(median(sending) / (8 * _WIDE), merging / 8 / (8 * _WIDE))


def check_merging(files: Files, post: Post) -> None:
    sliced = Tree.for_weights(_WORKERS_IN_TURN, _WIDE)
    for name, tree in (("whole", replace(sliced, slices=1)), ("by slices", sliced)):
        paths = [
            sum(
                busiest(len(level), tree.workers) * median(level)
                for level in time_tree(tree, _WIDE, post)[1:]
            )
            for _ in range(2)
        ]
        about = f"the longest path of a merge of {tree.workers} gradients, {name}"
        print(f"| {about} | {files.merging(tree, 8 * _WIDE):.3f} | {min(paths):.3f} |")


def check_fits(costs: Costs, descent: Widths, runs: Runs, scratch: Path) -> None:
    def check(path: Path, fit: Fit) -> None:
        predicted, measured = sum(costs.terms(fit).values()), runs.seconds(path, fit.passes, fit.jobs)
        print(f"| {path.name}, {fit.passes} passes in {fit.jobs} | {predicted:.1f} | {measured:.1f} |")

    for name, passes, jobs in (("medium.parquet", 12, 3), ("rows-2m", 20, 2), ("rows-20m", 10, 1)):
        fit = Fit(_staged_bytes(name), datasets.RECIPES[name].features or 0, passes, jobs, descent)
        check(datasets.generated(name, _DATA, 0, False), fit)
    wide = scratch / f"two rows of {_WIDE} features.libsvm"
    wide.write_text(f"1 1:1\n-1 {_WIDE}:1\n")
    check(wide, Fit(0, _WIDE, 18, 1, descent))


def project(costs: Costs, solvers: dict[str, Widths]) -> None:
    shapes = [("sgd", 100, 8 * 100), *((solver, 10_000_000, 12 * 40) for solver in solvers)]
    for solver, features, row_bytes in shapes:
        for workers in (10, 100, 1000):
            jobs = 1 if workers == 10 else 3  # a wide job chains at least four stages
            fit = Fit(
                1e9 * row_bytes, features, 10, jobs, solvers[solver], Tree.for_weights(workers, features)
            )
            terms, unsliced = costs.terms(fit), costs.terms(replace(fit, tree=Tree(workers)))["merging"]
            parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in terms.items())
            about = f"{solver}, {features:,} features on {workers} workers"
            print(f"projected, {about}: {sum(terms.values()):.0f} s ({parts}; merging whole {unsliced:.1f})")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch, post = Path(folder), Post(Job("timing", folder, in_process=False, lasting=False))
        files = measure_files(post)
        optimizers = {
            "sgd": GradientDescent(loss_function=LogisticLoss()),
            "train": Trainer(loss_function=LogisticLoss(), regularization_constant=1e-5),
        }
        solvers = {name: widths_of(each.method(), _WIDE, post) for name, each in optimizers.items()}
        print(files, solvers, "\n\n| check | predicted s | measured s |\n|---|---|---|")
        check_merging(files, post)
        with LocalCluster(scratch / "cluster") as cluster:
            runs = Runs([*cluster.flags(), f"--work_dir={folder}/work", f"--parallelism={_WORKERS}"])
            costs = measure(runs, scratch, files)
            check_fits(costs, solvers["sgd"], runs, scratch)
    print(f"\n{costs}")
    project(costs, solvers)


if __name__ == "__main__":
    main()

"""File to model: the two workloads on three engines, then other shapes and objectives."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import FLINK, Bench, memory_of
from benchmarks.cases.case import Case
from benchmarks.contest import Contest, Problem
from benchmarks.objective import Objective
from benchmarks.results import Row, best

DENSE = Problem("dense.parquet", Objective(1e-4))
SPARSE = Problem("sparse.libsvm", Objective(1e-5))
CHOLESKY, CG = "scikit-learn newton-cholesky", "scikit-learn newton-cg"
_LONG_FIT_SECONDS = 10
# Each with its flags, and its targets against Spark for `train` and for `sgd`.
_ENGINES = [
    ("local", ("--runner=local",), (15, 3)),
    ("DirectRunner", ("--runner=DirectRunner",), (10, 3)),
    ("embedded Flink", FLINK, (5, 1)),
]


def _workload(name: str, problem: Problem, stable_rate: float, *solvers: str) -> Case:
    descent = ("--iterations=100", f"--learning_rate={stable_rate}", "--learning_rate_method=constant")

    def measure(bench: Bench) -> Iterator[Row]:
        contest = Contest(bench, problem)
        ours, peers = contest.ours("train", "--runner=local"), [contest.peer(solver) for solver in solvers]
        yield Row(f"{name}: `train`, local, against libraries", ours, peers, times_better=3)
        fastest = [memory_of(peer) for peer in [best(peers)] if peer]
        yield Row(f"{name}: `train`, local, memory", memory_of(ours), fastest, times_better=2, unit="MB")
        spark = [contest.spark()]
        for engine, flags, targets in _ENGINES:
            fits = contest.ours("train", *flags), contest.ours("sgd", *descent, *flags)
            for about, fit, target in zip(("`train`", "`sgd`, 100 passes"), fits, targets, strict=True):
                yield Row(f"{name}: {about}, {engine}", fit, spark, times_better=target)

    return Case(name, "`train` and `sgd` on three engines", measure, problem=problem, solvers=solvers)


def long_fit_target(row: Row) -> Row:
    """Twice as fast, where the best peer takes long enough for start-up not to decide."""
    peer = best(row.peers)
    return replace(row, times_better=2) if peer and (peer.value or 0) >= _LONG_FIT_SECONDS else row


def _fit(name: str, about: str, data: str, objective: Objective, *solvers: str) -> Case:
    problem = Problem(data, objective)

    def measure(bench: Bench) -> Iterator[Row]:
        contest = Contest(bench, problem)
        row = long_fit_target(Row(about, contest.ours("train"), [contest.peer(solver) for solver in solvers]))
        yield row
        # Spark wants class labels from 0, which the public files do not all have.
        if bench.spark_everywhere and row.times_better and not data.startswith("libsvm/"):
            spark = contest.spark(max(bench.timeout, 6 * (row.ours.value or 0)))
            yield Row(f"{about}, against Spark", row.ours, [spark], times_better=5)

    return Case(name, about, measure, problem=problem, solvers=solvers)


WORKLOADS = [_workload("dense", DENSE, 1e-3, CHOLESKY, "glum"), _workload("sparse", SPARSE, 0.5, "LIBLINEAR")]
SHAPES = [
    _fit("tall", "20M x 10", "tall.parquet", Objective(1e-4), CHOLESKY),
    _fit("wide", "100,000 x 2,000", "wide.parquet", Objective(1e-2), CHOLESKY),
    _fit("l1", "dense, L1", "dense.parquet", Objective(1e-3, penalty="l1"), "glum"),
    _fit("files", "1,000 Parquet files, 1M x 20", "files", Objective(1e-4), CHOLESKY),
    _fit("gzip", "one gzip file, 300,000 x 100,000", "gzip.libsvm.gz", Objective(1e-5), "LIBLINEAR"),
    _fit("float32", "float32 Parquet, 1M x 100", "float32.parquet", Objective(1e-4), CHOLESKY),
    _fit("a9a", "`a9a`", "libsvm/a9a", Objective(1e-4), "LIBLINEAR"),
    _fit("l1-sparse", "gzip file, L1", "gzip.libsvm.gz", Objective(1e-4, penalty="l1"), "LIBLINEAR"),
    _fit("hinge", "gzip file, hinge", "gzip.libsvm.gz", Objective(1e-4, loss="hinge"), "LIBLINEAR"),
]
SLOW_SHAPES = [
    _fit("fashion", "Fashion-MNIST, multinomial", "fashion.parquet", Objective(1e-3), CG),
    _fit("sector", "`sector`, multinomial", "libsvm/sector.scale.bz2", Objective(1e-5), CG),
    _fit("hinge-large", "sparse, hinge", "sparse.libsvm", Objective(1e-5, loss="hinge"), "LIBLINEAR"),
    _fit("huge", "5M x 10M sparse", "huge.libsvm", Objective(1e-5), "LIBLINEAR"),
]

"""The other ways in: `optimize`, `--cv`, `evaluate` and mini-batches."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.bench import OURS, Bench, program, timed
from benchmarks.cases.case import Case
from benchmarks.cases.fits import CHOLESKY, DENSE, SPARSE, long_fit_target
from benchmarks.contest import Contest, Problem
from benchmarks.objective import Objective
from benchmarks.results import Row

MEDIUM = Problem("medium.parquet", Objective(1e-4))
_BATCHES = ("--batch_fraction=0.01", "--learning_rate=1", "--learning_rate_method=constant")


def _optimize(bench: Bench) -> Iterator[Row]:
    contest = Contest(bench, MEDIUM)
    for form in ("list", "PTransform", "PCollection"):
        command = program("optimize", form, contest.path, contest.weights, contest.objective.strength)
        ours = contest.judged("ours", command, contest.weights)
        yield long_fit_target(Row(f"`optimize` of a {form}, 200,000 x 100", ours, [contest.peer(CHOLESKY)]))


def _batches(bench: Bench) -> Iterator[Row]:
    path, model = bench.warm("mixed.parquet"), bench.scratch / "model.json"
    ours = timed("ours", program("batches", path, model))
    flags = ["--input", path, "--output", model, "--runner=DirectRunner", "--json"]
    command = timed("the command on DirectRunner", [*OURS, "train", *flags])
    yield Row("`Train` on Arrow batches, 245,000 rows", ours, [command], within=2)


def _cross_validation(bench: Bench) -> Iterator[Row]:
    path = bench.warm(MEDIUM.data)
    flags = ["--output", bench.scratch / "model.json", "--loss=logistic", "--standardize=off", "--json"]
    ours = timed("ours", [*OURS, "train", "--input", path, "--cv=5", *flags])
    peer = timed("LogisticRegressionCV", bench.peer("scikit", "cv", path), bench.timeout)
    yield long_fit_target(Row("`--cv 5`, 200,000 x 100, each on its own 20 lambdas", ours, [peer]))


def _evaluate(bench: Bench) -> Iterator[Row]:
    contest = Contest(bench, DENSE)
    timed("the model to evaluate", contest.command("train"))
    ours = timed("ours", [*OURS, "evaluate", "--model", contest.model, "--input", contest.path])
    peer = timed("scikit-learn", bench.peer("scikit", "evaluate", contest.path, contest.model), bench.timeout)
    yield Row("dense: `evaluate`", ours, [peer])


def _mini_batches(bench: Bench) -> Iterator[Row]:
    """Ours runs ever longer, until it reaches the objective of Vowpal Wabbit's one pass."""
    contest = Contest(bench, SPARSE)
    command = bench.peer("vowpal", bench.warm("sparse.vw"), contest.weights, contest.objective.to_json())
    peer = contest.judged("Vowpal Wabbit", command, contest.weights, bench.timeout, exact=False)
    for iterations in (100, 300, 1000):
        ours = contest.ours("sgd", f"--iterations={iterations}", *_BATCHES)
        if ours.gap is None or peer.gap is None or ours.gap <= peer.gap:
            break
        ours = replace(
            ours, lower_bound=True, note=f"short of the peer's objective after {iterations} batches"
        )
        if (ours.value or 0) > 2 * (peer.value or 0):
            break
    yield long_fit_target(Row("sparse: `sgd` in batches of 1%", ours, [peer]))


CASES = [
    Case("optimize", "the three forms of optimize", _optimize, problem=MEDIUM, solvers=(CHOLESKY,)),
    Case("batches", "Train on Arrow batches", _batches, ("mixed.parquet",)),
    Case("cv", "choosing lambda", _cross_validation, (MEDIUM.data,)),
    Case("evaluate", "metrics on the dense workload", _evaluate, (DENSE.data,)),
    Case("mini-batch", "sgd beside Vowpal Wabbit", _mini_batches, ("sparse.vw",), SPARSE),
]

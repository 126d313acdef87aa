"""The same answer from every form of `optimize`, on DirectRunner, Flink and Prism."""

import pickle
import tempfile

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import AsSingleton
from apache_beam.testing.util import assert_that
from sklearn.linear_model import LogisticRegression

import flinkml_opt as fo
from flinkml_opt import GradientDescent, GradientSum, LabeledVector, WeightVector
from flinkml_opt.run import block_cache
from tests import extensions, reference
from tests.flink.support import require_java
from tests.reference import descend, flat, points, problem, write_libsvm
from tests.support import require_prism, run_command, run_json

X, Y = problem(rows=300)
POINTS = points(X, Y, mixed=True)
TABLE = pa.table({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "b", "a"), "y": np.where(Y > 0, "yes", "no")})


@pytest.fixture(
    scope="module",
    params=[
        "direct",
        pytest.param("flink", marks=pytest.mark.flink),
        pytest.param("prism", marks=pytest.mark.server),
    ],
)
def options(request):
    if request.param == "direct":
        yield PipelineOptions([], runner="FnApiRunner", parallelism=2)
    elif request.param == "prism":
        require_prism()
        yield PipelineOptions([], runner="PrismRunner", parallelism=2)
    else:
        require_java()
        with fo.flink_options(PipelineOptions([], parallelism=2)) as flink:
            yield flink


def logistic(**parameters):
    return GradientDescent(loss_function=fo.LogisticLoss(), **{"iterations": 4, **parameters})


def close_to(expected, pick=flat):
    def check(results):
        (result,) = results
        np.testing.assert_allclose(pick(result), expected, rtol=1e-9, atol=1e-12)

    return check


@pytest.mark.parametrize("parameters", [{}, {"batch_fraction": 0.4, "standardize": "on"}])
def test_three_forms_agree(options, parameters):
    sgd, start = logistic(**parameters), WeightVector([0.1, 0.0, -0.1, 0.2], 0.3)
    check = close_to(flat(sgd.optimize(POINTS, start)))
    check([sgd.optimize(POINTS, start, options=options)])
    check([sgd.optimize(beam.Create(POINTS), start, options=options)])
    with beam.Pipeline(options=options) as pipeline:
        initial = pipeline | "Start" >> beam.Create([start])
        assert_that(sgd.optimize(pipeline | beam.Create(POINTS), initial), check)


def test_gradient_sum_on_plain_points(options):
    start = WeightVector([0.1, 0.0, -0.1, 0.2], 0.3)
    loss, gradient, intercept = reference.sums("logistic", X, Y, start.weights, 0.3)
    with beam.Pipeline(options=options) as pipeline:
        weights = AsSingleton(pipeline | "Weights" >> beam.Create([start]))
        combine = beam.CombineGlobally(GradientSum(fo.LogisticLoss()), weights).without_defaults()
        expected = close_to([loss, *gradient, intercept, 300], lambda s: [s.loss, *flat(s.gradient), s.count])
        assert_that(pipeline | beam.Create(POINTS) | combine, expected)


def test_gradient_sum_changes_only_its_first_accumulator():
    combiner, weights = pickle.loads(pickle.dumps(GradientSum(fo.SquaredLoss()))), WeightVector(np.ones(4))
    parts = [combiner.create_accumulator(weights) for _ in range(4)]
    combiner.add_input(parts[1], fo.Block(X[:100], Y[:100]), weights)
    combiner.add_input(parts[2], fo.Block(X[100:200], Y[100:200]), weights)
    for point in POINTS[200:]:
        combiner.add_input(parts[3], point, weights)
    total = combiner.extract_output(combiner.merge_accumulators(iter(parts), weights), weights)
    assert total.loss == pytest.approx(reference.sums("squared", X, Y, np.ones(4), 0)[0])
    assert [combiner.extract_output(part, weights).count for part in parts[1:]] == [100, 100, 100]
    assert combiner.extract_output(combiner.merge_accumulators([], weights), weights).count == 0


def test_gradient_sum_refuses_a_label_of_zero():
    combiner, weights = GradientSum(fo.HingeLoss()), WeightVector([0.0])
    accumulator = combiner.add_input(combiner.create_accumulator(weights), LabeledVector(0, [1.0]), weights)
    with pytest.raises(fo.InputError, match=r"labels \[-1, 1\], and one is 0"):
        combiner.extract_output(accumulator, weights)


def test_one_stage_a_job_stops_where_the_rule_does(options, tmp_path):
    sgd = logistic(iterations=50, learning_rate=2.0, convergence_threshold=0.05)
    expected = sgd.solve(POINTS)
    fit = sgd.fit(write_libsvm(tmp_path / "rows", X, Y), options=options, stages_per_job=1)
    close_to(flat(expected.weight_vector))([fit.solution.weight_vector])
    assert fit.summary["jobs"] - 1 == fit.summary["passes"] == expected.passes < 10  # one job reads


def test_two_workers_sum_at_once(options, tmp_path):
    sgd = GradientDescent(loss_function=extensions.Meeting(), iterations=2)
    fit = sgd.fit(write_libsvm(tmp_path / "rows", X, Y), options=options)
    close_to(flat(logistic(iterations=2).optimize(POINTS)))([fit.solution.weight_vector])


def test_a_users_own_classes(options):
    loss = fo.GenericLossFunction(extensions.LogCosh(), extensions.TanhPrediction())
    sgd = GradientDescent(loss_function=loss, iterations=3, learning_rate=1.0)
    sgd.set_regularization_penalty(extensions.NonNegative()).set_learning_rate_method(extensions.Halving())

    def objective(point):
        return np.mean(np.log(np.cosh(np.tanh(X @ point[:4] + point[4]) - Y)))

    point = np.zeros(5)
    for rate in (1.0, 0.5, 0.25):
        point -= (
            rate * np.array([objective(point + h) - objective(point - h) for h in 1e-6 * np.eye(5)]) / 2e-6
        )
        point[:4] = np.maximum(point[:4], 0)
    np.testing.assert_allclose(flat(sgd.optimize(beam.Create(POINTS), options=options)), point, atol=1e-8)

    w, b, _ = descend("squared", X, Y, [0.1])
    whole = GradientDescent(loss_function=extensions.WholeSquares(), iterations=1)
    close_to([*w, b])([whole.optimize(POINTS, options=options)])


def test_a_fault_in_a_users_class_is_raised_and_not_retried(options, tmp_path):
    sgd = GradientDescent(loss_function=extensions.Broken(str(tmp_path / "calls")))
    with pytest.raises(ZeroDivisionError, match="user's loss"):
        sgd.optimize(POINTS, options=options)
    assert len((tmp_path / "calls").read_text()) <= 2


def test_empty_input_and_divergence_fail(options):
    with pytest.raises(fo.InputError, match="empty"):
        logistic().optimize(beam.Create([]), options=options)
    wild = GradientDescent(loss_function=fo.SquaredLoss(), learning_rate=50.0, iterations=2)
    for data, message in (([], "input is empty"), (POINTS, "diverged")):
        with pytest.raises(Exception, match=message), beam.Pipeline(options=options) as pipeline:
            wild.optimize(pipeline | beam.Create(data))


def test_the_lazy_form_runs_long_graphs_and_refuses_longer(options):
    sgd = logistic(iterations=8 if options.get_all_options()["runner"] == "FnApiRunner" else 32)
    with beam.Pipeline(options=options) as pipeline:
        rows = pipeline | beam.Create(POINTS)
        assert_that(sgd.optimize(rows), close_to(flat(sgd.optimize(POINTS))))
        with pytest.raises(fo.UsageError, match=r"at most \d+ iterations, or give .* root PTransform"):
            logistic(iterations=1000).optimize(rows)


@pytest.mark.parametrize("threshold", [0.05, 0.01])
def test_the_lazy_form_stops_before_and_after_a_gate(options, threshold):
    sgd = logistic(iterations=15, learning_rate=2.0, convergence_threshold=threshold)
    expected = sgd.solve(POINTS)
    assert expected.status == "converged" and (expected.passes <= 6) == (threshold == 0.05)
    with beam.Pipeline(options=options) as pipeline:
        assert_that(sgd.optimize(pipeline | beam.Create(POINTS)), close_to(flat(expected.weight_vector)))


def test_the_lazy_form_with_workers_in_another_process():
    options = PipelineOptions([], runner="FnApiRunner", direct_running_mode="multi_processing")
    with beam.Pipeline(options=options) as pipeline:
        assert_that(
            logistic().optimize(pipeline | beam.Create(POINTS)), close_to(flat(logistic().optimize(POINTS)))
        )


def test_trainer_and_train_in_a_users_pipeline(options):
    trainer = fo.Trainer(max_passes=12, tolerance=1e-10)
    expected = trainer.solve(POINTS).objective
    assert trainer.solve(beam.Create(POINTS), options=options).objective == pytest.approx(expected, rel=1e-6)
    with beam.Pipeline(options=options) as pipeline:
        table = pipeline | beam.Create(TABLE.to_pylist())
        assert_that(table | fo.Predict(table | fo.Train(label="y", optimizer=trainer)), has_the_right_chances)


def has_the_right_chances(predictions):
    x, is_b = X[:, 0], X[:, 1] > 0
    features = np.c_[(x - x.mean()) / x.std(), ~is_b, is_b]
    expected = LogisticRegression(tol=1e-10).fit(features, Y).predict_proba(features)[:, 1]
    found = sorted(row["probability_yes"] for row in predictions)
    np.testing.assert_allclose(found, np.sort(expected), atol=1e-4)


def test_train_on_arrow_batches_in_a_plain_pipeline(tmp_path):
    pq.write_table(TABLE, tmp_path / "rows.parquet", row_group_size=128)
    with beam.Pipeline() as pipeline:
        batches = pipeline | beam.io.ReadFromParquetBatched(str(tmp_path / "rows.parquet"))
        model = batches | fo.Train(label="y", optimizer=fo.Trainer(max_passes=8, tolerance=1e-10))
        assert_that(pipeline | beam.Create(TABLE.to_pylist()) | fo.Predict(model), has_the_right_chances)


@pytest.mark.server
def test_the_commands_on_prism(tmp_path):
    require_prism()
    rows, model = write_libsvm(tmp_path / "rows", X, Y), tmp_path / "model.json"
    common = ["--input", rows, "--runner=PrismRunner"]
    done = run_command("sgd", *common, "--loss=logistic", "--iterations=2", "--output", model, "--quiet")
    assert (done.returncode, done.stderr) == (0, "")
    w, b, _ = descend("logistic", X, Y, [0.1, 0.1 / 2**0.5])
    close_to([*w, b])([fo.Model.load(model).weight_vector])
    assert run_json("train", *common)["objective"] == pytest.approx(fo.Trainer().solve(POINTS).objective)
    assert run_json("evaluate", *common, "--model", model)["accuracy"] == np.mean(np.sign(X @ w + b) == Y)
    run_json("predict", *common, "--model", model, "--output", tmp_path / "scores.parquet")
    np.testing.assert_allclose(pq.read_table(tmp_path / "scores.parquet")["score"], X @ w + b)


def test_wide_gradients_travel_as_handles(options, tmp_path):
    (tmp_path / "rows").write_text("1 1:1 600000:2\n-1 2:1\n1 3:1\n-1 600000:-1\n")
    dense = np.array([[1, 0, 0, 2], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, -1.0]])
    w, _, _ = descend("logistic", dense, [1, -1, 1, -1], [0.1, 0.1 / 2**0.5])
    weights = logistic(iterations=2).fit(tmp_path / "rows", options=options).model.weights
    np.testing.assert_allclose(weights[[0, 1, 2, -1]], w)
    assert np.count_nonzero(weights) == 4


@pytest.mark.parametrize("seed", range(3))
def test_same_answer_for_any_shards_workers_and_jobs(seed, tmp_path):
    random = np.random.default_rng(seed)
    X, y = problem(rows=int(random.integers(8, 200)), seed=seed)
    sgd = logistic(
        batch_fraction=random.choice([1.0, 0.5]), standardize=random.choice(["on", "off"]), iterations=3
    )
    expected = sgd.fit(write_libsvm(tmp_path / "whole", X, y), options=PipelineOptions([], parallelism=1))
    (tmp_path / "parts").mkdir()
    for number, rows in enumerate(np.split(np.arange(len(y)), np.sort(random.integers(0, len(y), 4)))):
        write_libsvm(tmp_path / "parts" / f"part-{number}", X[rows], y[rows])
    workers = PipelineOptions([], parallelism=[2, 3, 9][seed])  # the last merges in a tree
    fit = sgd.fit(tmp_path / "parts", options=workers, stages_per_job=int(random.integers(2, 5)))
    close_to(flat(expected.solution.weight_vector))([fit.solution.weight_vector])


def test_more_workers_than_rows():
    rows = [LabeledVector(1, [1.0]), LabeledVector(-1, [-2.0])]
    close_to(flat(logistic().optimize(rows)))(
        [logistic().optimize(rows, options=PipelineOptions([], parallelism=5))]
    )


@pytest.mark.server
def test_other_processes_as_workers(tmp_path):
    options = PipelineOptions([], direct_running_mode="multi_processing", parallelism=1)
    with pytest.raises(fo.UsageError, match="work_dir"):
        logistic().optimize(POINTS, options=options)
    weights = logistic().optimize(POINTS, options=options, work_dir=tmp_path)
    close_to(flat(logistic().optimize(POINTS)))([weights])
    assert not list(tmp_path.iterdir())
    rows, page = write_libsvm(tmp_path / "rows", X, Y), tmp_path / "page.html"
    fo.Trainer().fit(rows, options=options, work_dir=tmp_path, report=page)
    assert "ROC" in page.read_text()


@pytest.mark.parametrize(
    ("memory", "disk", "makes", "mapped"), [(1e9, 0, 3, 0), (3 * 16 * len(Y), 1e9, 3, 3), (0, 0, 6, 0)]
)
def test_the_block_cache_keeps_to_its_budget(memory, disk, makes, mapped, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cache, made = block_cache.BlockCache(block_cache.Budget(memory, disk, np.inf)), []

    def make():
        made.append(fo.Block(X.copy(), Y))
        return made[-1], None

    blocks = [cache.get("run", key, make) for key in (0, 1, 2, 0, 1, 2)]
    assert all(np.array_equal(block.features, X) for block in blocks)
    assert (len(made), sum(not block.features.flags.writeable for block in blocks[:3])) == (makes, mapped)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("labels", [[-1.0, 1.0], [0.0, 127.0], [0.0, 300.0], [0.5, 1.0], [1e300, -1e300]])
def test_cached_labels_come_back_as_they_were_and_share_one_memo(labels):
    cache = block_cache.BlockCache(block_cache.Budget(1e6, 0, np.inf))
    blocks = [cache.get("run", 0, lambda: (fo.Block(np.eye(2), np.array(labels)), None)) for _ in range(2)]
    for block in blocks:
        np.testing.assert_array_equal(block.labels, np.array(labels), strict=True)
    assert blocks[0].memo is blocks[1].memo


@pytest.mark.server
def test_direct_runner_can_plan_the_longest_graph():
    sgd = logistic(iterations=149)
    with beam.Pipeline() as pipeline:
        assert_that(sgd.optimize(pipeline | beam.Create(POINTS)), close_to(flat(sgd.optimize(POINTS))))

import io
import tracemalloc
from functools import reduce

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import metrics as reference

from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.model.metrics.evaluation import EvaluationQuery, metrics_of
from flinkml_opt.model.metrics.gate import Gate
from flinkml_opt.model.metrics.ranking import FULL_RESOLUTION, Curve, ScoreSummary
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, SquaredLoss
from flinkml_opt.objective.named_losses import GammaLoss, HuberLoss, PoissonLoss, TweedieLoss
from flinkml_opt.serialization import Packed, unpack
from tests.scoring.models import vector_model


def stored(value):
    stream = io.BytesIO()
    Packed(value).write(stream)
    return unpack(stream.getvalue())


def evaluate(model, X, labels, weights=None):
    """In uneven blocks, each stored and read back as it is between workers."""
    query, block = stored(EvaluationQuery.of(model)), Block(X, np.asarray(labels, float), weights)
    parts = [stored(query.sums(block.take(rows))) for rows in (slice(1), slice(1, 3), slice(3, None))]
    return metrics_of(model, reduce(lambda total, part: total.merge(part), parts))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c", "d")])
@pytest.mark.parametrize("loss", [LogisticLoss(), HingeLoss()])
def test_a_classifier_has_the_metrics_of_scikit_learn(loss, classes, weighted):
    random, model, k = np.random.default_rng(1), vector_model(loss, classes), len(classes)
    X = random.integers(-1, 2, (500, 4)).astype(float)  # few distinct rows, so many ties
    X[0] *= 1000  # a probability that rounds to 0
    scores = X @ model.weights.T + model.intercept
    scores = np.column_stack([-scores / 2, scores / 2]) if k == 2 else scores
    actual = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    actual[0] = scores[0].argmin()
    weights = random.exponential(size=500) * (np.arange(500) % 9 != 1) if weighted else None
    found = evaluate(model, X, actual * 2 - 1 if k == 2 else actual, weights)

    predicted, given = scores.argmax(axis=1), {"sample_weight": weights}
    assert found["rows"] == 500
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(actual, predicted, **given))
    np.testing.assert_allclose(
        found["confusion_matrix"], reference.confusion_matrix(actual, predicted, **given)
    )
    if isinstance(loss, LogisticLoss):
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        scores = odds / odds.sum(axis=1, keepdims=True)
        assert found["log_loss"] == pytest.approx(reference.log_loss(actual, scores, **given))
    else:
        assert "log_loss" not in found
    own = np.eye(k)[actual]
    assert found["roc_auc"] == pytest.approx(reference.roc_auc_score(own, scores, **given))
    expected = reference.precision_recall_fscore_support(actual, predicted, zero_division=0, **given)
    expected += (reference.average_precision_score(own, scores, average=None, **given),)
    for key, values in zip(["precision", "recall", "f1", "support", "pr_auc"], expected, strict=True):
        assert [entry[key] for entry in found["per_class"]] == pytest.approx(values), key
    assert [entry["class"] for entry in found["per_class"]] == list(classes)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("loss", "power"),
    [(SquaredLoss(), 0), (PoissonLoss(), 1), (TweedieLoss(1.3), 1.3), (GammaLoss(), 2), (HuberLoss(1), None)],
)
def test_a_regression_has_the_metrics_of_scikit_learn(loss, power, weighted):
    random, model = np.random.default_rng(2), vector_model(loss)
    X, y = random.normal(size=(300, 4)), random.exponential(size=300)
    weights = random.exponential(size=300) * (np.arange(300) > 0) if weighted else None
    predicted, given = X @ model.weights + model.intercept, {"sample_weight": weights}
    predicted = np.exp(predicted) if power else predicted
    expected = {
        "rows": 300,
        "rmse": reference.root_mean_squared_error(y, predicted, **given),
        "mae": reference.mean_absolute_error(y, predicted, **given),
        "r2": reference.r2_score(y, predicted, **given),
    }
    if power is not None:
        expected["deviance"] = reference.mean_tweedie_deviance(y, predicted, power=power, **given)
    assert evaluate(model, X, y, weights) == pytest.approx(expected)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_many_classes_are_evaluated_without_holding_all_their_scores(monkeypatch, layout):
    random, model = np.random.default_rng(7), vector_model(LogisticLoss(), tuple(range(60)))
    X, actual = random.normal(size=(20_000, 4)), random.integers(60, size=20_000)
    probabilities = special.softmax(X @ model.weights.T + model.intercept, axis=1)
    for module in ("model", "metrics.classification"):
        monkeypatch.setattr(f"flinkml_opt.model.{module}.SCORES_AT_ONCE", 50_000)
    monkeypatch.setattr("flinkml_opt.model.metrics.ranking._TOTAL_RESOLUTION", 1)
    tracemalloc.start()
    sums = EvaluationQuery.of(model).sums(Block(layout(X), actual * 1.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = metrics_of(model, sums)
    assert peak < probabilities.nbytes
    assert found["accuracy"] == np.mean(probabilities.argmax(axis=1) == actual)
    assert found["log_loss"] == pytest.approx(reference.log_loss(actual, probabilities))
    areas = [reference.roc_auc_score(actual == c, probabilities[:, c]) for c in (0, 31, 59)]
    assert [found["per_class"][c]["roc_auc"] for c in (0, 31, 59)] == pytest.approx(areas, abs=5e-4)


def test_r2_keeps_its_digits_when_labels_are_timestamps():
    random, model = np.random.default_rng(3), vector_model(SquaredLoss())
    model.weight_vector.intercept += 1.8e9
    X = random.normal(size=(200, 4))
    y = model.predict(X) + random.normal(size=200)
    assert evaluate(model, X, y)["r2"] == pytest.approx(reference.r2_score(y, model.predict(X)), rel=1e-6)


def test_what_is_undefined_is_none_and_never_nan():
    X = np.random.default_rng(4).normal(size=(9, 4))
    one_class = evaluate(vector_model(LogisticLoss(), (0, 1)), X, np.ones(9))
    assert one_class["roc_auc"] is None and one_class["per_class"][0]["pr_auc"] is None
    assert evaluate(vector_model(SquaredLoss()), X, np.ones(9))["r2"] == 0
    assert evaluate(vector_model(PoissonLoss()), X, -np.ones(9))["deviance"] is None
    assert evaluate(vector_model(PoissonLoss()), X * 1e5, np.ones(9))["rmse"] is None
    with pytest.raises(InputError, match="weight 0"):
        evaluate(vector_model(SquaredLoss()), X, np.ones(9), np.zeros(9))


def summarise(scores, weights, resolution, block_rows):
    starts = range(0, len(scores), block_rows)
    parts = (ScoreSummary.of(*(v[s : s + block_rows] for v in (scores, weights)), resolution) for s in starts)
    return reduce(ScoreSummary.merge, parts)


SHAPES = {
    "crowded near zero": lambda z, own: z * 1e-200,
    "in a narrow band, with outliers": lambda z, own: np.where(abs(z) > 4.5, z * 1e9, -7 + z * 1e-11),
    "one class in a narrow band": lambda z, own: np.where(own, 2.5 + z * 1e-12, z),
    "mostly tied": lambda z, own: np.where(z < 1, 0.0, z),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_areas_are_within_1e_4_after_thinning(shape):
    random, rows = np.random.default_rng(5), 600_000
    own = random.random(rows) < (0.5 if shape == "mostly tied" else 0.002)
    scores, weights = SHAPES[shape](random.normal(size=rows) + 2 * own, own), random.exponential(size=rows)
    sides = [summarise(scores[side], weights[side], FULL_RESOLUTION, 50_000) for side in (own, ~own)]
    assert sides[1].points.shape[1] < (~own).sum() / 2
    curve = Curve.of(*sides)
    assert curve.roc_auc == pytest.approx(
        reference.roc_auc_score(own, scores, sample_weight=weights), abs=1e-4
    )
    exact = reference.average_precision_score(own, scores, sample_weight=weights)
    assert curve.average_precision == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("in_order", [False, True])
def test_a_summary_stays_small_and_within_its_bound_over_many_merges(in_order):
    scores = np.random.default_rng(6).normal(size=500_000)
    summary = summarise(np.sort(scores) if in_order else scores, np.ones(len(scores)), 256, 300)
    kept, weights = summary.points
    assert len(kept) <= 4 * 256 * len(summary.tiers) <= 8 * 1024
    order = np.argsort(kept)
    ranks = np.searchsorted(np.sort(scores), kept[order], "right")
    assert np.abs(np.cumsum(weights[order]) - ranks).max() / len(scores) <= len(summary.tiers) / (2 * 256)


@pytest.mark.parametrize(
    ("metric", "new", "old", "passed"),
    [
        *[("log_loss", 0.504, 0.5, True), ("log_loss", 0.506, 0.5, False), ("accuracy", 0.9, 0.8, True)],
        *[("accuracy", 0.79, 0.8, False), ("r2", -1.005, -1.0, True), ("rmse", None, 3.0, False)],
        *[("rmse", 0.0, 0.0, True)],
    ],
)
def test_the_gate_knows_which_way_is_worse(metric, new, old, passed):
    assert Gate(metric, 0.01).verdict({metric: new}, {metric: old})["passed"] is passed


def test_the_gate_compares_by_what_both_models_have():
    logistic, hinge = vector_model(LogisticLoss(), (0, 1)), vector_model(HingeLoss(), (0, 1))
    poisson, squared = vector_model(PoissonLoss()), vector_model(SquaredLoss())
    pairs = [(logistic, logistic), (logistic, hinge), (poisson, poisson), (poisson, squared)]
    assert [Gate.between(*pair).metric for pair in pairs] == ["log_loss", "accuracy", "deviance", "rmse"]
    with pytest.raises(UsageError, match="accuracy, roc_auc"):
        Gate.between(logistic, hinge, "log_loss")
    with pytest.raises(UsageError, match="classifier"):
        Gate.between(logistic, squared)
    with pytest.raises(UsageError, match="margin"):
        Gate.between(hinge, hinge, margin=float("nan"))
    with pytest.raises(InputError, match="baseline's predictions overflow"):
        Gate("rmse", 0).verdict({"rmse": 3.0}, {"rmse": None})
    with pytest.raises(InputError, match="neither"):
        Gate("roc_auc", 0).verdict({"roc_auc": None}, {"roc_auc": None})

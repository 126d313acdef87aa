import csv
import io

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest

from flinkml_opt.errors import UsageError
from flinkml_opt.model.export.onnx import write_onnx
from flinkml_opt.model.export.spreadsheet import write_coefficients, write_csv
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, SquaredLoss
from flinkml_opt.objective.named_losses import PoissonLoss
from tests.scoring.models import customers, table_model, vector_model
from tests.scoring.test_model import OwnLoss

onnxruntime.disable_telemetry_events()


def assert_onnx_scores_alike(model, rows, feeds, path):
    write_onnx(model, path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    predictions, scores, *probabilities = session.run(None, feeds)
    assert list(predictions) == pytest.approx(list(model.predict(rows)), rel=1e-9)
    np.testing.assert_allclose(scores, model.scores(rows), rtol=1e-9, strict=True)
    assert len(probabilities) == model.has_probabilities
    for found in probabilities:
        np.testing.assert_allclose(found, model.probabilities(rows), rtol=1e-9)


@pytest.mark.parametrize(
    ("loss", "classes"),
    [
        *[(SquaredLoss(), None), (PoissonLoss(), None), (LogisticLoss(), ("no", "sí"))],
        *[(LogisticLoss(), (1, 2, 3)), (HingeLoss(), (False, True)), (OwnLoss(), (0.5, 1, 2))],
    ],
)
def test_onnxruntime_scores_vectors_like_predict(tmp_path, loss, classes):
    X = np.random.default_rng(0).normal(size=(40, 4)) * 3
    assert_onnx_scores_alike(vector_model(loss, classes), X, {"features": X}, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("classes", "headings"), [(None, ["weight"]), ("abc", [f"weight_{c}" for c in "abc"])]
)
def test_the_coefficient_table_holds_the_exact_weights(tmp_path, monkeypatch, classes, headings):
    monkeypatch.setattr("flinkml_opt.model.export.spreadsheet._CELLS_AT_ONCE", 6)
    model = vector_model(LogisticLoss() if classes else SquaredLoss(), classes and tuple(classes))
    write_coefficients(model, tmp_path / "weights.csv")
    header, intercept, *rows = csv.reader(io.StringIO((tmp_path / "weights.csv").read_text()))
    assert header == ["feature", *headings]
    assert [row[0] for row in (intercept, *rows)] == ["(intercept)", "1", "2", "3", "4"]
    assert list(map(float, intercept[1:])) == list(np.atleast_1d(model.intercept))
    assert [list(map(float, row[1:])) for row in rows] == np.atleast_2d(model.weights).T.tolist()


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\uff1d1", "-1\n=2", "+1e5x"]
HARMLESS = ["+1", "-0.5", "-1e-3", "-1,5", "a=1", "", 'a",=1', "<script>", "'quoted"]


def written(table, **options):
    stream = io.BytesIO()
    escaped = write_csv(table, stream, **options)
    return list(csv.reader(io.StringIO(stream.getvalue().decode(), newline=""))), escaped


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.binary(), pa.dictionary("int8", "string")]
)
def test_formulas_are_escaped_and_nothing_else_is(kind):
    texts = FORMULAS + HARMLESS
    table = pa.table({"=name": pa.array([*texts, None]).cast(kind), "-1": [-1.5] * (len(texts) + 1)})
    rows, escaped = written(table)
    assert rows[0] == ["'=name", "-1"] and escaped == len(FORMULAS) + 1
    assert rows[1:] == [[text, "-1.5"] for text in [*(f"'{f}" for f in FORMULAS), *HARMLESS, ""]]
    rows, escaped = written(table, verbatim=True)
    assert ([row[0] for row in rows], escaped) == (["=name", *texts, ""], 0)


def test_a_column_that_csv_cannot_hold_is_named():
    with pytest.raises(UsageError, match=r"'tags'.*Parquet"):
        written(pa.table({"tags": [["a"], ["b"]]}))


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "b", "c"]])
def test_onnxruntime_scores_a_table_like_predict(tmp_path, labels):
    rows = [
        row | {"label": labels[n % len(labels)], "score": n % 3, "embedding": [n / 200, 1.0]}
        for n, row in enumerate(customers(200))
    ]
    model = table_model(LogisticLoss(), rows, categorical="score", missing="-999,unknown")
    feeds = {
        "age": np.array([0.5, np.nan, -999, 1, 2, 3]),
        "spend": np.array([np.nan, 1, 2, -999, 4, 5]),
        "city": np.array(["São Paulo", "", "Lima", "NA", "unknown", " Oslo"], object),
        "member": np.array(["true", "False", "TRUE", "", "false", "maybe"], object),
        "score": np.array(["0", "1.0", "2", "3", "?", "1"], object),
        "embedding": np.arange(12.0).reshape(6, 2),
    }
    table = pa.table({name: values.tolist() for name, values in feeds.items()})
    assert_onnx_scores_alike(model, table, feeds, tmp_path / "model.onnx")


def test_a_hashed_column_is_refused_with_the_reason(tmp_path):
    with pytest.raises(UsageError, match=r"hashes 'city'.*no operator"):
        write_onnx(table_model(LogisticLoss(), hash_bits=4), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "b", "c"]])
@pytest.mark.parametrize(
    "terms",
    [
        "",
        "log(x),smooth(x),bins(n,-2,3),levels(n),levels(far),hour(far),month(far),weekday(far),smooth(one)",
        "site:linear(x),x:n,bins(x,0):month(far):log(n),site:near,missing(x):site",
    ],
)
def test_onnxruntime_scores_terms_like_predict(tmp_path, monkeypatch, labels, terms):
    for module in ("column_statistics", "column_types"):
        monkeypatch.setattr(f"flinkml_opt.data.tables.{module}.MAX_LEVELS", 10)
    rng, epoch = np.random.default_rng(0), np.datetime64("1970-01-01T00", "s")

    def columns(reach):
        return {
            "x": np.where(rng.random(300) < 0.1, np.nan, rng.normal(0, 5 * reach, 300)),
            "n": rng.integers(-5 * reach, 9 * reach, 300) / reach,
            "one": np.ones(300),
            "far": rng.integers(-(10**6) * reach, 10**6 * reach, 300) / 24,
            "near": rng.integers(-1000 * reach, 1000 * reach, 300) / 24,
            "site": np.array([f"s{n}" for n in rng.zipf(1.7, 300)], object),
            "tags": rng.choice(["a", "b", "c", ""], (300, 3)).astype(object),
        }

    def table(feeds):
        dates = {
            name: pa.array(
                epoch + np.nan_to_num(feeds[name] * 86400).round().astype(int), mask=np.isnan(feeds[name])
            )
            for name in ("far", "near")
        }
        return pa.table({name: values.tolist() for name, values in feeds.items()} | dates)

    training, feeds = columns(1), columns(2)
    rows = [
        row | {"label": labels[n % len(labels)], "id": n} for n, row in enumerate(table(training).to_pylist())
    ]
    model = table_model(LogisticLoss(), rows, terms=terms)
    assert "site is other" in model.feature_names
    feeds["far"][:50], feeds["far"][50], feeds["site"][0] = training["far"][:50], np.nan, ""
    assert_onnx_scores_alike(model, table(feeds), feeds, tmp_path / "model.onnx")


def test_words_are_refused_with_the_reason(tmp_path):
    with pytest.raises(UsageError, match=r"words of 'city'.*ignore"):
        write_onnx(table_model(LogisticLoss(), terms="words(city)"), tmp_path / "model.onnx")

import json
import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse, special

from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.model.model import Model
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, PartialLossFunction, SquaredLoss
from flinkml_opt.objective.named_losses import TweedieLoss
from flinkml_opt.objective.vectors import LabeledVector
from tests.scoring.models import customers, score_by_hand, table_model, vector_model

X = np.random.default_rng(0).normal(size=(50, 4))


@dataclass(frozen=True)
class OwnLoss(PartialLossFunction):
    scale: float = 2.0
    task, link = "classification", "logit"
    loss, derivative = LogisticLoss.loss, LogisticLoss.derivative


def test_every_weight_comes_back_bit_for_bit(tmp_path):
    model = vector_model(LogisticLoss(), ("a", "b", "c"), width=20_000, training={"passes": np.int64(3)})
    bits = np.random.default_rng(1).integers(0, 2**64, model.weights.shape, np.uint64).view(np.float64)
    model.weight_vector.weights = np.asfortranarray(np.where(np.isfinite(bits), bits, -0.0))
    model.save(tmp_path / "model.json")
    for loaded in (Model.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert loaded.weights.tobytes() == model.weights.tobytes()
        assert list(loaded.intercept) == list(model.intercept)
        assert (loaded.classes, loaded.loss, loaded.training) == (["a", "b", "c"], model.loss, {"passes": 3})


def test_predictions_follow_the_link_and_come_in_the_original_labels():
    two, three = vector_model(LogisticLoss(), (4, 2)), vector_model(LogisticLoss(), ("a", "b", "c"))
    scores = X @ two.weights + two.intercept
    assert list(two.predict(X)) == [2 if score > 0 else 4 for score in scores]
    np.testing.assert_allclose(two.probabilities(X), special.expit(np.column_stack([-scores, scores])))
    np.testing.assert_allclose(vector_model(SquaredLoss()).predict(X), scores)
    np.testing.assert_allclose(vector_model(TweedieLoss()).predict(X), np.exp(scores))

    scores = X @ three.weights.T + three.intercept
    assert list(three.predict(X)) == ["abc"[best] for best in scores.argmax(axis=1)]
    np.testing.assert_allclose(three.probabilities(X), special.softmax(scores, axis=1))
    each = special.expit(scores)
    against_rest = vector_model(OwnLoss(), ("a", "b", "c")).probabilities(X)
    np.testing.assert_allclose(against_rest, each / each.sum(axis=1, keepdims=True))
    assert set(vector_model(HingeLoss(), (1, "other")).predict(X)) == {1, "other"}
    with pytest.raises(UsageError, match="hinge loss gives no probabilities"):
        vector_model(HingeLoss(), (0, 1)).probabilities(X)


def test_every_form_of_vectors_scores_alike():
    model = vector_model(SquaredLoss())
    mixed = [sparse.csr_array(X[:1]), *X[1:]]
    wider = sparse.hstack([sparse.coo_matrix(X), np.ones((50, 3))])
    for form in (X.tolist(), sparse.csc_matrix(X), mixed, wider, (LabeledVector(0, row) for row in X)):
        np.testing.assert_allclose(model.predict(form), X @ model.weights + model.intercept)
    assert model.predict([]).shape == (0,)


@pytest.mark.parametrize(
    ("rows", "message"),
    [(X[:, :3], "3 features, and the model has 4"), (X[0], "shape"), ([[0, 1, np.nan, 2]], "NaN")],
)
def test_rows_that_do_not_fit_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        vector_model(SquaredLoss()).predict(rows)


def changed(**fields):
    return lambda content: json.dumps(json.loads(content) | fields).encode()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-20], "cut short"),
        (lambda content: b"", "not a flinkml-opt model"),
        (lambda content: pickle.dumps([1.0]), "not a flinkml-opt model"),
        (lambda content: b'{"weights": [1]}', "not a flinkml-opt model"),
        (lambda content: content.replace(b'"weights"', b'"w"'), "lacks 'weights'"),
        (changed(format_version=3), "format 3.*Upgrade"),
        (changed(format_version=True), "format_version"),
        (changed(weights=[1, 2, True, 4]), "other than numbers"),
        (changed(training=[]), "training"),
        (changed(training={"objective_history": ["1"]}), "objective_history"),
        (changed(training={"lambda_path": {"metric": "loss", "lambdas": 1}}), "lambdas"),
        (lambda content: content.replace(b'"multinomial":false', b'"multinomial":"no"'), "multinomial"),
        (lambda content: content.replace(b'"weights":[', b'"weights":[true,'), "other than numbers"),
        (lambda content: content.replace(b'"weights":[', b'"weights":[1],['), "damaged"),
        (changed(weights=[1, 2]), "shape"),
        (changed(weights=[1, 2, None, 4]), "other than numbers"),
        (changed(intercept=[1, 2]), "intercept"),
        (changed(encoding=[]), "encoding"),
        (lambda content: content.replace(b'"log"', b'"probit"'), "probit"),
        (lambda content: content.replace(b'"power":1.5', b'"power":9'), "power is 9"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, damage, message):
    (tmp_path / "bad.json").write_bytes(damage(vector_model(TweedieLoss()).to_bytes()))
    with pytest.raises(InputError, match=f"bad.json.*{message}"):
        Model.load(tmp_path / "bad.json")


def places(node, path=()):
    yield path
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield from places(node[key], (*path, key))


@pytest.mark.parametrize("wrong", ["text", [["text"]], {"a": 1}, True])
def test_a_wrong_type_anywhere_outside_the_encoding_is_an_input_error(wrong):
    path = {"lambdas": [1.0], "scores": [0.5], "standard_errors": [0.1], "metric": "loss", "best": 1.0}
    training = {"objective_history": [1.0], "lambda_path": path}
    content = vector_model(LogisticLoss(), ("a", "b", "c"), training=training).to_bytes()
    for *parents, key in list(places(json.loads(content)))[1:]:
        document = json.loads(content)
        holder = reduce(getitem, parents, document)
        if type(holder[key]) is not type(wrong) and "encoding" not in parents and key != "written_by":
            holder[key] = wrong
            with pytest.raises(InputError):
                Model.from_bytes(json.dumps(document).encode())


@pytest.mark.parametrize("classes", [None, ("a", "b", "c")])
def test_a_large_model_is_saved_and_loaded_in_little_memory(tmp_path, classes):
    model = vector_model(
        LogisticLoss() if classes else SquaredLoss(), classes, 150_000 if classes else 450_000
    )
    tracemalloc.start()
    model.save(tmp_path / "model.json")
    saving = tracemalloc.get_traced_memory()[1]
    loaded = Model.load(tmp_path / "model.json")
    loading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size, document = (
        (tmp_path / "model.json").stat().st_size,
        json.loads((tmp_path / "model.json").read_text()),
    )
    assert saving < size and loading < 4 * size
    assert loaded.weight_vector == model.weight_vector and document["weights"] == model.weights.tolist()
    assert document["format_version"] == 2
    reformatted = json.dumps(document, sort_keys=True, indent=1).encode()
    assert Model.from_bytes(reformatted).weight_vector == model.weight_vector


def test_loading_imports_neither_the_loss_nor_beam(tmp_path):
    vector_model(OwnLoss(), (0, 1)).save(tmp_path / "model.json")
    program = (
        "import sys; from flinkml_opt.model.model import Model; model = Model.load(sys.argv[1]);"
        "print(model.loss.name, model.loss.parameters, model.probabilities([[1, 2, 3, 4]]).shape,"
        "[name for name in ('tests', 'apache_beam') if name in sys.modules])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "model.json"], text=True)
    assert printed == "tests.scoring.test_model:OwnLoss {'scale': 2.0} (1, 2) []\n"


def test_a_table_model_takes_rows_and_frames_by_name():
    training, model = customers(200), Model.from_bytes(table_model(LogisticLoss()).to_bytes())
    means = pd.DataFrame(training)[["age", "spend"]].mean()
    rows = [*customers(30, seed=1), {"member": True, "city": "Lima", "spend": None, "age": 2}]
    expected = [score_by_hand(model, row, means) for row in rows]
    frame = pd.DataFrame(rows).iloc[:, ::-1]
    for form in (rows, frame, pa.Table.from_pylist(rows), list(frame.itertuples())):
        np.testing.assert_allclose(model.scores(form), expected)
    assert model.predict(frame[:0]).shape == (0,)
    with pytest.raises(InputError, match="no column 'city'"):
        model.predict(frame.drop(columns="city"))
    with pytest.raises(InputError, match="trained on vectors"):
        vector_model(SquaredLoss()).predict(rows)


@pytest.mark.parametrize("name", ["vectors", "table", "hashed"])
def test_files_of_format_1_score_as_they_did_when_written(name):
    """These files must never be made anew: they stand for the models that users have saved."""
    folder = Path(__file__).parent / "format_1"
    model, expected = (
        Model.load(folder / f"{name}.json"),
        json.loads((folder / "expected.json").read_text())[name],
    )
    np.testing.assert_allclose(model.scores(expected["rows"]), expected["scores"], rtol=1e-12)
    assert model.predict(expected["rows"]).tolist() == pytest.approx(expected["predictions"])

"""Stored encodings: their reading rules, their damage, and training that starts from them."""

import copy
import datetime as dt
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from flinkml_opt import GenericLossFunction, LinearPrediction, Model, SquaredLoss, WeightVector
from flinkml_opt.data.encodings import encoding_from_json
from flinkml_opt.errors import InputError
from flinkml_opt.run.identity import identity_of
from flinkml_opt.run.planning import WarmStart, initial_weights
from tests.data.reading import csv_text, drift_for, features_for, read, read_as, shrink, with_label

pytestmark = pytest.mark.usefixtures("flags_in_messages")
FORMAT_1 = Path(__file__).parents[1] / "scoring/format_1"


def format_1(numbers=(), categories=(), classes=(0, 1), hashed=()):
    return encoding_from_json(
        {
            "kind": "table",
            "classes": classes,
            "numbers": [{"name": n, "mean": 0.0, "is_date": False, "missing_share": 0.0} for n in numbers],
            "categories": [
                {"name": n, "levels": v, "missing_share": 0.0} for n, v in dict(categories).items()
            ],
            "hashed": [{"name": n, "missing_share": 0.0} for n in hashed],
            "vectors": [],
            "hash_bits": 4 * bool(hashed),
            "label_column": "label",
            "input_columns": [*numbers, *dict(categories), *hashed, "label"],
            "missing": [],
        }
    )


def start_of(result, previous):
    classes = len(previous.labels.classes or ())
    ones = WeightVector(np.ones((classes, previous.width) if classes > 2 else previous.width))
    solver = SimpleNamespace(loss_function=GenericLossFunction(SquaredLoss(), LinearPrediction()))
    return initial_weights(result.plan, solver, WarmStart(ones, previous)).weights.tolist()


def test_a_model_of_format_1_keeps_its_rules(write):
    model = format_1(["wait"], {"town": ["", "Malmo\u0308", "Malm\u00f6"]})
    waits = [dt.timedelta(microseconds=n) for n in (10, 1999, 10**6)]
    path = write({"wait": waits, "town": ["NA", "Malmo\u0308", "Malm\u00f6"]}, "new.parquet")
    for stored in (model, encoding_from_json(model.to_json())):
        assert features_for(stored, path).tolist() == [[0, 1, 0, 0], [0.001, 0, 1, 0], [1, 0, 0, 1]]
    with pytest.raises(InputError, match="'-' in the column 'wait'"):
        features_for(model, write("wait,town\n-,a\n"))


@pytest.mark.parametrize("path", sorted(FORMAT_1.glob("[htv]*.json")))
def test_format_1_is_written_as_it_was_and_wrong_types_are_refused(path):
    stored = json.loads(path.read_text())["encoding"]
    assert json.dumps(encoding_from_json(stored).to_json()) == json.dumps(stored)

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    damaged = copy.deepcopy(stored)
    for node, key in places(damaged):
        right = node[key]
        is_label = node is damaged["classes"]
        for wrong in ({"a": 1}, [[]], *(() if is_label else (1.5,) if isinstance(right, str) else ("x",))):
            if not (right is None and key == "label_column" and wrong == "x"):
                node[key] = wrong
                with pytest.raises(InputError, match="encoding is damaged"):
                    encoding_from_json(damaged)
        node[key] = right
    with pytest.raises(InputError, match="Upgrade"):
        encoding_from_json(stored | {"rules": 99})


@pytest.mark.parametrize("values", [None, [None] * 4, ["NA"] * 4, ["-"] * 4])
def test_losing_a_column_is_an_error_unless_the_user_leaves_it_out(write, values):
    yesterday = read_as("csv", write, with_label(a=[1, 2, 3, 5], b=[2, 1, 2, 1])).encoding
    columns = with_label(a=[1, 2, 3, 5], **({"b": values} if values else {}))
    for previous in (yesterday, format_1(["a", "b"])):
        with pytest.raises(InputError, match=r"initial model uses (the column )?'b'"):
            read_as("csv", write, columns, previous=previous)
        for options in ({"features": "a"}, {"ignore": "b"})[: 1 + bool(values)]:
            assert read_as("csv", write, columns, previous=previous, **options).plan.warnings == []


@pytest.mark.parametrize(
    ("previous", "values", "start"),
    [
        (format_1(["a", "b"]), pa.array(["1", "2", "1"]).dictionary_encode(), [1, 0, 0]),
        (format_1(["a", "b"]), [dt.timedelta(microseconds=n) for n in (1, 2, 3)], [1, 0]),
        (format_1(["a", "index"]), [0, 1, 2], [1]),
        (format_1(["a"], {"b": ["-", "1", "2"]}), ["1", "2", "-"], [1, 0, 0]),
        (format_1(["a"], {"b": ["", "SE"]}), ["NA", "SE", None], [1, 0, 0, 0]),
        (format_1(["a"], {"b": ["o\u0308", "x"]}), ["o\u0308", "x", "x"], [1, 0, 0]),
        (format_1(["a"], {"b": ["08SEP2024"]}), ["08SEP2024"] * 3, [1, 0]),
    ],
)
def test_a_column_that_is_read_anew_starts_at_zero(write, previous, values, start):
    name = previous.input_columns[1]
    result = read_as("parquet", write, with_label(a=[1, 2, 4], **{name: values}), previous=previous)
    assert start_of(result, previous) == start
    assert f"are not used: {name!r}" in result.plan.warnings[-1]
    assert (
        read_as(
            "parquet", write, with_label(a=[1, 2, 4], **{name: values}), previous=result.encoding
        ).plan.restarted
        == []
    )


@pytest.mark.parametrize(
    ("classes", "labels", "start"),
    [
        (["FALSE", "False", "TRUE", "True"], ["True", "False", "True"], [0]),
        ([1.1, 2.1], ["1.1", "1.10", "2.1"], [[0], [0], [0]]),
        (["APAC", "EU"], ["APAC", "EU", "NA"], [[0], [0], [0]]),
        (["-", "0", "1"], ["0", "1", "-"], [0]),
        (["No", "Yes"], ["No", "Yes", "YES"], [1]),
    ],
)
def test_labels_that_are_read_anew_stop_no_job(write, classes, labels, start):
    previous = format_1(["a"], classes=classes)
    result = read_as("parquet", write, {"a": [1, 2, 4], "label": labels}, previous=previous)
    assert start_of(result, previous) == start
    assert any("labels are read otherwise" in line for line in result.plan.warnings) == (start != [1])
    with pytest.raises(InputError, match="the initial model has the classes"):
        start_of(
            read_as("csv", write, {"a": [1, 2], "label": ["u", "v"]}, previous=result.encoding),
            result.encoding,
        )


def test_text_stays_text_on_a_day_with_few_words(write):
    previous = format_1(categories={"b": ["-", "1", "2", "many"]})
    columns = with_label(b=["1", "2", "-"] * 9 + ["many"])
    assert start_of(read_as("csv", write, columns, previous=previous), previous) == [1, 1, 1, 1]


@pytest.mark.parametrize(("name", "digest"), [("table", "9adf4a06901fa75a"), ("hashed", "c3b9407c9d4c0667")])
def test_a_warm_start_from_format_1_has_the_digest_that_its_checkpoints_hold(name, digest):
    start = WarmStart.of(Model.load(FORMAT_1 / f"{name}.json"))
    assert identity_of([], start, None, False).settings.startswith(digest)


def test_a_column_that_the_initial_model_does_without_stops_no_job(write):
    path = write(csv_text(with_label(a=range(30), due=["13/01/2024"] * 29 + ["soon"])))
    with pytest.raises(InputError, match="'soon'"):
        read(path)
    result = read(path, previous=read(path, ignore="due").encoding)
    assert result.names == ["a"]
    assert "'soon'" in result.plan.warnings[0]


@pytest.mark.parametrize("levels", [50, 30_000])
def test_new_values_of_a_hashed_column_are_counted(write, monkeypatch, levels):
    def sites(numbers, name):
        return write(csv_text(with_label(site=[f"s{n}" for n in numbers])), name)

    shrink(monkeypatch, 100_000)
    model = encoding_from_json(read(sites(range(levels), "old.csv"), hash_bits=3).encoding.to_json())
    for start, share in ((0, 0), (levels // 2, 0.5), (levels, 1)):
        path = sites(range(start, start + levels), "new.csv")
        report, warnings = drift_for(model, path)
        assert report["columns"]["site"]["unseen"] == pytest.approx(share, rel=0.01)
        assert len(warnings) == bool(share)
    assert drift_for(format_1(hashed=["site"]), path)[0]["columns"]["site"]["unseen"] is None

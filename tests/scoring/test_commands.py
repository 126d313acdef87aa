"""`predict`, `evaluate` and `export`, from flags to files."""

import csv
import json
import os
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import dataset, parquet
from scipy import special
from sklearn import datasets
from sklearn import metrics as reference

from flinkml_opt import storage
from flinkml_opt.cli.main import run
from flinkml_opt.data.formats import splits
from flinkml_opt.model.model import Model
from flinkml_opt.objective.losses import LogisticLoss
from flinkml_opt.objective.named_losses import PoissonLoss
from flinkml_opt.run.scoring import output
from tests.flink.support import require_java
from tests.scoring.models import customers, score_by_hand, table_model, vector_model
from tests.support import run_json

ROWS = customers(600, seed=1)
MEANS = pd.DataFrame(customers(200))[["age", "spend"]].mean()
GIVEN = ("--model", "model.json", "--input", "rows.csv")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """In the current folder, as model.json, beside rows.csv."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(splits, "SMALLEST_SPLIT", 1000)
    monkeypatch.setattr(splits, "LARGEST_SPLIT", 4000)
    write_rows("rows.csv", ROWS)
    model = table_model(LogisticLoss())
    model.save("model.json")
    return model


@pytest.fixture
def command(capsys):
    """Runs a command with --json in this process. Returns what it printed on stdout, and on stderr."""

    def run_in_process(*words, status=0):
        found, printed = run([*map(str, words), "--json"]), capsys.readouterr()
        assert found == status, printed.err
        return printed.out and json.loads(printed.out), printed.err

    return run_in_process


def write_rows(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def scores_by_hand(model, rows=ROWS):
    return np.array([score_by_hand(model, row, MEANS) for row in rows])


def assert_predictions(found, model):
    scores = scores_by_hand(model)
    assert list(found) == ["id", "prediction", "score", "probability_no", "probability_yes"]
    assert list(found["id"]) == [row["id"] for row in ROWS]
    assert list(found["prediction"]) == ["yes" if score > 0 else "no" for score in scores]
    expected = [scores, special.expit(-scores), special.expit(scores)]
    np.testing.assert_allclose(found.iloc[:, 2:].T, expected, atol=1e-12)


def assert_metrics(found, model, weights=None):
    actual, scores, given = (
        [row["label"] == "yes" for row in ROWS],
        scores_by_hand(model),
        {"sample_weight": weights},
    )
    assert found["rows"] == len(ROWS)
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(actual, scores > 0, **given))
    assert found["log_loss"] == pytest.approx(reference.log_loss(actual, special.expit(scores), **given))
    assert found["roc_auc"] == pytest.approx(reference.roc_auc_score(actual, scores, **given), abs=1e-4)


@pytest.mark.parametrize("shards", [[], ["--shards"]])
@pytest.mark.parametrize(("name", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)])
def test_predictions_come_in_input_order(command, model, tmp_path, name, read, shards):
    write_rows("rows.csv", [{k: v for k, v in reversed(row.items()) if k != "label"} for row in ROWS])
    summary, errors = command(
        "predict", *GIVEN, "--keep", "id", "--output", name, "--parallelism", 3, *shards
    )
    files = sorted((tmp_path / name).glob("part-*")) if shards else [name]
    assert (summary["rows"], errors, len(files) > 3) == (600, "", bool(shards))
    assert_predictions(pd.concat(map(read, files)), model)
    assert {path.name for path in tmp_path.iterdir()} == {"rows.csv", "model.json", name}


def test_more_workers_than_rows_and_empty_shards_are_fine(command, model, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/0.csv").write_text(",".join(ROWS[0]) + "\n")
    write_rows("in/1.csv", ROWS[:2])
    command("predict", "--model", "model.json", "--input", "in", "--output", "out.csv", "--parallelism", 8)
    np.testing.assert_allclose(pd.read_csv("out.csv")["score"], scores_by_hand(model, ROWS[:2]))
    _, errors = command(
        "predict", "--model", "model.json", "--input", "in/0.csv", "--output", "o.csv", status=2
    )
    assert "no usable rows" in errors


def test_new_shards_replace_all_old_ones_and_nothing_else(command, tmp_path):
    flags = "predict", *GIVEN, "--output", "out.csv", "--shards"
    command(*flags)
    write_rows("rows.csv", ROWS[:3])
    command(*flags)
    assert sorted(path.name for path in (tmp_path / "out.csv").iterdir()) == ["_SUCCESS", "part-00000.csv"]
    (tmp_path / "out.csv/notes.txt").write_text("mine")
    assert "notes.txt" in command(*flags, status=2)[1]
    assert (tmp_path / "out.csv/notes.txt").read_text() == "mine"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "names", [["part-0.parquet"], ["part-00000.parquet"], ["part-00000.parquet", "_SUCCESS"], ["_SUCCESS"]]
)
def test_shards_replace_no_other_program_s_data_set(command, tmp_path, names):
    (tmp_path / "out.parquet").mkdir()
    for name in names:
        (tmp_path / "out.parquet" / name).write_text("" if name == "_SUCCESS" else "theirs")
    before = contents(tmp_path)
    assert names[0] in command("predict", *GIVEN, "--output", "out.parquet", "--shards", status=2)[1]
    assert contents(tmp_path) == before


def test_shards_are_renamed_into_place_and_a_failed_run_leaves_the_old_ones(
    command, model, tmp_path, monkeypatch
):
    monkeypatch.setattr(output, "_concatenate", lambda *_: pytest.fail("a shard went through the driver"))
    flags = "predict", *GIVEN, "--keep", "id", "--output", "out.csv", "--shards"
    command(*flags, "--runner=DirectRunner", "--direct_runner_bundle_repeat=1")
    names = (tmp_path / "out.csv/_SUCCESS").read_text().split()
    assert_predictions(pd.concat(pd.read_csv(f"out.csv/{name}") for name in names), model)
    write_rows("rows.csv", [*ROWS[:500], ROWS[500] | {"spend": "lots"}])
    before = contents(tmp_path)
    command(*flags, status=2)
    assert contents(tmp_path) == before and len(os.listdir()) == 3


def test_shards_reach_a_folder_that_the_workers_cannot_see(command, model, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith(".tmp"))
    command("predict", *GIVEN, "--keep", "id", "--output", "out.parquet", "--shards")
    assert_predictions(pd.read_parquet("out.parquet"), model)


def test_a_move_into_a_store_that_was_cut_short_is_mended_by_the_next(tmp_path, monkeypatch):
    def publish(count):
        shards = output.Output("out.csv", shards=True)
        with shards.writing():
            parts = [shards.write_part(pa.table({"n": [n]}), 0, str(n), "unused").path for n in range(count)]
            shards._move_in(parts, [f"part-{n:05}.csv" for n in range(count)], shards._old_files())

    publish(2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "move", lambda old, new: os.rename(old[-1], new[-1]) or 1 / 0)
        publish(3)
    assert not (tmp_path / "out.csv/_SUCCESS").exists()
    publish(1)
    assert sorted(os.listdir("out.csv")) == ["_SUCCESS", "part-00000.csv"]


@pytest.mark.parametrize("shards", [[], ["--shards"]])
def test_rows_keep_their_order_and_columns_across_slices(command, model, monkeypatch, shards):
    monkeypatch.setattr("flinkml_opt.model.model.SCORES_AT_ONCE", 7)
    command("predict", *GIVEN, "--keep", "id", "--output", "out.parquet", *shards)
    assert_predictions(dataset.dataset("out.parquet").to_table().to_pandas(), model)


@pytest.mark.parametrize(
    "spelling", ["{name}", "./sub/../{name}", "link.csv", "here/{name}", "file://{folder}/{name}"]
)
@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("predict --model model.csv --input rows.csv --output", "model.csv"),
        ("predict --model model.csv --input rows.csv --output", "rows.csv"),
        ("evaluate --model model.json --baseline model.csv --input rows.csv --report", "model.csv"),
        ("evaluate --model model.json --input rows.csv --report", "rows.csv"),
        ("export --model model.csv --output", "model.csv"),
    ],
)
def test_no_output_replaces_what_the_run_reads(command, model, tmp_path, words, name, spelling):
    model.save("model.csv")
    os.mkdir("sub"), os.symlink(name, "link.csv"), os.symlink(".", "here")
    before = (tmp_path / name).read_bytes()
    errors = command(*words.split(), spelling.format(name=name, folder=tmp_path), status=2)[1]
    assert "which this run reads" in errors and (tmp_path / name).read_bytes() == before


def test_a_bad_row_leaves_the_old_output_unless_it_is_allowed(command, tmp_path):
    write_rows("rows.csv", [*ROWS[:500], ROWS[500] | {"spend": "lots"}, *ROWS[501:]])
    (tmp_path / "out.csv").write_text("old")
    flags = "predict", *GIVEN, "--keep", "id", "--output", "out.csv", "--work_dir", "work"
    assert "rows.csv, line 502: 'lots'" in command(*flags, status=2)[1]
    assert (tmp_path / "out.csv").read_text() == "old" and not list((tmp_path / "work").iterdir())
    summary, errors = command(*flags, "--max_bad_rows", 1)
    assert "line 502" in errors and len(summary["bad_rows"]) == 1
    assert list(pd.read_csv("out.csv")["id"]) == [row["id"] for row in ROWS if row is not ROWS[500]]


def test_kept_text_is_escaped_in_csv_alone_and_the_run_says_so(command):
    notes = ["=1+1", "+1", "007", "NA", " padded ", 'two\n"lines"']
    write_rows("rows.csv", [row | {"@note": note} for row, note in zip(ROWS, notes, strict=False)])

    def first_column(*flags):
        summary, errors = command("predict", *GIVEN, "--keep", "@note", "--output", "out.csv", *flags)
        with open("out.csv", newline="") as file:
            return [row[0] for row in csv.reader(file)], summary["escaped_cells"], "--verbatim" in errors

    assert first_column() == (["'@note", "'=1+1", *notes[1:]], 2, True)
    assert first_column("--verbatim") == (["@note", *notes], 0, False)
    command("predict", *GIVEN, "--keep", "@note", "--output", "out.parquet")
    assert parquet.read_table("out.parquet")["@note"].to_pylist() == notes


@pytest.mark.parametrize("shards", [[], ["--shards"]])
def test_kept_parquet_values_get_one_type_across_files_that_differ(command, tmp_path, shards):
    (tmp_path / "in").mkdir()
    files = [
        {"key": pa.array([1, None], pa.int32()), "note": pa.nulls(2), "code": [7, 8], "tags": [["a"], []]},
        {"key": [2**60, 3], "note": ["a", None], "code": ["x", "09"], "tags": [["a"], []]},
    ]
    for number, columns in enumerate(files):
        parquet.write_table(
            pa.table(pa.Table.from_pylist(ROWS[:2]).to_pydict() | columns), f"in/{number}.parquet"
        )
    flags = "--input", "in", "--keep", "key,note,code,tags", "--output", "o.parquet"
    command("predict", "--model", "model.json", *flags, *shards)
    assert parquet.read_table("o.parquet", columns=list(files[0])).to_pydict() == {
        "key": [1, None, 2**60, 3],
        "note": [None, None, "a", None],
        "code": ["7", "8", "x", "09"],
        "tags": [["a"], []] * 2,
    }


def test_drift_is_reported_with_warnings(command):
    write_rows("rows.csv", [row | {"city": "Lima", "spend": None} for row in ROWS[:300]] + ROWS[300:])
    summary, errors = command("predict", *GIVEN, "--output", "out.csv")
    assert summary["columns"]["city"]["unseen"] == summary["columns"]["spend"]["missing"] == 0.5
    assert len(summary["warnings"]) == 2 and errors.count("warning: ") == 2 and "'city'" in errors


@pytest.mark.parametrize("classes", [None, (1, 2, 3)])
def test_libsvm_is_scored_by_the_file_s_own_indices(command, classes):
    random, model = (
        np.random.default_rng(0),
        vector_model(LogisticLoss() if classes else PoissonLoss(), classes),
    )
    model.save("model.json")
    X, y = random.normal(size=(80, 6)).round(2), random.integers(1, 4, 80)
    datasets.dump_svmlight_file(X, y, "rows.svm", zero_based=False)
    flags, scores = (
        ("--model", "model.json", "--input", "rows.svm"),
        X[:, :4] @ model.weights.T + model.intercept,
    )
    command("predict", *flags, "--output", "out.csv")
    found, summary = pd.read_csv("out.csv"), command("evaluate", *flags)[0]
    if classes:
        assert list(found["prediction"]) == list(scores.argmax(axis=1) + 1)
        np.testing.assert_allclose(found[["score_1", "score_2", "score_3"]], scores)
        assert summary["log_loss"] == pytest.approx(reference.log_loss(y, found.filter(like="probability_")))
    else:
        np.testing.assert_allclose(found[["prediction", "score"]].T, [np.exp(scores), scores])
        assert summary["deviance"] == pytest.approx(reference.mean_poisson_deviance(y, np.exp(scores)))


def test_evaluate_weights_rows_and_counts_those_without_a_label(command, model, tmp_path):
    weights = np.arange(600) % 4
    rows = [row | {"w": weight} for row, weight in zip(ROWS, weights, strict=True)]
    write_rows("rows.csv", [rows[0] | {"label": None}, *rows])
    summary, _ = command("evaluate", *GIVEN, "--weight", "w", "--parallelism", 3, "--report", "page.html")
    assert_metrics(summary, model, weights)
    assert summary["rows_without_label"] == 1 and 'alt="ROC"' in (tmp_path / "page.html").read_text()


def test_evaluate_weights_rows_as_training_did_and_both_models_alike(command, model):
    replace(model, encoding=replace(model.encoding, weight_column="w")).save("weighted.json")
    flags, weights = ("evaluate", "--model", "weighted.json", "--input", "rows.csv"), np.arange(600) % 4
    summary, errors = command(*flags, "--quiet")
    assert_metrics(summary, model)
    assert summary["weight_column"] is None and "'w'" in errors and "unweighted" in errors

    write_rows("rows.csv", [row | {"W": weight} for row, weight in zip(ROWS, weights, strict=True)])
    summary, errors = command(*flags, "--baseline", "model.json", "--margin", 0)
    assert summary["weight_column"] == "w" and "weighted by 'w'" in errors and "warning" not in errors
    assert_metrics(summary, model, weights)
    assert_metrics(summary["baseline"], model, weights)
    assert_metrics(command(*flags, "--weight", "")[0], model)
    summary, errors = command("evaluate", *GIVEN, "--baseline", "weighted.json")
    assert_metrics(summary["baseline"], model)
    assert "Only the baseline" in errors


def test_evaluate_prints_tables_for_a_person(capsys, model):
    assert run(["evaluate", *GIVEN]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    counts = reference.confusion_matrix([row["label"] for row in ROWS], model.predict(ROWS))
    assert lines[0] == ["rows", "600"] and lines[-1] == ["yes", *map(str, counts[1])]


def test_a_label_that_the_model_never_saw_shows_both_spellings(command):
    write_rows("rows.csv", [row | {"label": "yes."} for row in ROWS])
    errors = command("evaluate", *GIVEN, status=2)[1]
    assert "'yes.'" in errors and "'no', 'yes'" in errors


def test_the_gate_exits_4_for_a_worse_model_only(command):
    calm = table_model(LogisticLoss(), ignore="id,spend", positive_label="no")
    calm.weights[:], calm.weight_vector.intercept = 0, 0
    calm.save("calm.json")
    summary, errors = command("evaluate", *GIVEN, "--baseline", "calm.json", status=4)
    assert summary["gate"]["baseline"] == pytest.approx(np.log(2)) and "worse than the baseline" in errors
    margin = summary["log_loss"] / np.log(2) - 1
    command("evaluate", *GIVEN, "--baseline", "calm.json", "--margin", margin * 1.01)
    command("evaluate", *GIVEN, "--baseline", "model.json", "--margin", 0)
    command("evaluate", "--model", "calm.json", "--input", "rows.csv", "--baseline", "model.json")

    write_rows("rows.csv", [ROWS[0] | {"spend": "lots"}, *ROWS])
    errors = command("evaluate", *GIVEN, "--baseline", "calm.json", "--max_bad_rows", 5, status=2)[1]
    assert "line 2" in errors and "same rows" in errors


def gate(command, changed, *flags, status):
    """The baseline alone uses `spend` and `city`. The margin lets any model pass."""
    write_rows("rows.csv", [row | changed(number, row) for number, row in enumerate(ROWS)])
    table_model(LogisticLoss(), ignore="id,spend,city").save("new.json")
    models = "--model", "new.json", "--baseline", "model.json"
    return command("evaluate", *models, "--input", "rows.csv", "--margin", 100, *flags, status=status)[1]


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (lambda n, row: {"spend": None}, "--baseline: 'spend' is missing in 100.0%"),
        (
            lambda n, row: {"age": None} if n % 20 else {},
            "--model: 'age' is missing",
        ),
        (lambda n, row: {"city": row["city"] and f"{row['city']} City"}, "100.0% of the values of 'city'"),
        (lambda n, row: {"label": None} if n % 50 else {}, "588 of its 600 rows have no label"),
        (lambda n, row: {"label": "no"}, "the same label"),
    ],
)
def test_the_gate_never_passes_on_a_holdout_that_is_broken_for_either_model(command, changed, cause):
    assert cause in gate(command, changed, status=2)


def test_ordinary_drift_and_allowed_drift_do_not_stop_the_gate(command):
    changes = [{"spend": None}, {"city": "Lima"}, {"label": None}, {"age": None}]
    errors = gate(command, lambda n, row: changes[n % 4], status=0)
    assert "For the baseline: " in errors and "'spend' is missing" in errors
    gate(command, lambda n, row: {"spend": None}, "--allow_drift", "spend", status=0)
    assert "neither model uses" in gate(command, lambda n, row: {}, "--allow_drift", "spent", status=2)


@pytest.mark.parametrize(("line", "status"), [("{n} 1:{n} 9:1", 0), ("{n} 9:{n}", 2), ("3 1:{n}", 2)])
def test_the_gate_needs_vectors_with_known_features_and_labels_that_vary(command, tmp_path, line, status):
    vector_model(PoissonLoss()).save("model.json")
    (tmp_path / "rows.svm").write_text("".join(line.format(n=n) + "\n" for n in range(1, 9)))
    command(
        "evaluate", "--model", "model.json", "--baseline", "model.json", "--input", "rows.svm", status=status
    )


def test_a_rarely_filled_column_may_be_empty_or_new_in_a_small_holdout(command):
    rare = [row | ({} if n % 25 == 0 else {"spend": None, "city": None}) for n, row in enumerate(ROWS)]
    table_model(LogisticLoss(), rare).save("model.json")
    for rows, status in ((50, 0), (600, 2)):
        write_rows(
            "rows.csv",
            [row | {"spend": None, "city": None if n % 25 else "Lima"} for n, row in enumerate(ROWS[:rows])],
        )
        errors = command("evaluate", *GIVEN, "--baseline", "model.json", status=status)[1]
    assert "'spend' is missing" in errors and "values of 'city'" in errors


def test_export_escapes_names_and_says_so(command, tmp_path):
    table_model(LogisticLoss(), [{"=x": n, "id": 0, "label": n % 2} for n in range(4)]).save("model.json")
    summary, errors = command("export", "--model", "model.json", "--output", "weights.csv")
    assert summary["escaped_cells"] == 1 and "--verbatim" in errors
    assert list(pd.read_csv("weights.csv")["feature"]) == ["(intercept)", "'=x"]
    command("export", "--model", "model.json", "--output", "model.onnx")
    assert b"=x" in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict --output out.txt", "must end in .csv or .parquet"),
        ("predict --output rows.csv", "which this run reads"),
        ("predict --output out.parquet --verbatim", "no effect"),
        ("predict --output out.csv --keep nothing", "no column 'nothing'"),
        ("predict --output out.csv --kep id", "--keep"),
        ("predict --output out.csv --model rows.csv", "not a flinkml-opt model"),
        ("evaluate --margin 0.1", "no effect without --baseline"),
        ("evaluate --baseline model.json --metric rmse", "compare by log_loss"),
        ("evaluate --baseline absent.json", "absent.json"),
        ("evaluate --report model.json", "which this run reads"),
        ("export --output out.pkl", "must end in .onnx or .csv"),
        ("export --output out.onnx --verbatim", "no effect"),
        ("export --output out.csv --runner=FlinkRunner", "no effect"),
    ],
)
def test_wrong_usage_is_refused_and_writes_nothing(command, tmp_path, words, message):
    name, *flags = words.split()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in command(name, *GIVEN[: 2 if name == "export" else 4], *flags, status=2)[1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_kept_column_with_an_output_s_name_needs_a_prefix(command):
    write_rows("rows.csv", [ROWS[0] | {"score": 5}])
    flags = "predict", *GIVEN, "--keep", "score", "--output", "out.csv"
    assert "--prefix" in command(*flags, status=2)[1]
    command(*flags, "--prefix", "new_")
    assert list(pd.read_csv("out.csv"))[:3] == ["score", "new_prediction", "new_score"]


@pytest.mark.parametrize(
    ("words", "library", "extra"),
    [
        (["evaluate", *GIVEN, "--report", "page.html"], "jinja2", "report"),
        (["export", *GIVEN[:2], "--output", "m.onnx"], "onnx", "onnx"),
    ],
)
def test_a_missing_extra_gets_its_install_command(command, monkeypatch, words, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    for module in ("report.page", "export.onnx"):
        monkeypatch.delitem(sys.modules, f"flinkml_opt.model.{module}", raising=False)
    errors = command(*words, status=2)[1]
    assert "pip install" in errors and f"[{extra}]" in errors


def test_a_trained_model_reaches_the_known_accuracy_on_adult(command, shared, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "LARGEST_SPLIT", 1 << 20)
    command("train", "--input", shared / "csv/adult_header.data", "--label", -1, "--output", "adult.json")
    test = shared / "csv/adult_header.test"
    assert "'<=50K.'" in command("evaluate", "--model", "adult.json", "--input", test, status=2)[1]
    (tmp_path / "mended.csv").write_text(test.read_text().replace("50K.", "50K"))
    summary, _ = command("evaluate", "--model", "adult.json", "--input", "mended.csv")
    assert summary["accuracy"] >= 0.85 and summary["roc_auc"] >= 0.90
    assert Model.load("adult.json").classes == ["<=50K", ">50K"]


def test_workers_in_other_processes_give_the_same_metrics(model, tmp_path):
    flags = "--direct_running_mode=multi_processing", "--parallelism=1", "--work_dir", tmp_path / "work"
    found = run_json("evaluate", "--model", tmp_path / "model.json", "--input", tmp_path / "rows.csv", *flags)
    assert_metrics(found, model)


@pytest.mark.flink
def test_flink_gives_the_same_predictions_and_metrics(model, tmp_path):
    require_java()
    flags = (
        "--model",
        tmp_path / "model.json",
        "--input",
        tmp_path / "rows.csv",
        "--runner=FlinkRunner",
        "--parallelism",
        2,
    )
    # Past a megabyte, the input is cut between the workers.
    write_rows("rows.csv", [row | {"padding": "x" * 4000} for row in ROWS])
    run_json("predict", *flags, "--keep", "id", "--output", tmp_path / "out.csv")
    assert_predictions(pd.read_csv("out.csv"), model)
    assert_metrics(run_json("evaluate", *flags), model)

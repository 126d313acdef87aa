"""Labels as people write them, in every form of input and however it is cut."""

import numpy as np
import pytest

from flinkml_opt.data.labels import LabelEncoding
from flinkml_opt.errors import InputError
from tests.data.reading import FORMS, chunks_of, csv_text, read, read_as

pytestmark = pytest.mark.usefixtures("flags_in_messages")


def labelled(labels):
    return {"x": [float(row) for row in range(len(labels))], "label": list(labels)}


def classes_of_rows(result):
    classes = result.encoding.labels.classes
    positions = (result.y + 1) // 2 if len(classes) == 2 else result.y
    return [classes[int(position)] for position in positions[result.weights > 0]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["no", "yes", "no", "no ", " yes"], ["no", "yes", "no", "no", "yes"]),
        (["True", "FALSE", "TRUE", "false"], ["true", "false", "true", "false"]),
        (["Yes", "no", "YES", "maybe"], ["yes", "no", "yes", "maybe"]),
        (["Yes", "No", "No"], ["Yes", "No", "No"]),
        (["a", "A", "b"], ["a", "A", "b"]),
        (["caf\u00e9", "cafe\u0301", "bar"], ["caf\u00e9", "caf\u00e9", "bar"]),
        (["1.1", "1.10", "2.1", "1.10"], ["1.1", "1.10", "2.1", "1.10"]),
        (["1.1", "1.2", "1.10", "2.1"], ["1.1", "1.2", "1.10", "2.1"]),
        (["7", "7.0", "007", "012"], ["7", "7", "007", "012"]),
        (["1", "1.0", "+1", "0", "0.00"], [1, 1, 1, 0, 0]),
        (["007", "008"], [7, 8]),
        (["1", "-", "0", "None", ".", "1"], [1, 0, 1]),
        (["+", "-", "-"], ["+", "-", "-"]),
        (["None", "mild", "severe"], ["None", "mild", "severe"]),
        (["yes", "NA", "no"], ["yes", "no"]),
        (["1", "NA", "0"], [1, 0]),
    ],
)
def test_classes(write, form, written, meant):
    result = read_as(form, write, labelled(written))
    assert classes_of_rows(result) == meant
    classes = result.encoding.labels.classes
    assert result.plan.summary.labels.class_totals.tolist() == [meant.count(label) for label in classes]
    assert result.plan.summary.rows == len(meant)
    assert result.plan.report["rows_without_label"] == len(written) - len(meant)
    again = chunks_of(write(csv_text(labelled(written)), "again.csv"), result.encoding)
    found = np.concatenate([result.encoding.block(chunk).labels for chunk in again])
    np.testing.assert_array_equal(found, result.y[result.weights > 0])


def test_balanced_weights_count_padded_labels(write):
    result = read_as("csv", write, labelled(["no", "no", "no ", "yes"]), class_weight="balanced")
    np.testing.assert_allclose(result.weights, [2 / 3, 2 / 3, 2 / 3, 2])


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (["a", "A", "b"], "'A' and 'a' differ only in their letter case"),
        (["1.1", "1.10", "2.1"], "'1.1' and '1.10' differ only in their zeros"),
        (["a", "b", ""], "1 row without a label"),
        (["good", "bad", "good", "bad", "NA"], "taken for gaps: 'NA'"),
    ],
)
def test_doubts_are_warnings(write, labels, warning):
    assert any(warning in line for line in read_as("csv", write, labelled(labels)).plan.warnings)


def test_amounts_from_two_writers_stay_amounts(write):
    for labels in (["0.5", "1.5", "2", "0.50", "1.50"], [*(n / 8 for n in range(99)), "1.50"]):
        result = read_as("csv", write, labelled(labels))
        assert result.y.tolist() == list(map(float, labels))


@pytest.mark.parametrize("labels", [["EU", "APAC"] * 9 + ["NA"], ["Europe", "Asia", "NA"]])
def test_na_may_be_a_class(write, labels):
    path = write(csv_text(labelled(labels)))
    with pytest.raises(InputError, match=r"--not_missing 'NA'.*--missing 'NA'"):
        read(path)
    as_gap, as_class = read(path, missing="NA"), read(path, not_missing="NA")
    assert classes_of_rows(as_gap) == labels[:-1]
    assert classes_of_rows(as_class) == classes_of_rows(read_as("parquet", write, labelled(labels))) == labels
    assert sum(chunk.rows for chunk in chunks_of(path, as_class.encoding)) == len(labels)
    assert classes_of_rows(read(path, previous=as_gap.encoding)) == labels[:-1]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("count", "word"), [(12, "<21"), (12, "90+"), (40, "unknown")])
def test_amounts_with_a_word_are_no_classes(write, form, count, word):
    columns = labelled([*map(str, range(21, 21 + count)), *[word] * count])
    with pytest.raises(InputError, match=f"'{word[:2]}.*' is not a number"):
        read_as(form, write, columns)
    assert read_as("csv", write, columns, task="classification").plan.summary.classes == count + 1


def test_booleans_extend_their_spelling_in_csv():
    assert LabelEncoding(("False", "True")).extends(LabelEncoding((False, True)))
    assert not LabelEncoding(("no", "yes")).extends(LabelEncoding((False, True)))

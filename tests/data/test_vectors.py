import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from flinkml_opt.data import vectors
from flinkml_opt.data.encodings import encoding_from_json
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.vectors import chunk_of_vectors, chunks_of_arrays
from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.objective.vectors import LabeledVector
from tests.data.reading import dense, plan_chunks


def labelled(y, task=None, weights=None, parts=1, **options):
    chunks = []
    for rows in np.array_split(np.arange(len(y)), parts):
        some_weights = None if weights is None else np.asarray(weights)[rows]
        chunks += chunks_of_arrays(np.ones((len(rows), 1)), [y[row] for row in rows], some_weights)
    return plan_chunks(chunks, DataOptions(**options), task)


def test_dense_and_sparse_vectors_mix():
    forms = [
        list,
        np.array,
        lambda v: sparse.csr_array([v]),
        sparse.coo_array,
        lambda v: sparse.csc_matrix([v]),
    ]
    X = np.arange(30.0).reshape(10, 3) % 4
    chunk = chunk_of_vectors([LabeledVector("ab"[i % 2], forms[i % 5](row), i) for i, row in enumerate(X)])
    np.testing.assert_array_equal(dense(chunk.matrix), X)
    assert chunk.targets.raw().tolist() == list("ab" * 5)
    assert chunk.targets.weights.tolist() == list(range(10))


@pytest.mark.parametrize(
    ("point", "message"),
    [
        (LabeledVector(1, [1.0]), "differ in length"),
        (LabeledVector(1, sparse.csr_array([[1.0, 2, 3]])), "differ in length"),
        (LabeledVector(1, sparse.csr_array(np.eye(2))), "single row"),
        (LabeledVector(1, [1.0, np.nan]), "row 2 holds NaN"),
        (LabeledVector(1, sparse.csr_array([[0, np.inf]])), "row 2 holds NaN or infinity"),
        (LabeledVector(1, ["a", "b"]), "real numbers"),
        (LabeledVector(1, [1.0, np.complex128(1j)]), "complex"),
        (LabeledVector(np.nan, [1.0, 2.0]), "a label is NaN"),
        (LabeledVector(None, [1.0, 2.0]), "a label is None"),
        (LabeledVector(1, [1.0, 2.0], -1.0), "weight is -1"),
        (LabeledVector(1, [1.0, 2.0], np.inf), "weight is inf"),
        ((1, [1.0, 2.0]), "must be a LabeledVector"),
    ],
)
def test_bad_vectors(point, message):
    with pytest.raises(InputError, match=message):
        chunk_of_vectors([LabeledVector(0, [1.0, 2.0]), point])


def test_lengths_are_compared_between_chunks_and_empty_chunks_have_none():
    short, long = (chunk_of_vectors([LabeledVector(size, [1.0] * size)]) for size in (2, 3))
    assert plan_chunks([chunk_of_vectors([]), short], task="regression").X.shape == (1, 2)
    with pytest.raises(InputError, match="some have 2 values and some 3"):
        plan_chunks([short, long])


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
def test_arrays_are_cut_without_a_copy(monkeypatch, form):
    monkeypatch.setattr(vectors, "_MOST_VALUES_IN_A_CHUNK", 20)
    X = form(np.arange(1.0, 101).reshape(25, 4))
    chunks = chunks_of_arrays(X, np.arange(25) % 2)
    result = plan_chunks(chunks)
    assert len(chunks) == 5
    np.testing.assert_array_equal(result.X, dense(X))
    for chunk in chunks:
        assert np.shares_memory(result.encoding.block(chunk).features.data, X.data)


@pytest.mark.parametrize(
    ("y", "options", "classes", "encoded"),
    [
        ([4, 2, 4], {}, (2, 4), [1, -1, 1]),
        ([4, 2, 4], {"positive_label": "2"}, (4, 2), [-1, 1, -1]),
        ([0.0, -0.0, 0.5], {}, (0, 0.5), [-1, -1, 1]),
        (["yes", "no", "no"], {}, ("no", "yes"), [1, -1, -1]),
        ([True, False, True], {"positive_label": "false"}, (True, False), [-1, 1, -1]),
        (["b", "c", "a"], {}, ("a", "b", "c"), [1, 2, 0]),
        ([10, -1, 9], {}, (-1, 9, 10), [2, 0, 1]),
        ([1, "x", 2], {}, ("1", "2", "x"), [0, 2, 1]),
    ],
)
@pytest.mark.parametrize("parts", [1, 3])
def test_classes(y, options, classes, encoded, parts):
    result = labelled(y, "classification", parts=parts, **options)
    restored = encoding_from_json(json.loads(json.dumps(result.encoding.to_json())))
    assert repr(restored.labels.classes) == repr(classes)
    assert result.y.tolist() == encoded


def test_the_labels_choose_the_task(flags_in_messages):
    for y in ([0, 1], ["a", "b", "c"]):
        assert labelled(y).encoding.labels.task == "classification"
    for y in ([1, 2, 2.5], range(200)):
        assert labelled(y).encoding.labels.task == "regression"
    with pytest.raises(UsageError, match=r"6 whole numbers.*--loss logistic.*--loss squared"):
        labelled(range(3, 9))


@pytest.mark.parametrize(
    ("y", "task", "options", "message"),
    [
        ([1, 1], "classification", {}, "one class"),
        (range(5000), "classification", {}, "more than 4,096 distinct labels"),
        (["a", "b"], "regression", {}, "'a' is not a number"),
        ([0, 1], "classification", {"positive_label": "yes"}, "the labels are 0 and 1"),
        ([0, 1, 2], "classification", {"positive_label": 1}, "for two classes"),
        ([0, 1], "regression", {"class_weight": "balanced"}, "for classification"),
    ],
)
def test_labels_that_do_not_suit(y, task, options, message):
    with pytest.raises(ValueError, match=message):
        labelled(y, task, **options)


def test_balanced_classes_weigh_the_same():
    result = labelled([0, 0, 0, 1], weights=[1, 2, 3, 2], class_weight="balanced")
    np.testing.assert_allclose(result.weights, [4 / 6, 8 / 6, 2, 4])
    np.testing.assert_allclose(result.plan.summary.labels.class_totals, [4, 4])
    assert result.plan.summary.total_weight == 8


@pytest.mark.parametrize("parts", [1, 7])
@pytest.mark.parametrize("centre", [0, 1e9])
def test_the_spread_of_weighted_labels_is_that_of_repeated_rows(parts, centre):
    rng = np.random.default_rng(0)
    y, weights = centre + rng.normal(size=20_000), rng.integers(0, 4, 20_000)
    y[:3], weights[:3] = centre + np.array([1e6, -1e6, 1e12]), [1, 1, 0]
    repeated = np.repeat(y, weights)
    summary = labelled(y, weights=weights, parts=parts).plan.summary.labels
    assert (summary.minimum, summary.maximum) == (repeated.min(), repeated.max())
    assert summary.mean == pytest.approx(repeated.mean(), rel=1e-9)
    assert summary.standard_deviation == pytest.approx(repeated.std())
    assert summary.robust_spread == pytest.approx(np.ptp(np.percentile(repeated, [25, 75])) / 1.349, rel=0.01)
    assert summary.robust_spread == labelled(repeated).plan.summary.labels.robust_spread


def test_arrays_need_no_arrow():
    program = "import sys, flinkml_opt.data.encodings; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    "options",
    [{"hash_bits": 40}, {"format": "xls"}, {"delimiter": "||"}, {"max_bad_rows": -1}, {"encoding": "none"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        DataOptions(**options)

import collections
import json
import pickle
import random
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from flinkml_opt.data.encodings import encoding_from_json
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables import column_statistics
from flinkml_opt.data.tables.rows import chunk_of_rows, chunks_of_table
from flinkml_opt.errors import InputError
from tests.data.reading import (
    assert_same,
    chunks_of,
    dense,
    drift_for,
    features_for,
    plan_chunks,
    read,
    shrink,
)

pytestmark = pytest.mark.usefixtures("flags_in_messages")


def table(**columns):
    rows = len(next(iter(columns.values())))
    columns.setdefault("label", [row % 2 for row in range(rows)])
    lines = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def mixed_table(rng, rows=240):
    def maybe(values):
        return ["" if rng.random() < 0.1 else value for value in values]

    return {
        "amount": maybe(round(rng.gauss(5, 2), 3) for _ in range(rows)),
        "rooms": maybe(sorted(rng.choice(["01", "2", "3.50", "four+"]) for _ in range(rows))),
        "ticket": [1000 + n if n < 0.7 * rows else f"PC {n}" for n in range(rows)],
        "day": maybe(f"2024-03-{rng.randint(1, 28):02}" for _ in range(rows)),
        "late": [""] * (rows - 5) + ["x"] * 5,
        "w": [rng.randint(0, 3) for _ in range(rows)],
        "label": sorted(rng.choice(["0", "1", "many"]) for _ in range(rows)),
    }


def test_features_equal_those_of_pandas(write):
    path = write(table(**mixed_table(random.Random(0))))
    result, frame = read(path, ignore="w"), pd.read_csv(path, dtype={"rooms": str})
    weekdays = pd.to_datetime(frame["day"]).dt.strftime("%a")
    frame["day"] = (pd.to_datetime(frame["day"]) - pd.Timestamp(0)).dt.days
    expected = {}
    for name in ("amount", "day"):
        expected[name] = frame[name].fillna(frame[name].mean())
    for name in ("amount", "day", "rooms", "late"):
        expected[f"{name} is missing"] = frame[name].isna()
    expected |= pd.get_dummies(frame[["rooms", "late"]], prefix_sep="=").to_dict("series")
    expected |= pd.get_dummies(weekdays, prefix="weekday(day)", prefix_sep="=").to_dict("series")
    assert sorted(result.names) == sorted(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(result.column(name), values.astype(float), rtol=1e-12)
    assert [result.names[index] for index in result.plan.summary.measured_features] == ["amount", "day"]
    assert result.used_as("ticket") == "nothing"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("options", [{}, {"hash_bits": 5}, {"max_bad_rows": 3}, {"categorical": "ticket"}])
def test_splits_chunks_and_merge_order_change_nothing(write, monkeypatch, seed, options):
    rng = random.Random(seed)
    path = write(table(**mixed_table(rng)))
    whole = read(path, weight="w", **options)
    shrink(monkeypatch, rng.choice([500, 2000]))
    cut = read(path, weight="w", workers=rng.choice([2, 9, 30]), **options)
    assert len(cut.chunks) > 3
    assert_same(cut, whole)
    assert cut.plan.messages == whole.plan.messages


def test_a_weight_is_a_number_of_repeats(write):
    columns = mixed_table(random.Random(1))
    weighted = read(write(table(**columns)), weight="w", ignore="ticket")
    repeats = {name: np.repeat(np.array(values, object), columns["w"]) for name, values in columns.items()}
    repeated = read(write(table(**repeats), "repeated.csv"), ignore="w,ticket")
    assert weighted.names == repeated.names
    np.testing.assert_allclose(np.repeat(weighted.X, columns["w"], axis=0), repeated.X, rtol=1e-12)
    np.testing.assert_array_equal(*(r.plan.summary.labels.class_totals for r in (weighted, repeated)))


@pytest.mark.parametrize(
    ("rows", "words", "is_error"), [(100, 10, True), (100, 11, False), (5, 2, True), (4, 2, False)]
)
def test_the_threshold_between_stray_words_and_text(write, rows, words, is_error):
    path = write(table(x=[n % 7 for n in range(rows - words)] + ["oops"] * words))
    if is_error:
        with pytest.raises(InputError, match=f"line {rows - words + 2}: 'oops' in the column 'x'"):
            read(path)
    else:
        assert read(path).used_as("x") == "category"
    assert read(path, categorical="x").used_as("x") == "category"
    assert read(path, missing="oops").used_as("x") == "number"


def test_amounts_with_many_of_one_word_are_not_text(write):
    with pytest.raises(InputError, match=r"'unknown'.*--missing"):
        read(write(table(x=[n / 7 for n in range(600)] + ["unknown"] * 400)))


def test_a_number_may_stand_for_a_gap(write):
    model = read(write(table(x=[1, "-999.0", 3, -999])), missing="-999").encoding
    assert features_for(model, write("x\n-999\n5\n")).tolist() == [[2, 1], [5, 0]]


def test_dates(write):
    days = [
        "1970-01-02",
        "1970/01/03",
        "1970-01-01 06:00",
        "1970-01-01T13:30:00.0+01:30",
        "1969-12-31T00:00:00Z",
    ]
    result = read(write(table(day=days, other=["01/02/2024"] * 5)))
    assert result.column("day") == [1, 2, 0.25, 0.5, -1]
    assert "--date_order" in result.plan.report["columns"]["other"]["reason"]
    with pytest.raises(InputError, match=r"line 7: '2023-02-30'.* is not a date"):
        read(write(table(day=[*days, "2023-02-30"])))


def test_hashes_are_fixed_and_rows_hold_each_index_once(write):
    columns = {"a": ["x", "a longer piece of text", 17, "17.0", "", "NA"], "b": list("uvwxyz")}
    result = read(write(table(**columns)), hash_bits=16, features="a", categorical="a")
    # Saved models hold their weights under these hashes, so they must never change.
    assert result.X.argmax(axis=1).tolist() == [12397, 29338, 64484, 64484, 33601, 33601]
    crowded = read(write(table(**{f"c{n}": list("uvwxyz") for n in range(20)})), hash_bits=6)
    features = crowded.blocks[0].features
    assert sparse.csr_array((features.data, features.indices, features.indptr)).has_canonical_format
    assert features.max() > 1
    assert crowded.X.sum(axis=1).tolist() == [20] * 6


def test_many_levels_keep_their_names_and_ids_are_left_out_with_a_bounded_profile(write, monkeypatch):
    monkeypatch.setattr(column_statistics, "MAX_LEVELS", 100)
    monkeypatch.setattr("flinkml_opt.data.tables.tally.MOST_VALUES", 2500)
    shrink(monkeypatch, 20_000)
    sizes = []
    for rows in (8_000, 32_000):
        path = write(table(id=[f"u{n}" for n in range(rows)], site=[f"s{n % 2000}" for n in range(rows)]))
        result = read(path)
        assert (result.used_as("id"), result.used_as("site")) == ("nothing", "category")
        assert result.plan.summary.features == 2001
        profile = reduce(lambda a, b: a.merge(b), (chunk.profile() for chunk in chunks_of(path)))
        sizes.append(len(pickle.dumps(profile)))
    assert sizes[1] < 1.5 * sizes[0]


def test_a_stored_model_reads_new_rows_by_name_and_reports_drift(write):
    trained = read(
        write(table(x=[1, 3, 5, 7], kind=[1, 2, 1, 2], flag=["True", "False"] * 2)), categorical="kind"
    )
    model = encoding_from_json(json.loads(json.dumps(trained.encoding.to_json())))
    assert model.feature_names() == ["x", "kind=1", "kind=2", "flag=False", "flag=True"]
    path = write(table(FLAG=["true", ""], extra=[0, 0], Kind=["2.0", "9"], X=["", 2]), "new.csv")
    assert features_for(model, path).tolist() == [[4, 0, 1, 0, 1], [2, 0, 0, 0, 0]]
    report, warnings = drift_for(model, path)
    shares = {name: (column["unseen"], column["missing"]) for name, column in report["columns"].items()}
    assert shares == {"x": (0, 0.5), "kind": (0.5, 0), "flag": (0, 0.5)}
    assert len(warnings) == 3
    with pytest.raises(InputError, match="no column 'kind', which the model needs"):
        features_for(model, write(table(x=[1], flag=["True"])))
    stray = write(table(x=["one", 2], kind=[1, 1], flag=["True"] * 2))
    with pytest.raises(InputError, match="line 2: 'one' in the column 'x'"):
        features_for(model, stray)
    assert len(drift_for(model, stray, labelled=False, max_bad_rows=1)[0]["bad_rows"]) == 1


def test_a_warm_start_matches_by_name_and_refuses_another_type(write):
    previous = read(write(table(x=[1, 2], city=["b", "c"])), positive_label=0).encoding
    today = read(write(table(City=["a", "c"], new=[0, 1], x=[1, ""])), previous=previous).encoding
    positions = dict(zip(today.feature_names(), today.positions_in(previous), strict=True))
    assert positions == {"new": -1, "x": 0, "x is missing": -1, "City=a": -1, "City=c": 2}
    assert today.labels.classes == (1, 0)
    with pytest.raises(InputError, match="'x' holds text in this input, and numbers in the initial model"):
        read(write(table(x=["a", "b"], city=["b", "c"])), previous=previous)
    with pytest.raises(InputError, match="--categorical city"):
        read(write(table(x=[1, 2], city=[1, 2])), previous=previous)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("x,target\n1,0\n", {"label": "targte"}, "The nearest is 'target'"),
        ("x,label\n1,0\n", {"ignore": "y"}, "no column 'y', which --ignore names"),
        ("x,label\n1,0\n", {"features": "x,label"}, "cannot be one of the features"),
        ("x,x,label\n1,2,0\n", {}, "are all named 'x'"),
        ("x,label\n,0\n,1\n", {}, "no column can be a feature"),
        ("x,label\n1,\n", {}, "no rows with a label"),
        ("x,label\n1,no\n2,yes\n", {"task": "regression"}, "line 2: 'no'.*regression"),
    ],
)
def test_tables_that_cannot_be_used(write, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(write(text), **options)


@pytest.mark.parametrize("form", ["dict", "tuple", "frame"])
def test_rows_in_memory_equal_a_file(write, form):
    columns = {"x": [1.5, None, 3, float("nan")], "rooms": [1, 2, "3+", "3+"], "label": ["a", "b", "a", "b"]}
    expected = read(write(table(**columns).replace("None", "")))
    records = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if form == "frame":
        chunks = chunks_of_table(pd.DataFrame(columns), DataOptions())
    else:
        rows = records if form == "dict" else [collections.namedtuple("Row", r)(**r) for r in records]
        chunks = [chunk_of_rows(some, DataOptions()) for some in ([], rows[:2], rows[2:])]
    assert_same(plan_chunks(chunks), expected)
    chunk = chunk_of_rows([{"rooms": 2, "x": None}], DataOptions(), expected.encoding, labelled=False)
    np.testing.assert_array_equal(dense(expected.encoding.features(chunk)), expected.X[[1]])
    with pytest.raises(InputError, match="no column 'x'"):
        chunk_of_rows([records[0], {"rooms": 2}], DataOptions(), expected.encoding, labelled=False)


@pytest.mark.parametrize("size", [1, 3])
def test_keys_that_some_rows_lack_are_gaps(size):
    rows = [{"b": 2, "label": 0}, {"label": 1, "a": "x"}, {"a": "y", "b": 4, "label": 1}]
    result = plan_chunks([chunk_of_rows(rows[at : at + size], DataOptions()) for at in range(0, 3, size)])
    assert result.names == ["b", "b is missing", "a is missing", "a=x", "a=y"]
    assert result.X.tolist() == [[2, 0, 1, 0, 0], [3, 1, 0, 1, 0], [4, 0, 0, 0, 1]]


def test_a_data_frame_with_its_labels_apart():
    frame = pd.DataFrame({"zip": pd.Categorical([10, 20, 10]), 7: pd.array([1, None, 4], "Int64")})
    result = plan_chunks(chunks_of_table(frame, DataOptions(), y=["a", "b", "a"], row_weights=[2, 1, 1]))
    assert result.names == ["7", "7 is missing", "zip=10", "zip=20"]
    assert (result.column("7"), result.y.tolist()) == ([1, 2, 4], [-1, 1, -1])


@pytest.mark.filterwarnings("error")
def test_ids_that_look_like_huge_numbers_are_quietly_text(write, monkeypatch):
    shrink(monkeypatch, 100)
    path = write(table(id=["9999e304", "9999e304", "1e504321", "68fd1e64"] * 10))
    assert read(path, workers=3).names == ["id=1e504321", "id=68fd1e64", "id=9999e304"]


def test_names_match_whatever_their_spacing(write):
    path = write(table(PassengerId=[3, 1], **{"Sepal.Length": [1, 2]}, x1_1=[5, 6], x11=[7, 8]))
    model = read(path, features="Passenger Id,sepal_length,x1_1,x11").encoding
    assert model.feature_names() == ["PassengerId", "Sepal.Length", "x1_1", "x11"]
    with pytest.raises(InputError, match="no column 'x1_1'"):
        features_for(model, write("passenger_id,SepalLength,x11\n1,2,3\n", "new.csv"))
    twins = read(write(table(ab=[1, 2], a_b=[3, 5]))).encoding
    with pytest.raises(InputError, match="no column 'a_b'"):
        features_for(twins, write("ab\n1\n", "new.csv"))


def test_feature_names_and_their_sources(write):
    columns = {"x": [1.0, None], "site": ["a", "b"], "v": [[1.0, 2.0], [3.0, 4.0]], "label": [0, 1]}
    encoding = chunk_of_rows(pd.DataFrame(columns).to_dict("records"), options := DataOptions(hash_bits=26))
    encoding = encoding.profile().plan(options, None, None).encoding
    names, end = encoding.feature_names(), 2 + 2**26
    assert (len(names), names[-1], names[:3]) == (end + 2, "v[1]", ["x", "x is missing", "hash[0]"])
    assert names[end - 1 :] == ["hash[67108863]", "v[0]", "v[1]"]
    runs = [(range(1), "x"), (range(1, 2), "x"), (range(2, end), "site"), (range(end, end + 2), "v")]
    assert encoding.feature_sources() == [(features, (name,)) for features, name in runs]


def test_partitions_that_cut_by_time_are_features_only_when_named(write):
    for n, country in enumerate(["NO", "NA"]):
        folders = f"country={country}/Month={n + 1}/dt=2024-01-0{n + 1}/ds=2024010{n + 1}/store={n + 7}"
        root = write(table(x=[1, 2]), f"root/{folders}/part.csv").parents[5]
    result = read(root)
    assert (result.names, result.plan.warnings) == (["x", "store", "country=NA", "country=NO"], [])
    assert [name for name, column in result.plan.report["columns"].items() if "partition" not in column] == [
        "x"
    ]
    named = read(root, numeric="dt", categorical="month")
    assert named.names[:2] + named.names[-2:] == ["x", "dt", "Month=1", "Month=2"]
    assert sorted(named.column("dt")) == [19723, 19723, 19724, 19724]
    assert read(root, previous=named.encoding, categorical="month").names == named.names


def test_a_model_records_its_weight_column(write):
    encoding = read(write(table(x=[1, 2], W=[1, 3])), weight="w").encoding
    assert encoding_from_json(encoding.to_json()).weight_column == "W"

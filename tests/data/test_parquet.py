import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from flinkml_opt.data.formats import parquet
from flinkml_opt.errors import InputError
from tests.data.reading import assert_same, chunks_of, features_for, read, shrink

SPARK_VECTOR = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
        ("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
    ]
)


def spark_dense(*values):
    return {"type": 1, "size": None, "indices": None, "values": values}


def spark_sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("rows_in_a_group", [7, 1000])
@pytest.mark.parametrize("too_wide_to_stream", [False, True])
def test_numbers_in_any_cut_are_not_copied(write, monkeypatch, dtype, rows_in_a_group, too_wide_to_stream):
    X = np.random.default_rng(0).normal(size=(100, 20)).astype(dtype)
    columns = {"label": np.arange(100) % 2, **{f"x{n}": X[:, n] for n in range(20)}}
    shrink(monkeypatch, 4000)
    if too_wide_to_stream:
        monkeypatch.setattr(parquet, "_MOST_READER_BYTES", 0)
    result = read(write(columns, "part-0", row_group_size=rows_in_a_group), workers=4)
    np.testing.assert_array_equal(result.X, X)
    for chunk, block in zip(result.chunks, result.blocks, strict=True):
        assert chunk.rows <= 25
        assert block.features is chunk.numbers
        assert block.features.dtype == dtype


def test_types(write):
    columns = {
        "small": pa.array([1, None, 5], pa.uint8()),
        "nan": [1.0, 2.0, float("nan")],
        "price": pa.array([Decimal("1.25"), Decimal("-2.50"), Decimal("0")], pa.decimal128(9, 2)),
        "day": [datetime.date(1970, 1, n) for n in (1, 2, 3)],
        "time": pa.array([0, 43_200_000, None], pa.timestamp("ms", "Europe/Oslo")),
        "wait": [datetime.timedelta(minutes=n) for n in (0, 1, 2)],
        "digits": pa.array(["1", "2", "3"], pa.large_string()),
        "flag": [True, None, False],
        "city": pa.array(["b", "a", None]).dictionary_encode(),
        "nothing": pa.nulls(3),
        "bytes": [b"\xff", b"", b"a"],
        "tags": [["a"], [], None],
        "record": [{"a": 1}] * 3,
        "label": [True, False, True],
    }
    result = read(write(columns, "data.parquet"))
    assert dict(zip(result.names, result.X.T.tolist(), strict=True)) == {
        "small": [1, 3, 5],
        "nan": [1, 2, 1.5],
        "price": [1.25, -2.5, 0],
        "day": [0, 1, 2],
        "time": [0, 0.5, 0.25],
        "wait": [0, 60, 120],
        "digits": [1, 2, 3],
        "small is missing": [0, 1, 0],
        "nan is missing": [0, 0, 1],
        "time is missing": [0, 0, 1],
        "flag is missing": [0, 1, 0],
        "flag=false": [0, 0, 1],
        "flag=true": [1, 0, 0],
        "city is missing": [0, 0, 1],
        "city=a": [0, 1, 0],
        "city=b": [1, 0, 0],
        "tags=a": [1, 0, 0],
    }
    assert {result.used_as(name) for name in ("nothing", "bytes", "record")} == {"nothing"}
    assert result.encoding.labels.classes == (False, True)


def test_a_model_from_parquet_reads_csv(write):
    columns = {"day": [datetime.date(2024, 5, 1)] * 2, "flag": [True, False], "id": [2**60, 2**60 + 1]}
    trained = read(write({**columns, "label": [0, 1]}, "data.parquet"), categorical="id")
    path = write(f"id,flag,day\n{2**60},TRUE,2024-05-01\n{2**60 + 1},False,2024-05-01\n")
    assert trained.plan.summary.features == 5
    np.testing.assert_array_equal(features_for(trained.encoding, path), trained.X)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.large_list(pa.int32()), pa.list_(pa.float32(), 2)]
)
def test_lists(write, monkeypatch, kind):
    shrink(monkeypatch, 100)
    columns = {"v": pa.array([[1, 2], [3, 4], [5, 6]], kind), "x": [7, 8, 9], "label": [0, 1, 0]}
    result = read(write(columns, "data.parquet"))
    assert result.names == ["x", "v[0]", "v[1]"]
    assert result.X.tolist() == [[7, 1, 2], [8, 3, 4], [9, 5, 6]]
    assert result.plan.summary.measured_features.tolist() == [0]


@pytest.mark.parametrize("rows_in_a_group", [1, 10])
def test_spark_vectors(write, monkeypatch, rows_in_a_group):
    shrink(monkeypatch, 10_000)
    vectors = [spark_sparse(3, [2], [5]), spark_dense(1, 0, 2), spark_sparse(3, [], []), spark_dense(3, 4, 5)]
    columns = {"label": [0.0, 1, 0, 1], "features": pa.array(vectors, SPARK_VECTOR)}
    result = read(write(columns, "data.parquet", row_group_size=rows_in_a_group), workers=4)
    assert result.X.tolist() == [[0, 0, 5], [1, 0, 2], [0, 0, 0], [3, 4, 5]]


@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        (None, "has no vector"),
        (spark_dense(1), "has 1 values; 2 are expected"),
        (spark_dense(1, float("nan")), "NaN"),
        (spark_sparse(2, [2], [1]), "indices"),
        (spark_sparse(2, [0, 1], [1]), "indices"),
        (spark_sparse(2**31 - 1, [0], [1]), "2 are expected"),
    ],
)
def test_bad_vectors(write, vector, cause):
    vectors = pa.array([spark_dense(1, 2), vector, spark_sparse(2, [1], [3])], SPARK_VECTOR)
    path = write({"features": vectors, "label": [0, 1, 1]}, "data.parquet")
    with pytest.raises(InputError, match=f"data.parquet, row 2: .*{cause}"):
        read(path)
    assert read(path, max_bad_rows=1).X.tolist() == [[1, 2], [0, 3]]


def test_shards_may_differ_in_order_and_type(write):
    shards = [
        write({"a": [1, 2], "b": ["x", "y"], "label": [0, 1]}, "0.parquet"),
        write({"a": pa.nulls(0), "b": pa.nulls(0), "label": pa.nulls(0)}, "1.parquet"),
        write({"label": [1.0, None], "B": pa.nulls(2), "a": ["3.5", "4"]}, "2.parquet"),
    ]
    assert_same(read(shards), read(write("a,b,label\n1,x,0\n2,y,1\n3.5,,1\n")))
    mixed = [write({"a": a, "label": [0, 1, 0]}, f"{a[0]}.parquet") for a in ([1, 2, 3], ["x", "y", "z"])]
    result = read(mixed)
    assert result.names == ["a=x", "a=y", "a=z", "a is other"]
    assert "--categorical" in result.plan.warnings[0]
    np.testing.assert_array_equal(features_for(result.encoding, write("a\n1\n2\n3\nx\ny\nz\n")), result.X)
    assert read(mixed, categorical="a").names == [f"a={level}" for level in "123xyz"]


def test_infinity_is_named_with_its_row(write, monkeypatch):
    shrink(monkeypatch, 200)
    values = np.where(np.arange(50) == 41, np.inf, 1.0)
    with pytest.raises(InputError, match=r"data\.parquet, row 42: inf in the column 'x'"):
        read(write({"x": values, "label": np.arange(50) % 2}, "data.parquet", row_group_size=20), workers=2)


def test_a_truncated_file_is_an_error(write):
    path = write({"x": [1, 2], "label": [0, 1]}, "data.parquet")
    with pytest.raises(InputError, match=r"data\.parquet: the file is truncated"):
        read(write(path.read_bytes()[:-20], "data.parquet"))


def test_kept_columns_keep_their_types(write):
    columns = {"id": pa.array([Decimal("1.10"), None]), "x": [1, 2], "label": [0, 1]}
    path = write(columns, "data.parquet")
    (chunk,) = chunks_of(path, read(path, ignore="id").encoding, labelled=False, keep=["id", "x", "label"])
    assert chunk.kept.equals(pa.table(columns))


def test_a_feature_in_another_letter_case_can_be_kept_too(write):
    model = read(write({"a.b": [1, 2], "label": [0, 1]}, "data.parquet")).encoding
    (chunk,) = chunks_of(write({"A.B": [5]}, "new.parquet"), model, labelled=False, keep=["a.b"])
    assert (model.features(chunk).tolist(), chunk.kept.to_pydict()) == ([[5]], {"A.B": [5]})


def test_int96_dates_far_from_today(write):
    days = [datetime.datetime(1500, 1, 1), datetime.datetime(9999, 12, 31)]
    path = write(
        {"valid_to": days, "label": [0, 1]},
        "a.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    (chunk,) = chunks_of(path, keep=["valid_to"])
    assert chunk.kept["valid_to"].to_pylist() == days
    assert chunk.values("valid_to").tolist() == [(day - datetime.datetime(1970, 1, 1)).days for day in days]


def test_where_spares_row_groups_and_rows_keep_their_numbers(write, monkeypatch):
    values = np.where(np.arange(50) == 41, np.inf, 1.0)
    path = write({"n": range(50), "x": values, "label": np.arange(50) % 2}, "a.parquet", row_group_size=10)
    decoded, tables = [], parquet._tables
    monkeypatch.setattr(
        parquet, "_tables", lambda file, groups, *rest: decoded.extend(groups) or tables(file, groups, *rest)
    )
    assert read(path, where=["n >= 19", "n < 30"]).column("n") == list(range(19, 30))
    assert decoded == [1, 2]
    with pytest.raises(InputError, match="row 42: inf"):
        read(path, where="n > 35")

import datetime
import io
import random
import zlib
from decimal import Decimal

import fastavro
import fastavro._write_py
import pyarrow as pa
import pytest

from flinkml_opt.data.formats import avro
from flinkml_opt.errors import InputError
from tests.data.reading import assert_same, chunks_of, read, shrink


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def container(schema, records, **options):
    stream = io.BytesIO()
    fastavro.writer(stream, schema, records, sync_interval=200, **options)
    return stream.getvalue()


SIMPLE = record("row", x="double", label="int")
ROWS = [{"x": n, "label": n % 2} for n in range(100)]
# A map takes a schema from one decoder to the other.
WITH_A_MAP = {"notes": {"type": "map", "values": "int"}}


@pytest.mark.parametrize("more", [{}, WITH_A_MAP])
def test_types_and_nesting_give_the_columns_of_the_same_parquet(write, monkeypatch, more):
    home = record("home", town=["null", "string"], rooms="int")
    schema = record(
        "row",
        user=["null", record("user", age=["long", "null"], home=["null", home])],
        grade={"type": "enum", "name": "grade", "symbols": ["A", "B"]},
        price={"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
        at={"type": "long", "logicalType": "timestamp-micros"},
        v={"type": "array", "items": "float"},
        label="boolean",
        **more,
    )
    rng, records = random.Random(0), []
    for n in range(80):
        home = rng.choice([None, {"town": rng.choice([None, "NA", "Oslo"]), "rooms": n}])
        at = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(days=20 * n)
        user = rng.choice([None, {"age": rng.choice([None, n]), "home": home}])
        fields = {"grade": rng.choice("AB"), "price": Decimal(n - 40) / 4, "at": at, "v": [n, 0.5]}
        records.append({"user": user, **fields, "label": n % 2 == 1, "notes": {"a": n}})
    users = [r["user"] or {} for r in records]
    flat = {"user.age": [user.get("age") for user in users]}
    flat |= {f"user.home.{n}": [(user.get("home") or {}).get(n) for user in users] for n in ("town", "rooms")}
    flat |= {name: [r[name] for r in records] for name in ("grade", "price", "at", "v", "label")}
    expected = read(write(flat, "a.parquet"))
    shrink(monkeypatch, 2000)
    monkeypatch.setattr(avro, "CHUNK_BYTES", 2000)
    assert_same(read(write(container(schema, records), "part-0"), workers=3), expected)


def test_unions_named_types_and_enums_that_may_be_null(write):
    grade = {"type": "enum", "name": "grade", "symbols": ["A", "B"]}
    schema = record(
        "row", x=["null", "int", "double"], a=["null", grade], b="grade", next=["null", "row"], label="int"
    )
    records = [{"x": 1, "a": None, "b": "A", "label": 0}, {"x": 2.5, "a": "B", "b": "B", "label": 1}]
    result = read(write(container(schema, records), "a.avro"))
    assert result.names == ["x", "a is missing", "a=B", "b=A", "b=B"]
    assert result.X.tolist() == [[1, 1, 0, 1, 0], [2.5, 0, 1, 0, 1]]


@pytest.mark.parametrize("workers", [1, 3, 40, 300])
def test_each_block_is_read_once_in_any_cut(write, monkeypatch, workers):
    shrink(monkeypatch, 10_000)
    chunks = chunks_of(write(container(SIMPLE, ROWS[:60]), "a.avro"), workers=workers, keep=["x"])
    assert [x for chunk in chunks for x in chunk.kept["x"].to_pylist()] == list(range(60))


@pytest.mark.parametrize("codec", ["deflate", "bzip2", "xz", "snappy", "zstandard"])
def test_codecs(write, monkeypatch, codec):
    def write_block(encoder, data, level):
        packed = pa.compress(data, codec.replace("zstandard", "zstd"), asbytes=True)
        encoder.write_bytes(packed + zlib.crc32(data).to_bytes(4) * (codec == "snappy"))

    if codec in ("snappy", "zstandard"):  # fastavro would need more libraries for them
        monkeypatch.setitem(fastavro._write_py.BLOCK_WRITERS, codec, write_block)
        monkeypatch.setattr(fastavro, "writer", fastavro._write_py.writer)
    assert read(write(container(SIMPLE, ROWS, codec=codec), "a.avro")).column("x") == list(range(100))


@pytest.mark.parametrize("kept", [10, 150, -200, -17, -1])
def test_a_truncated_file_is_an_error(write, kept):
    with pytest.raises(InputError, match=r"a\.avro: the file is truncated"):
        read(write(container(SIMPLE, ROWS)[:kept], "a.avro"))


def test_a_bad_value_is_named_with_its_row(write):
    with pytest.raises(InputError, match=r"a\.avro, row 101: inf in the column 'x'"):
        read(write(container(SIMPLE, [*ROWS, {"x": float("inf"), "label": 0}]), "a.avro"))

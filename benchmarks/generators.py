"""Seeded data sets, with labels drawn from a logistic model. Parquet has pyarrow's default layout."""

import gzip
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.random import Generator
from scipy.special import expit

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_PYARROW_ROW_GROUP = 1024 * 1024
_VALUES_IN_A_ROW = 40


def _labels(random: Generator, scores: np.ndarray) -> np.ndarray:
    return (random.random(len(scores)) < expit(scores)).astype(np.int64)


def _batches(rows: int, size: int) -> Iterator[int]:
    return (min(size, rows - start) for start in range(0, rows, size))


def _table(columns: np.ndarray, labels: np.ndarray) -> pa.Table:
    return pa.table({"label": labels, **{f"x{j}": column for j, column in enumerate(columns)}})


def _dense_tables(random: Generator, rows: int, features: int, size: int, dtype: str) -> Iterator[pa.Table]:
    """Columns are mixed by I + 0.25 G, scaled by exp(U(-2, 2)) and shifted by U(-3, 3)."""
    mixing = np.eye(features) + 0.25 * random.standard_normal((features, features))
    scale, shift = np.exp(random.uniform(-2, 2, (features, 1))), random.uniform(-3, 3, (features, 1))
    truth = random.standard_normal(features)
    truth *= 2 / np.linalg.norm(truth @ mixing)
    for count in _batches(rows, size):
        columns = mixing @ random.standard_normal((features, count))
        labels = _labels(random, truth @ columns)
        columns *= scale
        columns += shift
        yield _table(columns.astype(dtype, copy=False), labels)


def dense(path: Path, random: Generator, rows: int, features: int, dtype: str = "float64") -> None:
    tables = _dense_tables(random, rows, features, _PYARROW_ROW_GROUP, dtype)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        del first
        for table in tables:
            writer.write_table(table)


def dense_files(path: Path, random: Generator, rows: int, features: int, files: int) -> None:
    path.mkdir()
    for number, table in enumerate(_dense_tables(random, rows, features, -(-rows // files), "float64")):
        pq.write_table(table, path / f"part-{number:05}.parquet")


def delta_table(path: Path, random: Generator, rows: int, features: int, files: int) -> None:
    """The files of `dense_files`, with a log."""
    from deltalake import convert_to_deltalake

    dense_files(path, random, rows, features, files)
    convert_to_deltalake(path)


def iceberg_table(path: Path, random: Generator, rows: int, features: int, files: int) -> None:
    """The files of `dense_files`, with metadata."""
    from pyiceberg.catalog.memory import InMemoryCatalog

    path.mkdir()
    dense_files(path / "data", random, rows, features, files)
    parts = sorted(map(str, (path / "data").iterdir()))
    catalog = InMemoryCatalog("benchmarks", warehouse=str(path))
    catalog.create_namespace("lake")
    catalog.create_table("lake.table", pq.read_schema(parts[0]), location=str(path)).add_files(parts)


def _sparse_lines(random: Generator, rows: int, features: int, separator: str) -> Iterator[pa.Buffer]:
    """Rows of 40 values in 0.1..1.1, at log-uniform indices."""
    truth, places = 0.5 * random.standard_normal(features + 1), np.arange(_VALUES_IN_A_ROW)
    thousandths = pa.array([f"{value / 1000:g}" for value in range(1100)])
    for count in _batches(rows, 100_000):
        shape = (count, _VALUES_IN_A_ROW)
        drawn = np.sort(((features - _VALUES_IN_A_ROW + 2) ** random.random(shape)).astype(np.int64))
        indices = np.maximum.accumulate(drawn - places, axis=1) + places  # A repeat moves to the next index.
        values = random.integers(100, 1100, shape)
        scores = (truth[indices] * values).sum(axis=1) / 1000
        labels = pa.array(["-1", "1"]).take(_labels(random, scores - scores.mean()))
        keys = pa.array(indices.ravel()).cast(pa.string())
        pairs = pc.binary_join_element_wise(keys, thousandths.take(values.ravel()), ":")
        offsets = np.arange(count + 1, dtype=np.int32) * _VALUES_IN_A_ROW
        bodies = pc.binary_join(pa.ListArray.from_arrays(offsets, pairs), " ")
        lines = pc.binary_join_element_wise(labels, separator, bodies, "\n", "")
        yield lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def sparse(path: Path, random: Generator, rows: int, features: int) -> None:
    """LIBSVM text, or by the suffix its gzip or the same rows as Vowpal Wabbit spells them."""
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        for text in _sparse_lines(random, rows, features, " | " if path.suffix == ".vw" else " "):
            file.write(text)


def _csv(path: Path, tables: Iterator[pa.Table]) -> None:
    with path.open("wb") as file:
        for number, table in enumerate(tables):
            options = pyarrow.csv.WriteOptions(include_header=not number, quoting_style="none")
            pyarrow.csv.write_csv(table, file, options)


def _json_lines(path: Path, tables: Iterator[pa.Table]) -> None:
    """Without the fields that are null, as Spark writes it."""
    import polars

    with path.open("wb") as file:
        for table in tables:
            text = polars.DataFrame(table).write_ndjson()
            file.write(re.sub(r',"\w+":null', "", text).encode())


def _avro(path: Path, tables: Iterator[pa.Table]) -> None:
    import fastavro

    first = next(tables)
    fields = [
        {"name": f.name, "type": ["null", "string" if f.name[0] == "c" else "long"]} for f in first.schema
    ]
    batches = (batch for table in chain([first], tables) for batch in table.to_batches(10_000))
    with path.open("wb") as file:
        records = (record for batch in batches for record in batch.to_pylist())
        fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, records, codec="deflate")


def _parquet(path: Path, tables: Iterator[pa.Table]) -> None:
    pq.write_table(pa.concat_tables(tables), path)


_WRITERS = {".csv": _csv, ".jsonl": _json_lines, ".avro": _avro, ".parquet": _parquet}


def _mixed_tables(
    random: Generator, rows: int, numbers: int, levels: list[int], gaps: float
) -> Iterator[pa.Table]:
    slopes = 0.3 * random.standard_normal(numbers)
    effects = [0.3 * random.standard_normal(count) for count in levels]
    words = [pa.array([f"v{code:07x}" for code in random.integers(0, 1 << 28, count)]) for count in levels]
    for count in _batches(rows, 250_000):
        columns, scores = {}, np.full(count, -1.0)
        for j, slope in enumerate(slopes):
            values = random.standard_normal(count)
            scores += slope * values
            cells = np.exp(2 + values).astype(np.int64)
            columns[f"n{j}"] = pa.array(cells, mask=random.random(count) < gaps)
        for j, (effect, word) in enumerate(zip(effects, words, strict=True)):
            codes = ((len(word) + 1) ** random.random(count)).astype(np.int64) - 1
            scores += effect[codes]
            columns[f"c{j}"] = word.take(pa.array(codes, mask=random.random(count) < gaps))
        yield pa.table({"label": _labels(random, scores), **columns})


def click_log(path: Path, random: Generator, rows: int) -> None:
    """13 counts and 26 text columns with 4 to 300,000 log-uniform levels. A tenth is empty."""
    levels = np.geomspace(4, min(300_000, rows // 10), 26).astype(int).tolist()
    _WRITERS[path.suffix](path, _mixed_tables(random, rows, 13, levels, gaps=0.1))


def mixed_table(path: Path, random: Generator, rows: int) -> None:
    """10 counts and 8 text columns with 2 to 200 levels, in the suffix's format. A fiftieth is empty."""
    _WRITERS[path.suffix](path, _mixed_tables(random, rows, 10, [2, 3, 5, 8, 15, 40, 80, 200], gaps=0.02))


def fashion_mnist(path: Path, random: Generator, rows: int) -> None:
    """Zalando's training images (Xiao, Rasul and Vollgraf 2017), from Debian's dataset-fashion-mnist."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header)

    pixels = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)[:rows]
    labels = read("train-labels-idx1-ubyte.gz", 8)[:rows].astype(np.int64)
    pq.write_table(_table(np.ascontiguousarray(pixels.T) / 255, labels), path)

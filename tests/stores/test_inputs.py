"""Tables, logs and changing files, on each store."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.memory import InMemoryCatalog

from flinkml_opt.data.formats.files import open_files
from flinkml_opt.errors import InputError, StorageError
from tests.data.reading import read, shrink
from tests.data.test_lakes import write_with_a_deletion_vector
from tests.stores.support import put


def rows(*x):
    return pa.table({"x": x, "town": ["a b"] * len(x), "label": [n % 2 for n in x]})


def upload(local, folder):
    for path in filter(lambda path: path.is_file(), local.rglob("*")):
        put(f"{folder}/{path.relative_to(local)}", path.read_bytes())
    return folder


def test_a_delta_table(folder, tmp_path):
    write_deltalake(tmp_path, rows(7, 8), partition_by=["town"])
    write_deltalake(tmp_path, rows(1, 2), mode="overwrite")
    DeltaTable(tmp_path).create_checkpoint()
    write_deltalake(tmp_path, rows(3), mode="append")
    table = upload(tmp_path, f"{folder}/table")
    assert sorted(read(table).column("x")) == [1, 2, 3]
    for part in (folder, f"{table}/town=a%20b", f"{table}/*/*.parquet"):
        with pytest.raises(InputError, match="table/_delta_log"):
            read(part)


def test_a_delta_table_with_a_deletion_vector(folder, tmp_path):
    live = write_with_a_deletion_vector(tmp_path)
    assert read(upload(tmp_path, folder)).column("n") == live["n"].to_pylist()


def test_an_iceberg_table(folder, tmp_path):
    with InMemoryCatalog("test", warehouse=f"file://{tmp_path}") as catalog:
        catalog.create_namespace("lake")
        written = catalog.create_table("lake.table", rows(1).schema)
        written.append(rows(7, 8))
        written.overwrite(rows(1, 2))
    source = open_files(table := upload(tmp_path / "lake/table", f"{folder}/table"))
    assert [file.path.startswith(table) for file in source.files] == [True]
    assert read(table).column("x") == [1, 2]
    with pytest.raises(InputError, match="table/metadata"):
        read(f"{table}/data")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("rows_later", [50, 200])
def test_a_file_that_is_replaced_after_it_was_listed(folder, monkeypatch, workers, rows_later):
    shrink(monkeypatch, 1000)
    source = open_files(path := put(f"{folder}/a.csv", b"x,label\n" + b"1,0\n" * 100))
    splits = source.splits(workers)
    put(path, b"x,label\n" + b"1,0\n" * rows_later)
    with pytest.raises(StorageError, match="changed"):
        list(source.read(splits[0]))

"""Each table is compared with an export of its live rows, made by its own library where that can."""

import datetime
import json
import shutil
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType, LongType
from pyroaring import BitMap

from flinkml_opt.data.formats.files import open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.errors import InputError
from tests.data.reading import chunks_of, read, shrink

pytestmark = pytest.mark.usefixtures("flags_in_messages")


def rows(first, last, **more):
    numbers = range(first, last)
    return pa.table(
        {
            "n": pa.array(numbers, pa.int32()),
            "town": [["Oslo", "Malmö/S 5%", None][n % 3] for n in numbers],
            "day": [datetime.date(2024, 1, 1 + n // 10) for n in numbers],
            "label": [n % 2 for n in numbers],
            **{name: [value] * len(numbers) for name, value in more.items()},
        }
    )


def in_order(records):
    return sorted(records, key=lambda record: next(iter(record.values())))


def live_rows(path, names, **options):
    chunks = chunks_of(path, keep=names, **options)
    return in_order(row for chunk in chunks for row in chunk.kept.to_pylist())


def assert_reads_as(path, export, **options):
    assert live_rows(path, export.column_names, **options) == in_order(export.to_pylist())


def commit(table, *actions):
    version = DeltaTable(table).version() + 1
    (table / f"_delta_log/{version:020}.json").write_text("".join(json.dumps(a) + "\n" for a in actions))


def logged(table, kind):
    lines = (table / f"_delta_log/{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


@pytest.mark.parametrize("partition_by", [None, ["town"]])
def test_delta_after_overwrites_deletes_compaction_and_a_new_column(tmp_path, partition_by):
    write_deltalake(tmp_path, rows(100, 120), partition_by=partition_by)
    write_deltalake(tmp_path, rows(0, 20), mode="overwrite")
    write_deltalake(tmp_path, rows(20, 40), mode="append")
    DeltaTable(tmp_path).delete("n < 5")
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).create_checkpoint()
    before = open_files(tmp_path).identity()
    write_deltalake(tmp_path, rows(40, 50, added=1.5), mode="append", schema_mode="merge")
    export = DeltaTable(tmp_path).to_pyarrow_table(engine="datafusion")
    assert export.num_rows == 45
    assert_reads_as(tmp_path, export)
    version = DeltaTable(tmp_path).version()
    assert read(tmp_path).plan.report["tables"] == [
        {"path": str(tmp_path), "format": "delta", "version": version}
    ]
    assert open_files(tmp_path).identity()["tables"] != before["tables"]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_with_renamed_columns(tmp_path, mode):
    written = rows(0, 20, point={"x": 1.0})
    write_deltalake(tmp_path, written, partition_by=["day"], configuration={"delta.columnMapping.mode": mode})
    metadata = logged(tmp_path, "metaData")
    swapped = metadata["schemaString"].replace('"name":"n"', '"name":"count"').replace('"town"', '"n"')
    commit(tmp_path, {"metaData": metadata | {"schemaString": swapped}})
    assert_reads_as(tmp_path, written.rename_columns(["count", "n", "day", "label", "point"]))
    assert len(open_files(tmp_path, DataOptions(where="count >= 12")).files) == 1


def write_with_a_deletion_vector(tmp_path):
    """Returns the live rows."""
    write_deltalake(tmp_path, rows(0, 40), configuration={"delta.enableDeletionVectors": "true"})
    gone, added = [0, 7, 8, 31], logged(tmp_path, "add")
    pq.write_table(rows(0, 40), tmp_path / added["path"], row_group_size=6)
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(gone).serialize()
    stored = b"\1" + len(bitmap).to_bytes(4) + bitmap + zlib.crc32(bitmap).to_bytes(4)
    (tmp_path / f"deletion_vector_{uuid.UUID(int=0)}.bin").write_bytes(stored)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap)}
    added |= {"size": (tmp_path / added["path"]).stat().st_size}
    removed = {"path": added["path"], "dataChange": True}
    commit(tmp_path, {"remove": removed}, {"add": added | {"deletionVector": vector | {"cardinality": 4}}})
    return rows(0, 40).take([n for n in range(40) if n not in gone])


def test_delta_with_a_deletion_vector(tmp_path, monkeypatch):
    shrink(monkeypatch, 300)
    assert_reads_as(tmp_path / "a b", write_with_a_deletion_vector(tmp_path / "a b"), workers=3)


def test_a_delta_feature_that_is_not_honoured_is_named(tmp_path):
    write_deltalake(tmp_path, rows(0, 4))
    features = {"readerFeatures": ["futureFeature"], "writerFeatures": ["futureFeature"]}
    commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(InputError, match="futureFeature"):
        read(tmp_path)


@pytest.mark.parametrize("partition_by", [None, ["day"]])
def test_where_spares_delta_files(tmp_path, partition_by):
    for first in range(0, 40, 10):
        write_deltalake(tmp_path, rows(first, first + 10), mode="append", partition_by=partition_by)
    where = ["day > 2024-01-01", "n <= 20"]
    assert len(open_files(tmp_path, DataOptions(where=where)).files) == 2
    assert_reads_as(tmp_path, rows(10, 21), where=where)


@pytest.fixture
def iceberg(tmp_path):
    catalog = SqlCatalog("test", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("lake")
    yield catalog.create_table("lake.table", rows(0, 1).schema)
    catalog.close()


def test_iceberg_after_overwrites_deletes_and_changed_columns(tmp_path, iceberg):
    iceberg.append(rows(100, 120))
    first_state = iceberg.metadata_location
    iceberg.overwrite(rows(0, 20))
    with iceberg.update_spec() as spec:
        spec.add_identity("day")
    iceberg.append(rows(20, 40))
    iceberg.delete("n < 5")
    with iceberg.update_schema() as schema:
        schema.rename_column("town", "city").update_column("n", LongType())
    with iceberg.update_schema() as schema:
        schema.add_column("town", DoubleType())
    iceberg.append(rows(40, 50, added=1.5).rename_columns(["n", "city", "day", "label", "town"]))
    folder, export = tmp_path / "lake/table", iceberg.scan().to_arrow()
    assert export.num_rows == 45
    assert_reads_as(folder, export)
    assert_reads_as(first_state, rows(100, 120))
    assert read(folder).plan.report["tables"][0]["version"] == iceberg.current_snapshot().snapshot_id
    assert len(open_files(folder, DataOptions(where=["day >= 2024-01-03", "n < 35"])).files) == 2
    assert_reads_as(shutil.move(folder, tmp_path / "moved"), export)


def test_iceberg_files_that_were_added_without_ids(tmp_path, iceberg):
    pq.write_table(rows(0, 10), tmp_path / "old.parquet")
    iceberg.add_files([f"file://{tmp_path}/old.parquet"])
    with iceberg.update_schema() as schema:
        schema.rename_column("n", "count")
    assert_reads_as(tmp_path / "lake/table", rows(0, 10).rename_columns(["count", "town", "day", "label"]))


def test_an_iceberg_file_that_lacks_its_partition_column(tmp_path, iceberg):
    with iceberg.update_spec() as spec:
        spec.add_identity("day")
    iceberg.append(rows(0, 10))
    (task,) = iceberg.scan().plan_files()
    path = task.file.file_path.removeprefix("file://")
    pq.write_table(pq.ParquetFile(path).read().drop_columns("day"), path)
    assert_reads_as(tmp_path / "lake/table", rows(0, 10))


def add_delete_file(table, monkeypatch, path, content):
    """PyIceberg writes no delete files, so one is passed to it as data, in a manifest of deletes."""
    file = DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with monkeypatch.context() as patch, table.transaction() as change:
        patch.setattr(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
        with change.update_snapshot().fast_append() as append:
            append.append_data_file(file)


def test_iceberg_delete_files(tmp_path, monkeypatch, iceberg):
    iceberg.append(rows(0, 10))
    (task,) = iceberg.scan().plan_files()
    iceberg.append(rows(10, 20))
    path = tmp_path / "deletes.parquet"
    pq.write_table(pa.table({"file_path": [task.file.file_path] * 2, "pos": [3, 9]}), path)
    add_delete_file(iceberg, monkeypatch, path, DataFileContent.POSITION_DELETES)
    assert_reads_as(tmp_path / "lake/table", rows(0, 20).take([n for n in range(20) if n not in (3, 9)]))
    add_delete_file(iceberg, monkeypatch, path, DataFileContent.EQUALITY_DELETES)
    with pytest.raises(InputError, match="equality delete files"):
        read(tmp_path / "lake/table")


def test_two_last_states_of_an_iceberg_table_are_not_guessed_between(tmp_path, iceberg):
    iceberg.append(rows(0, 10))
    shutil.copy(iceberg.metadata_location[7:], tmp_path / "lake/table/metadata/00001-other.metadata.json")
    with pytest.raises(InputError, match="only the catalog knows"):
        read(tmp_path / "lake/table")

import gzip
import os

import pytest

from flinkml_opt import storage
from flinkml_opt.data import streams
from flinkml_opt.data.formats.files import open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.errors import InputError, StorageError
from tests.data.reading import assert_same, features_for, read, shrink

pytestmark = pytest.mark.usefixtures("flags_in_messages")

ROWS = "x,label\n1,0\n2,1\n"
COLUMNS = {"x": [1, 2], "label": [0, 1]}


@pytest.mark.parametrize(
    "name",
    [
        "beam-temp-part-51d2/7f3a.part.csv",
        "part-0.csv.bak",
        "part-0.csv~",
        "#part-0.csv#",
        "~$part-0.csv",
        "part-0.csv.orig",
        "part-0 - Copy.csv",
        "part-0 copy 2.csv",
        "part-1.csv.tmp",
        "part-1.csv.part",
        "part-1.csv._COPYING_",
        "part-1.inprogress.3f2a",
        "day=1/part-1.csv.crdownload",
    ],
)
def test_leftovers_are_passed_over_and_named(write, tmp_path, name):
    data, leftover = write(ROWS, "in/part-0.csv"), write("x,label\n9,0\n", f"in/{name}")
    for given in ("in", "in/*"):
        result = read(tmp_path / given)
        assert (result.names, result.column("x")) == (["x"], [1, 2])
        assert result.plan.report["files_passed_over"] == [str(leftover)]
        assert any(str(leftover) in warning for warning in result.plan.warnings)
    named = read([data, leftover])
    assert (named.column("x"), named.plan.warnings) == ([1, 2, 9], [])


def test_names_that_only_resemble_leftovers_are_data(write, tmp_path):
    for name in (
        "tmp/a.csv",
        "old.csv",
        "copy.csv",
        "a copy.csv",
        "export (1).csv",
        "b.part.csv",
        "temp.csv",
    ):
        write(ROWS, f"in.bak/{name}")
    assert read(tmp_path / "in.bak").plan.summary.rows == 14


def test_a_glob_may_ask_for_leftovers(write, tmp_path):
    write(ROWS, "in/a.csv.bak")
    assert read(tmp_path / "in/*.bak").column("x") == [1, 2]
    with pytest.raises(InputError, match=r"empty.*a\.csv\.bak"):
        read(tmp_path / "in")


def test_a_file_beside_its_own_archive_is_doubted(write, tmp_path):
    write(ROWS, "in/a.csv"), write(gzip.compress(ROWS.encode()), "in/a.csv.gz")
    assert "count twice" in read(tmp_path / "in").plan.warnings[0]


def test_the_folders_of_runs_are_never_input(write, tmp_path):
    write(ROWS, "in/a.csv")
    before = open_files(tmp_path / "in").identity()
    write("junk", "in/work/flinkml-run-0123456789abcdef/manifest.json")
    assert open_files(tmp_path / "in").identity() == before
    assert read(tmp_path / "in/**").plan.warnings == []


@pytest.mark.parametrize(
    "log",
    [
        "_delta_log/00000000000000000000.json",
        "metadata/00001-a.metadata.json",
        ".hoodie/hoodie.properties",
        "_spark_metadata/0",
        "snapshot/snapshot-1",
    ],
)
def test_files_that_a_log_governs_are_refused(write, tmp_path, log):
    files = [write(COLUMNS, f"lake/table/data/day=1/{n}.parquet") for n in range(2)]
    write("{}", f"lake/table/{log}")
    (tmp_path / "link").symlink_to(tmp_path / "lake/table/data")
    inputs = ["lake", "lake/table/data", "lake/table/data/day=1", "lake/table/data/*/*.parquet", "link"]
    for given in [*(tmp_path / name for name in inputs), files]:
        with pytest.raises(InputError, match=f"its log .*lake/table/{log.partition('/')[0]} "):
            read(given)
    assert read(files[0]).column("x") == [1, 2]


def test_a_folder_that_is_only_named_like_a_log(write, tmp_path):
    write(COLUMNS, "data/a.parquet"), write("{}", "metadata/notes.json"), write("{}", "snapshot/a.json")
    assert read(tmp_path / "data").column("x") == [1, 2]


@pytest.mark.parametrize("change", ["longer", "shorter", "as long", "removed"])
@pytest.mark.parametrize("name", ["a.csv", "a.svm", "a.jsonl", "a.parquet"])
def test_an_input_that_changes_after_it_was_listed(write, monkeypatch, name, change):
    def content(rows, x=1):
        return {
            "a.csv": "x,label\n" + f"{x},0\n" * rows,
            "a.svm": f"0 1:{x}\n" * rows,
            "a.jsonl": f'{{"x": {x}, "label": 0}}\n' * rows,
            "a.parquet": {"x": [x] * rows, "label": [0] * rows},
        }[name]

    shrink(monkeypatch, 1000)
    path = write(content(100), name, row_group_size=10)
    source = open_files(path)
    splits = source.splits(2)
    write(content({"longer": 200, "shorter": 50}.get(change, 100), x=2), name, row_group_size=10)
    os.utime(path, (0, source.files[0].modified + 0.01))
    if change == "removed":
        path.unlink()
    for split in splits:
        with pytest.raises(StorageError, match="after the input was listed"):
            list(source.read(split))


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), ConnectionResetError(), TimeoutError()])
def test_a_failing_store_is_not_bad_input(error):
    with pytest.raises(StorageError, match=r"cannot read a\.csv"), streams.reading("a.csv"):
        raise error


def shard(write, name, x, label, form):
    rows = list(zip(x, label, strict=True))
    content = {
        "parquet": {"x": x, "label": label},
        "csv": "x,label\n" + "".join(f"{a},{b}\n" for a, b in rows),
        "jsonl": "".join(f'{{"x": {a}, "label": {b}}}\n' for a, b in rows),
        "svm": "".join(f"{b} 1:{a}\n" for a, b in rows),
    }
    return write(content[form], f"{name}/part-0.{form}")


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_partition_folders_are_columns(write, tmp_path, form):
    for x, town in enumerate(["Malm%C3%B6", "Oslo%2FAker", "__HIVE_DEFAULT_PARTITION__", "a b+c"]):
        shard(write, f"run=7/in/town={town}/size={x}0", [x, x], [0, 1], form)
    towns = ["Malmö", "Oslo/Aker", "", "a b+c"]
    flat = "".join(f"{x},{y},{town},{x}0\n" for x, town in enumerate(towns) for y in (0, 1))
    expected = read(write(f"x,label,town,size\n{flat}"))
    assert_same(read(tmp_path / "run=7/in"), expected)
    assert_same(read(tmp_path / "run=7/in/town=*/*/part*"), expected)
    one_town = tmp_path / "run=7/in/town=Malm%C3%B6"
    assert read(one_town).names == ["x", "size"]
    assert features_for(expected.encoding, one_town).tolist() == expected.X[:2].tolist()


def test_a_column_that_a_file_holds_is_read_from_there(write, tmp_path):
    write(COLUMNS, "in/x=5/a.parquet")
    assert read(tmp_path / "in").X.tolist() == [[1], [2]]


def test_partitions_beside_files_without_a_header(write, tmp_path):
    write("1,0\n2,1\n", "in/town=a/0.csv"), write("3,0\n", "in/town=b/0.csv")
    result = read(tmp_path / "in", label=-1)
    assert (result.X.tolist(), result.y.tolist()) == ([[1, 1, 0], [2, 1, 0], [3, 0, 1]], [-1, 1, -1])
    write("3\n", "new/town=b/0.csv")
    assert features_for(result.encoding, tmp_path / "new").tolist() == [[3, 0, 1]]


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl", "svm"])
def test_where_opens_only_the_files_that_can_pass(write, monkeypatch, tmp_path, form):
    for n in range(1, 13):
        shard(write, f"in/dt=2024-{n:02}-01/hour={n}", [n, n], [0, 1], form)
    opened, open_read = set(), storage.open_read
    monkeypatch.setattr(storage, "open_read", lambda path, *size: opened.add(path) or open_read(path, *size))
    result = read(tmp_path / "in", where=["dt < 2024-12-01", "hour >= 9"])
    assert result.X.tolist() == [[n] for n in (9, 9, 10, 10, 11, 11)]
    assert len(opened) == 3
    source = open_files(tmp_path / "in", DataOptions(where="hour > 12"))
    assert [chunk.rows for split in source.splits(1) for chunk in source.read(split)] == [0]

"""One suite for local files, S3, GCS, Azure and HDFS."""

import io
import multiprocessing
import random
import time

import pytest

from flinkml_opt import storage
from flinkml_opt.errors import InputError, StorageError, UsageError
from flinkml_opt.run.claims import claim
from tests.stores.support import names, put

TREE = ["a.svm", "b[1].txt", "_SUCCESS", ".crc", "dt=1/part-0", "dt=1/_temporary/part-1", "dt=2/x/part-0"]
TREE += ["dt=2/_region=E U+é/part-0", "dt=10/part-0"]
IN_DT_2 = ["dt=2/_region=E U+é/part-0", "dt=2/x/part-0"]
LISTINGS = {
    "": ["a.svm", "b[1].txt", "dt=1/part-0", "dt=10/part-0", *IN_DT_2],
    "a.svm": ["a.svm"],
    "b[1].txt": ["b[1].txt"],
    "[ac].svm": ["a.svm"],
    "*.svm": ["a.svm"],
    "dt=1": ["dt=1/part-0"],
    "dt=2/": IN_DT_2,
    "dt=2/*": IN_DT_2,
    "dt=?": ["dt=1/part-0", *IN_DT_2],
    "dt=*/part-?": ["dt=1/part-0", "dt=10/part-0"],
    "**/part-*": ["dt=1/part-0", "dt=10/part-0", *IN_DT_2],
    "_SUCCESS": ["_SUCCESS"],
}


def test_listings(folder):
    root = f"{folder}/_named_by_the_user"
    for name in TREE:
        put(f"{root}/{name}", name.encode())
    assert names(root) == sorted(TREE)
    for pattern, expected in LISTINGS.items():
        files = storage.list_inputs([f"{root}/{pattern}"] * 2)
        assert [file.path.removeprefix(f"{root}/") for file in files] == expected, pattern
    for file in storage.list_inputs([root]):
        assert f"{root}/{storage.read_bytes(file.path).decode()}" == file.path
        now = storage.stat(file.path)
        assert now.size == file.size and abs(now.modified - file.modified) < 1
        assert abs(file.modified - time.time()) < 600


def test_what_is_missing(folder):
    put(f"{folder}/file")
    for path in (f"{folder}/fil", f"{folder}/no/such", f"{folder}/no*", folder.replace("/bucket", "/bucked")):
        with pytest.raises(InputError):
            storage.list_inputs([path])
        with pytest.raises(InputError, match="cannot read"):
            storage.open_read(path)
        with pytest.raises(StorageError, match="cannot read"):
            storage.read_bytes(path)
        assert not storage.exists(path) and storage.stat(path) is None and storage.list_files(path) == []
        storage.remove(path)
    assert names(folder) == ["file"]


def test_a_write_is_whole_or_absent(folder):
    path = put(f"{folder}/new/folder/file", b"old")
    with pytest.raises(KeyboardInterrupt), storage.atomic_write(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    storage.check_writable(path)
    assert storage.read_bytes(path) == b"old"
    for content in (b"new", b"", random.Random(0).randbytes(17 << 20)):
        put(path, content)
        with storage.open_read(path) as stream:
            assert stream.read() == content == storage.read_bytes(path)
    assert names(folder) == ["new/folder/file"]
    with pytest.raises(UsageError, match="it is a folder"):
        storage.check_writable(f"{folder}/new/")


@pytest.mark.parametrize("size", [None, 1_500_000])
def test_a_stream_seeks_and_reads_as_bytes_in_memory_do(folder, size):
    draw = random.Random(1)
    expected = io.BytesIO(draw.randbytes(1_500_000))
    with storage.open_read(put(f"{folder}/file", expected.getvalue()), size) as stream:
        for offset, whence in [(-8, 2), (-70_000, 1), (0, 0), (0, 1), (700_000, 0), (0, 1), (5, 2)]:
            assert stream.seek(offset, whence) == expected.seek(offset, whence)
            for count in (4, draw.randrange(400_000)):
                assert stream.read(count) == expected.read(count)
                assert stream.tell() == expected.tell()


def test_moving_and_removing(folder):
    sources = [put(f"{folder}/new/{number}", b"%d" % number) for number in range(3)]
    targets = [put(f"{folder}/out/0", b"old"), f"{folder}/out/1", f"{folder}/out/deeper/2"]
    put(f"{folder}/outer")
    storage.move(sources, targets)
    assert list(map(storage.read_bytes, targets)) == [b"0", b"1", b"2"]
    assert names(folder) == ["out/0", "out/1", "out/deeper/2", "outer"]
    with pytest.raises(StorageError):
        storage.move(sources[:1], targets[:1])
    storage.remove(f"{folder}/out")
    assert names(folder) == ["outer"]


def test_files_fetched_ahead_come_in_order_and_a_missing_one_fails_in_its_turn(folder):
    for number in range(40):
        put(f"{folder}/{number:02}", b"%d" % number)
    files, read = storage.list_inputs([folder]), []
    storage.remove(f"{folder}/38")
    with pytest.raises(InputError, match="/38"):
        for file in storage.fetch_ahead(files):
            with storage.open_read(file.path, file.size) as stream:
                read.append(int(stream.read()))
    assert read == list(range(38))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_in_the_middle_of_a_read(folder):
    def child():
        storage.move([put(f"{folder}/child")], [f"{folder}/moved"])
        assert len(list(storage.fetch_ahead(files))) == 20

    for number in range(20):
        put(f"{folder}/{number}")
    files = storage.list_inputs([folder])
    for file in storage.fetch_ahead(files):
        if file is files[0]:
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
    process.join(100)
    assert process.exitcode == 0 and storage.exists(f"{folder}/moved")


def test_one_run_holds_a_folder_and_its_removal_leaves_nothing(folder):
    run = f"{folder}/run"
    storage.make_private_folder(run)
    with claim(run) as first:
        with claim(run) as second:
            assert first and not second
        storage.remove(run)
    assert names(folder) == []
    # Where folders are more than names, this one has not come back.
    assert storage.read_bytes(put(run)) == b"x"

"""Links and modes of local files, and the stored format. tests/stores has what all file systems share."""

import io
import os

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from flinkml_opt import WeightVector, storage
from flinkml_opt.errors import StorageError, UsageError
from flinkml_opt.serialization import Packed, unpack


def test_a_file_is_known_through_links_to_it_and_to_its_folder(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "data").touch()
    (tmp_path / "to_folder").symlink_to("folder")
    (tmp_path / "to_file").symlink_to("folder/data")
    spellings = [str(tmp_path / name) for name in ("folder/data", "to_folder/data", "to_file")]
    assert len(storage.list_inputs(spellings)) == 1
    for output in (*spellings, f"{tmp_path}/to_folder/", f"file://{spellings[0]}"):
        for path in spellings:
            with pytest.raises(UsageError, match="would replace"):
                storage.refuse_to_replace(output, [path])


def test_a_write_is_whole_or_absent_and_keeps_links_and_modes(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    with pytest.raises(KeyboardInterrupt), storage.atomic_write(str(tmp_path / "link")) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert (tmp_path / "real").read_text() == "old"
    with storage.atomic_write(str(tmp_path / "link")) as stream:
        stream.write(b"new")
    assert (tmp_path / "real").read_text() == "new" and (tmp_path / "real").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path)) == ["link", "real"] and (tmp_path / "link").is_symlink()


def packed(value):
    stream = io.BytesIO()
    Packed(value).write(stream)
    return stream.getvalue()


def test_values_come_back_as_they_were():
    matrix = np.arange(12.0).reshape(3, 4)
    plain = {1: (None, True, -np.inf, "é", b"\0"), "w": [WeightVector([0.1, 0.2], 0.3)], "a": pa.array(["x"])}
    assert unpack(packed(plain)) == plain
    for array in (matrix, matrix.T, matrix[::2, 1:], np.empty((0, 3), np.int32), np.array(2.0)):
        np.testing.assert_array_equal(unpack(packed(array)), array, strict=True)
    np.testing.assert_array_equal(unpack(packed(sparse.csr_array(matrix))).toarray(), matrix)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-64], "buffer"),
        (lambda data: b"\x80\x04" + data, "not written by"),
        (lambda data: data[:8] + b"\x09" + data[9:], "format 9"),
        (lambda data: data.replace(b'"weights",', b'"os.kill",', 1), "os.kill"),
    ],
)
def test_damaged_or_foreign_data_is_refused(spoil, message):
    with pytest.raises(StorageError, match=message):
        unpack(spoil(packed(WeightVector(np.ones(20)))))

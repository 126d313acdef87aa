import bz2
import gzip
import lzma
import random

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from flinkml_opt.data.formats import libsvm_text
from flinkml_opt.data.formats.files import open_files
from flinkml_opt.errors import InputError, UsageError
from tests.data.reading import chunks_of, drift_for, features_for, read, shrink

pytestmark = pytest.mark.usefixtures("flags_in_messages")


def zstd_compress(data):
    return pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize(
    "name", ["a9a", "agaricus.txt.train", "breast-cancer", "cpusmall", "sofia_demo.train"]
)
def test_public_files_equal_scikit_learn(shared, name):
    result = read(shared / "libsvm" / name, workers=3, task="regression")
    X, y = load_svmlight_file(str(shared / "libsvm" / name))
    assert (sparse.vstack([block.features for block in result.blocks]) != X).nnz == 0
    np.testing.assert_array_equal(result.y, y)


@pytest.mark.parametrize("seed", range(25))
def test_any_spelling_and_any_cut_give_the_rows_that_were_written(write, monkeypatch, seed):
    rng = random.Random(seed)
    base, line_end = rng.choice([0, 1]), rng.choice(["\n", "\r\n", "\r"])
    X = np.array([[rng.choice([0, 0, 1, round(rng.gauss(0, 50), 3)]) for _ in range(8)] for _ in range(40)])
    X[rng.randrange(40)], X[rng.randrange(40), [0, -1]] = 0, 1
    y, lines = [rng.randint(-9, 9) for _ in X], []
    for label, row in zip(y, X.tolist(), strict=True):
        pairs = [f"{i + base}:{v:{rng.choice(['', '+', '.9e'])}}" for i, v in enumerate(row) if v]
        rng.shuffle(pairs)
        fields = [f"{label:+}", *rng.choice([[], ["qid:7"]]), *pairs]
        lines.append(rng.choice([" ", "\t", "  "]).join(fields) + rng.choice(["", " ", " # 3:x"]))
        lines += rng.choice([[], [], [""], ["# note"]])
    text = (line_end.join(lines) + rng.choice(["", line_end])).encode()
    shrink(monkeypatch, rng.choice([10, 100, 10_000]))
    path = write(rng.choice([bytes, bytes, gzip.compress, bz2.compress])(text), "part-0")
    result = read(path, workers=rng.choice([1, 3, 100]), task="regression")
    np.testing.assert_array_equal(result.X, X)
    np.testing.assert_array_equal(result.y, y)
    assert result.encoding.first_index == base


def test_the_parser_refuses_exactly_the_lines_that_have_a_fault():
    rng = random.Random(0)
    parts = [
        *"0123456789",
        *"   :::..",
        "-",
        "+",
        "e",
        "x",
        "\t",
        "nan",
        "inf",
        "\0",
        "é",
        " 1:2",
        " 3:4",
        "_",
    ]
    refused = 0
    for _ in range(4000):
        line = "".join(rng.choices(parts, k=rng.randint(1, 6))).encode()
        try:
            libsvm_text.parse(line + b"\n")
        except ValueError:
            refused += 1
            assert libsvm_text.fault(line), line
        else:
            assert libsvm_text.fault(line) is None, line
    assert 1000 < refused < 3900


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2:abc", "'abc' of feature 2"),
        ("1 2:inf", "'inf' of feature 2"),
        ("1 2:nan", "'nan' of feature 2"),
        ("cat 2:1", "label 'cat'"),
        ("1,2 2:1", "several labels"),
        ("1 2:1 2:3", "feature 2 is given twice"),
        ("1 -2:1", "'-2:1' is not INDEX:VALUE"),
        ("1 2:1 7", "'7' is not INDEX:VALUE"),
        ("1 99999999999999999999:1", "past the limit of 134,217,728"),
    ],
)
def test_a_bad_line_is_named_in_any_split(write, monkeypatch, line, cause):
    shrink(monkeypatch, 64)
    path = write("1 1:1\r\n\r\n-1 2:1\r\n" * 30 + line + "\r\n1 1:1\r\n", "data.svm")
    with pytest.raises(InputError, match=f"data.svm, line 91: .*{cause}"):
        read(path, workers=4)
    result = read(path, workers=4, max_bad_rows=1)
    assert result.plan.summary.rows == 61
    assert "line 91" in result.plan.report["bad_rows"][0]


def test_the_limit_on_bad_rows_is_for_the_whole_input(write):
    paths = [write("1 1:1\n0 1:x\n0 2:1\n", f"part-{number}.svm") for number in range(3)]
    with pytest.raises(InputError, match="more bad rows than the 2"):
        read(paths, max_bad_rows=2)


def test_an_archive_of_many_batches_keeps_its_order_and_names_its_first_bad_line(write, monkeypatch):
    shrink(monkeypatch, 64)
    lines = [f"{row} 1:{'x' if row in (300, 320) else row}\n" for row in range(1, 500)]
    path = write(gzip.compress("".join(lines).encode()), "data.svm")
    with pytest.raises(InputError, match="line 300: "):
        read(path, task="regression")
    result = read(path, task="regression", max_bad_rows=2)
    assert result.y.tolist() == result.X[:, 0].tolist() == [r for r in range(1, 500) if r not in (300, 320)]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd_compress])
@pytest.mark.parametrize("kept", [0.5, 0.999])
@pytest.mark.parametrize("batch_bytes", [100, 1 << 20])
def test_a_truncated_archive_is_an_error(write, monkeypatch, compress, kept, batch_bytes):
    shrink(monkeypatch, batch_bytes)
    packed = compress("".join(f"{i % 2} {i + 1}:1\n" for i in range(3000)).encode())
    with pytest.raises(InputError, match=r"data\.svm.*truncated"):
        read(write(packed[: int(len(packed) * kept)], "data.svm"))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd_compress])
def test_every_member_of_an_archive_is_read(write, compress):
    assert read(write(compress(b"1 1:1\n") + compress(b"0 2:1\n"), "data")).X.tolist() == [[1, 0], [0, 1]]


def test_folders_empty_shards_and_hidden_files(write, tmp_path):
    write("1 1:1\n", "in/dt=2026-12-03/part-0")
    write("", "in/dt=2026-12-03/part-1")
    write(gzip.compress(b""), "in/a.gz")
    write("0 0:2\n", "in/dt=2026-12-04/deep/part-0")
    write("junk", "in/_SUCCESS")
    assert read(tmp_path / "in", workers=8).X.tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize("content", ["", "\n# nothing\n"])
def test_an_empty_input_is_an_error(write, content):
    with pytest.raises(InputError, match=r"empty|no rows"):
        read(write(content, "data"))


def test_blocks_share_the_memory_of_staged_chunks(write):
    result = read(write("1 1:1 5:2\n0 2:1\n", "data"))
    staged, features = result.chunks[0].matrix, result.blocks[0].features
    assert np.shares_memory(staged.data, features.data)
    assert np.shares_memory(staged.indices, features.indices)
    assert features.indices.dtype == np.int32


def test_a_model_reads_by_the_index_in_the_file(write):
    model = read(write("1 1:1 3:2\n-1 2:1\n", "train")).encoding
    path = write("0:5 1:6 9:7\n-1 3:8\n1\n", "new")
    assert features_for(model, path).tolist() == [[6, 0, 0], [0, 0, 8], [0, 0, 0]]
    (chunk,) = chunks_of(path, model, labelled=False, keep=["label"])
    assert chunk.kept["label"].to_pylist() == [None, -1, 1]
    report, warnings = drift_for(model, path, labelled=False)
    assert report["columns"]["features"]["unseen"] == pytest.approx(1 / 3)
    assert "never saw" in warnings[0]
    assert drift_for(model, path)[0]["rows_without_label"] == 1
    with pytest.raises(InputError, match=r"line 2: .*label 0\. Its labels are -1, 1"):
        chunks_of(write("1 1:1\n0 1:1\n", "other"), model)


def test_a_warm_start_matches_by_the_index_in_the_file(write):
    from_zero, from_one = write("1 0:1\n0 2:1\n", "zero"), write("1 1:1\n0 3:1\n", "one")
    previous = read(from_zero).encoding
    result = read(from_one, previous=previous)
    assert result.X.tolist() == [[0, 1, 0, 0], [0, 0, 0, 1]]
    assert result.encoding.positions_in(previous).tolist() == [0, 1, 2, -1]
    previous = read(from_one).encoding
    assert read(from_zero, previous=previous).encoding.positions_in(previous).tolist() == [-1, 0, 1, 2]


def test_options_for_tables_are_refused(write):
    with pytest.raises(UsageError, match="--hash_bits does not apply to LIBSVM"):
        read(write("1 1:1\n", "data"), hash_bits=8)


def test_splits_are_even_and_identity_follows_the_files(write, monkeypatch, tmp_path):
    shrink(monkeypatch, 1000)
    for number in range(40):
        write("1 1:1\n" * (400 if number == 7 else 10), f"in/part-{number:02}")
    source = open_files(tmp_path / "in")
    sizes = [split.size for split in source.splits(4)]
    assert len(sizes) == 4
    assert max(sizes) < 1.5 * sum(sizes) / 4
    write("0 1:1\n", "in/part-00")
    assert open_files(tmp_path / "in").identity() != source.identity()


def test_where_on_the_label_and_on_a_feature(write):
    path = write("1 1:1 3:5\n2 1:2\n3 1:3 3:7\n4 1:4 3:1\n", "data")
    assert read(path, where=["label > 1", "3 < 6"], task="regression").X.tolist() == [[2, 0, 0], [4, 0, 1]]
    with pytest.raises(InputError, match="no column 'day'"):
        read(path, where="day = 1")

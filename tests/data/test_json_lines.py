import json
import random

import pytest

from flinkml_opt.data.formats import json_lines
from flinkml_opt.errors import InputError
from tests.data import reading
from tests.data.reading import assert_same, chunks_of, features_for, read

pytestmark = pytest.mark.usefixtures("flags_in_messages")


def shrink(monkeypatch, size):
    reading.shrink(monkeypatch, size)
    monkeypatch.setattr(json_lines, "CHUNK_BYTES", size)
    monkeypatch.setattr(json_lines, "_SAMPLE_BYTES", 100)


def lines(records, end="\n"):
    return "".join(json.dumps(record, ensure_ascii=False) + end for record in records)


@pytest.mark.parametrize("seed", range(8))
def test_any_cut_gives_the_columns_of_the_same_csv(write, monkeypatch, seed):
    rng, records, flat = random.Random(seed), [], "user.age,user.home.town,x,label\n"
    for n in range(60):
        age, town, x = rng.choice([None, 30, 41.5]), rng.choice(["Oslo", "Malmö"]), rng.choice([1, 2.5, "3"])
        user = {"age": age, "home": {"town": town}} if age or n < 5 else {"home": {"town": town}}
        records.append({"user": user, "x": x if seed % 2 else float(x), "label": n % 2})
        flat += f"{age or ''},{town},{x},{n % 2}\n"
    text = rng.choice(["", "\ufeff"]) + lines(records, rng.choice(["\n", "\r\n", "\n\n"]))
    expected = read(write(flat))
    shrink(monkeypatch, rng.choice([400, 100_000]))
    assert_same(read(write(text.rstrip(), "export"), workers=rng.choice([1, 7])), expected)


@pytest.mark.parametrize(("workers", "size"), [(1, 100_000), (1, 400), (5, 400)])
def test_a_field_that_first_appears_late(write, monkeypatch, workers, size):
    shrink(monkeypatch, size)
    path = write(
        lines([{"x": n, "label": n % 2} | ({"late": n} if n == 50 else {}) for n in range(60)]), "a.json"
    )
    result = read(path, workers=workers)
    assert result.names == ["late", "x", "late is missing"]
    assert result.X.tolist() == [[50, n, n != 50] for n in range(60)]
    assert read(path, features="late").names == ["late", "late is missing"]
    assert features_for(result.encoding, write('{"x": 3}', "new.json")).tolist() == [[50, 3, 1]]
    with pytest.raises(InputError, match="no column 'x'"):
        features_for(result.encoding, write('{"late": 3}', "new.json"))


def test_a_late_field_whose_name_is_like_another(write, monkeypatch):
    shrink(monkeypatch, 100_000)
    records = [
        {"user_id": n % 3, "label": n % 2} | ({"user": {"id": 7}} if n == 50 else {}) for n in range(60)
    ]
    assert read(write(lines(records), "a.json")).names == ["user.id", "user_id", "user.id is missing"]


def test_text_stays_as_written(write):
    records = [
        {"at": {"day": f"2024-01-0{n}"}, "town": town, "label": n % 2} for n, town in [(1, "NA"), (2, None)]
    ]
    path = write(lines(records), "a.jsonl")
    result = read(path, ignore="at.day")
    assert result.names == ["town is missing", "town=NA"]
    (chunk,) = chunks_of(path, result.encoding, keep=["at.day"])
    assert chunk.kept.to_pydict() == {"at.day": ["2024-01-01", "2024-01-02"]}


def test_text_that_was_cut_within_an_emoji(write):
    path = write('{"s": "a\\ud83d", "label": 0}\n{"s": "\\ud83d\\ude00", "label": 1}\n', "a.jsonl")
    assert read(path).names == ["s=a?", "s=😀"]


def test_lists_of_numbers_are_vectors(write):
    path = write(lines([{"v": [1, 2], "tags": ["a"], "label": 0}, {"v": [3, 4.5], "label": 1}]), "a.jsonl")
    assert read(path).X.tolist() == [[1, 2, 1], [3, 4.5, 0]]


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"x": 1, "lab', "not one whole JSON object"),
        ("[1, 2]", "another kind of value"),
        ("null", "another kind of value"),
        pytest.param('{"x": ' + "[" * 100_000 + "]" * 100_000 + "}", "recursion", id="deep"),
        ('{"x": 1, "label": 0} {"x": 1, "label": 0}', "Extra data"),
        ('{"x": Infinity, "label": 0}', "inf in the column 'x'"),
    ],
)
def test_a_bad_line_is_named_or_left_out(write, monkeypatch, workers, line, cause):
    shrink(monkeypatch, 1000)
    good = '{"x": 1, "label": 0}\n\n{"x": 2, "label": 1}\n' * 20
    path = write(f"{good}{line}\n{good}", "a.jsonl")
    with pytest.raises(InputError, match=f"a.jsonl, line 61: .*{cause}"):
        read(path, workers=workers)
    assert read(path, workers=workers, max_bad_rows=1).column("x") == [1, 2] * 40


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_array_is_refused(write, indent):
    with pytest.raises(InputError, match="line 1: the line is not one whole JSON object"):
        read(write(json.dumps([{"x": 1, "label": 0}] * 3, indent=indent), "export"))


def test_keys_that_are_data_need_features(write):
    path = write(lines([{"x": n, "label": n % 2, "seen": {f"k{n}": 1}} for n in range(1000)]), "a.jsonl")
    with pytest.raises(InputError, match="--features"):
        read(path)
    assert read(path, features="x").column("x") == list(range(1000))

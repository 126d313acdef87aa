import csv
import gzip
import io
import random

import numpy as np
import pytest

from flinkml_opt.data import streams
from flinkml_opt.data.formats import csv_files
from flinkml_opt.errors import InputError
from tests.data.reading import assert_same, chunks_of, features_for, read, shrink

ROWS = [
    ["price", "city", "count", "label"],
    ["1.5", "Zürich", "1200", "yes"],
    ["-20.25", "Oslo", "", "no"],
    ["1300.75", "São Paulo", "7", "yes"],
    ["4", "Oslo", "1000000", "no"],
]


def as_csv(rows=ROWS, lineterminator="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator=lineterminator, **dialect).writerows(rows)
    return text.getvalue()


CLEAN = as_csv()
SAVED_AS = {
    "semicolons": as_csv(delimiter=";"),
    "tabs": as_csv(delimiter="\t"),
    "pipes": as_csv(delimiter="|"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "decimal commas": as_csv(delimiter=";").replace(".", ","),
    "quoted decimal commas": as_csv(quoting=csv.QUOTE_ALL).replace(".", ","),
    "German thousands": as_csv(delimiter=";")
    .replace(".", ",")
    .replace("1300", "1.300")
    .replace("1200", "1.200"),
    "thousands and currency": CLEAN.replace("1300.75", '"$1,300.75"').replace("1200", '"1,200"'),
    "negatives in brackets": CLEAN.replace("-20.25", "(20.25)"),
    "title and decimal commas": "Sales, 2024\n" + as_csv(delimiter=";").replace(".", ","),
    "BOM": "\ufeff" + CLEAN,
    "Windows": as_csv(lineterminator="\r\n").encode("cp1252"),
    "UTF-16": as_csv(delimiter="\t").encode("utf-16"),
    "carriage returns": as_csv(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales report\nMade on 2024-01-01\n\n" + CLEAN,
    "title with empty cells": "Sales report,,,\n,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("yes\n", "yes\n\n   \n,,,\n"),
    "padding": CLEAN.replace(",", " ,  "),
    "padding before quotes": as_csv(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "index without a name": as_csv([[number or "", *row] for number, row in enumerate(ROWS)]),
    "NA": CLEAN.replace(",,", ",NA,"),
    "NaN from C": CLEAN.replace(",,", ",-nan(ind),"),
    "question mark": CLEAN.replace(",,", ", ?,"),
    "label in capitals": CLEAN.replace("label", "LABEL"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(write, form):
    result = read(write(SAVED_AS[form], "export"))
    assert result.names == [
        "price",
        "count",
        "count is missing",
        "city=Oslo",
        "city=São Paulo",
        "city=Zürich",
    ]
    assert result.X.tolist() == [
        [1.5, 1200, 0, 0, 0, 1],
        [-20.25, 1001207 / 3, 1, 1, 0, 0],
        [1300.75, 7, 0, 0, 1, 0],
        [4, 1e6, 0, 1, 0, 0],
    ]
    assert result.y.tolist() == [1, -1, 1, -1]


def test_a_second_delimiter_in_every_row(write):
    assert read(write("tags,label\na|b,0\nc|d,1\n")).names == ["tags=a|b", "tags=c|d"]


def test_no_header(write):
    clean, bare = read(write(CLEAN)), write(as_csv(ROWS[1:]), "bare.csv")
    np.testing.assert_array_equal(read(bare, label=3).X, clean.X)
    np.testing.assert_array_equal(features_for(clean.encoding, bare), clean.X)
    unlabelled = write(as_csv([row[:3] for row in ROWS[1:]]), "new.csv")
    np.testing.assert_array_equal(features_for(clean.encoding, unlabelled), clean.X)
    with pytest.raises(InputError, match=r"no header was found.*no column 'label'.*--label"):
        read(bare)
    with pytest.raises(InputError, match="line 1: the row has 2 cells"):
        read(write("3,Oslo\n" + as_csv(ROWS[1:])), label=3)


def test_options_overrule_what_is_detected(write):
    path = write("x~y\n2020~2021\n1.234~да\n2~нет\n".encode("cp1251"))
    result = read(path, delimiter="~", decimal=",", encoding="cp1251", header=True, skip_rows=1, label="2021")
    assert (result.column("2020"), result.encoding.labels.classes) == ([1234, 2], ("да", "нет"))


@pytest.mark.parametrize(
    "text", ["x;label\n1.234;0\n5;1\n", "x;label\n1,234;0\n5;1\n", 'x,label\n"1,234",0\n"2,500",1\n']
)
def test_an_ambiguous_number_is_never_guessed(write, text):
    with pytest.raises(InputError, match=r"'1[.,]234'.*--decimal"):
        read(write(text))
    assert {read(write(text), decimal=mark).column("x")[0] for mark in ".,"} == {1.234, 1234}


def test_bytes_that_are_not_utf8_far_into_a_file(write):
    path = write(b"city,label\n" + b"Oslo,0\n" * 200_000 + "Zürich,1\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"line 200002: .*--encoding"):
        read(path)
    assert read(path, encoding="cp1252").names == ["city=Oslo", "city=Zürich"]


@pytest.mark.parametrize("seed", range(30))
def test_quoted_line_breaks_are_never_misread(write, monkeypatch, seed):
    rng = random.Random(seed)
    notes = ["plain", "a, b", 'say "hi"', "two\nlines", "x\n7,fake,1\n8,rows,0\ny", '"\n"', "end\r\n", ",\n,"]
    quiet = rng.choice([0, 50])
    rows = [[str(n), "plain" if n < quiet else rng.choice(notes), str(n % 2)] for n in range(60)]
    text = as_csv(
        [["n", "note", "label"], *rows], "\r\n", quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    )
    shrink(monkeypatch, rng.choice([100, 400, 10_000]))
    path = write(text)
    chunks = chunks_of(path, workers=rng.choice([2, 5, 13]), keep=["n", "note", "label"])
    assert [list(row.values()) for chunk in chunks for row in chunk.kept.to_pylist()] == rows


def test_a_first_quoted_line_break_at_a_split(write, monkeypatch):
    shrink(monkeypatch, 10_000)
    plain = "1,a,0\n2,b,1\n" * 20
    path = write("n,note,label\n" + plain + '3,"x\n' + "4,c,1\n" * 20 + 'y",0\n' + plain)
    assert read(path, workers=2).column("n") == [1, 2] * 20 + [3] + [1, 2] * 20
    monkeypatch.setattr(csv_files, "LOOKAHEAD", 16)
    monkeypatch.setattr(streams, "LOOKAHEAD", 16)
    with pytest.raises(InputError, match=r"line 42: .*--whole_files"):
        read(path, workers=2)
    assert read(path, workers=2, whole_files=True).plan.summary.rows == 81


def test_quotes_inside_cells_that_are_not_quoted(write, monkeypatch):
    path = write("size,n,label\n" + "".join(f'{n % 3}",{n},{n % 2}\n' for n in range(60)))
    whole = read(path)
    assert whole.names == ["n", 'size=0"', 'size=1"', 'size=2"']
    shrink(monkeypatch, 200)
    assert_same(read(path, workers=7), whole)


def test_a_quote_that_is_never_closed(write):
    with pytest.raises(InputError, match="line 4: a quote in this row is never closed"):
        read(write('label,note\n0,a\n1,b\n0,"c\n1,d\n'))


def test_a_very_long_cell(write):
    assert read(write("x,note,label\n1,a,0\n2," + "b" * 3_000_000 + ",1\n"), ignore="note").column("x") == [
        1,
        2,
    ]


@pytest.mark.parametrize("workers", [1, 6])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,a", "the row has 2 cells, and the table has 4"),
        ("1,a,1,0,9", "the row has 5 cells"),
        ("oops,a,1,0", "'oops' in the column 'x' is not a finite number"),
        ("inf,a,1,0", "'inf' in the column 'x' is not a finite number"),
        ("1,a,-1,0", "the weight in the column 'w' is -1"),
        ("1,a,,0", "the weight in the column 'w' is missing"),
        ("1,a,1,maybe", "'maybe' in the column 'label'"),
    ],
)
def test_a_bad_row_is_named_or_left_out(write, monkeypatch, workers, row, cause):
    shrink(monkeypatch, 600)
    good = '1,"a\nb",1,0\n\n2,c,2,1\n  \n,c,1,\n,c,1,1\n' * 15
    path = write(f"Title\nx,note,w,label\n{good}{row}\n{good}")
    with pytest.raises(InputError, match=f"data.csv, line 108: {cause}"):
        read(path, workers=workers, weight="w")
    result = read(path, workers=workers, weight="w", max_bad_rows=2)
    clean = read(write(f"x,note,w,label\n{good}{good}", "clean.csv"), weight="w")
    (listed,) = result.plan.report["bad_rows"]
    assert f"line 108: {cause}" in listed
    assert (result.plan.summary.rows, result.plan.report["rows_without_label"]) == (90, 30)
    assert result.plan.summary.total_weight == result.weights.sum() == 120
    assert result.names == clean.names
    np.testing.assert_allclose(result.X[result.weights > 0], clean.X)


def test_shards_match_by_name_and_may_be_saved_differently(write):
    shards = [
        write("\n", "0.csv"),
        write(as_csv(ROWS[:1]), "1.csv"),
        write(as_csv(ROWS[:2]), "2.csv"),
        write(as_csv([[name.upper() for name in ROWS[0][::-1]], ROWS[2][::-1]], delimiter=";"), "3.csv"),
        write(as_csv(ROWS[3:]), "4.csv"),
    ]
    assert_same(read(shards), read(write(CLEAN)))
    with pytest.raises(InputError, match=r"5\.csv has no column 'city'"):
        read([*shards, write("price,count,label\n1,2,no\n", "5.csv")])
    with pytest.raises(InputError, match=r"5\.csv has the column 'more'"):
        read([*shards, write("price,city,count,label,more\n1,a,2,no,3\n", "5.csv")])


def test_kept_columns_stay_as_written_and_no_row_vanishes(write):
    model = read(write("x,label\n1,0\n3,1\n")).encoding
    (chunk,) = chunks_of(
        write("id,x\n007, 1.50\nNA,\n,\n", "new.csv"), model, labelled=False, keep=["ID", "x"]
    )
    assert chunk.kept.to_pydict() == {"id": ["007", "NA", None], "x": [" 1.50", None, None]}
    assert model.features(chunk).tolist() == [[1.5], [2], [2]]
    assert features_for(model, write("x\n5\n\n7\n", "one.csv")).tolist() == [[5], [2], [7]]


@pytest.mark.parametrize(
    ("name", "label", "rows", "features", "left_out"),
    [
        ("adult.data", 14, 32561, 108, []),
        ("bank-additional.csv", "y", 4119, 63, []),
        ("california_housing.csv", "median_house_value", 20640, 14, []),
        ("titanic_train.csv", "survived", 891, 13, ["Name", "Ticket", "Cabin"]),
    ],
)
def test_public_tables(shared, name, label, rows, features, left_out):
    plan = read(shared / "csv" / name, label=label, workers=3).plan
    assert (plan.summary.rows, plan.summary.features) == (rows, features)
    assert [name for name, use in plan.report["columns"].items() if use["used_as"] == "nothing"] == left_out


def test_labels_in_another_spelling_are_shown_beside_the_models(shared):
    model = read(shared / "csv" / "adult_header.data", label=-1).encoding
    with pytest.raises(InputError, match=r"line \d+: .*'<=50K\.'\. Its labels are '<=50K', '>50K'"):
        chunks_of(shared / "csv" / "adult_header.test", model, max_bad_rows=10**6)

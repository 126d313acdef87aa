import csv
import gzip
import io
import lzma
import random
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from flinkml_opt.data.formats import csv_dialect, csv_files
from flinkml_opt.data.formats.files import open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.errors import InputError
from tests.data.reading import assert_same, chunks_of, features_for, read, shrink

pytestmark = pytest.mark.usefixtures("flags_in_messages")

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


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return stream.getvalue()


CLEAN = as_csv()
WITH_NA = [[cell or "NA" for cell in row] for row in ROWS]
NAMED_ROWS = [WITH_NA[0], *([number, *row] for number, row in enumerate(WITH_NA[1:], 1))]
ALIGNED = "".join("".join(c.rjust(13) for c in row) + " \r\n" for row in WITH_NA).replace(
    "São Paulo", '"São Paulo"'
)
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
    "zstd in two frames": b"".join(pa.compress(t.encode(), "zstd", True) for t in (CLEAN[:30], CLEAN[30:])),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(data=CLEAN),
    "delimiter ends the header": CLEAN.replace("label", "label,"),
    "delimiter ends the rows": CLEAN.replace("yes", "yes,").replace("no", "no,"),
    "delimiter ends some rows": CLEAN.replace("yes", "yes,"),
    "delimiter and a space end the rows": CLEAN.replace("yes", "yes, ").replace("no", "no, "),
    "delimiters end the rows": CLEAN.replace("yes", "yes,,,").replace("no", "no,,,"),
    "Hive": as_csv(delimiter="\x01"),
    "numpy.savetxt with another delimiter": "# price, city, count, label\n"
    + as_csv(WITH_NA[1:], delimiter=" "),
    "R's write.table": as_csv(NAMED_ROWS, delimiter=" ", quoting=csv.QUOTE_ALL),
    "R's row names with commas": as_csv(NAMED_ROWS),
    "aligned": ALIGNED,
    "aligned by tabs": as_csv(WITH_NA, delimiter="\t").replace("Oslo", "Oslo\t"),
    "aligned, with one tab": ALIGNED.replace("          yes", "\tyes").replace("           no", "\tno"),
    "numpy.savetxt": "# Prices, by label\n# " + as_csv(WITH_NA, delimiter=" "),
    "numpy.savetxt with commas": "# " + CLEAN,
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
    monkeypatch.setattr(csv_dialect, "LOOKAHEAD", 16)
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
        read(write('label,note\n0,a\n1,b\n0,"c\nd'))
    with pytest.raises(InputError, match="line 3: a quote in this row is never closed"):
        read(write('label,note\n0,"a"\n1,"b'))


def test_a_quoted_cell_past_the_limit(write, monkeypatch):
    shrink(monkeypatch, 1000)
    monkeypatch.setattr(csv_files, "LONGEST_ROW", 5000)
    with pytest.raises(InputError, match="line 3: it is past the limit"):
        read(write('label,note\n0,a\n1,"' + "text " * 5000 + '"\n'))
    with pytest.raises(InputError, match=r"line 32: .* not closed within the limit"):
        read(write("label,note\n" + "0,a\n" * 30 + '1,"' + "text\n" * 5000 + '"\n'))


def kept_rows(path, names, **options):
    return [
        list(row.values())
        for chunk in chunks_of(path, keep=names, **options)
        for row in chunk.kept.to_pylist()
    ]


@pytest.mark.parametrize("seed", range(20))
def test_stray_quotes_are_text_and_no_row_vanishes(write, monkeypatch, seed):
    rng = random.Random(seed)
    delimiter, names = rng.choice("\t\t|,"), rng.sample(["n", "note", "label"], 3)
    notes = [
        "plain",
        "plain",
        '"Oslo',
        'Tur"ku',
        '"Hi" she said',
        'say "hi" now',
        *['5"', '"'] * (delimiter != ","),
    ]
    quiet = rng.choice([0, 1100])
    rows = [
        {"n": str(n), "note": "a" if n < quiet else rng.choice(notes), "label": "1"}
        for n in range(quiet + 80)
    ]
    rows = [[row[name] for name in names] for row in rows]
    shrink(monkeypatch, rng.choice([2000, 100_000]))
    monkeypatch.setattr(csv_dialect, "_MOST_ROWS_MENDED", rng.choice([7, 1000]))
    path = write("".join(delimiter.join(row) + "\n" for row in [names, *rows]))
    assert kept_rows(path, names, workers=rng.choice([1, 2, 7])) == rows
    assert kept_rows(path, names, quote="none") == rows


def test_a_bad_row_after_stray_quotes_is_named_with_its_line(write):
    with pytest.raises(InputError, match="line 5: the row has 1 cell"):
        read(write('x\tlabel\n"a\t0\nb"\t1\nc\t0\nd\n'))


def test_public_messages_with_stray_quotes(shared):
    path = shared / "csv" / "sms.tsv"
    assert len(kept_rows(path, ["1"], label=0, header=False)) == len(path.read_bytes().splitlines()) == 5574


@pytest.mark.parametrize("quiet", [0, 20_000])
@pytest.mark.parametrize("workers", [1, 3])
def test_quotes_escaped_by_a_backslash(write, monkeypatch, quiet, workers):
    shrink(monkeypatch, 100_000)
    written = {
        'Oslo "S", Norway': r'"Oslo \"S\", Norway"',
        '5"': r'"5\""',
        r"C:\dir": r"C:\dir",
        'a\n"b"': '"a\n\\"b\\""',
    }
    notes = ["a plain long note"] * quiet + list(written) * 5
    path = write("note,label\n" + "".join(f"{written.get(note, note)},1\n" for note in notes))
    assert kept_rows(path, ["note"], workers=workers) == [[note] for note in notes]


def test_flags_overrule_quoting(write):
    assert kept_rows(write('note,label\n"C:\\",1\n"a",0\n'), ["note"]) == [["C:\\"], ["a"]]
    assert kept_rows(write("note,label\n'a, b',1\n"), ["note"], quote="'") == [["a, b"]]
    assert kept_rows(write('note,label\n"a",1\n'), ["note"], quote="none") == [['"a"']]
    assert kept_rows(write('note,label\n"a\\",b",1\n'), ["note"], escape="backslash") == [['a",b']]
    assert kept_rows(write('note\tlabel\n"a\t1\nb"\t0\n'), ["note"], quote='"') == [["a\t1\nb"]]
    assert kept_rows(write("note  label\na,b 1\n"), ["note"], delimiter="whitespace") == [["a,b"]]


def test_quotes_in_rows_with_spaces(write):
    assert kept_rows(write('"note" "label"\n"1" "5\\" disk" 0\n"2" "b" 1\n'), ["note"]) == [
        ['5" disk'],
        ["b"],
    ]
    assert read(write('label, note\n0, "a, b"\n1, "c"\n')).names == ["note=a, b", "note=c"]


def test_the_last_column_is_not_the_one_after_a_last_delimiter(write):
    for header in ("x,y,\n", ""):
        assert read(write(f"{header}1,0,\n2,1,\n"), label=-1).y.tolist() == [-1, 1]


def test_a_header_that_is_one_name_short(write):
    path = write("x,label\n1.5,7,0\n2.5,8,1\n")
    with pytest.raises(InputError, match="--row_names"):
        read(path)
    assert read(path, row_names=True).column("x") == [7, 8]
    with pytest.raises(InputError, match="line 2: the row has 3 cells"):
        read(write("x,label\n1,7,0\n2,8,1\n"), row_names=False)


@pytest.mark.parametrize("filler", ["some text\n", "4,c,1\n", '{""a"": 1},\n'])
@pytest.mark.parametrize("before", [0, 30_000])
def test_quoted_cells_of_two_megabytes_need_no_flag(write, filler, before):
    cell, plain = filler * (2_000_000 // len(filler)), "1,a,0\n2,b,1\n" * before
    path = write(f'n,note,label\n{plain}3,"{cell}",0\n{plain}4,"{cell}",1\n')
    assert read(path, workers=4, ignore="note").column("n") == [1, 2] * before + [3] + [1, 2] * before + [4]


def test_parsing_stops_at_the_first_bad_row_too_many(write):
    path = write("x,label\n" + "1,0\n" * 2000 + "1\n" * 100_000)
    source = open_files(path, DataOptions(max_bad_rows=2))
    (batch,) = source._reader._batches(source.splits(1)[0].parts[0])
    assert len(batch.malformed) == 3


@pytest.mark.parametrize(("last", "whole"), [("ye", "yes"), ("1", "12")])
def test_a_file_that_is_cut_within_its_last_label(write, last, whole):
    text = "x,label\n" + f"1,{whole}\n2,30\n" * 10
    with pytest.raises(InputError, match=f"cut short.*'{last}', seen once, is the start of '{whole}'"):
        chunks_of(write(f"{text}3,{last}"))
    for ending in (f"3,{last}\n", f"3,{last}\n4,{last}", f"3,{whole}"):
        assert len(kept_rows(write(text + ending), ["x"])) == 20 + ending.count(",")


def test_names_that_are_numbers(write):
    trained = read(write("400,410,label\n1,10,0\n2,20,1\n"))
    assert features_for(trained.encoding, write("410,400\n30,3\n", "new.csv")).tolist() == [[3, 30]]
    assert features_for(trained.encoding, write("3,30\n", "bare.csv")).tolist() == [[3, 30]]
    with pytest.raises(InputError, match="no column '400'"):
        features_for(trained.encoding, write("410\n30\n", "new.csv"))
    assert read(write("400,410,420\n1,10,0\n2,20,1\n"), label="420").names == ["400", "410"]
    by_position = read(write("5,6,0\n7,8,1\n"), label=2)
    assert features_for(by_position.encoding, write("1,0\n", "new.csv")).tolist() == [[1, 0]]


def test_a_zip_archive_of_several_files_is_refused(write):
    with pytest.raises(InputError, match="several files"):
        read(write(zipped(a=CLEAN, b=CLEAN), "data.zip"))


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

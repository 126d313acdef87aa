"""What cells mean, in every form of input and however it is cut."""

import datetime as dt
import random
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables.rows import chunks_of_table
from flinkml_opt.errors import InputError
from tests.data.reading import (
    FORMS,
    assert_same,
    csv_text,
    drift_for,
    features_for,
    plan_chunks,
    read,
    read_as,
    shrink,
    with_label,
)

pytestmark = pytest.mark.usefixtures("flags_in_messages")
EPOCH, DAY = dt.datetime(1970, 1, 1), dt.timedelta(1)


@pytest.mark.parametrize("form", FORMS)
def test_placeholders_are_gaps_only_among_numbers(write, form):
    columns = with_label(x=["1", ".", "-", "None", "NA", "4"], kind=["-", "+", "None", "+", ".", "+"])
    result = read_as(form, write, columns)
    assert result.column("x") == [1, 2.5, 2.5, 2.5, 2.5, 4]
    assert result.names[1:] == ["x is missing", "kind=+", "kind=-", "kind=.", "kind=None"]
    path = write(csv_text(columns), "new.csv")
    np.testing.assert_array_equal(features_for(result.encoding, path), result.X)
    assert drift_for(result.encoding, path)[0]["columns"]["x"]["missing"] == 4 / 6
    assert read_as(form, write, columns, not_missing=".,-").used_as("x") == "category"


@pytest.mark.parametrize("form", FORMS)
def test_an_open_end_makes_whole_numbers_a_category(write, form):
    result = read_as(form, write, with_label(n=["0", "1", "2"] * 5 + ["3+"]))
    assert result.names == ["n=0", "n=1", "n=2", "n=3+"]
    later = read_as("csv", write, with_label(n=["0", "1"]), previous=result.encoding)
    assert later.names == ["n=0", "n=1"]
    for values, options in ((["0", "1.5", "2"], {}), (["0", "1", "2"], {"numeric": "n"})):
        with pytest.raises(InputError, match=r"'3\+' in the column 'n'"):
            read_as(form, write, with_label(n=values * 5 + ["3+"]), **options)


@pytest.mark.parametrize("hash_bits", [None, 12])
def test_na_is_a_value_beside_real_nulls(write, hash_bits):
    columns = with_label(town=["NA", None, "SE", "NA"])
    typed = read_as("parquet", write, columns, hash_bits=hash_bits)
    assert len(np.unique(typed.X, axis=0)) == 3
    for form in ("frame", "rows"):
        assert_same(read_as(form, write, columns, hash_bits=hash_bits), typed)
    text, stored = write(csv_text(columns), "new.csv"), write(columns, "new.parquet")
    assert_same(read(text, not_missing="NA", hash_bits=hash_bits), typed)
    from_text = read(text, hash_bits=hash_bits)
    assert len(np.unique(from_text.X, axis=0)) == 2
    for trained in (typed, from_text):
        for path in (text, stored):
            np.testing.assert_array_equal(features_for(trained.encoding, path), trained.X)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("hash_bits", [None, 12])
def test_accents_are_composed(write, form, hash_bits):
    result = read_as(form, write, with_label(town=["Malm\u00f6", "Malmo\u0308", "Oslo"]), hash_bits=hash_bits)
    assert result.X[0].tolist() == result.X[1].tolist() != result.X[2].tolist()


def test_types_that_formats_declare(write):
    frame = pd.DataFrame(
        with_label(
            wait=pd.to_timedelta([10_600, 9, 10**9], unit="ns"),
            digits=pd.Categorical(["90", "11", "90"]),
            codes=pd.Categorical([3, 4, 3]),
        )
    ).astype({"label": "category"})
    tables = [frame, pa.table(frame), pa.table(frame).to_batches(2)]
    frame.to_parquet(path := write("", "frame.parquet"))
    for result in (read(path), *(plan_chunks(chunks_of_table(table, DataOptions())) for table in tables)):
        assert result.names == ["wait", "digits=11", "digits=90", "codes=3", "codes=4"]
        assert result.column("wait") == [10.6e-6, 9e-9, 1]
        assert result.encoding.labels.classes == (0, 1)
    assert read(path, numeric="digits").column("digits") == [90, 11, 90]
    binned = pd.DataFrame(with_label(age=pd.cut([1, 7], [0, 5, 10])))
    assert plan_chunks(chunks_of_table(binned, DataOptions())).names == ["age=(0, 5]", "age=(5, 10]"]


def test_a_polars_frame():
    frame = pl.DataFrame(with_label(a=["1", "2", "1"], b=["x", None, "y"], c=["u", "v", "u"], d=[1, 2, 3]))
    frame = frame.cast({"a": pl.Categorical, "c": pl.Enum(["v", "u", "w"])})
    frame = frame.with_columns(tags=pl.concat_list("b"), nested=pl.struct("b"))
    result = plan_chunks(chunks_of_table(frame, DataOptions(where="d < 3")))
    assert result.names == ["d", "a=1", "a=2", "b is missing", "b=x", "c=u", "c=v", "tags=x"]


@pytest.mark.parametrize("kind", [pa.binary(16), pa.uuid(), pa.binary()])
def test_bytes_are_left_out_with_a_warning(write, kind):
    keys = pa.array([uuid.UUID(int=2**127 + n).bytes for n in range(3)], kind)
    plan = read_as("parquet", write, with_label(x=[1, 2, 4], key=keys)).plan
    assert (plan.summary.features, plan.warnings) == (1, ["Left out, as it holds binary: 'key'."])


SHUFFLED = random.Random(0).sample(range(2000), 1600)


@pytest.mark.parametrize(
    ("name", "values", "counts"),
    [
        ("Unnamed: 0", range(40), True),
        ("Unnamed: 0.1", SHUFFLED[:40], True),
        ("ID", range(5001, 5041), True),
        ("Index", SHUFFLED, True),
        ("index", [*range(30), *range(20)], True),
        ("t", range(40), False),
        ("row_id", range(40), False),
        ("index", range(1980, 2020), False),
        ("index", range(1_700_000_000, 1_700_000_040), False),
        ("index", [f"2024-01-{day:02}" for day in range(1, 30)], False),
        ("index", [n + 0.5 for n in range(40)], False),
        ("index", SHUFFLED[:40], False),
        ("id", [n % 4 for n in SHUFFLED], False),
    ],
)
def test_row_numbers_are_left_out_unless_named(write, monkeypatch, name, values, counts):
    shrink(monkeypatch, 4000)
    path = write(csv_text(with_label(**{name: list(values), "x": [n % 3 for n in range(len(values))]})))
    result = read(path, workers=3)
    assert (name not in result.names) == any("counts the rows" in w for w in result.plan.warnings) == counts
    assert name in read(path, numeric=name).names
    assert name in read(path, features=name).names


@pytest.mark.parametrize(
    "spelling",
    [
        "%m/%d/%Y", "%-m/%-d/%y", "%d/%m/%Y", "%d.%m.%Y", "%d.%m.%y", "%-d. %-m. %Y", "%d-%m-%Y", "%Y.%m.%d",
        "%Y/%-m/%-d", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%-d %B %Y", "%b %d, %Y", "%B %-dth %Y", "%Y-%b-%d",
        "%A, %B %-d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S +0000 %Y", "%a %b %e %H:%M:%S %Y",
        "%m/%d/%Y %I:%M:%S %p", "%d/%m/%Y %-H:%M:%S", "%d/%b/%Y:%H:%M:%S +0000", "%Y-%m-%d %I:%M:%S %p",
        "%Y-%m-%d %H:%M:%S,000",
    ],
)  # fmt: skip
def test_dates_in_common_spellings(write, monkeypatch, spelling):
    rng = random.Random(0)
    moments = [dt.datetime(1998, 1, 2) + dt.timedelta(seconds=rng.randrange(10**8)) for _ in range(40)]
    moments.sort(key=lambda moment: moment.day)  # so that the first chunk settles nothing
    texts = [moment.strftime(spelling) for moment in moments]
    days = [(moment - EPOCH) / DAY if ":" in spelling else (moment - EPOCH).days for moment in moments]
    shrink(monkeypatch, 500)
    result = read(write(csv_text(with_label(when=[*texts, ""]))), workers=2)
    np.testing.assert_allclose(result.column("when"), [*days, np.mean(days)], rtol=1e-14)
    first = write(csv_text(with_label(when=texts[:3])), "new.csv")
    np.testing.assert_allclose(features_for(result.encoding, first)[:, 0], days[:3], rtol=1e-14)


def test_an_open_order_of_dates_needs_the_flag(write):
    path = write(csv_text(with_label(a=["01/02/1970", "03/01/1970"], b=["01/13/1970", "01/02/1970"])))
    assert read(path).names == ["b"]
    assert "--date_order" in read(path).plan.warnings[0]
    day_first = read(path, date_order="dmy")
    assert day_first.X.tolist() == read(path, previous=day_first.encoding).X.tolist() == [[31, 12], [2, 1]]
    assert read(path, date_order="a=mdy").column("a") == [1, 59]
    with pytest.raises(
        InputError, match=r"line 2: '01/13/1970' in the column 'b' is not a date in the order"
    ):
        read(path, date_order="b=dmy")
    other = write(csv_text(with_label(a=["01/13/1970"], b=["1970-01-02"])), "other.csv")
    with pytest.raises(InputError, match=r"line 2: '01/13/1970'.*--date_order"):
        features_for(day_first.encoding, other)
    assert features_for(day_first.encoding, other, date_order="A=mdy").tolist() == [[12, 1]]
    iso = read(write(csv_text(with_label(a=["1970-01-02", "1970-03-03"])), "iso.csv")).encoding
    with pytest.raises(InputError, match=r"line 2: '01/02/1970'.*--date_order"):
        features_for(iso, path)
    assert features_for(iso, path, date_order="dmy").tolist() == [[31], [2]]


def test_dates_that_mislead(write):
    with pytest.raises(InputError, match=r"two orders.*line 3.*line 2"):
        read(write(csv_text(with_label(a=["13/01/2024", "01/13/2024"]))))
    path = write(csv_text(with_label(a=["24-03-01", "24-03-30"], version=["1.2.10", "1.3.11"])))
    assert read(path).names == ["version=1.2.10", "version=1.3.11"]
    assert read(path, date_order="ymd").column("a") == [19783, 19812]
    with pytest.raises(InputError, match=r"'24-03-01'.*--date_order"):
        read(path, where="a > 2024-03-02")


def test_a_very_wide_table(write, monkeypatch):
    columns = {f"c{n}": [n + row / 4 for row in range(12)] for n in range(1001)}
    columns |= {"c5": ["NA", *range(11)], "c6": ["0", "1.0"] * 5 + ["1", "2+"], "c900": list("ab") * 6}
    path = write(csv_text(with_label(**columns)))
    whole = read(path)
    assert whole.names[-6:] == ["c5 is missing", "c6=0", "c6=1", "c6=2+", "c900=a", "c900=b"]
    assert (whole.column("c5")[:2], whole.column("c1000")) == ([5, 0], columns["c1000"])
    shrink(monkeypatch, 30_000)
    cut = read(path, workers=3)
    assert len(cut.chunks) > 2
    assert_same(cut, whole)

import datetime as dt
import json
import random
from collections import Counter
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from flinkml_opt.data.encodings import encoding_from_json
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables import column_statistics, vocabulary
from flinkml_opt.data.tables.rows import chunks_of_table
from flinkml_opt.data.tables.terms.grammar import Factor, parse_terms, written
from flinkml_opt.data.tables.terms.words import ROW_LENGTH
from flinkml_opt.errors import InputError, UsageError
from tests.data.reading import FORMS, assert_same, csv_text, dense, read, read_as, shrink, with_label
from tests.data.test_initial_model import format_1

START = dt.datetime(2021, 1, 1)


def shop(rows=400, seed=0):
    rng = random.Random(seed)
    return with_label(
        age=[None if rng.random() < 0.1 else rng.randrange(18, 90) for _ in range(rows)],
        debt=[round(rng.gauss(0, 50), 3) for _ in range(rows)],
        city=rng.choices(["Oslo", "Lima", "Pune"], k=rows),
        day=[(START + dt.timedelta(hours=rng.randrange(24 * 900))).isoformat() for _ in range(rows)],
    )


def sentences(rows, seed=0, words=12):
    rng, known = random.Random(seed), [f"w{n}" for n in range(60)] + ["Café", "naïve", "ДА"]
    marks = [" ", " ", ", ", "! ", " — ", "'"]
    return ["".join(rng.choice(known) + rng.choice(marks) for _ in range(words)) + "x" for _ in range(rows)]


def reloaded(encoding):
    return encoding_from_json(json.loads(json.dumps(encoding.to_json())))


def features(encoding, columns):
    chunks = chunks_of_table(pd.DataFrame(columns), DataOptions(), reloaded(encoding), labelled=False)
    matrix = np.vstack([dense(encoding.features(chunk)) for chunk in chunks])
    return pd.DataFrame(matrix, columns=list(encoding.feature_names()))


def drift(encoding, columns):
    chunks = chunks_of_table(pd.DataFrame(columns), DataOptions(), encoding, labelled=False)
    return encoding.describe_drift(reduce(lambda a, b: a.merge(b), map(encoding.drift, chunks)))


def specs(result):
    return list(map(str, result.encoding.all_terms()))


def test_the_grammar():
    terms = DataOptions(terms=[" bins(age, -1, 2.5e1), a b : log( 'x, (y)' ),auto", "men's:hour(d)"]).terms
    assert parse_terms(terms) == [
        (Factor("age", "bins", (-1, 25)),),
        (Factor("a b"), Factor("x, (y)", "log")),
        (Factor("men's"), Factor("d", "hour")),
    ]
    assert parse_terms(["bins(d, 1970-01-02T12:00)"])[0][0].edges == (1.5,)
    for name in ("auto", "a:b", 'it\'s "x", `y`', "log(x)", "'", "größe"):
        assert parse_terms(DataOptions(terms=f"log({written(name)}):{written(name)}").terms) == [
            (Factor(name, "log"), Factor(name))
        ]


@pytest.mark.parametrize(
    "terms",
    [
        "log(x",
        "x)",
        "cube(x)",
        "log()",
        "a:",
        "log(x, 2)",
        "bins(x)",
        "bins(x, 2, 1)",
        "bins(x, nan)",
        "none,x",
        "auto:x",
    ],
)
def test_bad_grammar(terms):
    with pytest.raises(UsageError, match="terms has"):
        DataOptions(terms=terms)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("log(agee)", "nearest is 'age'"),
        ("log(label)", "is the label"),
        ("smooth(city)", "needs numbers, and the column holds text"),
        ("hour(age)", "needs dates"),
        ("levels(debt)", "whole numbers"),
        ("age:words(city)", "cannot be in one"),
    ],
)
def test_terms_that_do_not_fit_their_columns(write, terms, cause):
    with pytest.raises((InputError, UsageError), match=cause):
        read_as("csv", write, shop(40), terms=terms)


@pytest.mark.parametrize("form", FORMS)
def test_named_terms_equal_those_of_pandas(write, form):
    terms = "log(debt),bins(age,25,40),hour(day),weekday(day),month(day),city:linear(debt),age:debt"
    result, frame = read_as(form, write, shop(), terms=terms), pd.DataFrame(shop())
    day = pd.to_datetime(frame.day).dt
    (origin,) = {t.right.origin for t in result.encoding.terms if str(t) == "city:linear(debt)"}
    assert origin == pytest.approx(frame.debt.mean(), abs=2)
    centred = f"(debt {'-' if origin > 0 else '+'} {abs(origin):g})"
    expected = {
        "log(debt)": np.sign(frame.debt) * np.log(1 + abs(frame.debt)),
        "bins(age)=[-inf, 25)": frame.age < 25,
        "bins(age)=[25, 40)": frame.age.between(25, 39),
        "bins(age)=[40, inf)": frame.age >= 40,
        "bins(age) is missing": frame.age.isna(),
        "age:debt": frame.age.fillna(frame.age.mean()) * frame.debt,
    }
    for city in set(frame.city):
        expected[f"city={city}"] = frame.city == city
        expected[f"city={city}:{centred}"] = (frame.city == city) * (frame.debt - origin)
    for name, levels in ("hour", day.hour), ("weekday", day.strftime("%a")), ("month", day.strftime("%b")):
        expected |= pd.get_dummies(levels, prefix=f"{name}(day)", prefix_sep="=").to_dict("series")
    assert sorted(result.names) == sorted(expected)
    again = features(result.encoding, shop())
    for name, values in expected.items():
        np.testing.assert_allclose([result.column(name), again[name]], [values.astype(float)] * 2, atol=1e-9)


def test_a_product_of_indicators_and_a_bare_date(write):
    result = read_as("frame", write, shop(), terms="city:bins(debt,0)")
    frame = pd.DataFrame(shop())
    assert result.column("city=Lima:bins(debt)=[0, inf)") == list((frame.city == "Lima") & (frame.debt >= 0))
    assert {"debt", "city=Lima"} < set(result.names)
    assert {"city:trend(day)", "city:month(day)"} < set(
        specs(read_as("frame", write, shop(), terms="city:day"))
    )


def test_smooth_bins(write):
    rng = np.random.default_rng(0)
    columns = with_label(few=rng.integers(3, size=6000).tolist(), many=rng.lognormal(0, 2, 6000).tolist())
    result = read_as("parquet", write, columns, terms="smooth(few),smooth(many)")
    few, many = result.encoding.terms
    assert few.edges == (0.5, 1.5) and 100 < many.width <= 128
    np.testing.assert_array_equal(result.X[:, 3:].argmax(axis=1), np.digitize(columns["many"], many.edges))
    assert 0 < result.X[:, 3:].sum(axis=0).min() <= result.X[:, 3:].sum(axis=0).max() < 6000 / 50
    outside = features(result.encoding, {"few": [-9, 9, None], "many": [-1e9, 1e9, None]}).to_numpy()
    assert [np.flatnonzero(row).tolist() for row in outside[:2]] == [[0, 3], [2, 2 + many.width]]
    assert outside[2, 1] == 1 and outside[2].sum() == 2


@pytest.mark.parametrize("terms", ["auto", "smooth(debt),smooth(day),levels(id):city", ""])
def test_terms_are_the_same_however_the_input_is_cut(write, monkeypatch, terms):
    rng, columns = random.Random(1), shop(5000)
    columns["day"] = [f"{dt.datetime.fromisoformat(day):%d/%m/%Y}" for day in sorted(columns["day"])]
    columns["id"] = [rng.randrange(150) * 10**9 for _ in range(5000)]
    columns["note"] = [*sentences(2500, words=3), *sentences(2500)]
    monkeypatch.setattr(vocabulary, "_MANY_CELLS", 50)
    path = write(csv_text(columns))
    whole = read(path, terms=terms).encoding
    shrink(monkeypatch, 40_000)
    cut = read(path, terms=terms, workers=5)
    assert len(cut.chunks) > 4
    assert cut.names == list(whole.feature_names()) and "words(note)=w1 w2" in cut.names


def test_what_auto_proposes_can_be_named(write):
    columns = shop(1500) | {"ad": [n % 300 for n in range(1500)], "on": [0, 0, 1] * 500}
    result = read_as("frame", write, columns, terms="auto,log(debt)")
    assert set(specs(result)) == {
        *("linear(age)", "smooth(age)", "log(debt)", "city", "linear(ad)", "smooth(ad)", "levels(ad)"),
        *("smooth(on)", "hour(day)", "weekday(day)", "month(day)", "smooth(day)"),
    }
    assert {specs(result)[at] for at in result.encoding.chosen_by_auto} == set(specs(result)) - {"log(debt)"}
    assert_same(read_as("frame", write, columns, terms=",".join(specs(result))), result)


@pytest.mark.parametrize("step", [1, 10**12])
def test_effects_for_ids(write, step):
    result = read_as("frame", write, with_label(id=[3 * step, -step, 3 * step, 0]), terms="levels(id)")
    assert result.names == [f"id={-step}", "id=0", f"id={3 * step}"]
    found = features(result.encoding, {"id": [0, step, 0.5, None, 9 * step, 3 * step]})
    assert found.to_numpy().nonzero()[1].tolist() == [1, 2] and found.sum(axis=1).tolist() == [
        1,
        0,
        0,
        0,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("step", "rows", "expected"),
    [
        ("h", 30, []),
        ("h", 300, ["hour"]),
        ("h", 2000, ["hour", "weekday"]),
        ("D", 600, ["weekday"]),
        ("D", 800, ["weekday", "month"]),
        ("W", 200, ["month"]),
        ("ME", 200, ["month"]),
        ("YS", 200, []),
    ],
)
def test_a_date_has_the_calendar_terms_that_its_span_supports(write, step, rows, expected):
    result = read_as("frame", write, with_label(d=pd.date_range("1960-01-01", periods=rows, freq=step)))
    assert specs(result) == [f"{form}(d)" for form in ("trend", *expected)]


@pytest.mark.parametrize(
    ("days", "expected"), [(1001, [0, 500, 1000, 1000, 1000]), (101, [50, 50, 100, 75, 50])]
)
def test_a_trend_never_runs_away(write, days, expected):
    encoding = read_as("frame", write, with_label(d=pd.date_range("1970-01-01", periods=days))).encoding
    later = {"d": pd.to_datetime([-9999, days // 2, days - 1, days + 4, 99999], unit="D")}
    assert features(encoding, later)["d"].tolist() == expected
    assert drift(encoding, later)[1] == []


@pytest.mark.parametrize("options", [{}, {"hash_bits": 3}, {"terms": "words(text)"}])
@pytest.mark.parametrize("form", ["csv", "rows"])
def test_words_equal_those_of_scikit_learn(write, form, options):
    texts = sentences(150)
    result = read_as(form, write, with_label(text=texts), **options)
    reference = TfidfVectorizer(token_pattern=r"[^\W_]+", ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    expected = reference.fit_transform(texts).toarray() * ROW_LENGTH
    assert result.names == [f"words(text)={word}" for word in reference.get_feature_names_out()]
    np.testing.assert_allclose(result.X, expected, rtol=1e-3)
    new = ["", "unheard of", "CAFÉ café, w1", "!!!"]
    expected = reference.transform(new).toarray() * ROW_LENGTH
    np.testing.assert_allclose(features(result.encoding, {"text": new}), expected, rtol=1e-3)


def test_words_whose_codes_would_overflow_a_key(write, monkeypatch):
    columns = with_label(text=sentences(30))
    usual = read_as("csv", write, columns)
    monkeypatch.setattr("flinkml_opt.data.tables.tokens._KEY_BITS", 15)
    assert_same(read_as("csv", write, columns), usual)


def test_short_prose_is_split_before_its_cells_fill_the_tally(write, monkeypatch):
    columns = with_label(text=sentences(300, words=7))
    whole = read_as("rows", write, columns)
    monkeypatch.setattr(vocabulary, "MOST_BYTES", 8000)
    assert_same(read_as("rows", write, columns), whole)


@pytest.mark.parametrize(
    ("texts", "used_as"),
    [
        ([f"Smith{n}, Mr. John Henry" for n in range(200)], "nothing"),
        (sentences(30) * 20, "category"),
        (sentences(60), "words"),
    ],
)
def test_what_is_prose(write, texts, used_as):
    columns = with_label(text=texts, x=list(range(len(texts))))
    assert read_as("csv", write, columns).used_as("text") == used_as
    assert read_as("csv", write, columns, categorical="text").used_as("text") == "category"


@pytest.mark.parametrize("form", ["parquet", "frame", "rows"])
def test_lists_of_strings(write, form):
    result = read_as(form, write, with_label(tags=[[], ["b", "a", "b"], None, [" a", None, ""], ["NA"]]))
    assert result.names == ["tags=NA", "tags=a", "tags=b"]
    assert result.X.tolist() == [[0, 0, 0], [0, 1, 1], [0, 0, 0], [0, 1, 0], [1, 0, 0]]
    assert features(result.encoding, {"tags": [["new", "b"], []]}).values.tolist() == [[0, 0, 1], [0, 0, 0]]
    assert not features(result.encoding, {"tags": [None]}).values.any()
    with pytest.raises(InputError, match="needs lists of strings"):
        features(result.encoding, {"tags": ["a"]})


def test_rare_and_new_levels_share_a_feature(write, monkeypatch):
    monkeypatch.setattr(column_statistics, "MAX_LEVELS", 100)
    monkeypatch.setattr("flinkml_opt.data.tables.column_types.MAX_LEVELS", 100)
    sites = [f"s{n}" for n in np.random.default_rng(0).zipf(1.5, 3000)]
    frequent = sorted(site for site, rows in Counter(sites).items() if rows >= 3)
    result = read_as("rows", write, with_label(site=sites))
    assert result.names == [*(f"site={site}" for site in frequent), "site is other"]
    assert result.column("site is other") == [site not in frequent for site in sites]
    assert features(result.encoding, {"site": ["new", None, "s1"]})["site is other"].tolist() == [1, 0, 0]
    assert drift(result.encoding, {"site": sites})[1] == []
    assert (
        "50.0% of the rows, 'site' has a value that was rare"
        in drift(result.encoding, {"site": ["new", "s1"]})[1][0]
    )


def test_of_levels_that_tie_at_the_limit_the_first_are_kept(write, monkeypatch):
    monkeypatch.setattr("flinkml_opt.data.tables.terms.making.MOST_LEVELS", 3)
    result = read_as("rows", write, with_label(ad=[9, 4, 3, 2, 1, 9]), terms="levels(ad)")
    assert result.names == ["ad=1", "ad=2", "ad=9"]


def test_numbers_far_outside_the_range_of_training(write):
    encoding = reloaded(read_as("csv", write, with_label(age=[20, None, 60, 80])).encoding)
    assert drift(encoding, {"age": [0, 120]})[1] == []
    report, (warning,) = drift(encoding, {"age": [-50, 450, 30]})
    assert warning == "In 2 rows, 'age' is far outside training's range of 20 to 80, as far as 450."
    assert report["columns"]["age"]["far_outside_range"] == 2


@pytest.mark.parametrize("form", ["csv", "rows"])
@pytest.mark.parametrize("has_classes", [True, False])
def test_a_column_that_gives_the_label_away(write, form, has_classes):
    rng = np.random.default_rng(0)
    y = np.sort(rng.random(3000) < 0.1) * 1.0 if has_classes else rng.lognormal(size=3000)
    columns = {
        "label": y.tolist(),
        "refund": (y * rng.uniform(1, 1.01, 3000)).tolist(),
        "status": [f"s{min(round(20 * value), 99)}" for value in y],
        "useful": (y + rng.normal(0, 0.4, 3000)).tolist(),
        "noise": [f"n{n}" for n in rng.integers(300, size=3000)],
    }
    (warning,) = read_as(form, write, columns).plan.warnings
    assert "given away by 'refund', 'status'. " in warning
    assert read_as(form, write, columns, features="refund,noise").plan.warnings == []


def test_the_initial_model_keeps_its_terms(write):
    terms = "smooth(debt),city:log(age),month(day)"
    first = read_as("csv", write, shop(), terms=terms)
    yesterday, today = reloaded(first.encoding), shop(90, seed=1) | {"new": [1, 2, 4] * 30}
    today["city"][0], today["Debt"] = "Kyiv", today.pop("debt")
    kept = read_as("csv", write, today, previous=yesterday)
    names = [name.replace("Debt", "debt") for name in kept.names]
    assert set(names) == {*first.names, "new", "city=Kyiv", "city=Kyiv:log(age)"}
    positions = [first.names.index(name) if name in first.names else -1 for name in names]
    assert kept.encoding.positions_in(yesterday).tolist() == positions
    assert kept.encoding.has_named_terms
    assert "smooth(Debt)" not in specs(read_as("csv", write, today, previous=yesterday, terms="none"))
    fewer = read_as("csv", write, today, previous=yesterday, ignore="city")
    assert set(specs(fewer)) == {"smooth(Debt)", "month(day)", "linear(age)", "missing(age)", "linear(new)"}
    # New edges start from the curve at the same place.
    refitted = read_as("csv", write, today, previous=yesterday, terms="smooth(debt)")
    starts = refitted.encoding.positions_in(yesterday)[[n.startswith("smooth") for n in refitted.names]]
    assert (np.diff(starts) >= 0).all() and all(first.names[at].startswith("smooth") for at in starts)


def test_a_day_of_rows_keeps_the_calendar_and_the_prose(write):
    yesterday = read_as("csv", write, shop() | {"note": sentences(400)})
    today = read_as("csv", write, shop(8) | {"note": sentences(8)}, previous=yesterday.encoding)
    assert set(specs(today)) >= set(specs(yesterday)) - {"missing(age)"} and "month(day)" in specs(today)


def test_a_hashed_column_of_format_1_stays_so_unless_told(write):
    columns, previous = with_label(site=["a", "b", "c"]), format_1(hashed=["site"])
    assert read_as("csv", write, columns, previous=previous).used_as("site") == "hashed"
    plan = read_as("csv", write, columns, previous=previous, terms="none").plan
    assert plan.restarted == ["site"] and "start at 0" in plan.warnings[0]


@pytest.mark.parametrize(
    "damage",
    [
        {"form": "cube"},
        {"column": "city"},
        {"column": "gone"},
        {"edges": [2, 1]},
        {"edges": ["1"]},
        {"more": 1},
    ],
)
def test_a_damaged_term(write, damage):
    stored = read_as("csv", write, shop(20), terms="bins(age,30)", ignore="day").encoding.to_json()
    stored["terms"][-1] |= damage
    with pytest.raises(InputError, match="damaged"):
        encoding_from_json(stored)

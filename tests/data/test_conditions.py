import datetime as dt
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from flinkml_opt.data.conditions import parse_conditions
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables.rows import chunks_of_table
from flinkml_opt.errors import InputError, UsageError
from tests.data.reading import FORMS, csv_text, features_for, plan_chunks, read, read_as, with_label

pytestmark = pytest.mark.usefixtures("flags_in_messages")

TABLE = with_label(
    row=[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
    n=[2, 10, None, 9, 10, 100, -3],
    town=["Oslo", "a b", "Oslo", None, "<=50K", "Bergen", "Oslo"],
    day=[dt.date(2024, month, 1) for month in range(1, 8)],
    flag=[True, False, False, True, None, False, True],
)


def condition(text):
    return parse_conditions([text])[0]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("where", "rows"),
    [
        (["n>=9"], [1, 3, 4, 5]),
        (["N != 10.0"], [0, 3, 5, 6]),
        (["n > -5", "n < '10'"], [0, 3, 6]),
        (["town == Oslo"], [0, 2, 6]),
        (["town != 'Oslo'"], [1, 4, 5]),
        (["town <> <=50K", "town != a b"], [0, 2, 5, 6]),
        (["town >= O"], [0, 1, 2, 6]),
        (["town != ''", "n != ''"], [0, 1, 4, 5, 6]),
        (["`day` < 2024-03-01"], [0, 1]),
        (["day > '5 May 2024'"], [5, 6]),
        (["flag = TRUE"], [0, 3, 6]),
    ],
)
def test_rows_are_chosen_by_the_type_of_the_column(write, form, where, rows):
    result = read_as(
        form,
        write,
        TABLE | {"label": [0.5 * n for n in range(7)]},
        where=where,
        features="row",
        task="regression",
    )
    assert result.column("row") == rows
    assert (
        features_for(result.encoding, write(csv_text(TABLE), "new.csv"), where=where).ravel().tolist() == rows
    )


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("x = 0.1", pa.array([0.1, 0.2], pa.float32()), [True, False]),
        ("x = 0.1", pa.array([decimal.Decimal("0.10"), decimal.Decimal("0.20")]), [True, False]),
        (f"x = {2**60 + 1}", pa.array([2**60 + 1, 2**60]), [True, False]),
        (f"x = {2**60 + 1}", pa.array([str(2**60 + 1), str(2**60)]), [True, False]),
        ("x < -1", pa.array([1, 0], pa.uint8()), [False, False]),
        ("x != 1", pa.array([np.nan, 2.0]), [False, True]),
        ("x = 3", pa.array(["03", "x"]), [True, False]),
        ("x = '007'", pa.array(["007", "7"]), [True, False]),
        ("x = NA", pa.array(["NA", None]), [True, False]),
        ("x = 2024-01-01T10:00:00.1+01:00", pa.array([1704099600100, 0], pa.timestamp("ms")), [True, False]),
        ("x = __import__('os')", pa.array(["__import__('os')", "os"]), [True, False]),
    ],
)
def test_masks(text, column, expected):
    assert condition(text).mask(column).tolist() == expected


@pytest.mark.parametrize("sign", ["=", "!=", "<", "<=", ">", ">="])
@pytest.mark.parametrize("value_of", [int, lambda n: dt.date(2024, 1, n)])
def test_statistics_rule_out_only_what_cannot_pass(sign, value_of):
    for bound in range(2, 7):
        test = condition(f"x {sign} {value_of(bound)}")
        for low, high in ((3, 5), (4, 4)):
            passes = test.mask(pa.array(map(value_of, range(low, high + 1)))).any()
            assert test.may_hold(value_of(low), value_of(high)) == passes
    assert condition(f"x {sign} 5").may_hold("10", "9")


@pytest.mark.parametrize(
    ("where", "error", "message"),
    [
        ("n", UsageError, "a column, one of = != < <= > >=, and a value"),
        ("n > 1 and n < 5", UsageError, "takes one condition"),
        ("day > 01/02/2024", UsageError, "write the date as 2024-12-31"),
        ("nn > 1", InputError, "no column 'nn', which --where names"),
        ("town > 5", InputError, "(line 2|row 1): --where 'town > 5' cannot compare 'Oslo'"),
        ("n > many", ValueError, "--where 'n > many'"),
        ("day > 2024", ValueError, "--where 'day > 2024'"),
        ("n > 1000", InputError, "no row passes --where 'n > 1000'"),
    ],
)
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_conditions_that_cannot_be_used(write, form, where, error, message):
    with pytest.raises(error, match=message):
        read_as(form, write, TABLE, where=where)


def test_rows_that_fail_are_not_read_and_others_keep_their_lines(write):
    path = write("x,part,label\noops,a,0\n1,b,0\n2,b,1\n3,c,0\ninf,c,1\n")
    assert read(path, where="part = b").plan.summary.rows == 2
    with pytest.raises(InputError, match="line 6"):
        read(path, where="part != a")
    frame, options = pd.DataFrame({"x": [1, 2, 3, 4]}), DataOptions(where=["x != 1", "x != 3"])
    assert plan_chunks(chunks_of_table(frame, options, y=list("abcd"))).encoding.labels.classes == ("b", "d")


@pytest.mark.parametrize("form", FORMS)
def test_groups(write, form):
    def groups(result):
        return np.concatenate([block.groups for block in result.blocks]).tolist()

    result = read_as(form, write, TABLE, validation_where="day >= 2024-06-01", ignore="day")
    assert (groups(result), result.plan.summary.has_validation_rows) == ([0, 0, 0, 0, 0, 1, 1], True)
    for name in ("town", "n"):
        found, values = groups(read_as(form, write, TABLE, fold_by=name)), TABLE[name]
        assert list(map(found.index, found)) == list(map(values.index, values))
        assert found == groups(read_as("csv", write, TABLE, fold_by=name))
    with pytest.raises(InputError, match="every row passes --validation_where"):
        read_as(form, write, TABLE, validation_where="row >= 0")

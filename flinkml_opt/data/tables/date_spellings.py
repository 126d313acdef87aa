"""Dates as people write them, read as days from 1970 in UTC."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import from_numpy, from_strings, to_numpy
from flinkml_opt.data.options import DATE_ORDERS
from flinkml_opt.objective.vectors import Floats

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
WEEKDAY = r"(?:(?i:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?)\.?,? +)?"
_ZONE = r"(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?"
ISO_DATE = (
    r"(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)(?:[T ](?P<hour>[01]\d|2[0-3]):(?P<minute>[0-5]\d)"
    rf"(?::(?P<second>[0-6]\d(?:\.\d+)?))? ?(?:Z|UTC|{_ZONE})?)?"
)
_CLOCK = (
    r"(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    rf"(?:[ \x{{202f}}]?(?P<half>[AaPp])\.?[Mm]\.?)? ?(?:Z|UTC|GMT)?(?:{_ZONE})?(?: UTC)?"
)
_TIME = rf"(?:(?:[T:]|,? +(?:at )?){_CLOCK})?"
_DAY, _NAMED = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", rf"(?P<name>{MONTH})\.?"
_YEAR, _ANY_YEAR = r"(?P<year>\d{4})", r"(?P<year>\d{4}|\d\d)"
# With a year of two digits, 1.2.10 and 3-1-12 are more often versions and scores than dates.
_SPELLINGS = [
    rf"{WEEKDAY}{_YEAR}[-/.] ?(?P<month>\d\d?)[-/.] ?{_DAY}\.?{_TIME}",
    rf"{WEEKDAY}(?P<first>\d\d?)[-/.] ?(?P<middle>\d\d?)[-/.] ?(?P<last>\d{{4}}){_TIME}",
    rf"{WEEKDAY}(?P<first>\d\d?)/(?P<middle>\d\d?)/(?P<last>\d\d){_TIME}",
    rf"{WEEKDAY}(?P<first>\d\d)[-.](?P<middle>\d\d)[-.](?P<last>\d\d){_TIME}",
    rf"{WEEKDAY}{_DAY}(?:[-/]|\.? ?| of ){_NAMED}(?:[-/]|,? ?){_ANY_YEAR}{_TIME}",
    rf"{WEEKDAY}{_NAMED}(?:[-/]| *){_DAY}(?:[-/,]|,? ){_ANY_YEAR}{_TIME}",
    rf"{_YEAR}[-/ ]{_NAMED}[-/ ]{_DAY}{_TIME}",
    rf"{WEEKDAY}{_NAMED} +{_DAY} {_CLOCK} {_YEAR}",
]
OTHER_DATE = re.sub(r"\?P<\w+>", "?:", "|".join(_SPELLINGS))
# A year of two digits is in the hundred years that end with this one.
_LAST_SHORT_YEAR = 2049


def iso_days(texts: Any) -> Floats:
    """For texts that match `ISO_DATE`. NaN for a day that no calendar has."""
    return _readings(pc.extract_regex(texts, f"^{ISO_DATE}$"))[0]


def date_readings(texts: Any) -> Floats:
    """For texts that match `OTHER_DATE`: their days under each of `DATE_ORDERS`, or NaN."""
    readings = np.full((len(DATE_ORDERS), len(texts)), np.nan)
    for pattern in _SPELLINGS:
        matched = to_numpy(pc.match_substring_regex(texts, f"^{pattern}$"))
        if matched.any():
            parts = pc.extract_regex(texts.filter(from_numpy(matched)), f"^{pattern}$")
            readings[:, matched] = _readings(parts)
    return readings


def _readings(parts: Any) -> list[Floats]:
    texts = {field.name: parts.field(field.name) for field in parts.type}

    def number(name: str) -> Floats:
        digits = pc.replace_substring(texts[name], ",", ".") if name == "second" else texts[name]
        return to_numpy(pc.cast(pc.ascii_lpad(digits, 1, "0"), pa.float64()))

    def year(name: str) -> Floats:
        digits, written = to_numpy(pc.binary_length(texts[name])), number(name)
        in_full = _LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - written) % 100
        return np.where(digits == 4, written, np.where(digits == 2, in_full, np.nan))

    if "first" in texts:
        first, middle, last_year = number("first"), number("middle"), year("last")
        days = [_days(last_year, middle, first), _days(last_year, first, middle)]
        days.append(_days(year("first"), middle, number("last")))
    else:
        month = number("month") if "month" in texts else _month_numbers(texts["name"])
        days = [_days(year("year"), month, number("day"))] * len(DATE_ORDERS)
    hour = number("hour")
    if "half" in texts:
        half = to_numpy(pc.index_in(pc.ascii_lower(texts["half"]), value_set=from_strings("ap")), -1)
        hour = np.where(half < 0, hour, np.maximum(hour % 12 + 12 * half, hour * (hour > 12)))
    zone = number("zone") * 60 + np.copysign(number("zone_minute"), number("zone"))
    minutes, second = hour * 60 + number("minute") - zone, number("second")
    return [(day * 86400 + minutes * 60 + second) / 86400 for day in days]


def _month_numbers(names: Any) -> Floats:
    short = pc.ascii_lower(pc.utf8_slice_codeunits(names, 0, 3))
    return np.add(to_numpy(pc.index_in(short, value_set=from_strings(_MONTHS))), 1.0)  # type: ignore[no-any-return]


def _days(year: Floats, month: Floats, day: Floats) -> Floats:
    months = (np.nan_to_num((year - 1970) * 12) + month - 1).astype(np.int64).view("M8[M]")
    start, end = (edge.astype("M8[D]").view(np.int64) for edge in (months, months + 1))
    exists = (year >= 0) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    return np.where(exists, start + day - 1, np.nan)

"""What the cells of a text column mean: gaps, numbers, dates or words."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import from_numpy, from_strings, to_numpy
from flinkml_opt.data.tables.cells import Cells, Kind
from flinkml_opt.objective.vectors import Floats

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "null", "NULL", "\\N")

# These are for text whose decimal mark is a point.
_SPACE = r"[ \x{a0}\x{202f}]"
_CURRENCY = rf"(?:{_SPACE}?[$€£¥]{_SPACE}?)"
_SIGN = r"[-+\x{2212}]"
_PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_DIGITS = r"(?:\d+|\d{{1,3}}(?:{0}\d{{3}})+|\d{{1,2}}(?:{0}\d\d)+{0}\d{{3}})(?:\.\d+)?"
_GROUP = rf"(?:{_SPACE}|['\x{{2019}}])"
_WITHOUT_COMMAS, _WITH_COMMAS = _DIGITS.format(_GROUP), _DIGITS.format(f"(?:,|{_GROUP})")
_ANY_SEPARATORS = rf"(?:\d+[.,]?\d*|\d{{1,3}}(?:(?:[.,]|{_GROUP})\d{{3}})+(?:[.,]\d+)?)(?:[eE][-+]?\d+)?"
# As C libraries print them, and as Arrow reads them.
_INFINITY, _NOT_A_NUMBER = r"(?i:[-+]?inf(?:inity)?)", r"(?i:[-+]?nan(?:\(\w*\))?)"
_ISO_DATE = (
    r"(?P<day>\d{4}[-/]\d\d[-/]\d\d)(?:[T ](?P<hour>[01]\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-6]\d(?:\.\d+)?))? ?(?:Z|UTC|(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_OTHER_DATE = (
    rf"(?:\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:[T ,]+\d\d?:\d\d.*)?"
)
# Every pattern above matches only what this does. It is cheap, and clears most words in one sweep.
_MAYBE_NO_WORD = rf"[^a-zA-Z]*(?:[eE][-+]?\d+)?|{_INFINITY}|{_NOT_A_NUMBER}|\d+[-/. ].*|{_MONTH} \d.*"
_SWAP_MARKS = bytes.maketrans(b".,", b",.")


@dataclass(frozen=True)
class Notation:
    """How a table writes numbers and gaps."""

    # None if nothing says which it is. Then a point is a decimal mark, and a comma is not read.
    decimal: str | None = None
    missing: tuple[str, ...] = ()

    def plain_numbers(self, texts: Any) -> Any:
        """The texts as Arrow floats if each is null or a plain number, and else None."""
        texts = self._with_points(texts)
        try:
            pc.cast(texts.slice(0, 16), pa.float64())  # a cast that fails still goes on to the end
            numbers = pc.cast(texts, pa.float64())
        except pa.ArrowInvalid:
            return None
        # Past 2^53 the spelling of a whole number says more than its value.
        return None if (np.abs(to_numpy(numbers, 0.0)) >= 2.0**53).any() else numbers

    def cells(self, texts: Any, *, all_plain: bool = False) -> Cells:
        encoded = pc.dictionary_encode(texts)
        levels = encoded.dictionary
        codes = to_numpy(encoded.indices, len(levels)).astype(np.min_scalar_type(len(levels)))
        if all_plain:
            numbers = to_numpy(self.plain_numbers(levels))
            kinds = np.where(np.isnan(numbers), Kind.MISSING, Kind.NUMBER).astype(np.uint8)
        else:
            levels = _without_padding(levels)
            kinds, numbers = self._meanings(levels)
        if texts.null_count:
            levels = pa.concat_arrays([levels, from_strings([""])])
            kinds, numbers = np.append(kinds, np.uint8(Kind.MISSING)), np.append(numbers, np.nan)
        if self._missing_numbers:
            kinds[np.isin(numbers, self._missing_numbers) & (kinds == Kind.NUMBER)] = Kind.MISSING
            numbers = np.where(kinds == Kind.MISSING, np.nan, numbers)
        return Cells(codes, levels, kinds, numbers)

    def with_gaps(self, numbers: np.ndarray) -> np.ndarray:
        """NaN in place of the numbers that stand for a gap."""
        if not self._missing_numbers:
            return numbers
        return np.where(np.isin(numbers, np.array(self._missing_numbers, numbers.dtype)), np.nan, numbers)

    @cached_property
    def _missing_numbers(self) -> list[float]:
        numbers = []
        for text in self.missing:
            with contextlib.suppress(ValueError):
                numbers.append(float(text))
        return [number for number in numbers if math.isfinite(number)]

    def _meanings(self, levels: Any) -> tuple[np.ndarray, Floats]:
        kinds, numbers = np.full(len(levels), Kind.WORD, np.uint8), np.full(len(levels), np.nan)
        is_missing = to_numpy(pc.is_in(levels, value_set=from_strings(MISSING + self.missing)))
        kinds[is_missing] = Kind.MISSING
        with_points = self._with_points(levels)
        rules: list[tuple[Any, str, Kind, Callable[[Any], Floats] | None]] = [
            (with_points, _PLAIN, Kind.NUMBER, _floats),
            (levels, _NOT_A_NUMBER, Kind.MISSING, None),
            (levels, _ISO_DATE, Kind.DATE, _days),
            (levels, _OTHER_DATE, Kind.UNREADABLE_DATE, None),
            (
                with_points,
                _dressed(_WITH_COMMAS if self.decimal else _WITHOUT_COMMAS),
                Kind.NUMBER,
                _undressed,
            ),
            (levels, f"{_dressed(_ANY_SEPARATORS)}|{_INFINITY}", Kind.UNREADABLE_NUMBER, None),
        ]
        undecided = np.flatnonzero(_matches(levels, _MAYBE_NO_WORD) & ~is_missing)
        for texts, pattern, kind, read in rules:
            if not len(undecided):
                break
            matched = _matches(texts.take(from_numpy(undecided)), pattern)
            chosen, undecided = undecided[matched], undecided[~matched]
            kinds[chosen] = kind
            if read and len(chosen):
                numbers[chosen] = read(texts.take(from_numpy(chosen)))
        unreadable = ~np.isfinite(numbers)
        kinds[unreadable & (kinds == Kind.NUMBER)] = Kind.UNREADABLE_NUMBER
        kinds[unreadable & (kinds == Kind.DATE)] = Kind.WORD
        numbers[unreadable] = np.nan
        return kinds, numbers

    def _with_points(self, texts: Any) -> Any:
        if self.decimal != ",":
            return texts
        valid, offsets, characters = texts.buffers()
        swapped = pa.py_buffer(bytes(characters or b"").translate(_SWAP_MARKS))
        return pa.Array.from_buffers(texts.type, len(texts), [valid, offsets, swapped], offset=texts.offset)


def days_of(column: Any) -> Any:
    """Arrow dates or timestamps as days from 1970, in UTC."""
    if pa.types.is_date32(column.type):
        return pc.cast(column.view(pa.int32()), pa.float64())
    in_a_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[getattr(column.type, "unit", "ms")]
    return from_numpy(to_numpy(column.view(pa.int64()), np.nan) / (86400 * in_a_second))


def _without_padding(levels: Any) -> Any:
    trimmed = pc.utf8_trim_whitespace(levels)
    if trimmed.equals(levels):
        return levels
    # A quote that follows padding is none to a CSV parser.
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(levels, r'^\s+"([^"]*)"\s*$', r"\1"))


def _matches(texts: Any, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _floats(texts: Any) -> Floats:
    return to_numpy(pc.cast(texts, pa.float64()))


def _dressed(digits: str) -> str:
    """The pattern of a number with a currency or a percent sign, and a minus as accountants write it."""
    amount = f"{_CURRENCY}?{digits}(?:{_CURRENCY}|{_SPACE}?%)?"
    return rf"{_CURRENCY}?(?:{_SIGN}?{amount}|{amount}-|\({amount}\))"


def _undressed(texts: Any) -> Floats:
    digits = _floats(pc.replace_substring_regex(texts, r"[^\d.]", ""))
    signs = np.where(_matches(texts, r".*[-(\x{2212}].*"), -1.0, 1.0)
    return signs * digits / np.where(_matches(texts, ".*%"), 100.0, 1.0)


def _days(texts: Any) -> Floats:
    """NaN for a day that no calendar has."""
    parts = pc.extract_regex(texts, f"^{_ISO_DATE}$")
    dates = pc.strptime(
        pc.replace_substring(parts.field("day"), "/", "-"), "%Y-%m-%d", "s", error_is_null=True
    )
    # strptime carries 30 February over into March.
    exists = to_numpy(pc.day(dates), 0) == _floats(pc.utf8_slice_codeunits(texts, 8, 10))

    def part(name: str) -> Floats:
        return _floats(pc.ascii_lpad(parts.field(name), 1, "0"))

    zone = part("zone") * 60 + np.copysign(part("zone_minute"), part("zone"))
    seconds = to_numpy(dates.view(pa.int64())) + (part("hour") * 60 + part("minute") - zone) * 60
    return np.where(exists, (seconds + part("second")) / 86400, np.nan)

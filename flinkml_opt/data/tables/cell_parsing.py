"""What the cells of a text column mean: gaps, numbers, dates or words."""

import contextlib
import math
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import bitmap, from_numpy, from_strings, is_valid, to_numpy
from flinkml_opt.data.source import READING_RULES
from flinkml_opt.data.tables.cells import MISSING as MISSING
from flinkml_opt.data.tables.cells import PLACEHOLDERS, WORDS_FOR_GAPS, Cells, Kind
from flinkml_opt.data.tables.date_spellings import (
    ISO_DATE,
    MONTH,
    OTHER_DATE,
    WEEKDAY,
    date_readings,
    iso_days,
)
from flinkml_opt.objective.vectors import Floats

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
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_LIKE_A_DATE = (
    rf"(?:\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})"
)
_LIKE_A_TIME = r"[T ,]+\d\d?:\d\d.*"
# Every pattern here matches only what this does. It is cheap, and clears most words in one sweep.
_MAYBE_NO_WORD = (
    rf"[^a-zA-Z]*(?:[eE][-+]?\d+)?|{_INFINITY}|{_NOT_A_NUMBER}|\d+[-/. ].*|{_MONTH} \d.*"
    rf"|{WEEKDAY}(?:\d\d?(?:st|nd|rd|th)?[-/. ]*(?:of )?{MONTH}.*|{MONTH}[-/. ]*\d.*|\d+[-/.].*)"
)
_EMPTY = from_strings([""])
_SWAP_MARKS = bytes.maketrans(b".,", b",.")
# In UTF-8, text with no byte as high as this has nothing to compose.
_FIRST_BYTE_OF_ACCENTS = 0xCC
# A call to Arrow costs as much as a thousand cells do, so short columns are parsed together.
_CELLS_IN_A_CALL = 1 << 16


@dataclass(frozen=True)
class Notation:
    """How a table writes numbers and gaps."""

    # None if nothing says which it is. Then a point is a decimal mark, and a comma is not read.
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    # Whether the format has real nulls. Then NA is a gap only among numbers or dates.
    typed: bool = False
    rules: int = READING_RULES

    def plain_numbers(self, texts: Any) -> Any:
        """The texts as Arrow floats if each is a gap or a plain number, and else None."""
        try:
            # A cast that fails still goes on to the end, so a few cells are tried first.
            for part in (texts.slice(0, 16), texts) if len(texts) > 1000 else (texts,):
                numbers = pc.cast(self._with_points(self._with_nulls(part)), pa.float64())
        except pa.ArrowInvalid:
            return None
        # Past 2^53 the spelling of a whole number says more than its value.
        return None if (np.abs(to_numpy(numbers, 0.0)) >= 2.0**53).any() else numbers

    def plain_columns(self, columns: list[Any]) -> list[Any]:
        """`plain_numbers` of each of some columns of one length."""
        if len(columns) <= 1:
            return list(map(self.plain_numbers, columns))
        rows, half = len(columns[0]), len(columns) // 2
        if rows * len(columns) <= _CELLS_IN_A_CALL:
            joined = pa.concat_arrays(columns)
            if (numbers := self.plain_numbers(joined)) is not None:
                return [numbers.slice(rows * at, rows) for at in range(len(columns))]
            may_be_plain = ~self._hold_words(joined, len(columns))
            if not may_be_plain.all():
                parsed = iter(self.plain_columns(list(compress(columns, may_be_plain))))
                return [next(parsed) if may_be else None for may_be in may_be_plain]
        return self.plain_columns(columns[:half]) + self.plain_columns(columns[half:])

    def cells(self, texts: Any) -> Cells:
        return self.cells_of([texts])[0]

    def cells_of(self, columns: list[Any], *, all_plain: bool = False) -> list[Cells]:
        """The spellings of all the columns are read together, since each call to Arrow has its price."""
        if not columns:
            return []
        codes, parts = zip(*map(_encoded, columns), strict=True)
        levels, readings = pa.concat_arrays(parts), None
        differs = np.zeros(len(levels), bool)
        if all_plain:
            numbers = to_numpy(self.plain_numbers(levels), np.nan)
            kinds = np.where(np.isnan(numbers), Kind.MISSING, Kind.NUMBER).astype(np.uint8)
        else:
            levels = written = _without_padding(levels)
            if self.rules > 1:
                levels = _composed(written)
                differs = _is_in(levels, WORDS_FOR_GAPS if self.typed else ())
                differs |= levels is not written and to_numpy(pc.not_equal(levels, written))
            kinds, numbers, readings = self._meanings(levels)
        if self._missing_numbers:
            kinds[np.isin(numbers, self._missing_numbers) & (kinds == Kind.NUMBER)] = Kind.MISSING
            numbers = np.where(kinds == Kind.MISSING, np.nan, numbers)
        cells, end = [], 0
        for column_codes, part in zip(codes, parts, strict=True):
            own = slice(end, end := end + len(part))
            dates = readings[:, own] if readings is not None and Kind.DATE in kinds[own] else None
            texts = levels.slice(own.start, len(part))
            cells.append(
                Cells(column_codes, texts, kinds[own], numbers[own], dates, bool(differs[own].any()))
            )
        return cells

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

    @cached_property
    def _gaps(self) -> Any:
        usual = set(MISSING).difference(self.not_missing, WORDS_FOR_GAPS if self.typed else ())
        return from_strings(sorted({"", *usual, *self.missing}))

    @cached_property
    def _placeholders(self) -> list[str]:
        usual = (*PLACEHOLDERS, *(WORDS_FOR_GAPS if self.typed else ())) if self.rules > 1 else ()
        return [text for text in usual if text not in self.not_missing]

    def _with_nulls(self, texts: Any) -> Any:
        """Null in place of the usual spellings of a gap, none of which ends in a digit."""
        characters, offsets, valid = _characters(texts), _offsets(texts), is_valid(texts)
        suspect = offsets[1:] == offsets[:-1]
        if characters.max(initial=0) > ord("9"):
            suspect |= characters.take(offsets[1:] - (offsets[0] + 1)) > ord("9")
        if not len(rows := np.flatnonzero(suspect & valid)):
            return texts
        valid[rows] = ~to_numpy(pc.is_in(texts.take(from_numpy(rows)), value_set=self._gaps))
        buffers = [bitmap(valid), pa.py_buffer(offsets), texts.buffers()[2]]
        return pa.Array.from_buffers(texts.type, len(texts), buffers)

    def _hold_words(self, joined: Any, columns: int) -> np.ndarray:
        """For each of some columns, laid end to end, whether it plainly holds more than numbers and gaps."""
        texts = self._with_nulls(joined)
        is_word = is_valid(texts) & ~_matches(texts, rf"[-+.,\deE]*\d\.?,?|{_INFINITY}|{_NOT_A_NUMBER}")
        return is_word.reshape(columns, -1).any(axis=1)  # type: ignore[no-any-return]

    def _meanings(self, levels: Any) -> tuple[np.ndarray, Floats, Floats | None]:
        kinds, numbers = np.full(len(levels), Kind.WORD, np.uint8), np.full(len(levels), np.nan)
        kinds[_is_in(levels, self._placeholders)] = Kind.PLACEHOLDER
        kinds[to_numpy(pc.is_in(levels, value_set=self._gaps))] = Kind.MISSING
        undecided = np.flatnonzero(
            _matches(levels, _MAYBE_NO_WORD) & (kinds == Kind.WORD) & ~_is_in(levels, self.not_missing)
        )
        dates = None
        for texts, pattern, kind, read in self._patterns(levels):
            if not len(undecided):
                break
            matched = _matches(texts.take(from_numpy(undecided)), pattern)
            chosen, undecided = undecided[matched], undecided[~matched]
            kinds[chosen] = kind
            if read and len(chosen):
                values = read(texts.take(from_numpy(chosen)))
                if values.ndim > 1:
                    dates, values = (chosen, values), values[np.isnan(values).argmin(0), range(len(chosen))]
                numbers[chosen] = values
        unreadable = ~np.isfinite(numbers)
        kinds[unreadable & (kinds == Kind.NUMBER)] = Kind.UNREADABLE_NUMBER
        kinds[unreadable & (kinds == Kind.DATE)] = Kind.WORD
        numbers[unreadable] = np.nan
        if dates is None or (dates[1] == dates[1][0]).all():
            return kinds, numbers, None
        readings = np.tile(numbers, (len(dates[1]), 1))
        readings[:, dates[0]] = dates[1]
        return kinds, numbers, readings

    def _patterns(self, levels: Any) -> list[tuple[Any, str, Kind, Callable[[Any], Floats] | None]]:
        """The first that a level matches gives its kind, and the way to its value."""
        with_points, digits = self._with_points(levels), _WITH_COMMAS if self.decimal else _WITHOUT_COMMAS
        newer = [
            (levels, OTHER_DATE, Kind.DATE, date_readings),
            (levels, _LIKE_A_DATE + _LIKE_A_TIME, Kind.UNREADABLE_DATE, None),
            (levels, r"\d+ ?\+", Kind.OPEN_ENDED, None),
        ]
        older = [(levels, f"{_LIKE_A_DATE}(?:{_LIKE_A_TIME})?", Kind.UNREADABLE_DATE, None)]
        return [
            (with_points, _PLAIN, Kind.NUMBER, _floats),
            (levels, _NOT_A_NUMBER, Kind.MISSING, None),
            (levels, ISO_DATE, Kind.DATE, iso_days),
            *(newer if self.rules > 1 else older),
            (with_points, _dressed(digits), Kind.NUMBER, _undressed),
            (levels, f"{_dressed(_ANY_SEPARATORS)}|{_INFINITY}", Kind.UNREADABLE_NUMBER, None),
        ]

    def _with_points(self, texts: Any) -> Any:
        if self.decimal != ",":
            return texts
        offsets, swapped = _offsets(texts), _characters(texts).tobytes().translate(_SWAP_MARKS)
        buffers = [bitmap(is_valid(texts)), pa.py_buffer(offsets - offsets[0]), pa.py_buffer(swapped)]
        return pa.Array.from_buffers(texts.type, len(texts), buffers)


def _encoded(texts: Any) -> tuple[np.ndarray, Any]:
    """Each row's position among the distinct texts, and those. A null is an empty text."""
    encoded = texts.dictionary_encode()
    levels = encoded.dictionary
    codes = to_numpy(encoded.indices, len(levels)).astype(np.min_scalar_type(len(levels)))
    return codes, pa.concat_arrays([levels, _EMPTY]) if texts.null_count else levels


def _composed(levels: Any) -> Any:
    """In Unicode's composed form. macOS writes an accent apart from its letter, and Windows does not."""
    if _characters(levels).max(initial=0) < _FIRST_BYTE_OF_ACCENTS:
        return levels
    # Arrow's own utf8_normalize does not compose in every version that we allow.
    texts = levels.to_pylist()
    composed = [unicodedata.normalize("NFC", text) for text in texts]
    return levels if composed == texts else from_strings(composed)


def _offsets(texts: Any) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1] or bytes(4), np.int32, len(texts) + 1, 4 * texts.offset)


def _characters(texts: Any) -> np.ndarray:
    offsets = _offsets(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def _without_padding(levels: Any) -> Any:
    trimmed = pc.utf8_trim_whitespace(levels)
    if trimmed.equals(levels):
        return levels
    # A quote that follows padding is none to a CSV parser.
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(levels, r'^\s+"([^"]*)"\s*$', r"\1"))


def _matches(texts: Any, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def _is_in(texts: Any, spellings: Sequence[str]) -> np.ndarray:
    if not spellings:
        return np.zeros(len(texts), bool)
    return to_numpy(pc.is_in(texts, value_set=from_strings(spellings)))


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

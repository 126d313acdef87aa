"""A column of text, as its distinct spellings and what each of them means."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from flinkml_opt.data.options import DATE_ORDERS
from flinkml_opt.data.places import quoted
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "null", "NULL", "\\N")
# Those that a format with real nulls may mean as they stand.
WORDS_FOR_GAPS = tuple(text for text in MISSING if text.lower() not in ("", "nan"))
PLACEHOLDERS = (".", "-", "None")


class Kind(IntEnum):
    MISSING = 0
    NUMBER = 1
    DATE = 2
    WORD = 3
    # Infinite, or written with separators that could mean two things.
    UNREADABLE_NUMBER = 4
    UNREADABLE_DATE = 5
    # Such as "-": a gap among numbers or dates, and a word among words.
    PLACEHOLDER = 6
    # Such as "3+".
    OPEN_ENDED = 7


@storable("cells")
@dataclass(frozen=True)
class Cells:
    # Each row's position in `levels`.
    codes: np.ndarray
    # An Arrow array of strings, without their padding.
    levels: Any
    kinds: np.ndarray
    # The value of each level that is a number, or a date in days from 1970. Else NaN.
    numbers: Floats
    # If a date depends on the order of its parts: `numbers` under each of `DATE_ORDERS`, a row for each,
    # with NaN for a day that no calendar has. `numbers` then holds the first reading that is possible.
    readings: Floats | None = None
    # Whether the first reading rules gave other levels.
    differs: bool = False

    def take(self, rows: np.ndarray) -> "Cells":
        from flinkml_opt.data.arrow import from_numpy

        used, codes = np.unique(self.codes[rows], return_inverse=True)
        levels = self.levels.take(from_numpy(used))
        readings = None if self.readings is None else self.readings[:, used]
        codes = codes.astype(self.codes.dtype)
        return Cells(codes, levels, self.kinds[used], self.numbers[used], readings, self.differs)

    def in_date_order(self, order: str | None) -> "Cells":
        """With one reading of each date. With no order, only dates that allow no doubt are readable."""
        if self.readings is None:
            return self
        if order is None:
            in_doubt = np.fmin.reduce(self.readings) < np.fmax.reduce(self.readings)
            numbers = np.where(in_doubt, np.nan, self.numbers)
        else:
            numbers = self.readings[DATE_ORDERS.index(order)]
        kinds = self.kinds.copy()
        kinds[(kinds == Kind.DATE) & np.isnan(numbers)] = Kind.UNREADABLE_DATE
        return replace(self, kinds=kinds, numbers=numbers, readings=None)

    def counts(self) -> np.ndarray:
        """The rows of each `Kind`."""
        rows = np.bincount(self.codes, minlength=len(self.kinds))
        return np.bincount(self.kinds, rows, len(Kind)).astype(np.int64)

    def values(self) -> Floats:
        return self.numbers.take(self.codes)

    def rows_of(self, kind: Kind) -> np.ndarray:
        return np.flatnonzero((self.kinds == kind).take(self.codes))

    def strays(self, expected: Kind) -> np.ndarray:
        """The rows that hold something other than the numbers or dates that are expected, or a gap."""
        is_stray = (self.kinds != expected) & (self.kinds != Kind.MISSING) & (self.kinds != Kind.PLACEHOLDER)
        return np.flatnonzero(is_stray.take(self.codes)) if is_stray.any() else np.empty(0, np.intp)

    def text(self, row: int) -> str:
        return str(self.levels[int(self.codes[row])].as_py())

    def stray_cause(self, row: int, column: str, expected: Kind) -> str:
        return stray_cause(column, quoted(self.text(row)), Kind(self.kinds[self.codes[row]]), expected)


def count_strays(counts: np.ndarray, expected: Kind) -> int:
    """What `Cells.strays` would find, from the cells of each kind."""
    return int(counts.sum() - counts[expected] - counts[Kind.MISSING] - counts[Kind.PLACEHOLDER])


def stray_cause(column: str, shown: str, kind: Kind, expected: Kind) -> str:
    """Why a cell does not belong in a column of numbers or dates."""
    if expected == Kind.DATE and kind == Kind.UNREADABLE_DATE:
        return (
            f"{shown} in the column {column!r} cannot be read as a date without a guess. Write it as "
            f"2024-12-31, or give the order of its parts, as with --date_order {f'{column}=dmy'!r}"
        )
    if expected == Kind.DATE:
        return f"{shown} in the column {column!r} is not a date such as 2024-12-31"
    if kind == Kind.UNREADABLE_NUMBER and ("," in shown or "." in shown):
        return (
            f"{shown} in the column {column!r} cannot be read as a number without a guess about its "
            "separators. Give the decimal mark with --decimal ',' or --decimal '.'"
        )
    return f"{shown} in the column {column!r} is not a finite number"

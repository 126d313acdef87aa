"""A column of text, as its distinct spellings and what each of them means."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable


class Kind(IntEnum):
    MISSING = 0
    NUMBER = 1
    # In ISO 8601, the one order of year, month and day that cannot be mistaken.
    DATE = 2
    WORD = 3
    # Infinite, or written with separators that could mean two things.
    UNREADABLE_NUMBER = 4
    UNREADABLE_DATE = 5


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

    def take(self, rows: np.ndarray) -> "Cells":
        from flinkml_opt.data.arrow import from_numpy

        used, codes = np.unique(self.codes[rows], return_inverse=True)
        levels = self.levels.take(from_numpy(used))
        return Cells(codes.astype(self.codes.dtype), levels, self.kinds[used], self.numbers[used])

    def counts(self) -> np.ndarray:
        """The rows of each `Kind`."""
        rows = np.bincount(self.codes, minlength=len(self.kinds))
        return np.bincount(self.kinds, rows, len(Kind)).astype(np.int64)

    def values(self) -> Floats:
        return self.numbers.take(self.codes)

    def rows_of(self, kind: Kind) -> np.ndarray:
        return np.flatnonzero((self.kinds == kind).take(self.codes))

    def strays(self, expected: Kind) -> np.ndarray:
        """The rows that hold something other than what is expected, or a gap."""
        is_stray = (self.kinds != expected) & (self.kinds != Kind.MISSING)
        return np.flatnonzero(is_stray.take(self.codes)) if is_stray.any() else np.empty(0, np.intp)

    def text(self, row: int) -> str:
        return str(self.levels[int(self.codes[row])].as_py())

    def kind(self, row: int) -> Kind:
        return Kind(self.kinds[self.codes[row]])


def stray_cause(column: str, shown: str, kind: Kind, expected: Kind) -> str:
    """Why a cell does not belong in a column of numbers or dates."""
    if expected == Kind.DATE:
        return f"{shown} in the column {column!r} is not a date such as 2024-12-31"
    if kind == Kind.UNREADABLE_NUMBER and ("," in shown or "." in shown):
        return (
            f"{shown} in the column {column!r} cannot be read as a number without a guess about its "
            "separators. Give the decimal mark with --decimal ',' or --decimal '.'"
        )
    return f"{shown} in the column {column!r} is not a finite number"

"""Columns that only count the rows. In a file that was sorted by its label, they give the label away."""

import re
from dataclasses import dataclass

import numpy as np

from flinkml_opt.data.tables.distinct import SKETCH_SIZE, Distinct
from flinkml_opt.data.tables.hashing import number_keys
from flinkml_opt.objective.vectors import Floats

NAME = re.compile(r"(?i:id|index|unnamed: \d+(?:\.\d+)?)")
_YEARS = range(1500, 2200)
# As a number, a date such as 19700101 is above this, and so is a time in seconds from 1970.
_LEAST_TIME = 19_000_000


@dataclass(frozen=True)
class Numbering:
    """What shows whether a column counts rows."""

    rows: int
    is_whole: bool
    minimum: float
    maximum: float
    # The rows that follow another in their chunk, and those of them that are one more than it.
    followers: int
    steps: int
    distinct: Distinct

    @classmethod
    def of(cls, values: Floats) -> "Numbering":
        """Of at least one row."""
        is_whole, steps = bool((values == np.floor(values)).all()), np.count_nonzero(np.diff(values) == 1)
        distinct = Distinct.of(number_keys(values))
        return cls(len(values), is_whole, values.min(), values.max(), len(values) - 1, int(steps), distinct)

    def merge(self, other: "Numbering") -> "Numbering":
        return Numbering(
            self.rows + other.rows,
            self.is_whole and other.is_whole,
            min(self.minimum, other.minimum),
            max(self.maximum, other.maximum),
            self.followers + other.followers,
            self.steps + other.steps,
            self.distinct.merge(other.distinct),
        )

    def counts_rows(self, name: str) -> bool:
        if not self.is_whole or self.minimum < 0 or self.rows < 3:
            return False
        is_time = self.minimum >= _LEAST_TIME or {int(self.minimum), int(self.maximum)} <= set(_YEARS)
        if is_time and name.lower() != "id":
            return False
        if self.minimum <= 1 and self.steps > 0.9 * self.followers:  # it may start again in each part
            return True
        if self.distinct.count < (self.rows if self.rows <= SKETCH_SIZE else 0.9 * self.rows):
            return False
        # The rows may have been shuffled and sampled. A few amounts can all differ by chance, and many not.
        least_share = 0.0 if name.lower().startswith("unnamed") else 0.1 if self.rows >= 100 else 0.5
        return bool(self.rows >= least_share * (self.maximum - self.minimum + 1))

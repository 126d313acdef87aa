"""How the values of a number or a date are spread: what bins, effects for ids and calendar terms need."""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from flinkml_opt.data.label_profile import Histogram
from flinkml_opt.data.tables.cells import Kind
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.tally import Tally
from flinkml_opt.data.tables.terms.calendar import Hour, Month, Weekday, whole_hours
from flinkml_opt.objective.vectors import Floats

MOST_BINS = 128
# In days: from the first of 24 months to the last. In less, a trend cannot be told from a season.
TWO_YEARS = 699
# A calendar term needs this many rows for each level that occurs.
_ROWS_FOR_A_LEVEL = 10


@dataclass(frozen=True)
class Calendar:
    """The span of some dates, and which hours, weekdays, days of the month and months occur."""

    first: float
    last: float
    hours: frozenset[int]
    weekdays: frozenset[int]
    days: frozenset[int]
    months: frozenset[int]

    @classmethod
    def of(cls, dates: Floats) -> "Calendar":
        hours = whole_hours(dates)
        earliest = hours.min()
        if hours.max() - earliest < len(hours):
            hours = np.flatnonzero(np.bincount(hours - earliest)) + earliest
        days = (hours // 24).view("datetime64[D]")
        parts = (
            Hour.of_hours(hours),
            Weekday.of_hours(hours),
            (days - days.astype("datetime64[M]")).view(np.int64),
        )
        found = (
            frozenset(np.flatnonzero(np.bincount(part)).tolist()) for part in (*parts, Month.of_hours(hours))
        )
        return cls(float(dates.min()), float(dates.max()), *found)

    def merge(self, other: "Calendar") -> "Calendar":
        return Calendar(
            min(self.first, other.first),
            max(self.last, other.last),
            self.hours | other.hours,
            self.weekdays | other.weekdays,
            self.days | other.days,
            self.months | other.months,
        )

    @property
    def span(self) -> float:
        return self.last - self.first

    def supported(self, rows: int) -> list[type[Hour | Weekday | Month]]:
        """The calendar terms whose cycle comes round twice."""
        tests: list[tuple[type[Hour | Weekday | Month], frozenset[int], bool]] = [
            # Local midnight is two hours of UTC, in summer and in winter.
            (Hour, self.hours, self.span >= 1.9 and len(self.hours) > 2),
            # Monthly dates fall on any weekday, but on four days of the month at most.
            (Weekday, self.weekdays, self.span >= 13 and len(self.days) > 4),
            (Month, self.months, self.span >= TWO_YEARS),
        ]
        return [kind for kind, seen, holds in tests if holds and 1 < len(seen) <= rows / _ROWS_FOR_A_LEVEL]


@dataclass
class Shape:
    """Each part is None unless a term needs it. They count rows, so that no rounding moves an edge."""

    calendar: Calendar | None = None
    histogram: Histogram | None = None
    # Of the numbers if all are whole, or of the dates' days.
    tally: Tally | None = None
    has_fractions: bool = False

    @classmethod
    def of(cls, values: Floats, rows: np.ndarray | None, *, is_date: bool, in_detail: bool) -> "Shape":
        """`rows` has the count of each value, if that is not 1."""
        if (gaps := np.isnan(values)).any():
            values, rows = values[~gaps], None if rows is None else rows[~gaps]
        if not len(values):
            return cls()
        shape = cls(Calendar.of(values) if is_date else None)
        if in_detail:
            if rows is None:
                values, rows = np.unique(values, return_counts=True)
            shape.histogram, whole = Histogram.of(values, rows.astype(np.float64)), np.floor(values) + 0.0
            shape.has_fractions = not is_date and not ((whole == values) & (np.abs(whole) <= 2**53)).all()
            if not shape.has_fractions:
                from flinkml_opt.data.arrow import from_numpy

                distinct, codes = np.unique(whole, return_inverse=True)
                shape.tally = Tally.of(from_numpy(distinct), np.bincount(codes, rows).astype(np.int64))
        return shape

    def merge(self, other: "Shape") -> "Shape":
        """Neither is changed, as one reading may be merged with each of three."""
        has_fractions = self.has_fractions or other.has_fractions
        tallies = [shape.tally for shape in (self, other) if shape.tally and not has_fractions]
        calendars, histograms = (self.calendar, other.calendar), (self.histogram, other.histogram)
        return Shape(
            calendars[0].merge(calendars[1])
            if calendars[0] and calendars[1]
            else calendars[0] or calendars[1],
            histograms[0].merge(histograms[1])
            if histograms[0] and histograms[1]
            else histograms[0] or histograms[1],
            Tally().merge(tallies[0]).merge(tallies[1]) if len(tallies) == 2 else next(iter(tallies), None),
            has_fractions,
        )

    @property
    def distinct(self) -> int:
        """Exact up to a few thousand."""
        assert self.histogram
        return len(self.histogram.keys)

    @property
    def median(self) -> float:
        assert self.histogram
        running = self.histogram.weights.cumsum()
        return float(self.histogram.numbers()[running.searchsorted(running[-1] / 2)])

    def edges(self) -> tuple[float, ...]:
        """Between all values if they are few. Else half at quantiles of the rows, and half of the values."""
        assert self.histogram
        values, rows = self.histogram.numbers(), self.histogram.weights
        cuts = np.arange(len(values) - 1)
        if len(values) > MOST_BINS:
            # Where values were merged into narrow ranges, the root keeps these edges in the tails.
            each = np.sqrt(rows) if self.histogram.shift else np.ones(len(rows))
            half = MOST_BINS // 2
            found = [
                running.searchsorted(running[-1] * shares)
                for running, shares in (
                    (rows.cumsum(), np.arange(1, half) / half),
                    (each.cumsum(), (np.arange(half) + 0.5) / half),
                )
            ]
            cuts = np.unique(np.minimum(np.concatenate(found), len(values) - 2))
        return tuple(short_number_between(float(values[cut]), float(values[cut + 1])) for cut in cuts)


def shapes_of(chunk: TableChunk) -> dict[str, list[Shape]]:
    """For each column that needs one, a shape for each reading of it."""
    outline, shapes = chunk.outline, {}
    detailed = {name for name in outline.forms if outline.has_form(name, "bins", "smooth", "levels")}
    detailed = set(outline.features) if outline.is_auto else detailed
    for name in {*detailed, *chunk.date_columns, *chunk.cells}.difference(outline.categorical):
        in_detail = name in detailed
        if name in chunk.cells:
            cells = chunk.cells[name]
            if (is_date := bool((cells.kinds == Kind.DATE).any())) or in_detail:
                rows = np.bincount(cells.codes, minlength=len(cells.kinds))
                readings = [cells.numbers] if cells.readings is None else cells.readings
                shapes[name] = [
                    Shape.of(values, rows, is_date=is_date, in_detail=in_detail) for values in readings
                ]
        elif name in chunk.number_positions:
            shapes[name] = [
                Shape.of(chunk.values(name), None, is_date=name in chunk.date_columns, in_detail=in_detail)
            ]
    return shapes


def merged_readings(first: list[Shape], second: list[Shape]) -> list[Shape]:
    """Dates that have one reading have it in every order."""
    pairs = islice(zip(cycle(first), cycle(second)), max(len(first), len(second)))
    return [one.merge(other) for one, other in pairs]


def short_number_between(low: float, high: float) -> float:
    """Near the middle, with few digits. It is above `low`, and at most `high`."""
    middle, slack = low / 2 + high / 2, high / 8 - low / 8
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return next((number for number in rounded if abs(number - middle) <= slack and number > low), high)

"""What a column says about the order of day, month and year in its dates."""

from dataclasses import dataclass

import numpy as np

from flinkml_opt.data.options import DATE_ORDERS
from flinkml_opt.data.places import BadRow, earliest, quoted
from flinkml_opt.data.tables.cells import Cells, Kind
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats


@dataclass(frozen=True)
class DateStatistics:
    """Of the dates that depend on the order. Lists and arrays have an item for each of `DATE_ORDERS`."""

    # The first that cannot be read in that order, with its spelling as the cause.
    against: list[BadRow | None]
    # What the order adds to the weighted sum of `Cells.numbers`.
    shifts: Floats
    lowest: Floats
    highest: Floats
    # The first that has two readings.
    in_doubt: BadRow | None

    @classmethod
    def of(cls, cells: Cells, chunk: TableChunk) -> "DateStatistics | None":
        if (readings := cells.readings) is None:
            return None
        depends = (cells.kinds == Kind.DATE) & (readings != readings[0]).any(axis=0)
        if not depends.any():
            return None

        def first(levels: np.ndarray) -> BadRow | None:
            row = int(levels.take(cells.codes).argmax())
            return BadRow(chunk.origins.of(row), quoted(cells.text(row))) if levels.any() else None

        weights = np.bincount(cells.codes, chunk.targets.weights if chunk.targets else None, len(depends))
        return cls(
            [first(depends & np.isnan(reading)) for reading in readings],
            np.nansum((readings - cells.numbers) * weights, axis=1),
            np.fmin.reduce(readings[:, depends], axis=1),
            np.fmax.reduce(readings[:, depends], axis=1),
            first(np.fmin.reduce(readings) < np.fmax.reduce(readings)),
        )

    def merge(self, other: "DateStatistics") -> "DateStatistics":
        return DateStatistics(
            list(map(earliest, self.against, other.against)),
            self.shifts + other.shifts,
            np.fmin(self.lowest, other.lowest),
            np.fmax(self.highest, other.highest),
            earliest(self.in_doubt, other.in_doubt),
        )

    def order(self, column: str, required: str | None, preferred: str | None) -> str | None:
        """None if the dates leave it open. Raises InputError if no one order reads them all."""
        against = dict(zip(DATE_ORDERS, self.against, strict=True))
        possible = [order for order, row in against.items() if row is None]
        if required is not None and (row := against[required]):
            raise InputError(f"{row} in the column {column!r} is not a date in the order {required}")
        if not possible:
            raise InputError(
                f"the column {column!r} has dates in two orders. {against['dmy']} does not start with the "
                f"day, and {against['mdy']} does not start with the month"
            )
        if (chosen := required or preferred) in possible:
            return chosen
        # Few write 24/12/31 with the year first. But a day that is taken for a year spreads the dates wide.
        spans = dict(zip(DATE_ORDERS, self.highest - self.lowest, strict=True))
        if "ymd" in possible and any(spans[order] <= spans["ymd"] for order in possible[:-1]):
            possible.remove("ymd")
        return possible[0] if len(possible) == 1 or self.in_doubt is None else None

    def shift(self, order: str) -> float:
        return float(self.shifts[DATE_ORDERS.index(order)])

"""The terms that give a date an indicator for each hour, weekday or month, in UTC."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import NumberColumn
from flinkml_opt.data.tables.terms.base import Graph, SlotTerm
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

# In hours. As a number of days, 05:00 may be rounded to just before it.
_ROUNDING = 1e-7


def whole_hours(days: Floats) -> np.ndarray:
    """From 1970."""
    return np.floor(days * 24 + _ROUNDING).astype(np.int64)


@dataclass(frozen=True)
class CalendarTerm(SlotTerm):
    """A gap has none of its features."""

    levels: ClassVar[list[str]]
    column: NumberColumn

    @staticmethod
    @abstractmethod
    def of_hours(hours: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def onnx_of_hours(self, graph: Graph, hours: str) -> str: ...

    @property
    def width(self) -> int:
        return len(self.levels)

    def names(self) -> list[str]:
        return [f"{self.form}({self.column.name})={level}" for level in self.levels]

    def codes(self, chunk: TableChunk) -> np.ndarray:
        days = self.column.values(chunk)
        gaps = np.isnan(days)
        codes = self.of_hours(whole_hours(np.where(gaps, 0.0, days))).astype(np.int32)
        codes[gaps] = -1
        return codes

    def onnx_codes(self, graph: Graph) -> str:
        hours = graph.apply("Add", graph.apply("Mul", graph.numbers(self.column, 0.0), 24.0), _ROUNDING)
        return graph.apply(
            "Where", graph.gaps(self.column), -1, self.onnx_of_hours(graph, graph.floor(hours))
        )


@storable("hour-term")
@dataclass(frozen=True)
class Hour(CalendarTerm):
    form = "hour"
    levels: ClassVar = list(map(str, range(24)))

    @staticmethod
    def of_hours(hours: np.ndarray) -> np.ndarray:
        return hours % 24  # type: ignore[no-any-return]

    def onnx_of_hours(self, graph: Graph, hours: str) -> str:
        return graph.apply("Mod", hours, 24)


@storable("weekday-term")
@dataclass(frozen=True)
class Weekday(CalendarTerm):
    form = "weekday"
    levels: ClassVar = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]

    @staticmethod
    def of_hours(hours: np.ndarray) -> np.ndarray:
        # 1970 began on a Thursday.
        return (hours // 24 + 3) % 7  # type: ignore[no-any-return]

    def onnx_of_hours(self, graph: Graph, hours: str) -> str:
        return graph.apply("Div", graph.apply("Mod", graph.apply("Add", hours, 3 * 24), 7 * 24), 24)


@storable("month-term")
@dataclass(frozen=True)
class Month(CalendarTerm):
    form = "month"
    levels: ClassVar = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]

    @staticmethod
    def of_hours(hours: np.ndarray) -> np.ndarray:
        return (hours // 24).view("datetime64[D]").astype("datetime64[M]").view(np.int64) % 12  # type: ignore[no-any-return]

    def onnx_of_hours(self, graph: Graph, hours: str) -> str:
        def over(value: str, divisor: int) -> str:
            return graph.apply("Div", value, divisor)

        # The calendar repeats after 146,097 days. From 1 March of the year 0, a leap day ends its year.
        apply = graph.apply
        day = over(apply("Mod", apply("Add", hours, 719_468 * 24), 146_097 * 24), 24)
        leap_days = apply("Add", apply("Sub", over(day, 1460), over(day, 36_524)), over(day, 146_096))
        year = over(apply("Sub", day, leap_days), 365)
        new_year = apply("Sub", apply("Add", apply("Mul", year, 365), over(year, 4)), over(year, 100))
        from_march = over(apply("Add", apply("Mul", apply("Sub", day, new_year), 5), 2), 153)
        return apply("Mod", apply("Add", from_march, 2), 12)


CALENDAR_TERMS: tuple[type[Hour], type[Weekday], type[Month]] = Hour, Weekday, Month

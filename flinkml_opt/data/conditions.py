"""Conditions on a column, such as `day >= 2024-12-01`. They are parsed, and never run as code."""

import contextlib
import operator
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import from_strings, is_valid, to_numpy
from flinkml_opt.data.labels import label_key
from flinkml_opt.data.places import quoted
from flinkml_opt.data.tables.cell_parsing import Notation
from flinkml_opt.data.tables.cells import Cells, Kind
from flinkml_opt.data.tables.typed_columns import as_floats, days_of, holds_dates, in_one_array, plain
from flinkml_opt.errors import UsageError
from flinkml_opt.objective.vectors import Floats

_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_CONDITION = re.compile(rf"\s*({_QUOTED}|[^<>=!]+?)\s*(==|!=|<>|<=|>=|=|<|>)\s*(\S.*?)\s*", re.DOTALL)
_SECOND_CONDITION = re.compile(r"(?i)(\b(and|or)\b|[&|,]).*[<>=]")
_MILLISECONDS_IN_A_DAY = 86_400_000
_TYPED = Notation(typed=True)


@dataclass(frozen=True)
class Condition:
    """A gap passes only `= ''`, or `=` and its own spelling."""

    column: str
    operator: str
    value: str
    # In quotes, a number equals only text that spells it the same way.
    is_quoted: bool = False
    flag: str = "--where"

    def __str__(self) -> str:
        return f"{self.flag} {f'{self.column} {self.operator} {self.value}'!r}"

    def mask(self, column: Any) -> np.ndarray:
        """Whether each value of an Arrow column may pass. One that cannot be compared is left to the rows."""
        passes, strays = self.test(column)
        return passes | strays  # type: ignore[no-any-return]

    def may_hold(self, minimum: Any, maximum: Any) -> bool:
        """False if no value between these two, as a file's statistics give them, can pass."""
        if minimum is None or maximum is None or not self.value:
            return True
        with contextlib.suppress(pa.ArrowException, OverflowError):
            ends = pa.array([minimum, maximum])
            if minimum == maximum and not pa.types.is_floating(ends.type):
                return bool(self.mask(ends).any())
            # Text is not sorted as the numbers and dates that it spells are.
            if self.operator != "!=" and (compared := self._comparable(ends)) is not None:
                (low, high), value = compared
                if pa.types.is_floating(ends.type):  # the column may be of float32
                    low, high = low - abs(low) * 1e-7, high + abs(high) * 1e-7
                below, above = self.operator[0] != ">", self.operator[0] != "<"
                if self.operator in "<>":
                    return not (low >= value if below else high <= value)
                return not ((below and low > value) or (above and high < value))
        return True

    def test(
        self, column: Any, notation: Notation = _TYPED, date_order: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row passes, and whether it holds something that cannot be compared with the value."""
        column = plain(in_one_array(column))
        if pa.types.is_boolean(column.type) and self._kind != Kind.NUMBER:
            self._require(label_key(self.value) in (True, False, ""), column.type)
            column = pc.cast(column, pa.string())
        elif pa.types.is_boolean(column.type):
            column = pc.cast(column, pa.int8())
        if column.type == pa.string():
            cells = notation.cells(column)
            passes, strays = self._test_levels(cells, date_order)
            return passes.take(cells.codes), strays.take(cells.codes)
        present, none = is_valid(column), np.zeros(len(column), bool)
        if pa.types.is_null(column.type):
            return np.full(len(column), (self.operator, self.value) == ("=", "")), none
        if (numbers := as_floats(column)) is not None:
            present &= ~np.isnan(notation.with_gaps(to_numpy(numbers)))
        if not self.value:
            return (~present if self.operator == "=" else present), none
        compared = self._comparable(column)
        self._require(compared is not None, column.type)
        return _OPERATORS[self.operator](*compared or ()) & present, none

    def stray_cause(self, text: str) -> str:
        advice = ". If it is a date, give --date_order" * (self._kind == Kind.DATE)
        return f"{self} cannot compare {quoted(text)} in the column {self.column!r} with its value{advice}"

    @cached_property
    def _meaning(self) -> Cells:
        return _TYPED.cells(from_strings([self.value])).in_date_order(None)

    @property
    def _kind(self) -> Kind:
        return Kind(self._meaning.kinds[0])

    @property
    def _number(self) -> float:
        return float(self._meaning.numbers[0])

    def _require(self, holds: bool, kind: Any) -> None:
        if not holds:
            advice = ". Write a date as 2024-12-31" if holds_dates(kind) else ""
            raise UsageError(f"{self}: a column of {kind} cannot be compared with that value{advice}")

    def _comparable(self, column: Any) -> tuple[np.ndarray, Any] | None:
        """A typed column and the value as numbers, if they are of one kind."""
        if holds_dates(column.type):
            days = to_numpy(days_of(column))
            return (_instants(days), _instants(self._number)) if self._kind == Kind.DATE else None
        if self._kind != Kind.NUMBER or (numbers := as_floats(column)) is None:
            return None
        if pa.types.is_integer(column.type) and re.fullmatch(r"[-+]?[0-9]+", self.value):
            return to_numpy(column), int(self.value)  # floats would blur long ids
        return to_numpy(numbers), self._number

    def _test_levels(self, cells: Cells, date_order: str | None) -> tuple[np.ndarray, np.ndarray]:
        compare, orders = _OPERATORS[self.operator], self.operator not in ("=", "!=")
        is_gap, none = cells.kinds == Kind.MISSING, np.zeros(len(cells.kinds), bool)
        if not self.value:
            return (is_gap if self.operator == "=" else ~is_gap), none
        by_spelling = (
            self._kind == Kind.NUMBER and not orders and (self.is_quoted or abs(self._number) >= 2**53)
        )
        if self._kind not in (Kind.NUMBER, Kind.DATE) or by_spelling:
            if not orders:
                equal = self._equal_texts(cells.levels)
                return (equal if self.operator == "=" else ~equal & ~is_gap), none
            strays = np.isin(cells.kinds, (Kind.NUMBER, Kind.DATE))
            return compare(np.array(cells.levels.to_pylist(), object), self.value) & ~is_gap & ~strays, strays
        is_alike = cells.kinds == self._kind
        is_other = ~is_alike & ~is_gap & (cells.kinds != Kind.PLACEHOLDER)
        passes, in_doubt = compare(cells.numbers, self._number), none
        if self._kind == Kind.DATE:
            passes, in_doubt = self._test_dates(cells, date_order)
        is_stray = is_other if orders else cells.kinds == Kind.UNREADABLE_DATE
        strays = (is_stray if orders or self._kind == Kind.DATE else none) | in_doubt
        return np.where(is_alike, passes, is_other & (self.operator == "!=")) & ~strays, strays

    def _test_dates(self, cells: Cells, order: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Rows are chosen before the whole column has settled its order, so a date must allow no doubt."""
        ordered = cells.in_date_order(order)
        passes = _OPERATORS[self.operator](_instants(ordered.numbers), _instants(self._number))
        return passes, ordered.kinds != cells.kinds

    def _equal_texts(self, levels: Any) -> np.ndarray:
        if label_key(self.value) in (True, False) and self._kind == Kind.WORD:
            return to_numpy(pc.is_in(pc.ascii_lower(levels), value_set=from_strings([self.value.lower()])))
        return to_numpy(pc.is_in(levels, value_set=from_strings([self.value])))


def parse_conditions(texts: Iterable[str], flag: str = "--where") -> list[Condition]:
    return [_parse(text, flag) for text in texts]


def _parse(text: str, flag: str) -> Condition:
    if not isinstance(text, str) or not (parts := _CONDITION.fullmatch(text)):
        raise UsageError(
            f"{flag} is {quoted(text)}, and must be a column, one of {' '.join(_OPERATORS)}, and a value"
        )
    column, sign, value = parts.groups()
    is_quoted = bool(re.fullmatch(_QUOTED, value))
    if not is_quoted and _SECOND_CONDITION.search(value):
        raise UsageError(
            f"{flag} is {quoted(text)}, and takes one condition. Repeat it for more, of which all must hold, "
            "or put the value in quotes"
        )
    column = column[1:-1] if re.fullmatch(_QUOTED, column) else column
    value = unicodedata.normalize("NFC", value[1:-1].strip() if is_quoted else value)
    condition = Condition(column, {"==": "=", "<>": "!="}.get(sign, sign), value, is_quoted, flag)
    if condition._kind == Kind.UNREADABLE_DATE:
        raise UsageError(f"{condition}: write the date as 2024-12-31")
    if not value and condition.operator not in ("=", "!="):
        raise UsageError(f"{condition}: only = and != go with an empty value, which stands for a gap")
    return condition


def _instants(days: Floats | float) -> Any:
    """Whole milliseconds, so that rounding does not part two spellings of one moment."""
    return np.rint(days * _MILLISECONDS_IN_A_DAY)

"""Choosing a table's terms: those that are named, those of `auto` or the initial model, and the defaults."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from flinkml_opt.data.options import DATE_ORDERS
from flinkml_opt.data.tables.column_statistics import Statistics
from flinkml_opt.data.tables.columns import (
    CategoryColumn,
    Column,
    HashedColumn,
    NumberColumn,
    TextColumn,
    VectorColumn,
    type_of,
)
from flinkml_opt.data.tables.shapes import MOST_BINS, TWO_YEARS, Shape, short_number_between
from flinkml_opt.data.tables.terms.base import SlotTerm, Term
from flinkml_opt.data.tables.terms.bins import Bins, Smooth, Values
from flinkml_opt.data.tables.terms.calendar import CALENDAR_TERMS, CalendarTerm
from flinkml_opt.data.tables.terms.categories import Hashed, Levels, Vector
from flinkml_opt.data.tables.terms.grammar import OF_DATES, Factor, Named
from flinkml_opt.data.tables.terms.numbers import Gap, Linear, Log, Trend
from flinkml_opt.data.tables.terms.product import Product
from flinkml_opt.data.tables.terms.words import ROW_LENGTH, Items, Words
from flinkml_opt.errors import InputError, UsageError

# The most ids, words or items that one term keeps, and the most features of a product.
MOST_LEVELS = 500_000
MOST_CELLS = 1 << 22
# `auto` gives values their own effects if each has this many rows on average.
_ROWS_FOR_A_VALUE = 3
# The trend of a short span fades over this share of it.
_FADE = 0.1
_CALENDAR = {kind.form: kind for kind in CALENDAR_TERMS}
_ORDER: tuple[Any, ...] = (Linear, Trend), Gap, Levels, Hashed, Vector


class TermMaker:
    def __init__(self, statistics: Statistics, columns: Sequence[Column], hash_bits: int) -> None:
        self._statistics, self._hash_bits = statistics, hash_bits
        self._columns = {column.name: column for column in columns}

    def named(self, named: Sequence[Named], *, auto: bool) -> tuple[list[Term], list[int]]:
        """All the terms, and the positions of those that `auto` proposes."""
        alone = {term[0].column for term in named if len(term) == 1}
        # Beside slopes that go on, a trend that stops would take their common part and stop it too.
        straight = {f.column for term in named for f in term if f.form == Linear.form}
        asked = [term for factors in named for term in self._named(factors, straight)]
        others = [column for name, column in self._columns.items() if name not in alone]
        proposed = [
            term
            for column in others
            for term in (self._automatic(column) if auto else self._default(column, column.name in straight))
        ]
        terms = self._completed([*asked, *proposed])
        optional = {term.key for term in proposed if auto}.difference(term.key for term in asked)
        return terms, [at for at, term in enumerate(terms) if term.key in optional]

    def defaults(self, earlier: Sequence[Term]) -> list[Term]:
        """One day's rows support no calendar terms, so those of the initial model stay."""
        terms = [term for column in self._columns.values() for term in self._default(column)]
        return self._completed([*terms, *(term for term in earlier if isinstance(term, CalendarTerm))])

    def kept(self, earlier: Sequence[Term]) -> list[Term]:
        """The initial model's terms, which are of today's columns. Other columns take their defaults."""
        terms = [self._renewed(term) for term in earlier if not isinstance(term, Hashed)]
        used = {name for term in terms for name in term.columns}
        others = (column for name, column in self._columns.items() if name not in used)
        return self._completed([*terms, *(term for column in others for term in self._default(column))])

    def _renewed(self, term: Term) -> Term:
        """What needs no statistics but those that are always gathered follows today's rows."""
        if isinstance(term, Trend):
            return self._trend(term.column)
        if isinstance(term, Items) or (
            isinstance(term, Words) and self._statistics.is_prose(term.column.name)
        ):
            return self._tokens(term.column)
        return term

    def _completed(self, terms: Sequence[Term]) -> list[Term]:
        """Each once, with gaps marked and the hashed columns together. Default forms come first."""
        marked = {t.column.name for t in terms if isinstance(t, Bins) and t.has_gap}
        alone = (t.column for t in terms if isinstance(t, Linear | Log | Trend | CalendarTerm | Values))
        gaps = [Gap(column) for column in alone if column.missing_share and column.name not in marked]
        hashed = [column for column in self._columns.values() if isinstance(column, HashedColumn)]
        distinct: dict[object, Term] = {}
        for term in (*terms, *gaps, *([Hashed(hashed, self._hash_bits)] if hashed else ())):
            distinct.setdefault(term.key, term)
        by_rank, positions = defaultdict(list), self._statistics.outline.positions
        for term in distinct.values():
            by_rank[next((at for at, k in enumerate(_ORDER) if isinstance(term, k)), len(_ORDER))].append(
                term
            )
        return [
            term
            for rank in sorted(by_rank)
            for term in sorted(by_rank[rank], key=lambda t: (len(t.columns), positions[t.columns[0]]))
        ]

    def _default(self, column: Column, is_straight: bool = False) -> list[Term]:
        if isinstance(column, NumberColumn):
            if not column.is_date:
                return [Linear(column)]
            return [Linear(column) if is_straight else self._trend(column), *self._calendar(column)]
        if isinstance(column, CategoryColumn):
            return [Levels(column)]
        if isinstance(column, VectorColumn):
            return [Vector(column)]
        return [self._tokens(column)] if isinstance(column, TextColumn) else []

    def _automatic(self, column: Column) -> list[Term]:
        if not isinstance(column, NumberColumn):
            return self._default(column)
        shape = self._shape(column)
        distinct = shape.tally.distinct if shape.tally else 0
        repeats = shape.tally is not None and shape.tally.rows >= _ROWS_FOR_A_VALUE * distinct
        if shape.calendar:
            # A day that training never saw adds nothing, so the future gets the average.
            days: list[Term] = [self._values(column)] if repeats else []
            curve: list[Term] = [self._smooth(column)] if shape.calendar.span >= TWO_YEARS else []
            return [*self._calendar(column), *(days + curve or [self._trend(column)])]
        if shape.distinct <= 2:
            return [self._smooth(column)]
        return [
            Linear(column),
            self._smooth(column),
            *([self._values(column)] if repeats and distinct > MOST_BINS else ()),
        ]

    def _named(self, factors: Named, straight: set[str]) -> list[Term]:
        choices = [self._factor(factor, factor.column in straight) for factor in factors]
        if len(choices) == 1:
            return choices[0]
        slotted = [[term for term in terms if isinstance(term, SlotTerm)] for terms in choices]
        for factor, terms in zip(factors, slotted, strict=True):
            if not terms:
                column = self._columns[factor.column]
                kind = "hashed text" if isinstance(column, HashedColumn) else type_of(column)
                raise UsageError(f"--terms has a product of {factor.column!r}, and {kind} cannot be in one")
        return list(map(self._product, product(*slotted)))

    def _product(self, factors: Sequence[SlotTerm]) -> Term:
        if any(factor.is_indicator for factor in factors):
            factors = [
                _centred(factor) if isinstance(factor, Linear | Trend) else factor for factor in factors
            ]
        term = reduce(Product, factors)
        if term.width > MOST_CELLS:
            raise InputError(f"the term {term} has {term.width:,} features, and the limit is {MOST_CELLS:,}")
        return term

    def _factor(self, factor: Factor, is_straight: bool) -> list[Term]:
        column, form = self._columns[factor.column], factor.form
        if form in (None, Words.form) or (form == Values.form and type_of(column) == "text"):
            return self._default(column, is_straight)
        if not isinstance(column, NumberColumn) or (form in OF_DATES and not column.is_date):
            needed = "dates" if form in OF_DATES else "numbers"
            raise InputError(
                f"--terms has {form}({column.name}), which needs {needed}, "
                f"and the column holds {type_of(column)}"
            )
        if form == Bins.form:
            return [Bins(column, factor.edges, column.missing_share > 0, self._shape(column).median)]
        fitted = {Smooth.form: self._smooth, Values.form: self._values, Trend.form: self._trend}
        plain = {Linear.form: Linear, Log.form: Log, Gap.form: Gap, **_CALENDAR}
        return [(fitted | plain)[str(form)](column)]

    def _shape(self, column: NumberColumn) -> Shape:
        readings = self._statistics.shapes[column.name]
        return readings[
            DATE_ORDERS.index(column.date_order) if column.date_order and len(readings) > 1 else 0
        ]

    def _calendar(self, column: NumberColumn) -> list[Term]:
        calendar = self._shape(column).calendar
        assert calendar
        rows = round(self._statistics.rows * (1 - column.missing_share))
        return [kind(column) for kind in calendar.supported(rows)]

    def _trend(self, column: NumberColumn) -> Trend:
        calendar = self._shape(column).calendar
        assert calendar
        return Trend(
            column, calendar.first, calendar.last, _FADE * calendar.span * (calendar.span < TWO_YEARS)
        )

    def _smooth(self, column: NumberColumn) -> Smooth:
        shape = self._shape(column)
        return Smooth(column, shape.edges(), column.missing_share > 0, shape.median)

    def _values(self, column: NumberColumn) -> Values:
        tally = self._shape(column).tally
        if tally is None:
            raise InputError(
                f"--terms has levels({column.name}), which needs whole numbers. For others, use --categorical"
            )
        return Values(column, tuple(map(int, tally.frequent(1, MOST_LEVELS)[0])))

    def _tokens(self, column: TextColumn) -> Term:
        tally = self._statistics.tokens(column.name)
        if column.is_list:
            return Items(column, tuple(tally.frequent(1, MOST_LEVELS)[0]))
        # A word that one row has tells nothing of another.
        words, rows = tally.frequent(2, MOST_LEVELS)
        rarities = 1 + np.log((1 + self._statistics.rows) / (1 + rows))
        return Words(column, tuple(words), tuple(rarities.round(3).tolist()), ROW_LENGTH)


def carried_over(terms: Sequence[Term], columns: Mapping[str, Column]) -> list[Term]:
    """Those of an earlier model's terms whose columns are all among `columns`, by their earlier names."""
    return [term.with_columns(columns) for term in terms if all(name in columns for name in term.columns)]


def _centred(term: Linear | Trend) -> SlotTerm:
    column = term.column
    # The mean in a few digits, as the features' names show it.
    slack = 0.0 if column.low is None or column.high is None else (column.high - column.low) / 100
    origin = short_number_between(column.mean - slack, column.mean + slack)
    return replace(term, origin=float(round(column.mean)) if column.is_date else origin)

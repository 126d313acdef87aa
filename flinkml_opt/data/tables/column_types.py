"""Deciding what each column of a table is, from the statistics of all its values."""

import math
import re

import numpy as np

from flinkml_opt.data.options import DATE_ORDERS, DataOptions
from flinkml_opt.data.tables.cells import Kind, count_strays, stray_cause
from flinkml_opt.data.tables.column_statistics import MAX_LEVELS, Statistics, TextStatistics
from flinkml_opt.data.tables.columns import (
    GAP,
    OTHER,
    CategoryColumn,
    Column,
    HashedColumn,
    NumberColumn,
    TextColumn,
    VectorColumn,
    type_of,
)
from flinkml_opt.data.tables.decisions import Decision
from flinkml_opt.data.tables.names import name_key
from flinkml_opt.data.tables.terms.grammar import NONE
from flinkml_opt.errors import InputError

# Words among numbers are strays up to this share of the values, or up to FEW if they are a minority.
STRAY_SHARE = 0.1
FEW = 2
# Ids and free text have more levels than this, and fewer rows than this for each.
ID_LEVELS, ID_ROWS_PER_LEVEL = 100, 3
# Of many levels, those with this many rows keep their names, up to so many.
FREQUENT, MOST_NAMED = 3, 500_000
_TIME_PARTITIONS = ("year", "month", "week", "day", "hour")
# Such as 20241231, 2024-12, 2024-W52 and 2024-12-31-23, which name folders but are no dates in a cell.
_FOLDER_DATE = re.compile(r"'(19|20)\d\d[-_]?(W\d\d|Q[1-4]|(0[1-9]|1[0-2])([-_]?[0-3]\d([-_T ]?\d\d)*Z?)?)'")


def expected_kind(statistics: Statistics, index: int, counts: np.ndarray | None = None) -> Kind | None:
    """NUMBER or DATE for a column that holds little else, and None for text. The label's index is -1."""
    of_kind = (statistics.counts[index] if counts is None else counts).tolist()
    if index >= 0 and statistics.outline.features[index] in statistics.outline.numeric_names:
        return Kind.DATE if of_kind[Kind.DATE] > of_kind[Kind.NUMBER] else Kind.NUMBER
    present = sum(of_kind) - of_kind[Kind.PLACEHOLDER]
    if index >= 0 and 0 < of_kind[Kind.OPEN_ENDED] == present - of_kind[Kind.NUMBER]:
        levels = statistics.number_levels(index)
        if levels is not None and all(re.fullmatch(r"\d+(\.0*)?", level) for level in levels):
            return None
    for kind, unreadable in ((Kind.NUMBER, Kind.UNREADABLE_NUMBER), (Kind.DATE, Kind.UNREADABLE_DATE)):
        others = present - of_kind[kind] - of_kind[unreadable]
        if 2 * others < present and others <= max(STRAY_SHARE * present, FEW):
            usable = kind == Kind.NUMBER or (index >= 0 and of_kind[unreadable] <= STRAY_SHARE * present)
            return kind if usable else None
    return None


def decide(
    statistics: Statistics, index: int, options: DataOptions, earlier: Column | None, is_older: bool
) -> Decision:
    """`earlier` is the column in the initial model, which `is_older` if it has the first reading rules."""
    outline = statistics.outline
    name, counts = outline.features[index], statistics.counts[index]
    present, declared = int(counts.sum()), name in outline.categorical_names
    if name in statistics.vector_sizes:
        return Decision(name, VectorColumn(name, statistics.vector_sizes[name][0]))
    if not present or (isinstance(earlier, NumberColumn) and present == counts[Kind.PLACEHOLDER]):
        return Decision(name, None, "it has no values")
    if name in statistics.list_columns:
        if statistics.texts[name].vocabulary.listed_rows < present:
            raise InputError(f"the column {name!r} holds lists of strings in some rows, and not in others")
        return Decision(name, TextColumn(name, True, 1 - present / statistics.rows))
    is_prose = statistics.is_prose(name) if earlier is None else type_of(earlier) == "prose"
    if outline.has_form(name, "words") or (
        is_prose and not (declared and name not in outline.typed_categories)
    ):
        return Decision(name, TextColumn(name, False, 1 - present / statistics.rows))
    if not outline.is_named(name):
        if earlier is None and name in outline.partitions and _holds_times(statistics, index):
            reason = "it cuts the input by time (--categorical or --numeric keeps it)"
            return Decision(name, None, reason, is_intended=True)
        numbering = None if declared or (earlier and not is_older) else statistics.numberings.get(name)
        if numbering and numbering.rows == statistics.rows and numbering.counts_rows(name):
            return Decision(name, None, "it counts the rows (--numeric keeps it)", is_row_number=True)
    expected = None if declared else expected_kind(statistics, index)
    is_text = declared or (expected is not None and _stays_text(statistics, index, expected, earlier))
    if expected is not None and not is_text:
        return _decide_number(statistics, index, expected, options, earlier)
    if not is_text and counts[Kind.DATE] + counts[Kind.UNREADABLE_DATE] >= (1 - STRAY_SHARE) * present:
        shown = statistics.texts[name].examples.get(Kind.UNREADABLE_DATE)
        return Decision(name, None, f"a time such as {shown.shown if shown else 'its own'} cannot be read")
    if options.hash_bits or (isinstance(earlier, HashedColumn) and NONE not in options.terms):
        return Decision(name, _hashed(statistics, index))
    return _decide_text(statistics, index, wanted=declared or earlier is not None or name in outline.forms)


def refuse_strays(statistics: Statistics, index: int, expected: Kind | None, limit: int) -> None:
    counts = statistics.counts[index]
    if expected is None or not (strays := count_strays(counts, expected)):
        return
    name = str(statistics.names[index])
    examples = statistics.texts.get(name, TextStatistics()).examples
    found = [pair for pair in examples.items() if pair[0] not in (expected, Kind.PLACEHOLDER)]
    if not found:
        raise InputError(f"the column {name!r} holds dates in some files and numbers in others")
    kind, example = min(found, key=lambda pair: pair[1].place.order)
    message = f"{example.place}: {stray_cause(name, example.shown, kind, expected)}"
    if kind == Kind.UNREADABLE_NUMBER or (not counts[expected] and index >= 0):
        raise InputError(message)
    if not counts[expected]:
        raise InputError(f"{message}, which regression needs. For classes, use --loss logistic")
    allowed = f"a --max_bad_rows above {limit}" if limit else "--max_bad_rows"
    raise InputError(
        f"{message}, unlike {counts[expected]:,} of its {strays + counts[expected]:,} values. If it marks a "
        f"gap, give it to --missing. If the column is text, name it in --categorical. To leave such rows "
        f"out, give {allowed}"
    )


def _holds_times(statistics: Statistics, index: int) -> bool:
    name, counts = statistics.outline.features[index], statistics.counts[index]
    if (
        name_key(name) in _TIME_PARTITIONS
        or 2 * (counts[Kind.DATE] + counts[Kind.UNREADABLE_DATE]) > counts.sum()
    ):
        return True
    text = statistics.texts.get(name, TextStatistics())
    shown = [*(example.shown for example in text.examples.values()), *map(repr, text.numbers or ())]
    return bool(shown) and all(map(_FOLDER_DATE.fullmatch, shown))


def _stays_text(statistics: Statistics, index: int, expected: Kind, earlier: Column | None) -> bool:
    """The initial model's text stays so on a day with few words, or with no row at a level such as 3+."""
    is_numeric = statistics.outline.features[index] in statistics.outline.numeric_names
    if is_numeric or not isinstance(earlier, CategoryColumn | HashedColumn):
        return False
    levels = earlier.levels if isinstance(earlier, CategoryColumn) else ()
    if any(re.fullmatch(r"\d+ ?\+", level) for level in levels):
        return statistics.number_levels(index) is not None
    return count_strays(statistics.counts[index], expected) > 0


def _decide_number(
    statistics: Statistics, index: int, kind: Kind, options: DataOptions, earlier: Column | None
) -> Decision:
    name, present = statistics.outline.features[index], int(statistics.counts[index, kind])
    refuse_strays(statistics, index, kind, options.max_bad_rows)
    if not present:
        return Decision(name, None, "it has no values")
    total, order = float(statistics.totals[index]), None
    if kind == Kind.DATE:
        required = statistics.outline.date_orders.get(name)
        known = earlier.date_order if isinstance(earlier, NumberColumn) else None
        order = required or known or options.date_orders.get("")
        if name in statistics.texts and (dates := statistics.texts[name].dates):
            if (order := dates.order(name, required, order)) is None:
                shown = dates.in_doubt.cause if dates.in_doubt else ""
                advice = "give --date_order dmy, mdy or ymd"
                return Decision(name, None, f"a date such as {shown} has two readings ({advice})")
            total += dates.shift(order)
    if not math.isfinite(mean := total / float(statistics.weights[index])):
        raise InputError(f"the numbers in the column {name!r} are too large to add up")
    low, high = float(statistics.lows[index]), float(statistics.highs[index])
    if (
        order
        and len(readings := statistics.shapes[name]) > 1
        and (span := readings[DATE_ORDERS.index(order)].calendar)
    ):
        low, high = span.first, span.last
    missing_share = 1 - present / statistics.rows
    return Decision(name, NumberColumn(name, mean, kind == Kind.DATE, missing_share, order, low, high))


def _decide_text(statistics: Statistics, index: int, *, wanted: bool) -> Decision:
    name, counts = statistics.outline.features[index], statistics.counts[index]
    text, declared = (
        statistics.texts.get(name, TextStatistics()),
        name in statistics.outline.categorical_names,
    )
    numbers = statistics.number_levels(index)
    levels = text.distinct_words + len(numbers or ())
    rows = int(counts.sum() - (0 if numbers is not None or declared else counts[Kind.NUMBER]))
    is_id = not wanted and levels > ID_LEVELS and rows < ID_ROWS_PER_LEVEL * levels
    is_varied = numbers is None and name not in statistics.unspelled
    if (is_id or is_varied) and text.distinct_words <= FEW:  # amounts, with a word for "unknown"
        refuse_strays(statistics, index, Kind.NUMBER, 0)
    if is_id:
        about, what = "about " * (text.words is None), "words" if numbers is None else "values"
        reason = f"it is an id or free text ({about}{min(levels, rows):,} distinct {what} in {rows:,})"
        return Decision(name, None, reason)
    if text.words is None or numbers is None:
        return _decide_many_levels(statistics, index)
    spellings, missing_share = text.words | numbers, 1 - int(counts.sum()) / statistics.rows
    named = _without_twins(spellings)
    return Decision(
        name, CategoryColumn(name, [GAP] * (missing_share > 0) + named, missing_share), levels=len(named)
    )


def _decide_many_levels(statistics: Statistics, index: int) -> Decision:
    name, present = statistics.outline.features[index], int(statistics.counts[index].sum())
    tally = statistics.texts.get(name, TextStatistics()).vocabulary.levels
    are_many = tally.distinct > MAX_LEVELS
    frequent, rows = tally.frequent(FREQUENT if are_many else 1, MOST_NAMED)
    named, missing_share = _without_twins(set(frequent)), 1 - present / statistics.rows
    other_share = (present - int(rows.sum())) / statistics.rows
    column = CategoryColumn(name, [*[GAP] * (missing_share > 0), *named, OTHER], missing_share, other_share)
    return Decision(name, column, levels=len(named), uncounted=present - tally.rows)


def _without_twins(levels: set[str]) -> list[str]:
    """Where gaps made a writer turn whole numbers into floats, 1.0 is the level 1."""
    twins = {
        level
        for level in levels
        if "." in level and (m := re.fullmatch(r"(-?\d+)\.0+", level)) and m[1] in levels
    }
    return sorted(levels - twins)


def _hashed(statistics: Statistics, index: int) -> HashedColumn:
    name, counts = statistics.outline.features[index], statistics.counts[index]
    seen = statistics.texts.get(name, TextStatistics()).distinct.to_text()
    words_only = bool(counts[Kind.NUMBER]) and name not in statistics.outline.categorical_names
    return HashedColumn(name, 1 - int(counts.sum()) / statistics.rows, seen, words_only)

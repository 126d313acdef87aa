"""Deciding what each column of a table is, from the statistics of all its values."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt.data.label_profile import describe_rows
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.places import LeftOut, count_of
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.data.source import Encoding, Plan
from flinkml_opt.data.tables.cells import Kind, stray_cause
from flinkml_opt.data.tables.column_statistics import Statistics, TextStatistics
from flinkml_opt.data.tables.columns import (
    GAP,
    CategoryColumn,
    Column,
    HashedColumn,
    NumberColumn,
    VectorColumn,
    type_of,
)
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.errors import InputError
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Task

# Words among numbers are strays up to this share of the values, or up to FEW if they are a minority.
STRAY_SHARE = 0.1
FEW = 2
# Ids and free text have more levels than this, and fewer rows than this for each.
ID_LEVELS, ID_ROWS_PER_LEVEL = 100, 3
# Without `hash_bits`, there are two features for each level that is hashed, within these bounds.
AUTOMATIC_HASH_BITS = range(10, 21)
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Decision:
    name: str
    # None if it is left out.
    column: Column | None
    reason: str = ""
    levels: int = 0


def expected_kind(counts: np.ndarray, is_label: bool = False) -> Kind | None:
    """NUMBER or DATE for a column that holds little else, and None for text."""
    present = counts.sum()
    for kind, unreadable in ((Kind.NUMBER, Kind.UNREADABLE_NUMBER), (Kind.DATE, Kind.UNREADABLE_DATE)):
        others = present - counts[kind] - counts[unreadable]
        if 2 * others < present and others <= max(STRAY_SHARE * present, FEW):
            usable = kind == Kind.NUMBER or (not is_label and counts[unreadable] <= STRAY_SHARE * present)
            return kind if usable else None
    return None


def plan_table(
    statistics: Statistics,
    left_out: LeftOut,
    remarks: Remarks,
    options: DataOptions,
    task: Task | None,
    previous: Encoding | None,
) -> Plan:
    outline, limit = statistics.outline, left_out.limit
    if outline.label is not None and outline.label not in outline.categorical:
        expected = expected_kind(statistics.counts[-1], is_label=True)
        _refuse_strays(statistics, -1, Kind.NUMBER if task == "regression" else expected, limit)
    if left_out.bad and not statistics.labels.rows:
        raise InputError(f"no row is usable. {left_out.bad[0]}")
    labels, label_summary = statistics.labels.plan(options, task, previous)
    earlier = previous if isinstance(previous, TableEncoding) else TableEncoding(labels)
    known = {column.name.casefold(): column for column in earlier.columns}
    known |= {column.name: column for column in earlier.columns}
    decisions = [
        _decide(statistics, index, options, known.get(name, known.get(name.casefold())))
        for index, name in enumerate(outline.features)
        if name not in outline.unusable
    ]
    decisions += [Decision(name, None, reason) for name, reason in outline.unusable.items()]

    def of_class(kind: type) -> list[Any]:
        return [decision.column for decision in decisions if isinstance(decision.column, kind)]

    groups = [of_class(kind) for kind in (NumberColumn, CategoryColumn, HashedColumn, VectorColumn)]
    bits = (options.hash_bits or earlier.hash_bits or _hash_bits(decisions)) if groups[2] else 0
    numbers, categories, hashed, vectors = groups
    encoding = TableEncoding(
        labels,
        numbers,
        categories,
        hashed,
        vectors,
        bits,
        outline.label,
        outline.columns,
        list(options.missing),
        outline.weight,
    )
    report, messages, warnings = describe_rows(labels, left_out, remarks)
    report["columns"] = {decision.name: _report(decision) for decision in decisions}
    lines = _messages(decisions, bits)
    if not encoding.width:
        raise InputError(" ".join(["no column can be a feature.", *lines, *outline.notes]))
    summary = DataSummary(
        statistics.labels.rows,
        statistics.labels.total_weight,
        encoding.width,
        _stored_values(encoding, statistics),
        label_summary,
        np.arange(len(encoding.numbers)),
    )
    return Plan(encoding, summary, report, [*outline.notes, *lines, *messages], warnings)


def _decide(statistics: Statistics, index: int, options: DataOptions, earlier: Column | None) -> Decision:
    name, counts = statistics.outline.features[index], statistics.counts[index]
    present = int(counts.sum())
    missing_share = 1 - present / statistics.rows
    declared = name in statistics.outline.categorical
    if name in statistics.vector_sizes:
        decision = Decision(name, VectorColumn(name, statistics.vector_sizes[name][0]))
    elif not present:
        return Decision(name, None, "it has no values")
    elif not declared and (expected := expected_kind(counts)) is not None:
        _refuse_strays(statistics, index, expected, options.max_bad_rows)
        mean = float(statistics.totals[index] / statistics.weights[index])
        if not math.isfinite(mean):
            raise InputError(f"the numbers in the column {name!r} are too large to add up")
        decision = Decision(name, NumberColumn(name, mean, expected == Kind.DATE, missing_share))
    elif not declared and counts[Kind.DATE] + counts[Kind.UNREADABLE_DATE] >= (1 - STRAY_SHARE) * present:
        decision = Decision(name, None, "only dates written as 2024-12-31 can be read without a guess")
    elif options.hash_bits or isinstance(earlier, HashedColumn):
        decision = Decision(name, HashedColumn(name, missing_share))
    else:
        decision = _decide_text(statistics, index, missing_share, declared, declared or earlier is not None)
    found = type_of(decision.column) if decision.column else "text"
    if earlier is not None and type_of(earlier) != found:
        advice = f". To keep it so, give --categorical {name}" if type_of(earlier) == "text" else ""
        change = f"holds {found} in this input, and {type_of(earlier)} in the initial model"
        raise InputError(f"the column {name!r} {change}{advice}")
    return decision


def _decide_text(
    statistics: Statistics, index: int, missing_share: float, declared: bool, wanted: bool
) -> Decision:
    name, counts = statistics.outline.features[index], statistics.counts[index]
    text = statistics.texts.get(name, TextStatistics())
    if text.numbers is None and text.distinct_words <= FEW:  # amounts, with a word for "unknown"
        _refuse_strays(statistics, index, Kind.NUMBER, 0)
    spelled = text.numbers is not None and name not in statistics.unspelled
    levels = text.distinct_words + (len(text.numbers or ()) if spelled else 0)
    rows = int(counts.sum() - (0 if spelled or declared else counts[Kind.NUMBER]))
    if not wanted and levels > ID_LEVELS and rows < ID_ROWS_PER_LEVEL * levels:
        about, what = "about " * (text.words is None), "values" if spelled else "words"
        reason = f"it is an id or free text ({about}{min(levels, rows):,} distinct {what} in {rows:,})"
        return Decision(name, None, reason)
    if text.words is None or not spelled:
        return Decision(name, HashedColumn(name, missing_share), levels=levels)
    spellings = text.words | (text.numbers or set())
    # Where gaps made a writer turn whole numbers into floats, 1.0 is the level 1.
    twins = {level for level in spellings if (m := re.fullmatch(r"(-?\d+)\.0+", level)) and m[1] in spellings}
    vocabulary = [GAP] * (missing_share > 0) + sorted(spellings - twins)
    return Decision(name, CategoryColumn(name, vocabulary, missing_share), levels=len(spellings - twins))


def _refuse_strays(statistics: Statistics, index: int, expected: Kind | None, limit: int) -> None:
    name, counts = str(statistics.names[index]), statistics.counts[index]
    if expected is None or not (strays := int(counts.sum() - counts[expected])):
        return
    examples = statistics.texts.get(name, TextStatistics()).examples
    found = [(kind, example) for kind, example in examples.items() if kind != expected]
    if not found:
        raise InputError(f"the column {name!r} holds dates in some files and numbers in others")
    kind, example = min(found, key=lambda pair: pair[1].place.order)
    message = f"{example.place}: {stray_cause(name, example.shown, kind, expected)}"
    if kind == Kind.UNREADABLE_NUMBER:
        raise InputError(message)
    if not counts[expected]:
        raise InputError(f"{message}, which regression needs. For classes, use --loss logistic")
    allowed = f"a --max_bad_rows above {limit}" if limit else "--max_bad_rows"
    raise InputError(
        f"{message}, unlike {counts[expected]:,} of its {strays + counts[expected]:,} values. If it marks a "
        f"gap, give it to --missing. If the column is text, name it in --categorical. To leave such rows "
        f"out, give {allowed}"
    )


def _hash_bits(decisions: list[Decision]) -> int:
    levels = sum(decision.levels for decision in decisions if isinstance(decision.column, HashedColumn))
    return min(max((2 * levels).bit_length(), AUTOMATIC_HASH_BITS[0]), AUTOMATIC_HASH_BITS[-1])


def _stored_values(encoding: TableEncoding, statistics: Statistics) -> int:
    in_a_row: float = encoding.hash_start + encoding.hash_width
    if not encoding.is_dense:
        in_a_row = len(encoding.columns) - len(encoding.vectors)
        in_a_row += sum(column.missing_share for column in encoding.numbers)
    return round(in_a_row * statistics.labels.rows) + statistics.vector_values


def _report(decision: Decision) -> dict[str, Any]:
    column = decision.column
    if column is None:
        return {"used_as": "nothing", "reason": decision.reason}
    if isinstance(column, VectorColumn):
        return {"used_as": "vector", "size": column.size}
    report: dict[str, Any] = {"missing": column.missing_share}
    if isinstance(column, NumberColumn):
        return {"used_as": "date" if column.is_date else "number", **report, "mean": column.mean}
    if isinstance(column, HashedColumn):
        return {"used_as": "hashed", **report}
    return {"used_as": "category", **report, "levels": decision.levels}


def _messages(decisions: list[Decision], bits: int) -> list[str]:
    groups = defaultdict(list)
    for decision in decisions:
        column, name = decision.column, repr(decision.name)
        if column is None:
            groups[f"Left out, as {decision.reason}"].append(name)
        elif isinstance(column, CategoryColumn):
            groups["Categories"].append(f"{name} ({count_of(decision.levels, 'level')})")
        elif isinstance(column, HashedColumn):
            groups[f"Hashed into {1 << bits:,} features"].append(name)
        elif isinstance(column, VectorColumn):
            groups["Vectors"].append(f"{name} ({count_of(column.size, 'value')})")
        else:
            groups["Dates, as days from 1970" if column.is_date else "Numbers"].append(name)
            if column.missing_share:
                groups["Gaps filled with the mean, and marked"].append(f"{name} ({column.missing_share:.1%})")
    return [
        f"{title}: {', '.join(names[:_NAMES_SHOWN])}"
        + (f" and {len(names) - _NAMES_SHOWN:,} more." if len(names) > _NAMES_SHOWN else ".")
        for title, names in sorted(groups.items(), key=lambda group: group[0].startswith("Left"))
    ]

"""What was done with each column, as the summary tells it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from flinkml_opt.data.places import count_of
from flinkml_opt.data.tables.columns import (
    CategoryColumn,
    Column,
    HashedColumn,
    NumberColumn,
    TextColumn,
    VectorColumn,
)

_NAMES_SHOWN = 12
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class Decision:
    name: str
    # None if it is left out.
    column: Column | None
    reason: str = ""
    levels: int = 0
    # Why it is left out: it counts the rows, or that is to be expected and needs no warning.
    is_row_number: bool = False
    is_intended: bool = False
    # Of a column with many levels, the rows that were read before it was known to be one.
    uncounted: int = 0


def report_columns(decisions: Sequence[Decision], partitions: Collection[str]) -> dict[str, Any]:
    """`columns` in `--json`."""
    return {d.name: _report(d) | ({"partition": True} if d.name in partitions else {}) for d in decisions}


def describe_columns(
    decisions: Sequence[Decision], partitions: Collection[str], bits: int
) -> tuple[list[str], list[str]]:
    """Lines for a person, and warnings of what was lost."""
    used: dict[str, list[str]] = defaultdict(list)
    lost: dict[str, list[str]] = defaultdict(list)
    for decision in decisions:
        column, name = decision.column, repr(decision.name)
        if column is None:
            (used if decision.is_intended else lost)[f"Left out, as {decision.reason}"].append(name)
        elif isinstance(column, CategoryColumn):
            rest = (
                ""
                if column.other_share is None
                else f", and one for the {column.other_share:.1%} that are rare"
            )
            used["Categories"].append(f"{name} ({count_of(decision.levels, 'level')}{rest})")
            if decision.uncounted:
                title = "Taken for rare, since they were read as numbers or prose (--categorical keeps them)"
                lost[title].append(f"{name} ({count_of(decision.uncounted, 'row')})")
        elif isinstance(column, TextColumn):
            title, unit = ("Lists", "item") if column.is_list else ("Prose, as words and pairs", "feature")
            used[title].append(f"{name} ({count_of(decision.levels, unit)})")
        elif isinstance(column, HashedColumn):
            used[f"Hashed into {1 << bits:,} features"].append(name)
        elif isinstance(column, VectorColumn):
            used["Vectors"].append(f"{name} ({count_of(column.size, 'value')})")
        else:
            order = f" ({_ORDER_NAMES[column.date_order]})" if column.date_order else ""
            used["Dates" if column.is_date else "Numbers"].append(name + order)
            if column.missing_share:
                used["Gaps filled with the mean, and marked"].append(f"{name} ({column.missing_share:.1%})")
        if column is not None and decision.name in partitions:
            used["From the names of folders"].append(name)
    titles = sorted(used, key=lambda title: title.startswith("Left"))
    return (
        [f"{title}: {listed(used[title])}." for title in titles],
        [f"{title}: {listed(names)}." for title, names in lost.items()],
    )


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _report(decision: Decision) -> dict[str, Any]:
    column = decision.column
    if column is None:
        return {"used_as": "nothing", "reason": decision.reason}
    if isinstance(column, VectorColumn):
        return {"used_as": "vector", "size": column.size}
    report: dict[str, Any] = {"missing": column.missing_share}
    if isinstance(column, NumberColumn):
        order = {"date_order": column.date_order} if column.date_order else {}
        return {"used_as": "date" if column.is_date else "number", **report, "mean": column.mean, **order}
    if isinstance(column, HashedColumn):
        return {"used_as": "hashed", **report}
    if isinstance(column, TextColumn):
        return {"used_as": "list" if column.is_list else "words", **report, "levels": decision.levels}
    other = {} if column.other_share is None else {"other": column.other_share}
    return {"used_as": "category", **report, "levels": decision.levels, **other}

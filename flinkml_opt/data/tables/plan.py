"""From the statistics of a table to its encoding."""

from typing import Any

import numpy as np

from flinkml_opt.data.label_profile import describe_rows
from flinkml_opt.data.labels import is_yes_or_no
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.places import LeftOut, count_of
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.data.source import READING_RULES, Encoding, Plan
from flinkml_opt.data.tables.cells import PLACEHOLDERS, Kind
from flinkml_opt.data.tables.column_statistics import Statistics
from flinkml_opt.data.tables.column_types import decide, expected_kind, refuse_strays
from flinkml_opt.data.tables.columns import CategoryColumn, HashedColumn, NumberColumn, VectorColumn
from flinkml_opt.data.tables.decisions import Decision, describe_columns, listed, report_columns
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.initial_model import InitialColumns
from flinkml_opt.errors import InputError
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Task

# Without `hash_bits`, there are two features for each level that is hashed, within these bounds.
AUTOMATIC_HASH_BITS = range(10, 21)
# The label NA may be a class if it has this share of the rows, or the other labels are codes as it is.
_SHARE_OF_A_CLASS = 0.25


def plan_table(
    statistics: Statistics,
    left_out: LeftOut,
    remarks: Remarks,
    options: DataOptions,
    task: Task | None,
    previous: Encoding | None,
) -> Plan:
    outline = statistics.outline
    _check_rows(statistics, left_out, options)
    declared = outline.label in outline.categorical
    if outline.label is not None and not declared:
        expected = Kind.NUMBER if task == "regression" else expected_kind(statistics, -1)
        refuse_strays(statistics, -1, expected, left_out.limit)
    doubts = _doubts_about_gaps(statistics, previous)
    labels, label_summary = statistics.labels.plan(options, task, previous, declared=declared)
    initial = InitialColumns(previous, statistics)
    decisions = [
        _decide(statistics, index, options, initial)
        for index, name in enumerate(outline.features)
        if name not in outline.unusable
    ]
    decisions += [Decision(name, None, reason) for name, reason in outline.unusable.items()]
    restarted, changes = initial.compare(decisions, options)

    def of_class(kind: type) -> list[Any]:
        return [decision.column for decision in decisions if isinstance(decision.column, kind)]

    hashed = of_class(HashedColumn)
    encoding = TableEncoding(
        labels,
        of_class(NumberColumn),
        of_class(CategoryColumn),
        hashed,
        of_class(VectorColumn),
        hash_bits=(options.hash_bits or initial.hash_bits or _hash_bits(decisions)) if hashed else 0,
        label_column=outline.label,
        input_columns=outline.columns,
        missing=list(options.missing),
        weight_column=outline.weight,
        rules=READING_RULES,
        not_missing=list(options.not_missing),
        typed=outline.typed,
    )
    report, messages, warnings = describe_rows(labels, statistics.labels, left_out, remarks)
    report["columns"] = report_columns(decisions, outline.partitions)
    lines, lost = describe_columns(decisions, outline.partitions, encoding.hash_bits)
    if not encoding.width:
        raise InputError(" ".join(["no column can be a feature.", *lines, *lost, *outline.notes]))
    summary = DataSummary(
        statistics.labels.rows,
        statistics.labels.total_weight,
        encoding.width,
        _stored_values(encoding, statistics),
        label_summary,
        np.arange(len(encoding.numbers)),
        has_validation_rows=bool(options.validation_where),
    )
    if options.validation_where:
        report["validation_rows"] = statistics.validation_rows
    is_new = initial.had_no_header or _has_new_labels(statistics, encoding, previous)
    if is_new:
        changes.append(
            f"The {'header is' if initial.had_no_header else 'labels are'} read otherwise than by the "
            "release that trained the initial model, so its weights are not used."
        )
    warnings += [*doubts, *lost, *changes]
    return Plan(encoding, summary, report, [*outline.notes, *lines, *messages], warnings, restarted, is_new)


def _check_rows(statistics: Statistics, left_out: LeftOut, options: DataOptions) -> None:
    if not statistics.labels.rows:
        if left_out.bad:
            raise InputError(f"no row is usable. {left_out.bad[0]}")
        if options.where and not left_out.unlabelled:
            raise InputError(f"no row passes --where {' and '.join(map(repr, options.where))}")
    if options.validation_where and statistics.rows and statistics.validation_rows in (0, statistics.rows):
        raise InputError(
            f"{'every' if statistics.validation_rows else 'no'} row passes --validation_where "
            f"{' and '.join(map(repr, options.validation_where))}. Some must, and some must be left to fit"
        )


def _doubts_about_gaps(statistics: Statistics, previous: Encoding | None) -> list[str]:
    """Among labels that are words, a word for a gap may be a class."""
    gaps = statistics.label_gaps
    words = [word for word in statistics.labels.words if isinstance(word, str)]
    if not gaps or all(map(is_yes_or_no, words)):
        return []
    is_common = gaps.get("NA", 0) >= _SHARE_OF_A_CLASS * (statistics.labels.rows + gaps.get("NA", 0))
    among_codes = any(2 <= len(word) <= 5 and word.isalpha() and word.isupper() for word in words)
    known = None if previous is None else previous.labels.classes
    if "NA" in gaps and ((is_common or among_codes) if known is None else "NA" in known):
        raise InputError(
            f"the label is 'NA' in {count_of(gaps['NA'], 'row')}, which may be a class or a gap. Give "
            "--not_missing 'NA' for a class, or --missing 'NA' for a gap"
        )
    return [f"Labels taken for gaps: {listed(list(map(repr, sorted(gaps))))}. Name a class in --not_missing."]


def _decide(statistics: Statistics, index: int, options: DataOptions, initial: InitialColumns) -> Decision:
    name = statistics.outline.features[index]
    try:
        return decide(statistics, index, options, initial.used(name), initial.is_older)
    except InputError as error:
        if initial.passed_over(name) and not statistics.outline.is_named(name):
            return Decision(
                name, None, f"the initial model does without it, and it cannot be read ({error.args[0]})"
            )
        raise


def _has_new_labels(statistics: Statistics, encoding: TableEncoding, previous: Encoding | None) -> bool:
    """Whether the reading rules explain why the classes are not the initial model's."""
    if not isinstance(previous, TableEncoding) or previous.rules == READING_RULES:
        return False
    if encoding.labels.extends(previous.labels):
        return False
    earlier = previous.labels.classes or ()
    return (
        encoding.label_column in statistics.read_anew
        or statistics.labels.has_two_spellings
        or not set(PLACEHOLDERS).isdisjoint(earlier)
        or previous.labels.has_two_spellings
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

"""From the statistics of a table to its encoding."""

from dataclasses import replace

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
from flinkml_opt.data.tables.columns import HashedColumn
from flinkml_opt.data.tables.decisions import Decision, describe_columns, listed, report_columns
from flinkml_opt.data.tables.encoding import TableEncoding, grouped
from flinkml_opt.data.tables.initial_model import InitialColumns
from flinkml_opt.data.tables.terms.assembly import stored_in_a_row
from flinkml_opt.data.tables.terms.categories import Hashed, Levels, Vector
from flinkml_opt.data.tables.terms.grammar import NONE
from flinkml_opt.data.tables.terms.making import TermMaker
from flinkml_opt.data.tables.terms.numbers import Gap, Linear
from flinkml_opt.data.tables.terms.words import TokenTerm
from flinkml_opt.errors import InputError
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Task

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
    for decision in decisions:
        if decision.column is None and decision.name in outline.forms:
            raise InputError(
                f"--terms names the column {decision.name!r}, which cannot be used, as {decision.reason}"
            )
    columns = [decision.column for decision in decisions if decision.column]
    is_hashing = any(isinstance(column, HashedColumn) for column in columns)
    encoding = TableEncoding(
        labels,
        **grouped(columns),
        hash_bits=(options.hash_bits or initial.hash_bits) if is_hashing else 0,
        label_column=outline.label,
        input_columns=outline.columns,
        missing=list(options.missing),
        weight_column=outline.weight,
        rules=READING_RULES,
        not_missing=list(options.not_missing),
        typed=outline.typed,
    )
    encoding = _with_chosen_terms(encoding, statistics, options, initial)
    sizes = {term.column.name: term.width for term in encoding.terms or () if isinstance(term, TokenTerm)}
    decisions = [replace(d, levels=sizes[d.name]) if d.name in sizes else d for d in decisions]
    report, messages, warnings = describe_rows(labels, statistics.labels, left_out, remarks)
    report["columns"] = report_columns(decisions, outline.partitions)
    lines, lost = describe_columns(decisions, outline.partitions, encoding.hash_bits)
    plain = Linear, Gap, Levels, Hashed, Vector, TokenTerm
    if not encoding.is_auto and (shown := [str(t) for t in encoding.terms or () if not isinstance(t, plain)]):
        lines.append(f"Terms: {listed(shown)}.")
    if not encoding.width:
        raise InputError(" ".join(["no column can be a feature.", *lines, *lost, *outline.notes]))
    summary = DataSummary(
        statistics.labels.rows,
        statistics.labels.total_weight,
        encoding.width,
        _stored_values(encoding, statistics),
        label_summary,
        np.array(
            [at for term, features in encoding.layout() if term.is_measured for at in features], np.intp
        ),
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
    warnings += [*doubts, *lost, *changes, *_giveaways(encoding, statistics)]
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
    if (
        initial.has_named_terms
        and not options.terms
        and initial.passed_over(name)
        and not statistics.outline.is_named(name)
    ):
        return Decision(name, None, "the initial model does without it", is_intended=True)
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


def _with_chosen_terms(
    encoding: TableEncoding, statistics: Statistics, options: DataOptions, initial: InitialColumns
) -> TableEncoding:
    outline, maker = statistics.outline, TermMaker(statistics, encoding.columns, encoding.hash_bits)
    if outline.terms or outline.is_auto:
        terms, proposed = maker.named(outline.terms, auto=outline.is_auto)
        return replace(encoding.with_terms(terms), is_auto=outline.is_auto, chosen_by_auto=tuple(proposed))
    earlier = [] if NONE in options.terms else initial.terms(encoding.columns)
    if initial.has_named_terms and not options.terms:
        return encoding.with_terms(maker.kept(earlier))
    if encoding.texts or any(column.is_date for column in encoding.numbers):
        return replace(encoding, terms=maker.defaults(earlier))
    return encoding


def _giveaways(encoding: TableEncoding, statistics: Statistics) -> list[str]:
    if statistics.sample is None or statistics.outline.is_listed or len(encoding.columns) < 2:
        return []
    names = statistics.sample.giveaways(encoding.columns, encoding.labels.classes is not None)
    return [
        f"The label is all but given away by {listed(list(map(repr, names)))}. Name a column in --ignore "
        "if it is not known at the time of a prediction. Listing the columns in --features ends this warning."
    ] * bool(names)


def _stored_values(encoding: TableEncoding, statistics: Statistics) -> int:
    tokens = sum(statistics.tokens(column.name).rows for column in encoding.texts)
    in_slots = round(stored_in_a_row(encoding.all_terms()) * statistics.labels.rows)
    return in_slots + tokens + statistics.vector_values

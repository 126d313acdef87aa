"""From Arrow tables to chunks, for every source of tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from flinkml_opt.data.labels import bad_weights
from flinkml_opt.data.places import BadRow, LeftOut, Place
from flinkml_opt.data.tables import hashing, label_column
from flinkml_opt.data.tables.cells import Kind
from flinkml_opt.data.tables.chunk import Origins, TableChunk
from flinkml_opt.data.tables.feature_columns import FeatureColumns
from flinkml_opt.data.tables.label_column import LabelColumn
from flinkml_opt.data.tables.profile import ProfilingTableChunk
from flinkml_opt.data.tables.raw_rows import RawRows
from flinkml_opt.data.tables.selection import Selection
from flinkml_opt.data.tables.typed_columns import (
    plain,
)
from flinkml_opt.errors import InputError
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.vectors import Floats

CHUNK_CELLS = 4_000_000
CHUNK_BYTES = 32 << 20


@dataclass(frozen=True)
class TableBatch:
    """Some rows as they were parsed. The columns are `Selection.names`, in that order."""

    table: Any
    # For each run of rows that were next to each other in the input, its first row and that row's place.
    runs: list[tuple[int, Place]]
    decimal: str | None = None
    malformed: list[BadRow] = field(default_factory=list)
    # Whether the format has real nulls, as Parquet does and CSV does not. Then the text NA may be a value.
    typed: bool = False


def chunks_of_batches(batches: Iterable[TableBatch], selection: Selection) -> Iterator[TableChunk]:
    """At least one chunk. Small batches are joined, as long as their columns have the same types."""
    group: list[TableBatch] = []
    load, is_first = 0.0, True
    for batch in batches:
        table = batch.table
        share = table.num_rows * table.num_columns / CHUNK_CELLS
        if share < 0.3:
            share = max(share, table.get_total_buffer_size() / CHUNK_BYTES)
        if group and (
            load + share > 1 or (table.schema, batch.decimal) != (group[0].table.schema, group[0].decimal)
        ):
            yield chunk_of_batches(group, selection)
            group, load, is_first = [], 0.0, False
        group.append(batch)
        load += share
        if load > 0.3:
            yield chunk_of_batches(group, selection)
            group, load, is_first = [], 0.0, False
    if group or is_first:
        yield chunk_of_batches(group, selection)


def chunk_of_batches(batches: list[TableBatch], selection: Selection) -> TableChunk:
    names = selection.names
    batches = batches or [TableBatch(pa.Table.from_arrays([pa.nulls(0)] * len(names), names), [])]
    left_out = LeftOut(selection.request.options.max_bad_rows)
    for bad in (bad for batch in batches for bad in batch.malformed):
        left_out.add(bad.place, bad.cause)
    table = pa.concat_tables([batch.table for batch in batches]).combine_chunks()
    return _chunk(
        RawRows(table, _origins(batches), left_out, selection, batches[0].decimal, batches[0].typed)
    )


def _chunk(rows: RawRows) -> TableChunk:
    labels, selection = _labels(rows), rows.selection
    targets = replace(labels.targets, weights=_weights(rows)) if labels else None
    groups, features = _groups(rows), FeatureColumns(rows)
    if targets is not None and rows.model is not None:
        unknown = rows.model.labels.unknown_rows(targets)
        for row in unknown[~rows.dropped[unknown]][:1]:
            raise InputError(f"{rows.origins.of(row)}: {rows.model.labels.unknown_label(targets.raw()[row])}")
    chunk = ProfilingTableChunk(
        outline=replace(rows.outline, unusable=rows.outline.unusable | features.unusable),
        number_columns=list(features.numbers),
        numbers=features.matrix,
        sums=features.sums,
        date_columns=features.dates,
        varied_columns=features.varied,
        bare_columns=features.bare,
        cells=features.cells,
        list_columns=features.lists,
        vectors=features.vectors,
        needs_levels=features.needs_levels,
        targets=targets,
        label_cells=labels.cells if labels else None,
        label_gaps=labels.gap_words if labels else {},
        origins=rows.origins,
        left_out=rows.left_out,
        kept=rows.table.select(selection.keep) if selection.keep else None,
        read_anew=rows.read_anew,
        groups=groups,
        marks_validation=bool(selection.validation_where),
    )
    return chunk.without(np.flatnonzero(rows.dropped))


def _labels(rows: RawRows) -> LabelColumn | None:
    name = rows.outline.label
    if name is None:
        return label_column.of_numbers(np.empty(0)) if rows.selection.request.labelled else None
    column, declared = rows.plain(name), name in rows.outline.categorical_names
    known = rows.model.labels if rows.model else None
    is_regression = known is not None and known.classes is None
    if pa.types.is_boolean(column.type):
        labels = label_column.of_booleans(column)
    elif (
        not declared
        and (is_regression or not label_column.may_hold_codes(column))
        and (numbers := rows.only_numbers(column)) is not None
    ):
        labels = label_column.of_numbers(numbers)
        rows.refuse(
            np.flatnonzero(np.isinf(numbers)),
            lambda row: f"the label {numbers[row]} is not a finite number",
        )
    else:
        labels = label_column.of_text(rows.as_text(name, column), rows.notation_of(name), declared, known)
    rows.dropped |= labels.gaps
    rows.left_out.unlabelled = int(np.count_nonzero(labels.gaps))
    if labels.cells and is_regression:
        rows.refuse_strays(name, labels.cells, Kind.NUMBER)
    return labels


def _weights(rows: RawRows) -> Floats | None:
    name = rows.selection.weight
    if name is None:
        return None
    column = rows.plain(name)
    weights = rows.only_numbers(column)
    if weights is None:
        cells = rows.notation.cells(rows.as_text(name, column))
        rows.refuse_strays(name, cells, Kind.NUMBER)
        weights = cells.values()

    def cause(row: int) -> str:
        found = "missing" if np.isnan(weights[row]) else weights[row]
        return f"the weight in the column {name!r} is {found}, and must be finite and not negative"

    rows.refuse(bad_weights(weights), cause)
    return weights


def _groups(rows: RawRows) -> np.ndarray | None:
    if conditions := rows.selection.validation_where:
        return np.logical_and.reduce(list(map(rows.passes, conditions))).astype(np.uint64)  # type: ignore[no-any-return]
    if (name := rows.selection.fold_by) is None:
        return None
    column = plain(rows.columns[name])
    if column.type == pa.binary():
        keys = hashing.text_keys(column.fill_null(b""))
    else:
        cells = rows.notation_of(name).cells(rows.as_text(name, column))
        keys = hashing.level_keys(cells).take(cells.codes)
    return uniform(keys, 0).view(np.uint64)


def _origins(batches: list[TableBatch]) -> Origins:
    origins, rows = Origins([], []), 0
    for batch in batches:
        for row, place in batch.runs:
            origins.starts.append(rows + row)
            origins.places.append(place)
        rows += batch.table.num_rows
    return origins if origins.starts else Origins([0], [Place()])

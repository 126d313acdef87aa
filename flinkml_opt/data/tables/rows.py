"""Tables in memory: dicts, `beam.Row`s and named tuples, Arrow tables and data frames."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.labels import Targets, original
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.places import Place, quoted
from flinkml_opt.data.source import Chunk, Encoding, Request
from flinkml_opt.data.tables.builder import Piece, chunk_of_pieces
from flinkml_opt.data.tables.selection import Header, Selection
from flinkml_opt.data.vectors import even_ranges
from flinkml_opt.errors import InputError


def chunk_of_rows(
    rows: Sequence[Any], options: DataOptions, encoding: Encoding | None = None, *, labelled: bool = True
) -> Chunk:
    """Every row must have the columns that the options or the model name. Others that it lacks are gaps."""
    request = Request(options, encoding, labelled)
    records = list(map(_as_mapping, rows))
    shapes = list(dict.fromkeys(map(tuple, records)))
    if not shapes:
        return chunk_of_pieces([], Selection.empty(request))
    for shape in shapes[1:] and shapes:
        header = _header(shape, "a row")
        Selection.of(header, request).locate(header)
    keys = shapes[0] if len(shapes) == 1 else sorted({key for shape in shapes for key in shape}, key=str)
    header = _header(keys, "a row")
    selection = Selection.of(header, request)
    columns = [_column([record.get(keys[at]) for record in records]) for at in selection.locate(header)]
    if encoding is None and options.decimal != ",":
        # The rows of another chunk may show a column to be text, whose levels are spellings.
        columns = [pc.cast(c, pa.string()) if c.type in (pa.int64(), pa.float64()) else c for c in columns]
    table = pa.Table.from_arrays(columns, selection.names)
    return chunk_of_pieces([Piece(table, [(0, Place(offset=0))], options.decimal)], selection)


def chunks_of_table(
    table: Any,
    options: DataOptions,
    encoding: Encoding | None = None,
    *,
    labelled: bool = True,
    y: Any = None,
    row_weights: Any = None,
) -> list[Chunk]:
    """An Arrow table or a data frame. If `y` is given, it has the labels in place of a column."""
    is_pandas = hasattr(table, "iloc")
    table = table if is_pandas else pa.table(table)
    header = _header(table.columns if is_pandas else table.column_names, "the table")
    selection = Selection.of(header, Request(options, encoding, labelled and y is None))
    if is_pandas and encoding is None:
        kinds, outline = dict(zip(header.names, table.dtypes, strict=True)), selection.outline
        declared = [*outline.categorical, *(name for name in outline.features if kinds[name] == "category")]
        selection = replace(selection, outline=replace(outline, categorical=declared))
    columns = [_column(table.iloc[:, at]) if is_pandas else table[at] for at in selection.locate(header)]
    selected, rows = pa.Table.from_arrays(columns, selection.names), len(table)
    targets = None if y is None else Targets.of(y, row_weights)
    if targets is not None and len(targets.values) != rows:
        raise InputError(f"there are {rows} rows and {len(targets.values)} labels")
    chunks: list[Chunk] = []
    for part in even_ranges(rows, rows * len(columns)):
        piece = Piece(selected[part], [(0, Place(row=part.start))], options.decimal)
        chunk = chunk_of_pieces([piece], selection)
        if targets is not None:
            remaining = chunk.origins.remaining
            chunk = replace(
                chunk, targets=targets.take(part if remaining is None else remaining + part.start)
            )
        chunks.append(chunk)
    return chunks


def _as_mapping(row: Any) -> Mapping[Any, Any]:
    if isinstance(row, dict | Mapping):
        return row
    if hasattr(row, "_asdict"):
        return row._asdict()  # type: ignore[no-any-return]
    raise InputError(f"a row must be a dict, a beam.Row or a named tuple, and one is {quoted(row)}")


def _header(keys: Any, origin: str) -> Header:
    return Header(list(map(str, keys)), origin)


def _column(values: Any) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # values of several types
        return pa.array(list(map(_spelling, values)), pa.string())


def _spelling(value: Any) -> str | None:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return None if value is None else str(original(value))

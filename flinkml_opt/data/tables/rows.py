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
from flinkml_opt.data.tables.builder import TableBatch, chunk_of_batches
from flinkml_opt.data.tables.selection import Header, Selection
from flinkml_opt.data.vectors import even_ranges
from flinkml_opt.errors import InputError
from flinkml_opt.threads import on_all_cores


def chunk_of_rows(
    rows: Sequence[Any], options: DataOptions, encoding: Encoding | None = None, *, labelled: bool = True
) -> Chunk:
    """Every row must have the columns that the options or the model name. Others that it lacks are gaps."""
    request = Request(options, encoding, labelled)
    records = list(map(_as_mapping, rows))
    shapes = list(dict.fromkeys(map(tuple, records)))
    if not shapes:
        return chunk_of_batches([], Selection.empty(request))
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
    return chunk_of_batches(
        [TableBatch(table, [(0, Place(offset=0))], options.decimal, typed=True)], selection
    )


def chunks_of_table(
    table: Any,
    options: DataOptions,
    encoding: Encoding | None = None,
    *,
    labelled: bool = True,
    y: Any = None,
    row_weights: Any = None,
) -> list[Chunk]:
    """A data frame, an Arrow table, or a list of Arrow batches. `y` has labels in place of a column."""
    request = Request(options, encoding, labelled and y is None)
    selection, selected = (_of_frame if hasattr(table, "iloc") else _of_arrow)(table, request)
    rows = selected.num_rows
    targets = None if y is None else Targets.of(y, row_weights)
    if targets is not None and len(targets.values) != rows:
        raise InputError(f"there are {rows} rows and {len(targets.values)} labels")

    def chunk_of(part: slice) -> Chunk:
        batch = TableBatch(selected[part], [(0, Place(row=part.start))], options.decimal, typed=True)
        chunk = chunk_of_batches([batch], selection)
        if targets is None:
            return chunk
        remaining = chunk.origins.remaining
        return replace(chunk, targets=targets.take(part if remaining is None else remaining + part.start))

    return on_all_cores(chunk_of, even_ranges(rows, rows * selected.num_columns))


def is_table(data: Any) -> bool:
    """Whether `chunks_of_table` takes it: a pandas or polars frame, or an Arrow table, batch or reader."""
    if hasattr(data, "iloc"):
        return hasattr(data, "columns")
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")


def _of_frame(frame: Any, request: Request) -> tuple[Selection, Any]:
    names = list(map(str, frame.columns))
    declared = [name for name, kind in zip(names, frame.dtypes, strict=True) if kind.name == "category"]
    header = Header(names, "the table", categorical=declared)
    selection = Selection.of(header, request)
    series = [column for _, column in frame.items()]
    columns = [_column(series[at]) for at in selection.locate(header)]
    return selection, pa.Table.from_arrays(columns, selection.names)


def _of_arrow(data: Any, request: Request) -> tuple[Selection, Any]:
    is_batches = isinstance(data, list | tuple) and data and isinstance(data[0], pa.RecordBatch | pa.Table)
    table = (
        pa.concat_tables(map(pa.table, data), promote_options="permissive") if is_batches else pa.table(data)
    )
    header = Header.of_schema(table.schema, "the table")
    selection = Selection.of(header, request)
    columns = list(map(table.column, selection.locate(header)))
    return selection, pa.Table.from_arrays(columns, selection.names)


def _as_mapping(row: Any) -> Mapping[Any, Any]:
    if isinstance(row, dict | Mapping):
        return row
    if hasattr(row, "_asdict"):
        return row._asdict()  # type: ignore[no-any-return]
    raise InputError(f"a row must be a dict, a beam.Row or a named tuple, and one is {quoted(row)}")


def _header(keys: Any, origin: str) -> Header:
    return Header(list(map(str, keys)), origin)


def _column(values: Any) -> Any:
    if getattr(
        getattr(values, "dtype", None), "name", ""
    ) == "category" and values.cat.categories.dtype.name.startswith(("interval", "period")):
        values = values.cat.rename_categories(str)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # values of several types
        return pa.array(list(map(_spelling, values)), pa.string())


def _spelling(value: Any) -> str | None:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    # pandas' own gaps are known by their types' names, so that it need not be imported.
    is_gap = value is None or type(value).__name__ in ("NAType", "NaTType")
    return None if is_gap else str(original(value))

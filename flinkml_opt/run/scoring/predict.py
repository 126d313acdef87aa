"""From files to a file of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from flinkml_opt import storage
from flinkml_opt.data.formats.files import open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk
from flinkml_opt.errors import UsageError
from flinkml_opt.model.model import Model, sliced_scores
from flinkml_opt.model.predictions import column_names, predicted_table
from flinkml_opt.run.executor import Executor
from flinkml_opt.run.scoring.output import Output, WrittenFile
from flinkml_opt.run.scoring.sweep import sweep
from flinkml_opt.run.workspace import open_workspace
from flinkml_opt.serialization import storable


@storable("written-parts")
@dataclass(frozen=True)
class _Written:
    columns: list[str]
    # Each with its place in the input.
    parts: list[tuple[tuple[int, int, int], WrittenFile]]

    def merge(self, other: "_Written") -> "_Written":
        self.parts.extend(other.parts)
        return self


def predict_files(
    model: Model,
    paths: Any,
    output: Output,
    data_options: DataOptions,
    executor: Executor,
    *,
    keep: Sequence[str] = (),
    prefix: str = "",
    work_dir: str | None = None,
) -> dict[str, Any]:
    """Returns the object that `--json` prints."""
    source = open_files(paths, data_options, model.encoding, labelled=False, keep=keep)
    storage.refuse_to_replace(output.path, [file.path for file in source.files])
    with output.writing(), open_workspace(executor.in_process, work_dir) as workspace:
        tally = sweep(executor, workspace, model, source, partial(_write_parts, output, prefix))
        written: _Written = tally.sums
        parts = [part for _, part in sorted(written.parts, key=lambda placed: placed[0])]
        escaped = sum(part.escaped for part in parts) + output.publish(parts, written.columns)
    drift, warnings = model.encoding.describe_drift(tally.drift)
    del drift["rows_without_label"]
    return {
        "rows": tally.drift.rows,
        "output": output.path,
        "escaped_cells": escaped,
        **drift,
        "warnings": warnings,
    }


def _write_parts(
    output: Output, prefix: str, model: Model, chunk: Chunk, folder: str, place: tuple[int, int]
) -> _Written:
    names, kept = column_names(model, prefix), chunk.kept
    if kept is not None:
        if taken := [name for name in kept.column_names if name in names]:
            raise UsageError(
                f"--keep names {taken[0]!r}, which predict writes too: give its columns a --prefix"
            )
        kept = pa.Table.from_arrays(list(map(_decoded, kept.columns)), kept.column_names)
        names = kept.column_names + names
    parts, count = [], 0 if kept is None else kept.num_columns
    for rows, scores in sliced_scores(model.encoding.features(chunk), model.weight_vector):
        table = predicted_table(model, scores, prefix, None if kept is None else kept[rows])
        start = (*place, rows.start)
        parts.append((start, output.write_part(table, count, "-".join(map(str, start)), folder)))
    return _Written(names, parts)


def _decoded(column: Any) -> Any:
    # Shards of one table differ in which columns they hold as dictionaries.
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column

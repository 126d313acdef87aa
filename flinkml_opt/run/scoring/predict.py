"""From files to a file of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt import storage
from flinkml_opt.data.arrow import from_numpy, from_strings
from flinkml_opt.data.formats.files import open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk
from flinkml_opt.dataflow.engines.selection import open_engine
from flinkml_opt.dataflow.jobs import Job
from flinkml_opt.errors import UsageError
from flinkml_opt.model.model import Model, scores_of
from flinkml_opt.model.predictions import column_names, score_columns
from flinkml_opt.model.saved_loss import class_positions
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.run.scoring.output import Output
from flinkml_opt.run.scoring.sweep import sweep
from flinkml_opt.run.workspace import open_workspace
from flinkml_opt.serialization import storable


@storable("written-parts")
@dataclass(frozen=True)
class _Written:
    columns: list[str]
    # Each part's place in the input, and its path.
    parts: list[tuple[tuple[int, int], str]]
    escaped: int

    def merge(self, other: "_Written") -> "_Written":
        self.parts.extend(other.parts)
        return _Written(self.columns, self.parts, self.escaped + other.escaped)


def predict_files(
    model: Model,
    paths: Any,
    output: Output,
    data_options: DataOptions,
    options: PipelineOptions,
    *,
    keep: Sequence[str] = (),
    prefix: str = "",
    work_dir: str | None = None,
) -> dict[str, Any]:
    """Returns the object that `--json` prints."""
    source = open_files(paths, data_options, model.encoding, labelled=False, keep=keep)
    storage.refuse_to_replace(output.path, [file.path for file in source.files])
    output.check()
    with open_engine(options) as engine, open_workspace(engine, work_dir) as workspace:
        tally = sweep(engine, workspace, model, source, partial(_write_part, output, prefix))
        written: _Written = tally.sums
        escaped = written.escaped + output.publish(
            [path for _, path in sorted(written.parts)], written.columns
        )
    drift, warnings = model.encoding.describe_drift(tally.drift)
    del drift["rows_without_label"]
    return {
        "rows": tally.drift.rows,
        "output": output.path,
        "escaped_cells": escaped,
        **drift,
        "warnings": warnings,
    }


def _write_part(
    output: Output, prefix: str, model: Model, chunk: Chunk, job: Job, place: tuple[int, int]
) -> _Written:
    scores, names = (
        scores_of(model.encoding.features(chunk), model.weight_vector),
        column_names(model, prefix),
    )
    columns = [_predictions(model, scores), *map(from_numpy, score_columns(model, scores))]
    if chunk.kept is not None:
        if taken := [name for name in chunk.kept.column_names if name in names]:
            raise UsageError(
                f"--keep names {taken[0]!r}, which predict writes too: give its columns a --prefix"
            )
        names, columns = chunk.kept.column_names + names, [*map(_decoded, chunk.kept.columns), *columns]
    path = storage.join(job.folder, f"part-{job.id}-{place[0]}-{place[1]}")
    with storage.atomic_write(path, private=True, durable=False) as stream:
        escaped = output.write_part(pa.Table.from_arrays(columns, names), stream)
    return _Written(names, [(place, path)], escaped)


def _predictions(model: Model, scores: Floats) -> Any:
    if model.classes is None:
        return from_numpy(model.predictions_of(scores))
    classes = model.class_array
    labels = from_strings(list(map(str, classes))) if classes.dtype.kind in "OU" else from_numpy(classes)
    return labels.take(from_numpy(class_positions(scores)))


def _decoded(column: Any) -> Any:
    # Shards of one table differ in which columns they hold as dictionaries.
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column

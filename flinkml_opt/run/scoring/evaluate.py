"""From labelled files to metrics."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from flinkml_opt import storage
from flinkml_opt.data.formats.files import FileSource, open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Chunk
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.selection import Header
from flinkml_opt.errors import InputError
from flinkml_opt.model.metrics.evaluation import Evaluation, EvaluationQuery, metrics_of
from flinkml_opt.model.metrics.gate import Gate, holdout_faults
from flinkml_opt.model.model import Model
from flinkml_opt.run.executor import Executor
from flinkml_opt.run.scoring.sweep import Tally, sweep
from flinkml_opt.run.workspace import open_workspace


def evaluate_files(
    model: Model,
    paths: Any,
    data_options: DataOptions,
    executor: Executor,
    *,
    baseline: Model | None = None,
    gate: Gate | None = None,
    report: str | None = None,
    work_dir: str | None = None,
) -> dict[str, Any]:
    """Returns the object that `--json` prints. With a baseline, its "gate" says whether the model passed."""
    source = open_files(paths, data_options, model.encoding)
    data_options, warnings = _weighted_as_trained(data_options, model, source)
    if data_options != source.options:
        source = source.reopened(data_options, model.encoding)
    if report:
        from flinkml_opt.model.report.page import write_report  # a missing extra must fail before the job

        storage.refuse_to_replace(report, [file.path for file in source.files])
        storage.check_writable(storage.absolute(report))
    if baseline:
        gate = gate or Gate.between(model, baseline)
        with _about_the_baseline():
            baseline_source = source.reopened(_same_label(data_options, model), baseline.encoding)
        if (theirs := _weight_column(baseline)) and data_options.weight is None and not _weight_column(model):
            warnings.append(
                f"Only the baseline was trained with the weights in {theirs!r}. Both are scored unweighted."
            )
    with open_workspace(executor.in_process, work_dir) as workspace:
        tally = sweep(executor, workspace, model, source, _sums)
        drift, drifted = model.encoding.describe_drift(tally.drift)
        warnings += drifted
        summary = {
            **metrics_of(model, tally.sums),
            **drift,
            "weight_column": data_options.weight or None,
            "warnings": warnings,
        }
        if baseline and gate:
            _require_sound("--model", holdout_faults(model, tally.sums, drift, gate.allow_drift))
            with _about_the_baseline():
                other = sweep(executor, workspace, baseline, baseline_source, _sums)
            _require_same_rows(tally, other)
            drift, drifted = baseline.encoding.describe_drift(other.drift)
            summary["baseline"] = {**metrics_of(baseline, other.sums), "columns": drift["columns"]}
            _require_sound("--baseline", holdout_faults(baseline, other.sums, drift, gate.allow_drift))
            warnings += [f"For the baseline: {line}" for line in drifted if line not in warnings]
            summary["gate"] = gate.verdict(summary, summary["baseline"])
    if report:
        write_report(report, model, tally.sums, rows="the evaluated rows", verdict=summary.get("gate"))
    return summary


def _sums(model: Model, chunk: Chunk, folder: str, place: tuple[int, int]) -> Evaluation:
    return EvaluationQuery.of(model).sums(model.encoding.block(chunk))


def _weight_column(model: Model) -> str | None:
    return model.encoding.weight_column if isinstance(model.encoding, TableEncoding) else None


def _weighted_as_trained(
    options: DataOptions, model: Model, source: FileSource
) -> tuple[DataOptions, list[str]]:
    """The options to read with, and a warning if the input lacks the weights that training had."""
    name = _weight_column(model)
    if options.weight is not None or name is None:
        return options, []
    if Header(source.columns, "the input").find(name) is None:
        return options, [
            f"Training weighted its rows by {name!r}, which this input lacks. The metrics are unweighted."
        ]
    return dataclasses.replace(options, weight=name), []


def _require_sound(flag: str, faults: list[str]) -> None:
    if faults:
        raise InputError(
            f"the models cannot be compared, as the input is broken for {flag}: {'; '.join(faults)}"
        )


def _same_label(options: DataOptions, model: Model) -> DataOptions:
    if options.label is None and isinstance(model.encoding, TableEncoding):
        return dataclasses.replace(options, label=model.encoding.label_column)
    return options


@contextlib.contextmanager
def _about_the_baseline() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"for the --baseline model: {error}") from error


def _require_same_rows(first: Tally, second: Tally) -> None:
    ours, theirs = ({str(bad.place): bad for bad in tally.drift.left_out.bad} for tally in (first, second))
    for place in sorted(ours.keys() ^ theirs.keys())[:1]:
        raise InputError(
            f"{(ours | theirs)[place]}. Only one of the two models reads that value, so they cannot be "
            "compared on the same rows until it is mended"
        )
    if first.drift.rows != second.drift.rows:
        raise InputError(
            f"the model scored {first.drift.rows:,} rows, and the baseline {second.drift.rows:,}"
        )

"""Score a model on labelled rows. With --baseline, exit with 4 if it is worse than that model."""

import argparse
import logging
from collections.abc import Sequence
from typing import Any

from flinkml_opt.cli import console, data_flags, flags
from flinkml_opt.cli.predict import column_list, log_warnings
from flinkml_opt.model.metrics.wording import (
    DEFAULT_MARGIN,
    GATE_METRICS,
    METRIC_TITLES,
    MOST_CLASSES_IN_A_MATRIX,
    describe_verdict,
    shown,
)

WORSE_THAN_BASELINE = 4
_CLASS_TITLES = {
    "support": "support",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "pr_auc": "PR AUC",
}

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="PATH", help="as train or sgd wrote it")
    data_flags.add_label_flags(data_flags.add_input_flags(parser))
    add = parser.add_argument_group("the gate").add_argument
    add("--baseline", metavar="PATH", help="the model to beat, which is scored on the same rows")
    add("--metric", choices=GATE_METRICS, help="default: the nearest to what both models were fitted for")
    add(
        "--margin",
        type=float,
        metavar="SHARE",
        help=f"how much worse it may be, as a share of the baseline's value (default: {DEFAULT_MARGIN})",
    )
    add(
        "--allow_drift",
        action="append",
        metavar="A,B",
        help="columns that may be empty or all new in the input",
    )
    flags.add_result_flags(parser).add_argument(
        "--report", metavar="PAGE.html", help="also write a page of charts"
    )
    flags.add_running_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.baseline is None:
        for name in ("metric", "margin", "allow_drift"):
            flags.refuse(args, name, "without --baseline")
    running = flags.run_options(args)
    from flinkml_opt import storage
    from flinkml_opt.model.metrics.gate import Gate
    from flinkml_opt.model.model import Model
    from flinkml_opt.run.scoring.evaluate import evaluate_files
    from flinkml_opt.runners import open_executor

    if args.report:
        storage.refuse_to_replace(args.report, flags.given(args, "model", "baseline").values())
    with open_executor(running) as executor, console.showing_progress():
        model, extras = Model.load(args.model), flags.given(args, "report", "work_dir")
        if args.baseline is not None:
            extras["baseline"] = Model.load(args.baseline)
            extras["gate"] = Gate.between(
                model, extras["baseline"], args.metric, args.margin, column_list(args.allow_drift)
            )
        summary = evaluate_files(model, args.input, data_flags.data_options(args), executor, **extras)
    if summary["weight_column"] and args.weight is None:
        _log.info("The rows are weighted by %r, as in training.", summary["weight_column"])
    log_warnings(summary)
    if args.json:
        console.print_json(summary)
    else:
        console.print_text(_describe(summary))
    if verdict := summary.get("gate"):
        _log.log(logging.INFO if verdict["passed"] else logging.ERROR, "%s", describe_verdict(verdict))
    return WORSE_THAN_BASELINE if verdict and not verdict["passed"] else 0


def _describe(summary: dict[str, Any]) -> str:
    models = [summary, summary["baseline"]] if "baseline" in summary else [summary]
    overall = [["", "model", "baseline"]] * (len(models) - 1) + [
        [title, *(shown(metrics[key]) if key in metrics else "" for metrics in models)]
        for key, title in METRIC_TITLES.items()
        if key in summary
    ]
    tables = [overall]
    if classes := [str(name) for name in summary.get("classes", ())]:
        rows = zip(classes, summary["per_class"], summary["confusion_matrix"], strict=True)
        per_class, confusion = [["class", *_CLASS_TITLES.values()]], [["actual \\ predicted", *classes]]
        for name, entry, counts in rows:
            per_class.append([name, *(shown(entry[key]) for key in _CLASS_TITLES)])
            confusion.append([name, *map(shown, counts)])
        tables += [per_class, confusion] if len(classes) <= MOST_CLASSES_IN_A_MATRIX else [per_class]
    return "\n\n".join(map(_aligned, tables))


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)

"""Write a model's predictions for some rows, in their order. The rows need no label."""

import argparse
import logging
from typing import Any

from flinkml_opt.cli import console, data_flags, flags

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="PATH", help="as train or sgd wrote it")
    data_flags.add_input_flags(parser)
    add = flags.add_result_flags(parser).add_argument
    add(
        "--output",
        required=True,
        metavar="PATH",
        help="a .csv or .parquet file, which appears only when whole",
    )
    add("--keep", action="append", metavar="A,B", help="input columns to copy, such as an id")
    add("--prefix", default="", metavar="TEXT", help="put this before the names of the new columns")
    add("--shards", action="store_true", help="make --output a folder of several files")
    add("--verbatim", action="store_true", help="do not escape CSV cells that a spreadsheet would run")
    flags.add_running_flags(parser)


def run(args: argparse.Namespace) -> int:
    running = flags.run_options(args)
    from flinkml_opt import storage
    from flinkml_opt.model.model import Model
    from flinkml_opt.run.scoring.output import Output
    from flinkml_opt.run.scoring.predict import predict_files
    from flinkml_opt.runners import open_executor

    output = Output(args.output, args.shards, args.verbatim)
    storage.refuse_to_replace(output.path, [args.model])
    with open_executor(running) as executor, console.showing_progress():
        summary = predict_files(
            Model.load(args.model),
            args.input,
            output,
            data_flags.data_options(args),
            executor,
            keep=column_list(args.keep),
            prefix=args.prefix,
            work_dir=args.work_dir,
        )
    log_warnings(summary)
    log_escapes(summary["escaped_cells"])
    if args.json:
        console.print_json(summary)
    elif not args.quiet:
        console.print_text(f"Rows: {summary['rows']:,}. The predictions are in {args.output}.")
    return 0


def column_list(given: list[str] | None) -> list[str]:
    """The names in a flag that takes A,B and may repeat."""
    return [name for names in given or () for name in names.split(",") if name]


def log_warnings(summary: dict[str, Any]) -> None:
    for warning in summary["warnings"]:
        _log.warning("%s", warning)


def log_escapes(cells: int) -> None:
    if cells:
        _log.warning(
            "escaped %s with a ' in front, so that a spreadsheet runs no formula. --verbatim turns this off.",
            "1 cell" if cells == 1 else f"{cells:,} cells",
        )

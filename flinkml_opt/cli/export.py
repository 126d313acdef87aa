"""Write a model as ONNX, or as a CSV table of its coefficients."""

import argparse
import os

from flinkml_opt import storage
from flinkml_opt.cli import console, flags
from flinkml_opt.cli.predict import log_escapes
from flinkml_opt.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="PATH", help="as train or sgd wrote it")
    add = flags.add_result_flags(parser).add_argument
    add("--output", required=True, metavar="PATH", help="its extension, .onnx or .csv, gives the format")
    add(
        "--verbatim",
        action="store_true",
        default=None,
        help="do not escape names that a spreadsheet would run",
    )
    parser.epilog = (
        "For paths that are URLs, Beam's flags for file systems apply too: --s3_endpoint_url URL, ..."
    )
    parser.set_defaults(work_dir=None)  # this lets Beam's flags through


def run(args: argparse.Namespace) -> int:
    extension = os.path.splitext(args.output)[1].lower()
    if extension not in (".onnx", ".csv"):
        raise UsageError(f"--output is {args.output}, and must end in .onnx or .csv")
    stores = _stores(args)
    from flinkml_opt.model.model import Model

    output = storage.absolute(args.output)
    storage.refuse_to_replace(output, [args.model])
    with storage.using(stores):
        storage.check_writable(output)
        if extension == ".onnx":
            flags.refuse(args, "verbatim", "on ONNX")
            from flinkml_opt.model.export.onnx import write_onnx

            write_onnx(model := Model.load(args.model), output)
            escaped = 0
        else:
            from flinkml_opt.model.export.spreadsheet import write_coefficients

            escaped = write_coefficients(
                model := Model.load(args.model), output, verbatim=bool(args.verbatim)
            )
    log_escapes(escaped)
    if args.json:
        console.print_json(
            {"output": args.output, "features": model.encoding.width, "escaped_cells": escaped}
        )
    elif not args.quiet:
        console.print_text(f"Features: {model.encoding.width:,}. The export is in {args.output}.")
    return 0


def _stores(args: argparse.Namespace) -> storage.Settings:
    for name in (word.partition("=")[0] for word in args.beam_flags):
        if name in ("--runner", "--parallelism"):
            raise UsageError(f"{name} has no effect: export runs no job")
    running = flags.run_options(args)
    if args.beam_flags and not (storage.is_url(args.model) or storage.is_url(args.output)):
        raise UsageError(f"{args.beam_flags[0].partition('=')[0]} has no effect on local files")
    return running.stores or storage.Settings.from_options(running.options)

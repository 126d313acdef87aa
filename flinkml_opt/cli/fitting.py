"""What `sgd` and `train` share: their data and result flags, the run, and its summary."""

import argparse
import logging
from typing import TYPE_CHECKING, Any

from flinkml_opt.cli import console, data_flags, flags
from flinkml_opt.errors import UsageError

if TYPE_CHECKING:
    from flinkml_opt.optimizers.base import Optimizer
    from flinkml_opt.run.outcome import Fit

_EXAMPLE_ROWS, _EXAMPLE_FEATURES = 1000, 5
_log = logging.getLogger(__name__)


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    add = flags.add_result_flags(parser).add_argument
    add("--output", metavar="PATH", help="the model file, replaced only by a whole new one")
    add("--report", metavar="PAGE.html", help="also write a page about the fit")
    add = flags.add_running_flags(parser).add_argument
    add("--stages_per_job", type=int, metavar="N", help="passes in each job (default: from measured costs)")
    add("--resume", action="store_true", default=None, help="trust a checkpoint made with your own class")


def is_example(args: argparse.Namespace) -> bool:
    if args.output and not args.input:
        raise UsageError("--output needs an --input to train on")
    return not args.input


def fit_and_report(optimizer: "Optimizer", args: argparse.Namespace, options: Any) -> int:
    running = flags.given(args, "output", "report", "work_dir", "stages_per_job", "resume")
    with console.showing_progress() as on_progress:
        running.update(options=options, on_progress=on_progress)
        if is_example(args):
            fit = _fit_example(optimizer, args, running)
        else:
            running.update(flags.given(args, "initial_model", "validation"))
            fit = optimizer.fit(args.input, data_flags.data_options(args), **running)
    for message in fit.messages:
        _log.info("%s", message)
    for warning in fit.warnings:
        _log.warning("%s", warning)
    if args.json:
        console.print_json({**fit.summary, **flags.given(args, "output", "report")})
    elif not args.quiet:
        console.print_text(_describe(fit.summary, args.output))
    return 0


def _fit_example(optimizer: "Optimizer", args: argparse.Namespace, running: dict[str, Any]) -> "Fit":
    import numpy as np

    from flinkml_opt.data.vectors import chunks_of_arrays
    from flinkml_opt.dataflow.fitting import fit_on_beam
    from flinkml_opt.dataflow.staging import MemoryFeed

    for name in data_flags.FILE_FLAGS.split():
        flags.refuse(args, name, "without --input")
    method = optimizer.method()
    _log.info("No --input was given, so this trains on a generated example of %d rows.", _EXAMPLE_ROWS)
    random = np.random.default_rng(0)
    features = random.normal(size=(_EXAMPLE_ROWS, _EXAMPLE_FEATURES))
    signal = features @ np.linspace(-1.0, 1.0, _EXAMPLE_FEATURES) + random.logistic(size=_EXAMPLE_ROWS) / 2
    labels = np.exp(signal / 4) if method.task == "regression" else np.sign(signal)
    feed = MemoryFeed(chunks_of_arrays(features, labels), data_flags.data_options(args))
    return fit_on_beam(method, feed, None, **running)


def _describe(summary: dict[str, Any], output: str | None) -> str:
    ending = "Converged" if summary["status"] == "converged" else "Stopped at the limit"
    return (
        f"{ending} after iteration {summary['iterations']}, with objective {summary['objective']:.13g}.\n"
        f"Rows: {summary['rows']:,}. Features: {summary['features']:,}. Passes: {summary['passes']}. "
        f"Jobs on {summary['engine']}: {summary['jobs']}.\n"
        + (f"The model is in {output}." if output else "The model was not saved: --output names its file.")
    )

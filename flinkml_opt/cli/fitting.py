"""What `sgd` and `train` share: their data and result flags, the run, and its summary."""

import argparse
import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flinkml_opt.cli import console, data_flags, flags
from flinkml_opt.errors import UsageError
from flinkml_opt.run.options import RunOptions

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


def fit_and_report(optimizer: "Optimizer", args: argparse.Namespace, running: RunOptions) -> int:
    with console.showing_progress() as on_progress:
        running = replace(running, on_progress=on_progress, **flags.given(args, "output", "report"))
        if is_example(args):
            fit = _fit_example(optimizer, args, running)
        else:
            inputs = flags.given(args, "initial_model", "validation")
            fit = optimizer.fit(args.input, data_flags.data_options(args), **inputs, **vars(running))
    for table in fit.summary.get("tables", ()):
        _log.info(
            "Read version %s of the %s table %s.", table["version"], table["format"].title(), table["path"]
        )
    for message in fit.messages:
        _log.info("%s", message)
    if args.json:
        console.print_json({**fit.summary, **flags.given(args, "output", "report")})
    elif not args.quiet:
        console.print_text(_describe(fit.summary, args.output))
    return 0


def _fit_example(optimizer: "Optimizer", args: argparse.Namespace, running: RunOptions) -> "Fit":
    import numpy as np

    from flinkml_opt.data.vectors import chunks_of_arrays
    from flinkml_opt.run.feeds import MemoryFeed
    from flinkml_opt.run.fitting import fit_feed
    from flinkml_opt.runners import open_executor

    for name in data_flags.FILE_FLAGS.split():
        flags.refuse(args, name, "without --input")
    method = optimizer.method()
    _log.info("No --input was given, so this trains on a generated example of %d rows.", _EXAMPLE_ROWS)
    random = np.random.default_rng(0)
    features = random.normal(size=(_EXAMPLE_ROWS, _EXAMPLE_FEATURES))
    signal = features @ np.linspace(-1.0, 1.0, _EXAMPLE_FEATURES) + random.logistic(size=_EXAMPLE_ROWS) / 2
    labels = np.exp(signal / 4) if method.task == "regression" else np.sign(signal)
    feed = MemoryFeed(chunks_of_arrays(features, labels), data_flags.data_options(args))
    with open_executor(running) as executor:
        return fit_feed(method, feed, executor, running)


def _describe(summary: dict[str, Any], output: str | None) -> str:
    ending = "Converged" if summary["status"] == "converged" else "Stopped at the limit"
    where = f"Jobs on {summary['engine']}: {summary['jobs']}."
    if summary["engine"] == "local":
        where = f"Threads of the local runner: {summary['parallelism']}."
    return (
        f"{ending} after iteration {summary['iterations']}, with objective {summary['objective']:.13g}.\n"
        f"Rows: {summary['rows']:,}. Features: {summary['features']:,}. Passes: {summary['passes']}. "
        f"{where}\n"
        + (f"The model is in {output}." if output else "The model was not saved: --output names its file.")
    )

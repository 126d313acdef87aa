"""The entry point of every command: it parses the flags, and turns errors and signals into exit statuses."""

import argparse
import atexit
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NoReturn

from flinkml_opt import __version__
from flinkml_opt.cli import console
from flinkml_opt.cli.flags import Parser, parse
from flinkml_opt.cli.process import tune_process
from flinkml_opt.errors import FlinkMLError, keeping_flags

COMMANDS = {
    "train": "fit a linear model to its optimum, with nothing to tune",
    "sgd": "fit a linear model by FlinkML's gradient descent",
    "predict": "write a model's predictions for some rows",
    "evaluate": "score a model on labelled rows",
    "export": "write a model as ONNX, or as a table of coefficients",
    "job-server": "build the Flink job server ahead of time",
}

_log = logging.getLogger(__name__)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds like Ctrl-C: the job is cancelled and the checkpoint kept."""


def main(command: str | None = None) -> NoReturn:
    """Run `command`, or the one that the first argument names, as the whole of this process."""
    status = 1
    # Registered first, so it runs last. Freeing every module one by one would take longer than a small fit.
    atexit.register(lambda: _leave(status))
    tune_process()
    signal.signal(signal.SIGTERM, _terminate)
    try:
        status = run([command, *sys.argv[1:]] if command else sys.argv[1:])
    except SystemExit as stop:
        status = int(stop.code or 0)
    sys.exit(status)


def run(argv: Sequence[str]) -> int:
    with console.logging_to_stderr(), keeping_flags():
        try:
            command = _command(argv[:1])
            module = importlib.import_module(f"flinkml_opt.cli.{command.replace('-', '_')}")
            parser = Parser(prog=f"flinkml-opt {command}", description=module.__doc__)
            module.add_arguments(parser)
            args = parse(parser, argv[1:])
            console.set_quiet(getattr(args, "quiet", False))
            return int(module.run(args))
        except FlinkMLError as error:
            _log.error("%s", error)
            return error.exit_status
        except MemoryError:
            _log.error("out of memory. Lower --parallelism, or give the process more")
            return 1
        except KeyboardInterrupt as stop:
            _log.error("stopped by %s", "SIGTERM" if isinstance(stop, Terminated) else "Ctrl-C")
            return 1


def _command(words: Sequence[str]) -> str:
    parser = Parser(
        prog="flinkml-opt",
        description="Linear models on Apache Beam and Flink.",
        epilog="commands:\n" + "\n".join(f"  {name:<12}{job}" for name, job in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="COMMAND --help lists its flags")
    return str(parser.parse_args(words).command)


def _terminate(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one must not cut the clean-up short
    raise Terminated


def _leave(status: int) -> NoReturn:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError:
        status = status or 1
    os._exit(status)

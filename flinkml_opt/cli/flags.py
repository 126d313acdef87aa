"""Flags that commands share. Nothing heavy is imported here, so that `--help` is quick."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

from flinkml_opt.dataflow.engines.spelling import unknown_flag
from flinkml_opt.errors import UsageError
from flinkml_opt.run.options import MOST_WORKERS_IN_A_PROCESS, RunOptions

_OF_DIRECT_RUNNER = ("--direct_", "--no_direct_")


class Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # An abbreviation would let a slip, or one of Beam's flags, pass for another flag.
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help")


def parse(parser: Parser, argv: Sequence[str]) -> argparse.Namespace:
    """What the command does not know is Beam's, and stays in `args.beam_flags` for `run_options`."""
    args, args_left = parser.parse_known_args(_with_numbers_attached(argv))
    args.beam_flags, args.known_flags = args_left, [flag[2:] for flag in parser._option_string_actions]
    if args_left and not hasattr(args, "work_dir"):
        raise unknown_flag(args_left[0], args.known_flags)
    return args


def _with_numbers_attached(argv: Sequence[str]) -> list[str]:
    # argparse takes -1e-3 for a flag, unless it is joined to its own.
    words: list[str] = []
    for word in argv:
        negative = word[:1] == "-" and word[1:].removeprefix(".")[:1].isdigit()
        if negative and words and words[-1].startswith("--") and "=" not in words[-1]:
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def add_result_flags(parser: argparse.ArgumentParser) -> Any:
    """`--json` and `--quiet`. Returns their group."""
    group = parser.add_argument_group("results")
    group.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    group.add_argument("--quiet", action="store_true", help="print only warnings and errors on stderr")
    return group


def add_running_flags(parser: argparse.ArgumentParser) -> Any:
    """`--work_dir`, and leave to pass Beam's flags. Returns their group."""
    group = parser.add_argument_group(
        "running",
        "--runner is local (threads, without Beam), DirectRunner, FlinkRunner or another of Beam's. The "
        "default is DirectRunner for sgd, and else local. All of Beam's flags apply too: --parallelism N, "
        "--flink_master HOST:PORT, --environment_type EXTERNAL, --s3_endpoint_url URL, ...",
    )
    group.add_argument(
        "--work_dir", metavar="DIR", help="for staged data and checkpoints (default: a temporary folder)"
    )
    return group


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of these flags that were given. The library keeps the defaults."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def refuse(args: argparse.Namespace, name: str, reason: str) -> None:
    if given(args, name):
        raise UsageError(f"--{name} has no effect {reason}")


def run_options(args: argparse.Namespace, default_runner: str = "local") -> RunOptions:
    """Beam is imported only for a runner of its own, or for a flag that only it can check."""
    from flinkml_opt.storage import Settings

    parser = Parser(add_help=False, prog="flinkml-opt")
    parser.add_argument("--runner")
    parser.add_argument("--parallelism", type=int, default=-1)
    stores, others = Settings.from_flags(args.beam_flags)
    chosen, others = parser.parse_known_args(others)
    running = RunOptions(
        parallelism=None if chosen.parallelism == -1 else chosen.parallelism,
        stores=stores,
        **given(args, "work_dir", "stages_per_job", "resume"),
    )
    wants_direct = running.stages_per_job or any(flag.startswith(_OF_DIRECT_RUNNER) for flag in others)
    runner = chosen.runner or ("DirectRunner" if wants_direct else default_runner)
    if runner.lower() == "local" and not (others or wants_direct):
        return running
    if "flink" in runner.lower() and chosen.parallelism <= MOST_WORKERS_IN_A_PROCESS:
        from flinkml_opt.dataflow.engines.flink.server import prestart

        prestart(args.beam_flags)
    from apache_beam.options.pipeline_options import PipelineOptions

    from flinkml_opt.dataflow.engines.selection import check_options

    options = PipelineOptions([*args.beam_flags, f"--runner={runner}"])
    check_options(options, args.known_flags)
    return dataclasses.replace(running, options=options, stores=None)

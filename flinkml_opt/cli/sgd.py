"""Fit a linear model by FlinkML's gradient descent. With no --input, it fits a generated example."""

import argparse
from typing import Any

from flinkml_opt.cli import data_flags, fitting
from flinkml_opt.cli.flags import given, refuse, run_options
from flinkml_opt.cli.objective_flags import LOSS_NAMES, add_objective_flags, objective_parameters
from flinkml_opt.errors import UsageError

_METHODS = ("default", "constant", "bottou", "inv-scaling", "xu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data_flags.add_training_flags(parser)
    add_objective_flags(parser, loss="required", penalty="none", constant="0.1")
    add = parser.add_argument_group("gradient descent").add_argument
    add("--iterations", type=int, metavar="N", help="the most that run (default: 10)")
    add("--learning_rate", type=float, metavar="ETA", help="default: 0.1")
    add(
        "--learning_rate_method", choices=_METHODS, default="default", help="default is ETA / sqrt(iteration)"
    )
    add("--decay", type=float, metavar="TAU", help="for inv-scaling and xu")
    add("--optimal_init", type=float, metavar="T0", help="for bottou")
    add(
        "--convergence_threshold",
        type=float,
        metavar="X",
        help="stop at this relative change of the objective",
    )
    add("--batch_fraction", type=float, metavar="F", help="the share of the rows in each step (default: 1)")
    add("--seed", type=int, metavar="N", help="for the mini-batches (default: 0)")
    fitting.add_output_flags(parser)


def run(args: argparse.Namespace) -> int:
    running = run_options(args, default_runner="DirectRunner")
    if args.loss is None:
        if not fitting.is_example(args):
            raise UsageError(f"--loss is needed: {LOSS_NAMES}, or package.module:Class")
        args.loss = "logistic"
    if args.penalty in (None, "none") and args.learning_rate_method not in ("bottou", "xu"):
        refuse(args, "regularization_constant", "with no --penalty")
    if args.batch_fraction in (None, 1.0):
        refuse(args, "seed", "without a --batch_fraction below 1")
    from flinkml_opt.optimizers.gradient_descent import GradientDescent

    optimizer = GradientDescent(
        learning_rate_method=_schedule(args),
        **objective_parameters(args),
        **given(args, "iterations", "learning_rate", "convergence_threshold", "batch_fraction"),
    )
    return fitting.fit_and_report(optimizer, args, running)


def _schedule(args: argparse.Namespace) -> Any:
    from flinkml_opt.solvers.sgd import schedules

    name = args.learning_rate_method
    kind, needed = {
        "default": (schedules.Default, None),
        "constant": (schedules.Constant, None),
        "bottou": (schedules.Bottou, "optimal_init"),
        "inv-scaling": (schedules.InvScaling, "decay"),
        "xu": (schedules.Xu, "decay"),
    }[name]
    for flag in ("decay", "optimal_init", *(["learning_rate"] if name == "bottou" else [])):
        if flag != needed:
            refuse(args, flag, f"with --learning_rate_method {name}")
    if needed and not given(args, needed):
        raise UsageError(f"--learning_rate_method {name} needs --{needed}")
    return kind(**given(args, "decay", "optimal_init"))

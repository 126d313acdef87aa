"""Fit a linear model to its optimum, with nothing to tune. With no --input, it fits a generated example."""

import argparse

from flinkml_opt.cli import data_flags, fitting
from flinkml_opt.cli.flags import refuse, run_options
from flinkml_opt.cli.objective_flags import add_objective_flags, objective_parameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data_flags.add_training_flags(parser)
    add_objective_flags(parser, loss="default: from the labels", penalty="l2", constant="1 / rows")
    add = parser.add_argument_group("solver").add_argument
    add(
        "--tolerance",
        type=float,
        metavar="X",
        help="relative gap to the optimum (default: 1e-6; hinge: 1e-4)",
    )
    add("--max_passes", type=int, metavar="N", help="fail with status 3 past this many (default: 1000)")
    add("--cv", type=int, metavar="K", help="choose lambda by K-fold cross-validation")
    add("--validation", action="append", metavar="PATH", help="choose lambda on these rows; may repeat")
    add("--seed", type=int, metavar="N", help="for the folds (default: 0)")
    fitting.add_output_flags(parser)


def run(args: argparse.Namespace) -> int:
    options = run_options(args)
    if args.penalty == "none":
        refuse(args, "regularization_constant", "with --penalty none")
    if args.cv is None:
        refuse(args, "seed", "without --cv")
    from flinkml_opt.optimizers.trainer import Trainer
    from flinkml_opt.solvers.newton.parameters import parameters_of

    trainer = Trainer(**objective_parameters(args) | parameters_of(args), cv=args.cv)
    return fitting.fit_and_report(trainer, args, options)

"""What finished fits come to: a solution with its story, or the reason why there is none."""

import math
from typing import TYPE_CHECKING, Any

from flinkml_opt.errors import NotConvergedError
from flinkml_opt.objective.loss_functions import GenericLossFunction
from flinkml_opt.objective.named_losses import loss_name
from flinkml_opt.objective.penalties import NormPenalty
from flinkml_opt.solvers.base import Solution
from flinkml_opt.solvers.newton.fit import Fit
from flinkml_opt.solvers.newton.lambda_path import LambdaPath
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.refresh import Refresh

if TYPE_CHECKING:
    from flinkml_opt.solvers.newton.training import Training

_ROUNDING = 1e-15


def objective_history(fits: list[Fit]) -> list[float]:
    """The sum over the classes of one-against-rest, where a fit that has ended keeps its last value."""
    histories = [fit.objectives for fit in fits if fit.objectives]
    steps = max(map(len, histories), default=0)
    return [sum(history[min(step, len(history) - 1)] for history in histories) for step in range(steps)]


def refuse_unfinished(problem: Problem, fits: list[Fit], passes: int) -> None:
    if all(fit.converged for fit in fits):
        return
    if any(fit.outcome == "separable" for fit in fits):
        raise NotConvergedError(
            "the classes are separable, so with no penalty the weights grow without bound and there is no "
            "optimum: use a penalty, such as the default L2"
        )
    if any(fit.outcome and not fit.objectives for fit in fits):
        raise NotConvergedError(
            "the objective or its gradient is not finite at the start: the loss cannot take these labels, or "
            "some values are too large to square"
        )
    reached = _gap_reached([fit for fit in fits if not fit.converged])
    shortfall = f"{reached}, and the tolerance is {problem.tolerance:g}"
    doubt = "" if problem.is_built_in else ". Is the loss convex, and its derivative right?"
    if any(fit.outcome is None for fit in fits):
        advice = "raise max_passes, the tolerance or lambda"
        raise NotConvergedError(f"not converged after {passes} passes: {shortfall}; {advice}{doubt}")
    raise NotConvergedError(f"no step lowers the objective after {passes} passes: {shortfall}{doubt}")


def solution_of(
    training: "Training", refresh: Refresh, fits: list[Fit], passes: int, path: LambdaPath | None
) -> Solution:
    problem, history = refresh.costs.problem, objective_history(fits)
    loosest = max(fits, key=lambda fit: fit.gap)
    penalty = _penalty_name(problem.norm)
    constant = fits[0].constant if penalty != "none" else 0.0
    details: dict[str, Any] = {
        "solver": _solver_name(refresh, constant),
        "loss": loss_name(problem.loss),
        "penalty": penalty,
        "regularization_constant": constant,
        "tolerance": problem.tolerance,
        "gap": max(loosest.gap, _ROUNDING),
        "certificate": loosest.outcome,
    }
    strength = "no penalty" if penalty == "none" else f"{penalty} penalty, lambda {constant:.4g}"
    messages = [
        f"Solver: {details['solver']}, for the {details['loss']} loss with {strength}.",
        f"The relative gap to the optimum is below {details['gap']:.2g} ({loosest.outcome}).",
    ]
    if not constant and problem.summary.classes and math.isclose(history[-1], 0, abs_tol=problem.negligible):
        messages.append(
            "The classes are separable, so many weights fit as well as these. A penalty picks one."
        )
    elif not constant and problem.loss.link != "identity" and loosest.outcome == "no further descent":
        messages.append(
            "Some rows are separable from the rest, so with no penalty their weights have no bound."
        )
    if path:
        details["lambda_path"] = path.to_json(f"mean {details['loss']} loss", folded=bool(training.cv))
        judge = f"{training.cv}-fold cross-validation" if training.cv else "The validation data"
        edge = ", the weakest tried" if constant == path.lambdas[-1] else ""
        messages.append(f"{judge} chose lambda {constant:.4g}{edge}, of {len(path.scores)} values.")
    weights = problem.weights_of([fit.probe.point for fit in fits])
    return Solution(
        weights,
        "converged",
        len(history) - 1,
        passes,
        history,
        details,
        messages,
        loss_function=GenericLossFunction(problem.loss),
    )


def _gap_reached(fits: list[Fit]) -> str:
    gap = max(fit.gap for fit in fits)
    if gap < 1:
        return f"the relative gap to the optimum is only known to be below {gap:.2g}"
    guesses = [fit.decrements[-1] / 2 / abs(fit.objectives[-1] or 1.0) for fit in fits if fit.decrements]
    guess = f" (the last step suggests {max(guesses):.2g})" if guesses else ""
    return f"the relative gap to the optimum has no bound yet{guess}"


def _penalty_name(norm: NormPenalty) -> str:
    l1, l2 = norm.shares
    return "elastic-net" if l1 and l2 else "l1" if l1 else "l2" if l2 else "none"


def _solver_name(refresh: Refresh, constant: float) -> str:
    problem = refresh.costs.problem
    if problem.norm.shares[0] and constant:
        name = "proximal Newton" if refresh.is_newton else "working-set Newton and orthant-wise L-BFGS"
    elif refresh.is_newton:
        name = "least squares" if problem.is_quadratic else "Newton"
    else:
        name = "preconditioned L-BFGS"
    name = f"smoothed {name}" if problem.kink else name
    if problem.summary.classes > 2:
        name += ", multinomial" if problem.outputs > 1 else ", one against the rest"
    return name

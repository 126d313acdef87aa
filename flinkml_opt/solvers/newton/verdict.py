"""What finished descents come to: a solution with its story, or the reason why there is none."""

import math
from typing import Any

from flinkml_opt.errors import NotConvergedError
from flinkml_opt.objective.loss_functions import GenericLossFunction
from flinkml_opt.objective.named_losses import loss_name
from flinkml_opt.objective.penalties import NormPenalty
from flinkml_opt.solvers.base import Solution
from flinkml_opt.solvers.newton.folds import Folds
from flinkml_opt.solvers.newton.lambda_path import path_as_json
from flinkml_opt.solvers.newton.policy import HessianPolicy
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.state import Descent, State

# No gap is known more closely than this.
_ROUNDING = 1e-15


def objective_history(descents: list[Descent]) -> list[float]:
    """The sum over the classes of one-against-rest, where a descent that has ended keeps its last value."""
    histories = [descent.objectives for descent in descents if descent.objectives]
    steps = max(map(len, histories), default=0)
    return [sum(history[min(step, len(history) - 1)] for history in histories) for step in range(steps)]


def refuse_unfinished(problem: Problem, state: State) -> None:
    if not (unfinished := [descent for descent in state.descents if not descent.converged]):
        return
    if any(descent.outcome == "separable" for descent in unfinished):
        raise NotConvergedError(
            "the classes are separable, so with no penalty the weights grow without bound and there is no "
            "optimum: use a penalty, such as the default L2"
        )
    if any(descent.outcome and not descent.objectives for descent in unfinished):
        raise NotConvergedError(
            "the objective or its gradient is not finite at the start: the loss cannot take these labels, or "
            "some values are too large to square"
        )
    shortfall = (
        f"after {state.passes} passes: {_gap_reached(unfinished)}, and the tolerance is {problem.tolerance:g}"
    )
    doubt = ". Is the loss convex, and its derivative right?" if problem.traits.kink is None else ""
    if any(descent.outcome is None for descent in unfinished):
        advice = "raise --max_passes, --tolerance or --regularization_constant"
        raise NotConvergedError(f"not converged {shortfall}; {advice}{doubt}")
    raise NotConvergedError(f"no step lowers the objective {shortfall}{doubt}")


def solution_of(policy: HessianPolicy, state: State, folds: Folds | None) -> Solution:
    problem, descents, history = policy.costs.problem, state.descents, objective_history(state.descents)
    loosest = max(descents, key=lambda descent: descent.gap)
    penalty = _penalty_name(problem.norm)
    constant = descents[0].constant if penalty != "none" else 0.0
    details: dict[str, Any] = {
        "solver": _solver_name(policy, any(descent.insists for descent in descents)),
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
    if problem.residual_spread:
        messages.append(
            f"The residuals' robust spread is {problem.residual_spread:.4g}, so the loss is {problem.loss}."
        )
    if 0 < constant == state.default_constant != 1 / problem.summary.total_weight:
        messages.append("The row weights are too small to count rows, so lambda is 1 / the number of rows.")
    if state.warm and any(descent.dropped_start for descent in descents):
        messages.append(
            "The initial weights did worse than none on this input, so the fit started without them."
        )
    if not constant and problem.summary.classes and math.isclose(history[-1], 0, abs_tol=problem.negligible):
        messages.append(
            "The classes are separable, so many weights fit as well as these. A penalty picks one."
        )
    elif not constant and problem.loss.link != "identity" and any(d.has_flat_rows for d in descents):
        messages.append(
            "Some rows are separable from the rest, so with no penalty their weights have no bound."
        )
    if state.path and folds:
        details["lambda_path"] = path_as_json(state.path, f"mean {details['loss']} loss", folds.count > 1)
        judge = f"{folds.count}-fold cross-validation" if folds.count > 1 else "The validation data"
        edge = ", the weakest tried" if constant == state.path.lambdas[-1] else ""
        messages.append(f"{judge} chose lambda {constant:.4g}{edge}, of {len(state.path.scores)} values.")
    weights = problem.weights_of([descent.trial.point for descent in descents])
    loss = GenericLossFunction(problem.loss)
    return Solution(
        weights, "converged", len(history) - 1, state.passes, history, details, messages, loss_function=loss
    )


def _gap_reached(descents: list[Descent]) -> str:
    gap = max(descent.gap for descent in descents)
    if gap < 1:
        return f"the relative gap to the optimum is only known to be below {gap:.2g}"
    guesses = [d.decrements[-1] / 2 / abs(d.objectives[-1] or 1.0) for d in descents if d.decrements]
    guess = f" (the last step suggests {max(guesses):.2g})" if guesses else ""
    return f"the relative gap to the optimum has no bound yet{guess}"


def _penalty_name(norm: NormPenalty) -> str:
    l1, l2 = norm.shares
    return "elastic-net" if l1 and l2 else "l1" if l1 else "l2" if l2 else "none"


def _solver_name(policy: HessianPolicy, insisted: bool) -> str:
    problem = policy.costs.problem
    if problem.norm.shares[0]:
        name = "proximal Newton" if policy.is_newton else "working-set Newton and orthant-wise L-BFGS"
    elif policy.is_newton:
        name = "least squares" if problem.traits.quadratic else "Newton"
    else:
        name = "preconditioned L-BFGS, then Newton" if insisted else "preconditioned L-BFGS"
    name = f"smoothed {name}" if problem.kink else name
    if problem.summary.classes > 2:
        name += ", multinomial" if problem.outputs > 1 else ", one against the rest"
    return name

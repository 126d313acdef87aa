"""What a finished fit comes to: the terms that it keeps, their weights, and its story."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from flinkml_opt.errors import NotConvergedError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import GenericLossFunction
from flinkml_opt.objective.losses import PartialLossFunction
from flinkml_opt.objective.named_losses import loss_name
from flinkml_opt.objective.vectors import Floats, WeightVector
from flinkml_opt.solvers.additive.designs import Numbers, Rows, Span
from flinkml_opt.solvers.additive.effects import row_weights, split
from flinkml_opt.solvers.additive.layout import Factor, KeptTerm
from flinkml_opt.solvers.additive.passes import Slopes
from flinkml_opt.solvers.additive.sample_point import variance_of
from flinkml_opt.solvers.additive.state import State
from flinkml_opt.solvers.additive.steps import Stepper
from flinkml_opt.solvers.base import Solution

# A term's factors, weights, part of the sample's scores, degrees of freedom, and its weights' variance.
_Share = tuple[tuple[Factor, ...], Floats, Floats, float, float]
_SHIFT_STEPS = 8


def solution_of(stepper: Stepper, state: State) -> Solution:
    problem = stepper.problem
    if state.outcome != "converged":
        _refuse(state, problem.tolerance)
    assert state.sample is not None
    query, shares = stepper.query(state), row_weights(state.sample.block())
    found: dict[tuple[Factor, ...], list[Any]] = {}
    for factors, *parts in _shares(stepper, state):  # a pair may be a smooth effect and a local one
        found[factors] = [a + b for a, b in zip(found.get(factors, [0.0] * 4), parts, strict=True)]
    # A model needs a feature, though its weight be 0.
    named = [number for number, term in enumerate(stepper.terms) if not term.is_optional]
    for number in named or [0] * (not found):
        nothing = (
            np.zeros((stepper.outputs, stepper.terms[number].width)),
            np.zeros((1, len(shares))),
            0.0,
            0.0,
        )
        found.setdefault((Factor(number),), list(nothing))
    loss = query.loss(GenericLossFunction(problem.loss))
    intercepts = query.intercepts.copy()
    for number in (n for n, term in enumerate(stepper.terms) if term.is_days and (Factor(n),) in found):
        others = (parts[1] for factors, parts in found.items() if Factor(number) not in factors)
        shift = _best_shift(loss, sum(others, query.intercepts[:, None]), state.sample.block())
        intercepts += shift
        found[(Factor(number),)][0] -= shift[:, None]
    kept, tables = [], []
    for factors in sorted(found, key=lambda factors: (len(factors), [factor.term for factor in factors])):
        weights, scores, freedom, variance = found[factors]
        importance = math.sqrt(variance_of(scores, shares / shares.sum()) / stepper.outputs)
        penalty = 1.0 / (variance * problem.summary.total_weight) if variance else None
        kept.append(KeptTerm(factors, importance, freedom, penalty))
        tables.append(weights)
    weights = np.hstack(tables)
    for source, slopes in zip(query.sources, query.weights, strict=True):
        if isinstance(source, Numbers) and slopes is not None:
            intercepts -= slopes @ source.centre
    details = {
        "solver": "additive Newton",
        "loss": loss_name(loss),
        "penalty": "learnt",
        "regularization_constant": None,
        "tolerance": problem.tolerance,
        "gap": max(state.gap, 1e-15),
        "certificate": "duality gap",
    }
    messages = [
        f"Solver: additive Newton, for the {details['loss']} loss with a learnt penalty for each term.",
        f"For those penalties, the relative gap to the optimum is below {details['gap']:.2g} (duality gap).",
    ]
    if state.residual_spread:
        messages.append(
            f"The residuals' robust spread is {state.residual_spread:.4g}, so the loss is {loss}."
        )
    return Solution(
        WeightVector(weights, intercepts) if stepper.outputs > 1 else WeightVector(weights[0], intercepts[0]),
        "converged",
        len(state.objectives) - 1,
        state.passes,
        state.objectives,
        details,
        messages,
        loss_function=GenericLossFunction(loss),
        terms=kept,
    )


def _shares(stepper: Stepper, state: State) -> Iterator[_Share]:
    assert state.sample is not None and state.spreads is not None
    rows, spreads = Rows(state.sample.block()), split(state.spreads, state.effects, stepper.outputs)[1:]
    for effect, weights, spread in zip(state.effects, stepper.query(state).weights, spreads, strict=True):
        source, prior = effect.source, effect.prior
        if weights is None or effect.freedom is None:
            continue
        if isinstance(source, Numbers):
            for at in np.flatnonzero(spread[0, 0]):
                one = Numbers(source.terms[at : at + 1], source.columns[[at]], source.centre[[at]])
                scores, variance = one.on(rows).times(weights[:, [at]]), spread[0, 0, at] ** 2
                yield (Factor(one.terms[0]),), weights[:, [at]], scores, float(effect.freedom[at]), variance
            continue
        factors = (Factor(source.term),) if isinstance(source, Span) else source.factors
        squares = np.square(prior.basis).mean(axis=0) if prior.bases else np.ones(1)
        variance = float(squares @ np.square(spread[0, 0]))
        yield factors, weights, source.on(rows).times(weights), float(effect.freedom.sum()), variance


def _best_shift(loss: PartialLossFunction, scores: Floats, sample: Block) -> Floats:
    """What a day that training never saw adds. Under a curved link that is not the average day's weight.

    It goes into the intercept and out of each day's weight, so no score of a training row changes.
    """
    shift = np.zeros(len(scores))
    for _ in range(0 if loss.link == "identity" else _SHIFT_STEPS):
        slopes = Slopes.of(loss, scores + shift[:, None] + np.zeros(sample.rows), sample)
        step = slopes.gradient.sum(axis=1) / np.maximum(slopes.curvature.sum(axis=1), 1e-300)
        shift -= np.clip(step, -1.0, 1.0) / min(len(scores), 2)
    return shift


def _refuse(state: State, tolerance: float) -> None:
    if state.outcome and not state.objectives:
        raise NotConvergedError(
            "the objective or its gradient is not finite at the start: the loss cannot take these labels, or "
            "some values are too large to square"
        )
    reached = "the penalties are still being learnt"
    if state.spreads is not None:
        known = f"is only known to be below {state.gap:.2g}" if state.gap < 1 else "has no bound yet"
        reached = f"the relative gap to the optimum {known}, and the tolerance is {tolerance:g}"
    if state.outcome:
        raise NotConvergedError(f"no step lowers the objective after {state.passes} passes: {reached}")
    raise NotConvergedError(f"not converged after {state.passes} passes: {reached}; raise --max_passes")

"""Fit one problem, and judge what the solver says of it."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy import sparse

from benchmarks.awkward.problems import PENALTIES, Problem
from benchmarks.awkward.reference import Objective
from flinkml_opt import (
    Block,
    ElasticNetRegularization,
    NoRegularization,
    NotConvergedError,
    Solution,
    Trainer,
    WeightVector,
)
from flinkml_opt.objective.named_losses import LOSSES
from flinkml_opt.objective.summary import DataSummary, LabelSummary
from flinkml_opt.objective.sums import add_block, merge_all
from flinkml_opt.solvers.base import iterate

# "unconfirmed" is a fit that is better than the reference's own, and that the reference cannot improve.
Verdict = Literal["right", "unconfirmed", "separable", "falsely converged", "exit 3", "exit 3 by default"]
FAULTS = ("falsely converged", "exit 3 by default")


@dataclass(frozen=True)
class Trial:
    verdict: Verdict
    passes: int | None
    note: str


def solve(problem: Problem) -> Solution:
    l1, l2 = PENALTIES[problem.penalty]
    trainer = Trainer(
        loss_function=LOSSES[problem.loss](),
        regularization_penalty=ElasticNetRegularization(l1) if l1 + l2 else NoRegularization(),
        regularization_constant=problem.constant,
        standardize="on" if problem.standardize else "off",
        fit_intercept=problem.fit_intercept,
    )
    method = replace(trainer.method(), pass_price=0.0) if problem.free_passes else trainer.method()
    X, y, weights = (
        sparse.csr_array(problem.X) if problem.sparse else problem.X,
        problem.y,
        problem.row_weights,
    )
    solver = method.solver(
        data_summary(problem.y, problem.row_weights, bool(problem.classes), problem.X.shape[1], X.size)
    )
    edges = np.linspace(0, len(y), 2 + problem.seed % 2).astype(int).tolist()
    blocks = [Block(X[a:b], y[a:b], None if weights is None else weights[a:b], a) for a, b in pairwise(edges)]
    start = None
    if problem.start is not None:
        point = problem.start if problem.classes > 2 else problem.start[:, 0]
        start = WeightVector(point[:-1].T, point[-1])

    def sum_over_rows(query):
        return merge_all(add_block(None, block, query, solver.loss_function) for block in blocks)

    state = solver.start(start)
    for state in iterate(solver, state, sum_over_rows):  # noqa: B007, B020
        pass
    return solver.solution(state)


def data_summary(
    y: np.ndarray, weights: np.ndarray | None, classify: bool, features: int, stored_values: int
) -> DataSummary:
    weights = np.ones(len(y)) if weights is None else weights
    if classify:
        labels = LabelSummary(np.bincount(np.unique(y, return_inverse=True)[1], weights))
    else:
        mean = np.average(y, weights=weights)
        low, high = np.quantile(y, [0.25, 0.75], weights=weights, method="inverted_cdf")
        spread = np.sqrt(np.average((y - mean) ** 2, weights=weights))
        labels = LabelSummary(None, y.min(), y.max(), mean, spread, (high - low) / 1.349)
    return DataSummary(len(y), weights.sum(), features, stored_values, labels, np.zeros(0, int))


@np.errstate(all="ignore")
def trial_of(problem: Problem) -> Trial:
    try:
        solution = solve(problem)
    except NotConvergedError as error:
        if problem.penalty == "none" and "separable" in str(error):
            return Trial("separable", None, str(error))
        by_default = problem.constant is None and problem.penalty != "none"
        return Trial("exit 3 by default" if by_default else "exit 3", None, str(error))
    threshold = getattr(solution.loss_function.partial_loss, "threshold", None)
    objective = Objective(problem, solution.details["regularization_constant"], threshold)
    fitted = solution.weight_vector
    point = objective.centred(np.vstack([np.atleast_2d(fitted.weights).T, np.atleast_1d(fitted.intercept)]))
    reached, optimum = objective.value(point), objective.minimum()
    # An optimum of 0 can only be reached to within rounding.
    allowed = solution.details["tolerance"] * min(reached, optimum) + 1e-15 * objective.value(0 * point)
    confirmed = optimum <= reached + allowed
    if not confirmed:
        optimum = objective.minimum(point)
    note = f"{solution.details['certificate']} at {reached:.10g}, and the reference has {optimum:.10g}"
    if not reached <= optimum + allowed:
        return Trial("falsely converged", solution.passes, note)
    return Trial("right" if confirmed else "unconfirmed", solution.passes, note)

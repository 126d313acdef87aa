"""The state of the solver, which is its checkpoint: a descent for each lambda, fold and class."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import retired, storable
from flinkml_opt.solvers.newton.columns import Columns
from flinkml_opt.solvers.newton.evaluation import EvaluationPoint
from flinkml_opt.solvers.newton.folds import Folds
from flinkml_opt.solvers.newton.line_search import Iterate, Search
from flinkml_opt.solvers.newton.preconditioner import Preconditioner

# What showed that a descent had converged or, for the last two, why it never will.
Outcome = Literal["duality gap", "Newton decrement", "exact fit", "no further descent", "separable", "stuck"]
# A step, and the change in the gradient across it.
Pair = tuple[Floats, Floats]

# The steps of a round of smoothing that a better preconditioner could hardly shorten.
_SHORT_ROUND = 7


@storable("descent")
@dataclass
class Descent:
    """One minimisation. A step changes a shallow copy, so it replaces fields and never writes into them."""

    constant: float
    # The point to try next or, once there is an outcome, the result.
    trial: EvaluationPoint
    outcome: Outcome | None = None
    objectives: tuple[float, ...] = ()
    held_out_loss: float = 0.0
    held_out_weight: float = 0.0
    # The best lower bound on the optimum, and the relative gap that it or a certificate leaves.
    lower_bound: float = -math.inf
    gap: float = math.inf
    passes: int = 0
    # Whether the start was worse than none, and whether the certificate had to leave rows out.
    dropped_start: bool = False
    has_flat_rows: bool = False

    # The accepted iterate. None at a fresh start, which is accepted whatever its value.
    accepted: Iterate | None = None
    # What L-BFGS remembers.
    history: tuple[Pair, ...] = ()
    # The decrease that each of the last steps expected, to first order.
    decrements: tuple[float, ...] = ()
    # Set while a step that was too long is being shortened.
    search: Search | None = None
    stalls: int = 0
    # A screened evaluation of the accepted iterate that comes before the trial, and the decrement that
    # must be reached for another.
    check: EvaluationPoint | None = None
    check_below: float = math.inf
    # Under smoothing: whether a step of this round was rejected, and the slack that the last round left.
    struggled: bool = False
    last_slack: float = math.inf
    finished_rounds: int = 0
    # Whether multipliers have misled, so that rounds only narrow the smoothing.
    forgetful: bool = False

    preconditioner: Preconditioner | None = None
    # The objective when the preconditioner was measured, and the steps since its dense part was.
    measured_at: float = math.inf
    age: int = 0
    # The share of the rows in the dense part, and the factor by which it has been raised.
    rate: float = 1.0
    effort: float = 1.0
    # Whether cheaper steps have failed, so that the Hessian is taken in every pass, or as a square root.
    insists: bool = False
    needs_root: bool = False

    @property
    def next_point(self) -> EvaluationPoint:
        return self.check or self.trial

    @property
    def has_short_rounds(self) -> bool:
        return len(self.objectives) < _SHORT_ROUND * (self.finished_rounds + 1)

    @property
    def converged(self) -> bool:
        return self.outcome not in (None, "separable", "stuck")


@storable("scored-path")
@dataclass(frozen=True)
class LambdaPath:
    lambdas: list[float]
    # The path does not end above this lambda, since a plateau may hide a better one.
    must_reach: float
    # For the lambdas done so far: the mean held-out loss, and its standard error across folds.
    scores: list[float]
    standard_errors: list[float]
    # The descents on all rows at the best of them.
    best: list[Descent]


@storable("newton-state")
@dataclass(frozen=True)
class State:
    passes: int
    descents: list[Descent]
    # These three are known after the first pass.
    columns: Columns | None = None
    folds: Folds | None = None
    default_constant: float = 0.0
    path: LambdaPath | None = None
    # At the start of a wave all its lambdas ask the same, so only the first one's descents do.
    in_unison: bool = False
    # Whether the next pass takes a sample to start from, and whether the user gave a start.
    sampling: bool = False
    warm: bool = False
    # For a loss that follows the residuals: their spread so far, and whether that is final.
    residual_spread: float | None = None
    settled: bool = False


def _descent_of_format_1(**stored: Any) -> Descent:
    """It keeps its weights and its result. What it knew of the curvature is measured again."""
    old = SimpleNamespace(**stored)
    point = (old.foothold or old.probe).point
    trial = EvaluationPoint(
        point, old.probe.fold, old.probe.target, old.probe.smoothing, old.probe.lift, True
    )
    return Descent(
        old.constant, trial, old.outcome, old.objectives, old.held_out_loss, old.held_out_weight, gap=old.gap
    )


def _path_of_format_1(best_fits: list[Descent], **stored: Any) -> LambdaPath:
    return LambdaPath(must_reach=math.inf, best=best_fits, **stored)


def _state_of_format_1(passes: int, fits: list[Descent], path: LambdaPath | None, **stored: Any) -> State:
    return State(passes, fits, path=path, settled=path is not None)


retired("shared-passes", _state_of_format_1)
retired("lambda-path", _path_of_format_1)
retired("fit", _descent_of_format_1)
for _tag in ("probe", "foothold", "search", "metric", "cholesky"):
    retired(_tag, SimpleNamespace)

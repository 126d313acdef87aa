"""The state of one fit: one lambda, one fold and, for one-against-rest, one class."""

import math
from dataclasses import dataclass
from typing import Literal

from flinkml_opt.serialization import storable
from flinkml_opt.solvers.newton.line_search import Foothold, Search
from flinkml_opt.solvers.newton.metric import Metric
from flinkml_opt.solvers.newton.probes import Probe
from flinkml_opt.solvers.newton.quasi_newton import Pair

# What showed that the fit had converged or, for the last two, why it never will.
Outcome = Literal["duality gap", "Newton decrement", "exact fit", "no further descent", "separable", "stuck"]

_SHORT_ROUND = 7


@storable("fit")
@dataclass
class Fit:
    """A step changes a shallow copy, so it replaces fields and never writes into them."""

    constant: float
    # The point to try next or, once there is an outcome, the result.
    probe: Probe
    outcome: Outcome | None = None
    objectives: tuple[float, ...] = ()
    held_out_loss: float = 0.0
    held_out_weight: float = 0.0
    # The best lower bound on the optimum, and the relative gap that it or an estimate leaves.
    floor: float = -math.inf
    gap: float = math.inf

    # The last point that was accepted. None at a fresh start, which is accepted whatever its value.
    foothold: Foothold | None = None
    pairs: tuple[Pair, ...] = ()
    # The decrease that each of the last steps expected, to first order.
    decrements: tuple[float, ...] = ()
    # Set while a step that was too long is being shortened.
    search: Search | None = None
    stalls: int = 0
    # Under smoothing: whether a step of this round was rejected, and the slack that the last round left.
    struggled: bool = False
    last_slack: float = math.inf
    finished_rounds: int = 0

    metric: Metric | None = None
    # The objective when the metric was measured, and the steps since its dense part was.
    measured_at: float = math.inf
    age: int = 0
    # The share of the rows in the dense part, and the factor by which it has been raised.
    rate: float = 1.0
    effort: float = 1.0

    @property
    def has_short_rounds(self) -> bool:
        """Whether the rounds of smoothing so far, with this one, have taken few steps each."""
        return len(self.objectives) < _SHORT_ROUND * (self.finished_rounds + 1)

    @property
    def converged(self) -> bool:
        return self.outcome not in (None, "separable", "stuck")

"""An additive fit between two passes."""

from dataclasses import dataclass, field

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.additive.designs import Source
from flinkml_opt.solvers.additive.effects import Effect
from flinkml_opt.solvers.additive.passes import Sample
from flinkml_opt.solvers.newton.line_search import Iterate, Search


@storable("additive-state")
@dataclass(frozen=True)
class State:
    """A fit first learns its effects and their priors. Then it fixes them, and descends to the optimum."""

    passes: int
    sample: Sample | None
    effects: list[Effect]
    # Where the next pass looks: the intercepts, and each effect's coefficients, in units of `spreads`.
    point: Floats
    # The last point that was accepted, and the search along a step from it that was too long.
    accepted: Iterate | None = None
    search: Search | None = None
    # The mean loss at each accepted point and, once the priors are fixed, the penalty.
    objectives: list[float] = field(default_factory=list)
    # The variance of the gradient over its curvature: for the squared loss, that of the residuals.
    noise: float = 1.0
    residual_spread: float | None = None

    # While learning: the searches for pairs so far, and the steps since the last.
    rounds: int = 0
    steps: int = 0
    # The pairs that have had a trial, each with the rank of its prior.
    tried: list[tuple[Source, int]] = field(default_factory=list)
    # A step changes the penalty, so its line search has this gradient in place of the penalty's.
    tilt: Floats | None = None

    # Once the priors are fixed: the units in which the penalty is half the sum of squares.
    spreads: Floats | None = None
    # L-BFGS's steps and their changes of gradient, which make up for what the sample misses.
    memory: list[tuple[Floats, Floats]] = field(default_factory=list)
    # The sums of `Design.curvature` at the last point where they were taken, and whether they still serve.
    curvatures: list[Floats] = field(default_factory=list)
    is_near: bool = False
    gap: float = float("inf")
    outcome: str | None = None

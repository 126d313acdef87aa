"""The shape that every solver has, so that one loop, one stage and one checkpoint serve them all.

A `Method` holds the user's settings and classes, and travels pickled in the job. States, queries and
sums hold only numbers, and are `@storable`, so nothing that is read back is ever unpickled.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Self, TypeVar

from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.sums import Query
from flinkml_opt.objective.vectors import Task, WeightVector
from flinkml_opt.serialization import storable

State = TypeVar("State")


@storable("progress")
@dataclass(frozen=True)
class Progress:
    iterations: int
    passes: int
    objective: float | None
    # A guess at the passes still to come, which sizes the next job. 0 only when the solver is done.
    passes_left: int


@dataclass(frozen=True)
class Solution:
    """The weights, in the input's units, and how they came about."""

    weight_vector: WeightVector
    status: Literal["converged", "iteration_limit"]
    iterations: int
    passes: int
    # The objective at the start, and after each step at which it was taken.
    objective_history: list[float]
    # What else the solver has to say, as JSON values: it goes into `--json` and into the model.
    details: dict[str, Any] = field(default_factory=dict)
    # Lines for a person.
    messages: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The loss that was minimised, with any parameter that the fit settled, such as Huber's threshold.
    loss_function: LossFunction = field(kw_only=True, repr=False, compare=False)
    # Where terms were learnt: those that the weights are for, in order.
    terms: Sequence[Any] = field(default=(), kw_only=True, repr=False)

    @property
    def objective(self) -> float:
        return self.objective_history[-1]


class Solver(ABC, Generic[State]):
    """A method, fitted to the shape of some data. It is cheap to make, and keeps no state of its own."""

    loss_function: LossFunction

    @abstractmethod
    def start(self, initial_weights: WeightVector | None) -> State:
        """The first state. The weights have the summary's shape, and are in the input's units."""

    @abstractmethod
    def query(self, state: State) -> Query | None:
        """What the next pass must sum, or None when the solver is done or at its limit."""

    @abstractmethod
    def advance(self, state: State, sums: Any) -> State:
        """The next state. `state` stays valid, and its arrays may be read-only. `sums` may be changed."""

    @abstractmethod
    def progress(self, state: State) -> Progress: ...

    @abstractmethod
    def solution(self, state: State) -> Solution:
        """The result. Raises DivergenceError or NotConvergedError where there is none to give."""

    @abstractmethod
    def peak_bytes(self, workers: int) -> int:
        """About the most memory that the step and `workers` workers beside it hold, the rows apart."""


def iterate(solver: Solver[State], state: State, sum_over_rows: Callable[[Query], Any]) -> Iterator[State]:
    """The loop of every solver. It yields the state after each pass, until the solver stops."""
    while (query := solver.query(state)) is not None:
        state = solver.advance(state, sum_over_rows(query))
        yield state


class Method(ABC):
    """What to minimise and how, before the data is known."""

    @property
    @abstractmethod
    def task(self) -> Task | None:
        """None leaves it to the labels."""

    @property
    @abstractmethod
    def most_passes(self) -> int: ...

    @property
    def likely_passes(self) -> int:
        """A guess that sizes the first job."""
        return self.most_passes

    @property
    def stops_by_itself(self) -> bool:
        """Whether `most_passes` is only a safety limit, far above what a fit takes."""
        return True

    @property
    def picks_rows(self) -> bool:
        """Whether passes take scattered rows, so that dense blocks are best stored row by row."""
        return False

    @property
    def why_penalty_is_fixed(self) -> str | None:
        """What keeps it from learning a penalty for each term, or None."""
        return "only `train` learns penalties"

    def with_small_sums(self) -> Self:
        """The method for a pipeline that has no work directory, where a pass's sums are one record."""
        return self

    @abstractmethod
    def solver(self, summary: DataSummary) -> Solver[Any]:
        """The same summary gives the same solver, on any worker."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that a checkpoint depends on: plain values, and losses, penalties and schedules as they are."""

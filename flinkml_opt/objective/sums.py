"""What a pass adds up, and the question that says what to add."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.vectors import WeightVector
from flinkml_opt.serialization import storable

if TYPE_CHECKING:
    from flinkml_opt.objective.loss_functions import LossFunction


class Sums(Protocol):
    """Totals over some rows. They cross between workers, so their classes are `@storable`.

    A class sets `merges_by_cell` if, in a merge, each cell of an array depends only on scalars and on the
    same cell of arrays of its shape. Its long arrays can then be cut into slices that merge apart.
    """

    def merge(self, other: Self) -> Self:
        """The totals of both. It may change and return this one, and never changes `other`."""


class Query(ABC):
    """What a solver wants from one pass: the side input of a stage. Its classes are `@storable`."""

    # Whether validation blocks are shown to this query too.
    sees_held_out: ClassVar[bool] = False

    @abstractmethod
    def sums(self, block: Block, loss_function: "LossFunction") -> Any:
        """The `Sums` of one block. They own their arrays, since merging writes into them."""


@storable("loss-sums")
@dataclass(slots=True)
class LossSums:
    """The sums of the loss and of its gradient, and the number of rows (their weight, if they have any)."""

    loss: float
    gradient: WeightVector
    count: float

    merges_by_cell: ClassVar[bool] = True

    def merge(self, other: Self) -> Self:
        self.loss += other.loss
        self.gradient.weights += other.gradient.weights
        self.gradient.intercept += other.gradient.intercept
        self.count += other.count
        return self


def add_block(total: Any, block: Block, query: Query, loss_function: "LossFunction") -> Any:
    """Add a block to `total`, which is None until it holds some rows."""
    if not block.rows or (block.held_out and not query.sees_held_out):
        return total
    sums = query.sums(block, loss_function)
    return sums if total is None else total.merge(sums)


def merge_all(totals: Iterable[Any]) -> Any:
    """Merge into the first total that holds rows. The result is None if none does."""
    merged = None
    for total in totals:
        if total is not None:
            merged = total if merged is None else merged.merge(total)
    return merged

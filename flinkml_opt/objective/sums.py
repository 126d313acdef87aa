"""What a pass adds up, and the question that says what to add."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, ClassVar, Protocol, Self

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.loss_functions import LossSums as LossSums


class Sums(Protocol):
    """Totals over some rows. They cross between workers, so their classes are `@storable`."""

    def merge(self, other: Self) -> Self:
        """The totals of both. It may change and return this one, but never `other`, then or later."""


class Query(ABC):
    """What a solver wants from one pass: the side input of a stage. Its classes are `@storable`."""

    # Whether validation blocks are shown to this query too.
    sees_held_out: ClassVar[bool] = False

    @abstractmethod
    def sums(self, block: Block, loss_function: LossFunction) -> Any:
        """The `Sums` of one block. They own their arrays, since merging writes into them."""


def add_block(total: Any, block: Block, query: Query, loss_function: LossFunction) -> Any:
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


def merged(own: Any, other: Any) -> Any:
    """`own.merge(other)` for a part of some sums that either side may lack."""
    if own is None:
        return deepcopy(other)  # later merges write into the result
    return own if other is None else own.merge(other)

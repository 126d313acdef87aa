"""From the workers' partial sums to the sums of a pass.

With many workers they merge in a tree. Its levels are fixed as the job is built, before the width of the
data is known, but its keys are not. Wide sums are cut into slices, and each slice goes up a tree of its
own, so that a merger reads about one gradient's worth of bytes and not one from each of its workers.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from flinkml_opt.dataflow.parcels import Parcel, Post
from flinkml_opt.dataflow.slices import cut, join
from flinkml_opt.dataflow.spreading import FAN_IN, merge_levels, results_of
from flinkml_opt.errors import EngineError
from flinkml_opt.objective.sums import merge_all

# Each slice of each partial sum is one read. This keeps their number in proportion to the workers.
_MOST_SLICES = 64
_LEAST_SLICE_BYTES = 500_000


@dataclass(frozen=True)
class Tree:
    workers: int
    slices: int = 1

    @classmethod
    def for_weights(cls, workers: int, weights: int) -> "Tree":
        slices = min(8 * weights // _LEAST_SLICE_BYTES, _MOST_SLICES)
        return cls(workers, slices if workers > FAN_IN and slices >= FAN_IN else 1)

    @property
    def levels(self) -> int:
        """The rounds of merging before the last, which is the step's."""
        return merge_levels(self.workers)

    @property
    def fan_in(self) -> int:
        if self.slices == 1:
            return FAN_IN
        # The step reads every slice of what is left, so leave it as little as the mergers can.
        left = math.ceil(self.workers / self.slices**self.levels)
        return math.ceil(math.pow(self.workers / left, 1 / self.levels))


@dataclass(frozen=True)
class _Partial:
    """One slice of the sums over some rows."""

    tree: Tree
    slice: int
    rows: int
    sums: Parcel | None

    def addressed(self, sender: int, levels_left: int) -> Any:
        merger = sender // self.tree.fan_in * self.tree.slices + self.slice
        return merger if levels_left else 0, (sender, self)


def partials_of(worker: int, rows: int, sums: Any, tree: Tree, post: Post) -> Iterator[Any]:
    """What a worker sends up the tree. `sums` is None if it has none."""
    parcels: Sequence[Parcel | None] = [None] * tree.slices
    if sums is not None:
        parcels = [post.send(sums)] if tree.slices == 1 else post.send_slices(cut(sums, tree.slices))
    for number, parcel in enumerate(parcels):
        yield _Partial(tree, number, rows, parcel).addressed(worker, tree.levels)


def merge_group(group: Any, levels_left: int, post: Post) -> Any:
    partials = results_of(group)
    tree, parcel = partials[0].tree, None
    if (sums := _merged(partials, post)) is not None:
        parcel = post.send(sums) if tree.slices == 1 else post.send_slices([sums])[0]
    merged = _Partial(tree, partials[0].slice, sum(partial.rows for partial in partials), parcel)
    return merged.addressed(group[0] // tree.slices, levels_left)


def total_of(group: Any, rows: int, post: Post) -> Any:
    """The sums of a whole pass, which must have seen `rows` rows."""
    partials = results_of(group)
    by_slice: list[list[_Partial]] = [[] for _ in range(partials[0].tree.slices)]
    for partial in partials:
        by_slice[partial.slice].append(partial)
    for parts in by_slice:
        if (seen := sum(part.rows for part in parts)) != rows:
            raise EngineError(f"a pass summed {seen:,} rows of {rows:,}: the runner lost or repeated work")
    totals = [_merged(parts, post) for parts in by_slice]
    return totals[0] if len(totals) == 1 or totals[0] is None else join(totals)


def _merged(partials: Sequence[_Partial], post: Post) -> Any:
    return merge_all(post.take(partial.sums) for partial in partials if partial.sums)

"""One iteration as a Beam stage: `GradientSum` over the data, then the solver's step on the sums.

The combiner is lifted here and not by `CombineGlobally`. With a side input Beam cannot fan it out,
and it would send wide gradients through the runner as single records.
"""

import contextlib
import dataclasses
import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton
from apache_beam.transforms.window import GlobalWindows

from flinkml_opt.dataflow.engines.looping import FRESH_SIDE_INPUTS, Repeat
from flinkml_opt.dataflow.gradient_sum import GradientSum
from flinkml_opt.dataflow.jobs import Job
from flinkml_opt.dataflow.merging import Tree, merge_group, partials_of, total_of
from flinkml_opt.dataflow.parcels import Parcel, Post
from flinkml_opt.dataflow.shelf import Shelf
from flinkml_opt.dataflow.spreading import Apply, StatelessDoFn, one_group
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.run.dataset import blocks_of, load_dataset
from flinkml_opt.solvers.base import Method

# Under this name, a step in the driver's process shows it the newest (summary, state).
LATEST = "latest"
# A runner delivers a PCollection of blocks to idle stages too. After these passes they stop at a gate if
# the solver has finished. An open gate costs a copy of the data.
_GATES = (6, 12, 24, 48, 96)

Step = Callable[[Any, "Loop", "Baton"], list["Baton"]]


@dataclass(frozen=True)
class Baton:
    """What one stage hands to the next, as its side input."""

    summary: DataSummary
    # The rows that each pass must see, no more and no fewer.
    rows: int
    state: Parcel
    # None once the solver has stopped. The stages that are left then do no work.
    query: Parcel | None
    # Files that earlier passes have left. The workers share out their removal, which would hold up a step.
    litter: Sequence[Parcel] = ()


@dataclass(frozen=True)
class Loop:
    """What all stages of a job share. With a job, they read staged data; without, a PCollection of blocks."""

    method: Method
    workers: int
    job: Job | None = None
    # The class of a query that is not the method's. Unpickling it imports its module, which registers it.
    other_query: type | None = None
    shelf: Shelf | None = None

    @property
    def post(self) -> Post:
        return Post(self.job)

    def working(self) -> contextlib.AbstractContextManager[Any]:
        return self.job.working() if self.job else np.errstate(all="ignore")

    def tree(self, summary: DataSummary) -> Tree:
        return Tree.for_weights(self.workers, math.prod(summary.weights_shape))

    def baton(self, summary: DataSummary, rows: int, state: Any, *, first: bool = False) -> Baton:
        """Only the `first` of a job clears up after other jobs, lest one that outlived its driver do harm."""
        query = self.method.solver(summary).query(state)
        if self.job and self.job.in_process:
            self.job.memory.values[LATEST] = summary, state
        litter = self.post.slice_files(of_all_jobs=first) if self.tree(summary).slices > 1 else ()
        asked = None if query is None else self.post.send(query)
        return Baton(summary, rows, self.post.send(state), asked, litter)

    def blocks(self, element: Any) -> Iterator[Block]:
        if self.job is None:
            yield self.shelf.get(element) if self.shelf else element
            return
        folder = self.job.folder
        for block in blocks_of(folder, load_dataset(folder, self.job.id), element, self.workers):
            self.job.stop_if_abandoned()
            yield block


def iterate(data: Any, baton: Any, loop: Loop, stages: int) -> Any:
    """The baton after `stages` chained iterations. `data` holds the workers' numbers, or blocks."""
    for number in range(1, stages + 1):
        baton = data | f"Pass{number}" >> Iterate(loop, baton)
        if loop.job is None and number in _GATES and number + 1 < stages:
            data |= f"Gate{number}" >> beam.ParDo(Apply(_block_if_needed), AsSingleton(baton))
    return baton


def _block_if_needed(block: Any, baton: Baton) -> Any:
    return None if baton.query is None else block  # a stage needs some element, to pass the baton on


def iterate_to_the_end(data: Any, baton: Any, loop: Loop) -> None:
    """The stages of one iteration, which an engine that `loops` runs until the solver stops."""
    baton | Repeat(lambda baton: data | "Pass" >> Iterate(loop, baton, _step_unless_last))


class Iterate(beam.PTransform):
    """`step(group of partial sums, loop, baton)` gives the list of elements to put out."""

    def __init__(self, loop: Loop, baton: Any, step: Step | None = None) -> None:
        super().__init__()
        self._loop, self._baton, self._step = loop, baton, step or _step

    def expand(self, data: Any) -> Any:
        baton = AsSingleton(self._baton)
        partials = data | "GradientSum" >> beam.ParDo(_SumBundle(self._loop), baton)
        group = one_group(partials, self._loop.workers, _merge_group, self._loop)
        return group | "Step" >> beam.ParDo(_TakeStep(self._loop, self._step), baton)


class _SumBundle(StatelessDoFn):
    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def start_bundle(self) -> None:
        self._worker: int | None = None
        self._tree = Tree(self._loop.workers)
        self._rows = 0
        self._open: tuple[GradientSum, Any, Any] | None = None

    def process(self, element: Any, baton: Baton, window: Any = FRESH_SIDE_INPUTS) -> None:
        loop = self._loop
        self._worker = element if loop.job else secrets.randbelow(loop.workers)
        with loop.working():
            for parcel in baton.litter[self._worker :: loop.workers]:
                loop.post.discard(parcel)
            if baton.query is None:
                return
            if self._open is None:
                combiner = GradientSum(loop.method.solver(baton.summary).loss_function)
                query = loop.post.read(baton.query)
                self._open = combiner, combiner.create_accumulator(query), query
                self._tree = loop.tree(baton.summary)
            combiner, accumulator, query = self._open
            for block in loop.blocks(element):
                combiner.add_input(accumulator, block, query)
                self._rows += block.rows

    def finish_bundle(self) -> Iterator[Any]:
        if self._worker is not None:
            with self._loop.working():
                sums = self._open[0].extract_output(*self._open[1:]) if self._open else None
                partials = list(partials_of(self._worker, self._rows, sums, self._tree, self._loop.post))
            self._open = None
            yield from map(GlobalWindows.windowed_value, partials)


class _TakeStep(StatelessDoFn):
    def __init__(self, loop: Loop, step: Step) -> None:
        self._loop, self._step = loop, step

    def process(self, group: Any, baton: Baton, window: Any = FRESH_SIDE_INPUTS) -> list[Baton]:
        with self._loop.working():
            return self._step(group, self._loop, baton)


def _merge_group(group: Any, levels_left: int, loop: Loop) -> Any:
    with loop.working():
        return merge_group(group, levels_left, loop.post)


def _step(group: Any, loop: Loop, baton: Baton) -> list[Baton]:
    if baton.query is None:
        return [dataclasses.replace(baton, litter=())]
    solver = loop.method.solver(baton.summary)
    state = solver.advance(loop.post.read(baton.state), total_of(group, baton.rows, loop.post))
    following = loop.baton(baton.summary, baton.rows, state)
    loop.post.discard(baton.state)
    loop.post.discard(baton.query)
    return [following]


def _step_unless_last(group: Any, loop: Loop, baton: Baton) -> list[Baton]:
    return [following for following in _step(group, loop, baton) if following.query]

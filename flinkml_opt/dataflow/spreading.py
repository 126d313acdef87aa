"""Transforms that deal work out to the workers, and gather what they make."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

# No worker merges more results than this. Each further level costs a shuffle.
FAN_IN = 16


class StatelessDoFn(beam.DoFn):
    def __dir__(self) -> list[str]:
        # Beam looks for state and timers in the signature of every method that `dir` lists, six times
        # for each transform. Over the inherited methods, that is half the cost of a short stage.
        return []


class Apply(StatelessDoFn):
    """`beam.Map`, at a fraction of its cost to build."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def process(self, element: Any, *side_inputs: Any) -> Any:
        return [self._function(element, *side_inputs)]

    def default_label(self) -> str:
        return getattr(self._function, "__name__", "Apply")


class NumberWorkers(beam.PTransform):
    """The numbers 0 to `workers` - 1, one on each worker.

    `Create` deals its elements out in turn. A `Reshuffle` after it would place them at random.
    """

    def __init__(self, workers: int) -> None:
        super().__init__()
        self._workers = workers

    def expand(self, begin: Any) -> Any:
        if not isinstance(begin.pipeline.runner, FnApiRunner):
            return begin | beam.Create(range(self._workers))
        # This runner deals out groups in turn too, and takes 50 ms longer to set up a `Create`.
        keys = begin | beam.Impulse() | beam.ParDo(_Keys(), self._workers)
        return keys | beam.GroupByKey() | beam.ParDo(Apply(itemgetter(0)))


class _Keys(StatelessDoFn):
    def process(self, impulse: bytes, count: int) -> Any:
        return [(number, None) for number in range(count)]


class Gather(beam.PTransform):
    """From (worker's number, result) to one list of at most `FAN_IN` results, in the workers' order.

    With more workers than that, `merge(results, *side_inputs)` first joins them in a tree.
    """

    def __init__(self, workers: int, merge: Callable[..., Any], *side_inputs: Any) -> None:
        super().__init__()
        self._workers, self._merge, self._side_inputs = workers, merge, side_inputs

    def expand(self, numbered: Any) -> Any:
        addressed = numbered | beam.ParDo(Apply(address))
        group = one_group(addressed, self._workers, _merge_group, self._merge, *self._side_inputs)
        return group | beam.ParDo(Apply(results_of))


def address(numbered: tuple[int, Any]) -> Any:
    """Key a (worker's number, result) by the place that merges it."""
    return numbered[0] // FAN_IN, numbered


def merge_levels(workers: int) -> int:
    """The rounds of merging that leave at most `FAN_IN` results."""
    return 0 if workers <= FAN_IN else 1 + merge_levels(-(-workers // FAN_IN))


def one_group(addressed: Any, workers: int, merge_group: Callable[..., Any], *side_inputs: Any) -> Any:
    """The shuffles of a tree. `merge_group(group, levels left, *side_inputs)` addresses what it merges."""
    for left in reversed(range(merge_levels(workers))):
        addressed = (
            addressed
            | f"Group{left}" >> beam.GroupByKey()
            | f"Merge{left}" >> beam.ParDo(Apply(merge_group), left, *side_inputs)
        )
    return addressed | beam.GroupByKey()


def results_of(group: Any) -> list[Any]:
    # A fixed order makes floating-point sums the same from run to run.
    return [result for _, result in sorted(group[1], key=itemgetter(0))]


def _merge_group(group: Any, levels_left: int, merge: Callable[..., Any], *side_inputs: Any) -> Any:
    return address((group[0], merge(results_of(group), *side_inputs)))

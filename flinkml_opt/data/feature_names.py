"""The names of features, of which a model may have too many to hold as strings."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

# Names that differ by a number: the text before it, the numbers, and the text after it.
Numbered = tuple[str, range, str]


class FeatureNames(Sequence[str]):
    """Runs of listed names, and of numbered ones, which are made on demand. A slice is a list."""

    def __init__(self, runs: Sequence[list[str] | Numbered]) -> None:
        self._runs = runs
        self._starts = [0, *accumulate(len(run if isinstance(run, list) else run[1]) for run in runs)]
        self._length = self._starts[-1]

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[str]:
        return self._between(0, self._length)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self._length)[index]
        if isinstance(chosen, int):
            return next(self._between(chosen, chosen + 1))
        return (
            list(self._between(chosen.start, chosen.stop)) if chosen.step == 1 else [self[i] for i in chosen]
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, list | FeatureNames) and len(self) == len(other) and list(self) == list(other)
        )

    def __add__(self, other: list[str]) -> list[str]:
        return [*self, *other]

    def __radd__(self, other: list[str]) -> list[str]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(self[:1000]) if self._length <= 1000 else f"{repr(self[:1000])[:-1]}, ...]"

    def _between(self, start: int, stop: int) -> Iterator[str]:
        for at in range(bisect_right(self._starts, start) - 1, len(self._runs)):
            run, first = self._runs[at], self._starts[at]
            if first >= stop:
                return
            own = slice(max(start - first, 0), stop - first)
            yield from run[own] if isinstance(run, list) else (f"{run[0]}{n}{run[2]}" for n in run[1][own])

"""The names of features, of which a model may have too many to hold as strings."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

# Names that differ by a number: the text before it, the numbers, and the text after it.
Numbered = tuple[str, range, str]


class FeatureNames(Sequence[str]):
    """Some listed names, then runs of numbered ones, which are made on demand. A slice is a list."""

    def __init__(self, listed: list[str], runs: Sequence[Numbered]) -> None:
        self._listed, self._runs = listed, runs
        self._length = len(listed) + sum(len(numbers) for _, numbers, _ in runs)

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
        parts, first = [iter(self._listed[start:stop])], len(self._listed)
        for before, numbers, after in self._runs:
            parts.append(_numbered(before, numbers[max(start - first, 0) : max(stop - first, 0)], after))
            first += len(numbers)
        return chain.from_iterable(parts)


def _numbered(before: str, numbers: range, after: str) -> Iterator[str]:
    return (f"{before}{number}{after}" for number in numbers)

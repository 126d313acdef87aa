"""Sums cut into slices, which merge apart from each other and then join into the merged whole.

A slice is the same tree of objects as the whole, with a part of each long array and a copy of each short
one. So the classes' own `merge` methods serve for slices too.
"""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from flinkml_opt.serialization import storable

_LONG_ARRAY = 1024


@storable("slice")
@dataclass
class Slice:
    sums: Any
    # The whole shape of each array that was cut, by its path in the tree.
    shapes: dict[str, tuple[int, ...]]

    def merge(self, other: Self) -> Self:
        self.sums = self.sums.merge(other.sums)
        self.shapes.update(other.shapes)
        return self


@storable("in-first-slice")
@dataclass
class _InFirstSlice:
    def merge(self, other: Self) -> Self:
        return self


def cut(sums: Any, count: int) -> list[Slice]:
    """The slices take over the arrays of `sums`."""
    return [_slice(sums, number, count) for number in range(count)]


def join(slices: Sequence[Slice]) -> Any:
    def joined(path: str, parts: Sequence[Any]) -> Any:
        shape = slices[0].shapes.get(path)
        return parts[0] if shape is None else np.concatenate(parts, axis=-1).reshape(shape)

    return _rebuilt("", [part.sums for part in slices], joined)


def _slice(sums: Any, number: int, count: int) -> Slice:
    shapes = {}

    def part(path: str, leaves: Sequence[Any]) -> Any:
        (leaf,) = leaves
        if dataclasses.is_dataclass(leaf):
            return _InFirstSlice() if number else leaf
        if not isinstance(leaf, np.ndarray) or leaf.size < _LONG_ARRAY:
            return copy.copy(leaf)
        shapes[path] = leaf.shape
        start, stop = (leaf.size * edge // count for edge in (number, number + 1))
        cells = leaf.reshape(-1)[start:stop] if leaf.flags.c_contiguous else leaf.flat[start:stop]
        # A `WeightVector` tells by the number of axes whether it has many intercepts.
        return np.array(cells, copy=None, ndmin=leaf.ndim)

    return Slice(_rebuilt("", [sums], part), shapes)


def _rebuilt(path: str, trees: Sequence[Any], leaf: Callable[[str, Sequence[Any]], Any]) -> Any:
    """A tree like each of `trees`, with `leaf(path, what they hold there)` at its leaves."""
    first = trees[0]
    if isinstance(first, list):
        items = enumerate(zip(*trees, strict=True))
        return [_rebuilt(f"{path}/{index}", item, leaf) for index, item in items]
    if not getattr(first, "merges_by_cell", False):
        return leaf(path, trees)
    names = [field.name for field in dataclasses.fields(first)]
    return type(first)(
        **{name: _rebuilt(f"{path}/{name}", [getattr(tree, name) for tree in trees], leaf) for name in names}
    )

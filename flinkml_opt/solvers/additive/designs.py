"""The features of one effect, and their products with weights and with rows.

An effect is a block of weights with one prior: a term, a pair, or all the linear terms together. Arrays
have a first axis for the outputs, of which there is one unless there are many classes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.additive.layout import Axis, Factor


class Design(ABC):
    """X, for some rows."""

    @abstractmethod
    def times(self, weights: Floats) -> Floats:
        """X w: the effect's part of each row's score."""

    @abstractmethod
    def totals(self, rows: Floats) -> Floats:
        """X' r."""

    @abstractmethod
    def curvature(self, rows: Floats) -> Floats:
        """X' diag(r) X: its diagonal or, for `Numbers`, all of it."""

    def counts(self) -> np.ndarray | None:
        """The rows that have each feature. None if all have."""
        return None


@dataclass
class _Codes(Design):
    codes: np.ndarray
    width: int

    def times(self, weights: Floats) -> Floats:
        padded = np.zeros((len(weights), self.width + 1))
        padded[:, :-1] = weights
        return padded.take(self.codes, axis=1, mode="clip")

    def totals(self, rows: Floats) -> Floats:
        return np.array([np.bincount(self.codes, part, self.width + 1)[:-1] for part in rows])

    def curvature(self, rows: Floats) -> Floats:
        return self.totals(rows)

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=self.width + 1)[:-1]


@dataclass
class _Matrix(Design):
    matrix: Matrix

    def times(self, weights: Floats) -> Floats:
        return np.ascontiguousarray((self.matrix @ weights.T).T)

    def totals(self, rows: Floats) -> Floats:
        return np.ascontiguousarray((self._transposed @ rows.T).T)

    def curvature(self, rows: Floats) -> Floats:
        return _Matrix(self.matrix * self.matrix).totals(rows)

    def counts(self) -> np.ndarray | None:
        if not sparse.issparse(self.matrix):
            return None
        return np.bincount(self.matrix.indices, minlength=self.matrix.shape[1])

    @cached_property
    def _transposed(self) -> Matrix:
        return self.matrix.T


class _FewColumns(_Matrix):
    def curvature(self, rows: Floats) -> Floats:
        scaled = (self.matrix * np.sqrt(part)[:, None] for part in rows)
        return np.array([part.T @ part for part in scaled])


class Rows:
    """A block, and the groups of its codes, which pairs share."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._groups: dict[Factor, tuple[np.ndarray, bool]] = {}

    def groups(self, column: int, factor: Factor, whole: Axis) -> tuple[np.ndarray, bool]:
        """Each row's group, and whether some have none. Theirs is the number of groups."""
        if factor not in self._groups:
            codes, size = self.block.codes[column], factor.axis(whole).size
            lacking = bool(codes.max(initial=0) == whole.size)
            if factor.starts is not None:
                codes = np.append(factor.groups(whole), size).take(codes)
            self._groups[factor] = codes.astype(np.intp, copy=False), lacking
        return self._groups[factor]


@storable("cells-source")
@dataclass(frozen=True)
class Cells:
    """The indicators of a term, or of a pair."""

    factors: tuple[Factor, ...]
    # For each factor: its column of `Block.codes`, and its cells before any are joined.
    columns: tuple[int, ...]
    wholes: tuple[Axis, ...]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(map(Factor.axis, self.factors, self.wholes))

    @property
    def is_pair(self) -> bool:
        return len(self.factors) == 2

    def on(self, rows: Rows) -> Design:
        (codes, lacking), *others = map(rows.groups, self.columns, self.factors, self.wholes)
        if not others:
            return _Codes(codes, self.axes[0].size)
        ((second, second_lacks),), (height, width) = others, (axis.size for axis in self.axes)
        cells = codes * width
        cells += second
        if lacking or second_lacks:
            cells[(codes == height) | (second == width)] = height * width
        return _Codes(cells, height * width)


@storable("numbers-source")
@dataclass(frozen=True)
class Numbers:
    """Terms of one feature each. They are fitted together, since they are often correlated."""

    terms: tuple[int, ...]
    columns: np.ndarray
    centre: Floats

    def on(self, rows: Rows) -> Design:
        features = rows.block.features
        taken = features if len(self.columns) == features.shape[1] else features[:, self.columns]
        return _FewColumns((taken.toarray() if sparse.issparse(taken) else taken) - self.centre)


@storable("span-source")
@dataclass(frozen=True)
class Span:
    """A term of many features that are no indicators, such as words."""

    term: int
    start: int
    stop: int
    # Whether a row may have several of them.
    has_overlaps: bool = True

    def on(self, rows: Rows) -> Design:
        features = rows.block.features
        is_all = self.stop - self.start == features.shape[1]
        return _Matrix(features if is_all else features[:, self.start : self.stop])


Source = Cells | Numbers | Span


def is_pair(source: Source) -> bool:
    return isinstance(source, Cells) and source.is_pair

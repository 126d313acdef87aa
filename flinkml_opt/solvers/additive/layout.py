"""What the solver is told of each candidate term, and what it says of those that it keeps."""

from dataclasses import dataclass

import numpy as np

from flinkml_opt.serialization import storable


@storable("term-axis")
@dataclass(frozen=True)
class Axis:
    size: int
    # How many of the first cells are neighbours in a row. At most one cell, for gaps, follows them.
    ordered: int = 0
    # Whether neighbours may be joined into wider bins.
    has_bins: bool = False


@storable("term-layout")
@dataclass(frozen=True)
class TermLayout:
    """A term of indicators has a column of `Block.codes`, where `width` stands for none of them.

    Any other has `width` columns of `Block.features`. Both kinds come in the order of their terms.
    """

    columns: tuple[str, ...]
    width: int
    # One, or two for a product, whose code is first * size of the second + second. None without codes.
    axes: tuple[Axis, ...] = ()
    # Whether it may be left out, and whether it may be half of a pair.
    is_optional: bool = False
    may_pair: bool = False
    # Whether every training row has a cell, and later rows will have none.
    is_days: bool = False


@storable("grouped-factor")
@dataclass(frozen=True)
class Factor:
    """A term of indicators, whose bins may be joined into groups."""

    term: int
    # The first bin of each group but the first. None leaves the term as it is.
    starts: tuple[int, ...] | None = None

    def axis(self, whole: Axis) -> Axis:
        if self.starts is None:
            return whole
        groups = len(self.starts) + 1
        return Axis(groups + whole.size - whole.ordered, groups, True)

    def groups(self, whole: Axis) -> np.ndarray:
        """The group of each cell."""
        cells = np.arange(whole.size)
        if self.starts is None:
            return cells
        return np.searchsorted([*self.starts, whole.ordered], cells, "right")


@dataclass(frozen=True)
class KeptTerm:
    # One for a candidate, and two for a pair.
    factors: tuple[Factor, ...]
    # The standard deviation of its part of the score.
    importance: float
    degrees_of_freedom: float
    # The lambda of the L2 penalty that has the same variance as its own. None if its weights are all 0.
    penalty: float | None

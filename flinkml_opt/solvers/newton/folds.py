"""Which rows a fold holds out: by their keys, by their groups, or because they are marked."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flinkml_opt.errors import InputError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.row_keys import row_keys, uniform
from flinkml_opt.serialization import storable

# More groups than this fall evenly enough by chance.
_MOST_DEALT_GROUPS = 4096


@storable("group-sizes")
@dataclass
class GroupSizes:
    """The rows of each group, in the order of the keys. Of too many groups, just enough to show that."""

    keys: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "GroupSizes | None":
        if block.groups is None:
            return None
        groups = block.groups if block.row_weights is None else block.groups[block.row_weights > 0]
        return cls(groups[:0], np.zeros(0)).merge(cls(groups, np.ones(len(groups))))

    def merge(self, other: Self) -> Self:
        keys, places = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        rows = np.bincount(places, np.concatenate([self.rows, other.rows]))
        self.keys, self.rows = keys[: _MOST_DEALT_GROUPS + 1], rows[: _MOST_DEALT_GROUPS + 1]
        return self


@storable("folds")
@dataclass(frozen=True)
class Folds:
    count: int
    seed: int
    # Whether the one fold is the rows whose group is 1.
    marked: bool = False
    # Where groups are few: their keys in order, and the fold of each.
    keys: np.ndarray | None = None
    of_keys: np.ndarray | None = None

    def dealt(self, groups: GroupSizes | None) -> "Folds":
        """With few groups dealt out, the largest first, each to the fold that has the fewest rows."""
        if groups is None or self.marked or len(groups.keys) > _MOST_DEALT_GROUPS:
            return self
        if (distinct := len(groups.keys)) < self.count:
            advice = f"--cv {distinct}, or a" if distinct > 1 else "a"
            raise InputError(
                f"the column of --fold_by has {distinct} distinct value{'s' * (distinct > 1)}, too few for "
                f"{self.count} folds: use {advice} column with more values"
            )
        sizes, of_keys = np.zeros(self.count), np.zeros(distinct, np.int8)
        for group in np.lexsort((uniform(groups.keys, self.seed), -groups.rows)):
            of_keys[group] = sizes.argmin()
            sizes[of_keys[group]] += groups.rows[group]
        return replace(self, keys=groups.keys, of_keys=of_keys)

    def of_rows(self, block: Block) -> np.ndarray:
        """The fold that holds out each row, or -1."""
        if block.groups is None:
            key = ("folds", self.count, self.seed)
            if key not in block.memo:
                block.memo[key] = (row_keys(block, self.seed) * self.count).astype(np.int8)
            return np.asarray(block.memo[key])
        if self.marked:
            return block.groups.astype(np.int8) - 1
        if self.keys is None or self.of_keys is None:
            return (uniform(block.groups, self.seed) * self.count).astype(np.int8)
        return self.of_keys.take(self.keys.searchsorted(block.groups), mode="clip")

"""Rows of a table, kept so that they can be encoded whatever their columns turn out to be."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from flinkml_opt.data.labels import Targets
from flinkml_opt.data.places import LeftOut, Place
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.data.source import Chunk
from flinkml_opt.data.tables.cells import Cells
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable


@storable("origins")
@dataclass(frozen=True)
class Origins:
    """Where rows came from: runs of consecutive rows, each with its first row and that row's place."""

    starts: list[int]
    places: list[Place]
    # The rows that remain of those, if some were taken out.
    remaining: np.ndarray | None = None

    def of(self, row: int) -> Place:
        row = int(row if self.remaining is None else self.remaining[row])
        run = bisect_right(self.starts, row) - 1
        return self.places[run].after(row - self.starts[run])

    def take(self, rows: np.ndarray) -> "Origins":
        return replace(self, remaining=rows if self.remaining is None else self.remaining[rows])


@storable("table-outline")
@dataclass(frozen=True)
class Outline:
    """The columns of a table, by their part in the fit."""

    columns: list[str]
    features: list[str]
    label: str | None
    # Features that are categories whatever they hold.
    categorical: list[str]
    # Columns that cannot be features, with the reason.
    unusable: dict[str, str]
    # What was detected in the file, for a person to check.
    notes: list[str]
    # The columns whose values are the names of folders.
    partitions: list[str] = field(default_factory=list)
    weight: str | None = None


@dataclass(frozen=True)
class TableChunk(Chunk):
    """What encodings and statistics read. Readers make `ProfilingTableChunk`s, which build on both."""

    outline: Outline
    # The features that hold only numbers and gaps here, and their values by column, with NaN for gaps.
    number_columns: list[str]
    numbers: np.ndarray
    # The sum of each of those. It is finite if the column has no gap.
    sums: Floats
    # Those of them that the input types as dates.
    date_columns: list[str]
    # Those whose spellings were too many to keep.
    varied_columns: list[str]
    # Text columns, and spellings of numbers in case other rows show their column to be text.
    cells: dict[str, Cells]
    vectors: dict[str, Matrix]
    targets: Targets | None
    # The labels as text, if they were read from text.
    label_cells: Cells | None
    origins: Origins
    left_out: LeftOut
    kept: Any
    # Whether training will need the vocabularies of text columns.
    needs_levels: bool
    remarks: Remarks = field(default_factory=Remarks)

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @cached_property
    def number_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.number_columns)}

    def values(self, column: str) -> Floats:
        """A column as numbers, with NaN for all else. Rows in memory may lack a column altogether."""
        if column in self.number_positions:
            return self.numbers[:, self.number_positions[column]].astype(np.float64, copy=False)
        return self.cells[column].values() if column in self.cells else np.full(self.rows, np.nan)

    def take(self, rows: np.ndarray) -> "TableChunk":
        from flinkml_opt.data.arrow import from_numpy

        numbers = self.numbers.T.take(rows, axis=1).T
        return replace(
            self,
            numbers=numbers,
            sums=column_sums(numbers),
            cells={name: cells.take(rows) for name, cells in self.cells.items()},
            vectors={name: matrix[rows] for name, matrix in self.vectors.items()},
            targets=self.targets and self.targets.take(rows),
            label_cells=self.label_cells and self.label_cells.take(rows),
            origins=self.origins.take(rows),
            kept=None if self.kept is None else self.kept.take(from_numpy(rows)),
        )

    def without(self, rows: np.ndarray) -> "TableChunk":
        return self.take(np.delete(np.arange(self.rows), rows)) if len(rows) else self


def column_sums(numbers: np.ndarray) -> Floats:
    return np.einsum("ij->j", numbers, dtype=np.float64)  # type: ignore[no-any-return]

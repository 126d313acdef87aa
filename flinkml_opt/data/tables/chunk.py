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
from flinkml_opt.data.tables.terms.grammar import Factor, Named
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable

# Here, since `--help` imports the grammar and must not wait for NumPy.
storable("term-factor")(Factor)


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
    # Features that are numbers or dates whatever they hold.
    numeric: list[str] = field(default_factory=list)
    # Those of `categorical` that the format declares, and the user did not.
    typed_categories: list[str] = field(default_factory=list)
    # Whether the user listed the features.
    is_listed: bool = False
    # The order of day, month and year that the user gave for a column.
    date_orders: dict[str, str] = field(default_factory=dict)
    # Whether the format has real nulls.
    typed: bool = False
    # From `--terms`, under the columns' own names.
    terms: list[Named] = field(default_factory=list)
    is_auto: bool = False

    @cached_property
    def forms(self) -> dict[str, set[str | None]]:
        """For each column that a term names."""
        forms: dict[str, set[str | None]] = {}
        for factor in (factor for term in self.terms for factor in term):
            forms.setdefault(factor.column, set()).add(factor.form)
        return forms

    def has_form(self, name: str, *forms: str) -> bool:
        return name in self.forms and not self.forms[name].isdisjoint(forms)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.features)}

    @cached_property
    def categorical_names(self) -> set[str]:
        return set(self.categorical)

    @cached_property
    def numeric_names(self) -> set[str]:
        return set(self.numeric)

    def is_named(self, name: str) -> bool:
        """Whether the user asked for this feature by its name."""
        declared = name in self.categorical_names and name not in self.typed_categories
        return self.is_listed or declared or name in self.numeric_names or name in self.forms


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
    # In a very wide table, the columns of text that hold only numbers here. They keep no spellings.
    bare_columns: list[str] = field(default_factory=list)
    # The typed columns that the first reading rules gave other values.
    read_anew: list[str] = field(default_factory=list)
    # For each word for a gap, the rows that were left out because it was their label.
    label_gaps: dict[str, int] = field(default_factory=dict)
    # As `Block.groups`.
    groups: np.ndarray | None = None
    # Whether those are 1 for validation rows and 0 for others.
    marks_validation: bool = False
    # Those of `cells` that hold lists of strings.
    list_columns: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @cached_property
    def number_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.number_columns)}

    def is_complete(self, column: str) -> bool:
        """True only if it has a number in every row."""
        return column in self.number_positions and bool(np.isfinite(self.sums[self.number_positions[column]]))

    def values(self, column: str, date_order: str | None = None) -> Floats:
        """A column as numbers, with NaN for all else. Rows in memory may lack a column altogether."""
        if column in self.number_positions:
            return self.numbers[:, self.number_positions[column]].astype(np.float64, copy=False)
        if column not in self.cells:
            return np.full(self.rows, np.nan)
        return (self.cells[column].in_date_order(date_order) if date_order else self.cells[column]).values()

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
            groups=None if self.groups is None else self.groups[rows],
            kept=None if self.kept is None else self.kept.take(from_numpy(rows)),
        )

    def without(self, rows: np.ndarray) -> "TableChunk":
        return self.take(np.delete(np.arange(self.rows), rows)) if len(rows) else self


def column_sums(numbers: np.ndarray) -> Floats:
    return np.einsum("ij->j", numbers, dtype=np.float64)  # type: ignore[no-any-return]

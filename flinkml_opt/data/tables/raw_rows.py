"""The rows of one chunk while they are read: their columns, their places, and which are bad."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import from_numpy, to_numpy
from flinkml_opt.data.conditions import Condition
from flinkml_opt.data.places import LeftOut
from flinkml_opt.data.source import READING_RULES
from flinkml_opt.data.tables.cell_parsing import Notation
from flinkml_opt.data.tables.cells import Cells, Kind
from flinkml_opt.data.tables.chunk import Origins
from flinkml_opt.data.tables.selection import Selection
from flinkml_opt.data.tables.typed_columns import (
    as_floats,
    in_milliseconds,
    in_one_array,
    plain,
    without_views,
)
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats


class RawRows:
    """Those that fail `--where` are gone at once. Those that are `dropped` stay until the chunk is built."""

    def __init__(
        self,
        table: Any,
        origins: Origins,
        left_out: LeftOut,
        selection: Selection,
        decimal: str | None,
        typed: bool,
    ) -> None:
        self.table, self.origins, self.left_out = table, origins, left_out
        self.selection, self.model = selection, selection.model
        self.outline = replace(selection.outline, typed=typed)
        self.notation = selection.notation(decimal, typed)
        self.dropped = np.zeros(table.num_rows, bool)
        # The typed columns that the first reading rules gave other values.
        self.read_anew: list[str] = []
        for condition in selection.where:
            self._keep(np.flatnonzero(self.passes(condition)))
        self.count = self.table.num_rows
        self.columns = dict(zip(selection.names, map(in_one_array, self.table.columns), strict=True))

    def refuse(self, rows: np.ndarray, cause: Callable[[int], str]) -> None:
        for row in rows[~self.dropped[rows]]:
            self.left_out.add(self.origins.of(row), cause(row))
        self.dropped[rows] = True

    def refuse_strays(self, name: str, cells: Cells, expected: Kind) -> None:
        self.refuse(cells.strays(expected), lambda row: cells.stray_cause(row, name, expected))

    def passes(self, condition: Condition) -> np.ndarray:
        name = condition.column
        column = self.table.column(self.selection.names.index(name))
        # A condition is the user's of today, whatever rules the model reads its features by.
        notation = replace(
            self.notation, rules=READING_RULES, typed=self.outline.typed or name in self.outline.partitions
        )
        passes, strays = condition.test(column, notation, self.selection.date_order(name))
        self.refuse(np.flatnonzero(strays), lambda row: condition.stray_cause(column[int(row)].as_py()))
        return passes

    def plain(self, name: str) -> Any:
        column = plain(self.columns[name])
        if pa.types.is_duration(column.type):
            if self.notation.rules == 1 and name not in self.outline.categorical_names:
                return in_milliseconds(column)
            if not in_milliseconds(column).cast(column.type).equals(column):
                self.read_anew.append(name)
        return column

    def only_numbers(self, column: Any) -> Floats | None:
        numbers = self.notation.plain_numbers(column) if column.type == pa.string() else as_floats(column)
        if numbers is None:
            return None
        return self.notation.with_gaps(to_numpy(numbers, np.nan)).astype(np.float64)

    def as_text(self, name: str, column: Any) -> Any:
        try:
            return column if column.type == pa.string() else pc.cast(column, pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            place = self.origins.of(0) if self.count else "the input"
            raise InputError(f"{place}: the column {name!r} holds {column.type}: {error}") from error

    def notation_of(self, name: str) -> Notation:
        """Whether NA is a value depends on where the column comes from, and on what training made of it."""
        notation, model = self.notation, self.model
        if notation.rules > 1 and name in self.outline.partitions:
            return replace(notation, typed=True)
        if model is None or notation.typed:
            return notation
        if words := model.gap_words_as_levels.get(name):
            return replace(notation, not_missing=(*notation.not_missing, *words))
        return replace(notation, typed=True) if model.typed and name in model.hashed_names else notation

    def _keep(self, rows: np.ndarray) -> None:
        if len(rows) < self.table.num_rows:
            columns = [without_views(column).take(from_numpy(rows)) for column in self.table.columns]
            self.table = pa.Table.from_arrays(columns, self.selection.names)
            self.origins, self.dropped = self.origins.take(rows), self.dropped[rows]

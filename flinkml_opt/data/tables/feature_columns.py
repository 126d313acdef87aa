"""Reading the features of a chunk as numbers, cells or vectors."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from flinkml_opt.data.arrow import to_numpy
from flinkml_opt.data.tables.arrow_vectors import holds_vectors, matrix_of
from flinkml_opt.data.tables.cells import Cells
from flinkml_opt.data.tables.chunk import column_sums
from flinkml_opt.data.tables.column_statistics import MAX_NUMBER_LEVELS, WIDE
from flinkml_opt.data.tables.raw_rows import RawRows
from flinkml_opt.data.tables.tokens import holds_string_lists, lists_as_cells
from flinkml_opt.data.tables.typed_columns import (
    as_floats,
    days_of,
    holds_dates,
)
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats, Matrix

# Whether each holds numbers. These need no other look.
_COMMON_TYPES = {pa.float64(): True, pa.float32(): True, pa.string(): False}


class FeatureColumns:
    """`TableChunk` describes its public attributes. Rows with a bad value are refused."""

    def __init__(self, rows: RawRows) -> None:
        self._rows, self._outline, self._notation, self._model = rows, rows.outline, rows.notation, rows.model
        self.needs_levels = rows.model is None and rows.selection.request.options.hash_bits is None
        self.numbers: dict[str, Any] = {}
        self.cells: dict[str, Cells] = {}
        self.vectors: dict[str, Matrix] = {}
        self.dates: list[str] = []
        self.varied: list[str] = []
        self.bare: list[str] = []
        self.lists: list[str] = []
        self.unusable: dict[str, str] = {}
        # Text that may be numbers, and text that is not.
        self._texts: dict[str, Any] = {}
        self._levels: dict[str, Any] = {}
        for name in self._outline.features:
            self._add_feature(name)
        self._parse_texts()
        self._parse_levels()
        self.matrix, self.sums = self._stacked()
        self._check_against_model()

    def _add_feature(self, name: str) -> None:
        column, categorical = self._rows.columns[name], name in self._outline.categorical_names
        kind, as_levels = column.type, categorical or name in self._outline.partitions
        if kind in _COMMON_TYPES and not as_levels:
            (self.numbers if _COMMON_TYPES[kind] else self._texts)[name] = column
            return
        column = self._rows.plain(name)
        kind = column.type
        if holds_vectors(kind):
            sizes = {c.name: c.size for c in self._model.vectors} if self._model else {}
            self.vectors[name] = matrix_of(column, name, sizes.get(name), self._rows.refuse)
        elif holds_string_lists(kind):
            self._levels[name] = lists_as_cells(column)
            self.lists.append(name)
        elif (
            pa.types.is_nested(kind)
            or kind == pa.binary()
            or pa.types.is_time(kind)
            or pa.types.is_interval(kind)
        ):
            self.unusable[name] = f"it holds {kind}"
        elif as_levels or pa.types.is_boolean(kind):
            self._levels[name] = self._rows.as_text(name, column)
        elif holds_dates(kind):
            self.numbers[name] = days_of(column)
            self.dates.append(name)
        elif (numbers := as_floats(column)) is not None:
            self.numbers[name] = numbers
        else:
            self._texts[name] = self._rows.as_text(name, column)

    def _parse_texts(self) -> None:
        parsed = dict(zip(self._texts, self._notation.plain_columns(list(self._texts.values())), strict=True))
        numeric = {name: numbers for name, numbers in parsed.items() if numbers is not None}
        self._add_cells([name for name in parsed if name not in numeric])
        known = self.numbers | numeric
        self.numbers = {name: known[name] for name in self._outline.features if name in known}
        if not self.needs_levels:
            return
        # Other rows may show a column of numbers to be text, whose levels are spellings.
        if len(self._outline.features) > WIDE:
            self.bare = [] if self._notation.decimal == "," else list(numeric)
            return
        is_varied = {name: self._is_varied(numbers) for name, numbers in numeric.items()}
        self.varied = [name for name in numeric if is_varied[name]]
        self._add_cells([name for name in numeric if not is_varied[name]], all_plain=True)

    def _add_cells(self, names: list[str], *, all_plain: bool = False) -> None:
        cells = self._notation.cells_of([self._texts[name] for name in names], all_plain=all_plain)
        self.cells.update(zip(names, cells, strict=True))

    def _is_varied(self, numbers: Any) -> bool:
        sample = self._notation.with_gaps(to_numpy(numbers.slice(0, 16 * MAX_NUMBER_LEVELS), np.nan))
        return bool(np.count_nonzero(np.diff(np.sort(sample)) > 0) >= MAX_NUMBER_LEVELS)

    def _parse_levels(self) -> None:
        by_notation = defaultdict(list)
        for name in self._levels:
            by_notation[self._rows.notation_of(name)].append(name)
        for notation, names in by_notation.items():
            self.cells.update(zip(names, notation.cells_of([self._levels[n] for n in names]), strict=True))

    def _stacked(self) -> tuple[np.ndarray, Floats]:
        names = list(self.numbers)
        if not names or not self._rows.count:
            return np.empty((self._rows.count, len(names)), order="F"), np.zeros(len(names))
        batch = pa.RecordBatch.from_arrays(list(self.numbers.values()), names)
        matrix = self._notation.with_gaps(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())
        sums = column_sums(matrix)
        suspects = np.flatnonzero(~np.isfinite(sums))
        for index in suspects[np.isinf(matrix.T[suspects]).any(axis=1)]:
            self._refuse_infinite(names[index], matrix[:, index])
        return matrix, sums

    def _refuse_infinite(self, name: str, values: np.ndarray) -> None:
        rows = np.flatnonzero(np.isinf(values))
        self._rows.refuse(rows, lambda row: f"{values[row]} in the column {name!r} is not a finite number")

    def _has_text(self, name: str) -> bool:
        return name in self.cells and bool(self.cells[name].kinds.any())

    def _check_against_model(self) -> None:
        model = self._model
        if model is None or not self._rows.count:
            return
        lists = {column.name for column in model.texts if column.is_list}
        misread = [name for name in lists.symmetric_difference(self.lists) if self._has_text(name)]
        for name in (*self.unusable, *set(self.vectors).difference(c.name for c in model.vectors), *misread):
            if name in self._outline.positions:
                raise InputError(
                    f"{self._rows.origins.of(0)}: the model cannot read {self._rows.columns[name].type} in "
                    f"the column {name!r}{', where it needs lists of strings' * (name in lists)}"
                )
        for column in model.numbers:
            name = column.name
            if name in self.cells:
                if column.is_date:
                    self.cells[name] = self.cells[name].in_date_order(self._rows.selection.date_order(name))
                self._rows.refuse_strays(name, self.cells[name], column.kind)
            elif (
                column.is_date != (name in self.dates)
                and not np.isnan(to_numpy(self.numbers[name], np.nan)).all()
            ):
                found, needed = ("numbers", "dates") if column.is_date else ("dates", "numbers")
                raise InputError(
                    f"{self._rows.origins.of(0)}: the column {name!r} holds {found}; the model needs {needed}"
                )

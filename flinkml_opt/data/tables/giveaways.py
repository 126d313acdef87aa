"""Finding a column that all but gives the label away, from a small sample of the rows."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from flinkml_opt.data.tables import hashing
from flinkml_opt.data.tables.cells import Kind
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import Column, NumberColumn
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.vectors import Floats

MOST_COLUMNS = 1000
_MOST_ROWS, _MOST_CELLS = 2048, 1 << 16
_LEAST_ROWS, _LEAST_IN_OTHER_CLASSES = 50, 10
# The share of the labels' variation that a giveaway leaves: of classes, and of the ranks of numbers.
_LEFT_OF_CLASSES, _LEFT_OF_RANKS = 0.05, 0.003


@dataclass(frozen=True)
class Sample:
    """The rows with the least of some random priorities, in that order. Only a warning depends on it."""

    priorities: Floats
    # The labels and each column as numbers, in which a word is a hash.
    labels: Floats
    columns: dict[str, Floats]

    @classmethod
    def of(cls, chunk: TableChunk) -> "Sample":
        assert chunk.targets is not None
        count = min(chunk.rows, _size(len(chunk.outline.features)))
        rows = np.arange(count) * chunk.rows // count
        labels = chunk.targets.values[rows].astype(np.float64)
        if chunk.targets.levels is not None:
            labels = np.array(list(map(_as_number, chunk.targets.levels)))[labels.astype(np.intp)]
        columns = dict(zip(chunk.number_columns, chunk.numbers[rows].T.astype(np.float64), strict=True))
        for name, cells in chunk.cells.items():
            if name not in columns:
                cells = cells.take(rows)
                is_word = np.isnan(cells.numbers) & (cells.kinds != Kind.MISSING)
                hashes = uniform(hashing.text_keys(cells.levels), 0)
                columns[name] = np.where(is_word, hashes, cells.numbers)[cells.codes]
        seed = int(hashing.number_keys(np.nan_to_num(chunk.sums[:1].sum() + labels[:1]))[0]) + chunk.rows
        priorities = uniform(rows.astype(np.uint64), seed) * count / chunk.rows
        return cls(priorities, labels, columns)._trimmed()

    def merge(self, other: "Sample") -> "Sample":
        columns = {
            name: np.concatenate([part.columns.get(name, part.labels * np.nan) for part in (self, other)])
            for name in self.columns | other.columns
        }
        priorities = np.concatenate([self.priorities, other.priorities])
        return Sample(priorities, np.concatenate([self.labels, other.labels]), columns)._trimmed()

    def giveaways(self, columns: Iterable[Column], has_classes: bool) -> list[str]:
        """Those in whose order neighbouring rows have all but the same label."""
        _, codes, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        rows = len(codes)
        if rows < _LEAST_ROWS or rows - counts.max() < _LEAST_IN_OTHER_CLASSES:
            return []
        ranks = (counts.cumsum() - counts / 2)[codes]
        usual = 1 - ((counts / rows) ** 2).sum() if has_classes else 2 * ranks.var()
        found = []
        for column in (column for column in columns if column.name in self.columns):
            if isinstance(column, NumberColumn) and column.is_date and not has_classes:
                continue  # a series may well be smooth
            values = np.nan_to_num(self.columns[column.name], nan=np.inf)
            order = values.argsort(kind="stable")
            steps, unavoidable = np.diff(ranks[order]), len(counts) - 1
            if not isinstance(column, NumberColumn):  # levels have no order
                steps, unavoidable = steps[values[order][1:] == values[order][:-1]], 0
            if len(steps) < 0.8 * rows or (has_classes and len(counts) > rows / _LEAST_IN_OTHER_CLASSES):
                continue
            left = (np.count_nonzero(steps) - unavoidable) / len(steps) if has_classes else np.mean(steps**2)
            if left <= usual * (_LEFT_OF_CLASSES if has_classes else _LEFT_OF_RANKS):
                found.append(column.name)
        return found

    def _trimmed(self) -> "Sample":
        rows = self.priorities.argsort()[: _size(len(self.columns))]
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Sample(self.priorities[rows], self.labels[rows], columns)


def _size(columns: int) -> int:
    return min(_MOST_ROWS, max(_MOST_CELLS // max(columns, 1), 4 * _LEAST_ROWS))


def _as_number(label: object) -> float:
    return float(zlib.crc32(label.encode())) + 0.5 if isinstance(label, str) else float(label)  # type: ignore[arg-type]

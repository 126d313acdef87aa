"""The profile of a table, which also finds the rows that stray words make bad."""

from dataclasses import dataclass, replace

import numpy as np

from flinkml_opt.data.labels import is_yes_or_no
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.places import BadRow, LeftOut
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.data.source import Encoding, Plan, Profile
from flinkml_opt.data.tables.cells import Cells, Kind, count_strays
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.column_statistics import Statistics
from flinkml_opt.data.tables.column_types import expected_kind
from flinkml_opt.data.tables.plan import plan_table
from flinkml_opt.objective.vectors import Task
from flinkml_opt.serialization import storable


@storable("table-chunk")
class ProfilingTableChunk(TableChunk):
    def profile(self) -> Profile:
        return TableProfile.of(self)


@dataclass
class TableProfile(Profile):
    """A word is a stray only if few other rows of the whole input have one in its column.

    Until that is known, rows that `max_bad_rows` might have to leave out are held apart, uncounted.
    """

    statistics: Statistics
    left_out: LeftOut
    held: list[TableChunk]
    remarks: Remarks
    # Of the rows with a label such as "-", which is a class or a gap as the other labels turn out.
    placeholders: "TableProfile | None" = None

    @classmethod
    def of(cls, chunk: TableChunk) -> "TableProfile":
        labels = None if chunk.outline.label in chunk.outline.categorical_names else chunk.label_cells
        if labels is None or not len(rows := labels.rows_of(Kind.PLACEHOLDER)):
            return cls._of(chunk)
        apart = replace(chunk.take(rows), left_out=LeftOut(chunk.left_out.limit), label_gaps={})
        return replace(cls._of(chunk.without(rows)), placeholders=cls._of(apart))

    @classmethod
    def _of(cls, chunk: TableChunk) -> "TableProfile":
        if not chunk.left_out.limit:
            return cls(Statistics.of(chunk), chunk.left_out, [], chunk.remarks)
        doubtful = [np.empty(0, np.intp)]
        for cells in _text_columns(chunk).values():
            strays = (cells.strays(expected) for expected in (Kind.NUMBER, Kind.DATE))
            doubtful += [rows for rows in strays if len(rows) <= chunk.left_out.limit]
        rows = np.unique(np.concatenate(doubtful))
        held = [replace(chunk.take(rows), left_out=LeftOut(), kept=None, label_gaps={})] if len(rows) else []
        return cls(Statistics.of(chunk.without(rows)), chunk.left_out, held, chunk.remarks)

    def merge(self, other: Profile) -> "TableProfile":
        assert isinstance(other, TableProfile)
        self.statistics = self.statistics.merge(other.statistics)
        self.left_out = self.left_out.merge(other.left_out)
        self.remarks = self.remarks.merge(other.remarks)
        if other.placeholders:
            self.placeholders = (
                self.placeholders and self.placeholders.merge(other.placeholders)
            ) or other.placeholders
        self.held = self.held + other.held
        if self.held:
            self._release_held()
        return self

    def plan(self, options: DataOptions, task: Task | None, previous: Encoding | None) -> Plan:
        if apart := self.placeholders:
            self.placeholders = None
            self._settle_placeholders(apart, task)
        if self.held:
            self._leave_out_strays()
        return plan_table(self.statistics, self.left_out, self.remarks, options, task, previous)

    def _settle_placeholders(self, apart: "TableProfile", task: Task | None) -> None:
        labels, label = self.statistics.labels, self.statistics.outline.label
        among_numbers = expected_kind(self.statistics, -1, self._counts()[label]) == Kind.NUMBER
        among_answers = bool(labels.words) and all(map(is_yes_or_no, labels.words))
        if (among_numbers and (task == "regression" or len(labels.histogram.keys) != 1)) or (
            among_answers and set(apart.statistics.labels.words) == {"NA"}
        ):
            rows = apart.statistics.labels.rows + sum(chunk.rows for chunk in apart.held)
            self.left_out = self.left_out.merge(LeftOut(unlabelled=rows))
        else:
            self.merge(apart)

    def _counts(self) -> dict[str | None, np.ndarray]:
        """The cells of each kind in each column, held rows included."""
        counts = dict(zip(self.statistics.names, self.statistics.counts.copy(), strict=True))
        for chunk in self.held:
            texts = _text_columns(chunk)
            for name, cells in texts.items():
                counts[name][1:] += cells.counts()[1:]
            present = np.count_nonzero(~np.isnan(chunk.numbers), axis=0)
            for name, rows in zip(chunk.number_columns, present, strict=True):
                if name not in texts:
                    counts[name][Kind.DATE if name in chunk.date_columns else Kind.NUMBER] += rows
            if chunk.label_cells is None:
                counts[chunk.outline.label][Kind.NUMBER] += chunk.rows
        return counts

    def _release_held(self) -> None:
        """Count the rows that are in doubt no longer, so that those held stay few."""
        doubts = [
            (name, expected)
            for name, counts in self._counts().items()
            for expected in (Kind.NUMBER, Kind.DATE)
            if 0 < count_strays(counts, expected) <= self.left_out.limit
        ]
        held, self.held = self.held, []
        for chunk in held:
            texts = _text_columns(chunk)
            if any(name in texts and len(texts[name].strays(expected)) for name, expected in doubts):
                self.held.append(chunk)
            else:
                self.statistics = self.statistics.merge(Statistics.of(chunk))

    def _leave_out_strays(self) -> None:
        counts = self._counts()
        for chunk in self.held:
            causes = {}
            for name, cells in _text_columns(chunk).items():
                index = self.statistics.outline.positions.get(name, -1)
                if (expected := expected_kind(self.statistics, index, counts[name])) is not None:
                    for row in cells.strays(expected):
                        causes[row] = cells.stray_cause(row, name, expected)
            bad = [BadRow(chunk.origins.of(row), cause) for row, cause in causes.items()]
            self.left_out = self.left_out.merge(LeftOut(bad=bad))
            self.statistics = self.statistics.merge(Statistics.of(chunk.without(np.array(list(causes), int))))
        self.held = []


def _text_columns(chunk: TableChunk) -> dict[str, Cells]:
    """Those that might yet turn out to hold numbers or dates, the label's among them."""
    label = {chunk.outline.label: chunk.label_cells} if chunk.outline.label and chunk.label_cells else {}
    return {
        n: cells for n, cells in {**chunk.cells, **label}.items() if n not in chunk.outline.categorical_names
    }

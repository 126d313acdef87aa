"""Where a row came from, and the rows that were left out."""

import csv
import io
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flinkml_opt.data.streams import TextFile
from flinkml_opt.errors import InputError
from flinkml_opt.serialization import storable

_BAD_ROWS_SHOWN = 10


@storable("place")
@dataclass(frozen=True)
class Place:
    """A row. Its line is counted only when it is printed, as that means reading the file up to it."""

    # None for rows in memory.
    file: TextFile | None = None
    # The start of an earlier row of a text file, in bytes. None in a table, where rows have numbers.
    offset: int | None = None
    # The rows from there, or from the start of the file, to this one.
    row: int = 0
    # In CSV, where a row may span lines and an empty line is no row.
    delimiter: str | None = None
    # Whether `row` counts only the rows that a table's log has not deleted.
    live_only: bool = False
    # In an Avro file that was split, rows count from the first block after this byte.
    after_byte: int = 0

    def after(self, rows: int) -> "Place":
        return replace(self, row=self.row + int(rows))

    def among_live(self, deleted_before: int) -> "Place":
        return replace(self, row=self.row - deleted_before, live_only=True)

    @property
    def order(self) -> tuple[str, int, int]:
        return self.file.path if self.file else "", self.offset or self.after_byte, self.row

    def __str__(self) -> str:
        if self.file is None:
            return f"row {self.row + 1}" if self.offset is None else "a row"
        if self.offset is None:
            part = f" of the blocks after byte {self.after_byte:,}" * bool(self.after_byte)
            return f"{self.file.path}, {'live ' * self.live_only}row {self.row + 1}{part}"
        lines = self.row if self.delimiter is None else self._csv_lines(self.file, self.offset)
        return f"{self.file.path}, line {self.file.lines_before(self.offset) + lines + 1}"

    def _csv_lines(self, file: TextFile, offset: int) -> int:
        with file.open(offset) as stream:
            reader = csv.reader(
                io.TextIOWrapper(stream, "latin-1", newline=""), delimiter=self.delimiter or ","
            )
            lines, remaining = 0, self.row
            try:
                for cells in reader:
                    if cells and (remaining := remaining - 1) < 0:
                        break
                    lines = reader.line_num
            except csv.Error:  # a cell too long for this reader: take the other rows as a line each
                lines += remaining
            return lines


@storable("bad-row")
@dataclass(frozen=True)
class BadRow:
    place: Place
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


def earliest(*rows: BadRow | None) -> BadRow | None:
    return min(filter(None, rows), key=lambda row: row.place.order, default=None)


@storable("left-out")
@dataclass
class LeftOut:
    """Rows that were passed over. One bad row more than `limit` is an error."""

    limit: int = 0
    unlabelled: int = 0
    bad: list[BadRow] = field(default_factory=list)

    def add(self, place: Place, cause: str) -> None:
        self.bad.append(BadRow(place, cause))
        self._check()

    def merge(self, other: "LeftOut") -> "LeftOut":
        merged = LeftOut(
            max(self.limit, other.limit), self.unlabelled + other.unlabelled, self.bad + other.bad
        )
        merged._check()
        return merged

    def describe(self) -> tuple[dict[str, Any], list[str]]:
        """Keys for `--json`, and lines for a person."""
        bad = [str(row) for row in sorted(self.bad, key=lambda row: row.place.order)]
        lines = [f"Left out {count_of(self.unlabelled, 'row')} without a label."] * bool(self.unlabelled)
        if bad:
            lines += [
                f"Left out {count_of(len(bad), 'bad row')}:",
                *(f"  {b}" for b in bad[:_BAD_ROWS_SHOWN]),
            ]
        if len(bad) > _BAD_ROWS_SHOWN:
            lines.append("  --json lists them all.")
        return {"rows_without_label": self.unlabelled, "bad_rows": bad}, lines

    def _check(self) -> None:
        if len(self.bad) > self.limit:
            excess = f" (there are more bad rows than the {self.limit} that --max_bad_rows allows)"
            raise InputError(f"{earliest(*self.bad)}{excess if self.limit else ''}")


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """A user's value, fit for a message: short, and with no control characters."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def require_utf8(text: bytes, file: TextFile, offset: int) -> None:
    if np.frombuffer(text, np.uint8).max(initial=0) < 128:
        return
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{Place(file, offset + error.start)}: the text is not UTF-8, as the start of the file is. "
            "Name its encoding, as with --encoding cp1252"
        ) from error

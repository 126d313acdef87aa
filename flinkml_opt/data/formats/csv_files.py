"""Reading CSV files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from flinkml_opt.data.formats.csv_layout import Layout, sniff
from flinkml_opt.data.formats.splits import Part, Reader, byte_ranges
from flinkml_opt.data.places import BadRow, Place, count_of
from flinkml_opt.data.source import Request
from flinkml_opt.data.streams import LOOKAHEAD, TextFile, next_line
from flinkml_opt.data.tables.builder import CHUNK_BYTES, CHUNK_CELLS, Piece, chunks_of_pieces
from flinkml_opt.data.tables.cell_parsing import MISSING
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.selection import Header, Selection
from flinkml_opt.errors import InputError
from flinkml_opt.storage import FileInfo

# The text of a last row that is added to each piece. If it is not parsed as a row, a quote was open.
_SENTINEL = "\x1fend"
_LONGEST_QUOTE = 64 << 20


@dataclass(frozen=True)
class RowBoundary:
    """Finds where a row starts in the middle of a file, although a quoted cell may span lines.

    It goes by the nearest quote that can only open a cell or only close one. That can mislead, so the
    reader checks that each piece ends outside quotes: if the first starts at a row, then all do.
    """

    delimiter: str

    def __call__(self, text: bytes, at: int) -> int:
        edge = re.escape(self.delimiter.encode()) + rb"\r\n"
        telling = re.compile(rb'"(?:(?<=[%b]")(?=[^"%b])|(?<=[^"%b]")(?=[%b])())' % ((edge,) * 4))
        found = telling.search(text, at + 1, at + LOOKAHEAD)
        inside = found is not None and (text.count(b'"', at, found.start()) + (found[1] is not None)) % 2 == 1
        position = at
        while cut := next_line(text, position):
            inside ^= text.count(b'"', position, cut) % 2 == 1
            if not inside or found is None or cut > at + LOOKAHEAD // 2:
                return cut
            position = cut
        return 0


class CsvReader(Reader):
    def __init__(self, files: Sequence[FileInfo], request: Request) -> None:
        self._request = request
        first = next(filter(None, (self._sniff(file.path) for file in files)), None)
        if first is None:
            raise InputError(f"{files[0].path}: the input is empty")
        self._first = first
        header = self._header(first, None)
        self._selection = Selection.of(header, request, first.notes)
        self._first_positions = self._selection.locate(header)

    def cut(self, file: FileInfo, count: int) -> Iterable[Part]:
        layout = self._layout(file.path)
        if layout is None or self._request.options.whole_files or not layout.file.can_split():
            return [Part(file.path, file.size)]
        return byte_ranges(file, min(count, file.size // (len(layout.preamble) + 1)) or 1, layout)

    def read(self, parts: Sequence[Part]) -> Iterator[TableChunk]:
        return chunks_of_pieces((piece for part in parts for piece in self._pieces(part)), self._selection)

    def _sniff(self, path: str, decimal: str | None = None) -> Layout | None:
        options, model = self._request.options, self._request.encoding
        names = [str(options.label or "label"), *options.features, *options.ignore, *options.categorical]
        if isinstance(model, TableEncoding):
            names += model.input_columns
        return sniff(path, options, names, decimal)

    def _layout(self, path: str) -> Layout | None:
        if layout := self._first.fitted_to(path):
            return layout
        layout = self._sniff(path, self._first.decimal)
        if layout and layout.names and not self._first.names and self._request.encoding is None:
            # With so few rows to go by, the first row of a small shard may look like a header.
            return sniff(path, replace(self._request.options, header=False), (), self._first.decimal)
        return layout

    def _header(self, layout: Layout, first_names: Sequence[str] | None) -> Header:
        """A file with no header has the columns of the first file or of training, if it has as many."""
        if layout.names is not None:
            return Header(layout.names, layout.file.path)
        choices = [first_names or []]
        if isinstance(model := self._request.encoding, TableEncoding):
            choices += [model.input_columns, [n for n in model.input_columns if n != model.label_column]]
        names = next((names for names in choices if len(names) == layout.columns), None)
        origin = f"{layout.file.path} (in which no header was found)"
        return Header(names or list(map(str, range(layout.columns))), origin)

    def _pieces(self, part: Part) -> Iterator[Piece]:
        layout = part.layout or self._layout(part.path)
        if layout is None:
            return
        positions = self._first_positions
        if (layout.names, layout.columns) != (self._first.names, self._first.columns):
            positions = self._selection.locate(self._header(layout, self._selection.outline.columns))
        size = int(min(CHUNK_BYTES, CHUNK_CELLS * layout.bytes_per_cell)) * 4 // 5
        boundary = RowBoundary(layout.delimiter)
        unfinished, start = b"", 0
        for offset, text in layout.file.pieces(part.start, part.end, size, boundary, len(layout.preamble)):
            start, text = (start, unfinished + text) if unfinished else (offset, text)
            piece = self._parse(text, layout, positions, start)
            unfinished = text if piece is None else b""
            if piece is not None:
                yield piece
            elif len(unfinished) > _LONGEST_QUOTE:
                break
        if unfinished:
            split = ", or not before the file was split. If it is closed later, give --whole_files" * bool(
                part.end
            )
            raise InputError(
                f"{_last_row(unfinished, layout, start)}: a quote in this row is never closed{split}"
            )

    def _parse(self, text: bytes, layout: Layout, positions: list[int], offset: int) -> Piece | None:
        """None if the text ends inside quotes."""
        _require_utf8(text, layout.file, offset)
        has_quotes = b'"' in text
        if has_quotes:
            line_end = "" if text.endswith((b"\n", b"\r")) else "\n"
            text += f"{line_end}{_SENTINEL}{layout.delimiter * layout.columns}".encode()
        wanted = list(map(str, positions))
        table, invalid = _table(text, layout, wanted, [""] if self._selection.keep else MISSING)
        if has_quotes and not (invalid and invalid.pop().text.startswith(_SENTINEL)):
            return None
        place = _place(layout, offset)
        piece = Piece(
            table.select(wanted).rename_columns(self._selection.names), [(0, place)], layout.decimal
        )
        for earlier, row in enumerate(invalid):
            piece.runs.append((row.number - 1 - earlier, place.after(row.number)))
            if row.text.replace(layout.delimiter, "").strip(" \t\x1a"):
                cause = (
                    f"the row has {count_of(row.actual_columns, 'cell')}, and the table has {layout.columns}"
                )
                piece.malformed.append(BadRow(place.after(row.number - 1), cause))
        return piece


def _table(
    text: bytes, layout: Layout, wanted: list[str], nulls: Sequence[str], block_size: int = 0
) -> tuple[Any, list[Any]]:
    """Some columns as text, named by their positions, and the rows with another number of cells."""
    invalid: list[Any] = []

    def set_aside(row: Any) -> str:
        invalid.append(row)
        return "skip"

    names = list(map(str, range(layout.columns)))
    # Blocks that fit the processor's cache are quicker, as long as they hold many rows.
    block_size = block_size or max(
        1 << 20, min(len(text), int(2000 * layout.columns * layout.bytes_per_cell))
    )
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=b'"' in text,
                ignore_empty_lines=layout.columns > 1,  # in a single column, an empty line is a gap
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=list(dict.fromkeys(wanted)),
                null_values=nulls,
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if block_size > len(text):
            raise InputError(f"{layout.file.path}: {error}") from error
        return _table(text, layout, wanted, nulls, len(text) + 1)  # a row is longer than a block
    return table, invalid


def _place(layout: Layout, offset: int) -> Place:
    return Place(layout.file, offset, 0, layout.delimiter if layout.columns > 1 else None)


def _last_row(text: bytes, layout: Layout, offset: int) -> Place:
    table, invalid = _table(text, layout, ["0"], [])
    return _place(layout, offset).after(table.num_rows + len(invalid) - 1)


def _require_utf8(text: bytes, file: TextFile, offset: int) -> None:
    if np.frombuffer(text, np.uint8).max(initial=0) < 128:
        return
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{Place(file, offset + error.start)}: the text is not UTF-8, as the start of the file is. "
            "Name its encoding, as with --encoding cp1252"
        ) from error

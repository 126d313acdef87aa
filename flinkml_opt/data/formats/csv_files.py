"""Reading CSV files."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.csv

from flinkml_opt.data.formats.csv_dialect import LONGEST_ROW
from flinkml_opt.data.formats.csv_layout import KnownNames, Layout, sniff
from flinkml_opt.data.formats.listing import Listing
from flinkml_opt.data.formats.splits import FileRange, byte_ranges
from flinkml_opt.data.formats.table_reader import (
    Origin,
    TableReader,
    assembled,
    model_columns,
    named_columns,
    stored_columns,
)
from flinkml_opt.data.places import BadRow, Place, count_of, quoted, require_utf8
from flinkml_opt.data.source import Request
from flinkml_opt.data.tables.builder import CHUNK_BYTES, CHUNK_CELLS, TableBatch
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.selection import Header, Selection
from flinkml_opt.errors import InputError
from flinkml_opt.storage import FileInfo

# A label is taken to be cut short only beside one that is seen this often.
_USUAL_LABEL_ROWS = 5


class CsvReader(TableReader):
    def __init__(self, listing: Listing, request: Request) -> None:
        super().__init__(listing, request)
        trained_on = model_columns(request)
        if trained_on[:2] == ["0", "1"] and all(n.isdigit() or n in self._partitions for n in trained_on):
            trained_on = []  # positions, which are no names
        self._known = KnownNames(
            [*["label"] * (request.options.label is None), *named_columns(request), *trained_on]
        )
        layouts = (sniff(file, request.options, self._known, None) for file in listing.files)
        if (first := next(filter(None, layouts), None)) is None:
            raise InputError(f"{listing.files[0].path}: the input is empty")
        self._first = first
        self._first_header = self._header_of(first, [])
        self._selection = Selection.of(self._first_header, request, first.notes)
        self._first_positions = self._selection.locate(self._first_header)
        if first.names and request.encoding is None:
            self._known = KnownNames([name for name in first.names if name])

    def cut(self, file: FileInfo, count: int) -> Iterable[FileRange]:
        layout = self._layout(file)
        if layout is None or self._request.options.whole_files or not layout.file.can_split():
            return [FileRange(file, file.size)]
        return byte_ranges(file, min(count, file.size // (len(layout.preamble) + 1)) or 1, layout)

    def _layout(self, file: FileInfo) -> Layout | None:
        if layout := self._first.fitted_to(file):
            return layout
        options, decimal = self._request.options, self._first.decimal
        if not self._first.names and self._request.encoding is None:
            # With so few rows to go by, the first row of a small shard may look like a header.
            options = replace(options, header=False)
        return sniff(file, options, self._known, decimal)

    def _header_of(self, layout: Layout, first_names: Sequence[str]) -> Header:
        """A file with no header has the columns of the first file or of training, if it has as many."""
        if layout.names is not None:
            return self._header(layout.names, layout.file.path)
        choices = [first_names]
        if isinstance(model := self._request.encoding, TableEncoding):
            choices += [model.input_columns, [n for n in model.input_columns if n != model.label_column]]
        choices = [[name for name in names if name not in self._partitions] for names in choices]
        names = next((names for names in choices if len(names) == layout.columns), None)
        origin = f"{layout.file.path} (in which no header was found)"
        return self._header(names or list(map(str, range(layout.columns))), origin)

    def _batches(self, part: FileRange) -> Iterator[TableBatch]:
        layout = part.layout or self._layout(part.file)
        if layout is None:
            return
        header, positions = self._first_header, self._first_positions
        if (layout.names, layout.columns) != (self._first.names, self._first.columns):
            header = self._header_of(layout, self.columns)
            positions = self._selection.locate(header)
        origins = self._origins(header, positions, list(map(str, range(layout.columns))), part.path)
        for offset, text, is_rewritten in _standard_texts(part, layout):
            batch = self._parse(text, layout, origins, offset, is_rewritten)
            if not text.endswith((b"\n", b"\r")):
                self._refuse_cut_label(batch, origins, layout)
            yield batch

    def _parse(
        self, text: bytes, layout: Layout, origins: list[Origin], offset: int, is_rewritten: bool
    ) -> TableBatch:
        options = self._request.options
        is_r = layout.quotes_names and not self._selection.keep and "NA" not in options.not_missing
        nulls = ["", "NA"] if is_r else [""]
        table, invalid = _table(text, layout, stored_columns(origins), nulls, options.max_bad_rows)
        # Lines are counted by a plain CSV reader, which other dialects mislead.
        by_line = is_rewritten and (not table.num_rows or table.num_rows + len(invalid) >= text.count(b"\n"))
        place = Place(
            layout.file, offset, 0, None if by_line or layout.columns == 1 else layout.dialect.delimiter
        )
        batch = TableBatch(assembled(table, origins, self._selection.names), [(0, place)], layout.decimal)
        for earlier, (number, cells) in enumerate(invalid):
            batch.runs.append((number - 1 - earlier, place.after(number)))
            if cells:
                cause = f"the row has {count_of(cells, 'cell')}, and the table has {layout.columns}"
                batch.malformed.append(BadRow(place.after(number - 1), cause))
        return batch

    def _refuse_cut_label(self, batch: TableBatch, origins: list[Origin], layout: Layout) -> None:
        """A file whose copying stopped within its last label would have a class of one row."""
        label, names = self._selection.outline.label, self._selection.names
        if (
            label is None
            or origins[names.index(label)] != str(layout.columns - 1)
            or not batch.table.num_rows
        ):
            return
        labels = [(text or "").strip() for text in batch.table[label][-100_000:].to_pylist()]
        counts, last = Counter(labels), labels[-1]
        if not last or counts[last] > 1 or _USUAL_LABEL_ROWS * len(counts) > len(labels):
            return
        for whole, count in counts.items():
            is_same_number = (
                whole.startswith(last) and re.fullmatch(r"\d+\.0*", whole) and "." in whole[len(last) - 1 :]
            )
            if count >= _USUAL_LABEL_ROWS and whole.startswith(last) and not is_same_number:
                raise InputError(
                    f"{layout.file.path} seems cut short: it has no last line end, and its last label "
                    f"{quoted(last)}, seen once, is the start of {quoted(whole)}. If the file is whole, end "
                    "its last line"
                )


def _standard_texts(part: FileRange, layout: Layout) -> Iterator[tuple[int, bytes, bool]]:
    """A part's rows as plain CSV, in batches, each with its offset and whether it had to be rewritten."""
    dialect, file = layout.dialect, layout.file
    size = max(int(min(CHUNK_BYTES, CHUNK_CELLS * layout.bytes_per_cell)) * 4 // 5, 1)
    texts = file.batches(part.start, part.end, size, dialect.row_start, len(layout.preamble), LONGEST_ROW)
    start, unread = 0, b""
    for offset, lines in chain(texts, [(0, b"")]):
        require_utf8(lines, file, offset)
        start, unread = (start, unread + lines) if unread else (offset, lines)
        while unread:
            text, taken = dialect.standard(unread, layout.columns, is_last=not lines)
            if not taken:
                break
            if text:
                yield start, text, text != unread[:taken] or dialect.quote != '"'
            start, unread = start + taken, unread[taken:]
        if len(unread) > LONGEST_ROW:
            raise _open_quote(Place(file, start), f"not closed within the limit of {LONGEST_ROW >> 20} MB")
    if unread and part.end is not None and part.end < part.file.size:
        advice = f"If it is closed within {LONGEST_ROW >> 20} MB, which is the limit, give --whole_files"
        raise _open_quote(Place(file, start), f"not closed before the file was split. {advice}")
    if unread:
        raise _open_quote(Place(file, start), "never closed")


def _open_quote(place: Place, state: str) -> InputError:
    return InputError(f"{place}: a quote in this row is {state}. If quotes are plain text, give --quote none")


def _table(
    text: bytes, layout: Layout, wanted: list[str], nulls: list[str], max_bad_rows: int, block_size: int = 0
) -> tuple[Any, list[tuple[int, int]]]:
    """Some columns as text, named by their positions; and the number and cells of each row of another width.

    A blank row has 0 cells. Parsing stops, with no rows, at the first bad row that is one too many.
    """
    invalid: list[tuple[int, int]] = []
    bad_rows, dialect = 0, layout.dialect

    def set_aside(row: Any) -> str:
        nonlocal bad_rows
        is_bad = bool(row.text.strip(f" \t\x1a{dialect.delimiter}"))
        invalid.append((row.number, row.actual_columns * is_bad))
        bad_rows += is_bad
        return "error" if bad_rows > max_bad_rows else "skip"

    # Blocks that fit the processor's cache are quicker, as long as they hold many rows.
    block_size = block_size or max(
        1 << 20, min(len(text) + 1, int(2000 * layout.columns * layout.bytes_per_cell))
    )
    wanted = wanted or ["0"]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=block_size, column_names=list(map(str, range(layout.columns)))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=bool(dialect.quote) and dialect.quote.encode() in text,
                ignore_empty_lines=layout.columns > 1,  # in a single column, an empty line is a gap
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.string()),
                include_columns=wanted,
                null_values=nulls,
                quoted_strings_can_be_null="NA" not in nulls,
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid as error:
        if bad_rows > max_bad_rows:
            return pa.Table.from_arrays([pa.nulls(0, pa.string())] * len(wanted), wanted), invalid
        if block_size > len(text):
            raise InputError(f"{layout.file.path}: {error}") from error
        return _table(
            text, layout, wanted, nulls, max_bad_rows, len(text) + 1
        )  # a row is longer than a block
    return table, invalid

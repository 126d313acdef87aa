"""Reading files that have a JSON object on each line."""

import codecs
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from flinkml_opt.data.formats.listing import Listing
from flinkml_opt.data.formats.partitions import folder_values, text_cell
from flinkml_opt.data.formats.records import column_of, flat_table
from flinkml_opt.data.formats.splits import CSV_OPTIONS, FileRange, byte_ranges, refuse_options
from flinkml_opt.data.formats.table_reader import TableReader, assembled, named_columns
from flinkml_opt.data.places import BadRow, Place, require_utf8
from flinkml_opt.data.source import Request
from flinkml_opt.data.streams import TextFile
from flinkml_opt.data.tables.builder import CHUNK_BYTES, TableBatch, chunks_of_batches
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.names import matched_names, name_key
from flinkml_opt.data.tables.selection import Selection
from flinkml_opt.errors import InputError
from flinkml_opt.storage import FileInfo

_SAMPLE_BYTES = 64 << 10
# Writers omit nulls, so a field that is asked for is looked for this far before it is called absent.
_MOST_BYTES_SEARCHED = 16 << 20
# With more fields than this, and than this many times a row's, the keys are data and not names.
_MANY_FIELDS, _FIELDS_PER_ROW_FIELD = 500, 50
_DEEPEST_NESTING = 500


class JsonReader(TableReader):
    def __init__(self, listing: Listing, request: Request) -> None:
        super().__init__(listing, request)
        refuse_options(request.options, CSV_OPTIONS, "JSON lines")
        model = request.encoding.columns if isinstance(request.encoding, TableEncoding) else []
        needed = [*named_columns(request), *(column.name for column in model if not column.missing_share)]
        names, self._has_keys_as_data = self._sampled_fields(listing.files, needed)
        present = set(map(name_key, [*names, *self._partitions]))
        names += [c.name for c in model if c.missing_share and name_key(c.name) not in present]
        self._takes_all_fields = request.encoding is None and not request.options.features
        if self._has_keys_as_data and self._takes_all_fields:
            raise InputError(
                f"{listing.files[0].path}: its first rows have {len(names):,} different fields, and few in "
                "common. Choose the columns with --features"
            )
        header = self._header(names, listing.files[0].path)
        self._selection = Selection.of(header, request)
        self._selection.locate(header)

    def cut(self, file: FileInfo, count: int) -> Iterable[FileRange]:
        return byte_ranges(file, count) if self._text(file).can_split() else [FileRange(file, file.size)]

    def read(self, parts: Sequence[FileRange]) -> Iterator[TableChunk]:
        """A field that first appears in a later row is a column too, with gaps before."""
        usual, is_empty = self._selection.names, True
        for names, alike in groupby(self._all_batches(parts), lambda batch: batch.table.column_names):
            late, is_empty = names[len(usual) :], False
            selection = self._with_fields(late)
            yield from chunks_of_batches(
                (replace(p, table=p.table.select(selection.names)) for p in alike), selection
            )
        if is_empty:
            yield from chunks_of_batches([], self._selection)

    def _with_fields(self, late: list[str]) -> Selection:
        if not late:
            return self._selection
        # Profiles sort the columns if their chunks differ. So must one chunk, to agree with several.
        outline = self._selection.outline
        columns, features = sorted(outline.columns + late), sorted(outline.features + late)
        return replace(self._selection, outline=replace(outline, columns=columns, features=features))

    def _text(self, file: FileInfo) -> TextFile:
        return TextFile.listed(file, self._request.options.encoding)

    def _texts(self, part: FileRange, size: int) -> Iterator[tuple[Place, bytes]]:
        file = self._text(part.file)
        for offset, text in file.batches(part.start, part.end, size):
            require_utf8(text, file, offset)
            yield Place(file, offset), text if offset else text.removeprefix(codecs.BOM_UTF8)

    def _sampled_fields(self, files: Sequence[FileInfo], needed: list[str]) -> tuple[list[str], bool]:
        """The fields of the first rows, and whether they are too many to be names."""
        names: dict[str, None] = {}
        absent = {name_key(name) for name in needed if not name.lstrip("-").isdigit()}
        absent -= set(map(name_key, self._partitions))
        searched = rows = cells = 0
        first_fault = None
        for place, text in chain.from_iterable(
            self._texts(FileRange(f, f.size), _SAMPLE_BYTES) for f in files
        ):
            records, _, malformed = _records(text, place, len(text))
            found = dict.fromkeys(name for record in records for name in record if name not in names)
            names, absent = names | found, absent.difference(map(name_key, found))
            searched, rows, cells = searched + len(text), rows + len(records), cells + sum(map(len, records))
            first_fault = first_fault or next(iter(malformed), None)
            if (
                (first_fault and len(malformed) > len(records))
                or searched > _MOST_BYTES_SEARCHED
                or (names and not absent)
            ):
                break
        if first_fault and (not names or (absent and not self._request.options.max_bad_rows)):
            raise InputError(str(first_fault))
        if not names:
            raise InputError(f"{files[0].path}: the input is empty")
        return list(names), len(names) > max(_MANY_FIELDS, _FIELDS_PER_ROW_FIELD * cells / rows)

    def _batches(self, part: FileRange) -> Iterator[TableBatch]:
        """Their tables have the selection's columns, and then any fields that the sample lacked."""
        parser = _FastParser()
        wanted = None if self._takes_all_fields else set(map(name_key, self._selection.names))
        partition = folder_values(part.path)
        for place, text in self._texts(part, max(CHUNK_BYTES // 4, 1)):
            table: Any = None if self._has_keys_as_data else parser.table(text)
            lines, malformed = _lines_of_rows(text, table), list[BadRow]()
            if lines is None:
                records, lines, malformed = _records(text, place, self._request.options.max_bad_rows)
                table = _table_of(records, wanted)
            table = table.rename_columns([name.strip() for name in table.column_names])
            stored = matched_names(self.columns, table.column_names)
            origins = [
                stored.get(name) or (text_cell(partition[name]) if name in partition else pa.nulls(1))
                for name in self._selection.names
            ]
            known = {"", *stored.values()}
            late = [name for name in table.column_names if name not in known] if wanted is None else []
            table = assembled(table, [*origins, *late], [*self._selection.names, *late])
            yield TableBatch(table, _runs(lines, place), self._request.options.decimal, malformed, typed=True)


class _FastParser:
    """Arrow's parser, which takes only lines that are all good, with one type for each field."""

    def __init__(self) -> None:
        # Arrow takes text that looks like a date for one. Cells are read by our own rules.
        self._texts: list[Any] = []

    def table(self, text: bytes) -> Any:
        if not text.lstrip().startswith(b"{") or b"\nnull" in text:  # which Arrow takes for a row
            return None
        if _nests_too_deep(text):
            return None
        try:
            table = self._parse(text)
            if any(map(_dates_as_text, table.schema)):
                self._texts = [
                    found for field in table.schema if (found := _dates_as_text(field, texts_too=True))
                ]
                table = self._parse(text)
        except pa.ArrowException:
            return None
        table = flat_table(table)
        return table if 0 < table.num_columns == len(set(table.column_names)) else None

    def _parse(self, text: bytes) -> Any:
        return pyarrow.json.read_json(
            pa.py_buffer(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(pa.schema(self._texts)),
        )


def _nests_too_deep(text: bytes) -> bool:
    """Arrow's parser recurses without a limit. Brackets in strings count too, which costs only time."""
    characters = np.frombuffer(text, np.uint8) | 32  # square brackets become braces
    steps = 124 - characters[(characters == ord("{")) | (characters == ord("}"))].astype(np.int32)
    return bool(steps.cumsum().max(initial=0) > _DEEPEST_NESTING)


def _dates_as_text(field: Any, texts_too: bool = False) -> Any:
    """The part of a field that holds dates, typed as text, or None."""
    if pa.types.is_struct(field.type):
        children = [found for child in field.type if (found := _dates_as_text(child, texts_too))]
        return field.with_type(pa.struct(children)) if children else None
    is_chosen = pa.types.is_timestamp(field.type) or (texts_too and field.type == pa.string())
    return field.with_type(pa.string()) if is_chosen else None


def _lines_of_rows(text: bytes, table: Any) -> Sequence[int] | None:
    """The line of each of the table's rows, or None unless each has one to itself."""
    if table is None:
        return None
    if table.num_rows == text.count(b"\n") + (not text.endswith(b"\n")):
        return range(table.num_rows)
    lines = [number for number, line in enumerate(text.splitlines()) if line.strip()]
    return lines if len(lines) == table.num_rows else None


def _runs(lines: Sequence[int], place: Place) -> list[tuple[int, Place]]:
    if isinstance(lines, range) or not lines:
        return [(0, place)]
    return [
        (row, place.after(line)) for row, line in enumerate(lines) if not row or lines[row - 1] != line - 1
    ]


def _records(
    text: bytes, place: Place, max_bad_rows: int
) -> tuple[list[dict[str, Any]], list[int], list[BadRow]]:
    """Flat records, their lines, and the bad lines up to the first that is one too many."""
    records, lines, malformed = [], [], []
    for number, line in enumerate(text.splitlines()):
        if not line.strip(b" \t\x1a"):
            continue
        try:
            if not isinstance(record := json.loads(line.decode()), dict):
                raise ValueError("it holds another kind of value")
            if b"\\ud" in line or b"\\uD" in line:  # text that was cut within an emoji is no Unicode
                record = json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
            records.append(dict(_leaves(record, "")))
            lines.append(number)
        except (ValueError, RecursionError) as error:
            cause = (
                f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            malformed.append(BadRow(place.after(number), f"the line is not one whole JSON object ({cause})"))
            if len(malformed) > max_bad_rows:
                break
    return records, lines, malformed


def _leaves(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _table_of(records: list[dict[str, Any]], wanted: Collection[str] | None) -> Any:
    names = dict.fromkeys(name for record in records for name in record)
    chosen = [name for name in names if wanted is None or name_key(name) in wanted]
    columns = [column_of([record.get(name) for record in records]) for name in chosen]
    return pa.Table.from_arrays(columns or [pa.nulls(len(records))], chosen or [""])

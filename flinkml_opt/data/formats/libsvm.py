"""Reading LIBSVM files."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flinkml_opt.data.arrow import bitmap, from_numpy
from flinkml_opt.data.conditions import parse_conditions
from flinkml_opt.data.formats import libsvm_text
from flinkml_opt.data.formats.libsvm_text import Rows
from flinkml_opt.data.formats.listing import Listing
from flinkml_opt.data.formats.partitions import folder_values, text_cell
from flinkml_opt.data.formats.splits import (
    CSV_OPTIONS,
    FileRange,
    Reader,
    byte_ranges,
    fetched_ahead,
    refuse_options,
)
from flinkml_opt.data.labels import Targets
from flinkml_opt.data.matrices import csr_of
from flinkml_opt.data.places import LeftOut, Place
from flinkml_opt.data.source import Request
from flinkml_opt.data.streams import TextFile
from flinkml_opt.data.tables.selection import Header
from flinkml_opt.data.vectors import VectorChunk, VectorEncoding
from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.storage import FileInfo
from flinkml_opt.threads import map_on_threads

# The arrays that parsing makes of this much text stay in the processor's cache.
BATCH_BYTES = 1 << 20
CHUNK_BYTES = 56 << 20
_TABLE_OPTIONS = (
    *("label", "features", "ignore", "weight", "categorical", "hash_bits", "missing"),
    *("decimal", "numeric", "not_missing", "date_order", "validation_where", "fold_by", *CSV_OPTIONS),
)


class _ParsedLines(NamedTuple):
    lines: bytes
    place: Place
    # None if a line is malformed.
    rows: Rows | None


def _batch(file: TextFile, offset: int, text: bytes) -> _ParsedLines:
    lines = libsvm_text.plain_lines(text if offset else text.removeprefix(codecs.BOM_UTF8))
    try:
        return _ParsedLines(lines, Place(file, offset), libsvm_text.parse(lines))
    except ValueError:
        return _ParsedLines(lines, Place(file, offset), None)


class LibsvmReader(Reader):
    def __init__(self, listing: Listing, request: Request) -> None:
        self.request = request
        if not isinstance(self.request.encoding, VectorEncoding | None):
            raise InputError("the model was trained on a table's columns, and this input is LIBSVM")
        refuse_options(self.request.options, _TABLE_OPTIONS, "LIBSVM")
        if set(self.request.keep) - {"label"}:
            raise UsageError("the only column of a LIBSVM file that can be kept is 'label'")
        # Conditions may be on the label, on a feature by its index, and on partition folders.
        self._keys = list(dict.fromkeys([*listing.partitions, *folder_values(listing.files[0].path)]))
        header = Header(["label", *self._keys], "LIBSVM input")
        self._conditions = [
            (test.column if test.column.isdecimal() else header.named(test.column, "--where"), test)
            for test in parse_conditions(request.options.where)
        ]

    def cut(self, file: FileInfo, count: int) -> Iterable[FileRange]:
        return byte_ranges(file, count) if self._text(file).can_split() else [FileRange(file, file.size)]

    def read(self, parts: Sequence[FileRange]) -> Iterator[VectorChunk]:
        limit = self.request.options.max_bad_rows
        parsed: list[Rows] = []
        size, enough, left_out = 0, CHUNK_BYTES, LeftOut(limit)
        for part in fetched_ahead(parts):
            for batch in self._batches(part):
                if size >= enough:
                    yield self._chunk(parsed, left_out)
                    parsed, size, left_out = [], 0, LeftOut(limit)
                parsed.append(self._checked(batch, left_out))
                size += 12 * (len(parsed[-1].values) + len(parsed[-1].labels))
                # A pass makes and merges a whole gradient for each chunk, so wide rows need larger ones.
                enough = max(enough, min(16 * int(parsed[-1].indices.max(initial=0)), 3 * CHUNK_BYTES))
        yield self._chunk(parsed or [libsvm_text.parse(b"\n")], left_out)

    def _text(self, file: FileInfo) -> TextFile:
        return TextFile.listed(file, self.request.options.encoding)

    def _batches(self, part: FileRange) -> Iterator[_ParsedLines]:
        file = self._text(part.file)
        texts = file.batches(part.start, part.end, BATCH_BYTES)
        # An archive goes to one worker, which would leave the other cores idle.
        is_alone = part.end is None and part.size > BATCH_BYTES and not file.can_split()
        return (map_on_threads if is_alone else map)(lambda found: _batch(file, *found), texts)

    def _checked(self, batch: _ParsedLines, left_out: LeftOut) -> Rows:
        text, place, rows = batch
        if rows is None:
            lines = text.split(b"\n")
            for number, line in enumerate(lines):
                if cause := libsvm_text.fault(line):
                    left_out.add(place.after(number), cause)
                    lines[number] = b""
            rows = libsvm_text.parse(b"\n".join(lines))
        if self._conditions:
            assert place.file is not None
            rows = rows.take(self._passing(rows, place.file.path))
        if self.request.labelled and self.request.encoding:
            labels = self.request.encoding.labels
            unknown = labels.unknown_rows(Targets(rows.labels))
            for row in unknown[~np.isnan(rows.labels[unknown])][:1]:
                raise InputError(f"{place.after(rows.lines[row])}: {labels.unknown_label(rows.labels[row])}")
        return rows

    def _passing(self, rows: Rows, path: str) -> np.ndarray:
        passes = np.ones(len(rows.labels), bool)
        for name, condition in self._conditions:
            if name == "label":
                passes &= condition.mask(from_numpy(rows.labels)) & ~np.isnan(rows.labels)
            elif name in self._keys:
                passes &= condition.mask(text_cell(folder_values(path).get(name)))
            else:
                passes &= condition.mask(from_numpy(rows.feature(int(name))))
        return passes

    def _chunk(self, parsed: list[Rows], left_out: LeftOut) -> VectorChunk:
        labels, lengths, indices, values = (
            np.concatenate([getattr(rows, name) for rows in parsed])
            for name in ("labels", "lengths", "indices", "values")
        )
        parsed.clear()
        has_label = ~np.isnan(labels)
        if self.request.labelled and not has_label.all():
            left_out.unlabelled = int(np.count_nonzero(~has_label))
            stays = np.repeat(has_label, lengths)
            labels, lengths, indices, values = (
                labels[has_label],
                lengths[has_label],
                indices[stays],
                values[stays],
            )
        # Most files count from 1, so that the indices stored now are already those of the blocks.
        first_index = int(indices.min(initial=1))
        indices -= first_index
        matrix = csr_of(values, indices, lengths, int(indices.max(initial=-1)) + 1)
        kept = None
        if self.request.keep:
            buffers = [bitmap(~np.isnan(labels)), pa.py_buffer(labels)]
            kept = pa.Table.from_arrays(
                [pa.Array.from_buffers(pa.float64(), len(labels), buffers)], ["label"]
            )
        return VectorChunk(
            matrix, Targets(labels) if self.request.labelled else None, first_index, left_out, kept
        )

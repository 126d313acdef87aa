"""Parsing LIBSVM text with whole-array operations."""

import math
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import to_numpy
from flinkml_opt.data.matrices import csr_of
from flinkml_opt.data.options import MAX_FEATURES
from flinkml_opt.data.places import quoted
from flinkml_opt.objective.vectors import Floats

_COMMENT = re.compile(rb"#[^\n]*")
_QUERY_ID = re.compile(rb"qid:\d+(?=\s)")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SPACE, _NEWLINE, _COLON = b" \n:"


@dataclass(frozen=True)
class Rows:
    # NaN where a line has none.
    labels: Floats
    lengths: np.ndarray
    indices: np.ndarray
    values: Floats
    # The line of each row, from 0.
    lines: np.ndarray

    def take(self, chosen: np.ndarray) -> "Rows":
        """The rows whose flags are set."""
        pairs = np.repeat(chosen, self.lengths)
        labels, lengths, lines = self.labels[chosen], self.lengths[chosen], self.lines[chosen]
        return Rows(labels, lengths, self.indices[pairs], self.values[pairs], lines)

    def feature(self, index: int) -> Floats:
        values, pairs = np.zeros(len(self.labels)), np.flatnonzero(self.indices == index)
        values[self.lengths.cumsum().searchsorted(pairs, "right")] = self.values[pairs]
        return values


def plain_lines(text: bytes) -> bytes:
    """The same lines, each ending in a line feed, without comments and query ids."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not text.endswith(b"\n"):
        text += b"\n"
    if b"#" in text:
        text = _COMMENT.sub(b"", text)
    return _QUERY_ID.sub(b"", text) if b"q" in text else text


def parse(text: bytes) -> Rows:
    """Parse `plain_lines`. Raises ValueError if any is malformed, and `fault` then says which and why."""
    characters = np.frombuffer(text, np.uint8)
    # A field is what lies between two separators. It is empty where spaces repeat.
    ends = np.flatnonzero((characters <= _SPACE) | (characters == _COLON)).astype(np.int32)
    separators = characters.take(ends)
    starts = np.concatenate([np.zeros(1, np.int32), ends[:-1] + 1])
    is_index = separators == _COLON
    colons, line_ends = np.flatnonzero(is_index), np.flatnonzero(separators == _NEWLINE)
    odd = (separators < _SPACE) & ((separators < 9) | (separators > 13))
    if (is_index[1:] & is_index[:-1]).any() or odd.any() or b"x" in text or b"X" in text:
        raise ValueError("a field is out of place")  # Arrow would read 0x10 as 16
    is_label = (ends > starts) & ~is_index
    is_label[1:] &= ~is_index[:-1]
    label_fields = np.flatnonzero(is_label)
    label_lines = line_ends.searchsorted(label_fields)
    pairs_before = np.concatenate([[0], colons.searchsorted(line_ends)])
    first_in_line = colons.searchsorted(label_fields) == pairs_before[label_lines]
    if not first_in_line.all() or not np.diff(label_lines).all():
        raise ValueError("a value has no index")

    def fields(chosen: np.ndarray, kind: pa.DataType) -> np.ndarray:
        return _cast(text, starts.take(chosen), ends.take(chosen), kind)

    labels = np.full(len(line_ends), np.nan)
    labels[label_lines] = fields(label_fields, pa.float64())
    indices, values = fields(colons, pa.uint32()), fields(colons + 1, pa.float64())
    finite = np.isfinite(values).all() and np.isfinite(labels[label_lines]).all()
    if not finite or indices.max(initial=0) > MAX_FEATURES:
        raise ValueError("a number is out of range")
    lengths = np.diff(pairs_before)
    lines = np.flatnonzero((lengths > 0) | ~np.isnan(labels))
    matrix = csr_of(values, indices.view(np.int32), lengths[lines], MAX_FEATURES + 1)
    if not matrix.has_canonical_format:
        matrix = matrix.sorted_indices()
        if not matrix.has_canonical_format:
            raise ValueError("an index is repeated")
    return Rows(labels[lines], lengths[lines], matrix.indices, matrix.data, lines)


def fault(line: bytes) -> str | None:
    """What is wrong with a line, if anything."""
    fields = line.split()
    if fields and b":" not in fields[0] and not _is_finite(label := fields.pop(0)):
        several = ". Rows with several labels are not supported" if b"," in label else ""
        return f"the label {_shown(label)} is not a finite number{several}"
    seen = set()
    for field in fields:
        index, colon, value = field.partition(b":")
        if not colon or not index.isdigit():
            return f"{_shown(field)} is not INDEX:VALUE with a whole index of 0 or more"
        digits = index.lstrip(b"0")
        if len(digits) > 10 or int(digits or 0) > MAX_FEATURES:
            return f"the feature index {_shown(index)} is past the limit of {MAX_FEATURES:,}"
        if not _is_finite(value):
            return f"the value {_shown(value)} of feature {int(digits or 0)} is not a finite number"
        if digits in seen:
            return f"feature {int(digits or 0)} is given twice"
        seen.add(digits)
    return None


def _cast(text: bytes, starts: np.ndarray, ends: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """The numbers in some ranges of a text, which is not copied: the gaps between them are nulls."""
    offsets = np.empty(2 * len(starts) + 1, np.int32)
    offsets[:-1:2], offsets[1::2], offsets[-1] = starts, ends, len(text)
    every_other = b"\x55" * (len(starts) // 4 + 1)
    buffers = [pa.py_buffer(every_other), pa.py_buffer(offsets), pa.py_buffer(text)]
    strings = pa.Array.from_buffers(pa.binary(), 2 * len(starts), buffers, len(starts))
    return to_numpy(pc.cast(strings, kind))[::2].copy()


def _is_finite(field: bytes) -> bool:
    return _NUMBER.fullmatch(field) is not None and math.isfinite(float(field))


def _shown(field: bytes) -> str:
    return quoted(field.decode(errors="replace"))

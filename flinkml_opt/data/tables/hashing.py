"""Hashes of categories. Models store weights by them, so they are the same in every process and release."""

import hashlib
from typing import Any

import numpy as np

from flinkml_opt.data.tables.cells import Cells, Kind
from flinkml_opt.objective.row_keys import Bits, uniform
from flinkml_opt.objective.vectors import Floats

_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def level_keys(cells: Cells) -> Bits:
    """64 bits for each level. A number's come from its value, as a column of numbers has no spelling."""
    by_value = (cells.kinds == Kind.MISSING) | (np.abs(cells.numbers) < 2.0**53)
    return np.where(by_value, number_keys(cells.numbers), text_keys(cells.levels))


def number_keys(numbers: Floats) -> Bits:
    """Every gap has the same key."""
    return np.where(np.isnan(numbers), np.inf, numbers + 0.0).view(np.uint64)


def buckets(keys: Bits, column: str, bits: int) -> np.ndarray:
    seed = int.from_bytes(hashlib.sha256(column.casefold().encode()).digest()[:8])
    return (uniform(keys, seed) * (1 << bits)).astype(np.int32)


def text_keys(texts: Any) -> Bits:
    """The sum of a hash of each eight bytes and their position. Up to eight bytes are their own key."""
    _, offset_bytes, characters = texts.buffers()
    offsets = np.frombuffer(offset_bytes, np.int32, len(texts) + 1, 4 * texts.offset).astype(np.intp)
    padded, offsets = (
        bytes(memoryview(characters or b"")[offsets[0] : offsets[-1]]) + bytes(8),
        offsets - offsets[0],
    )
    word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    starts, lengths = offsets[:-1], np.diff(offsets)
    keys: Bits = word_at[starts] & _LOW_BYTES[np.minimum(lengths, 8)]
    if len(long := np.flatnonzero(lengths > 8)):
        words = (lengths[long] + 7) // 8
        firsts = words.cumsum() - words
        passed = 8 * (np.arange(words.sum()) - firsts.repeat(words))
        content = word_at[starts[long].repeat(words) + passed]
        content &= _LOW_BYTES[np.minimum(lengths[long].repeat(words) - passed, 8)]
        salts = uniform(passed.astype(np.uint64), 1).view(np.uint64)
        keys[long] = np.add.reduceat(uniform(content ^ salts, 2).view(np.uint64), firsts)
    return keys

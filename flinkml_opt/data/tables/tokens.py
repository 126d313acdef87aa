"""The tokens of a cell: the words and pairs of words in prose, or the items of a list of strings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flinkml_opt.data.arrow import from_numpy, from_strings, to_numpy
from flinkml_opt.data.tables.cells import Cells, Kind

# A list is held as one cell of text, with this before each item.
_ITEM_MARK = "\x01"
# Models store words as these rules split them, so the rules must never change.
_NO_WORD = r"[^\x00-\x7f\pL\pN\pM]"
_KEY_BITS = 63
_SPACES = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))


def holds_string_lists(kind: Any) -> bool:
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        return False
    item = kind.value_type.value_type if pa.types.is_dictionary(kind.value_type) else kind.value_type
    return item in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def lists_as_cells(lists: Any) -> Any:
    """One text for each list, or a null for a null."""
    mark, empty = from_strings([_ITEM_MARK, ""])
    items = pc.replace_substring(pc.cast(lists.flatten(), pa.string()), _ITEM_MARK, " ").fill_null(empty)
    ends = np.append(0, to_numpy(pc.list_value_length(lists), 0).cumsum()).astype(np.int32)
    joined = pc.binary_join(pa.ListArray.from_arrays(from_numpy(ends), items, mask=lists.is_null()), mark)
    return pc.binary_join_element_wise(empty, joined, mark)


def count_words(texts: Any) -> np.ndarray:
    """For each text, a quick count: one more than its runs of spaces."""
    offsets, characters = _buffers(texts)
    is_space = characters <= ord(" ")
    starts = np.flatnonzero(is_space[:-1] & ~is_space[1:])
    return np.diff(starts.searchsorted(offsets)) + 1


@dataclass(frozen=True)
class Tokens:
    """How often each text has each token. The three arrays have an item for each such pair, by token."""

    # An Arrow array of strings.
    distinct: Any
    levels: np.ndarray
    tokens: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, cells: Cells, *, is_list: bool) -> "Tokens":
        """Gaps have none."""
        present = np.flatnonzero(cells.kinds != Kind.MISSING)
        tokens = cls.of_texts(cells.levels.take(from_numpy(present)), is_list=is_list)
        return cls(tokens.distinct, present[tokens.levels], tokens.tokens, tokens.counts)

    @classmethod
    def of_texts(cls, texts: Any, *, is_list: bool = False) -> "Tokens":
        lists = pc.split_pattern(texts, _ITEM_MARK) if is_list else pc.ascii_split_whitespace(_plain(texts))
        items = pc.utf8_trim_whitespace(lists.flatten()) if is_list else lists.flatten()
        is_token = to_numpy(pc.binary_length(items)) > 0
        encoded = items.filter(from_numpy(is_token)).dictionary_encode()
        distinct, tokens = encoded.dictionary, to_numpy(encoded.indices).astype(np.int64)
        levels = np.repeat(np.arange(len(texts)), to_numpy(pc.list_value_length(lists)))[is_token]
        if is_list:
            return cls(distinct, *_counted(levels, tokens, len(texts))[1:])
        # A pair's code follows those of the words.
        firsts, size = np.flatnonzero(levels[1:] == levels[:-1]), len(distinct)
        pairs = (tokens[firsts] + 1) * size + tokens[firsts + 1]
        codes, *found = _counted(np.append(levels, levels[firsts]), np.append(tokens, pairs), len(texts))
        halves = (distinct.take(from_numpy(half)) for half in np.divmod(codes[size:] - size, max(size, 1)))
        return cls(
            pa.concat_arrays([distinct, pc.binary_join_element_wise(*halves, from_strings(" ")[0])]), *found
        )

    def rows_with_each(self, rows_of_levels: np.ndarray) -> np.ndarray:
        return np.bincount(self.tokens, rows_of_levels[self.levels], len(self.distinct)).astype(np.int64)


def _counted(levels: np.ndarray, codes: np.ndarray, texts: int) -> tuple[np.ndarray, ...]:
    """The distinct codes in order, and then the arrays of `Tokens`. One sort does it all."""
    bits = texts.bit_length()
    if int(codes.max(initial=0)).bit_length() + bits > _KEY_BITS:
        distinct, positions = np.unique(codes, return_inverse=True)
        return distinct, *_counted(levels, positions, texts)[1:]
    found, counts = np.unique(codes << bits | levels, return_counts=True)
    is_new = np.diff(found >> bits, prepend=-1) > 0
    return found[is_new] >> bits, found & ((1 << bits) - 1), is_new.cumsum() - 1, counts


def _plain(texts: Any) -> Any:
    """In lower case, with a space for all but letters and digits."""
    if _buffers(texts)[1].max(initial=0) > 127:
        not_ascii = pc.invert(pc.string_is_ascii(texts))
        cleaned = pc.replace_substring_regex(pc.utf8_lower(texts.filter(not_ascii)), _NO_WORD, " ")
        texts = pc.replace_with_mask(texts, not_ascii, cleaned)
    offsets, characters = _buffers(texts)
    plain = characters.tobytes().lower().translate(_SPACES)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(plain))


def _buffers(texts: Any) -> tuple[np.ndarray, np.ndarray]:
    _, offset_bytes, characters = texts.buffers()
    offsets = np.frombuffer(offset_bytes or bytes(4), np.int32, len(texts) + 1, 4 * texts.offset)
    return offsets - offsets[0], np.frombuffer(characters or b"", np.uint8)[offsets[0] : offsets[-1]]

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
    """How often each text has each token. The three arrays have an item for each such pair, by text."""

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
        if not is_list and len(firsts := np.flatnonzero(levels[1:] == levels[:-1])):
            pairs = from_numpy(tokens[firsts] * len(distinct) + tokens[firsts + 1]).dictionary_encode()
            halves = (
                distinct.take(from_numpy(h)) for h in np.divmod(to_numpy(pairs.dictionary), len(distinct))
            )
            levels = np.concatenate([levels, levels[firsts]])
            tokens = np.concatenate([tokens, to_numpy(pairs.indices) + len(distinct)])
            distinct = pa.concat_arrays(
                [distinct, pc.binary_join_element_wise(*halves, from_strings(" ")[0])]
            )
        found, counts = np.unique(levels * len(distinct) + tokens, return_counts=True)
        levels, tokens = np.divmod(found, max(len(distinct), 1))
        return cls(distinct, levels, tokens, counts)

    def rows_with_each(self, rows_of_levels: np.ndarray) -> np.ndarray:
        return np.bincount(self.tokens, rows_of_levels[self.levels], len(self.distinct)).astype(np.int64)


def _plain(texts: Any) -> Any:
    """In lower case, with a space for all but letters and digits."""
    if _buffers(texts)[1].max(initial=0) > 127:
        texts = pc.replace_substring_regex(pc.utf8_lower(texts), _NO_WORD, " ")
    offsets, characters = _buffers(texts)
    plain = characters.tobytes().lower().translate(_SPACES)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(plain))


def _buffers(texts: Any) -> tuple[np.ndarray, np.ndarray]:
    _, offset_bytes, characters = texts.buffers()
    offsets = np.frombuffer(offset_bytes or bytes(4), np.int32, len(texts) + 1, 4 * texts.offset)
    return offsets - offsets[0], np.frombuffer(characters or b"", np.uint8)[offsets[0] : offsets[-1]]

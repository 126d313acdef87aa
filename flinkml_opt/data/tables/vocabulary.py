"""The counts behind a text column's features: of its levels, or of its words or items.

What a column is shows only in the whole input. So a chunk splits its cells into words at once if they are
plainly prose, and else counts them whole, which leaves both ways open.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flinkml_opt.data.tables.cells import Kind
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.tally import MOST_BYTES, Tally

# Prose has this many words in a cell on average, so names are none. It has more distinct cells than
# `_MANY_CELLS`, or more than `_FEW_CELLS` that seldom repeat, so a category with long names is none.
_WORDS_IN_PROSE, _WORDS_IN_PLAIN_PROSE = 5.5, 9
_FEW_CELLS, _MANY_CELLS, _SELDOM = 20, 1000, 10
_CELLS_AT_ONCE = 1 << 16


@dataclass
class Vocabulary:
    # The cells that were counted whole, and the rows that have each token among the others.
    levels: Tally = field(default_factory=Tally)
    tokens: Tally = field(default_factory=Tally)
    rows: int = 0
    words: int = 0
    listed_rows: int = 0
    # Whether the user said that it is a category.
    is_declared: bool = False

    @classmethod
    def of(cls, chunk: TableChunk, name: str) -> "Vocabulary":
        from flinkml_opt.data.tables.tokens import count_words

        cells, outline = chunk.cells[name], chunk.outline
        rows = np.bincount(cells.codes, minlength=len(cells.kinds)) * (cells.kinds != Kind.MISSING)
        total = int(rows.sum())
        if name in chunk.number_positions:
            return cls(Tally.of(cells.levels, rows), rows=total, words=total)
        if name in chunk.list_columns:
            return cls(tokens=_tokens(cells.levels, rows, is_list=True), listed_rows=total)
        lengths = np.where(cells.kinds == Kind.WORD, count_words(cells.levels), 1)  # a date may have spaces
        vocabulary = cls(rows=total, words=int(lengths @ rows))
        is_plain_prose = len(rows) > _MANY_CELLS + 1 and vocabulary.words >= _WORDS_IN_PLAIN_PROSE * total
        vocabulary.is_declared = name in outline.categorical_names and name not in outline.typed_categories
        if outline.has_form(name, "words"):
            vocabulary.tokens = _tokens(cells.levels, rows)
        elif is_plain_prose and not vocabulary.is_declared:
            vocabulary.tokens = _tokens(cells.levels, rows * (lengths > 1))
        else:  # a hashed column needs no levels, and cells of one word add none to prose
            vocabulary.levels = Tally.of(cells.levels, rows if chunk.needs_levels else rows * (lengths > 1))
        return vocabulary

    def merge(self, other: "Vocabulary", distinct: int) -> "Vocabulary":
        self._split_if_large()
        other._split_if_large()
        return Vocabulary(
            self.levels.merge(other.levels, distinct if self.words < _WORDS_IN_PROSE * self.rows else 0),
            self.tokens.merge(other.tokens),
            self.rows + other.rows,
            self.words + other.words,
            self.listed_rows + other.listed_rows,
            self.is_declared or other.is_declared,
        )

    def is_prose(self, distinct: int) -> bool:
        is_varied = distinct > _MANY_CELLS or (distinct > _FEW_CELLS and self.rows < _SELDOM * distinct)
        return is_varied and self.words >= _WORDS_IN_PROSE * self.rows > 0

    def all_tokens(self) -> Tally:
        """Once the column is known to be prose or lists. It has no levels after this."""
        from flinkml_opt.data.tables.tokens import count_words

        if self.levels.parts:
            texts, rows = self.levels.summed()
            self.tokens.merge(_tokens(texts, rows * (count_words(texts) > 1)))
            self.levels = Tally()
        return self.tokens

    def _split_if_large(self) -> None:
        """Before a tally of prose would forget its cells, nearly all of which are rare."""
        if (
            self.words >= _WORDS_IN_PROSE * self.rows
            and not self.is_declared
            and self.levels.nbytes > MOST_BYTES // 4
        ):
            self.all_tokens()


def _tokens(texts: Any, rows: np.ndarray, *, is_list: bool = False) -> Tally:
    from flinkml_opt.data.arrow import from_numpy
    from flinkml_opt.data.tables.tokens import Tokens

    tally, used = Tally(), np.flatnonzero(rows)
    for start in range(0, len(used), _CELLS_AT_ONCE):
        some = used[start : start + _CELLS_AT_ONCE]
        tokens = Tokens.of_texts(texts.take(from_numpy(some)), is_list=is_list)
        tally.merge(Tally.of(tokens.distinct, tokens.rows_with_each(rows[some])))
    return tally

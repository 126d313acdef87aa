"""The terms that give a cell several features: the words of prose, and the items of a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from flinkml_opt.data.tables import hashing
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import TextColumn
from flinkml_opt.data.tables.terms.base import Graph, Term, look_up, positions_among
from flinkml_opt.data.tables.terms.grammar import written
from flinkml_opt.errors import UsageError
from flinkml_opt.objective.vectors import Floats, Matrix
from flinkml_opt.serialization import storable

# The Euclidean length of a cell's features. At 1, the default penalty would leave the words little to say.
ROW_LENGTH = 8.0


@dataclass(frozen=True)
class TokenTerm(Term):
    """A feature for each of `vocabulary`. Other tokens add nothing."""

    column: TextColumn
    vocabulary: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    def features(self, chunk: TableChunk) -> Matrix:
        from flinkml_opt.data.tables.tokens import Tokens

        cells = chunk.cells.get(self.column.name)
        if cells is None or not self.width:
            return sparse.csr_array((chunk.rows, self.width))
        tokens = Tokens.of(cells, is_list=self.column.is_list)
        features = self._find(tokens.distinct)[tokens.tokens]
        known = features >= 0
        levels, features = tokens.levels[known], features[known]
        values = self._values(levels, features, tokens.counts[known])
        places = levels.astype(np.int32), features.astype(np.int32)
        by_level = sparse.csr_array((values, places), shape=(len(cells.kinds), self.width))
        return by_level[cells.codes.astype(np.int32)]

    def positions_in(self, earlier: Self) -> np.ndarray:
        return positions_among(self.vocabulary, earlier.vocabulary)

    def _values(self, levels: np.ndarray, features: np.ndarray, counts: np.ndarray) -> Floats:
        return np.ones(len(features))

    def _find(self, tokens: Any) -> np.ndarray:
        known, order = self._keys
        keys = hashing.text_keys(tokens)
        rising, nearest = keys.argsort(), np.empty(len(keys), np.intp)
        nearest[rising] = known[:-1].searchsorted(keys[rising])  # in order, the search stays in the cache
        return np.where(known[nearest] == keys, order[nearest], -1)

    @cached_property
    def _keys(self) -> tuple[np.ndarray, np.ndarray]:
        """Arrow's own look-up would index the whole vocabulary again for every batch of rows."""
        from flinkml_opt.data.arrow import from_strings

        keys = hashing.text_keys(from_strings(self.vocabulary))
        order = keys.argsort()
        return keys[order], order


@storable("words-term")
@dataclass(frozen=True)
class Words(TokenTerm):
    """tf-idf of words and pairs of words: (1 + log count) * `rarities`, scaled to `length` in each row."""

    form = "words"
    rarities: Sequence[float]
    length: float

    def __post_init__(self) -> None:
        if len(self.rarities) != self.width or min(self.rarities, default=1) <= 0:
            raise ValueError(f"each word of {self.column.name!r} needs a rarity above 0")

    def names(self) -> list[str]:
        return [f"words({self.column.name})={word}" for word in self.vocabulary]

    def onnx(self, graph: Graph, weights: Floats) -> str:
        raise UsageError(
            f"cannot export to ONNX: the model reads the words of {self.column.name!r}, and ONNX has no "
            "operator that splits text as training did. To do without them, name the column in --ignore"
        )

    def _values(self, levels: np.ndarray, features: np.ndarray, counts: np.ndarray) -> Floats:
        values = (1 + np.log(counts)) * self._rarities[features]
        return values * self.length / np.sqrt(np.bincount(levels, values**2))[levels]  # type: ignore[no-any-return]

    @cached_property
    def _rarities(self) -> Floats:
        return np.array(self.rarities, np.float64)


@storable("items-term")
@dataclass(frozen=True)
class Items(TokenTerm):
    """An indicator for each string that a list may hold."""

    form = "items"

    def __str__(self) -> str:
        return written(self.column.name)

    def names(self) -> list[str]:
        return [f"{self.column.name}={item}" for item in self.vocabulary]

    def onnx(self, graph: Graph, weights: Floats) -> str:
        apply = graph.apply
        codes = apply(
            "ai.onnx.ml.LabelEncoder",
            graph.input(self.column.name, object, f"{self.column.name} items"),
            keys_strings=list(self.vocabulary),
            values_int64s=list(range(self.width)),
            default_int64=-1,
        )
        # An item counts once, however often its list has it.
        alike = apply("Equal", apply("Unsqueeze", codes, [1]), apply("Unsqueeze", codes, [2]))
        copies = apply("ReduceSum", graph.cast(alike, float), [2], keepdims=int(weights.ndim > 1))
        return apply("ReduceSum", apply("Div", look_up(graph, weights, codes), copies), [1], keepdims=0)

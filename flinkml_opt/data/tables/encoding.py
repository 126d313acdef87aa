"""How a table's columns become features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from flinkml_opt.data.drift import Drift
from flinkml_opt.data.feature_names import FeatureNames
from flinkml_opt.data.labels import LabelEncoding
from flinkml_opt.data.places import count_of
from flinkml_opt.data.source import Chunk, Encoding
from flinkml_opt.data.tables.cells import WORDS_FOR_GAPS, Kind
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import (
    CategoryColumn,
    Column,
    HashedColumn,
    NumberColumn,
    TextColumn,
    VectorColumn,
)
from flinkml_opt.data.tables.names import matched_names
from flinkml_opt.data.tables.terms.assembly import features_of
from flinkml_opt.data.tables.terms.base import Term
from flinkml_opt.data.tables.terms.categories import Hashed, Levels, Vector
from flinkml_opt.data.tables.terms.numbers import Gap, Linear
from flinkml_opt.data.tables.terms.stored import term_to_json
from flinkml_opt.errors import InputError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.vectors import Matrix
from flinkml_opt.serialization import settings_of, storable

GROUPS: dict[str, type] = {
    "numbers": NumberColumn,
    "categories": CategoryColumn,
    "hashed": HashedColumn,
    "vectors": VectorColumn,
    "texts": TextColumn,
}


@storable("table-encoding")
@dataclass(frozen=True)
class TableEncoding(Encoding):
    """The columns that a model reads, and their terms. With no `terms`, the features are, in order:

    1. one for each of `numbers`, named as the column is;
    2. an indicator for each of those that had gaps, named `age is missing`;
    3. an indicator for each level of each of `categories`, named `city=Oslo` or `city is missing`;
    4. if there are `hashed` columns, 2 ** `hash_bits` that they share, named `hash[7]`;
    5. the values of each of `vectors`, named `embedding[0]`.
    """

    labels: LabelEncoding
    numbers: Sequence[NumberColumn] = ()
    categories: Sequence[CategoryColumn] = ()
    hashed: Sequence[HashedColumn] = ()
    vectors: Sequence[VectorColumn] = ()
    hash_bits: int = 0
    label_column: str | None = None
    # Every column of the training input in its order, to name those of a file with no header.
    input_columns: Sequence[str] = ()
    # The spellings of a gap that training was given, besides the usual ones.
    missing: Sequence[str] = ()
    # The column of row weights in training. Models of format 1 do not say.
    weight_column: str | None = None
    # The version of the reading rules that training used, and so prediction does.
    rules: int = 1
    # The usual spellings of a gap that training was told are values.
    not_missing: Sequence[str] = ()
    # Whether training's format had real nulls.
    typed: bool = False
    texts: Sequence[TextColumn] = ()
    terms: Sequence[Term] | None = None
    # Whether they come from `--terms`, so that training from this model keeps them.
    has_named_terms: bool = False
    # While a fit lasts: whether `auto` was asked for, and the positions in `terms` of those that it proposes.
    is_auto: bool = False
    chosen_by_auto: Sequence[int] = ()

    @cached_property
    def columns(self) -> list[Column]:
        """Those that prediction needs."""
        return [*self.numbers, *self.categories, *self.hashed, *self.vectors, *self.texts]

    @cached_property
    def hashed_names(self) -> set[str]:
        return {column.name for column in self.hashed}

    @cached_property
    def gap_words_as_levels(self) -> dict[str, set[str]]:
        """For each category, the levels such as NA that would be gaps in a format without nulls."""
        return {column.name: set(WORDS_FOR_GAPS).intersection(column.levels) for column in self.categories}

    def all_terms(self) -> list[Term]:
        """In the order of their features."""
        return list(self._terms)

    def with_terms(self, terms: Sequence[Term]) -> "TableEncoding":
        """With the features of just these terms. It reads no column that they do not use."""
        used = {name for term in terms for name in term.columns}
        groups = grouped([column for column in self.columns if column.name in used])
        return replace(
            self, **groups, terms=list(terms), has_named_terms=True, is_auto=False, chosen_by_auto=()
        )

    def renamed(self, names: Mapping[str, str]) -> "TableEncoding":
        columns = {c.name: replace(c, name=names.get(c.name, c.name)) for c in self.columns}
        return replace(
            self,
            **grouped(list(columns.values())),
            terms=self.terms and [term.with_columns(columns) for term in self.terms],
            input_columns=[names.get(name, name) for name in self.input_columns],
        )

    @cached_property
    def width(self) -> int:
        return sum(term.width for term in self._terms)

    @cached_property
    def plain_numbers(self) -> list[str] | None:
        """The columns, if the features are just their values."""
        are_plain = all(isinstance(term, Linear) and not term.origin for term in self._terms)
        return [term.column.name for term in self._terms] if are_plain else None

    def layout(self) -> list[tuple[Term, range]]:
        """Each term, and its features."""
        ends = accumulate(term.width for term in self._terms)
        return [(term, range(end - term.width, end)) for term, end in zip(self._terms, ends, strict=True)]

    def feature_names(self) -> Sequence[str]:
        return FeatureNames([term.names() for term in self._terms])

    def feature_sources(self) -> list[tuple[range, tuple[str, ...]]]:
        """The features in runs, in order, each with the input columns that it comes from."""
        return [(features, term.columns) for term, features in self.layout()]

    def features(self, chunk: Chunk) -> Matrix:
        if not isinstance(chunk, TableChunk):
            raise InputError("the model was trained on a table's columns, and this input has vectors")
        if not chunk.rows:
            return np.empty((0, self.width))
        if self.plain_numbers == chunk.number_columns and np.isfinite(chunk.sums).all():
            return chunk.numbers
        return features_of(self._terms, chunk)

    def block(self, chunk: Chunk) -> Block:
        features, targets = self.features(chunk), chunk.targets
        assert isinstance(chunk, TableChunk)
        has_placeholders = chunk.label_cells and (chunk.label_cells.kinds == Kind.PLACEHOLDER).any()
        if targets is not None and (chunk.left_out.limit or has_placeholders):
            # Only the whole input shows which words are strays or gaps, so their rows are still here.
            strays = [chunk.cells[c.name].strays(c.kind) for c in self.numbers if c.name in chunk.cells]
            if len(bad := np.concatenate([*strays, self.labels.unknown_rows(targets)])):
                weights = np.ones(chunk.rows) if targets.weights is None else targets.weights.copy()
                weights[bad] = 0.0
                targets = replace(targets, weights=weights)
        return replace(self.labels.block(features, targets), groups=chunk.groups)

    def positions_in(self, previous: Encoding) -> np.ndarray:
        if not isinstance(previous, TableEncoding):
            raise InputError("the initial model was trained on vectors, and this input is a table")
        renamed = previous.renamed(
            matched_names(*([column.name for column in e.columns] for e in (previous, self)))
        )
        earlier = {term.key: (term, features.start) for term, features in renamed.layout()}
        positions = np.full(self.width, -1, np.intp)
        for term, features in self.layout():
            if term.key in earlier:
                counterpart, start = earlier[term.key]
                found = term.positions_in(counterpart)
                positions[features.start : features.stop] = np.where(found < 0, -1, found + start)
        return positions

    def drift(self, chunk: Chunk) -> Drift:
        assert isinstance(chunk, TableChunk)
        drift = Drift(chunk.rows, left_out=chunk.left_out, remarks=chunk.remarks)
        complete = {
            name for name, total in zip(chunk.number_columns, chunk.sums, strict=True) if total == total
        }
        for column in self.columns:
            if column.name in complete or isinstance(column, VectorColumn):
                gaps = np.empty(0, np.intp)
            elif column.name in chunk.cells and not isinstance(column, NumberColumn):
                gaps = chunk.cells[column.name].rows_of(Kind.MISSING)
            else:
                gaps = np.flatnonzero(np.isnan(chunk.values(column.name)))
            drift.missing[column.name] = len(gaps)
            if isinstance(column, NumberColumn):
                if (not column.is_date or column.name in self._straight) and len(
                    far := column.far_outside(chunk)
                ):
                    drift.far[column.name] = len(far), float(far.min()), float(far.max())
            elif isinstance(column, CategoryColumn):
                unknown = column.positions(chunk) == (
                    -1 if column.other_share is None else len(column.levels) - 1
                )
                drift.unseen[column.name] = int(unknown.sum() - unknown[gaps].sum())
            elif isinstance(column, HashedColumn):
                drift.unseen[column.name], drift.unknown[column.name] = column.count_unseen(chunk)
        return drift

    def describe_drift(self, drift: Drift) -> tuple[dict[str, Any], list[str]]:
        rare = {c.name: c.other_share for c in self.categories if c.other_share is not None}
        report, warnings = drift.describe(
            {column.name: column.missing_share for column in self.columns}, rare
        )
        for column in self.numbers:
            if column.name in drift.far and column.low is not None and column.high is not None:
                rows, least, greatest = drift.far[column.name]
                furthest = least if column.low - least > greatest - column.high else greatest
                report["columns"][column.name]["far_outside_range"] = rows
                warnings.append(
                    f"In {count_of(rows, 'row')}, {column.name!r} is far outside training's range of "
                    f"{column.shown(column.low)} to {column.shown(column.high)}, "
                    f"as far as {column.shown(furthest)}."
                )
        return report, warnings

    def to_json(self) -> dict[str, Any]:
        # An encoding of format 1 is written as it was, since checkpoints hold its digest.
        newer = {
            "weight_column": self.weight_column,
            "not_missing": list(self.not_missing),
            "typed": self.typed,
            "rules": self.rules if self.rules > 1 else None,
            "texts": list(map(settings_of, self.texts)),
            "has_named_terms": self.has_named_terms,
        }
        return {
            "kind": "table",
            "classes": self.labels.to_json(),
            **{
                group: [settings_of(column) for column in getattr(self, group)]
                for group in GROUPS
                if group != "texts"
            },
            "hash_bits": self.hash_bits,
            "label_column": self.label_column,
            "input_columns": list(self.input_columns),
            "missing": list(self.missing),
            **{name: value for name, value in newer.items() if value},
            **({} if self.terms is None else {"terms": list(map(term_to_json, self.terms))}),
        }

    @cached_property
    def _terms(self) -> Sequence[Term]:
        if self.terms is not None:
            return self.terms
        return [
            *map(Linear, self.numbers),
            *(Gap(column) for column in self.numbers if column.missing_share),
            *map(Levels, self.categories),
            *([Hashed(self.hashed, self.hash_bits)] if self.hashed else ()),
            *map(Vector, self.vectors),
        ]

    @cached_property
    def _straight(self) -> set[str]:
        """The columns with a line of their own. Later dates are to be expected, and only there run away."""
        return {term.column.name for term in self._terms if isinstance(term, Linear)}


def grouped(columns: Sequence[Column]) -> dict[str, Any]:
    """As the fields of a `TableEncoding`."""
    return {group: [c for c in columns if isinstance(c, kind)] for group, kind in GROUPS.items()}

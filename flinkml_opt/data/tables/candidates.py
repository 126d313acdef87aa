"""A table's terms while their penalties are learnt, and the encoding of those that the fit keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from flinkml_opt.data.source import Chunk
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.terms.base import SlotTerm, Term
from flinkml_opt.data.tables.terms.bins import Bins, Smooth, Values
from flinkml_opt.data.tables.terms.calendar import Hour, Month
from flinkml_opt.data.tables.terms.product import Product
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.vectors import Matrix
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.additive.layout import Axis, Factor, TermLayout


def wants_learnt_penalties(encoding: TableEncoding) -> bool:
    return encoding.is_auto or any(isinstance(term, Smooth | Product) for term in encoding.all_terms())


@storable("candidate-encoding")
@dataclass(frozen=True)
class Candidates(TableEncoding):
    """Its blocks hold a small code in place of each term of indicators, and the features of the others."""

    @classmethod
    def of(cls, encoding: TableEncoding) -> "Candidates":
        return cls(**_fields_of(encoding))

    def layouts(self) -> list[TermLayout]:
        optional = set(self.chosen_by_auto)
        return [
            TermLayout(
                term.columns,
                term.width,
                _axes(term),
                is_optional=number in optional,
                is_days=isinstance(term, Values) and term.column.is_date and not term.column.missing_share,
                may_pair=self.is_auto
                and term.is_indicator
                and term.width > 1
                and not isinstance(term, Product),
            )
            for number, term in enumerate(self.all_terms())
        ]

    def features(self, chunk: Chunk) -> Matrix:
        return self._uncoded.features(chunk) if self._uncoded.width else np.empty((chunk.rows, 0))

    def block(self, chunk: Chunk) -> Block:
        assert isinstance(chunk, TableChunk)
        coded = (term for term in self.all_terms() if isinstance(term, SlotTerm) and term.is_indicator)
        return replace(super().block(chunk), codes=[_small_codes(term, chunk) for term in coded])

    def kept(self, chosen: Sequence[Sequence[Factor]]) -> TableEncoding:
        terms = self.all_terms()

        def term_of(factor: Factor) -> Term:
            term = terms[factor.term]
            if factor.starts is None:
                return term
            assert isinstance(term, Bins)
            return term.coarsened(term.edges[start - 1] for start in factor.starts)

        made = ([term_of(factor) for factor in factors] for factors in chosen)
        return self._table.with_terms([Product(*pair) if pair[1:] else pair[0] for pair in made])  # type: ignore[arg-type]

    @cached_property
    def _table(self) -> TableEncoding:
        return TableEncoding(**_fields_of(self))

    @cached_property
    def _uncoded(self) -> TableEncoding:
        return self._table.with_terms([term for term in self.all_terms() if not term.is_indicator])


def _fields_of(encoding: TableEncoding) -> dict:  # type: ignore[type-arg]
    return {field.name: getattr(encoding, field.name) for field in fields(encoding)}


def _axes(term: Term) -> tuple[Axis, ...]:
    if not term.is_indicator:
        return ()
    return (_axis(term.left), _axis(term.right)) if isinstance(term, Product) else (_axis(term),)


def _axis(term: Term) -> Axis:
    if isinstance(term, Bins) and len(term.edges):
        return Axis(term.width, len(term.edges) + 1, has_bins=True)
    # Two levels have one difference, which is all that neighbours mean.
    return Axis(term.width, term.width if isinstance(term, Hour | Month) or term.width == 2 else 0)


def _small_codes(term: SlotTerm, chunk: TableChunk) -> np.ndarray:
    # Without a sign, -1 is the largest number.
    codes = term.codes(chunk).astype(np.min_scalar_type(term.width)) if chunk.rows else np.empty(0, np.uint8)
    return np.minimum(codes, codes.dtype.type(term.width)) if chunk.rows else codes

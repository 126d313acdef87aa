"""The features of several terms, side by side in one matrix."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from scipy import sparse

from flinkml_opt.data.matrices import csr_of
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.terms.base import SlotTerm, Term
from flinkml_opt.data.tables.terms.categories import Hashed
from flinkml_opt.data.tables.terms.numbers import Gap, NumberTerm
from flinkml_opt.objective.vectors import Matrix

_ROWS_IN_A_TILE = 4096


def features_of(terms: Sequence[Term], chunk: TableChunk) -> Matrix:
    parts: list[Matrix] = []
    for in_slots, group in groupby(terms, has_slots):
        run = list(group)
        parts += [_slot_features(run, chunk)] if in_slots else [term.features(chunk) for term in run]
    if len(parts) == 1:
        return parts[0]
    if not any(map(sparse.issparse, parts)):
        return np.hstack([np.empty((chunk.rows, 0)), *parts])
    return sparse.hstack([sparse.csr_array(part, dtype=np.float64) for part in parts], format="csr")


def has_slots(term: Term) -> bool:
    """Whether it gives each row a fixed number of features at most."""
    return isinstance(term, SlotTerm | Hashed)


def stored_in_a_row(terms: Sequence[Term]) -> float:
    """About how many values `features_of` stores for the terms that have slots."""
    terms = list(filter(has_slots, terms))
    if _is_dense(terms):
        return sum(term.width for term in terms)
    return _slots(terms) + sum(term.column.missing_share for term in terms if isinstance(term, Gap))


def _slots(terms: Sequence[Term]) -> int:
    return sum(len(term.hashed) if isinstance(term, Hashed) else not isinstance(term, Gap) for term in terms)


def _is_dense(terms: Sequence[Term]) -> bool:
    """Whether the features are few enough to store with all their zeros."""
    return sum(term.width for term in terms) <= 2 * _slots(terms) + 8


def _slot_features(terms: list[Term], chunk: TableChunk) -> Matrix:
    return (_dense_features if _is_dense(terms) else _sparse_features)(terms, chunk)


def _dense_features(terms: list[Term], chunk: TableChunk) -> np.ndarray:
    matrix, start = np.zeros((chunk.rows, sum(term.width for term in terms)), order="F"), 0
    for term in terms:
        if isinstance(term, NumberTerm):
            matrix[:, start] = term.values(chunk)
        elif isinstance(term, Gap):
            matrix[:, start] = np.isnan(term.column.values(chunk))
        else:
            values = term.values(chunk) if isinstance(term, SlotTerm) else None
            for codes in _codes(term, chunk):
                rows = np.flatnonzero(codes >= 0)
                matrix[rows, start + codes[rows]] += 1.0 if values is None else values[rows]
        start += term.width
    return matrix


def _sparse_features(terms: list[Term], chunk: TableChunk) -> Matrix:
    slots: list[np.ndarray] = []
    measures, shared, width = {}, slice(0), 0
    lengths = np.zeros(chunk.rows, np.int32)
    for term in terms:
        if isinstance(term, Hashed):
            shared = slice(len(slots), len(slots) + len(term.hashed))
        elif isinstance(term, SlotTerm) and (measure := term.values(chunk)) is not None:
            measures[len(slots)] = measure
        if isinstance(term, NumberTerm):
            slots.append(np.broadcast_to(np.int32(width), chunk.rows))
            lengths += 1
        else:
            for codes in _codes(term, chunk):
                slots.append(np.where(codes < 0, codes, codes + width))
                lengths += codes >= 0
        width += term.width
    total, measured = int(lengths.sum()), list(measures)
    values, indices, start = np.ones(total), np.empty(total, np.int32), 0
    is_measured = np.repeat([term.is_measured for term in terms], [term.width for term in terms])
    for first in range(0, chunk.rows, _ROWS_IN_A_TILE):  # columns become rows within the processor's cache
        tile = slice(first, first + _ROWS_IN_A_TILE)
        positions = np.array([slot[tile] for slot in slots]).T.copy()
        positions[:, shared].sort()
        is_used = positions >= 0
        used = positions[is_used]
        span, start = slice(start, start + len(used)), start + len(used)
        indices[span] = used
        if measures:
            numbers = np.array([measure[tile] for measure in measures.values()]).T
            values[span][is_measured.take(used)] = numbers[is_used[:, measured]]
    matrix = csr_of(values, indices, lengths, width)
    matrix.has_sorted_indices = True
    matrix.sum_duplicates()  # two hashed columns may meet in one feature
    return matrix


def _codes(term: Term, chunk: TableChunk) -> list[np.ndarray]:
    assert isinstance(term, SlotTerm | Hashed)
    return term.buckets(chunk) if isinstance(term, Hashed) else [term.codes(chunk)]

"""The effects that a fit starts with, and the one vector that holds all their coefficients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.additive import priors
from flinkml_opt.solvers.additive.designs import Cells, Numbers, Rows, Source, Span, is_pair
from flinkml_opt.solvers.additive.layout import Axis, Factor, TermLayout
from flinkml_opt.solvers.additive.priors import Prior

# A step costs the cube of an effect's rank for each output.
_MOST_RANK, _LEAST_RANK = 128, 16
_ROWS_A_COEFFICIENT = 12
# What a term of one column needs at the least, and what leaves no doubt of it.
_LEAST_EVIDENCE, _CLEAR_EVIDENCE = 0.3, 6.0
# Before any is clear, so many terms are taken to matter, and so many not to.
_DOUBT = 0.2
# In a table that has some signal, many weak terms are likelier than none.
_WEIGHT_OF_ODDS = 0.25


@storable("effect")
@dataclass(frozen=True)
class Effect:
    source: Source
    prior: Prior
    # The evidence that it needs to be in the model.
    threshold: float
    # One for each of the prior's spectra. None while it is out of the model.
    strengths: Floats | None = None
    # The effective degrees of freedom of each column of its basis.
    freedom: Floats | None = None
    evidence: float = 0.0
    # Whether it is out only until a later pass can judge it.
    is_waiting: bool = False

    @property
    def is_in_play(self) -> bool:
        return self.strengths is not None or self.is_waiting

    @property
    def variances(self) -> Floats:
        assert self.strengths is not None
        return self.strengths @ self.prior.spectra


def freedom_of(effects: Sequence[Effect]) -> float:
    return sum(float(effect.freedom.sum()) for effect in effects if effect.freedom is not None)


def most_rank(rows: int, outputs: int) -> int:
    return int(max(_LEAST_RANK, min(_MOST_RANK, rows / _ROWS_A_COEFFICIENT) / outputs**0.5))


def row_weights(block: Block) -> Floats:
    return np.ones(block.rows) if block.row_weights is None else block.row_weights


def code_columns(terms: Sequence[TermLayout]) -> dict[int, int]:
    """For each term of indicators, its column of `Block.codes`."""
    return {number: column for column, number in enumerate(n for n, term in enumerate(terms) if term.axes)}


def feature_starts(terms: Sequence[TermLayout]) -> list[int]:
    """Where each term's columns of `Block.features` start, and then where all end."""
    return list(accumulate((0 if term.axes else term.width for term in terms), initial=0))


def cells_of(terms: Sequence[TermLayout], factors: Sequence[Factor], columns: dict[int, int]) -> Cells:
    """`columns` are the `code_columns`. A product that was named has one code, as any other term."""
    wholes = (
        terms[f.term].axes[0] if len(terms[f.term].axes) == 1 else Axis(terms[f.term].width) for f in factors
    )
    return Cells(tuple(factors), tuple(columns[factor.term] for factor in factors), tuple(wholes))


def main_effects(terms: Sequence[TermLayout], sample: Block, rank: int) -> list[Effect]:
    """The linear terms come first, so that the others must add to them."""
    rows, weights = Rows(sample), row_weights(sample)[None]
    starts = feature_starts(terms)
    single = [number for number, term in enumerate(terms) if not term.axes and term.width == 1]
    effects = []
    for first in range(0, len(single), _MOST_RANK):
        numbers = tuple(single[first : first + _MOST_RANK])
        effects.append(_slopes(numbers, np.array([starts[n] for n in numbers]), rows, weights))
    columns = code_columns(terms)
    for number, term in enumerate(terms):
        needed = _LEAST_EVIDENCE if term.is_optional else 0.0
        if term.axes:
            cells = cells_of(terms, [Factor(number)], columns)
            shares = cells.on(rows).totals(weights).reshape([axis.size for axis in term.axes])
            margins = [shares] if shares.ndim == 1 else [shares.sum(axis=1), shares.sum(axis=0)]
            prior = priors.of_cells(term.axes, margins, rank, centred=shares.ndim == 1)
            effects.append(Effect(cells, prior, needed))
        elif term.width > 1:
            span = Span(number, starts[number], starts[number + 1])
            span = replace(
                span, has_overlaps=(counts := span.on(rows).counts()) is None or counts.sum() > sample.rows
            )
            square_length = float(span.on(rows).curvature(weights).sum() / weights.sum())
            effects.append(Effect(span, priors.independent(term.width, square_length or 1.0), needed))
    return with_thresholds(effects)


def _slopes(terms: tuple[int, ...], columns: np.ndarray, rows: Rows, weights: Floats) -> Effect:
    shares = weights / weights.sum()
    centre = Numbers(terms, columns, np.zeros(len(terms))).on(rows).totals(shares)[0]
    source = Numbers(terms, columns, centre)
    spreads = np.sqrt(np.diagonal(source.on(rows).curvature(shares)[0]))
    # What is constant in the sample may vary in other rows.
    spreads = np.where(spreads > 1e-12 * np.abs(centre), spreads, np.maximum(np.abs(centre), 1.0))
    return Effect(source, priors.slopes(spreads), 0.0)


def with_thresholds(effects: Sequence[Effect]) -> list[Effect]:
    """Where few terms of one column clearly matter, the odds are against the others, which must show more."""
    is_single = [bool(effect.threshold) and not is_pair(effect.source) for effect in effects]
    clear = sum(effect.evidence > _CLEAR_EVIDENCE for effect in compress(effects, is_single))
    odds = (sum(is_single) - clear + _DOUBT) / (clear + _DOUBT)
    has_signal = any(effect.evidence > _CLEAR_EVIDENCE for effect in effects)
    threshold = _LEAST_EVIDENCE + max(math.log(odds), 0.0) * (_WEIGHT_OF_ODDS if has_signal else 1.0)
    return [
        replace(e, threshold=threshold) if single else e for e, single in zip(effects, is_single, strict=True)
    ]


def split(point: Floats, effects: Sequence[Effect], outputs: int) -> list[Floats]:
    """Views of the intercepts, and then of each effect's coefficients."""
    parts, start = [point[:outputs]], outputs
    for effect in effects:
        shape = outputs, effect.prior.copies, effect.prior.rank
        parts.append(point[start : (start := start + shape[0] * shape[1] * shape[2])].reshape(shape))
    return parts


def joined(parts: Sequence[Floats]) -> Floats:
    return np.concatenate([part.ravel() for part in parts])

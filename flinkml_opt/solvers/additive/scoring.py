"""A finished model's scores on the coded blocks that it was fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import LossFunction
from flinkml_opt.objective.sums import Query
from flinkml_opt.serialization import storable
from flinkml_opt.solvers.additive.designs import Source, Span
from flinkml_opt.solvers.additive.effects import cells_of, code_columns, feature_starts
from flinkml_opt.solvers.additive.layout import TermLayout
from flinkml_opt.solvers.additive.passes import EffectQuery
from flinkml_opt.solvers.base import Solution


@storable("scored-query")
@dataclass(frozen=True)
class ScoredQuery(Query):
    """Another query, of blocks whose features are the scores."""

    model: EffectQuery
    query: Query

    def sums(self, block: Block, loss_function: LossFunction) -> Any:
        scores = self.model.scores(self.model.designs(block), block.rows)
        return self.query.sums(replace(block, features=scores.T, codes=()), loss_function)


def scored(query: Query, terms: Sequence[TermLayout], solution: Solution) -> ScoredQuery:
    starts, columns = feature_starts(terms), code_columns(terms)
    sources: list[Source] = []
    widths = []
    for kept in solution.terms:
        if terms[number := kept.factors[0].term].axes:
            sources.append(cells := cells_of(terms, kept.factors, columns))
            widths.append(np.prod([axis.size for axis in cells.axes]))
        else:
            sources.append(Span(number, starts[number], starts[number + 1]))
            widths.append(terms[number].width)
    weights = np.hsplit(np.atleast_2d(solution.weight_vector.weights), np.cumsum(widths)[:-1])
    intercepts = np.atleast_1d(solution.weight_vector.intercept)
    return ScoredQuery(EffectQuery(sources, [*weights], intercepts, None), query)

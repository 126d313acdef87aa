"""The sample's rows at one point: their scores, slopes and residuals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import GenericLossFunction
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.additive.designs import Cells, Design, Numbers
from flinkml_opt.solvers.additive.effects import (
    row_weights,
)
from flinkml_opt.solvers.additive.layout import TermLayout
from flinkml_opt.solvers.additive.passes import EffectQuery, Slopes
from flinkml_opt.solvers.newton.problem import Problem
from flinkml_opt.solvers.newton.residuals import histogram_of, spread_of


@dataclass
class SamplePoint:
    query: EffectQuery
    sample: Block
    problem: Problem

    @cached_property
    def designs(self) -> list[Design]:
        return self.query.designs(self.sample)

    @cached_property
    def scores(self) -> Floats:
        return self.query.scores(self.designs, self.sample.rows)

    @cached_property
    def slopes(self) -> Slopes:
        return Slopes.of(self.query.loss(GenericLossFunction(self.problem.loss)), self.scores, self.sample)

    def residual_spread(self) -> float:
        spread = self.problem.summary.labels.spread
        histogram = histogram_of(self.scores[0] - self.sample.labels, self.sample.row_weights, spread)
        return spread_of(histogram, spread, 0.0)

    def ranking(self, terms: Sequence[TermLayout]) -> list[int]:
        """The terms, by how much the scores vary with their columns."""
        variances = dict.fromkeys((term.columns for term in terms), 0.0)
        shares = row_weights(self.sample) / self.sample.total_weight
        for source, design, weights in zip(self.query.sources, self.designs, self.query.weights, strict=True):
            if weights is not None and isinstance(source, Numbers):
                own = np.square(weights).sum(axis=0) * np.diagonal(design.curvature(shares[None])[0])
                for number, variance in zip(source.terms, own, strict=True):
                    variances[terms[number].columns] += variance
            elif weights is not None and isinstance(source, Cells):
                for factor in source.factors:
                    variances[terms[factor.term].columns] += variance_of(design.times(weights), shares)
        return sorted(range(len(terms)), key=lambda number: -variances[terms[number].columns])


def variance_of(scores: Floats, shares: Floats) -> float:
    return float((np.square(scores - (scores @ shares)[:, None]) @ shares).sum())

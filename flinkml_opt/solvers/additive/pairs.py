"""Which pairs of terms are worth a trial: those whose cells explain most of the sample's residuals."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.additive import evidence, priors
from flinkml_opt.solvers.additive.designs import Rows
from flinkml_opt.solvers.additive.effects import Effect, cells_of, code_columns, row_weights
from flinkml_opt.solvers.additive.layout import Factor, TermLayout

# The terms that are tried in pairs. The search costs the square of this.
_MOST_FACTORS = 32
_MOST_CELLS = 1 << 16
# A surface has about this many rows in a cell, within these numbers of groups on each side.
_ROWS_A_CELL = 12
_FEWEST_GROUPS, _MOST_GROUPS = 8, 32
# Beside a category, a number has at most this many groups.
_GROUPS_OF_A_CURVE = 16
# The best of many pairs has some evidence by chance: a pair needs this much for each factor of e.
_CHANCE = 0.4


def promising_pairs(
    terms: Sequence[TermLayout],
    ranking: Sequence[int],
    sample: Block,
    residuals: Floats,
    curvature: Floats,
    rows: int,
    rank: int,
) -> list[tuple[float, Effect]]:
    """Pairs among the first terms of `ranking`, with their evidence, the most first.

    The sample's derivatives are in units of the noise. `rows` counts all rows.
    """
    shared, weights, columns = Rows(sample), row_weights(sample)[None], code_columns(terms)
    chosen = sorted([number for number in ranking if terms[number].may_pair][:_MOST_FACTORS])
    fine = int(np.clip(math.sqrt(rows / _ROWS_A_CELL / len(residuals)), _FEWEST_GROUPS, _MOST_GROUPS))
    grouped = {}
    for number in chosen:
        whole = cells_of(terms, [Factor(number)], columns)
        shares = whole.on(shared).totals(weights)[0]
        for groups in {fine, min(fine, _GROUPS_OF_A_CURVE)}:
            factor = _grouped(number, terms[number], shares, groups)
            grouped[number, groups] = factor, np.bincount(factor.groups(terms[number].axes[0]), shares)
    named = [set(term.columns) for term in terms if len(term.axes) == 2]
    couples = [
        (a, b)
        for a, b in combinations(chosen, 2)
        if not _overlap(terms[a], terms[b]) and {*terms[a].columns, *terms[b].columns} not in named
    ]
    threshold = 1.0 + _CHANCE * math.log(max(len(couples), 1))
    found = []
    for couple in couples:
        wholes = tuple(terms[number].axes[0] for number in couple)
        groups = fine if all(axis.has_bins for axis in wholes) else min(fine, _GROUPS_OF_A_CURVE)
        factors, shares = zip(*(grouped[number, groups] for number in couple), strict=True)
        cells = cells_of(terms, factors, columns)
        width = cells.axes[0].size * cells.axes[1].size
        if width > min(_MOST_CELLS, rows):
            continue
        design = cells.on(shared)
        pull, diagonal = design.totals(residuals), design.curvature(curvature)
        shapes = [priors.of_cells(cells.axes, list(shares), rank)]
        if shapes[0].products is not None and shapes[0].rank < width / 2:
            shapes.append(priors.independent(width))  # for what is too local for a smooth surface
        for prior in shapes:
            _, gain = evidence.first_guess(prior.spectra, prior.gram_diagonal(diagonal), prior.project(pull))
            found.append((gain, Effect(cells, prior, threshold)))
    return sorted(found, key=lambda pair: -pair[0])


def _overlap(first: TermLayout, second: TermLayout) -> bool:
    """Whether both are bins or values of one number. The calendar terms of one date do make pairs."""
    return first.columns == second.columns and (first.axes[0].has_bins or second.axes[0].has_bins)


def _grouped(number: int, term: TermLayout, shares: Floats, groups: int) -> Factor:
    """Half by the rows and half by the bins, so that neither a peak nor a tail is left in one group."""
    (axis,) = term.axes
    if not axis.has_bins:
        return Factor(number)
    if axis.ordered <= groups:
        return Factor(number, tuple(range(1, axis.ordered)))
    sizes = shares[: axis.ordered] / max(shares[: axis.ordered].sum(), 1e-300) + 1.0 / axis.ordered
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    starts = np.flatnonzero(np.diff((middles * groups).astype(int))) + 1
    return Factor(number, tuple(starts.tolist()))

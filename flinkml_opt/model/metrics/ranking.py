"""How scores rank one class above the others: ROC and precision-recall curves from mergeable summaries.

Fixed bins lose the order of scores that crowd together, and no grid suits every place where they may.
So a summary keeps real scores, chosen by rank, and its error does not depend on their scale.
"""

from dataclasses import dataclass
from functools import cache
from itertools import zip_longest

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

# Thinning moves no rank by more than 1 / (2 * resolution), and a score is thinned once for each factor of
# _FAN_IN in the rows. So at this resolution ROC AUC is within 1e-4 for any billion rows.
FULL_RESOLUTION = 1 << 16
_FAN_IN = 4
# Many classes share this resolution, so that their summaries stay small.
_TOTAL_RESOLUTION = 1 << 19
_LEAST_RESOLUTION = 1 << 10


def resolution_for(classes: int) -> int:
    return min(FULL_RESOLUTION, max(_LEAST_RESOLUTION, _TOTAL_RESOLUTION // classes))


@storable("score-summary")
@dataclass(frozen=True)
class ScoreSummary:
    """Weighted scores that stand for many. It is exact up to 4 * `resolution` rows."""

    resolution: int
    # Tier t holds what was thinned t times, as an array of scores over their weights.
    tiers: list[Floats]

    @classmethod
    def of(cls, scores: Floats, weights: Floats, resolution: int) -> "ScoreSummary":
        return cls(resolution, []).merge(cls(resolution, [np.stack([scores, weights])]))

    def merge(self, other: "ScoreSummary") -> "ScoreSummary":
        tiers, nothing = [], np.empty((2, 0))
        carried = nothing
        for mine, theirs in zip_longest(self.tiers, other.tiers, fillvalue=nothing):
            parts = [part for part in (mine, theirs, carried) if part.size] or [nothing]
            tier, carried = parts[0] if len(parts) == 1 else np.hstack(parts), nothing
            if tier.shape[1] > _FAN_IN * self.resolution:
                tier, carried = nothing, _thin(tier, self.resolution)
            tiers.append(tier)
        return ScoreSummary(self.resolution, [*tiers, carried] if carried.size else tiers)

    @property
    def points(self) -> Floats:
        return np.hstack(self.tiers)


def _thin(points: Floats, resolution: int) -> Floats:
    """Cut the weight into narrow slices by rank, and give each slice to the score at its middle."""
    scores, (weights,) = _by_falling_score(points[0], points[1:])
    if len(scores) <= resolution:
        return np.stack([scores, weights])
    above = np.cumsum(weights)
    edges = _slice_edges(resolution) * above[-1]
    chosen = np.searchsorted(above, (edges[:-1] + edges[1:]) / 2)
    weights = np.bincount(chosen, np.diff(edges), len(scores))
    return np.stack([scores, weights])[:, weights > 0]


@cache
def _slice_edges(resolution: int) -> Floats:
    # Precision depends on the few highest scores, so slices shrink in proportion towards the top.
    top_share = 1 / 32
    steps = resolution * top_share
    top = top_share * np.exp(np.arange(-int(16 * steps), 0) / steps)
    return np.concatenate([[0.0], top, np.linspace(top_share, 1.0, resolution)])


def _by_falling_score(scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct scores, and each row of `weights` summed over equal scores."""
    if (
        weights == weights[:, :1]
    ).all():  # sorting values takes a fraction of the time of finding their order
        scores = np.sort(scores)[::-1]
    else:
        order = np.argsort(scores)[::-1]
        scores, weights = scores[order], weights[:, order]
    differs = scores[1:] != scores[:-1]
    if differs.all():
        return scores, weights
    firsts = np.flatnonzero(np.concatenate([[True], differs]))
    return scores[firsts], np.add.reduceat(weights, firsts, axis=1)


@dataclass(frozen=True)
class Curve:
    """The weight of a class's rows, and of all other rows, at each distinct score from the highest down."""

    scores: Floats
    own: Floats
    others: Floats

    @classmethod
    def of(cls, own: ScoreSummary, others: ScoreSummary) -> "Curve | None":
        """None unless there are rows on both sides."""
        ours, theirs = own.points, others.points
        if not (ours[1].any() and theirs[1].any()):
            return None
        scores, weights = np.hstack([ours, theirs])
        is_own = np.arange(len(scores)) < ours.shape[1]
        scores, sides = _by_falling_score(scores, np.stack([weights * is_own, weights * ~is_own]))
        counted = sides.any(axis=0)
        return cls(scores[counted], *sides[:, counted])

    @property
    def roc_auc(self) -> float:
        own_above = np.cumsum(self.own) - self.own / 2
        return min(1.0, float(own_above @ self.others / (self.own.sum() * self.others.sum())))

    @property
    def average_precision(self) -> float:
        precision = np.cumsum(self.own) / np.cumsum(self.own + self.others)
        return min(1.0, float(precision @ self.own / self.own.sum()))

    def roc(self, points: int) -> tuple[Floats, Floats]:
        """False and true positive rates, at about `points` evenly spaced places along the curve."""
        false, true = (np.append(0.0, np.cumsum(side) / side.sum()) for side in (self.others, self.own))
        ends = np.searchsorted(false + true, np.linspace(0.0, 2.0, points)).clip(1, len(true) - 1)
        shown = np.union1d(ends - 1, ends)
        return false[shown], true[shown]

    def calibration(self, probabilities: Floats, groups: int) -> tuple[Floats, Floats]:
        """In groups of equal weight, the mean of the scores' `probabilities`, and the class's real share."""
        weights = self.own + self.others
        group = ((np.cumsum(weights) - weights / 2) * (groups / weights.sum())).astype(np.intp)
        totals, expected, seen = (np.bincount(group, w) for w in (weights, weights * probabilities, self.own))
        filled = totals > 0
        return expected[filled] / totals[filled], seen[filled] / totals[filled]

"""One objective on one data set: what follows from the loss and the summary, before any pass."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flinkml_opt.objective.losses import LossTraits, Multinomial, PartialLossFunction
from flinkml_opt.objective.penalties import NormPenalty
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Floats, WeightVector
from flinkml_opt.solvers.newton.row_terms import Smoothing, slope_jump

# Near a kink, each further digit costs as many passes as the first ones did.
_TOLERANCE, _KINKED_TOLERANCE = 1e-6, 1e-4
# An objective below this share of an ordinary error's loss counts as that much, so exact fits converge.
_NEGLIGIBLE = 1e-10
# A robust loss's gap is relative to at most this many ordinary errors, or one wild label would loosen it.
_ORDINARY_ERRORS = 10
# At this margin a probability rounds to 1.
_CERTAIN = 36.0
# The first smoothing's width, in units. A warm start has most rows on their right side of the kink already.
_COLD_WIDTH, _WARM_WIDTH = 0.5, 0.1


@dataclass(frozen=True)
class Problem:
    loss: PartialLossFunction
    norm: NormPenalty
    summary: DataSummary
    fit_intercept: bool
    asked_tolerance: float | None
    # Set where the loss follows it.
    residual_spread: float | None = None

    @property
    def traits(self) -> LossTraits:
        return self.loss.traits

    @property
    def tolerance(self) -> float:
        return self.asked_tolerance or (_KINKED_TOLERANCE if self.kink else _TOLERANCE)

    @cached_property
    def outputs(self) -> int:
        """The predictions that one descent makes for a row."""
        many = self.summary.classes > 2 and isinstance(self.loss.for_many_classes(), Multinomial)
        return self.summary.classes if many else 1

    @property
    def targets(self) -> list[int | None]:
        """A descent for each: the class that it tells from the rest, or None for the labels as they are."""
        return list(range(self.summary.classes)) if self.summary.classes > max(self.outputs, 2) else [None]

    @property
    def is_wide(self) -> bool:
        return self.summary.features > self.summary.rows

    @property
    def unit(self) -> float:
        """A change in a prediction that matters."""
        if self.summary.classes or self.loss.link != "identity":
            return 1.0
        return self.residual_spread or self.summary.labels.spread

    @cached_property
    def kink(self) -> float:
        """The jump in the loss's derivative, or 0 if it has none."""
        if self.traits.kink is not None:
            return self.traits.kink
        return slope_jump(self.loss, 1.0 if self.summary.classes else self.summary.labels.mean, self.unit)

    @property
    def has_steady_curvature(self) -> bool:
        """Whether a row's curvature lasts while its prediction moves by `curvature_radius`."""
        return self.traits.self_concordant or self.traits.hinge

    def curvature_radius(self, smoothing: Smoothing | None) -> float:
        return smoothing.width * (self.kink or 1.0) if smoothing else self.unit

    @property
    def has_few_curved_rows(self) -> bool:
        """Whether most directions have only the penalty's curvature, and which do changes with each step."""
        return self.is_wide and self.norm.shares[0] == 0 and not (self.traits.self_concordant or self.kink)

    @cached_property
    def ordinary_loss(self) -> float:
        """The loss of an ordinary error: one unit, or a tenth under the log link."""
        labels = self.summary.labels
        if self.summary.classes:
            return 1.0
        if self.loss.link == "log":
            level = np.full(1, max(labels.mean, 1e-300))
            return abs(float(self.loss.loss(np.log(level) + 0.1, level)[0]))
        level = np.full(1, labels.mean)
        return abs(float(self.loss.loss(level + self.unit, level)[0]))

    @property
    def negligible(self) -> float:
        return _NEGLIGIBLE * self.ordinary_loss

    @cached_property
    def most_held_out_loss(self) -> float:
        """The loss of a prediction far outside the labels. One huge cell must not choose lambda."""
        labels = self.summary.labels
        low, high = labels.minimum, labels.maximum
        if self.summary.classes:
            p, y = [-_CERTAIN, _CERTAIN], [1.0, -1.0]
        elif self.loss.link == "log":
            p, y = (
                [math.log(max(labels.mean, 1e-300) / _CERTAIN), math.log(2 * max(high, 1e-300))],
                [high, low],
            )
        else:
            p, y = [2 * low - high - self.unit, 2 * high - low + self.unit], [high, low]
        return float(self.loss.loss(np.array(p), np.array(y)).max())

    def relative(self, gap: float, objective: float) -> float:
        """A gap below this objective, as a share of the optimum."""
        most = _ORDINARY_ERRORS * self.ordinary_loss if self.traits.robust else math.inf
        return max(gap, 0.0) / max(self.negligible, 1e-300, min(abs(objective) - gap, most))

    def first_smoothing(self, warm: bool) -> Smoothing | None:
        return (
            Smoothing((_WARM_WIDTH if warm else _COLD_WIDTH) * self.unit / self.kink) if self.kink else None
        )

    def cold_intercepts(self, target: int | None) -> Floats:
        """About the best intercepts for no weights."""
        labels = self.summary.labels
        if not self.fit_intercept:
            return np.zeros(self.outputs)
        if labels.class_totals is None:
            logarithmic = self.loss.link == "log" and labels.mean > 0
            return np.full(1, np.log(labels.mean) if logarithmic else labels.mean)
        shares = np.clip(labels.class_totals / labels.class_totals.sum(), 1e-12, 1 - 1e-12)
        if self.outputs > 1:
            return np.asarray(np.log(shares) - np.log(shares).mean())
        share = shares[1 if target is None else target]
        return np.full(1, np.log(share / (1 - share)) if self.loss.link == "logit" else 2 * share - 1)

    def points_of(self, weights: WeightVector) -> list[Floats]:
        """A point for each target."""
        intercepts = np.atleast_1d(weights.intercept) * self.fit_intercept
        point = np.vstack([np.atleast_2d(weights.weights).T, intercepts])
        if self.outputs > 1 and not self.norm.shares[0]:
            point -= point.mean(axis=1, keepdims=True)
        return [np.ascontiguousarray(part) for part in np.hsplit(point, len(self.targets))]

    def weights_of(self, points: list[Floats]) -> WeightVector:
        point = np.hstack(points)
        if point.shape[1] == 1:
            return WeightVector(point[:-1, 0], point[-1, 0])
        return WeightVector(np.ascontiguousarray(point[:-1].T), point[-1])

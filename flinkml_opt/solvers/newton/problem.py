"""One objective on one data set: what follows from the loss and the summary, before any pass."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flinkml_opt.objective.losses import (
    HingeLoss,
    LogisticLoss,
    Multinomial,
    PartialLossFunction,
    SquaredLoss,
)
from flinkml_opt.objective.named_losses import LOSSES, GammaLoss, HuberLoss, PoissonLoss, TweedieLoss
from flinkml_opt.objective.penalties import NormPenalty
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Floats, WeightVector
from flinkml_opt.solvers.newton.row_terms import Smoothing, slope_jump

_TOLERANCE, _KINKED_TOLERANCE = 1e-6, 1e-4
# An objective below this share of a constant prediction's counts as that much, so exact fits converge.
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class Problem:
    loss: PartialLossFunction
    norm: NormPenalty
    summary: DataSummary
    fit_intercept: bool
    asked_tolerance: float | None

    @property
    def tolerance(self) -> float:
        return self.asked_tolerance or (_KINKED_TOLERANCE if self.kink else _TOLERANCE)

    @cached_property
    def outputs(self) -> int:
        """The predictions that one fit makes for a row."""
        many = self.summary.classes > 2 and isinstance(self.loss.for_many_classes(), Multinomial)
        return self.summary.classes if many else 1

    @property
    def targets(self) -> list[int | None]:
        """One fit for each: the class that it tells from the rest, or None for the labels as they are."""
        return list(range(self.summary.classes)) if self.summary.classes > max(self.outputs, 2) else [None]

    @property
    def is_quadratic(self) -> bool:
        return type(self.loss) is SquaredLoss

    @property
    def is_hinge(self) -> bool:
        return type(self.loss) is HingeLoss

    @property
    def is_logistic(self) -> bool:
        return type(self.loss) is LogisticLoss

    @property
    def bends_gently(self) -> bool:
        """Whether a row's curvature changes by a factor of e at most when its prediction moves by 1."""
        return type(self.loss) in (SquaredLoss, LogisticLoss, PoissonLoss, GammaLoss, TweedieLoss)

    @property
    def is_built_in(self) -> bool:
        return type(self.loss) in LOSSES.values()

    @property
    def unit(self) -> float:
        """A change in a prediction that matters."""
        labels = self.summary.labels
        if self.summary.classes or self.loss.link != "identity":
            return 1.0
        return labels.robust_spread or labels.standard_deviation or 1.0

    @cached_property
    def kink(self) -> float:
        """The jump in the loss's derivative, or 0 if it has none."""
        if self.is_built_in:
            return float(self.is_hinge)
        return slope_jump(self.loss, 1.0 if self.summary.classes else self.summary.labels.mean, self.unit)

    @property
    def ordinary(self) -> float:
        """The most that gaps are taken relative to: one wild label must not loosen a robust fit."""
        return 10 * self.negligible / _NEGLIGIBLE if type(self.loss) is HuberLoss else math.inf

    @property
    def has_few_bent_rows(self) -> bool:
        """Whether most directions have only the penalty's curvature, and which do changes with each step."""
        wide = self.summary.features > self.summary.rows
        return wide and self.norm.shares[0] == 0 and not (self.bends_gently or self.kink)

    @cached_property
    def negligible(self) -> float:
        labels = self.summary.labels
        if self.summary.classes:
            return _NEGLIGIBLE
        if self.loss.link == "log":
            level = np.full(1, max(labels.mean, 1e-300))
            return _NEGLIGIBLE * abs(float(self.loss.loss(np.log(level) + 0.1, level)[0]))
        level, error = np.full(1, labels.mean), self.unit
        return _NEGLIGIBLE * abs(float(self.loss.loss(level + error, level)[0]))

    def first_smoothing(self, warm: bool) -> Smoothing | None:
        return Smoothing((0.1 if warm else 0.5) * self.unit / self.kink) if self.kink else None

    def cold_start(self, target: int | None) -> Floats:
        """No weights, and about the best intercept without them."""
        point, labels = np.zeros((self.summary.features + 1, self.outputs)), self.summary.labels
        if not self.fit_intercept:
            return point
        if labels.class_totals is None:
            logarithmic = self.loss.link == "log" and labels.mean > 0
            point[-1] = np.log(labels.mean) if logarithmic else labels.mean
            return point
        shares = np.clip(labels.class_totals / labels.class_totals.sum(), 1e-12, 1 - 1e-12)
        share = shares[1 if target is None else target]
        if self.outputs > 1:
            point[-1] = np.log(shares) - np.log(shares).mean()
        else:
            point[-1] = np.log(share / (1 - share)) if self.loss.link == "logit" else 2 * share - 1
        return point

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

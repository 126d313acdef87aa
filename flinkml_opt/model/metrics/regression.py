"""A regression's metrics, from sums that merge in any order."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt.model.saved_loss import SavedLoss
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.moments import Moments
from flinkml_opt.objective.row_keys import uniform
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

_SAMPLE_ROWS = 4000


@storable("regression-sums")
@dataclass(frozen=True)
class RegressionSums:
    rows: int
    labels: Moments
    squared_error: float
    absolute_error: float
    # None unless the loss is half a deviance, and NaN if a label is one that the loss does not take.
    deviance: float | None
    # Rows to plot: keys, over predictions, over labels. Those with the lowest keys are kept.
    sample: Floats

    @classmethod
    def of(cls, scores: Floats, labels: Floats, weights: Floats, loss: SavedLoss) -> "RegressionSums":
        predictions = loss.values(scores)
        errors = np.abs(predictions - labels)
        keys = uniform(predictions.view(np.uint64) * np.uint64(31) + labels.view(np.uint64), seed=0)
        return cls(
            len(labels),
            Moments.of(Block(labels[:, None], labels, weights)),
            float(weights @ np.square(errors)),
            float(weights @ errors),
            _deviance(scores, labels, weights, loss),
            _lowest_keys(np.stack([keys, predictions, labels])),
        )

    def merge(self, other: "RegressionSums") -> "RegressionSums":
        return RegressionSums(
            self.rows + other.rows,
            copy.deepcopy(self.labels).merge(other.labels),
            self.squared_error + other.squared_error,
            self.absolute_error + other.absolute_error,
            None if self.deviance is None or other.deviance is None else self.deviance + other.deviance,
            _lowest_keys(np.hstack([self.sample, other.sample])),
        )

    @property
    def weight(self) -> float:
        return self.labels.weight

    @property
    def has_one_label(self) -> bool:
        return bool(self.labels.standard_deviation[0] == 0)

    @property
    def has_one_score(self) -> bool:
        """Judged by the sample."""
        return bool((self.sample[1] == self.sample[1, 0]).all())

    def metrics(self) -> dict[str, Any]:
        """JSON values. One that is not a finite number is None."""
        mean_square, variance = self.squared_error / self.weight, self.labels.standard_deviation[0] ** 2
        found = {
            "rmse": math.sqrt(mean_square),
            "mae": self.absolute_error / self.weight,
            # For constant labels scikit-learn gives 1 to an exact fit, and 0 to any other.
            "r2": float(1.0 - mean_square / variance if variance else mean_square == 0),
        }
        if self.deviance is not None:
            found["deviance"] = self.deviance / self.weight
        return {"rows": self.rows} | {name: v if math.isfinite(v) else None for name, v in found.items()}


def _deviance(scores: Floats, labels: Floats, weights: Floats, loss: SavedLoss) -> float | None:
    if not loss.has_deviance or (partial := loss.built_in()) is None:
        return None
    if loss.link == "log" and (labels < 0).any():
        return math.nan
    return 2.0 * float(weights @ partial.loss(scores, labels))


def _lowest_keys(sample: Floats) -> Floats:
    # Equal rows have equal keys, and would fill the sample with one point.
    lowest = np.unique(sample[0])[:_SAMPLE_ROWS]
    candidates = sample[:, sample[0] <= lowest[-1]]
    return candidates[:, np.unique(candidates[0], return_index=True)[1]]

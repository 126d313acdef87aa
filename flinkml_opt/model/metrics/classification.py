"""A classifier's metrics, from sums that merge in any order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt.model.metrics.ranking import Curve, ScoreSummary, resolution_for
from flinkml_opt.model.saved_loss import SavedLoss, class_positions
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

# As in scikit-learn, a probability counts as the machine's epsilon at least.
_LEAST_LOG_PROBABILITY = float(np.log(np.finfo(np.float64).eps))


@storable("classification-sums")
@dataclass(frozen=True)
class ClassificationSums:
    rows: int
    # The weight of the rows of each actual class (first axis) and predicted class.
    confusion: Floats
    # None if the loss gives no probabilities.
    log_loss: float | None
    # For each class, the scores of its own rows and of the others. Of two classes the first ranks by
    # the score's negative; more rank by their log probability, if they have one.
    rankings: list[tuple[ScoreSummary, ScoreSummary]]

    @classmethod
    def of(cls, scores: Floats, labels: Floats, weights: Floats, loss: SavedLoss) -> "ClassificationSums":
        """`labels` are a block's: -1 and +1, or 0 to k - 1."""
        two = scores.ndim == 1
        classes = 2 if two else scores.shape[1]
        actual = (labels > 0 if two else labels).astype(np.intp)
        confusion: Any = np.bincount(actual * classes + class_positions(scores), weights, classes**2)
        ranked, log_loss = [-scores, scores] if two else list(scores.T), None
        if loss.link == "logit":
            logs = loss.log_probabilities(scores)
            log_loss = -float(
                weights @ np.maximum(logs[np.arange(len(logs)), actual], _LEAST_LOG_PROBABILITY)
            )
            ranked = ranked if two else list(logs.T)
        resolution = resolution_for(classes)
        rankings = []
        for position, column in enumerate(ranked):
            sides = np.flatnonzero(actual == position), np.flatnonzero(actual != position)
            own, others = (ScoreSummary.of(column[side], weights[side], resolution) for side in sides)
            rankings.append((own, others))
        return cls(len(labels), confusion.reshape(classes, classes), log_loss, rankings)

    def merge(self, other: "ClassificationSums") -> "ClassificationSums":
        pairs = zip(self.rankings, other.rankings, strict=True)
        return ClassificationSums(
            self.rows + other.rows,
            self.confusion + other.confusion,
            None if self.log_loss is None or other.log_loss is None else self.log_loss + other.log_loss,
            [(mine[0].merge(theirs[0]), mine[1].merge(theirs[1])) for mine, theirs in pairs],
        )

    @property
    def weight(self) -> float:
        return float(self.confusion.sum())

    def curve(self, position: int) -> Curve | None:
        return Curve.of(*self.rankings[position])

    def metrics(self, classes: Sequence[Any]) -> dict[str, Any]:
        """JSON values. An area is None for a class that has none of the rows, or all of them."""
        per_class = [self._of_class(position, name) for position, name in enumerate(classes)]
        areas = [entry["roc_auc"] for entry in per_class[len(classes) == 2 :] if entry["roc_auc"] is not None]
        found: dict[str, Any] = {"rows": self.rows, "accuracy": float(self.confusion.trace()) / self.weight}
        if self.log_loss is not None:
            found["log_loss"] = self.log_loss / self.weight
        return found | {
            "roc_auc": sum(areas) / len(areas) if areas else None,
            "classes": list(classes),
            "confusion_matrix": _plain(self.confusion),
            "per_class": per_class,
        }

    def _of_class(self, position: int, name: Any) -> dict[str, Any]:
        right = self.confusion[position, position]
        actual, predicted = self.confusion[position].sum(), self.confusion[:, position].sum()
        curve = self.curve(position)
        return {
            "class": name,
            "support": _plain(actual),
            "precision": _share(right, predicted),
            "recall": _share(right, actual),
            "f1": _share(2 * right, actual + predicted),
            "roc_auc": curve and curve.roc_auc,
            "pr_auc": curve and curve.average_precision,
        }


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _plain(weights: Any) -> Any:
    """Whole numbers as integers, so that counts of rows read as counts."""
    counts = (weights == np.round(weights)).all() and weights.max() < 2**53
    return (weights.astype(np.int64) if counts else weights).tolist()

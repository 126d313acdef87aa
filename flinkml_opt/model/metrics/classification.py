"""A classifier's metrics, from sums that merge in any order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt.model.metrics.ranking import Curve, ScoreSummary, resolution_for
from flinkml_opt.model.model import SCORES_AT_ONCE, scores_of, sliced_scores
from flinkml_opt.model.saved_loss import SavedLoss, class_positions, normalisers
from flinkml_opt.objective.vectors import Floats, Matrix, WeightVector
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
    def of(
        cls, features: Matrix, model: WeightVector, labels: Floats, weights: Floats, loss: SavedLoss
    ) -> "ClassificationSums":
        """`labels` are a block's: -1 and +1, or 0 to k - 1."""
        two = model.weights.ndim == 1
        classes, actual = 2 if two else len(model.weights), (labels > 0 if two else labels).astype(np.intp)
        predicted, columns = (_of_two if two else _of_many)(features, model, loss)
        resolution, rankings, log_loss = resolution_for(classes), [], 0.0
        for position, column in enumerate(columns):
            is_own = actual == position
            own, others = ((column[side], weights[side]) for side in (is_own, ~is_own))
            rankings.append((ScoreSummary.of(*own, resolution), ScoreSummary.of(*others, resolution)))
            logs = loss.log_probabilities(own[0])[:, 1] if two else own[0]
            log_loss -= float(own[1] @ np.maximum(logs, _LEAST_LOG_PROBABILITY))
        confusion: Any = np.bincount(actual * classes + predicted, weights, classes**2)
        return cls(
            len(labels), confusion.reshape(classes, -1), log_loss if loss.link == "logit" else None, rankings
        )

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

    @property
    def has_one_label(self) -> bool:
        return bool(np.count_nonzero(self.confusion.sum(axis=1)) < 2)

    @property
    def has_one_score(self) -> bool:
        return all(np.ptp(np.hstack([own.points, others.points])[0]) == 0 for own, others in self.rankings)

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


def _of_two(features: Matrix, model: WeightVector, loss: SavedLoss) -> tuple[np.ndarray, Iterator[Floats]]:
    """Each row's predicted class and, for each class, what it ranks the rows by."""
    scores = scores_of(features, model)
    return class_positions(scores), iter([-scores, scores])


def _of_many(features: Matrix, model: WeightVector, loss: SavedLoss) -> tuple[np.ndarray, Iterator[Floats]]:
    """As `_of_two`. The scores may not fit in memory, so it goes through them by row, and then by class."""
    count, has_probabilities = features.shape[0], loss.link == "logit"
    predicted, (largest, rest) = np.empty(count, np.intp), np.empty((2, count))
    for rows, scores in sliced_scores(features, model):
        predicted[rows] = class_positions(scores)
        if has_probabilities:
            largest[rows], rest[rows] = normalisers(loss.log_odds(scores))

    def columns() -> Iterator[Floats]:
        step = max(1, SCORES_AT_ONCE // count)
        for start in range(0, len(model.weights), step):
            group = WeightVector(model.weights[start : start + step], model.intercept[start : start + step])
            for column in (scores if step >= len(model.weights) else scores_of(features, group)).T:
                yield loss.log_odds(column) - largest - rest if has_probabilities else column

    return predicted, columns()


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def _plain(weights: Any) -> Any:
    """Whole numbers as integers, so that counts of rows read as counts."""
    counts = (weights == np.round(weights)).all() and weights.max() < 2**53
    return (weights.astype(np.int64) if counts else weights).tolist()

"""The evaluator that judges every contender's weights. It shares no code with flinkml-opt."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logsumexp

Weights = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Objective:
    """mean(loss) + strength * penalty, with a free intercept and no standardisation."""

    strength: float
    loss: str = "logistic"
    penalty: str = "l2"

    @property
    def gap(self) -> float:
        """How close to the optimum a fit must come, relatively."""
        return 1e-4 if self.loss == "hinge" else 1e-6

    @property
    def flags(self) -> list[str]:
        penalty = [f"--penalty={self.penalty}", f"--regularization_constant={self.strength}"]
        return [f"--loss={self.loss}", *penalty, "--standardize=off"]

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Objective":
        return cls(**json.loads(text))

    def value(self, features: Any, labels: np.ndarray, fitted: Weights) -> float:
        weights = np.atleast_2d(fitted[0]).astype(np.float64)
        scores = features @ weights[:, : features.shape[1]].T + fitted[1]
        if len(weights) > 1:
            losses = logsumexp(scores, axis=1) - scores[np.arange(len(labels)), labels]
        elif self.loss == "squared":
            losses = np.square(scores[:, 0] - labels) / 2
        else:
            margins = (2 * labels - 1) * scores[:, 0]
            losses = np.maximum(0, 1 - margins) if self.loss == "hinge" else np.logaddexp(0, -margins)
        penalty = np.abs(weights).sum() if self.penalty == "l1" else np.square(weights).sum() / 2
        return float(losses.mean() + self.strength * penalty)


def save_weights(path: Path, fitted: Weights) -> None:
    np.savez(path, weights=fitted[0], intercept=fitted[1])


def load_weights(path: Path) -> Weights:
    """From `save_weights`, or from a model file of flinkml-opt."""
    saved = np.load(path) if path.suffix == ".npz" else json.loads(path.read_bytes())
    return np.asarray(saved["weights"]), np.asarray(saved["intercept"])

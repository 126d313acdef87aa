"""A labelled row, and the weights of a model."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flinkml_opt.serialization import storable

Floats: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = Any  # a 2-D NumPy array or a SciPy CSR array, one row for each example
Task: TypeAlias = Literal["regression", "classification"]


@dataclass(slots=True)
class LabeledVector:
    """One example. `vector` is a sequence, a NumPy array or a one-row SciPy sparse array."""

    label: Any
    vector: Any
    weight: float = 1.0


@storable("weights")
@dataclass(slots=True, eq=False, init=False)
class WeightVector:
    """Weights of shape (d,) with one intercept or, for k > 2 classes, of shape (k, d) with k."""

    weights: Floats
    intercept: Any

    def __init__(self, weights: ArrayLike, intercept: ArrayLike = 0.0) -> None:
        self.weights = np.asarray(weights, dtype=np.float64)
        if self.weights.ndim == 2:
            self.intercept = np.zeros(len(self.weights)) + np.asarray(intercept, np.float64)
        else:
            self.intercept = float(intercept)  # type: ignore[arg-type]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, WeightVector)
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.intercept, other.intercept)
        )

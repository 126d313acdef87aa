"""What is known about the data once it has been read, before any pass of a solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable


@storable("label-summary")
@dataclass(frozen=True)
class LabelSummary:
    """The training labels. Totals, mean and spread count each row by its weight."""

    # For a classifier, the weight of each class in the order of `Block.labels`. Else None.
    class_totals: Floats | None = None
    minimum: float = 0.0
    maximum: float = 0.0
    mean: float = 0.0
    standard_deviation: float = 0.0
    # The interquartile range / 1.349, from a mergeable histogram: a spread that outliers do not move.
    robust_spread: float = 0.0

    @property
    def spread(self) -> float:
        """Above 0, even where most labels are equal."""
        return self.robust_spread or self.standard_deviation or 1.0


@storable("data-summary")
@dataclass(frozen=True)
class DataSummary:
    rows: int
    total_weight: float
    features: int
    # The values that blocks store: rows * features if they are dense.
    stored_values: int
    labels: LabelSummary
    # The features in arbitrary units (a table's numeric columns), which `auto` standardises.
    measured_features: np.ndarray
    # Whether `Block.groups` is 1 for the rows that choose lambda, and 0 for the others.
    has_validation_rows: bool = False
    # Set where each term's penalty is learnt: a `TermLayout` for each.
    terms: Sequence[Any] = ()

    @property
    def classes(self) -> int:
        """0 for regression."""
        return 0 if self.labels.class_totals is None else len(self.labels.class_totals)

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return (self.classes, self.features) if self.classes > 2 else (self.features,)

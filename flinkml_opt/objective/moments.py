"""The mean, spread and range of each feature, and the standardisation that follows from them."""

from dataclasses import dataclass
from functools import reduce
from typing import Literal, Self

import numpy as np

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Floats, WeightVector
from flinkml_opt.serialization import storable

Standardize = Literal["auto", "on", "off"]

# A spread this small beside the mean is what rounding leaves of a constant column.
_CONSTANT_SPREAD = 1e-14


@storable("moments")
@dataclass
class Moments:
    """Weighted means, and squared deviations from them: raw squares would lose a timestamp's spread."""

    weight: float
    mean: Floats
    squared_deviations: Floats

    @classmethod
    def of(cls, block: Block) -> "Moments":
        return reduce(cls.merge, map(_moments_of_tile, block.tiles()))

    def merge(self, other: Self) -> Self:
        if other.weight:
            share = other.weight / (self.weight + other.weight)
            shift = other.mean - self.mean
            self.squared_deviations += other.squared_deviations + np.square(shift) * (self.weight * share)
            self.mean += shift * share
            self.weight += other.weight
        return self

    @property
    def standard_deviation(self) -> Floats:
        """The population's, and exactly 0 for a constant column."""
        spread = np.sqrt(self.squared_deviations / self.weight)
        return np.where(spread > _CONSTANT_SPREAD * np.abs(self.mean), spread, 0.0)

    def units(self, fit_intercept: bool) -> Floats:
        """What standardising divides each column by, and 0 for one that needs no weight.

        With no intercept, a constant column takes its place, and is measured in its own size.
        """
        spread = self.standard_deviation
        return spread if fit_intercept else np.where(spread > 0, spread, np.abs(self.mean))


def _moments_of_tile(tile: Block) -> Moments:
    X, total = tile.features, tile.total_weight
    width = X.shape[1]
    if not total:
        return Moments(0.0, np.zeros(width), np.zeros(width))
    weights = np.ones(tile.rows) if tile.row_weights is None else tile.row_weights
    mean = (X.T @ weights) / total
    if tile.is_dense:
        deviations = X - mean
        drift = deviations.T @ weights
        squares = np.square(deviations, out=deviations).T @ weights
    else:
        cell_weights = np.repeat(weights, np.diff(X.indptr))
        deviations = X.data - mean[X.indices]
        absent = total - np.bincount(X.indices, cell_weights, width)
        absent[absent < 1e-12 * total] = 0.0
        drift = np.bincount(X.indices, cell_weights * deviations, width) - absent * mean
        squares = np.bincount(X.indices, cell_weights * deviations**2, width) + absent * mean**2
    # The drift is the rounding error of the first mean.
    return Moments(total, mean + drift / total, np.maximum(squares - drift**2 / total, 0.0))


def standardized_features(standardize: Standardize, summary: DataSummary) -> np.ndarray:
    """Which features to standardise, as a mask."""
    mask = np.full(summary.features, standardize == "on")
    if standardize == "auto":
        mask[summary.measured_features] = True
    return mask


@storable("scaling")
@dataclass(frozen=True)
class Scaling:
    """The features z = (x - mean) * factor. A column that the intercept stands for has factor 0."""

    mean: Floats
    factor: Floats

    @classmethod
    def of(cls, moments: Moments, fit_intercept: bool) -> "Scaling":
        unit = moments.units(fit_intercept)
        return cls(
            moments.mean * fit_intercept, np.divide(1.0, unit, out=np.zeros_like(unit), where=unit > 0)
        )

    def to_input_units(self, scaled: WeightVector) -> WeightVector:
        weights = scaled.weights * self.factor
        return WeightVector(weights, scaled.intercept - weights @ self.mean)

    def from_input_units(self, point: WeightVector) -> WeightVector:
        scaled = np.divide(
            point.weights, self.factor, out=np.zeros_like(point.weights), where=self.factor > 0
        )
        return WeightVector(scaled, point.intercept + point.weights @ self.mean)

    def gradient(self, gradient: WeightVector) -> WeightVector:
        """The gradient by the weights of z, from the gradient by the weights of x."""
        centred = gradient.weights - np.multiply.outer(gradient.intercept, self.mean)
        return WeightVector(centred * self.factor, gradient.intercept)

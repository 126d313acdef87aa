"""Each row's loss, slope and curvature at some predictions, with any kink in the loss rounded off."""

from dataclasses import dataclass

import numpy as np

from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, PartialLossFunction
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

_BISECTIONS = 48
# Where hinge all but separates the classes, slightly longer weights clear the margin at little cost.
STRETCHES = np.append(1.0, 1.0 + np.geomspace(1e-5, 0.2, 12))


@storable("smoothing")
@dataclass(frozen=True)
class Smoothing:
    """How a kink is rounded off, over about `width` in the predictions.

    Hinge becomes width * softplus((1 - y p) / width + m), where m is the logit of the row's multiplier
    after the earlier rounds. That is the exponential method of multipliers, which reaches the optimum
    without the width going to 0. Each round adds (1 - y p) / width to m, so m = pull - y (anchor . x),
    and nothing need be kept for each row.
    """

    width: float
    anchor: Floats | None = None
    pull: float = 0.0


@dataclass(slots=True)
class RowTerms:
    """Losses have shape (n,). Slopes and curvatures have shape (n, outputs)."""

    loss: Floats
    slope: Floats
    curvature: Floats
    # Where `loss` is smoothed: the real loss, and the value at p of a line of this slope that lies below it.
    exact: Floats | None = None
    minorant: Floats | None = None
    # How the minorant changes with the slope.
    lever: Floats | None = None


def plain_terms(loss: PartialLossFunction, p: Floats, y: Floats) -> RowTerms:
    if p.shape[1] > 1:
        losses, slope = loss.for_many_classes().loss_and_derivative(p, y)
        size = np.abs(slope)
        return RowTerms(losses, slope, size * (1.0 - size))
    p = p[:, 0]
    return RowTerms(loss.loss(p, y), loss.derivative(p, y)[:, None], loss.curvature(p, y)[:, None])


def smoothed_terms(
    loss: PartialLossFunction, p: Floats, y: Floats, smoothing: Smoothing, anchored: Floats | float
) -> RowTerms:
    """`anchored` holds the anchor's predictions."""
    if type(loss) is not HingeLoss:
        return _envelope_terms(loss, p, y, smoothing.width)
    width, lever = smoothing.width, p - y
    soft = plain_terms(LogisticLoss(), (lever / width + anchored - smoothing.pull * y)[:, None], y)
    minorant = soft.slope[:, 0] * lever
    return RowTerms(soft.loss * width, soft.slope, soft.curvature / width, loss.loss(p, y), minorant, lever)


def _envelope_terms(loss: PartialLossFunction, p: Floats, y: Floats, width: float) -> RowTerms:
    """Moreau's envelope, the least of L(q) + (p - q)^2 / 2 width, which needs only L and its derivative."""
    far = p - width * loss.derivative(p, y)
    low, span = np.minimum(p, far) - 1e-3 * width, np.abs(p - far) + 2e-3 * width
    for _ in range(_BISECTIONS):
        span *= 0.5
        middle = low + span
        low = np.where(middle + width * loss.derivative(middle, y) < p, middle, low)
    slope, near = (p - low) / width, 1e-6 * width + 1e-14 * np.abs(low)
    bend = (loss.derivative(low + near, y) - loss.derivative(low - near, y)) / (2 * near)
    at_low, lever = loss.loss(low, y), p - low
    curvature = np.maximum(bend, 0.0) / (1.0 + width * np.abs(bend))
    envelope, minorant = at_low + 0.5 * slope * lever, at_low + slope * lever
    return RowTerms(envelope, slope[:, None], curvature[:, None], loss.loss(p, y), minorant, lever)


def stretched_hinge(losses: Floats, weights: Floats | None) -> Floats:
    """From the rows' hinge losses, their total if all predictions were multiplied by each of `STRETCHES`."""
    weights = np.ones_like(losses) if weights is None else weights
    deep = weights * (losses > 0.2)
    shallow = np.flatnonzero((losses > 0) & (losses <= 0.2))
    totals: Floats = np.maximum(1.0 - np.outer(STRETCHES, 1.0 - losses[shallow]), 0.0) @ weights[shallow]
    totals += STRETCHES * (deep @ losses) - (STRETCHES - 1.0) * deep.sum()
    return totals


def slope_jump(loss: PartialLossFunction, label: float, unit: float) -> float:
    """The largest jump in the loss's derivative within some units of a label, or 0 if it has none."""
    low, high, jumps = label - 8.1 * unit, label + 7.9 * unit, []
    for _ in range(4):
        p = np.linspace(low, high, 257)
        rises = np.diff(loss.derivative(p, np.full_like(p, label)))
        steepest = int(np.argmax(rises))
        low, high = p[steepest], p[steepest + 1]
        jumps.append(float(rises[steepest]))
    # Where the derivative is continuous, its rise shrinks with the interval.
    return jumps[-1] if jumps[-1] > 0.5 * jumps[-2] and jumps[-1] > 1e-6 * jumps[0] else 0.0

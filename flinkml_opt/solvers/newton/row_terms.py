"""Each row's loss, slope and curvature at some predictions, with any kink in the loss rounded off."""

from dataclasses import dataclass, replace

import numpy as np

from flinkml_opt.objective.losses import LogisticLoss, PartialLossFunction, class_signs
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable

# Enough to find a proximal point to the last digits of a double.
_BISECTIONS = 48
# Where hinge all but separates the classes, slightly longer weights clear the margin at little cost.
_MOST_STRETCH = 0.2
STRETCHES = np.append(1.0, 1.0 + np.geomspace(1e-5, _MOST_STRETCH, 12))
# A row that goes flat as its loss vanishes has at most this many times its curvature as its loss.
_LOSS_BY_CURVATURE = 100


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


@storable("screening")
@dataclass(frozen=True)
class Screening:
    """Leaves out the curvature of rows that have too little to be relied on, for a lower bound.

    A row's curvature lasts over some radius, so it resists a step with about weight * curvature * radius^2.
    A Newton step whose decrement is below that cannot carry the row so far. Rows below `cutoff` lose their
    curvature and, if their loss is as slight, that too: without them the optimum can only be lower.
    """

    cutoff: float
    radius: float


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
    if loss.traits.squared_hinge:
        return _interior_terms(loss, p, y, smoothing.width)
    if not loss.traits.hinge:
        return _envelope_terms(loss, p, y, smoothing.width)
    width, lever = smoothing.width, p - y
    soft = plain_terms(LogisticLoss(), (lever / width + anchored - smoothing.pull * y)[:, None], y)
    minorant = soft.slope[:, 0] * lever
    return RowTerms(soft.loss * width, soft.slope, soft.curvature / width, loss.loss(p, y), minorant, lever)


def _interior_terms(loss: PartialLossFunction, p: Floats, y: Floats, width: float) -> RowTerms:
    """The squared hinge as the most of a z - a^2 / 4 over a > 0, with a logarithmic barrier on a."""
    z = 1.0 - y * p
    root = np.hypot(z, width)
    a = np.where(z > 0, z + root, width**2 / (root - z))
    minorant = a * (z - a / 4)
    smoothed = minorant + width**2 / 2 * np.log(a)
    return RowTerms(
        smoothed, (-y * a)[:, None], (a / root)[:, None], loss.loss(p, y), minorant, y * (a / 2 - z)
    )


def _envelope_terms(loss: PartialLossFunction, p: Floats, y: Floats, width: float) -> RowTerms:
    """Moreau's envelope, the least of L(q) + (p - q)^2 / 2 width, which needs only L and its derivative."""
    far = p - width * loss.derivative(p, y)
    low, span = np.minimum(p, far) - 1e-3 * width, np.abs(p - far) + 2e-3 * width
    for _ in range(_BISECTIONS):
        span *= 0.5
        middle = low + span
        low = np.where(middle + width * loss.derivative(middle, y) < p, middle, low)
    slope, near = (p - low) / width, 1e-6 * width + 1e-14 * np.abs(low)
    curved = (loss.derivative(low + near, y) - loss.derivative(low - near, y)) / (2 * near)
    at_low, lever = loss.loss(low, y), p - low
    curvature = np.maximum(curved, 0.0) / (1.0 + width * np.abs(curved))
    envelope, minorant = at_low + 0.5 * slope * lever, at_low + slope * lever
    return RowTerms(envelope, slope[:, None], curvature[:, None], loss.loss(p, y), minorant, lever)


def screened(
    terms: RowTerms, loss: PartialLossFunction, p: Floats, y: Floats, weights: Floats | None, by: Screening
) -> RowTerms:
    least = by.cutoff / (np.ones(len(y)) if weights is None else weights)
    if p.shape[1] > 1:
        # To rule out a class that a row all but rules out lowers its loss too.
        rest = plain_terms(
            loss, np.where((class_signs(y, p.shape[1]) < 0) & (terms.slope < least[:, None]), -np.inf, p), y
        )
        return replace(rest, loss=terms.loss, minorant=rest.loss)
    radius: Floats | float = by.radius
    if loss.traits.piecewise_quadratic:
        radius = np.hypot(loss.curvature_radius(p[:, 0], y), 0.0 if terms.exact is None else by.radius)
    weak = terms.curvature[:, 0] * radius**2 < least
    curvature = np.where(weak[:, None], 0.0, terms.curvature)
    if loss.traits.hinge:
        assert terms.lever is not None
        slope = np.where(weak[:, None], np.round(terms.slope), terms.slope)
        return replace(terms, slope=slope, curvature=curvature, minorant=slope[:, 0] * terms.lever)
    slight = weak & (np.abs(terms.loss) < _LOSS_BY_CURVATURE * least)
    minorant = np.where(slight, 0.0, terms.loss if terms.minorant is None else terms.minorant)
    return replace(
        terms, slope=np.where(slight[:, None], 0.0, terms.slope), curvature=curvature, minorant=minorant
    )


def stretched_hinge(losses: Floats, weights: Floats | None) -> Floats:
    """From the rows' hinge losses, their total if all predictions were multiplied by each of `STRETCHES`."""
    weights = np.ones_like(losses) if weights is None else weights
    deep = weights * (losses > _MOST_STRETCH)
    shallow = np.flatnonzero((losses > 0) & (losses <= _MOST_STRETCH))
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

"""The robust spread of the residuals, for a loss that follows it, as Huber's threshold does.

The spread starts at the labels', and falls as the fit improves. It keeps to a grid, and never falls below
what the optimum would show. So it ends at the same value whatever the runner or the start.
"""

import numpy as np

from flinkml_opt.objective.vectors import Floats

# The grid, in labels' spreads. Neighbours differ by 9%, which changes a robust fit by far less than its
# noise. It ends near a millionth, which is as good as 0 where most rows fit exactly.
_STEPS_IN_AN_OCTAVE = 8
_GRID = 2.0 ** (-np.arange(20 * _STEPS_IN_AN_OCTAVE + 1) / _STEPS_IN_AN_OCTAVE)
# The histogram reaches further both ways.
_MAGNITUDES = 2.0 ** (np.arange(-24 * _STEPS_IN_AN_OCTAVE, 8 * _STEPS_IN_AN_OCTAVE) / _STEPS_IN_AN_OCTAVE)
_EDGES = np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES])
# Half of all Gaussian errors are within this many standard deviations of their median.
_GAUSSIAN_MAD = 0.6745


def histogram_of(residuals: Floats, weights: Floats | None, label_spread: float) -> Floats:
    places = _EDGES.searchsorted(residuals / label_spread)
    return np.bincount(places, weights, len(_EDGES) + 1).astype(np.float64)


def spread_of(histogram: Floats, label_spread: float, doubt: float) -> float:
    """The median absolute deviation, as a standard deviation on the grid. Residuals may move by `doubt`."""
    below = np.cumsum(histogram)[:-1] / histogram.sum()
    median = np.interp(0.5, below, _EDGES)
    # A value of the grid is taken if the deviation is nearer to it than to the next.
    reach = _GAUSSIAN_MAD * _GRID[:-1] * 2 ** (-0.5 / _STEPS_IN_AN_OCTAVE) - doubt / label_spread
    within = np.interp(median + reach, _EDGES, below) - np.interp(median - reach, _EDGES, below)
    return float(label_spread * _GRID[np.count_nonzero(within > 0.5)])

"""A start for tall data: the fit to a sample of its rows, which spares Newton the passes far from the end."""

from dataclasses import replace

from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.loss_functions import GenericLossFunction
from flinkml_opt.objective.penalties import L2Regularization
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.costs import Costs
from flinkml_opt.solvers.newton.descent import Descent
from flinkml_opt.solvers.newton.fit import Fit
from flinkml_opt.solvers.newton.penalty import Columns
from flinkml_opt.solvers.newton.probes import Probes
from flinkml_opt.solvers.newton.refresh import Refresh
from flinkml_opt.solvers.newton.row_sample import RowSample
from flinkml_opt.solvers.newton.survey import SurveyRequest

# The fit to m rows misses the optimum by about weights / m.
_AMPLE_ROWS_A_WEIGHT, _FEWEST_ROWS_A_WEIGHT = 1000, 200
_FEWEST_ROWS = 4000
_MOST_VALUES = 10_000_000
# One worker fits the sample, so it must be a small share.
_LEAST_PERIOD = 16
_MOST_SWEEPS = 10


def sample_for(costs: Costs) -> RowSample | None:
    """None where a sample would tell too little, or the fit to it would cost more than it saves."""
    problem, summary = costs.problem, costs.problem.summary
    if problem.is_quadratic or problem.kink or len(problem.targets) > 1:
        return None
    weights = (summary.features + 1) * problem.outputs
    affordable = summary.rows / max(summary.stored_values / _MOST_VALUES, _LEAST_PERIOD)
    rows = min(max(_AMPLE_ROWS_A_WEIGHT * weights, summary.rows / 100), affordable)
    totals = summary.labels.class_totals
    # Rows of the other classes tell little that those of the rarest do not.
    telling = 1.0 if totals is None else min(1.0, 4 * len(totals) * totals.min() / totals.sum())
    if rows * telling < max(_FEWEST_ROWS_A_WEIGHT * weights, _FEWEST_ROWS):
        return None
    return RowSample(round(summary.rows / rows))


def fit_to_sample(
    sample: Block, costs: Costs, constant: float, survey: SurveyRequest
) -> tuple[Floats, float] | None:
    """A point near the optimum, and the objective that it must beat. None if the sample gives none."""
    whole = costs.problem
    if not sample.total_weight:
        return None
    stored = whole.summary.stored_values * sample.rows // whole.summary.rows
    summary = replace(whole.summary, rows=sample.rows, stored_values=stored)
    # With little or no penalty, a feature that the sample seldom shows would take a wild weight.
    norm = whole.norm if any(whole.norm.shares) else L2Regularization()
    problem = replace(whole, summary=summary, norm=norm)
    descent = Descent(problem, Refresh(replace(costs, problem=problem)))
    constant = max(constant if norm is whole.norm else 0.0, 1 / sample.rows)
    fit, columns = descent.begin(constant, None, None), None
    for _ in range(_MOST_SWEEPS):
        sums = Probes([fit.probe], None if columns else survey, 0, 0).sums(
            sample, GenericLossFunction(problem.loss)
        )
        if columns is None:
            assert sums.survey is not None
            columns = Columns.of(sums.survey, survey.standardized, summary.features, problem.fit_intercept)
        fit = descent.advance(fit, sums.readings[0], columns)
        if fit.converged or (not fit.outcome and _is_near(fit, sample.rows)):
            return fit.probe.point, fit.objectives[0]
        if fit.outcome:
            break
    return None


def _is_near(fit: Fit, rows: int) -> bool:
    """Whether the next point is closer to the sample's optimum than that is to the true one."""
    miss = fit.probe.point.size / rows
    return (
        bool(fit.decrements)
        and not fit.search
        and fit.decrements[-1] < miss**0.5 * abs(fit.objectives[-1]) / 2
    )

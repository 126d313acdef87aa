"""Which parts of the Hessian the next pass of a fit should measure."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.certificate import Evidence
from flinkml_opt.solvers.newton.costs import Costs
from flinkml_opt.solvers.newton.curvature import LEAST_CHANCE, GramRequest
from flinkml_opt.solvers.newton.fit import Fit
from flinkml_opt.solvers.newton.survey import SurveyRequest

# A metric is kept until the objective has fallen by this share.
_DRIFT = 1e-3
# With less than this share of the objective left to gain, the Hessian hardly changes any more.
_NEAR = 4e-3
_FIRST_WORKING_SET = 400
_ALWAYS_NEWTON = 200
_TRIFLING_PRODUCTS = 2_000_000
# With more classes, each one's matrix would span too few columns to be worth solving with.
_MOST_MATRICES = 32

# Whether to take the diagonal, and which dense part.
Wants = tuple[bool, GramRequest | None]


@dataclass(frozen=True)
class Refresh:
    costs: Costs

    @cached_property
    def is_newton(self) -> bool:
        """Whether the whole Hessian is cheap enough to take from the first pass on."""
        costs, problem = self.costs, self.costs.problem
        features = problem.summary.features
        if not costs.is_narrow:
            return False
        # L-BFGS is at its best with a smooth loss and a plain L2 penalty, where passes cost only their work.
        easy = problem.bends_gently and not problem.is_quadratic and problem.norm.shares == (0.0, 1.0)
        if easy and not costs.pass_price:
            return problem.summary.rows * (features * problem.outputs) ** 2 <= _TRIFLING_PRODUCTS
        if features * problem.outputs <= _ALWAYS_NEWTON:
            return True
        return costs.passes_for(features, costs.rate(features)) <= (6 if easy else 25)

    def survey(self, standardized: np.ndarray) -> SurveyRequest:
        """What the first pass should learn of the columns. Their whole ranges double its time."""
        costs, problem = self.costs, self.costs.problem
        has_l2 = bool(problem.norm.shares[1])
        # The Newton decrement needs them. L-BFGS with an L2 term has its duality gap.
        ranges = self.is_newton or (costs.is_narrow and not has_l2)
        # A quadratic's model always holds, and a sampled Hessian brings the ranges of its own rows.
        spared = self.is_newton and (
            problem.is_quadratic or (has_l2 and costs.rate(problem.summary.features) < 1)
        )
        return SurveyRequest(ranges, standardized, spared)

    def first(self, near: bool) -> Wants:
        if not self.is_newton:
            return True, None
        problem = self.costs.problem
        rate = self.costs.rate(problem.summary.features, rough=not (near or problem.is_quadratic))
        return False, GramRequest(None, None, rate, coupled=True)

    def next(self, fit: Fit, evidence: Evidence, point: Floats) -> Wants:
        problem, metric = self.costs.problem, evidence.metric
        drifted = fit.measured_at - evidence.objective > _DRIFT * abs(evidence.objective) or fit.stalls > 2
        unsettled = (drifted and not problem.is_quadratic) or bool(problem.kink)
        if self.is_newton:
            settled = problem.is_quadratic and fit.rate >= self._rate(problem.summary.features, fit.effort)
            return (False, None) if settled else self._newton_request(fit, evidence)
        if evidence.has_stopped(fit, fit.decrements[-1]) and not (fit.probe.diagonal or fit.probe.gram):
            # Only a fresh metric can confirm that.
            return (
                self._request(fit, evidence, self._heavy_columns(evidence))
                if metric.factors
                else (True, None)
            )
        if evidence.penalty.has_l1:
            columns = self._working_set(evidence, point)
            if columns is not None and fit.age + 1 >= self._price(len(columns), fit) / 25:
                return self._request(fit, evidence, columns)
            if columns is None and metric.matrices:
                return True, None  # the weights have outgrown the working set
        elif self._dense_part_pays(fit, evidence, unsettled):
            return self._request(fit, evidence, self._heavy_columns(evidence))
        # In a long fit, rare features' curvatures go on changing when the objective hardly does.
        overdue = fit.age > 12 and fit.age % 4 == 0 and not (problem.is_quadratic or problem.kink)
        # Near a kink curvatures never settle, and a diagonal doubles the time of a pass.
        # Dense columns share their rows, so their curvatures mostly change together, as L-BFGS can tell.
        reshaped = fit.age % 3 == 0 if problem.kink else unsettled and not self.costs.is_dense
        return (reshaped or overdue) and not metric.matrices, None

    def _newton_request(self, fit: Fit, evidence: Evidence) -> Wants:
        """Near the end, a sampled Hessian is sized to certify the next point, or left out if none could."""
        problem, gram = self.costs.problem, self._request(fit, evidence, None)[1]
        assert gram is not None
        rate, left = gram.rate, evidence.relative(fit.decrements[-1])
        ranges = not problem.is_quadratic and evidence.columns.extent(evidence.metric.centre) is None
        if rate < 1 and left < _NEAR and problem.bends_gently and fit.effort == 1 and not fit.struggled:
            # What a step leaves: the sample's error, and the change in the Hessian along the way.
            error = 2 * evidence.here.point.size / (fit.rate * problem.summary.rows)
            sufficient = 2 * left * (error + left) / (LEAST_CHANCE * problem.tolerance)
            if sufficient <= 2 * rate:
                rate = min(max(sufficient, self.costs.rate(problem.summary.features, rough=True)), 1.0)
            elif not fit.age and not evidence.penalty.has_l1:
                return False, None
        return False, replace(gram, rate=rate, ranges=ranges and left < _NEAR)

    def _dense_part_pays(self, fit: Fit, evidence: Evidence, unsettled: bool) -> bool:
        costs, problem, tolerance = self.costs, self.costs.problem, self.costs.problem.tolerance
        too_many = problem.outputs > _MOST_MATRICES and costs.most_columns < problem.summary.features
        if not costs.is_narrow and (too_many or problem.has_few_bent_rows):
            return False
        if problem.kink and fit.has_short_rounds and not (costs.is_narrow or evidence.metric.matrices):
            return False  # a better metric has little to save
        # Waiting for part of its price bounds the loss, whether or not it turns out to be needed.
        price, has_one = self._price(costs.most_columns, fit), bool(evidence.metric.matrices)
        if fit.age < max(3 if costs.is_narrow or has_one else 10, price / (1 if has_one else 4)):
            return False
        seems_done = evidence.newton_gap(fit, fit.decrements[-1]) <= tolerance
        if seems_done and costs.is_narrow and not evidence.penalty.has_l2:
            return True  # only the Hessian at the point itself can confirm that
        if has_one and not unsettled:
            return False
        logarithms = np.log(np.maximum(fit.decrements[-9:], 1e-300))
        pace = float(logarithms[0] - logarithms[-1]) / max(len(logarithms) - 1, 1)
        left = min(fit.gap, 100 * evidence.relative(fit.decrements[-1]), 1e3)
        return math.log(max(left / tolerance, 1.0)) > pace * (price + 10)

    def _heavy_columns(self, evidence: Evidence) -> np.ndarray | None:
        """Those whose curvature stands highest above the penalty's, where a diagonal errs most."""
        inverse, most = evidence.metric.inverse[:, 0], self.costs.most_columns
        if most == len(inverse):
            return None
        lightness = np.where(inverse > 0, inverse * np.ravel(evidence.columns.spread) ** 2, np.inf)
        return np.sort(np.argpartition(lightness, most)[:most])

    def _working_set(self, evidence: Evidence, point: Floats) -> np.ndarray | None:
        """The columns with a weight, and those nearest to gaining one. None if there are too many."""
        metric, outputs = evidence.metric, point.shape[1]
        used = np.asarray(point[:-1].any(axis=1))
        count, most = int(used.sum()), self.costs.most_columns
        if most < len(used) and max(count, evidence.here.point[:-1].any(axis=1).sum()) > 0.8 * most:
            return None
        excess = np.abs(metric.centred(evidence.here.gradient)[:-1]) / evidence.penalty.l1
        urge = np.where(used, np.inf, excess.max(axis=1) * (metric.inverse[:, 0] > 0))
        size = min(most, max(2 * count, _FIRST_WORKING_SET // outputs), max(int((urge > 0.7).sum()), 1))
        return np.sort(np.argpartition(-urge, size - 1)[:size])

    def _price(self, columns: int, fit: Fit) -> float:
        return self.costs.passes_for(columns, self._rate(columns, fit.effort))

    def _rate(self, columns: int, effort: float, rough: bool = False) -> float:
        rate = effort * self.costs.rate(columns, rough)
        return 1.0 if rate > 0.5 else rate

    def _request(self, fit: Fit, evidence: Evidence, columns: np.ndarray | None) -> Wants:
        metric = evidence.metric
        if columns is not None and len(columns) == len(metric.centre):
            columns = None
        spanned = slice(None) if columns is None else columns
        centre = metric.centre[spanned]
        # A rare column is left as it is: when its rows go flat, an old mean would drown what remains.
        centre = np.where(centre**2 * metric.totals.max() * metric.inverse[spanned, 0] > 1, centre, 0.0)
        rough = self.is_newton and fit.decrements[-1] > 0.02 * abs(evidence.objective)
        rate = self._rate(len(centre), fit.effort, rough)
        return columns is not None, GramRequest(columns, centre, rate, self.costs.is_coupled(len(centre)))

"""Which parts of the Hessian the next pass of a descent should measure."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.newton.certificate import Evidence
from flinkml_opt.solvers.newton.columns import StatisticsRequest
from flinkml_opt.solvers.newton.costs import MOST_RATE, CostModel
from flinkml_opt.solvers.newton.curvature import LEAST_CHANCE, GramRequest
from flinkml_opt.solvers.newton.hessian import FEW_COLUMNS
from flinkml_opt.solvers.newton.state import Descent

# So few weights always take Newton, and so few products do even where passes are free.
_ALWAYS_NEWTON, _TRIFLING_PRODUCTS = 200, 2_000_000
# The passes that a Hessian may cost: where L-BFGS is at its best, and elsewhere.
_EASY_PRICE, _HARD_PRICE = 6, 25
# A preconditioner is kept until the objective has fallen by this share.
_DRIFT = 1e-3
# With more than the first share of the objective left to gain, a rough Hessian will do. With less than the
# second, it hardly changes any more.
_FAR, _NEAR = 0.02, 4e-3
# The steps that a dense part must wait: the first in wide data, which seldom needs one, and any other.
_FIRST_WAIT, _WAIT = 10, 3
# In a long descent, rare features' curvatures go on changing when the objective hardly does.
_LONG_DESCENT, _LONG_DESCENT_PERIOD = 12, 4
# Near a kink curvatures never settle, and a diagonal doubles the time of a pass.
_KINK_PERIOD = 3
# The decrement of L-BFGS may understate the gap by about this factor.
_UNDERSTATEMENT = 100
# A working set starts with this many weights, takes those whose slope is near the L1 term's, and is given
# up when it is nearly full.
_FIRST_WORKING_SET, _NEARLY_ACTIVE, _NEARLY_FULL = 400, 0.7, 0.8
# With more classes, each one's matrix would span too few columns to be worth solving with.
_MOST_MATRICES = 32
# Ordinary descents end within the first count of steps. Past it, a descent turns to the whole Hessian once it
# has spent what many Newton steps would cost, and in any case by the last count.
_ORDINARY_STEPS, _NEWTON_STEPS, _MOST_CHEAP_STEPS = 60, 250, 400

# Whether to take the diagonal, and which dense part.
Wants = tuple[bool, GramRequest | None]


@dataclass(frozen=True)
class HessianPolicy:
    costs: CostModel

    @cached_property
    def is_newton(self) -> bool:
        """Whether the whole Hessian is cheap enough to take from the first pass on."""
        costs, problem = self.costs, self.costs.problem
        features, traits = problem.summary.features, problem.traits
        if not costs.is_narrow:
            return False
        # L-BFGS is at its best with a smooth loss and a plain L2 penalty, where passes cost only their work.
        easy = traits.self_concordant and not traits.quadratic and problem.norm.shares == (0.0, 1.0)
        if easy and not costs.pass_price:
            return problem.summary.rows * (features * problem.outputs) ** 2 <= _TRIFLING_PRODUCTS
        if features * problem.outputs <= _ALWAYS_NEWTON:
            return True
        return costs.passes_for(features, costs.rate(features)) <= (_EASY_PRICE if easy else _HARD_PRICE)

    @property
    def has_whole_hessian(self) -> bool:
        """Whether exact Newton steps can be had, at some price."""
        return self.costs.is_narrow or self.costs.has_few_rows

    def is_slow(self, descent: Descent) -> bool:
        """Whether the steps so far have cost as much as Newton's would."""
        spent = min(_NEWTON_STEPS * self.costs.passes_for_whole_hessian, _MOST_CHEAP_STEPS)
        possible = self.costs.is_narrow or self.costs.may_gather_rows
        return possible and descent.passes >= max(_ORDINARY_STEPS, spent)

    def statistics(self, standardized: np.ndarray) -> StatisticsRequest:
        """What the first pass should learn of the columns. Their whole ranges double its time."""
        costs, problem = self.costs, self.costs.problem
        has_l2 = bool(problem.norm.shares[1])
        # The Newton decrement needs them. L-BFGS with an L2 term has its duality gap.
        ranges = self.is_newton or (costs.is_narrow and not has_l2)
        # A quadratic's model always holds, and a sampled Hessian brings the ranges of its own rows.
        spared = problem.traits.quadratic or (has_l2 and costs.rate(problem.summary.features) < 1)
        return StatisticsRequest(ranges, standardized, self.is_newton and spared)

    def first(self, near: bool) -> Wants:
        if not self.is_newton:
            return True, None
        problem = self.costs.problem
        rate = self.costs.rate(problem.summary.features, rough=not (near or problem.traits.quadratic))
        return False, GramRequest(None, None, rate, coupled=True)

    def next(self, descent: Descent, evidence: Evidence, point: Floats) -> Wants:
        problem, preconditioner = self.costs.problem, evidence.preconditioner
        quadratic = problem.traits.quadratic
        if descent.insists or (descent.needs_root and not preconditioner.has_root):
            return self.fullest(descent, evidence, point)
        if self.is_newton:
            settled = (
                quadratic
                and preconditioner.hessians
                and descent.rate >= self._rate(problem.summary.features, descent.effort)
            )
            return (False, None) if settled else self._newton_request(descent, evidence)
        fall = descent.measured_at - evidence.objective
        drifted = fall > _DRIFT * abs(evidence.objective) or descent.stalls >= _WAIT
        unsettled = (drifted and not quadratic) or bool(problem.kink)
        if evidence.penalty.has_l1:
            columns = self._working_set(evidence, point)
            if columns is not None and descent.age + 1 >= self._price(len(columns), descent) / _HARD_PRICE:
                return self._request(descent, evidence, columns)
            if columns is None and preconditioner.hessians:
                return True, None  # the weights have outgrown the working set
        elif self._dense_part_pays(descent, evidence, unsettled):
            return self._request(descent, evidence, self._heavy_columns(descent, evidence))
        overdue = descent.age > _LONG_DESCENT and descent.age % _LONG_DESCENT_PERIOD == 0
        # Dense columns share their rows, so their curvatures mostly change together, as L-BFGS can tell.
        reshaped = (unsettled and not self.costs.is_dense) or (overdue and not quadratic)
        due = descent.age % _KINK_PERIOD == 0 if problem.kink else reshaped
        return due and not preconditioner.hessians, None

    def fullest(self, descent: Descent, evidence: Evidence, point: Floats) -> Wants:
        """As much of the Hessian as can be had."""
        columns = None
        if evidence.penalty.has_l1 and not self.is_newton:
            columns = self._working_set(evidence, point)
        if columns is None and not (self.has_whole_hessian or descent.insists):
            columns = self._heavy_columns(descent, evidence)
        diagonal, gram = self._request(descent, evidence, columns)
        assert gram is not None
        return diagonal, replace(gram, ranges=evidence.columns.extent(evidence.preconditioner.centre) is None)

    def _newton_request(self, descent: Descent, evidence: Evidence) -> Wants:
        """Near the end, a sampled Hessian is sized to certify the next point, or left out if none could."""
        problem, (diagonal, gram) = self.costs.problem, self._request(descent, evidence, None)
        assert gram is not None
        rate, left = gram.rate, evidence.relative(descent.decrements[-1])
        unknown = evidence.columns.extent(evidence.preconditioner.centre) is None
        smooth = problem.traits.self_concordant and descent.effort == 1 and not descent.struggled
        if rate < 1 and left < _NEAR and smooth:
            # What a step leaves: the sample's error, and the change in the Hessian along the way.
            error = 2 * evidence.here.point.size / (descent.rate * problem.summary.rows)
            sufficient = 2 * left * (error + left) / (LEAST_CHANCE * problem.tolerance)
            if sufficient <= 2 * rate:
                rate = min(max(sufficient, self.costs.rate(problem.summary.features, rough=True)), 1.0)
            elif not descent.age and not evidence.penalty.has_l1:
                return False, None
        return diagonal, replace(
            gram, rate=rate, ranges=unknown and left < _NEAR and not problem.traits.quadratic
        )

    def _dense_part_pays(self, descent: Descent, evidence: Evidence, unsettled: bool) -> bool:
        costs, problem, has_one = self.costs, self.costs.problem, bool(evidence.preconditioner.hessians)
        too_many = problem.outputs > _MOST_MATRICES and costs.most_columns < problem.summary.features
        if not costs.is_narrow and (too_many or problem.has_few_curved_rows):
            return False
        if problem.kink and descent.has_short_rounds and not (costs.is_narrow or has_one):
            return False
        # Waiting for part of its price bounds the loss, whether or not it turns out to be needed.
        price = self._price(costs.most_columns, descent)
        if descent.age < max(
            _WAIT if costs.is_narrow or has_one else _FIRST_WAIT, price / (1 if has_one else 4)
        ):
            return False
        seems_done = evidence.relative(evidence.model_gap(descent.decrements[-1])) <= problem.tolerance
        if seems_done and costs.is_narrow and not evidence.penalty.has_l2:
            return True  # only the Hessian at the point itself can confirm that
        if has_one and not unsettled:
            return False
        # It pays if, at the pace of the last steps, more passes are left than it costs and then needs.
        logarithms = np.log(np.maximum(descent.decrements[1 - _FIRST_WAIT :], 1e-300))
        pace = float(logarithms[0] - logarithms[-1]) / max(len(logarithms) - 1, 1)
        left = min(descent.gap, _UNDERSTATEMENT * evidence.relative(descent.decrements[-1]), 1e3)
        return math.log(max(left / problem.tolerance, 1.0)) > pace * (price + _FIRST_WAIT)

    def _heavy_columns(self, descent: Descent, evidence: Evidence) -> np.ndarray | None:
        """Those whose curvature stands highest above the penalty's, where a diagonal errs most."""
        preconditioner, most = evidence.preconditioner, self.costs.most_columns
        inverse = preconditioner.inverse[:, 0]
        if most == len(inverse):
            return None
        # A square root is dear, and near duplicates are among the very heaviest.
        most = min(most, FEW_COLUMNS) if descent.needs_root else most
        curved = (inverse > 0) & ~preconditioner.flat
        lightness = np.where(curved, inverse * np.ravel(evidence.columns.spread) ** 2, np.inf)
        most = min(most, max(int(curved.sum()), 1))
        return np.sort(np.argpartition(lightness, most)[:most])

    def _working_set(self, evidence: Evidence, point: Floats) -> np.ndarray | None:
        """The columns with a weight, and those nearest to gaining one. None if there are too many."""
        preconditioner, outputs = evidence.preconditioner, point.shape[1]
        used = np.asarray(point[:-1].any(axis=1))
        count, most = int(used.sum()), self.costs.most_columns
        if most < len(used) and max(count, evidence.here.point[:-1].any(axis=1).sum()) > _NEARLY_FULL * most:
            return None
        excess = np.abs(preconditioner.centred(evidence.here.gradient)[:-1]) / evidence.penalty.l1
        urge = np.where(used, np.inf, excess.max(axis=1) * (preconditioner.inverse[:, 0] > 0))
        size = min(
            most, max(2 * count, _FIRST_WORKING_SET // outputs), max(int((urge > _NEARLY_ACTIVE).sum()), 1)
        )
        return np.sort(np.argpartition(-urge, size - 1)[:size])

    def _price(self, columns: int, descent: Descent) -> float:
        return self.costs.passes_for(columns, self._rate(columns, descent.effort))

    def _rate(self, columns: int, effort: float, rough: bool = False) -> float:
        rate = effort * self.costs.rate(columns, rough)
        return 1.0 if rate > MOST_RATE else rate

    def _request(self, descent: Descent, evidence: Evidence, columns: np.ndarray | None) -> Wants:
        preconditioner = evidence.preconditioner
        if columns is not None and len(columns) == len(preconditioner.centre):
            columns = None
        spanned = slice(None) if columns is None else columns
        mean = (preconditioner.centre if preconditioner.mean is None else preconditioner.mean)[spanned]
        # A rare column is left as it is: when its rows go flat, an old mean would drown what remains.
        centre = np.where(
            mean**2 * preconditioner.totals.max() * preconditioner.inverse[spanned, 0] > 1, mean, 0.0
        )
        if self.costs.may_gather_rows and descent.insists:
            return True, GramRequest(columns, centre, 1.0, coupled=True, form="rows")
        rough = self.is_newton and descent.decrements[-1] > _FAR * abs(evidence.objective)
        gram = GramRequest(
            columns,
            centre,
            self._rate(len(centre), descent.effort, rough),
            self.costs.is_coupled(len(centre)),
        )
        if descent.needs_root:
            return True, replace(gram, form="triangle")
        return not gram.is_whole, gram

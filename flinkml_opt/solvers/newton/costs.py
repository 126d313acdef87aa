"""How much of the Hessian is worth its time, from rough costs in seconds of one core."""

from dataclasses import dataclass

from flinkml_opt.solvers.newton.curvature import gram_seconds
from flinkml_opt.solvers.newton.hessian import MOST_KERNEL_ROWS
from flinkml_opt.solvers.newton.problem import Problem

# The most weights that one matrix spans, for dense data with one output and for any other: it takes about
# a second to factor.
_MOST_DENSE, _MOST_SPANNED = 4096, 2048
# In wide data, more columns than this save few passes, and all classes' matrices stay within 128 MB.
_MOST_HEAVY_COLUMNS = 1024
_MOST_MATRIX_VALUES = 1 << 24
# The rows that a pass may bring to the step hold at most this many values, which is 120 MB.
MOST_GATHERED_VALUES = 10_000_000
# L-BFGS remembers as many steps as fit here, within the range that is usual for it.
_HISTORY_BYTES = 64 << 20
SHORT_HISTORY, _LONG_HISTORY = 3, 30
# Least squares ends in one pass if its Hessian is from all rows, which is worth this many passes.
_EXACT_SQUARES_PASSES = 20
# A sample's error is about sqrt(weights / rows): a tenth if that is affordable, a third at any price.
_AMPLE_ROWS_A_WEIGHT, _FEWEST_ROWS_A_WEIGHT, _FEWEST_ROWS = 100, 10, 5000
# The passes' worth of time that a sample may take: rough, as usual, and to be ample.
_ROUGH_PASSES, _USUAL_PASSES, _AMPLE_PASSES = 0.1, 0.4, 4
# To form a kernel from sparse rows and factor it takes as long as this many factorisations.
_KERNEL_FACTORS = 3
# To draw more than this share of the rows saves nothing.
MOST_RATE = 0.5


@dataclass(frozen=True)
class CostModel:
    problem: Problem
    # The engine's fixed price for a pass, and the descents that share it.
    pass_price: float
    descents: int = 1

    @property
    def is_dense(self) -> bool:
        summary = self.problem.summary
        return summary.stored_values >= summary.rows * summary.features

    @property
    def is_narrow(self) -> bool:
        """Whether one dense matrix can span all the weights."""
        most = _MOST_DENSE if self.is_dense and self.problem.outputs == 1 else _MOST_SPANNED
        return self.problem.summary.features * self.problem.outputs <= most

    @property
    def has_few_rows(self) -> bool:
        """Whether the rows' kernel gives exact Newton steps."""
        return self.may_gather_rows and self._kernel_rows <= MOST_KERNEL_ROWS

    @property
    def may_gather_rows(self) -> bool:
        """Whether the whole Hessian is best had from the rows themselves. Many need a plain L2 penalty."""
        problem = self.problem
        fits = problem.summary.stored_values * problem.outputs**2 * self.descents <= MOST_GATHERED_VALUES
        if self._kernel_rows > MOST_KERNEL_ROWS:
            return fits and not self.is_narrow and problem.norm.shares == (0.0, 1.0)
        return fits and (problem.is_wide or not self.is_narrow)

    @property
    def most_columns(self) -> int:
        """The columns that the dense part of a preconditioner spans."""
        problem = self.problem
        if self.is_narrow:
            return problem.summary.features
        most = min(_MOST_HEAVY_COLUMNS, int((_MOST_MATRIX_VALUES / problem.outputs) ** 0.5))
        return min(most, problem.summary.features)

    def is_coupled(self, columns: int) -> bool:
        return self.problem.outputs == 1 or columns * self.problem.outputs <= _MOST_SPANNED

    @property
    def history(self) -> int:
        """The steps that L-BFGS remembers."""
        weights = (self.problem.summary.features + 1) * self.problem.outputs
        return max(SHORT_HISTORY, min(_LONG_HISTORY, _HISTORY_BYTES // (16 * weights)))

    def rate(self, columns: int, rough: bool = False) -> float:
        """The share of the rows to take the dense part from. Far from the optimum a rough one will do."""
        rows, rows_in_a_pass = self.problem.summary.rows, self._pass_seconds / self._row_seconds(columns)
        size = (columns + 1) * (self.problem.outputs if self.is_coupled(columns) else 1)
        if self.problem.traits.quadratic and self.is_narrow and rows < _EXACT_SQUARES_PASSES * rows_in_a_pass:
            return 1.0
        ample = min(_AMPLE_ROWS_A_WEIGHT * size, _AMPLE_PASSES * rows_in_a_pass)
        cheap = (_ROUGH_PASSES if rough else _USUAL_PASSES) * rows_in_a_pass
        wanted = max(cheap, ample, _FEWEST_ROWS_A_WEIGHT * size, _FEWEST_ROWS)
        return 1.0 if wanted > MOST_RATE * rows else wanted / rows

    def passes_for(self, columns: int, rate: float) -> float:
        """The time to sum and factor the dense part, in passes."""
        outputs = self.problem.outputs
        size, matrices = (columns * outputs, 1) if self.is_coupled(columns) else (columns, outputs)
        summing = rate * self.problem.summary.rows * self._row_seconds(columns)
        return (summing + matrices * _factor_seconds(size)) / self._pass_seconds

    @property
    def passes_for_whole_hessian(self) -> float:
        if self.may_gather_rows:
            return _KERNEL_FACTORS * _factor_seconds(self._kernel_rows) / self._pass_seconds
        return self.passes_for(self.most_columns, self.rate(self.most_columns))

    @property
    def _kernel_rows(self) -> int:
        return self.problem.summary.rows * self.problem.outputs

    @property
    def _pass_seconds(self) -> float:
        summary, outputs = self.problem.summary, self.problem.outputs
        value = 4e-10 / self.descents + 1e-10 * outputs if self.is_dense else 1.2e-9 + 1e-9 * outputs
        stepping = 3e-4 + 2e-8 * summary.features * outputs
        summing = summary.stored_values * value + summary.rows * outputs * 8e-9
        return self.pass_price / self.descents + stepping + summing

    def _row_seconds(self, columns: int) -> float:
        summary, outputs = self.problem.summary, self.problem.outputs
        values = min(columns, summary.stored_values / summary.rows) + 1
        if self.is_coupled(columns):
            return min(gram_seconds(columns + 1, values, outputs))
        return outputs * min(gram_seconds(columns + 1, values))


def _factor_seconds(size: int) -> float:
    return size**3 / 1e11 + size**2 * 2e-8

"""How much of the Hessian is worth its time, from rough costs in seconds of one core."""

from dataclasses import dataclass

from flinkml_opt.solvers.newton.curvature import gram_seconds
from flinkml_opt.solvers.newton.problem import Problem

# The most weights that one dense matrix spans: for dense data with one output, and for any other.
_MOST_DENSE, _MOST_SPANNED = 4096, 2048
_MOST_HEAVY_COLUMNS = 1024
_MOST_MATRIX_VALUES = 1 << 24
_HISTORY_BYTES = 64 << 20


@dataclass(frozen=True)
class Costs:
    problem: Problem
    # The engine's fixed price for a pass, and the fits that share it.
    pass_price: float
    fits: int = 1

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
    def most_columns(self) -> int:
        """The columns that the dense part of a metric spans."""
        problem = self.problem
        if self.is_narrow:
            return problem.summary.features
        most = min(_MOST_HEAVY_COLUMNS, int((_MOST_MATRIX_VALUES / problem.outputs) ** 0.5))
        return min(most, problem.summary.features)

    def is_coupled(self, columns: int) -> bool:
        return self.problem.outputs == 1 or columns * self.problem.outputs <= _MOST_SPANNED

    @property
    def memory(self) -> int:
        """The steps that L-BFGS remembers."""
        weights = (self.problem.summary.features + 1) * self.problem.outputs
        return max(3, min(30, _HISTORY_BYTES // (16 * weights)))

    def rate(self, columns: int, rough: bool = False) -> float:
        """The share of the rows to take the dense part from. Far from the optimum a rough one will do."""
        rows, row_seconds = self.problem.summary.rows, self._row_seconds(columns)
        size = (columns + 1) * (self.problem.outputs if self.is_coupled(columns) else 1)
        if self.problem.is_quadratic and self.is_narrow and rows * row_seconds < 20 * self._pass_seconds:
            return 1.0
        # A sample's error is about sqrt(size / rows): a tenth if that is affordable, a third at any price.
        ample = min(100 * size, 4 * self._pass_seconds / row_seconds)
        wanted = max((0.1 if rough else 0.4) * self._pass_seconds / row_seconds, ample, 10 * size, 5000)
        return 1.0 if wanted > 0.5 * rows else wanted / rows

    def passes_for(self, columns: int, rate: float) -> float:
        """The time to sum and factor the dense part, in passes."""
        outputs = self.problem.outputs
        size, matrices = (columns * outputs, 1) if self.is_coupled(columns) else (columns, outputs)
        summing = rate * self.problem.summary.rows * self._row_seconds(columns)
        return (summing + matrices * (size**3 / 1e11 + size**2 * 2e-8)) / self._pass_seconds

    @property
    def _pass_seconds(self) -> float:
        summary, outputs = self.problem.summary, self.problem.outputs
        value = 4e-10 / self.fits + 1e-10 * outputs if self.is_dense else 1.2e-9 + 1e-9 * outputs
        stepping = 3e-4 + 2e-8 * summary.features * outputs
        summing = summary.stored_values * value + summary.rows * outputs * 8e-9
        return self.pass_price / self.fits + stepping + summing

    def _row_seconds(self, columns: int) -> float:
        summary, outputs = self.problem.summary, self.problem.outputs
        values = min(columns, summary.stored_values / summary.rows) + 1
        if self.is_coupled(columns):
            return min(gram_seconds(columns + 1, values, outputs))
        return outputs * min(gram_seconds(columns + 1, values))

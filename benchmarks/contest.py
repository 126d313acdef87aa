"""Fits of one objective on one data set, by several contenders, judged by the one evaluator."""

import math
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from benchmarks import processes
from benchmarks.bench import LONG_TIMEOUT, OURS, Bench, UnavailableError, timed
from benchmarks.loading import CORES, load
from benchmarks.objective import Objective, load_weights
from benchmarks.peers.ladder import TOLERANCES
from benchmarks.results import Figure

_load = lru_cache(maxsize=1)(load)


@dataclass(frozen=True)
class Problem:
    data: str
    objective: Objective

    @property
    def key(self) -> str:
        return "-".join(map(str, [Path(self.data).name, *vars(self.objective).values()]))


@dataclass
class Contest:
    bench: Bench
    problem: Problem

    def __post_init__(self) -> None:
        self.path, self.objective = self.bench.data(self.problem.data), self.problem.objective
        self.model = self.bench.scratch / "model.json"
        self.weights = self.bench.scratch / "weights.npz"

    def command(self, verb: str, *flags: object) -> list[object]:
        files = ["--input", self.path, "--output", self.model]
        return [*OURS, verb, *files, *self.objective.flags, "--json", "--quiet", *flags]

    def ours(self, verb: str, *flags: object) -> Figure:
        if (key := (self.problem, verb, flags)) not in self.bench.shared_runs:
            command = self.command(verb, *flags)
            self.bench.shared_runs[key] = self.judged("ours", command, self.model, exact=verb == "train")
        return self.bench.shared_runs[key]

    def spark(self, timeout: float = LONG_TIMEOUT) -> Figure:
        """100 iterations, however far from the optimum they end."""
        if (key := (self.problem, "spark")) not in self.bench.shared_runs:
            width = _load(self.path)[0].shape[1]
            command = self.bench.peer(
                "spark", "fit", self.path, self.weights, self.objective.to_json(), width
            )
            self.bench.shared_runs[key] = self.judged("Spark ML", command, self.weights, timeout, exact=False)
        return self.bench.shared_runs[key]

    def peer(self, solver: str) -> Figure:
        """One of `peers.solvers.SOLVERS`, at its loosest sufficient tolerance."""
        if (key := (self.problem, solver)) not in self.bench.shared_runs:
            tolerance = self.tolerance(solver)
            command = self._peer_command(solver, "--tolerance", tolerance, "--output", self.weights)
            name = f"{solver} (tol {tolerance:g})"
            self.bench.shared_runs[key] = self.judged(name, command, self.weights, self.bench.timeout)
        return self.bench.shared_runs[key]

    def judged(
        self,
        name: str,
        command: Sequence[object],
        saved: Path,
        timeout: float = LONG_TIMEOUT,
        exact: bool = True,
    ) -> Figure:
        """Time a fit and find its gap. If it must be `exact` and is not, its time is a lower bound."""
        optimum = self.optimum()
        self.bench.warm(self.problem.data)
        saved.unlink(missing_ok=True)
        figure = timed(name, command, timeout)
        if figure.value is None or figure.lower_bound:
            return figure
        if (value := self._value(saved)) < optimum:
            self.bench.remember(f"{self.problem.key}-optimum", value)
        figure.gap = value / optimum - 1
        if exact and not figure.gap <= self.objective.gap:
            return replace(figure, lower_bound=True, note="missed the gap")
        return figure

    def optimum(self) -> float:
        """The lowest objective seen: at first ours at a tight tolerance, then any contender's below it."""

        def find() -> float:
            tight = 1e-6 if self.objective.loss == "hinge" else 1e-10
            for tolerance in (tight, self.objective.gap / 10):
                command = self.command("train", f"--tolerance={tolerance}", "--max_passes=400")
                run = processes.run(command, LONG_TIMEOUT)
                if not run.error and not run.timed_out:
                    return self._value(self.model)
            raise UnavailableError(f"no reference optimum ({run.error or 'timed out'})")

        return float(self.bench.cached(f"{self.problem.key}-optimum", find))

    def tolerance(self, solver: str) -> float:
        """The loosest one that the ladder did not find wanting, so a time-out is a true lower bound."""

        def climb() -> list[dict[str, float]]:
            limit = math.ceil(self.bench.timeout * CORES)
            command = self._peer_command(solver, "--optimum", self.optimum(), "--cpu_seconds", limit)
            run = processes.run(command, LONG_TIMEOUT)
            if run.timed_out or (run.error and not run.error.startswith(f"exit {-signal.SIGXCPU}")):
                raise UnavailableError(f"{solver} failed ({run.error or 'timed out'})")
            return run.printed

        rungs = self.bench.cached(f"{self.problem.key}-{solver.replace(' ', '-')}", climb)
        wanting = min((rung["tolerance"] for rung in rungs if rung["gap"] > self.objective.gap), default=1)
        return next((tolerance for tolerance in TOLERANCES if tolerance < wanting), TOLERANCES[-1])

    def _peer_command(self, solver: str, *flags: object) -> list[object]:
        return self.bench.peer("fit", solver, self.path, self.objective.to_json(), *flags)

    def _value(self, saved: Path) -> float:
        return self.objective.value(*_load(self.path), load_weights(saved))

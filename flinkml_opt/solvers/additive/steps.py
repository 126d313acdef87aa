"""From the sums of one pass to the point of the next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.additive.designs import Numbers, Span, is_pair
from flinkml_opt.solvers.additive.effects import (
    Effect,
    freedom_of,
    joined,
    main_effects,
    most_rank,
    split,
    with_thresholds,
)
from flinkml_opt.solvers.additive.layout import TermLayout
from flinkml_opt.solvers.additive.pairs import promising_pairs
from flinkml_opt.solvers.additive.passes import EffectQuery, EffectSums, Sample
from flinkml_opt.solvers.additive.quadratic import LEAST_GUESS, Quadratic
from flinkml_opt.solvers.additive.sample_point import SamplePoint
from flinkml_opt.solvers.additive.state import State
from flinkml_opt.solvers.newton.line_search import MOST_TRIALS, Iterate, search_on
from flinkml_opt.solvers.newton.problem import Problem

_SWEEPS = 2
# The searches for pairs, the pairs that each puts on trial, and the most that a model has.
_ROUNDS, _TRIALS, _MOST_PAIRS = 3, 16, 40
_LEAST_TELLING = 0.25
# The most steps before the first search, and after each.
_FIRST_STEPS, _LATER_STEPS = 10, 4
# Steps in memory cost no pass, so they may be this many times as many.
_PATIENCE = 2
# A step has settled if it gains less than this share of the loss, and adds that to the degrees of freedom.
_SETTLED, _SETTLED_FREEDOM = 1e-3, 0.05
# The most variance of an effect on a logit or a logarithm. Separable classes would have it grow for ever.
_STRONGEST = 100.0
# Errors below this share of an ordinary error's loss are as good as none.
_EXACT = 1e-6
# So are those below this share of the labels' mean, which rounding would blur.
_ROUNDING = 1e-9
# A linear term with fewer degrees of freedom is left out.
_LEAST_FREEDOM = 0.1
_MEMORY = 8
# Of a Newton step, by whether the sample is all the rows. If it is not, the model itself is rough.
_ACCURACY = {True: 0.03, False: 0.1}


@dataclass(frozen=True)
class Stepper:
    problem: Problem
    # Whether the sample is all the rows.
    is_whole: bool

    @property
    def terms(self) -> Sequence[TermLayout]:
        return self.problem.summary.terms

    @property
    def outputs(self) -> int:
        return self.problem.outputs * len(self.problem.targets)

    def begin(self, state: State, sample: Sample) -> State:
        problem = self.problem
        effects = main_effects(self.terms, sample.block(), self._rank)
        intercepts = np.concatenate([problem.cold_intercepts(target) for target in problem.targets])
        point = self._extended(intercepts, effects)
        return replace(
            state, sample=sample, effects=effects, point=point, residual_spread=problem.residual_spread
        )

    def query(self, state: State) -> EffectQuery:
        point = state.point if state.spreads is None else state.point * state.spreads
        intercepts, *parts = split(point, state.effects, self.outputs)
        weights = [e.prior.weights(x) if x.any() else None for e, x in zip(state.effects, parts, strict=True)]
        sources = [effect.source for effect in state.effects]
        return EffectQuery(
            sources, weights, intercepts, state.residual_spread, self.is_whole or not state.is_near
        )

    def advance(self, state: State, sums: EffectSums | None) -> State:
        """Without `sums`, the sample is all the rows."""
        assert state.sample is not None
        at = SamplePoint(self.query(state), state.sample.block(), self.problem)
        sums = sums or EffectSums.of(at.slopes, at.designs, True)
        projected = (e.prior.project(x) for e, x in zip(state.effects, sums.gradients[1:], strict=True))
        gradient = joined([sums.gradients[0], *projected])
        here = self._iterate(state, sums.loss, gradient)
        if last := state.accepted:
            promised = -float(last.gradient @ (here.point - last.point))
            if search := search_on(state.search, last, here, promised, None):
                outcome = "stalled" if search.trials >= MOST_TRIALS else None
                point = last.point + search.share * search.step
                return replace(state, point=point, search=search, is_near=False, outcome=outcome)
        elif not math.isfinite(here.value + float(gradient.sum())):
            return replace(state, outcome="stalled")
        if len(sums.curvatures) <= len(state.effects):
            sums.curvatures += state.curvatures
        scale = 1.0 if self.is_whole else sums.weight / at.sample.total_weight
        model = Quadratic(state.effects, at.designs, sums, at.slopes, scale)
        if state.spreads is None:
            state = replace(state, search=None, objectives=[*state.objectives, sums.loss / sums.weight])
            return self._learn(state, at, sums, gradient, model)
        state = replace(state, search=None, objectives=[*state.objectives, here.value / sums.weight])
        return self._descend(state, here, sums, model)

    def _iterate(self, state: State, loss: float, gradient: Floats) -> Iterate:
        if state.spreads is not None:
            penalised = self._penalised(state) * state.point
            return Iterate(
                state.point, loss + float(penalised @ penalised) / 2, gradient * state.spreads + penalised
            )
        if state.tilt is None or state.accepted is None:
            return Iterate(state.point, loss, gradient)
        return Iterate(
            state.point,
            loss + float(state.tilt @ (state.point - state.accepted.point)),
            gradient + state.tilt,
        )

    def _learn(
        self, state: State, at: SamplePoint, sums: EffectSums, gradient: Floats, model: Quadratic
    ) -> State:
        if state.residual_spread and (spread := at.residual_spread()) < 0.8 * state.residual_spread:
            return replace(state, residual_spread=spread, accepted=None)
        noise = self._noise(state, sums)
        is_unbounded = not self.problem.summary.classes and self.problem.loss.link == "identity"
        strongest = math.inf if is_unbounded else _STRONGEST
        effects, step, residuals = model.backfit(state.point, gradient, noise, strongest, _SWEEPS)
        effects, bend = with_thresholds(effects), model.times(step)
        is_settled = step @ bend / 2 < max(_SETTLED * sums.loss, noise / 2)
        is_settled &= freedom_of(effects) < (1 + _SETTLED_FREEDOM) * freedom_of(state.effects) + 1
        state = replace(state, effects=effects, noise=noise, steps=state.steps + 1)
        start, tilt = state.point, -(gradient + bend)
        trials: list[Effect] = []
        most_steps = (_LATER_STEPS if state.rounds else _FIRST_STEPS) * (_PATIENCE if self.is_whole else 1)
        if is_settled or state.steps >= most_steps:
            trials = self._pairs_to_try(state, at, residuals) if state.rounds < _ROUNDS else []
            waits = state.steps < most_steps and any(e.is_waiting and is_pair(e.source) for e in effects)
            if not (trials or waits) and (is_settled or state.rounds):
                return self._fixed(replace(state, point=start + step))
        if trials or state.steps >= most_steps:
            tried = state.tried + [(effect.source, effect.prior.rank) for effect in trials]
            state = replace(state, rounds=state.rounds + 1, steps=0, tried=tried)
        # A pair that is out, and has no weights left, has had its trial.
        parts = split(start, effects, self.outputs)[1:]
        stays = [
            not is_pair(e.source) or e.is_in_play or bool(x.any())
            for e, x in zip(effects, parts, strict=True)
        ]
        start, step, tilt, bend = (
            self._extended(self._kept(x, effects, stays), trials) for x in (start, step, tilt, bend)
        )
        effects = [effect for effect, stay in zip(effects, stays, strict=True) if stay] + trials
        return replace(
            state, effects=effects, point=start + step, tilt=tilt, accepted=Iterate(start, sums.loss, -bend)
        )

    def _noise(self, state: State, sums: EffectSums) -> float:
        """Rows count by their weights' proportions alone, so that no unit of weight looks like evidence."""
        curvature, (squares, expected) = max(float(sums.curvatures[0].sum()), 1e-300), sums.totals[2:]
        rows = self.problem.summary.rows * self.outputs
        observed = squares / curvature * rows / max(rows - 1 - freedom_of(state.effects), rows / 10)
        if not self.problem.summary.classes:
            return float(max(observed, self._exact_loss * expected / curvature, 1e-300))
        # Classes that are told apart well leave no residuals to go by.
        return float(
            max(expected / curvature, 0.0 if self.problem.traits.logistic else observed) or state.noise
        )

    def _pairs_to_try(self, state: State, at: SamplePoint, residuals: Floats) -> list[Effect]:
        pairs = [e for e in state.effects if is_pair(e.source) and e.is_in_play]
        if not any(term.may_pair for term in self.terms) or len(pairs) >= _MOST_PAIRS:
            return []
        # A sample ranks pairs poorly, so those that all rows have turned down make way for others.
        taken = [(effect.source, effect.prior.rank) for effect in pairs] + (
            [] if self.is_whole else state.tried
        )
        derivatives = residuals / state.noise, at.slopes.curvature / state.noise
        rows = self.problem.summary.rows
        found = promising_pairs(self.terms, at.ranking(self.terms), at.sample, *derivatives, rows, self._rank)
        # All rows may show what a small sample does not.
        is_blind = at.sample.rows < _LEAST_TELLING * rows
        trials = [effect for gain, effect in found if is_blind or gain > LEAST_GUESS * effect.threshold]
        trials = [effect for effect in trials if (effect.source, effect.prior.rank) not in taken]
        return trials[: min(_TRIALS, _MOST_PAIRS - len(pairs))]

    def _fixed(self, state: State) -> State:
        """With the effects that are in, in units of their priors."""
        stays = [effect.strengths is not None for effect in state.effects]
        effects = [effect for effect in state.effects if effect.strengths is not None]
        spreads = self._extended(np.ones(self.outputs), effects)
        for effect, part in zip(effects, split(spreads, effects, self.outputs)[1:], strict=True):
            part[:] = np.sqrt(effect.variances / state.noise)
            if (
                isinstance(effect.source, Span)
                and effect.source.has_overlaps
                and self.problem.traits.logistic
            ):
                part *= math.sqrt(_widening(effect))
            if isinstance(effect.source, Numbers) and effect.freedom is not None:
                is_optional = np.array([self.terms[number].is_optional for number in effect.source.terms])
                part[..., is_optional & (effect.freedom < _LEAST_FREEDOM)] = 0.0
        point = self._kept(state.point, state.effects, stays) / np.where(spreads > 0, spreads, np.inf)
        return replace(
            state, effects=effects, point=point, spreads=spreads, accepted=None, tilt=None, steps=0
        )

    def _descend(self, state: State, here: Iterate, sums: EffectSums, model: Quadratic) -> State:
        assert state.spreads is not None
        gap = self._gap(state, here, sums)
        if gap <= self.problem.tolerance:
            return replace(state, accepted=here, gap=gap, outcome="converged", memory=[], curvatures=[])
        memory, last = state.memory, state.accepted
        if last and not (self.is_whole and self.problem.traits.self_concordant):
            moved, turned = here.point - last.point, here.gradient - last.gradient
            memory = [*memory, (moved, turned)][-_MEMORY:] if moved @ turned > 0 else memory
        # L-BFGS's two loops, around the model's inverse.
        gradient, shares = here.gradient, []
        for moved, turned in reversed(memory):
            shares.append(moved @ gradient / (moved @ turned))
            gradient = gradient - shares[-1] * turned
        step = model.solve(
            gradient,
            state.spreads,
            self._penalised(state),
            _ACCURACY[self.is_whole],
        )
        for (moved, turned), share in zip(memory, reversed(shares), strict=True):
            step -= moved * (share + turned @ step / (moved @ turned))
        if not here.gradient @ step < 0:
            memory, step = [], model.solve(here.gradient, state.spreads, self._penalised(state), 0.01)
        is_near = bool(-here.gradient @ step < 2 * _SETTLED * here.value)
        return replace(
            state,
            point=here.point + step,
            accepted=here,
            gap=gap,
            memory=memory,
            curvatures=sums.curvatures[1:],
            is_near=is_near,
            steps=state.steps + 1,
        )

    def _gap(self, state: State, here: Iterate, sums: EffectSums) -> float:
        """The loss lies above its tangent plane, and along that the penalty allows this relative fall."""
        problem, slopes = self.problem, here.gradient[self.outputs :]
        # The intercepts have no penalty. They are taken to be within one unit of their optimum.
        unit = problem.unit if problem.summary.classes or problem.loss.link != "identity" else 0.0
        unit = unit or math.sqrt(state.noise * float(sums.curvatures[0].sum()) / max(sums.totals[3], 1e-300))
        gap = float(slopes @ slopes) / 2 + unit * float(np.abs(here.gradient[: self.outputs]).sum())
        least = 10 * self._exact_loss
        return problem.relative(gap / sums.weight, max(here.value / sums.weight, least))

    def _penalised(self, state: State) -> Floats:
        return (np.arange(len(state.point)) >= self.outputs).astype(np.float64)

    def _kept(self, vector: Floats, effects: Sequence[Effect], stays: Sequence[bool]) -> Floats:
        parts = split(vector, effects, self.outputs)
        return joined([part for part, stay in zip(parts, [True, *stays], strict=True) if stay])

    def _extended(self, vector: Floats, effects: Sequence[Effect]) -> Floats:
        return np.append(vector, np.zeros(self.outputs * sum(e.prior.copies * e.prior.rank for e in effects)))

    @property
    def _exact_loss(self) -> float:
        level = self.problem.summary.labels.mean if self.problem.loss.link == "identity" else 0.0
        return max(_EXACT * self.problem.ordinary_loss, (_ROUNDING * level) ** 2)

    @property
    def _rank(self) -> int:
        return most_rank(self.problem.summary.rows, self.outputs)


def _widening(effect: Effect) -> float:
    """What the variance of words is multiplied by, under the logistic loss.

    Rare words leave each score uncertain, and the mode that a fit finds is then nearer 0 than the mean that
    the evidence is about. So the factor grows with the words' variance in the logit, as held-out rows of
    clean and of noisy corpora bore out. It stops at the default penalty.
    """
    assert effect.strengths is not None
    return float(np.clip(1.0 / effect.variances[0], 1.0, 1.0 + effect.strengths[0]))

"""The quadratic model of the loss at one point, and the two ways to minimise it.

Its gradient, and each effect's own block of the Hessian, are sums over all rows. How effects bear on each
other is read from the sample's rows, so the whole Hessian is never formed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.additive import evidence
from flinkml_opt.solvers.additive.conjugate_gradients import solved
from flinkml_opt.solvers.additive.designs import Design, Numbers
from flinkml_opt.solvers.additive.effects import Effect, joined, split
from flinkml_opt.solvers.additive.evidence import Posterior
from flinkml_opt.solvers.additive.parts import Part
from flinkml_opt.solvers.additive.passes import EffectSums, Slopes

_UPDATES, _UPDATES_OF_SLOPES = 2, 6
# A first guess understates the evidence. This share of what an effect needs earns it a closer look.
LEAST_GUESS = 0.2


class Quadratic:
    def __init__(
        self,
        effects: Sequence[Effect],
        designs: Sequence[Design],
        sums: EffectSums,
        slopes: Slopes,
        scale: float,
    ) -> None:
        """Each row of the sample, which `designs` and `slopes` are of, stands for `scale` rows."""
        self._effects, self._sums, self._slopes, self._scale = list(effects), sums, slopes, scale
        self._outputs = len(slopes.gradient)
        own = zip(effects, designs, sums.curvatures[1:], strict=True)
        self._parts = [Part(*part, slopes, scale) for part in own]
        # Beyond its margin a squared hinge has no curvature, which may be so of all the sample.
        self._intercept_curvature = np.maximum(sums.curvatures[0], 1e-12 * sums.weight)
        shown = scale * slopes.curvature.sum(axis=1)
        self._intercept_missed = np.maximum(self._intercept_curvature - 2 * shown, 0.0)

    def backfit(
        self, point: Floats, gradient: Floats, noise: float, strongest: float, sweeps: int
    ) -> tuple[list[Effect], Floats, Floats]:
        """Fit each effect and its prior in turn to what the others leave.

        The result is the effects with their new strengths, the step, and the sample's gradient after it.
        """
        effects, step = list(self._effects), np.zeros(len(point))
        starts, gradients, steps = (split(x, effects, self._outputs) for x in (point, gradient, step))
        bent = np.zeros(self._slopes.gradient.shape)
        besides: list[Floats | float] = [0.0] * len(effects)
        has_room, sampled_curvature = True, max(float(self._slopes.curvature.sum()), 1e-300)
        for sweep in range(sweeps):
            slope = gradients[0] + self._scale * bent.sum(axis=1) + self._intercept_missed * steps[0]
            shift = self._balanced(-slope / self._intercept_curvature) / min(self._outputs, 2)
            steps[0] += shift
            bent += self._slopes.bent(shift[:, None])
            for number, part in enumerate(self._parts):
                effect, now = effects[number], starts[number + 1] + steps[number + 1]
                if sweep and (part.has_overlaps or (effect.strengths is None and not now.any())):
                    continue
                slope = gradients[number + 1] + part.gradient_change(bent, besides[number])
                is_new = effect.strengths is None
                # What the steps so far did to the gradient is only sampled, and its error is noise too.
                blur = is_new * (self._scale - 1) * float(np.vdot(bent, bent)) / sampled_curvature
                effects[number], mean = _relearnt(effect, part, now, slope, noise + blur, strongest)
                if is_new and effects[number].strengths is None:
                    effects[number] = replace(effects[number], is_waiting=blur > noise / 2)
                elif is_new and part.is_rare_pair:
                    # The sample does not show how such pairs overlap, so one enters in each pass.
                    if not has_room:
                        effects[number], mean = replace(effect, is_waiting=True), 0 * mean
                    has_room = False
                if not (change := self._balanced(mean) - now).any():
                    continue
                moves, extra = part.moves(change)
                bend = self._slopes.bent(moves)
                share = 1.0
                if effects[number].strengths is not None:
                    # The effect's block leaves out how its features, and the classes, bear on each other.
                    penalty = noise / effects[number].variances
                    curvature = self._scale * np.vdot(moves, bend) + np.vdot(change, penalty * change)
                    curvature += np.sum(part.prior.weights(change) * extra)
                    share = min(max(-float(np.vdot(change, slope + penalty * now) / curvature), 0.0), 1.0)
                steps[number + 1] += share * change
                besides[number] = besides[number] + share * extra
                bent += bend if share == 1 else share * bend
        return effects, step, self._slopes.gradient + bent

    def times(self, step: Floats) -> Floats:
        """The Hessian of the loss, times a step."""
        intercepts, *changes = split(step, self._effects, self._outputs)
        moves = np.repeat(intercepts[:, None], self._slopes.gradient.shape[1], axis=1)
        besides: list[Floats | float] = []
        for part, change in zip(self._parts, changes, strict=True):
            own, extra = part.moves(change) if change.any() else (0.0, 0.0)
            moves += own
            besides.append(extra)
        bent = self._slopes.bent(moves)
        first = self._scale * bent.sum(axis=1) + self._intercept_missed * intercepts
        return joined(
            [first, *(p.gradient_change(bent, x) for p, x in zip(self._parts, besides, strict=True))]
        )

    def solve(self, gradient: Floats, spreads: Floats, penalty: Floats, accuracy: float) -> Floats:
        """Newton's step by conjugate gradients, for coefficients in units of `spreads`."""
        blocks = _Blocks(self._parts, split(spreads, self._effects, self._outputs), self._intercept_curvature)
        return solved(
            lambda step: spreads * self.times(spreads * step) + penalty * step,
            lambda left: joined(
                [self._balanced(x) for x in blocks(split(left, self._effects, self._outputs))]
            ),
            -gradient,
            accuracy,
        )

    def _balanced(self, coefficients: Floats) -> Floats:
        """What all classes share changes no probability, and only adds to the penalty."""
        is_coupled = self._slopes.probabilities is not None
        return coefficients - coefficients.mean(axis=0) if is_coupled else coefficients


class _Blocks:
    """The preconditioner: each effect's own block, inverted."""

    def __init__(self, parts: Sequence[Part], spreads: Sequence[Floats], intercept_curvature: Floats) -> None:
        self._intercept_curvature = intercept_curvature
        self._inverses = [
            evidence.whitened_inverse(part.gram, own[0, 0])[0]
            for part, own in zip(parts, spreads[1:], strict=True)
        ]
        # The cells of a term add up to the intercept. Taken about their mean, they no longer compete with it.
        self._means = [
            None if part.prior.bases or not part.is_cells else part.diagonal * own
            for part, own in zip(parts, spreads[1:], strict=True)
        ]

    def __call__(self, residuals: Sequence[Floats]) -> list[Floats]:
        total = self._intercept_curvature[:, None, None]
        level = residuals[0][:, None, None] / total
        steps, shift = [], level
        for inverse, mean, residual in zip(self._inverses, self._means, residuals[1:], strict=True):
            if mean is None:
                steps.append(evidence.applied(inverse, residual))
                continue
            step, along = inverse[..., 0] * (residual - mean * level), inverse[..., 0] * mean
            left = np.maximum(total - (mean * along).sum(axis=1, keepdims=True), 1e-10 * total)
            step += along * (mean * step).sum(axis=1, keepdims=True) / left
            shift = shift - (mean * step).sum(axis=1, keepdims=True) / total
            steps.append(step)
        return [shift[:, 0, 0], *steps]


def _relearnt(
    effect: Effect, part: Part, now: Floats, slope: Floats, noise: float, strongest: float
) -> tuple[Effect, Floats]:
    """The effect with better strengths, or with none, and its best coefficients under them."""
    spectra, diagonal = effect.prior.spectra, part.diagonal / noise
    pull = ((evidence.applied(part.gram, now) if now.any() else 0.0) - slope) / noise
    left_out = (
        replace(effect, strengths=None, freedom=None, evidence=0.0, is_waiting=False),
        np.zeros(now.shape),
    )
    strengths = effect.strengths
    # From near 0 a strength would take many updates to grow, once the other effects have cleared the noise.
    if strengths is None or effect.evidence < 1:
        guess, guessed = evidence.first_guess(spectra, diagonal, pull)
        if strengths is None and effect.threshold and guessed < effect.threshold * LEAST_GUESS:
            return left_out
        if strengths is None or guessed > 2:
            strengths = guess / min(len(guess), 3)
    if part.has_overlaps:
        return _relearnt_by_probes(effect, part, now, slope, noise, strengths)
    gram = part.gram / noise
    posterior = Posterior.of(gram, pull, np.minimum(strengths, strongest) @ spectra)
    for _ in range(_UPDATES_OF_SLOPES if isinstance(effect.source, Numbers) else _UPDATES - 1):
        strengths = np.minimum(evidence.updated(strengths, spectra, posterior, diagonal), strongest)
        posterior = Posterior.of(gram, pull, strengths @ spectra)
    # Once in, it takes less to stay, or an effect on the edge would come and go.
    if effect.threshold and not posterior.evidence > effect.threshold / (
        1 if effect.strengths is None else 2
    ):
        return left_out
    return replace(
        effect, strengths=strengths, freedom=posterior.freedom, evidence=posterior.evidence
    ), posterior.mean


def _relearnt_by_probes(
    effect: Effect, part: Part, now: Floats, slope: Floats, noise: float, strengths: Floats
) -> tuple[Effect, Floats]:
    """The same for features that occur together, as words do. Their diagonal would count a row many times."""
    spectrum = float(effect.prior.spectra[0, 0])
    penalty = noise / (float(strengths[0]) * spectrum)
    mean = now - part.solve(slope + penalty * now, penalty)
    freedom, squares = part.freedom(penalty), float(np.vdot(mean, mean))
    explained = float(np.vdot(mean, part.own_times(mean)))
    # The log of the determinant is at least the degrees of freedom.
    gain = ((explained + penalty * squares) / noise - freedom) / 2
    if not (freedom > 0 and squares > 0) or (effect.threshold and gain < effect.threshold):
        return replace(effect, strengths=None, freedom=None, evidence=0.0, is_waiting=False), np.zeros(
            now.shape
        )
    strengths = np.array([squares / freedom / spectrum])
    penalty = noise * freedom / squares
    mean = mean - part.solve(slope + part.own_times(mean - now) + penalty * mean, penalty)
    return replace(effect, strengths=strengths, freedom=np.array([freedom]), evidence=gain), mean

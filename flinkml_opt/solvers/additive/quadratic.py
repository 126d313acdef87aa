"""The quadratic model of the loss at one point, and the two ways to minimise it.

Its gradient, and each effect's own block of the Hessian, are sums over all rows. How effects bear on each
other is read from the sample's rows, so the whole Hessian is never formed.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from flinkml_opt.objective.vectors import Floats
from flinkml_opt.solvers.additive import evidence
from flinkml_opt.solvers.additive.designs import Cells, Design, Numbers
from flinkml_opt.solvers.additive.effects import Effect, joined, split
from flinkml_opt.solvers.additive.evidence import Posterior
from flinkml_opt.solvers.additive.passes import EffectSums, Slopes

# A feature that fewer of the sample's rows have is taken to bear on no other.
_FEWEST_SAMPLED = 4
# Where the sample shows less than this share of a feature's curvature, the diagonal makes up for it.
_LEAST_SHOWN = 0.5
_UPDATES, _UPDATES_OF_SLOPES = 2, 6
_MOST_ITERATIONS = 300
# A first guess understates the evidence. This share of what an effect needs earns it a closer look.
LEAST_GUESS = 0.2


class _Part:
    """One effect's rows and columns of the Hessian."""

    def __init__(
        self, effect: Effect, design: Design, curvature: Floats, slopes: Slopes, scale: float
    ) -> None:
        self.prior, self._design, self._curvature = effect.prior, design, curvature
        self._slopes, self._scale = slopes, scale
        self.is_cells = isinstance(effect.source, Cells)

    @cached_property
    def gram(self) -> Floats:
        return self.prior.gram(self._curvature)

    @cached_property
    def diagonal(self) -> Floats:
        return self.prior.gram_diagonal(self._curvature)

    @cached_property
    def _unsampled(self) -> tuple[np.ndarray | float, Floats | float]:
        """Which features the sample speaks for, and the curvature that it misses."""
        if self._scale == 1:
            return 1.0, 0.0
        whole, shown = self._curvature, self._scale * self._design.curvature(self._slopes.curvature)
        if whole.ndim == 3:
            whole, shown = (np.diagonal(x, axis1=1, axis2=2) for x in (whole, shown))
        counts = None if self.prior.bases else self._design.counts()
        is_sampled = 1.0 if counts is None else counts >= _FEWEST_SAMPLED
        return is_sampled, np.maximum(whole - is_sampled * shown / _LEAST_SHOWN, 0.0)

    def moves(self, change: Floats) -> tuple[Floats, Floats]:
        """What a change of coefficients does to the sample's scores, and to the gradient besides."""
        weights, (is_sampled, missed) = self.prior.weights(change), self._unsampled
        return self._design.times(weights * is_sampled), missed * weights

    def gradient_change(self, bent: Floats, besides: Floats | float) -> Floats:
        return self.prior.project(self._design.totals(bent) * (self._scale * self._unsampled[0]) + besides)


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
        self._parts = [_Part(*part, slopes, scale) for part in own]
        # Beyond its margin a squared hinge has no curvature, which may be so of all the sample.
        self._intercept_curvature = np.maximum(sums.curvatures[0], 1e-12 * sums.weight)
        shown = scale * slopes.curvature.sum(axis=1)
        self._intercept_missed = np.maximum(self._intercept_curvature - shown / _LEAST_SHOWN, 0.0)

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
        for sweep in range(sweeps):
            slope = gradients[0] + self._scale * bent.sum(axis=1) + self._intercept_missed * steps[0]
            shift = self._balanced(-slope / self._intercept_curvature) / min(self._outputs, 2)
            steps[0] += shift
            bent += self._slopes.bent(shift[:, None])
            for number, part in enumerate(self._parts):
                effect, now = effects[number], starts[number + 1] + steps[number + 1]
                if effect.strengths is None and sweep and not now.any():
                    continue
                slope = gradients[number + 1] + part.gradient_change(bent, besides[number])
                effects[number], mean = _relearnt(effect, part, now, slope, noise, strongest)
                if not (change := self._balanced(mean) - now).any():
                    continue
                moves, extra = part.moves(change)
                bend = self._slopes.bent(moves)
                share = 1.0
                if effects[number].strengths is not None:
                    # The effect's block leaves out how its features, and the classes, bear on each other.
                    penalty = noise / effects[number].variances
                    curvature = self._scale * np.vdot(moves, bend) + np.vdot(change, penalty * change)
                    curvature += np.vdot(part.prior.weights(change), extra)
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
        precondition = _Blocks(
            self._parts, split(spreads, self._effects, self._outputs), self._intercept_curvature
        )
        step, residual = np.zeros(len(gradient)), -gradient
        direction, last, first = step, 1.0, 0.0
        for _ in range(_MOST_ITERATIONS):
            guess = joined(
                [self._balanced(x) for x in precondition(split(residual, self._effects, self._outputs))]
            )
            size = float(guess @ residual)
            first = first or size
            if not size > accuracy**2 * first:
                break
            direction, last = guess + size / last * direction, size
            product = spreads * self.times(spreads * direction) + penalty * direction
            if not (curvature := float(direction @ product)) > 0:
                break
            step, residual = step + size / curvature * direction, residual - size / curvature * product
        return step

    def _balanced(self, coefficients: Floats) -> Floats:
        """What all classes share changes no probability, and only adds to the penalty."""
        is_coupled = self._slopes.probabilities is not None
        return coefficients - coefficients.mean(axis=0) if is_coupled else coefficients


class _Blocks:
    """The preconditioner: each effect's own block, inverted."""

    def __init__(
        self, parts: Sequence[_Part], spreads: Sequence[Floats], intercept_curvature: Floats
    ) -> None:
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
    effect: Effect, part: _Part, now: Floats, slope: Floats, noise: float, strongest: float
) -> tuple[Effect, Floats]:
    """The effect with better strengths, or with none, and its best coefficients under them."""
    spectra, diagonal = effect.prior.spectra, part.diagonal / noise
    pull = ((evidence.applied(part.gram, now) if now.any() else 0.0) - slope) / noise
    left_out = replace(effect, strengths=None, freedom=None, evidence=0.0), np.zeros(now.shape)
    strengths = effect.strengths
    # From near 0 a strength would take many updates to grow, once the other effects have cleared the noise.
    if strengths is None or effect.evidence < 1:
        guess, guessed = evidence.first_guess(spectra, diagonal, pull)
        if strengths is None and effect.threshold and guessed < effect.threshold * LEAST_GUESS:
            return left_out
        if strengths is None or guessed > 2:
            strengths = guess / min(len(guess), 3)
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

"""An optimum that shares no code with the product: a barrier method, with all rows in one dense matrix.

Each |z|, in the hinge and in the L1 term, is replaced by its logarithmic barrier, which sharpens tenfold at
a time. Newton's steps come from an orthogonal factor of the data and are followed by an exact line search.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from benchmarks.awkward.problems import PENALTIES, Problem

_POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


def _rounded_abs(z: np.ndarray, barrier: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The two derivatives of the least of t - barrier * log(t^2 - z^2)."""
    root = np.hypot(z, barrier)
    return z / (barrier + root), barrier / (root * (barrier + root))


@dataclass
class Objective:
    """Points have shape (columns + 1, outputs), with the intercepts last."""

    problem: Problem
    constant: float
    # Huber's.
    threshold: float | None

    def __post_init__(self) -> None:
        problem, rows = self.problem, len(self.problem.y)
        weights = np.ones(rows) if problem.row_weights is None else problem.row_weights
        self.shares = (weights / weights.sum())[:, None]
        self.used = np.append(problem.X.any(axis=0), problem.fit_intercept)
        X = problem.X[:, self.used[:-1]]
        self.centre = np.median(X, axis=0) * problem.fit_intercept
        self.A = np.c_[X - self.centre, np.ones((rows, int(problem.fit_intercept)))]
        spread = np.ones(X.shape[1])
        if problem.standardize:
            moved = X - X[0]
            spread = np.sqrt(self.shares[:, 0] @ (moved - self.shares[:, 0] @ moved) ** 2)
            # With no intercept, a constant column is measured in its own size.
            spread = np.where(spread > 0, spread, np.abs(X[0]))
        spread = np.append(spread, [0.0] * problem.fit_intercept)[:, None]
        l1, l2 = PENALTIES[problem.penalty]
        self.l1, self.l2 = self.constant * l1 * spread, self.constant * l2 * spread**2
        self.multinomial = problem.classes > 2 and problem.loss == "logistic"
        self.y = problem.y[:, None]
        if problem.classes > 2:
            self.y = np.where(self.y == np.arange(problem.classes), 1.0, -1.0)

    def centred(self, point: np.ndarray) -> np.ndarray:
        """A point of the product's, in the terms of `A` and in extended precision."""
        point = point[self.used].astype(np.longdouble)
        if self.problem.fit_intercept:
            point[-1] += self.centre @ point[:-1]
        return point

    def value(self, point: np.ndarray) -> float:
        point = point.astype(np.longdouble)
        p, y, loss = self.A @ point, self.y, self.problem.loss
        if self.multinomial:
            losses = np.logaddexp.reduce(p - p[y > 0][:, None], axis=1, keepdims=True)
        elif loss == "logistic":
            losses = np.logaddexp(0, -y * p)
        elif loss in ("hinge", "squared-hinge"):
            losses = np.maximum(1 - y * p, 0) ** (1 if loss == "hinge" else 2)
        elif loss in ("squared", "huber"):
            inside = np.minimum(np.abs(p - y), self.threshold or np.inf)
            losses = inside * (np.abs(p - y) - inside / 2)
        elif loss == "poisson":
            losses = y * (np.log(np.where(y > 0, y, 1).astype(p.dtype)) - p - 1) + np.exp(p)
        elif loss == "gamma":
            losses = p - np.log(y.astype(p.dtype)) + y * np.exp(-p) - 1
        else:
            root = np.exp(p / 2)
            losses = np.where(y > 0, 2 * (root - np.sqrt(y)) ** 2 / root, 2 * root)
        total = (self.shares * losses).sum() + (self.l1 * np.abs(point) + self.l2 * point**2 / 2).sum()
        return float(total) if total == total else np.inf

    @np.errstate(all="ignore")
    def minimum(self, start: np.ndarray | None = None) -> float:
        point = np.zeros((self.A.shape[1], self.y.shape[1])) if start is None else start.astype(float)
        best = self.value(point)
        kinked = self.problem.loss == "hinge" or self.l1.any()
        terms = self.y.size * (self.problem.loss == "hinge") + np.count_nonzero(self.l1) * point.shape[1]
        # About how far the barrier's minimum lies above the true one.
        blur = best * (0.1 if start is None else 1e-4)
        for _ in range(30):
            for _ in range(60 if kinked else 300):
                point, gain = self._newton_step(point, blur / max(terms, 1))
                if not gain > (1e-5 * blur if kinked and blur > 1e-9 * best else 1e-19 * best):
                    break
                best = best if kinked else min(best, self._sure_value(point))
            best = min(best, self._sure_value(point))
            if not kinked or blur <= 1e-9 * best:
                break
            blur = min(blur, best) / 10
        return best

    def _sure_value(self, point: np.ndarray) -> float:
        """With what rounding may have taken off, since huge weights on duplicates can seem to gain by it."""
        value, terms = self.value(point), np.abs(self.A) @ np.abs(point)
        slopes = self.shares * np.abs(self._derivatives(self.A @ point, 1e-12 * value)[0])
        return value + float(np.finfo(np.longdouble).eps * np.vdot(slopes, terms))

    def _derivatives(self, p: np.ndarray, barrier: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's slopes, and its curvatures or, for the multinomial loss, its probabilities."""
        y, loss = self.y, self.problem.loss
        if self.multinomial:
            chances = special.softmax(p, axis=1)
            others = chances * (y < 0)
            return others - (y > 0) * others.sum(axis=1, keepdims=True), chances
        if loss == "logistic":
            return -y * special.expit(-y * p), special.expit(p) * special.expit(-p)
        if loss == "hinge":
            slope, curvature = _rounded_abs(1 - y * p, 2 * barrier / self.shares)
            return -y * (1 + slope) / 2, curvature / 2
        if loss == "squared-hinge":
            return -2 * y * np.maximum(1 - y * p, 0), 2.0 * (y * p < 1)
        if loss in ("squared", "huber"):
            threshold = self.threshold or np.inf
            return np.clip(p - y, -threshold, threshold), np.maximum(np.abs(p - y) <= threshold, 1e-9)
        power = _POWERS[loss]
        up, down = np.exp((2 - power) * p), np.where(y > 0, y * np.exp((1 - power) * p), 0)
        return up - down, (2 - power) * up + (power - 1) * down

    def _penalty_derivatives(self, point: np.ndarray, barrier: float) -> tuple[np.ndarray, np.ndarray]:
        slope, curvature = _rounded_abs(self.l1 * point, barrier or 1.0)
        return self.l1 * slope + self.l2 * point, self.l1**2 * curvature + self.l2

    def _newton_step(self, point: np.ndarray, barrier: float) -> tuple[np.ndarray, float]:
        """The next point, and about what it gains."""
        p = self.A @ point
        slopes, curvatures = self._derivatives(p, barrier)
        gradient, diagonal = self._penalty_derivatives(point, barrier)
        gradient = gradient + self.A.T @ (self.shares * slopes)
        if self.multinomial:
            roots = np.sqrt(self.shares * curvatures)[:, :, None] * (np.eye(p.shape[1]) - curvatures[:, None])
            root = np.einsum("ij,iab->iajb", self.A, roots).reshape(p.size, point.size)
            step = -_solve(root, diagonal.ravel(), gradient.ravel()).reshape(point.shape)
        else:
            parts = zip(np.sqrt(self.shares * curvatures).T, diagonal.T, gradient.T, strict=True)
            step = -np.array([_solve(self.A * root[:, None], *rest) for root, *rest in parts]).T
        moves = self.A @ step

        def slope_at(length: float) -> float:
            loss = np.vdot(self.shares * self._derivatives(p + length * moves, barrier)[0], moves)
            return float(loss + np.vdot(self._penalty_derivatives(point + length * step, barrier)[0], step))

        first = float(np.vdot(gradient, step))
        low, high, length = 0.0, np.inf, 1.0
        for _ in range(70):
            slope = slope_at(length)
            if abs(slope) <= -0.05 * first or not first < 0:
                return point + length * step, -first * length
            low, high = (length, high) if slope < 0 else (low, length)
            length = 4 * low if high == np.inf else high / 8 if not low else (low + high) / 2
        return point + low * step, -first * low


def _solve(root: np.ndarray, diagonal: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """(root' root + diagonal)^-1 gradient, without forming the product."""
    if not np.isfinite(root).all():
        return np.zeros_like(gradient)
    lengths = np.sqrt((root**2).sum(axis=0) + diagonal) + 1e-150
    if root.shape[1] < 1.5 * len(root) or root.shape[1] < 100:
        stacked = np.r_[root / lengths, np.diag(np.sqrt(diagonal) / lengths + 1e-13)]
        upper = np.linalg.qr(stacked, mode="r")
        return linalg.cho_solve((upper, False), gradient / lengths, check_finite=False) / lengths
    scale = np.sqrt(diagonal + 1e-13 * lengths**2)
    basis, upper = linalg.qr((root / scale).T, mode="economic", check_finite=False)
    inside = basis.T @ (gradient / scale)
    outside = gradient / scale - basis @ inside
    outside -= basis @ (basis.T @ outside)
    upper = np.linalg.qr(np.r_[upper.T, np.eye(len(upper))], mode="r")
    return (basis @ linalg.cho_solve((upper, False), inside, check_finite=False) + outside) / scale

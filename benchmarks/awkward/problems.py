"""Small problems with the quirks of real tables, drawn from a seed."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator
from scipy import special

CLASSIFIERS = ("logistic", "logistic", "hinge", "squared-hinge")
REGRESSORS = ("squared", "huber", "poisson", "gamma", "tweedie")
# The shares of the L1 and of the L2 term.
PENALTIES = {"l2": (0.0, 1.0), "l1": (1.0, 0.0), "elastic-net": (0.5, 0.5), "none": (0.0, 0.0)}
# "padded" is a narrow problem among thousands of empty columns, which the solver must treat as wide.
_SHAPES = {"narrow": 0.68, "padded": 0.1, "wide": 0.16, "square": 0.03, "tall": 0.03}


@dataclass
class Problem:
    seed: int
    loss: str
    penalty: str
    shape: str
    # 0 for regression.
    classes: int
    # None stands for the default.
    constant: float | None
    standardize: bool
    fit_intercept: bool
    # The estimators' passes have no fixed price, which leads to other solvers.
    free_passes: bool
    quirks: list[str] = field(default_factory=list)
    X: np.ndarray = field(init=False, repr=False)
    # Numbers, -1 and +1, or 0 to classes - 1.
    y: np.ndarray = field(init=False, repr=False)
    sparse: bool = False
    row_weights: np.ndarray | None = field(default=None, repr=False)
    # Shape (features + 1, outputs), with the intercepts last.
    start: np.ndarray | None = field(default=None, repr=False)


def problem_of(seed: int) -> Problem:
    random = np.random.default_rng(seed)
    loss = str(random.choice(CLASSIFIERS + REGRESSORS))
    penalty = str(random.choice(list(PENALTIES), p=[0.4, 0.27, 0.18, 0.15]))
    problem = Problem(
        seed,
        loss,
        penalty,
        shape=str(random.choice(list(_SHAPES), p=list(_SHAPES.values()))),
        classes=int(random.choice([2, 3, 4], p=[0.6, 0.3, 0.1])) if loss in CLASSIFIERS else 0,
        constant=None if penalty == "none" or random.random() < 0.6 else 10 ** random.uniform(-7, 0),
        standardize=bool(random.random() < 0.4),
        fit_intercept=bool(random.random() < 0.85),
        free_passes=bool(random.random() < 0.25),
    )
    problem.X = _features(problem, random)
    problem.y = _labels(problem, random)
    for quirk, chance in _QUIRKS:
        if random.random() < chance:
            problem.quirks.append(quirk.__name__.strip("_"))
            quirk(problem, random)
    if problem.shape == "padded":
        problem.X = np.c_[problem.X, np.zeros((len(problem.y), 2100))]
    problem.sparse = problem.shape in ("padded", "wide") or bool(random.random() < 0.3)
    if random.random() < 0.25:
        problem.quirks.append("bad_start")
        outputs = problem.classes if problem.classes > 2 else 1
        size = 10 ** random.uniform(-2, 1.5) / np.append(np.abs(problem.X).mean(axis=0) + 1, 1)[:, None]
        problem.start = size * random.normal(size=(len(size), outputs))
    return problem


def _features(problem: Problem, random: Generator) -> np.ndarray:
    if problem.shape == "wide":
        rows, width, values = random.integers(20, 110), random.integers(2100, 5000), random.integers(4, 16)
        X = np.zeros((rows, width))
        columns = (width ** random.random((rows, values))).astype(int) - 1
        cells = random.lognormal(size=columns.shape) if random.random() < 0.5 else 1.0
        np.put_along_axis(X, columns, cells, axis=1)
        return X
    rows, width = random.integers(30, 500), random.integers(1, 12)
    if problem.shape == "square":
        rows, width = random.integers(40, 120), random.integers(40, 120) // max(problem.classes - 1, 1)
    elif problem.shape == "tall":
        rows, width = random.integers(12_000, 20_000), random.integers(1, 5)
    mixing = np.eye(width) + random.choice([0.0, 0.3, 3.0]) * random.normal(size=(width, width))
    return random.normal(size=(rows, width)) @ mixing


def _labels(problem: Problem, random: Generator) -> np.ndarray:
    rows, width = problem.X.shape
    scores = problem.X @ random.normal(size=(width, max(problem.classes, 1)))
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
    if problem.classes:
        # The strongest signal makes the classes separable.
        scores = scores * random.choice([0.5, 2, 6, 1000]) + random.normal(size=problem.classes)
        y = np.argmax(scores + random.gumbel(size=scores.shape), axis=1)
        y[np.argmax(scores, axis=0)] = np.arange(problem.classes)
        if len(np.unique(y)) < problem.classes:
            y[: problem.classes] = np.arange(problem.classes)
        return 2.0 * y - 1 if problem.classes == 2 else y.astype(float)
    score, unit = scores[:, 0], 10 ** random.choice([0, 0, random.uniform(-3, 5)])
    if problem.loss in ("squared", "huber"):
        noise = 10 ** random.uniform(-3, 0.5) * random.standard_t(random.choice([1.5, 30]), rows)
        return unit * (score + noise + random.choice([0, 100]))
    mean = np.exp(np.clip(random.uniform(0.2, 2) * score, -6, 6) + random.uniform(-2, 3))
    if problem.loss == "gamma":
        return unit * random.gamma(2, mean / 2)
    counts = random.poisson(mean) + (np.arange(rows) == 0.0)
    return counts * 1.0 if problem.loss == "poisson" else unit * random.gamma(2 * counts, 0.5)


def _some_columns(problem: Problem, random: Generator, most: int) -> np.ndarray:
    return random.permutation(min(problem.X.shape[1], 30))[: random.integers(1, most + 1)]


def _scales(problem: Problem, random: Generator) -> None:
    problem.X *= 10 ** random.uniform(-4, 5, problem.X.shape[1]) if problem.shape != "wide" else 10.0


def _offsets(problem: Problem, random: Generator) -> None:
    for column in _some_columns(problem, random, 3):
        problem.X[:, column] += problem.X[:, column].std() * 10 ** random.uniform(1, 6)


def _rare_levels(problem: Problem, random: Generator) -> None:
    levels = random.integers(3, 25)
    chances = special.softmax(-random.uniform(1, 3) * np.log(np.arange(1, levels + 1)))
    problem.X = np.c_[problem.X, np.eye(levels)[random.choice(levels, len(problem.y), p=chances)]]


def _duplicates(problem: Problem, random: Generator) -> None:
    problem.X = np.c_[problem.X, problem.X[:, _some_columns(problem, random, 2)] * random.choice([1, -2])]


def _constant(problem: Problem, random: Generator) -> None:
    problem.X = np.c_[problem.X, np.full(len(problem.y), random.choice([1.0, 0.1, 2024.0]))]


def _timestamps(problem: Problem, random: Generator) -> None:
    """A start and an end, whose difference tells of the label."""
    rows = len(problem.y)
    start = 1.7e9 + 10 ** random.uniform(3, 7.5) * random.random(rows)
    telling = (problem.y > np.median(problem.y)) + random.exponential(size=rows)
    problem.X = np.c_[problem.X, start, start + 10 ** random.uniform(-0.7, 3) * telling]


def _sentinels(problem: Problem, random: Generator) -> None:
    rows = random.choice(len(problem.y), random.choice([1, 1, 2, 6]), replace=False)
    value = random.choice([-9999.0, 999_999.0, 2.0**31 - 1, 1e12])
    for column in _some_columns(problem, random, 2):
        problem.X[rows, column] = value
        rows = rows if random.random() < 0.5 else random.choice(len(problem.y), len(rows))


def _wild_labels(problem: Problem, random: Generator) -> None:
    rows = random.choice(len(problem.y), 2, replace=False)
    problem.y[rows] = (
        problem.y[rows[::-1]] if problem.classes else problem.y.max() * 10 ** random.uniform(1, 4)
    )


def _row_weights(problem: Problem, random: Generator) -> None:
    decades = random.choice([1, 4, 10])
    problem.row_weights = 10 ** (random.uniform(-decades / 2, decades / 2, len(problem.y)))
    if random.random() < 0.3:
        problem.row_weights /= problem.row_weights.sum()


_QUIRKS = [
    (_scales, 0.25),
    (_offsets, 0.15),
    (_rare_levels, 0.3),
    (_duplicates, 0.12),
    (_constant, 0.1),
    (_timestamps, 0.1),
    (_sentinels, 0.15),
    (_wild_labels, 0.1),
    (_row_weights, 0.25),
]

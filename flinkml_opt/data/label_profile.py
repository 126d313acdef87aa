"""What the labels of the whole input say: the task, the classes, and their spread."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flinkml_opt.data.labels import LabelEncoding, Targets, original, without_case
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.places import LeftOut, quoted
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.data.source import Encoding
from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.objective.summary import LabelSummary
from flinkml_opt.objective.vectors import Floats, Task

MAX_CLASSES = 4096
# Whole numbers with this many distinct values are taken for amounts.
MANY_VALUES = 200
# Up to this many numbers may be classes though they have fractions, or a word is among them.
_FEW_VALUES = 30
# A bound in place of an amount, such as <21 or 90+. Beside one, this many numbers are amounts too.
_BOUND, _VALUES_BESIDE_A_BOUND = re.compile(r"[<>≤≥]=? ?[-+$€£]?[\d.,]+%?|[\d.,]+ ?\+"), 10
_MAGNITUDE = np.int64(2**63 - 1)


@dataclass(frozen=True)
class Histogram:
    """The weight of each distinct number or, past MAX_CLASSES of them, of each narrow range.

    A key is a number's bits without the `shift` lowest. The shift is the least that fits, so it is the
    same however the rows were grouped.
    """

    keys: np.ndarray
    weights: Floats
    shift: int = 0

    @classmethod
    def of(cls, numbers: Floats, weights: Floats | None) -> "Histogram":
        return cls._binned(_in_order((numbers + 0.0).view(np.int64)), weights, 0)  # + 0.0 turns -0 into 0

    def merge(self, other: "Histogram") -> "Histogram":
        shift = max(self.shift, other.shift)
        keys = np.concatenate([part.keys >> (shift - part.shift) for part in (self, other)])
        return self._binned(keys, np.concatenate([self.weights, other.weights]), shift)

    def numbers(self) -> Floats:
        middles = (self.keys << self.shift) + ((1 << self.shift) >> 1)
        return _in_order(middles).view(np.float64)

    def interquartile_range(self) -> float:
        running = self.weights.cumsum()
        low, high = self.numbers()[running.searchsorted([0.25 * running[-1], 0.75 * running[-1]])]
        return float(high - low)

    @classmethod
    def _binned(cls, keys: np.ndarray, weights: Floats | None, shift: int) -> "Histogram":
        if not len(keys):
            return cls(keys, np.empty(0), shift)
        ordered = np.sort(keys)
        steps = (ordered[1:] ^ ordered[:-1]).view(np.uint64)
        ends, more = np.flatnonzero(steps != 0), 0
        if len(ends) >= MAX_CLASSES:
            more = int(np.partition(steps, -MAX_CLASSES)[-MAX_CLASSES]).bit_length()
            ends = np.flatnonzero(steps >= 1 << more)
        edges = np.concatenate([[-1], ends, [len(keys) - 1]])
        largest = ordered[edges[1:]]
        totals = (
            edges[1:] - edges[:-1] if weights is None else np.bincount(largest.searchsorted(keys), weights)
        )
        return cls(largest >> more, totals.astype(np.float64), shift + more)


def _in_order(bits: np.ndarray) -> np.ndarray:
    """Turn floats' bits into integers that sort as the floats do, and back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)  # type: ignore[no-any-return]


@dataclass
class LabelProfile:
    """Rows of weight 0 count in `rows` alone."""

    histogram: Histogram
    rows: int = 0
    # The weight of each label that is no number. One more than MAX_CLASSES are kept.
    words: dict[Any, float] = field(default_factory=dict)
    # The rest is about the labels that are numbers.
    weight: float = 0.0
    mean: float = 0.0
    squared_deviations: float = 0.0
    minimum: float = math.inf
    maximum: float = -math.inf
    # The weight of each number that is spelled as a code, by its value and that spelling.
    codes: dict[tuple[float, str], float] = field(default_factory=dict)

    @classmethod
    def of(cls, targets: Targets | None) -> "LabelProfile":
        if targets is None:
            raise InputError("the input has no labels")
        rows = len(targets.values)
        words, codes = defaultdict[Any, float](float), defaultdict[tuple[float, str], float](float)
        if targets.weights is not None and not targets.weights.all():
            targets = targets.take(targets.weights > 0)
        numbers, weights = targets.values, targets.weights
        if targets.levels is not None:
            totals = np.bincount(targets.values, weights, len(targets.levels)).astype(np.float64)
            seen = [pair for pair in zip(targets.levels, totals.tolist(), strict=True) if pair[1]]
            for label, weight in seen:  # padding makes two levels of one label
                if not isinstance(label, float) and len(words) <= MAX_CLASSES:
                    words[label] += weight
            for label, code, weight in zip(
                targets.levels, targets.codes or (), totals.tolist(), strict=False
            ):
                if code and weight:
                    codes[label, code] += weight
            numbers, weights = np.array([p for p in seen if isinstance(p[0], float)]).reshape(-1, 2).T
        profile = cls(Histogram.of(numbers, weights), rows, dict(words), codes=dict(codes))
        if len(numbers):
            profile.weight = float(profile.histogram.weights.sum())
            profile.minimum, profile.maximum = float(numbers.min()), float(numbers.max())
            with np.errstate(over="ignore", invalid="ignore"):
                profile.mean = _total(numbers, weights) / profile.weight
                profile.squared_deviations = _total(np.square(numbers - profile.mean), weights)
        return profile

    def merge(self, other: "LabelProfile") -> "LabelProfile":
        self.rows += other.rows
        for word, weight in other.words.items():
            if len(self.words) <= MAX_CLASSES:
                self.words[word] = self.words.get(word, 0.0) + weight
        if len(self.codes) <= MAX_CLASSES:
            self.codes = dict(Counter(self.codes) + Counter(other.codes))
        if other.weight:
            share, shift = other.weight / (self.weight + other.weight), other.mean - self.mean
            self.squared_deviations += other.squared_deviations + shift * shift * self.weight * share
            self.mean += shift * share
            self.weight += other.weight
            self.minimum, self.maximum = min(self.minimum, other.minimum), max(self.maximum, other.maximum)
            self.histogram = self.histogram.merge(other.histogram)
        return self

    @property
    def total_weight(self) -> float:
        return self.weight + sum(self.words.values())

    @property
    def has_two_spellings(self) -> bool:
        """Whether one number is spelled as two codes, or yes or no in two letter cases."""
        return bool(self._twin_codes()) or len(set(map(without_case, self.words))) < len(self.words)

    def doubts(self, labels: LabelEncoding) -> list[str]:
        """Warnings of labels that may be one class, and are two."""
        if labels.classes is None:
            return []
        alike = defaultdict(list)
        for label in labels.classes:
            alike[label.casefold() if isinstance(label, str) else label].append(label)
        kinds = {"letter case": [g for g in alike.values() if len(g) > 1], "zeros": self._twin_codes()}
        return [
            f"The labels {' and '.join(map(quoted, groups[0]))} differ only in their {what}, and are "
            f"separate classes.{f' So do {len(groups) - 1:,} more sets.' if groups[1:] else ''}"
            for what, groups in kinds.items()
            if groups
        ]

    def plan(
        self, options: DataOptions, task: Task | None, previous: Encoding | None, *, declared: bool = False
    ) -> tuple[LabelEncoding, LabelSummary]:
        """Labels that are `declared` were named in `options.categorical`."""
        if not self.total_weight:
            raise InputError(
                "every row has weight zero" if self.rows else "the input has no rows with a label"
            )
        if task is None and not declared:
            self._refuse_amounts_with_words()
        if (task or self._task(options, previous)) == "regression":
            return LabelEncoding(), self._regression_summary(options)
        totals = self._class_totals()
        classes = self._ordered(sorted(totals), options, previous)
        totals = {without_case(label): weight for label, weight in totals.items()}
        class_totals, class_weights = np.array([totals[without_case(label)] for label in classes]), None
        if options.class_weight == "balanced":
            class_weights = class_totals.mean() / class_totals
            class_totals = class_totals * class_weights
        return LabelEncoding(tuple(classes), class_weights), LabelSummary(class_totals)

    def _refuse_amounts_with_words(self) -> None:
        distinct, words = len(self.histogram.keys), sorted(w for w in self.words if isinstance(w, str))
        bounds = list(filter(_BOUND.fullmatch, words))
        if words and distinct > max(len(words), _VALUES_BESIDE_A_BOUND if bounds else _FEW_VALUES):
            raise InputError(
                f"the label {quoted((bounds or words)[0])} is not a number, and "
                f"{'over ' * bool(self.histogram.shift)}{distinct:,} other labels are. For amounts, "
                "replace it or give it to --missing. For classes, use --loss logistic"
            )

    def _task(self, options: DataOptions, previous: Encoding | None) -> Task:
        distinct = len(self.histogram.keys)
        if self.words or distinct <= 2 or options.class_weight or options.positive_label is not None:
            return "classification"
        fractions = np.count_nonzero(self.histogram.numbers() % 1)
        # If every fraction has two spellings, two programs wrote them.
        if (twins := len(self._twin_codes())) and twins != fractions and distinct <= _FEW_VALUES:
            return "classification"
        if self.histogram.shift or distinct >= MANY_VALUES or fractions:
            return "regression"
        if previous is not None:
            return previous.labels.task
        raise UsageError(
            f"the labels are {distinct} whole numbers from {original(self.minimum)} to "
            f"{original(self.maximum)}, which may be classes, amounts or counts. Choose --loss logistic for "
            "classes, --loss squared for amounts or --loss poisson for counts"
        )

    def _regression_summary(self, options: DataOptions) -> LabelSummary:
        if words := [word for word in self.words if isinstance(word, str)]:
            raise InputError(f"{LabelEncoding().unknown_label(min(words))}. For classes, use --loss logistic")
        for name in ("class_weight", "positive_label"):
            if getattr(options, name) is not None:
                raise UsageError(f"--{name} is for classification, and this loss is for regression")
        if self.words:  # booleans, which count as 0 and 1
            flags = Targets.of(np.array(list(self.words), float), list(self.words.values()))
            return LabelProfile.of(flags).merge(LabelProfile(**{**vars(self), "words": {}}))._spread()
        return self._spread()

    def _spread(self) -> LabelSummary:
        deviation = math.sqrt(self.squared_deviations / self.weight)
        robust = self.histogram.interquartile_range() / 1.349
        return LabelSummary(None, self.minimum, self.maximum, self.mean, deviation, robust)

    def _class_totals(self) -> dict[Any, float]:
        if self.histogram.shift or len(self.histogram.keys) + len(self.words) > MAX_CLASSES:
            raise InputError(
                f"there are more than {MAX_CLASSES:,} distinct labels, the limit for a classifier. "
                "Check --label or, for amounts, use --loss squared"
            )
        numbers = map(original, self.histogram.numbers().tolist())
        pairs = list(zip(numbers, self.histogram.weights.tolist(), strict=True))
        if self._twin_codes():
            pairs = [pair for spellings in self._spellings() for pair in spellings.items()]
        pairs += self.words.items()
        as_text = any(isinstance(label, str) for label, _ in pairs)
        totals: dict[Any, float] = {}
        for label, weight in pairs:
            name = str(label) if as_text else label
            totals[name] = totals.get(name, 0.0) + weight
        if len(set(map(without_case, totals))) < len(totals):
            spelled, totals = totals, defaultdict(float)
            for name, weight in spelled.items():
                totals[without_case(name)] += weight
        if len(totals) == 1:
            raise InputError(
                f"every row has the label {quoted(*totals)}: that is one class, and a classifier needs two"
            )
        return totals

    def _spellings(self) -> list[dict[str, float]]:
        """For each number, the weight of each way in which it is written."""
        coded = defaultdict[float, dict[str, float]](dict)
        for (number, code), weight in self.codes.items():
            coded[number][code] = weight
        numbers = self.histogram.numbers().tolist()
        for number, total in zip(numbers, self.histogram.weights.tolist(), strict=True):
            if (rest := total - sum(coded[number].values())) > 1e-11 * total:
                coded[number][str(original(number))] = rest
        return [coded[number] for number in numbers]

    def _twin_codes(self) -> list[list[str]]:
        """The spellings of each number that has several, such as 1.1 and 1.10."""
        if not self.codes or self.histogram.shift:
            return []
        return [sorted(spellings) for spellings in self._spellings() if len(spellings) > 1]

    @staticmethod
    def _ordered(classes: list[Any], options: DataOptions, previous: Encoding | None) -> list[Any]:
        if options.positive_label is None:
            earlier = list(previous.labels.classes or ()) if previous else []
            is_same = len(earlier) == len(classes) and {*map(without_case, earlier)} == {
                *map(without_case, classes)
            }
            return earlier if is_same else classes
        if len(classes) > 2:
            raise UsageError(f"--positive_label is for two classes, and the input has {len(classes)}")
        position = LabelEncoding(classes).position_of(options.positive_label)
        if position < 0:
            raise UsageError(
                f"--positive_label is {quoted(options.positive_label)}, and the labels are "
                f"{quoted(classes[0])} and {quoted(classes[1])}"
            )
        return classes if position else classes[::-1]


def describe_rows(
    labels: LabelEncoding, profile: LabelProfile, left_out: LeftOut, remarks: Remarks
) -> tuple[dict[str, Any], list[str], list[str]]:
    """The part of a plan's report, messages and warnings that all formats share."""
    report, warnings = left_out.describe()
    messages = []
    if labels.classes is not None:
        report["classes"] = list(labels.classes)
        if len(labels.classes) == 2:
            negative, report["positive_label"] = labels.classes
            messages.append(f"The positive label is {quoted(labels.classes[1])}, against {quoted(negative)}.")
    return report | remarks.report, messages, [*remarks.warnings, *warnings, *profile.doubts(labels)]


def _total(values: Floats, weights: Floats | None) -> float:
    return float((values if weights is None else values * weights).sum())

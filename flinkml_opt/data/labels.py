"""Labels and row weights as they were read, and their encoding for a loss."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from flinkml_opt.data.places import quoted
from flinkml_opt.errors import InputError
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.vectors import Floats, Matrix, Task
from flinkml_opt.serialization import storable

_CODE = re.compile(r"\+?(-?0\d+(?:[.,]\d*[1-9]0*)?|-?\d*[.,]\d*[1-9]0+)(?:[.,]0*)?")


@storable("targets")
@dataclass(frozen=True)
class Targets:
    """The labels and weights of some rows."""

    # The labels themselves if all are numbers, and else their positions in `levels`.
    values: np.ndarray
    levels: list[Any] | None = None
    weights: Floats | None = None
    # `code_of` each of `levels`, if there is any.
    codes: list[str | None] | None = None

    @classmethod
    def of(cls, labels: Any, weights: Any = None) -> "Targets":
        """From any sequences, which are checked."""
        values, levels = np.asarray(labels), None
        if values.ndim != 1:
            raise InputError(
                f"there must be one label for each row, and the labels have shape {values.shape}"
            )
        if values.dtype.kind in "fiu":
            values = values.astype(np.float64, copy=False)
            if not np.isfinite(values).all():
                _plain_label(values[~np.isfinite(values)][0])
        else:
            # NumPy spells the numbers in a list that also holds text, NaN too, so use the list itself.
            items = labels if isinstance(labels, list) else values.tolist()
            positions = {label: position for position, label in enumerate(dict.fromkeys(items))}
            values = np.fromiter(map(positions.__getitem__, items), np.int32, len(items))
            levels = [_plain_label(label) for label in positions]
        return cls(values, levels, None if weights is None else _checked_weights(weights, len(values)))

    def take(self, rows: slice | np.ndarray) -> "Targets":
        weights = None if self.weights is None else self.weights[rows]
        return Targets(self.values[rows], self.levels, weights, self.codes)

    def raw(self) -> np.ndarray:
        """Each row's label: float64 if all are numbers, and else objects."""
        return self.values if self.levels is None else np.array(self.levels, object)[self.values]


@storable("label-encoding")
@dataclass(frozen=True)
class LabelEncoding:
    # The original labels in the order of `Block.labels`: negative, then positive, if there are two.
    # None for regression.
    classes: Sequence[Any] | None = None
    # What `class_weight` multiplies the weights of each class's rows by. Models do not store it.
    class_weights: Floats | None = None

    @property
    def task(self) -> Task:
        return "regression" if self.classes is None else "classification"

    @property
    def has_two_spellings(self) -> bool:
        """Whether two classes are one to today's reading rules, as True and TRUE are."""
        names = [unicodedata.normalize("NFC", c) if isinstance(c, str) else c for c in self.classes or ()]
        return len(set(map(without_case, names))) < len(names)

    def extends(self, earlier: "LabelEncoding") -> bool:
        """Whether weights for `earlier` are a start for these labels, which may have more classes."""
        old, new = earlier.classes, self.classes
        if old is None or new is None:
            return old is new
        # CSV spells the booleans that other formats type.
        before, now = ({label_key(c) if is_yes_or_no(c) else c for c in classes} for classes in (old, new))
        known = before <= now
        return known and (len(old) == 2) == (len(new) == 2) and not earlier.has_two_spellings

    def block(self, features: Matrix, targets: Targets | None) -> Block:
        if targets is None:
            raise InputError("the input has no labels")
        if self.classes is None:
            return Block(features, self._numbers(targets), targets.weights)
        positions, weights = self.positions(targets), targets.weights
        if self.class_weights is not None:
            weights = self.class_weights[positions] * (1.0 if weights is None else weights)
        return Block(features, positions * 2.0 - 1.0 if len(self.classes) == 2 else positions * 1.0, weights)

    def positions(self, targets: Targets) -> np.ndarray:
        """Each row's position in `classes`. A row of weight 0 may have any label."""
        positions = self._find(targets)
        unknown = positions < 0
        if unknown.any():
            counted = unknown if targets.weights is None else unknown & (targets.weights > 0)
            if counted.any():
                raise InputError(self.unknown_label(targets.raw()[counted.argmax()]))
            positions[unknown] = 0
        return positions

    def unknown_rows(self, targets: Targets) -> np.ndarray:
        """The rows whose labels `block` would refuse."""
        if self.classes is not None:
            unknown = self._find(targets) < 0
        elif targets.levels is None:
            return np.empty(0, np.intp)
        else:
            unknown = np.array([isinstance(level, str) for level in targets.levels], bool)[targets.values]
        return np.flatnonzero(unknown if targets.weights is None else unknown & (targets.weights > 0))

    def unknown_label(self, label: Any) -> str:
        shown = quoted(original(label))
        if self.classes is None:
            return f"the label {shown} is not a number, which regression needs"
        known = list(self.classes)
        if len(known) > 10:
            known = difflib.get_close_matches(str(label), map(str, known), 5, 0.0)
        among = "are" if len(known) == len(self.classes) else "include"
        return f"the model never saw the label {shown}. Its labels {among} {', '.join(map(quoted, known))}"

    def position_of(self, label: Any) -> int:
        """A label's position in `classes`, or -1. The text "+1" is the number 1, and "True" is true."""
        return self._positions_of([label])[0]

    def to_json(self) -> Any:
        return None if self.classes is None else list(self.classes)

    def _numbers(self, targets: Targets) -> Floats:
        if targets.levels is None:
            return targets.values
        if len(unknown := self.unknown_rows(targets)):
            raise InputError(self.unknown_label(targets.raw()[unknown[0]]))
        numbers = np.array([0.0 if isinstance(level, str) else level for level in targets.levels], np.float64)
        return numbers[targets.values]  # type: ignore[no-any-return]

    def _positions_of(self, labels: Sequence[Any]) -> list[int]:
        exact, meant = self._lookups
        return [exact.get(label, meant.get(label_key(label), -1)) for label in labels]

    @cached_property
    def _lookups(self) -> tuple[dict[Any, int], dict[Any, int]]:
        exact = {label: position for position, label in enumerate(self.classes or ())}
        # Of the classes 007 and 7, the number 7 is the second.
        plain_last = sorted(exact, key=lambda label: not (isinstance(label, str) and code_of(label)))
        return exact, {label_key(label): exact[label] for label in plain_last}

    def _find(self, targets: Targets) -> np.ndarray:
        exact, meant = self._lookups
        if targets.levels is not None:
            codes = targets.codes or [None] * len(targets.levels)
            found = zip(codes, self._positions_of(targets.levels), strict=True)
            return np.array([exact.get(code, position) for code, position in found], np.intp)[targets.values]  # type: ignore[no-any-return]
        numbers = np.full(len(self.classes or ()), np.nan)
        for key, position in meant.items():
            numbers[position] = np.nan if isinstance(key, str) else key
        if len(numbers) == 2:  # several times as fast as a search
            return (targets.values == numbers[1]) * 2 + (targets.values == numbers[0]) - 1  # type: ignore[no-any-return]
        order = numbers.argsort()
        nearest = order[np.minimum(numbers[order].searchsorted(targets.values), len(order) - 1)]
        return np.where(numbers[nearest] == targets.values, nearest, -1)


def original(label: Any) -> Any:
    """A label as a person would write it: 1, not 1.0."""
    if isinstance(label, float):
        return int(label) if label.is_integer() and abs(label) <= 2**53 else float(label)
    return label


def meaning(label: Any) -> Any:
    """The number or boolean that a text spells, or else the text."""
    if not isinstance(label, str):
        return label
    try:
        return float(label)
    except ValueError:
        return {"true": True, "false": False}.get(label.lower(), label)


def is_yes_or_no(label: Any) -> bool:
    return isinstance(label, str) and label.lower() in ("true", "false", "yes", "no")


def without_case(label: Any) -> Any:
    """Only true, false, yes and no are the same label in any letter case."""
    return label.lower() if is_yes_or_no(label) else label


def label_key(label: Any) -> Any:
    return meaning(without_case(label))


def code_of(number: str) -> str | None:
    """The spelling of a number if it says more than the value does, as 007 and 1.10 do, and 1.0 does not."""
    return found[1] if (found := _CODE.fullmatch(number)) else None


def _plain_label(label: Any) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, str | bool):
        return label
    if isinstance(label, Real) and np.isfinite(float(label)):
        return float(label)
    shown = "NaN" if isinstance(label, float) and label != label else quoted(label)
    raise InputError(f"a label is {shown}, and must be a finite number, text or a boolean")


def _checked_weights(given: Any, rows: int) -> Floats:
    try:
        weights = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"row weights must be numbers: {error}") from error
    if weights.shape != (rows,):
        raise InputError(f"there are {rows} rows, and the row weights have shape {weights.shape}")
    if len(wrong := bad_weights(weights)):
        raise InputError(f"a row's weight is {weights[wrong[0]]}, and must be finite and not negative")
    return weights


def bad_weights(weights: Floats) -> np.ndarray:
    return np.flatnonzero(~((weights >= 0) & (weights < np.inf)))

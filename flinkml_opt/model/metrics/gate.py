"""Whether a new model is worse than the one that it would replace, and whether some rows can tell."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.model.metrics.evaluation import Evaluation
from flinkml_opt.model.metrics.wording import DEFAULT_MARGIN
from flinkml_opt.model.model import Model

_ROUNDING = 1e-12
_HIGHER_IS_BETTER = ("accuracy", "roc_auc", "r2")
# Shares of the rows or values, past which a change is a broken input and no drift.
_MOST, _NEARLY_ALL = 0.5, 0.9
# A category with more levels is like an id, many of whose values are new on any day.
_FEW_LEVELS = 100
# In a column that seldom has a value, this many may all be new by chance.
_FEW_VALUES = 10
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Gate:
    metric: str
    # How much worse the new model may be, as a share of the baseline's value.
    margin: float
    # Columns whose drift never makes a holdout unfit.
    allow_drift: Collection[str] = ()

    @classmethod
    def between(
        cls,
        model: Model,
        baseline: Model,
        metric: str | None = None,
        margin: float | None = None,
        allow_drift: Collection[str] = (),
    ) -> "Gate":
        """By default, on the metric nearest to what both models were fitted for."""
        margin = DEFAULT_MARGIN if margin is None else margin
        if not 0.0 <= margin < math.inf:
            raise UsageError(f"--margin is {margin}, and must be 0 or more")
        shared = _shared_metrics(model, baseline)
        if metric is not None and metric not in shared:
            raise UsageError(f"--metric is {metric}, and these two models compare by {', '.join(shared)}")
        tables = [m.encoding for m in (model, baseline) if isinstance(m.encoding, TableEncoding)]
        if unknown := set(allow_drift) - {column.name for table in tables for column in table.columns}:
            raise UsageError(f"--allow_drift names {min(unknown)!r}, which neither model uses")
        return cls(metric or shared[0], margin, allow_drift)

    def verdict(self, metrics: dict[str, Any], baseline_metrics: dict[str, Any]) -> dict[str, Any]:
        new, old = metrics[self.metric], baseline_metrics[self.metric]
        if new is None and old is None:
            raise InputError(f"neither model has a {self.metric} on these rows: choose another --metric")
        if old is None:
            raise InputError(f"the baseline's predictions overflow on these rows, so it has no {self.metric}")
        if new is None:  # its predictions overflow
            passed = False
        else:
            worse_by = old - new if self.metric in _HIGHER_IS_BETTER else new - old
            passed = worse_by <= (self.margin + _ROUNDING) * abs(old)
        return {"metric": self.metric, "margin": self.margin, "model": new, "baseline": old, "passed": passed}


def _shared_metrics(model: Model, baseline: Model) -> list[str]:
    if (model.classes is None) != (baseline.classes is None):
        raise UsageError("one of --model and --baseline is a classifier, and the other a regression")
    if model.classes is None:
        same_deviance = model.loss == baseline.loss and model.loss.has_deviance
        if same_deviance and model.loss.link == "log":
            return ["deviance", "rmse", "mae", "r2"]
        return ["rmse", "mae", "r2"] + ["deviance"] * same_deviance
    return ["log_loss"] * (model.has_probabilities and baseline.has_probabilities) + ["accuracy", "roc_auc"]


def holdout_faults(
    model: Model, sums: Evaluation, drift: dict[str, Any], allowed: Collection[str] = ()
) -> list[str]:
    """What makes these rows unfit to judge a model by. `drift` is from `Encoding.describe_drift`.

    The limits lie far past those of a warning, so that ordinary drift stops no job. The columns in
    `allowed` may have drifted any distance.
    """
    faults = []
    left_out = drift["rows_without_label"] + len(drift["bad_rows"])
    if left_out >= _NEARLY_ALL * (left_out + sums.rows):
        faults.append(f"{left_out:,} of its {left_out + sums.rows:,} rows have no label or are malformed")
    if sums.has_one_label:
        faults.append("all of its rows that count have the same label")
    if not isinstance(model.encoding, TableEncoding):
        if model.weights.any() and sums.has_one_score:
            faults.append("the features that the model uses are absent, or the same in every row")
        return faults
    few_levels = {column.name for column in model.encoding.categories if len(column.levels) <= _FEW_LEVELS}
    for name, shares in drift["columns"].items():
        missing, usual, unseen = shares["missing"], shares["missing_in_training"], shares["unseen"] or 0.0
        rare = shares.get("unseen_in_training", 0.0)
        if _has_emptied(missing, usual, sums.rows):
            fault = f"{name!r} is missing in {missing:.1%} of the rows, against {usual:.1%} in training"
        elif unseen > min(_MOST, _FEW_VALUES / sums.rows) and unseen - rare > max(
            1 - missing - rare, 0.01
        ) * (_MOST if name in few_levels else _NEARLY_ALL):
            fault = f"{unseen / (1 - missing):.1%} of the values of {name!r} were never seen in training"
        else:
            continue
        if name not in allowed:
            faults.append(f"{fault} (if that is as it should be, name it in --allow_drift)")
    return faults


def _has_emptied(missing: float, usual: float, rows: int) -> bool:
    # A column that seldom has a value may have none in a few rows by chance.
    beyond_chance = missing - usual > _STANDARD_ERRORS * math.sqrt(usual * (1 - usual) / rows)
    return beyond_chance and missing - usual > min(_MOST, _NEARLY_ALL * (1 - usual))

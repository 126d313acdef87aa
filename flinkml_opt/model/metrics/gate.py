"""Whether a new model is worse than the one that it would replace."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from flinkml_opt.errors import InputError, UsageError

if TYPE_CHECKING:
    from flinkml_opt.model.model import Model

METRICS = ("log_loss", "accuracy", "roc_auc", "deviance", "rmse", "mae", "r2")
DEFAULT_MARGIN = 0.001
_ROUNDING = 1e-12
_HIGHER_IS_BETTER = ("accuracy", "roc_auc", "r2")


@dataclass(frozen=True)
class Gate:
    metric: str
    # How much worse the new model may be, as a share of the baseline's value.
    margin: float

    @classmethod
    def between(
        cls, model: "Model", baseline: "Model", metric: str | None = None, margin: float | None = None
    ) -> "Gate":
        """By default, on the metric nearest to what both models were fitted for."""
        margin = DEFAULT_MARGIN if margin is None else margin
        if not 0.0 <= margin < math.inf:
            raise UsageError(f"--margin is {margin}, and must be 0 or more")
        shared = _shared_metrics(model, baseline)
        if metric is not None and metric not in shared:
            raise UsageError(f"--metric is {metric}, and these two models compare by {', '.join(shared)}")
        return cls(metric or shared[0], margin)

    def verdict(self, metrics: dict[str, Any], baseline_metrics: dict[str, Any]) -> dict[str, Any]:
        new, old = metrics[self.metric], baseline_metrics[self.metric]
        if new is None and old is None:
            raise InputError(f"neither model has a {self.metric} on these rows: choose another --metric")
        if new is None or old is None:  # its predictions overflow
            passed = old is None
        else:
            worse_by = old - new if self.metric in _HIGHER_IS_BETTER else new - old
            passed = worse_by <= (self.margin + _ROUNDING) * abs(old)
        return {"metric": self.metric, "margin": self.margin, "model": new, "baseline": old, "passed": passed}


def _shared_metrics(model: "Model", baseline: "Model") -> list[str]:
    if (model.classes is None) != (baseline.classes is None):
        raise UsageError("one of --model and --baseline is a classifier, and the other a regression")
    if model.classes is None:
        same_deviance = model.loss == baseline.loss and model.loss.has_deviance
        if same_deviance and model.loss.link == "log":
            return ["deviance", "rmse", "mae", "r2"]
        return ["rmse", "mae", "r2"] + ["deviance"] * same_deviance
    return ["log_loss"] * (model.has_probabilities and baseline.has_probabilities) + ["accuracy", "roc_auc"]

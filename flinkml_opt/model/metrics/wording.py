"""How metrics read to a person, in `--help`, a terminal and the report alike. It imports nothing heavy."""

from typing import Any

GATE_METRICS = ("log_loss", "accuracy", "roc_auc", "deviance", "rmse", "mae", "r2")
DEFAULT_MARGIN = 0.001
METRIC_TITLES = {
    "rows": "rows",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "roc_auc": "ROC AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "deviance": "mean deviance",
}
# A wider confusion matrix cannot be read. `--json` has it at any size.
MOST_CLASSES_IN_A_MATRIX = 20


def shown(value: Any) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, str | bool):
        return str(value)
    return f"{value:,.0f}" if isinstance(value, int) or 1e4 <= abs(value) < 1e15 else f"{value:.5g}"


def describe_verdict(verdict: dict[str, Any]) -> str:
    outcome = "The model passes" if verdict["passed"] else "The model is worse than the baseline"
    return (
        f"{outcome}: its {METRIC_TITLES[verdict['metric']]} is {shown(verdict['model'])}, the baseline's is "
        f"{shown(verdict['baseline'])}, and the margin is {100 * verdict['margin']:g}% of that."
    )

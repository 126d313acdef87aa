"""One self-contained HTML page about a model. Importing this module checks that the extra is installed."""

import os
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

from flinkml_opt import __version__, storage
from flinkml_opt.errors import needs_extra
from flinkml_opt.model.metrics.evaluation import Evaluation, metrics_of
from flinkml_opt.model.metrics.regression import RegressionSums
from flinkml_opt.model.metrics.wording import METRIC_TITLES, MOST_CLASSES_IN_A_MATRIX, describe_verdict, shown
from flinkml_opt.model.model import Model
from flinkml_opt.model.report import charts

with needs_extra("report"):
    import jinja2

_COEFFICIENTS = 25


def write_report(
    path: str | os.PathLike[str],
    model: Model,
    evaluation: Evaluation | None = None,
    *,
    rows: str = "the training data",
    verdict: dict[str, Any] | None = None,
) -> None:
    """`evaluation` holds the sums of `EvaluationQuery.of(model)`, and `rows` says what they are over."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["shown"] = shown
    template = resources.files("flinkml_opt.model.report").joinpath("page.html.jinja").read_text("utf-8")
    page = environment.from_string(template).render(
        model=model,
        version=__version__,
        rows=rows,
        metrics=metrics_of(model, evaluation) if evaluation else {},
        titles=METRIC_TITLES,
        most_classes=MOST_CLASSES_IN_A_MATRIX,
        verdict=verdict and describe_verdict(verdict),
        facts={k: v for k, v in model.training.items() if isinstance(v, int | float | str)},
        charts=list(_charts(model, evaluation)),
        coefficients=_largest_coefficients(model),
        non_zero=int(np.count_nonzero(model.weights)),
    )
    with storage.atomic_write(storage.absolute(path)) as stream:
        stream.write(page.encode(errors="replace"))


def _charts(model: Model, evaluation: Evaluation | None) -> Iterator[charts.Chart]:
    if isinstance(evaluation, RegressionSums):
        yield from charts.of_regression(evaluation)
    elif evaluation:
        yield from charts.of_classifier(model, evaluation)
    if history := model.training.get("objective_history"):
        yield charts.convergence(history)
    if path := model.training.get("lambda_path"):
        yield charts.lambda_curve(path)


def _largest_coefficients(model: Model) -> list[dict[str, Any]]:
    weights = np.atleast_2d(model.weights)
    sizes = np.abs(weights).ravel()
    candidates = np.flatnonzero(sizes)
    if len(candidates) > _COEFFICIENTS:
        candidates = candidates[np.argpartition(-sizes[candidates], _COEFFICIENTS)[:_COEFFICIENTS]]
    largest = sorted(candidates, key=lambda position: (-sizes[position], position))
    names, classes = model.feature_names, model.classes or []
    return [
        {
            "feature": names[feature],
            "class": classes[row] if len(classes) > 2 else None,
            "weight": float(weights[row, feature]),
            "percent": round(50 * abs(weights[row, feature]) / sizes[largest[0]], 1),
        }
        for row, feature in (divmod(int(position), weights.shape[1]) for position in largest)
    ]

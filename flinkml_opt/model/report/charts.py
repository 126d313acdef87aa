"""The report's charts. No name from the data is drawn here: the page prints those, as escaped text."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flinkml_opt.errors import needs_extra
from flinkml_opt.model.metrics.classification import ClassificationSums
from flinkml_opt.model.metrics.regression import RegressionSums
from flinkml_opt.model.model import Model

with needs_extra("report"):
    from matplotlib import style
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_GUIDE: dict[str, Any] = {"color": "#888888", "linestyle": "--", "linewidth": 1}
_STYLE = {
    "axes.formatter.limits": (-3, 4),  # longer tick labels would run into each other
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
    "svg.hashsalt": "flinkml-opt",  # the same model gives the same page
}


@dataclass
class Chart:
    title: str
    caption: str
    # A colour and a name for each line.
    legend: list[tuple[str, Any]] = field(default_factory=list)
    # A data URL.
    image: str = ""

    @contextmanager
    def drawing(self, x_label: str, y_label: str) -> Iterator[Axes]:
        with style.context(["default", _STYLE]):
            figure = Figure(figsize=(5.2, 3.7), layout="constrained")
            yield figure.add_subplot(xlabel=x_label, ylabel=y_label)
            svg = io.BytesIO()
            figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
        self.image = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def convergence(history: Sequence[float]) -> Chart:
    chart = Chart("Convergence", "The objective, penalty included, each time that it was taken.")
    with chart.drawing("step", "objective") as axes:
        values = np.array(history, dtype=np.float64)
        axes.plot(values, color=_COLOURS[0], marker="o" if len(values) <= 60 else "", markersize=4)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if 0 < 30 * values.min() < values.max():
            axes.set_yscale("log")
    return chart


def lambda_curve(path: dict[str, Any]) -> Chart:
    errors = path.get("standard_errors")
    caption = f"The {path['metric']} of held-out rows"
    caption += "." if errors is None else ", with one standard error either side."
    chart = Chart("Choice of lambda", f"{caption} The dashed line is at the chosen {path['best']:.3g}.")
    with chart.drawing("lambda", "held-out score") as axes:
        lambdas, scores = np.array(path["lambdas"]), np.array(path["scores"], dtype=np.float64)
        axes.semilogx(lambdas, scores, color=_COLOURS[0], marker="o", markersize=4)
        if errors is not None:
            spread = np.array(errors, dtype=np.float64)
            axes.fill_between(lambdas, scores - spread, scores + spread, color=_COLOURS[0], alpha=0.2, lw=0)
        axes.axvline(path["best"], **_GUIDE)
    return chart


def of_classifier(model: Model, sums: ClassificationSums) -> Iterator[Chart]:
    classes = model.classes or []
    two = len(classes) == 2
    commonest = np.argsort(-sums.confusion.sum(axis=1), kind="stable")[: len(_COLOURS)]
    curves = {classes[p]: curve for p in ([1] if two else sorted(commonest)) if (curve := sums.curve(p))}
    if not curves:
        return
    legend = list(zip(_COLOURS, curves, strict=False))
    which = f" The {len(curves)} commonest classes are shown." if len(classes) > len(_COLOURS) else ""

    roc = Chart("ROC", f"A class against all other rows. The diagonal is chance.{which}", legend)
    with roc.drawing("false positive rate", "true positive rate") as axes:
        axes.plot([0, 1], [0, 1], **_GUIDE)
        for colour, name in legend:
            axes.plot(*curves[name].roc(400), color=colour)
    yield roc

    if model.has_probabilities:
        caption = "Equal groups of rows, by probability. A calibrated model lies on the diagonal."
        calibration = Chart("Calibration", caption + which, legend)
        with calibration.drawing("predicted probability", "share of rows in the class") as axes:
            for colour, name in legend:
                scores = curves[name].scores
                logs = model.loss.log_probabilities(scores)[:, 1] if two else scores
                points = curves[name].calibration(np.exp(logs), groups=10 if sums.rows < 5000 else 20)
                axes.plot(*points, color=colour, marker="o", markersize=4)
            axes.axline((0, 0), slope=1, **_GUIDE)
        yield calibration


def of_regression(sums: RegressionSums) -> Iterator[Chart]:
    _, predictions, labels = sums.sample[:, np.isfinite(sums.sample[1])]
    which = "every row" if len(labels) == sums.rows else f"a sample of {len(labels):,} rows"
    residuals = Chart(
        "Residuals", f"Label minus prediction, for {which}. A pattern is what the model misses."
    )
    with residuals.drawing("prediction", "residual") as axes:
        axes.scatter(predictions, labels - predictions, 8, _COLOURS[0], alpha=0.35, lw=0, rasterized=True)
        axes.axhline(0, **_GUIDE)
    yield residuals

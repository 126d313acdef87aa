import base64
import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

from flinkml_opt.data.labels import LabelEncoding
from flinkml_opt.data.vectors import VectorEncoding
from flinkml_opt.model.metrics.evaluation import EvaluationQuery
from flinkml_opt.model.report.page import write_report
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.losses import HingeLoss, LogisticLoss, SquaredLoss
from tests.scoring.models import random_model, vector_model
from tests.support import require

SCRIPT = "<script>document.body.remove()</script>"
NAMES = ['"><img src=x onerror=alert(1)>', r"$\frac{$ {{ 7 * 7 }}", SCRIPT, "温度 & <b>"]
TRAINING = {
    "status": SCRIPT,
    "objective_history": [0.69, 0.41, 0.35, 0.349],
    "lambda_path": {
        "lambdas": [1.0, 0.1, 0.01, 0.001],
        "scores": [0.6, 0.45, 0.4, 0.42],
        "standard_errors": [0.01, 0.02, 0.02, 0.03],
        "metric": "log loss",
        "best": 0.01,
    },
}


class Named(VectorEncoding):
    def feature_names(self):
        return NAMES


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.images[dict(attributes).get("alt")] = dict(attributes)["src"]

    def handle_data(self, text):
        self.texts.append(text)


def report(path, model, rows=600):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 4))
    scores = model.scores(X)
    noisy = scores + random.gumbel(size=scores.shape)
    labels = noisy if model.classes is None else np.sign(noisy) if noisy.ndim == 1 else noisy.argmax(axis=1)
    write_report(path, model, EvaluationQuery.of(model).sums(Block(X, labels * 1.0)))
    return Page(path.read_text())


@pytest.mark.parametrize(
    ("model", "charts"),
    [
        (vector_model(LogisticLoss(), ("no", "yes")), ["ROC", "Calibration"]),
        (vector_model(HingeLoss(), tuple(range(30))), ["ROC"]),
        (vector_model(SquaredLoss(), training=TRAINING), ["Residuals", "Convergence", "Choice of lambda"]),
    ],
)
def test_the_page_holds_the_charts_that_apply(tmp_path, model, charts):
    page = report(tmp_path / "page.html", model)
    assert list(page.images) == charts
    assert not page.tags & {"script", "link", "iframe"}
    for source in page.images.values():
        svg = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"), validate=True)
        assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_coefficients_are_listed_by_size(tmp_path):
    model = vector_model(SquaredLoss(), width=100)
    write_report(tmp_path / "page.html", model)
    texts = Page((tmp_path / "page.html").read_text()).texts
    listed = [int(text) for text in texts if text.isdigit()]
    assert listed == list(np.argsort(-abs(model.weights))[:25] + 1)


def test_a_model_of_zeros_on_one_row_still_gets_a_page(tmp_path):
    model = vector_model(LogisticLoss(), (0, 1))
    model.weights[:] = 0
    assert "undefined" in report(tmp_path / "page.html", model, rows=1).texts


@pytest.mark.server
def test_chromium_draws_the_charts_and_shows_names_as_text(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "chromium is not on PATH")
    model = random_model(LogisticLoss(), Named(LabelEncoding(NAMES[:3]), 4), training=TRAINING)
    report(tmp_path / "page.html", model)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"),
        *("--window-size=1200,1900", f"--screenshot={tmp_path / 'page.png'}", "--dump-dom"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),  # it does not start as root without this
    ]
    command = [chromium, *flags, (tmp_path / "page.html").as_uri()]
    page = Page(subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout)

    assert set(NAMES) <= set(page.texts)
    assert not page.tags & {"script", "b"} and len(page.images) == 4
    # The third class is green. Its keys are two lines of 4 pixels, so more rows of green are its curves.
    green = np.abs(imread(tmp_path / "page.png")[..., :3] * 255 - (0x00, 0x9E, 0x73)).max(axis=2) < 12
    assert green.any(axis=1).sum() > 150

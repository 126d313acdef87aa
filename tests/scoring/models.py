"""Models with chosen weights, made without a solver."""

import numpy as np

from flinkml_opt.data.labels import LabelEncoding
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables.rows import chunk_of_rows
from flinkml_opt.data.vectors import VectorEncoding
from flinkml_opt.model.model import Model
from flinkml_opt.objective.vectors import WeightVector


def vector_model(loss, classes=None, width=4, seed=0, training=None):
    return random_model(loss, VectorEncoding(LabelEncoding(classes), width, 1), seed, training)


def random_model(loss, encoding, seed=0, training=None):
    random, classes = np.random.default_rng(seed), len(encoding.labels.classes or ())
    outputs = (classes,) if classes > 2 else ()
    weights = WeightVector(
        random.normal(size=(*outputs, encoding.width)) / 2, random.normal(size=outputs) / 2
    )
    return Model.of(weights, encoding, loss, training)


def customers(count, seed=0):
    """Rows of a table with gaps, an id, text and a boolean."""
    random = np.random.default_rng(seed)
    return [
        {
            "id": f"c{number:06}",
            "age": None if random.random() < 0.1 else round(random.normal(), 3),
            "spend": round(random.exponential(), 2),
            "city": ["Oslo", "=1+1", "São Paulo", None][random.integers(4)],
            "member": bool(random.integers(2)),
            "label": ["no", "yes"][random.integers(2)],
        }
        for number in range(count)
    ]


def table_model(loss, rows=None, seed=0, **options):
    options = DataOptions(**{"ignore": "id"} | options)
    plan = chunk_of_rows(rows or customers(200), options).profile().plan(options, loss.task, None)
    return random_model(loss, plan.encoding, seed)


def score_by_hand(model, row, means):
    """A customer's score, from the weights under their features' names."""
    weights, score = dict(zip(model.feature_names, model.weights, strict=True)), model.intercept
    for name in ("age", "spend"):
        score += weights[name] * (means[name] if row[name] is None else row[name])
    for name, level in (("city", row["city"]), ("member", str(row["member"]).lower())):
        score += weights.get(f"{name}={level}", 0.0)
    return score + sum(weights.get(f"{name} is missing", 0.0) for name in row if row[name] is None)

"""A model as an ONNX graph of standard operators, in float64, that scores as `predict` does."""

from typing import Any

import numpy as np
import orjson

from flinkml_opt.model.export.onnx_graph import Graph
from flinkml_opt.model.export.onnx_inputs import score_terms
from flinkml_opt.model.model import Model


def onnx_model(model: Model) -> Any:
    graph = Graph()
    scores = graph.apply("Identity", model.intercept)
    for term in score_terms(graph, model.encoding, model.weights.T):
        scores = graph.apply("Add", scores, term)
    classes = model.classes
    if classes is None:
        graph.output("prediction", graph.apply("Exp", scores) if model.loss.link == "log" else scores, float)
    else:
        _add_prediction(graph, model, scores)
    graph.output("score", scores, float, *model.weights.shape[:-1])
    if classes and model.has_probabilities:
        graph.output("probabilities", _probabilities(graph, model, scores), float, len(classes))
    return graph.finish({"loss": model.loss.name, "classes": orjson.dumps(classes).decode()})


def _add_prediction(graph: Graph, model: Model, scores: str) -> None:
    if model.weights.ndim == 1:
        positions = graph.cast(graph.apply("Greater", scores, 0.0), np.int64)
    else:
        positions = graph.apply("ArgMax", scores, axis=1, keepdims=0)
    labels = model.class_array
    if labels.dtype.kind in "OU":
        labels = labels.astype(str).astype(object)
    graph.output("prediction", graph.apply("Gather", labels, positions), labels.dtype)


def _probabilities(graph: Graph, model: Model, scores: str) -> str:
    if model.weights.ndim == 1:
        scores = graph.apply("Mul", graph.apply("Unsqueeze", scores, [1]), [0.0, 1.0])
    elif not model.loss.multinomial:
        sigmoids = graph.apply("Sigmoid", scores)
        return graph.apply("Div", sigmoids, graph.apply("ReduceSum", sigmoids, [1]))
    return graph.apply("Softmax", scores, axis=1)

"""A model as an ONNX graph of standard operators, in float64, that scores as `predict` does."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from flinkml_opt import __version__, storage
from flinkml_opt.data.arrow import from_strings
from flinkml_opt.data.labels import meaning
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.source import Encoding
from flinkml_opt.data.tables.cell_parsing import MISSING
from flinkml_opt.data.tables.chunk import TableChunk
from flinkml_opt.data.tables.columns import CategoryColumn
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.rows import chunks_of_table
from flinkml_opt.errors import UsageError, needs_extra
from flinkml_opt.model.model import Model
from flinkml_opt.objective.vectors import Floats

with needs_extra("onnx"):
    from onnx import ModelProto, helper, numpy_helper

# Old enough for the runtimes that people have deployed.
_OPSETS = {"": 15, "ai.onnx.ml": 2}
# A protocol buffer holds less than 2 GiB.
_MOST_CONSTANT_BYTES = 2_000_000_000


class _Graph:
    """A graph under construction."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constant_bytes = 0
        self._numbers = count()

    def input(self, name: str, dtype: Any, *shape: int) -> str:
        self._inputs.append(_declared(name, dtype, shape))
        return name

    def output(self, name: str, value: str, dtype: Any, *shape: int) -> None:
        while any(name == given.name for given in self._inputs):  # a column may be called "score"
            name += "_"
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_declared(name, dtype, shape))

    def apply(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        """Add a node. An argument is the name of a value, or else a constant."""
        names = [
            argument if isinstance(argument, str) else self._constant(argument) for argument in arguments
        ]
        domain, _, operator = operator.rpartition(".")
        result = self._fresh_name()
        self._nodes.append(helper.make_node(operator, names, [result], domain=domain or None, **attributes))
        return result

    def cast(self, value: str, dtype: Any) -> str:
        return self.apply("Cast", value, to=_element_type(dtype))

    def finish(self, properties: dict[str, str]) -> ModelProto:
        graph = helper.make_graph(self._nodes, "linear model", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model_gen_version(
            graph, opset_imports=opsets, producer_name="flinkml-opt", producer_version=__version__
        )
        helper.set_model_props(model, properties)
        return model

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        self._constant_bytes += array.nbytes
        if self._constant_bytes > _MOST_CONSTANT_BYTES:
            raise UsageError("cannot export to ONNX: the weights need more than the 2 GB that its file holds")
        name = self._fresh_name()
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _fresh_name(self) -> str:
        return f"flinkml_opt/{next(self._numbers)}"


def _declared(name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), ["rows", *shape])


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def write_onnx(model: Model, path: str | os.PathLike[str]) -> None:
    """Raises UsageError, with the reason, for a model that ONNX's own operators cannot express."""
    content = _onnx_model(model).SerializeToString()
    with storage.atomic_write(storage.absolute(path)) as stream:
        stream.write(content)


def _onnx_model(model: Model) -> Any:
    graph = _Graph()
    scores = graph.apply("Identity", model.intercept)
    for term in _score_terms(graph, model.encoding, model.weight_vector.weights.T):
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


def _add_prediction(graph: _Graph, model: Model, scores: str) -> None:
    if model.weights.ndim == 1:
        positions = graph.cast(graph.apply("Greater", scores, 0.0), np.int64)
    else:
        positions = graph.apply("ArgMax", scores, axis=1, keepdims=0)
    labels = model.class_array
    if labels.dtype.kind in "OU":
        labels = labels.astype(str).astype(object)
    graph.output("prediction", graph.apply("Gather", labels, positions), labels.dtype)


def _probabilities(graph: _Graph, model: Model, scores: str) -> str:
    if model.weights.ndim == 1:
        scores = graph.apply("Mul", graph.apply("Unsqueeze", scores, [1]), [0.0, 1.0])
    elif not model.loss.multinomial:
        sigmoids = graph.apply("Sigmoid", scores)
        return graph.apply("Div", sigmoids, graph.apply("ReduceSum", sigmoids, [1]))
    return graph.apply("Softmax", scores, axis=1)


def _score_terms(graph: _Graph, encoding: Encoding, weights: Floats) -> Iterator[str]:
    """`weights` has a row for each feature."""
    if not isinstance(encoding, TableEncoding):
        yield graph.apply("MatMul", graph.input("features", float, encoding.width), weights)
        return
    if encoding.hashed:
        names = ", ".join(repr(column.name) for column in encoding.hashed)
        raise UsageError(
            f"cannot export to ONNX: the model hashes {names}, and ONNX has no operator that hashes text. "
            "Train without --hash_bits, and --ignore any column that is still hashed"
        )
    sizes = [len(encoding.numbers), len(encoding.with_gaps)]
    sizes += [len(column.levels) for column in encoding.categories] + [c.size for c in encoding.vectors]
    groups = iter(np.split(weights, np.cumsum(sizes)))
    of_numbers, of_gaps = next(groups), next(groups)
    if encoding.numbers:
        yield from _number_terms(graph, encoding, of_numbers, of_gaps)
    for category in encoding.categories:
        yield _category_term(graph, encoding, category, next(groups))
    for vector in encoding.vectors:
        yield graph.apply("MatMul", graph.input(vector.name, float, vector.size), next(groups))


def _number_terms(graph: _Graph, encoding: TableEncoding, weights: Floats, of_gaps: Floats) -> Iterator[str]:
    columns = encoding.numbers
    inputs = [graph.apply("Unsqueeze", graph.input(column.name, float), [1]) for column in columns]
    values = graph.apply("Concat", *inputs, axis=1)
    # NaN alone differs from itself.
    tests = [graph.apply("Not", graph.apply("Equal", values, values))]
    tests += [graph.apply("Equal", values, m) for m in map(meaning, encoding.missing) if isinstance(m, float)]
    gaps = reduce(lambda either, test: graph.apply("Or", either, test), tests)
    yield graph.apply("MatMul", graph.apply("Where", gaps, [c.mean for c in columns], values), weights)
    if len(of_gaps):
        by_column = np.zeros_like(weights)
        by_column[[bool(column.missing_share) for column in columns]] = of_gaps
        yield graph.apply("MatMul", graph.cast(gaps, float), by_column)


def _category_term(graph: _Graph, encoding: TableEncoding, column: CategoryColumn, weights: Floats) -> str:
    # ONNX can only look a spelling up, so the encoding is asked now what the likely ones mean.
    likely = [
        spelling for level in (*column.levels, *MISSING, *encoding.missing) for spelling in _alike(level)
    ]
    spellings = list(dict.fromkeys(likely))
    alone = replace(encoding, numbers=(), categories=[column], vectors=())
    chunks = chunks_of_table(
        pa.table({column.name: from_strings(spellings)}), DataOptions(), alone, labelled=False
    )
    positions = np.concatenate([column.positions(c) for c in chunks if isinstance(c, TableChunk)])
    unseen = len(weights)
    found = graph.apply(
        "ai.onnx.ml.LabelEncoder",
        graph.input(column.name, object),
        keys_strings=spellings,
        values_int64s=np.where(positions < 0, unseen, positions).tolist(),
        default_int64=unseen,
    )
    return graph.apply("Gather", np.insert(weights, unseen, 0.0, axis=0), found)


def _alike(level: str) -> list[str]:
    """A level as other programs print it, and as it stands after a comma and a space."""
    meant, spellings = meaning(level), [level]
    if not isinstance(meant, str):
        spellings += [str(meant), str(meant).removesuffix(".0"), str(meant).lower(), str(meant).upper()]
    return [*spellings, f" {level}"]

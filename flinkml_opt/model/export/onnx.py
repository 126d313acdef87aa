"""A model as an ONNX graph of standard operators, in float64, that scores as `predict` does."""

import os
from collections.abc import Iterator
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
from flinkml_opt.data.tables.columns import CategoryColumn, NumberColumn
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.tables.rows import chunks_of_table
from flinkml_opt.data.tables.terms.categories import Levels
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

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        # What has been made of each column, which several terms may use.
        self._read: dict[str, str] = {}
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constant_bytes = 0
        self._numbers = count()

    def input(self, name: str, dtype: Any, *shape: int | str) -> str:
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

    def floor(self, value: str) -> str:
        # Many runtimes have no Floor for float64. A cast rounds towards 0.
        whole = self.cast(value, np.int64)
        return self.apply(
            "Sub", whole, self.cast(self.apply("Greater", self.cast(whole, float), value), np.int64)
        )

    def gaps(self, column: NumberColumn) -> str:
        if column.name not in self._read:
            assert isinstance(self._encoding, TableEncoding)
            values, marks = self.input(column.name, float), map(meaning, self._encoding.missing)
            tests = [self.apply("Not", self.apply("Equal", values, values))]  # NaN alone differs from itself
            tests += [self.apply("Equal", values, mark) for mark in marks if isinstance(mark, float)]
            self._read[column.name] = reduce(lambda either, test: self.apply("Or", either, test), tests)
        return self._read[column.name]

    def numbers(self, column: NumberColumn, fill: float) -> str:
        return self.apply("Where", self.gaps(column), float(fill), column.name)

    def positions(self, column: CategoryColumn) -> str:
        if column.name not in self._read:
            assert isinstance(self._encoding, TableEncoding)
            spellings, positions = _spellings(self._encoding, column)
            self._read[column.name] = self.apply(
                "ai.onnx.ml.LabelEncoder",
                self.input(column.name, object),
                keys_strings=spellings,
                values_int64s=positions.tolist(),
                default_int64=-1 if column.other_share is None else len(column.levels) - 1,
            )
        return self._read[column.name]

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


def _declared(name: str, dtype: Any, shape: tuple[int | str, ...]) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), ["rows", *shape])


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def write_onnx(model: Model, path: str | os.PathLike[str]) -> None:
    """Raises UsageError, with the reason, for a model that ONNX's own operators cannot express."""
    content = _onnx_model(model).SerializeToString()
    with storage.atomic_write(storage.absolute(path)) as stream:
        stream.write(content)


def _onnx_model(model: Model) -> Any:
    graph = _Graph(model.encoding)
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
    for term, features in encoding.layout():
        if features:
            yield term.onnx(graph, weights[features.start : features.stop])


def _spellings(encoding: TableEncoding, column: CategoryColumn) -> tuple[list[str], np.ndarray]:
    # ONNX can only look a spelling up, so the encoding is asked now what the likely ones mean.
    likely = [
        spelling for level in (*column.levels, *MISSING, *encoding.missing) for spelling in _alike(level)
    ]
    spellings = list(dict.fromkeys(likely))
    table, alone = pa.table({column.name: from_strings(spellings)}), encoding.with_terms([Levels(column)])
    chunks = chunks_of_table(table, DataOptions(), alone, labelled=False)
    return spellings, np.concatenate([column.positions(c) for c in chunks if isinstance(c, TableChunk)])


def _alike(level: str) -> list[str]:
    """A level as other programs print it, and as it stands after a comma and a space."""
    meant, spellings = meaning(level), [level]
    if not isinstance(meant, str):
        spellings += [str(meant), str(meant).removesuffix(".0"), str(meant).lower(), str(meant).upper()]
    return [*spellings, f" {level}"]

"""An ONNX graph under construction."""

from itertools import count
from typing import Any

import numpy as np

from flinkml_opt import __version__
from flinkml_opt.errors import UsageError, needs_extra

with needs_extra("onnx"):
    from onnx import ModelProto, helper, numpy_helper

# Old enough for the runtimes that people have deployed.
_OPSETS = {"": 15, "ai.onnx.ml": 2}
# A protocol buffer holds less than 2 GiB.
_MOST_CONSTANT_BYTES = 2_000_000_000


class Graph:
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

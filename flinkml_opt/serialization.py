"""The file format of staged data and checkpoints: a JSON tree, then raw arrays that can be mapped.

Reading runs no code that the file names. It builds only dataclasses marked `@storable`.
"""

import dataclasses
import json
import struct
import sys
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np
from scipy import sparse

from flinkml_opt.errors import StorageError

FORMAT_VERSION = 1
_MAGIC = b"FLINKMLO"
_PREFIX = struct.Struct("<8sQQ")  # magic, version, length of the tree
_ALIGNMENT = 64

_Class = TypeVar("_Class", bound=type)
_CLASS_OF_TAG: dict[str, Callable[..., Any]] = {}
_TAG_OF_CLASS: dict[type, str] = {}


def storable(tag: str) -> Callable[[_Class], _Class]:
    """Let a dataclass be stored. Its tag and the names of its fields are part of the format.

    Fields may hold None, numbers, text, bytes, lists, tuples, dicts, NumPy arrays of numbers, SciPy CSR
    arrays, Arrow arrays and tables, and other storable dataclasses. Arrays come back read-only.
    """

    def register(cls: _Class) -> _Class:
        if _CLASS_OF_TAG.setdefault(tag, cls) is not cls:
            raise ValueError(f"the tag {tag!r} already names {_CLASS_OF_TAG[tag].__name__}")
        _TAG_OF_CLASS[cls] = tag
        return cls

    return register


def retired(tag: str, upgrade: Callable[..., Any]) -> None:
    """Keep reading a tag that is no longer written. `upgrade` takes the stored fields as keywords."""
    if _CLASS_OF_TAG.setdefault(tag, upgrade) is not upgrade:
        raise ValueError(f"the tag {tag!r} is in use")


# The settings that checkpoint format 1 digests even at their defaults, in its order. Never add to them.
_FORMAT_1_SETTINGS = {
    "DataOptions": "format label positive_label features ignore weight categorical hash_bits class_weight "
    "max_bad_rows missing delimiter decimal encoding header skip_rows whole_files",
    "Training": "loss_function penalty regularization_constant standardize fit_intercept tolerance "
    "max_passes cv validation seed pass_price may_sample",
    "GenericLossFunction": "partial_loss prediction_function",
    "HuberLoss": "threshold",
    "TweedieLoss": "power",
    "ElasticNetRegularization": "l1_ratio",
    "InvScaling": "decay",
    "Xu": "decay",
    "WarmStart": "weights encoding",
    "LabelEncoding": "classes class_weights",
    "VectorEncoding": "labels size first_index",
    "TableEncoding": "labels numbers categories hashed vectors hash_bits label_column input_columns missing",
    "NumberColumn": "name mean is_date missing_share",
    "CategoryColumn": "name levels missing_share",
    "HashedColumn": "name missing_share",
    "VectorColumn": "name size missing_share",
}


def settings_of(value: Any) -> dict[str, Any]:
    """The fields of a dataclass that a checkpoint depends on.

    One that is newer than the format is left out while it is at its default, so that a new option does
    not stop stored checkpoints from resuming.
    """
    older = _FORMAT_1_SETTINGS.get(type(value).__qualname__, "").split()
    settings = {name: getattr(value, name) for name in older if hasattr(value, name)}
    for field in dataclasses.fields(value):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        given = getattr(value, field.name)
        if type(given) is not type(default) or given != default:
            settings[field.name] = given
    return settings


class Packed:
    """A value laid out for writing, without a copy of its arrays."""

    def __init__(self, value: object, *, row_major: bool = False) -> None:
        self._row_major = row_major
        self._arrays: list[np.ndarray] = []
        self._array_bytes = 0
        tree = json.dumps(self._encode(value)).encode()
        head = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(tree)) + tree
        self._head = head + bytes(-len(head) % _ALIGNMENT)
        self.nbytes = len(self._head) + self._array_bytes

    def write(self, stream: IO[bytes]) -> None:
        stream.write(self._head)
        for array in self._arrays:
            stream.write(array.data)
            stream.write(bytes(-array.nbytes % _ALIGNMENT))

    def _encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self._encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self._encode(list(value))}
        if isinstance(value, dict):
            return {"dict": self._encode([list(value), list(value.values())])}
        if isinstance(value, np.ndarray):
            return {"array": self._place(value)}
        if isinstance(value, bytes):
            return {"bytes": self._encode(np.frombuffer(value, np.uint8))}
        if isinstance(value, sparse.csr_array):
            return {"csr": self._encode([value.data, value.indices, value.indptr, value.shape])}
        if type(value) in _TAG_OF_CLASS:
            fields = {f.name: self._encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {"object": [_TAG_OF_CLASS[type(value)], fields]}
        arrow = sys.modules.get("pyarrow")
        if arrow and isinstance(value, arrow.Array):
            return {"column": self._encode(arrow.table({"": value}))}
        if arrow and isinstance(value, arrow.Table):
            sink = arrow.BufferOutputStream()
            with arrow.ipc.new_stream(sink, value.schema) as writer:
                writer.write_table(value)
            return {"table": self._encode(np.frombuffer(sink.getvalue(), np.uint8))}
        raise TypeError(f"a {type(value).__name__} cannot be stored")

    def _place(self, array: np.ndarray) -> list[Any]:
        if array.dtype.hasobject:
            raise TypeError("an array of Python objects cannot be stored")
        by_column = array.ndim > 1 and array.strides[0] < array.strides[-1] and not self._row_major
        order: Any = "F" if by_column else "C"
        offset = self._array_bytes
        self._arrays.append(array.ravel(order).view(np.uint8))
        self._array_bytes += array.nbytes + -array.nbytes % _ALIGNMENT
        return [array.dtype.str, array.shape, order, offset]


def unpack(buffer: Any, origin: str = "stored data") -> Any:
    """Rebuild a value. Its arrays are views of `buffer`, and writable only if that is."""
    view = memoryview(buffer)
    try:
        magic, version, tree_bytes = _PREFIX.unpack_from(view)
        if magic != _MAGIC:
            raise ValueError("it was not written by flinkml-opt")
        if version != FORMAT_VERSION:
            raise ValueError(f"it has format {version}, and this release reads format {FORMAT_VERSION}")
        end = _PREFIX.size + tree_bytes
        return _decode(json.loads(bytes(view[_PREFIX.size : end])), view[end + -end % _ALIGNMENT :])
    except (struct.error, ValueError, KeyError, TypeError) as error:
        raise StorageError(f"cannot read {origin}: {error}") from error


def _decode(node: Any, arrays: memoryview) -> Any:
    if isinstance(node, list):
        return [_decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "array":
        dtype, shape, order, offset = content
        flat = np.frombuffer(arrays, dtype, int(np.prod(shape)), offset)
        return flat.reshape(shape, order=order)
    if kind == "object":
        tag, fields = content
        return _CLASS_OF_TAG[tag](**{name: _decode(field, arrays) for name, field in fields.items()})
    return _BUILDERS[kind](_decode(content, arrays))


def _arrow_table(raw: np.ndarray) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(pa.py_buffer(raw)).read_all()


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": lambda pair: dict(zip(*pair, strict=True)),
    "bytes": lambda raw: raw.tobytes(),
    "csr": lambda parts: sparse.csr_array(tuple(parts[:3]), shape=parts[3]),
    "table": _arrow_table,
    "column": lambda table: table.column(0).combine_chunks(),
}

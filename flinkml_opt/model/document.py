"""The JSON of a model file: its version, its types, and weights too many to hold as Python floats."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from flinkml_opt import __version__
from flinkml_opt.errors import InputError
from flinkml_opt.objective.vectors import Floats

FORMAT = "flinkml-opt-model"
# Format 2 names its reading rules in its encoding, which a reader of format 1 would pass over.
FORMAT_VERSION = 2
_READABLE_VERSIONS = (1, 2)

# A file that is not a model may be a data set given by mistake, and is refused after this much.
HEAD_BYTES = 4096
_WEIGHTS_KEY = b',"weights":'
_WEIGHTS_AT_ONCE = 1 << 16
_BYTES_AT_ONCE = 1 << 20


def dump(fields: dict[str, Any], weights: Floats) -> Iterator[bytes]:
    """The file in pieces. The weights come last, where `parse` looks for them."""
    head = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": f"flinkml-opt {__version__}"}
    yield orjson.dumps(head | fields, option=orjson.OPT_SERIALIZE_NUMPY)[:-1] + _WEIGHTS_KEY
    yield b"[" * weights.ndim
    for number, row in enumerate(np.atleast_2d(weights)):
        yield b"],[" if number else b""
        for start in range(0, len(row), _WEIGHTS_AT_ONCE):
            piece = np.ascontiguousarray(row[start : start + _WEIGHTS_AT_ONCE])
            yield (b"," if start else b"") + orjson.dumps(piece, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    yield b"]" * weights.ndim + b"}\n"


def parse(content: bytes, origin: str) -> dict[str, Any]:
    """Raises InputError unless this is a model in a format that we read."""
    try:
        document = _parse_in_pieces(content) or orjson.loads(content)
    except orjson.JSONDecodeError as error:
        if FORMAT.encode() in content[:HEAD_BYTES]:
            raise InputError(f"{origin}: the model file is damaged or cut short: {error}") from error
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{origin} is not a flinkml-opt model, as `train` and `sgd` write to --output")
    if type(version := document.get("format_version")) is not int:
        raise InputError(f'{origin}: the model file is damaged: "format_version" is not a whole number')
    if version not in _READABLE_VERSIONS:
        raise InputError(
            f"{origin} has model format {version}, and flinkml-opt {__version__} reads formats up to "
            f"{FORMAT_VERSION}. Upgrade flinkml-opt to load it"
        )
    return document


def numbers(value: Any, key: str) -> Floats:
    """A number, a list of them, or a list of such lists. NumPy alone would also take true and "1"."""
    if isinstance(value, np.ndarray):
        return value
    cells = np.array(value, object)
    if cells.ndim > 2 or not set(map(type, cells.flat)) <= {int, float}:
        raise ValueError(f'"{key}" holds something other than numbers')
    return cells.astype(np.float64)


def checked_training(training: Any) -> dict[str, Any]:
    """The summary of a fit is free in form, but for what the report draws."""
    if not isinstance(training, dict):
        raise ValueError('"training" is not an object')
    if (history := training.get("objective_history")) is not None:
        _series(history, "objective_history")
    if (path := training.get("lambda_path")) is not None:
        if not isinstance(path, dict) or not isinstance(path["metric"], str):
            raise ValueError('"lambda_path" is not an object with a metric')
        keys = ["lambdas", "scores"] + ["standard_errors"] * (path.get("standard_errors") is not None)
        if len({len(_series(path[key], key)) for key in keys}) > 1 or numbers(path["best"], "best").ndim:
            raise ValueError('"lambda_path" needs a score for each lambda, and one best')
    return training


def _series(values: Any, key: str) -> Floats:
    # JSON has null for a number that is not finite.
    if not isinstance(values, list) or any(isinstance(value, list) for value in values):
        raise ValueError(f'"{key}" is not a list of numbers')
    return numbers([np.nan if value is None else value for value in values], key)


def _parse_in_pieces(content: bytes) -> dict[str, Any] | None:
    """A file as `dump` lays it out, in a fifth of the memory of one call. None for any other, or damage."""
    key = content.rfind(_WEIGHTS_KEY)
    start = key + len(_WEIGHTS_KEY)
    depth = 2 if content.startswith(b"[[", start) else 1
    ending = b"]" * depth + b"}\n"
    if key < 0 or not (content.startswith(b"[", start) and content.endswith(ending)):
        return None
    start, end = start + depth, len(content) - len(ending)
    try:
        rows = [
            np.concatenate([_piece(content[piece]) for piece in _cut(content, row, b",", _BYTES_AT_ONCE)])
            for row in _cut(content, slice(start, end), b"],[", 0)
        ]
        weights = np.stack(rows) if depth == 2 else rows[0]
        return (
            {**orjson.loads(content[:key] + b"}"), "weights": weights}
            if depth == 2 or len(rows) == 1
            else None
        )
    except ValueError:
        return None


def _cut(content: bytes, whole: slice, separator: bytes, least: int) -> Iterator[slice]:
    """Ranges of at least `least` bytes, between separators."""
    start = whole.start
    while (end := content.find(separator, start + least, whole.stop)) >= 0:
        yield slice(start, end)
        start = end + len(separator)
    yield slice(start, whole.stop)


def _piece(text: bytes) -> Floats:
    if not text or text.translate(None, b"0123456789+-.eE,"):
        raise ValueError("not plain numbers")
    return np.array(orjson.loads(b"[" + text + b"]"), np.float64)

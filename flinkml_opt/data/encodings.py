"""Encodings from a model file. Importing this module registers every storable chunk and encoding."""

from typing import Any

import flinkml_opt.data.tables.profile  # noqa: F401
from flinkml_opt.data.labels import LabelEncoding
from flinkml_opt.data.source import Encoding
from flinkml_opt.data.tables.encoding import TableEncoding
from flinkml_opt.data.vectors import VectorEncoding
from flinkml_opt.errors import InputError


def encoding_from_json(stored: dict[str, Any]) -> Encoding:
    try:
        labels = LabelEncoding(None if stored["classes"] is None else tuple(stored["classes"]))
        if stored["kind"] == "vectors":
            return VectorEncoding(labels, int(stored["width"]), stored["first_index"])
        if stored["kind"] == "table":
            return TableEncoding.from_json(labels, stored)
        raise ValueError(f"its kind is {stored['kind']!r}")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the model's encoding is damaged: {error}") from error

"""A model in forms that other systems read."""

import os

import numpy as np
import pyarrow as pa

from flinkml_opt import storage
from flinkml_opt.data.arrow import from_numpy, from_strings
from flinkml_opt.model.export.spreadsheet import write_csv
from flinkml_opt.model.model import Model

INTERCEPT = "(intercept)"


def write_coefficients(model: Model, path: str | os.PathLike[str], *, verbatim: bool = False) -> int:
    """Write a CSV table of the intercept and then each feature. Returns the number of escaped cells."""
    classes = model.classes or []
    headings = [f"weight_{name}" for name in classes] if len(classes) > 2 else ["weight"]
    weights = np.column_stack([np.atleast_1d(model.intercept), np.atleast_2d(model.weights)])
    columns = [from_strings([INTERCEPT, *model.feature_names]), *map(from_numpy, weights)]
    with storage.atomic_write(storage.absolute(path)) as stream:
        return write_csv(pa.Table.from_arrays(columns, ["feature", *headings]), stream, verbatim=verbatim)


def write_onnx(model: Model, path: str | os.PathLike[str]) -> None:
    """Raises UsageError, with the reason, for a model that ONNX's own operators cannot express."""
    from flinkml_opt.model.export.onnx_model import onnx_model

    content = onnx_model(model).SerializeToString()
    with storage.atomic_write(storage.absolute(path)) as stream:
        stream.write(content)

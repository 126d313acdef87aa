import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv
from sklearn.linear_model import LogisticRegression

from flinkml_opt import Model, storage
from tests.reference import problem
from tests.support import run_json

X, Y = problem(rows=200)


def put(path, content=b"x"):
    with storage.atomic_write(path) as stream:
        stream.write(content)
    return path


def names(folder):
    return [file.path.removeprefix(f"{folder}/") for file in storage.list_files(folder)]


def put_table(folder):
    """X and Y as Parquet files in two subfolders, beside files that are no data."""
    for day, rows in enumerate((slice(0, 120), slice(120, None))):
        with storage.atomic_write(f"{folder}/table/day{day}/part-0.parquet") as stream:
            pq.write_table(pa.table({"label": Y[rows], **{f"x{j}": X[rows, j] for j in range(4)}}), stream)
    put(f"{folder}/table/_SUCCESS")
    put(f"{folder}/table-of-another/part-0.parquet")
    return f"{folder}/table"


def check_a_night(folder, flags, **how):
    """Train, replace the model, evaluate and predict, and compare with scikit-learn."""
    flags = ["--input", put_table(folder), "--work_dir", f"{folder}/work", *flags]
    inputs, model = names(folder), put(f"{folder}/models/model.json", b"{}")
    reference = LogisticRegression(tol=1e-10).fit(X, Y)
    run_json("train", "--standardize=off", "--output", model, *flags, **how)
    np.testing.assert_allclose(Model.load(model).weights, reference.coef_[0], atol=2e-3)
    assert run_json("evaluate", "--model", model, *flags, **how)["accuracy"] == reference.score(X, Y)
    for output in (["scores.csv"], ["shards.csv", "--shards"], ["shards.csv", "--shards"]):
        run_json("predict", "--model", model, "--output", f"{folder}/{output[0]}", *output[1:], *flags, **how)
        parts = storage.list_inputs([f"{folder}/{output[0]}"])
        scores = pa.concat_tables(csv.read_csv(io.BytesIO(storage.read_bytes(part.path))) for part in parts)
        np.testing.assert_array_equal(scores["prediction"], reference.predict(X))
    left = set(names(folder)) - {*inputs, *(part.path.removeprefix(f"{folder}/") for part in parts)}
    assert left == {"models/model.json", "scores.csv", "shards.csv/_SUCCESS"}


def environment_of(s3):
    """The variables that stand for its flags."""
    variables = ["AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    options = ["endpoint_url", "region_name", "access_key_id", "secret_access_key"]
    return {name: s3.options[f"s3_{option}"] for name, option in zip(variables, options, strict=True)}

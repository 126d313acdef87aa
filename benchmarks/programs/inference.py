"""`RunInference` on single vectors, beside Beam's own handler for scikit-learn: `ROWS`."""

import pickle
import sys
import tempfile
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions

from benchmarks.programs.timing import fastest, report
from flinkml_opt import LinearModelHandler

_FEATURES = 20


def _arrays(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).random((rows, _FEATURES))
    return X, np.where(X[:, 0] > 0.5, 1.0, -1.0)


def _run(transform: Any) -> None:
    with beam.Pipeline("FnApiRunner", PipelineOptions([])) as pipeline:
        pipeline | transform


def inference(rows: int) -> None:
    from apache_beam.ml.inference.base import RunInference
    from apache_beam.ml.inference.sklearn_inference import SklearnModelHandlerNumpy
    from sklearn.linear_model import LogisticRegression

    from flinkml_opt.sklearn import LinearClassifier

    def seconds(handler: Any) -> float:
        vectors = beam.Create([rows]) | beam.FlatMap(lambda count: iter(_arrays(count)[0]))
        return fastest(lambda: _run(vectors | RunInference(handler)), 2)

    report("ours", seconds(LinearModelHandler(LinearClassifier().fit(*_arrays(1000)).model_)))
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        pickle.dump(LogisticRegression().fit(*_arrays(1000)), file)
        report("Beam's scikit-learn handler", seconds(SklearnModelHandlerNumpy(file.name)))


if __name__ == "__main__":
    inference(int(sys.argv[1]))

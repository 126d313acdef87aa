"""Beam pipelines of single vectors: `staging ROWS [arrays|lists|sparse [FEATURES]]` or `inference ROWS`."""

import pickle
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions
from scipy import sparse

from benchmarks.programs.timing import fastest, report
from flinkml_opt import DataOptions, LabeledVector, LinearModelHandler
from flinkml_opt.dataflow.engines.selection import open_engine
from flinkml_opt.dataflow.jobs import Job, run_job
from flinkml_opt.dataflow.spreading import NumberWorkers
from flinkml_opt.dataflow.staging import Stager, TransformFeed
from flinkml_opt.run.workspace import open_workspace

_FEATURES = 20
_VECTOR_OF_ROW: dict[str, Any] = {
    "lists": np.ndarray.tolist,
    "sparse": lambda row: sparse.csr_array(row[None]),
}


def _arrays(rows: int, features: int = _FEATURES) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).random((rows, features))
    return X, np.where(X[:, 0] > 0.5, 1.0, -1.0)


def _points(rows: int, kind: str, features: int) -> Iterator[LabeledVector]:
    X, y = _arrays(rows, features)
    return map(LabeledVector, y.tolist(), map(_VECTOR_OF_ROW[kind], X) if kind != "arrays" else X)


def _run(transform: Any) -> None:
    with beam.Pipeline("FnApiRunner", PipelineOptions([])) as pipeline:
        pipeline | transform


def staging(rows: int, kind: str = "arrays", features: int = _FEATURES) -> None:
    """Two jobs on one engine: a fit's own staging, up to the merged profile, and a no-op."""

    def source() -> Any:
        return beam.Create([rows]) | beam.FlatMap(_points, kind, int(features))

    def stage(pipeline: Any, job: Job) -> None:
        workers = engine.parallelism
        TransformFeed(source(), DataOptions()).read(pipeline | NumberWorkers(workers), workers, Stager(job))

    def drop(pipeline: Any, job: Job) -> None:
        pipeline | source() | beam.Map(lambda point: None)

    def run(build: Any) -> None:
        with open_workspace(engine, None) as workspace:
            run_job(engine, workspace, build)

    with open_engine(PipelineOptions([])) as engine:
        # In turns, so that a slow spell of the machine falls on both.
        turns = [(fastest(lambda: run(stage), 1), fastest(lambda: run(drop), 1)) for _ in range(5)]
    report("ours", min(ours for ours, _ in turns))
    report("Beam to a no-op", min(no_op for _, no_op in turns))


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
    {"staging": staging, "inference": inference}[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])

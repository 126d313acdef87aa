"""Spark ML on all local cores. The first argument names one of `COMMANDS`, which takes the others."""

import json
import os
import sys
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml import Pipeline, PipelineModel, feature
from pyspark.ml.classification import LinearSVC, LogisticRegression
from pyspark.ml.functions import vector_to_array
from pyspark.sql import SparkSession

from benchmarks.objective import Objective, save_weights

_ITERATIONS = 100


def _session() -> Any:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.master": f"local[{len(os.sched_getaffinity(0))}]",
        "spark.driver.memory": "8g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.maxResultSize": "0",
        "spark.local.dir": tempfile.gettempdir(),
        "spark.sql.shuffle.partitions": "4",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def _estimator(objective: Objective, **settings: Any) -> Any:
    settings.update(regParam=objective.strength, maxIter=_ITERATIONS, standardization=False)
    if objective.loss == "hinge":
        return LinearSVC(**settings)
    return LogisticRegression(elasticNetParam=float(objective.penalty == "l1"), **settings)


def fit(path: str, output: str, objective: str, width: str) -> None:
    spark = _session()
    if path.endswith(".parquet") or Path(path).is_dir():
        rows = spark.read.parquet(path)
        rows = feature.VectorAssembler(inputCols=rows.columns[1:], outputCol="features").transform(rows)
    else:
        rows = spark.read.format("libsvm").option("numFeatures", width).load(path)
        rows = rows.withColumn("label", (rows.label > 0).cast("double"))
    model = _estimator(Objective.from_json(objective), tol=0.0).fit(rows.select("label", "features"))
    if model.numClasses > 2:
        save_weights(Path(output), (model.coefficientMatrix.toArray(), model.interceptVector.toArray()))
    else:
        save_weights(Path(output), (model.coefficients.toArray(), np.array(model.intercept)))


def _table(path: str) -> Any:
    """The schema is given, which spares Spark the pass that would infer it."""
    if path.endswith(".parquet"):
        return _session().read.parquet(path)
    if path.endswith(".avro"):
        # PySpark has this reader, though not its short name.
        return _session().read.format("org.apache.spark.sql.avro.AvroFileFormat").load(path)
    with open(path) as file:
        if path.endswith(".jsonl"):
            names = list(dict.fromkeys(name for line in islice(file, 100) for name in json.loads(line)))
        else:
            names = file.readline().strip().replace('"', "").split(",")
    schema = ", ".join(f"{name} {'string' if name[0] == 'c' else 'double'}" for name in names)
    reader = _session().read
    return reader.json(path, schema) if path.endswith(".jsonl") else reader.csv(path, schema, header=True)


def fit_table(path: str, output: str, objective: str, hash_bits: str) -> None:
    rows = _table(path)
    numbers, texts = ([name for name in rows.columns if name[0] == kind] for kind in "nc")
    gaps, filled = [f"gap_{name}" for name in numbers], [f"filled_{name}" for name in numbers]
    indicators = ", ".join(f"double(isnull({name})) AS gap_{name}" for name in numbers)
    stages = [
        feature.SQLTransformer(statement=f"SELECT *, {indicators} FROM __THIS__"),
        feature.Imputer(inputCols=numbers, outputCols=filled),
    ]
    if bits := int(hash_bits):
        encoded = ["hashed"]
        stages.append(feature.FeatureHasher(inputCols=texts, outputCol="hashed", numFeatures=2**bits))
    else:
        codes, encoded = [f"code_{name}" for name in texts], [f"hot_{name}" for name in texts]
        stages.append(feature.StringIndexer(inputCols=texts, outputCols=codes, handleInvalid="keep"))
        stages.append(feature.OneHotEncoder(inputCols=codes, outputCols=encoded, dropLast=False))
    stages.append(feature.VectorAssembler(inputCols=[*filled, *gaps, *encoded], outputCol="features"))
    model = Pipeline(stages=[*stages, _estimator(Objective.from_json(objective))]).fit(rows)
    model.write().overwrite().save(output)
    print(json.dumps({"passes": model.stages[-1].summary.totalIterations}))


def predict(path: str, model: str, output: str) -> None:
    rows = _table(path)
    scored = PipelineModel.load(model).transform(rows)
    probabilities = [vector_to_array("probability")[k].alias(f"probability_{k}") for k in (0, 1)]
    score = vector_to_array("rawPrediction")[1].alias("score")
    scored.select("label", "prediction", score, *probabilities).write.mode("overwrite").parquet(output)


COMMANDS: dict[str, Any] = {"fit": fit, "fit_table": fit_table, "predict": predict}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])

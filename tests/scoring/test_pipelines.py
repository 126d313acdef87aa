"""`Predict` and `RunInference` in a user's own pipeline."""

from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.ml.inference.base import KeyedModelHandler, ModelMetadata, RunInference
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.window import FixedWindows, SlidingWindows, TimestampedValue
from apache_beam.typehints import typehints
from pyarrow import parquet
from scipy import special

from flinkml_opt.dataflow.inference import LinearModelHandler
from flinkml_opt.dataflow.predict import Predict
from flinkml_opt.model.model import Model
from flinkml_opt.model.predictions import BATCH_ROWS
from flinkml_opt.objective.losses import LogisticLoss, SquaredLoss
from tests.scoring.models import customers, score_by_hand, table_model, vector_model


def batch_pipeline():
    return beam.Pipeline(FnApiRunner(), PipelineOptions([]))


def streaming_pipeline():
    return beam.Pipeline("BundleBasedDirectRunner", PipelineOptions([], streaming=True))


def expected_value(model, vector):
    return round(float(np.dot(model.weights, vector)) + model.intercept, 9)


def test_rows_are_scored_in_batches(monkeypatch):
    model, sizes, scores = vector_model(SquaredLoss(), width=1), [], Model.scores
    monkeypatch.setattr(Model, "scores", lambda self, X: sizes.append(len(X)) or scores(self, X))
    vectors = [[float(number)] for number in range(BATCH_ROWS + 10)]
    expected = sorted((vector, expected_value(model, vector)) for vector in vectors)
    with batch_pipeline() as pipeline:
        rows = pipeline | beam.Create([vectors]) | beam.FlatMap()
        predicted = rows | Predict(model) | beam.Map(lambda r: (r["example"], round(r["prediction"], 9)))
        inferred = (
            rows
            | RunInference(LinearModelHandler(model))
            | beam.Map(lambda r: (r.example, round(r.inference["prediction"], 9)))
        )
        assert_that(predicted, equal_to(expected), "predicted")
        assert_that(inferred, equal_to(expected), "inferred")
    assert sorted(sizes) == [10, 10, BATCH_ROWS, BATCH_ROWS]


def test_arrays_are_inferred_in_smaller_batches(monkeypatch):
    model, sizes, scores = vector_model(SquaredLoss(), width=1), [], Model.scores
    monkeypatch.setattr(Model, "scores", lambda self, X: sizes.append(len(X)) or scores(self, X))
    with batch_pipeline() as pipeline:
        rows = pipeline | beam.Create([300]) | beam.FlatMap(lambda n: iter(np.arange(1.0 * n)[:, None]))
        results = rows | RunInference(LinearModelHandler(model))
        inferred = results | beam.Map(lambda r: (r.example[0], round(r.inference["prediction"], 9)))
        assert_that(inferred, equal_to([(x, expected_value(model, [x])) for x in range(300)]))
    assert sizes == [256, 44]


def test_predict_keeps_timestamps_and_takes_each_window_s_own_model():
    models = [vector_model(SquaredLoss(), width=1, seed=seed) for seed in (0, 1)]
    times = [1, 12, 3, 4, 15]

    def windowed(values):
        return beam.Create(values) | beam.MapTuple(TimestampedValue) | beam.WindowInto(FixedWindows(10))

    with batch_pipeline() as pipeline:
        side = pipeline | "models" >> windowed([(models[0], 0), (models[1], 10)])
        found = (
            pipeline
            | "rows" >> windowed([([time], time) for time in times])
            | Predict(side)
            | beam.Map(lambda row, time=beam.DoFn.TimestampParam: (int(time), round(row["score"], 9)))
        )
        assert_that(found, equal_to([(time, expected_value(models[time // 10], [time])) for time in times]))


def test_a_row_in_several_windows_comes_out_once_in_each():
    model, times = vector_model(SquaredLoss(), width=1), range(BATCH_ROWS)
    with batch_pipeline() as pipeline:
        counts = (
            pipeline
            | beam.Create([times])
            | beam.FlatMap(lambda all_times: [TimestampedValue([time], time % 5) for time in all_times])
            | beam.WindowInto(SlidingWindows(10, 5))
            | Predict(model)
            | beam.CombineGlobally(beam.combiners.CountCombineFn()).without_defaults()
        )
        assert_that(counts, equal_to([BATCH_ROWS, BATCH_ROWS]))


def test_a_stream_is_served_and_its_model_can_be_replaced(tmp_path):
    models = {
        str(tmp_path / f"{seed}.json"): vector_model(SquaredLoss(), width=1, seed=seed) for seed in (0, 1)
    }
    for path, model in models.items():
        model.save(path)
    old, new = models
    events = Stream().advance_watermark_to(0).add_elements([("a", [1.0]), ("b", [2.0])])
    events = events.advance_watermark_to(10).add_elements([("c", [3.0])]).advance_watermark_to_infinity()
    with streaming_pipeline() as pipeline:
        rows = pipeline | events | beam.WindowInto(FixedWindows(10))
        updates = (
            rows
            | beam.Filter(lambda row: row[0] != "b")
            | beam.Map(lambda row: ModelMetadata(old if row[0] == "a" else new, row[0]))
        )
        found = (
            rows
            | RunInference(KeyedModelHandler(LinearModelHandler(old)), model_metadata_pcoll=updates)
            | beam.MapTuple(lambda key, result: (key, result.model_id, round(result.inference["score"], 9)))
        )
        served = [("a", old, 1), ("b", old, 2), ("c", new, 3)]
        assert_that(
            found, equal_to([(key, path, expected_value(models[path], [x])) for key, path, x in served])
        )


class Customer(NamedTuple):
    id: str
    age: float | None
    spend: float
    city: str | None
    member: bool
    label: str


def rounded(row):
    return {name: round(value, 9) if isinstance(value, float) else value for name, value in row.items()}


def test_every_kind_of_row_and_of_model_gives_the_same_columns(tmp_path):
    model, rows = table_model(LogisticLoss()), customers(20, seed=1)
    model.save(tmp_path / "model.json")
    columns = zip(rows, model.predict(rows), model.scores(rows), model.probabilities(rows), strict=True)
    expected = [
        rounded(row | {"prediction": label, "score": score, "probability_no": no, "probability_yes": yes})
        for row, label, score, (no, yes) in columns
    ]
    with batch_pipeline() as pipeline:
        dicts, models = pipeline | beam.Create(rows), pipeline | "model" >> beam.Create([model])
        beam_rows = dicts | "rows" >> beam.Map(lambda row: beam.Row(**row))
        tuples = dicts | "tuples" >> beam.Map(lambda row: Customer(**row))
        results = [
            dicts | "by path" >> Predict(tmp_path / "model.json"),
            beam_rows | "by model" >> Predict(model) | "a" >> beam.Map(lambda row: row.as_dict()),
            tuples
            | "by side input" >> Predict(models)
            | beam.Reshuffle()
            | "b" >> beam.Map(lambda row: row.as_dict()),
            dicts | RunInference(LinearModelHandler(model)) | beam.Map(lambda r: r.example | r.inference),
        ]
        for number, result in enumerate(results):
            assert_that(result | f"round {number}" >> beam.Map(rounded), equal_to(expected), str(number))


def test_arrow_batches_come_out_as_batches_and_their_rows_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr("flinkml_opt.model.model.SCORES_AT_ONCE", 7)
    model, rows = table_model(LogisticLoss()), customers(30, seed=1)
    means = {column.name: column.mean for column in model.encoding.numbers}
    scores = [score_by_hand(model, row, means) for row in rows]
    added = [
        {
            "prediction": "yes" if s > 0 else "no",
            "score": s,
            "probability_no": special.expit(-s),
            "probability_yes": special.expit(s),
        }
        for s in scores
    ]
    expected = [rounded(row | columns) for row, columns in zip(rows, added, strict=True)]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet", row_group_size=20)
    pipeline = batch_pipeline()
    tables = pipeline | beam.io.ReadFromParquetBatched(str(tmp_path / "rows.parquet"))
    batches = tables | beam.FlatMap(lambda table: table.to_batches()).with_output_types(pa.RecordBatch)
    for kind, given in ((pa.Table, tables), (pa.RecordBatch, batches)):
        found = given | f"predict {kind}" >> Predict(model)
        found |= f"rows {kind}" >> beam.FlatMap(
            lambda batch, kind: map(rounded, kind.to_pylist(batch)) if type(batch) is kind else [], kind
        )
        assert_that(found, equal_to(expected), str(kind))
    counters = pipeline.run().metrics().query(MetricsFilter().with_name("rows_predicted"))["counters"]
    assert [counter.committed for counter in counters] == [30, 30]


def test_the_result_is_typed_as_its_input_is():
    model, pipeline = table_model(LogisticLoss()), batch_pipeline()
    kinds = {pa.Table: pa.Table, Customer: beam.Row, dict[str, int]: typehints.Dict[str, typehints.Any]}
    for given, expected in kinds.items():
        rows = pipeline | f"create {given}" >> beam.Create([]).with_output_types(given)
        assert (rows | f"predict {given}" >> Predict(model)).element_type == expected


def test_predict_never_overwrites_a_column():
    model, rows = table_model(LogisticLoss()), [customers(1)[0] | {"score": "mine"}]
    with pytest.raises(Exception, match="already have a column 'score'"), batch_pipeline() as pipeline:
        pipeline | beam.Create(rows) | Predict(model)
    with batch_pipeline() as pipeline:
        found = pipeline | beam.Create(rows) | Predict(model, prefix="new_")
        pairs = found | beam.Map(lambda row: (row["score"], row["new_prediction"]))
        assert_that(pairs, equal_to([("mine", model.predict(rows)[0])]))

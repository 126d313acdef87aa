"""The feedback edge of DirectRunner's jobs, which rests on how Beam's FnApiRunner schedules its stages."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.pvalue import AsSingleton

import flinkml_opt as fo
from flinkml_opt.dataflow.engines.direct import DirectEngine
from flinkml_opt.dataflow.engines.looping import FRESH_SIDE_INPUTS, Repeat
from flinkml_opt.dataflow.spreading import NumberWorkers
from tests.reference import descend, flat, problem, write_libsvm


@pytest.mark.parametrize("mode", ["in_memory", "multi_threading"])
@pytest.mark.parametrize("workers", [1, 3])
def test_each_round_sees_the_output_of_the_last(mode, workers, tmp_path):
    def share(worker, number, window=FRESH_SIDE_INPUTS):
        return None, number * worker

    def collatz(group, number, window=FRESH_SIDE_INPUTS):
        assert sorted(group[1]) == [number * worker for worker in range(workers)]
        with open(tmp_path / "seen", "a") as seen:
            print(number, file=seen)
        assert (tmp_path / "seen").stat().st_size < 100
        return [] if number == 1 else [3 * number + 1 if number % 2 else number // 2]

    def build(pipeline):
        numbers = pipeline | NumberWorkers(workers)

        def body(number):
            shares = numbers | beam.Map(share, AsSingleton(number)) | beam.GroupByKey()
            return shares | beam.FlatMap(collatz, AsSingleton(number))

        pipeline | beam.Create([6]) | Repeat(body)

    DirectEngine(PipelineOptions([], parallelism=workers, direct_running_mode=mode)).run(build)
    assert (tmp_path / "seen").read_text().split() == ["6", "3", "10", "5", "16", "8", "4", "2", "1"]


def test_one_job_runs_more_passes_than_a_chain_can_hold(tmp_path):
    X, y = problem(rows=50)
    sgd = fo.GradientDescent(loss_function=fo.LogisticLoss(), iterations=250)
    fit = sgd.fit(write_libsvm(tmp_path / "rows", X, y), options=PipelineOptions([], parallelism=2))
    w, b, _ = descend("logistic", X, y, 0.1 / np.sqrt(np.arange(1, 251)))
    np.testing.assert_allclose(flat(fit.solution.weight_vector), [*w, b])
    assert (fit.summary["jobs"], fit.summary["passes"]) == (1, 251)

"""The stage on stock Beam: its Combine, repeated bundles, the tree of mergers, and metrics."""

import pickle
from collections import Counter

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import flinkml_opt as fo
from flinkml_opt.dataflow import placement, stage
from flinkml_opt.dataflow.engines import direct
from flinkml_opt.dataflow.gradient_sum import PartialSums
from flinkml_opt.errors import EngineError
from flinkml_opt.run.partitions import Partition
from tests.flink.support import require_java
from tests.reference import descend, flat, points, problem, write_libsvm, write_wide_libsvm

X, Y = problem(rows=300)
SGD = fo.GradientDescent(loss_function=fo.LogisticLoss(), iterations=2)
W, B, _ = descend("logistic", X, Y, [0.1, 0.1 / 2**0.5])


def spy(monkeypatch, owner, name, note):
    real = getattr(owner, name)

    def spying(*arguments, **keywords):
        result = real(*arguments, **keywords)
        note(*arguments[1:], result=result)
        return result

    monkeypatch.setattr(owner, name, spying)


def test_beams_own_combine_merges_real_bytes_and_counts_them(tmp_path, monkeypatch):
    counters, merged = Counter(), []

    def count(pipeline, options, result):
        assert type(pipeline.runner) is FnApiRunner
        for counter in result.metrics().query()["counters"]:
            counters[counter.key.metric.name] += counter.committed

    def merge(self, accumulators, *side_inputs):
        accumulators = list(accumulators)
        merged.append([type(part.sums) for part in accumulators])
        return real_merge(self, accumulators, *side_inputs)

    real_merge = fo.GradientSum.merge_accumulators
    monkeypatch.setattr(fo.GradientSum, "merge_accumulators", merge)
    spy(monkeypatch, FnApiRunner, "run_pipeline", count)
    fit = SGD.fit(write_libsvm(tmp_path / "rows", X, Y), options=PipelineOptions([]), parallelism=2)
    np.testing.assert_allclose(flat(fit.solution.weight_vector), [*W, B])
    assert merged == [[bytes, bytes]] * 3
    assert counters == {"passes": 3, "rows": 900}


@pytest.mark.parametrize(("width", "workers"), [(4, 2), (300_000, 2), (300_000, 9)])
def test_every_bundle_may_run_twice(width, workers, tmp_path):
    columns = write_wide_libsvm(tmp_path / "rows", X, Y, width)
    options = PipelineOptions([], direct_runner_bundle_repeat=1, parallelism=workers)
    model = SGD.fit(tmp_path / "rows", options=options, stages_per_job=2).model
    np.testing.assert_allclose([*model.weights[columns], model.intercept], [*W, B])
    assert np.count_nonzero(model.weights) == 4


def test_trainer_and_the_lazy_form_with_every_bundle_repeated(tmp_path):
    write_wide_libsvm(tmp_path / "rows", X, Y, 100_000)
    options, trainer = PipelineOptions([], direct_runner_bundle_repeat=1), fo.Trainer(tolerance=1e-3)
    repeated, local = (trainer.fit(tmp_path / "rows", options=x, parallelism=1) for x in (options, None))
    np.testing.assert_allclose(repeated.model.weights, local.model.weights, rtol=1e-9)
    with beam.Pipeline("FnApiRunner", options) as pipeline:
        weights = SGD.optimize(pipeline | beam.Create(points(X, Y)))
        weights | beam.Map(lambda found: np.testing.assert_allclose(flat(found), [*W, B]))


def many_workers_on_one_thread(workers):
    class Engine(direct.DirectEngine):
        def __init__(self, options, parallelism):
            super().__init__(options, 1)
            self.parallelism = workers

    return Engine


@pytest.mark.parametrize(("workers", "mergers"), [(64, 8 + 1), (256, 32 + 4 + 1)])
def test_no_workers_load_grows_with_the_workers(workers, mergers, tmp_path, monkeypatch):
    inputs, told = Counter(), []

    def note_partition(accumulator, element, *side_inputs, result):
        if isinstance(element, Partition):
            inputs[stage.merger_of(element.number)] += 1
            told.append(len(pickle.dumps(element)) - len(pickle.dumps(element.workspace)))

    def note_merge(*arguments):
        parent, sums = real(*arguments)
        inputs[parent] += isinstance(sums, PartialSums)
        return parent, sums

    real = stage._to_parent
    monkeypatch.setattr(direct, "DirectEngine", many_workers_on_one_thread(workers))
    monkeypatch.setattr(stage, "_to_parent", calls_the_spy)
    monkeypatch.setitem(SPY, "function", note_merge)
    spy(monkeypatch, fo.GradientSum, "add_input", note_partition)
    sgd = fo.GradientDescent(loss_function=fo.LogisticLoss(), iterations=1)
    fit = sgd.fit(write_libsvm(tmp_path / "rows", X, Y), options=PipelineOptions([]))
    w, b, _ = descend("logistic", X, Y, [0.1])
    np.testing.assert_allclose(flat(fit.solution.weight_vector), [*w, b])
    # Each merger has a key of its own, so that a runner can give each to another worker.
    assert len(+inputs) == mergers
    assert max(inputs.values()) == 8 * fit.summary["passes"]
    assert max(told) < 200


SPY = {}


def calls_the_spy(keyed, first_key, first_parent, compact):
    """Beam pickles this by its name, where it would copy a closure and what that counts in."""
    return SPY["function"](keyed, first_key, first_parent, compact)


@pytest.mark.flink
def test_a_tree_of_mergers_on_flink(tmp_path):
    require_java()
    columns = write_wide_libsvm(tmp_path / "rows", X, Y, 300_000)
    model = SGD.fit(
        tmp_path / "rows", options=PipelineOptions([], runner="FlinkRunner", parallelism=17)
    ).model
    np.testing.assert_allclose([*model.weights[columns], model.intercept], [*W, B])


def test_a_pass_that_lost_rows_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(Partition, "__iter__", lambda self: iter([fo.Block(X[:10], Y[:10])]))
    with pytest.raises(EngineError, match="20 rows of 300"):
        SGD.fit(write_libsvm(tmp_path / "rows", X, Y), options=PipelineOptions([]), parallelism=2)


def test_a_jobs_files_go_when_it_ends(tmp_path):
    write_wide_libsvm(tmp_path / "rows", X, Y, 300_000)
    left = []
    running = {"work_dir": tmp_path / "work", "stages_per_job": 1}
    SGD.fit(
        tmp_path / "rows", on_progress=lambda _: left.append(list(tmp_path.glob("work/*/job-*"))), **running
    )
    assert left == [[], [], []]


@pytest.mark.parametrize("seed", range(5))
def test_workers_get_the_shares_that_they_hold(seed):
    shares = [[f"{share}-{split}" for split in range(3)] for share in range(64)]
    order = np.random.default_rng(seed).permutation(64).tolist()
    held = {worker: [] if worker < 5 else shares[share] for worker, share in enumerate(order)}
    taken = placement.matched(shares, held)
    assert sorted(taken) == sorted(taken.values()) == list(range(64))
    assert [taken[worker] for worker in range(5, 64)] == order[5:]

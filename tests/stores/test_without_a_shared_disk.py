"""Rows and the solver's state stay on the workers, and the store gets only checkpoints."""

import os
import shutil
import tempfile

import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import flinkml_opt as fo
from benchmarks.object_store import relay
from flinkml_opt import storage
from flinkml_opt.dataflow.engines import direct
from flinkml_opt.dataflow.job import Job
from flinkml_opt.run import block_cache, executor
from scripts import stores
from scripts.flink_cluster import LocalCluster
from tests.flink.support import require_java
from tests.reference import descend, problem, write_wide_libsvm
from tests.stores.support import names, put
from tests.support import run_json

pytestmark = pytest.mark.server
X, Y = problem(rows=4000)
WIDTH, STEPS = 100_000, 7
W, B, _ = descend("logistic", X, Y, [0.1] * STEPS)
SGD = fo.GradientDescent(
    loss_function=fo.LogisticLoss(), iterations=STEPS, learning_rate_method=fo.LearningRateMethod.Constant
)


class Counted:
    """An input on S3, behind a relay that counts."""

    def __init__(self, store, relay, folder, tmp_path, width):
        self.flags, self.take_traffic, self.folder = store.flags, relay.take_traffic, folder
        self.rows, self.work, self.size = f"{folder}/rows", f"{folder}/work", 0
        for number, rows in enumerate(np.array_split(np.arange(len(Y)), 2)):
            self.columns = write_wide_libsvm(tmp_path / "part", X[rows], Y[rows], width)
            # Comments make each file a split of its own.
            content = (tmp_path / "part").read_bytes() + b"# padding\n" * 300_000
            put(f"{self.rows}/part-{number}.libsvm", content)
            self.size += len(content)
        self.take_traffic()

    def check(self, model):
        np.testing.assert_allclose([*model.weights[self.columns], model.intercept], [*W, B])
        assert names(self.work) == []


@pytest.fixture
def counted(servers, reach, tmp_path, request):
    with relay(servers("s3").port, delay=0) as counter:
        store = stores.s3_at(counter.port)
        yield Counted(store, counter, reach(store), tmp_path, getattr(request, "param", WIDTH))


@pytest.fixture
def own_disk(tmp_path, monkeypatch):
    """Makes DirectRunner's threads pass for workers elsewhere, with this folder as their TMPDIR."""

    class Elsewhere(direct.DirectEngine):
        def __init__(self, options, parallelism):
            super().__init__(options, 2)
            self.in_process = False

    (tmp_path / "own").mkdir()
    monkeypatch.setattr(direct, "DirectEngine", Elsewhere)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "own"))
    monkeypatch.setattr(executor, "_PAUSE_SECONDS", 0)
    return tmp_path / "own"


@pytest.mark.cluster
def test_two_task_managers_read_the_input_once_in_several_jobs(counted, tmp_path_factory):
    require_java()
    tmp_path = tmp_path_factory.mktemp("own")  # a pool's socket needs a short path
    flags = ["--loss=logistic", f"--iterations={STEPS}", "--learning_rate_method=constant", *counted.flags]
    files = ["--input", counted.rows, "--work_dir", counted.work, "--output", tmp_path / "model.json"]
    with LocalCluster(tmp_path / "cluster", own_pools=True) as cluster:
        summary = run_json("sgd", *flags, *files, *cluster.flags(), "--stages_per_job=4")
        assert not list(tmp_path.glob("cluster/tmp/pool-*/flinkml-opt-*"))
    traffic, weights = counted.take_traffic(), 8 * WIDTH
    counted.check(fo.Model.load(tmp_path / "model.json"))
    assert summary["jobs"] == 3
    # Each job's first state and weights and its last go up and down. Nothing does in a pass.
    assert traffic.bytes_up < 8 * weights
    assert traffic.bytes_down < counted.size + 11 * weights


def test_a_worker_that_has_lost_its_rows_parses_them_again(counted, own_disk):
    def lose_rows(progress):
        for folder in own_disk.iterdir():
            shutil.rmtree(folder)
        block_cache.block_cache.cache_clear()

    fit = SGD.fit(counted.rows, work_dir=counted.work, stages_per_job=4, on_progress=lose_rows)
    counted.check(fit.model)
    assert counted.take_traffic().bytes_down > 2 * counted.size


def test_a_runner_that_moves_the_step_gets_the_state_sent(counted, own_disk, monkeypatch, caplog):
    def keep_out_of_reach(job, value, keep=Job.keep):
        os.remove(path := keep(job, value))
        return path

    monkeypatch.setattr(Job, "keep", keep_out_of_reach)
    counted.check(SGD.fit(counted.rows, work_dir=counted.work, options=PipelineOptions([])).model)
    assert caplog.text.count("another worker's disk") == 1
    assert not list(own_disk.iterdir())


@pytest.mark.parametrize("counted", [4], indirect=True)
@pytest.mark.parametrize("running", [{}, {"stages_per_job": 3}], ids=["local", "elsewhere"])
def test_resuming_with_validation_and_a_report(counted, own_disk, running, tmp_path):
    files = {"work_dir": counted.work, "validation": f"{counted.rows}/part-1.libsvm", **running}
    expected = fo.Trainer(tolerance=1e-2).fit(counted.rows, validation=files["validation"])
    with pytest.raises(fo.NotConvergedError):
        fo.Trainer(tolerance=1e-2, max_passes=2).fit(counted.rows, **files)
    assert not any("chunk" in name for name in names(counted.work))
    files |= {"stages_per_job": 12} if running else {}
    fit = fo.Trainer(tolerance=1e-2).fit(counted.rows, report=tmp_path / "page.html", **files)
    assert fit.summary["resumed_from"]["pass"] == 2
    assert fit.solution.objective == pytest.approx(expected.solution.objective, rel=1e-2)
    assert "4,000" in (tmp_path / "page.html").read_text()
    assert not list(own_disk.iterdir()) and not storage.list_files(counted.work)

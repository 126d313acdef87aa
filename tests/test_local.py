"""The local runner, the choice of a runner, and what a fit leaves of its host."""

import gc
import logging
import multiprocessing
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from threadpoolctl import threadpool_info, threadpool_limits

import flinkml_opt as fo
from flinkml_opt.data.vectors import chunks_of_arrays
from tests.reference import descend, flat, problem, write_libsvm
from tests.support import ROOT

X, Y = problem()


@pytest.fixture
def rows(tmp_path):
    return write_libsvm(tmp_path / "rows", X, Y)


def test_local_commands_import_no_beam(rows, tmp_path):
    model, scores = tmp_path / "model.json", tmp_path / "scores.csv"
    commands = [
        f"train --input {rows} --output {model} --work_dir {tmp_path}/work --parallelism 3",
        f"sgd --input {rows} --loss hinge --runner=local",
        f"predict --input {rows} --model {model} --output {scores}",
        f"evaluate --input {rows} --model {model}",
    ]
    program = (
        "import sys; from flinkml_opt.cli.main import run\n"
        f"assert not any(run(command.split()) for command in {commands})\n"
        "assert 'apache_beam' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert "local runner: 3" in done.stdout


def test_memory_is_flat_over_many_iterations(rows):
    """Only the objective's history may grow. A float in a list would take 32 bytes an iteration."""
    used = {}

    def measure(progress):
        if progress.passes in (512, 2560):
            gc.collect()
            used[progress.passes] = tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        fo.GradientDescent(loss_function=fo.LogisticLoss(), iterations=2600).fit(rows, on_progress=measure)
    finally:
        tracemalloc.stop()
    assert used[2560] - used[512] < 2048 * 32


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_threads_share_a_pass(workers, rows, monkeypatch):
    monkeypatch.setattr("flinkml_opt.run.local._LEAST_BYTES_FOR_A_THREAD", 1)
    fit = fo.GradientDescent(loss_function=fo.LogisticLoss(), iterations=2).fit(rows, parallelism=workers)
    w, b, _ = descend("logistic", X, Y, [0.1, 0.1 / 2**0.5])
    np.testing.assert_allclose(flat(fit.solution.weight_vector), [*w, b])
    assert (fit.summary["engine"], fit.summary["jobs"]) == ("local", 0)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("running", [{}, {"stages_per_job": 9}], ids=["local", "direct"])
def test_fit_takes_a_frame(frame, running, tmp_path):
    columns = {"x": X[:, 0], "kind": ["ab"[int(x > 0)] for x in X[:, 1]], "label": Y}
    pd.DataFrame(columns).to_csv(tmp_path / "rows.csv", index=False)
    expected, found = fo.Trainer().fit(tmp_path / "rows.csv"), fo.Trainer().fit(frame(columns), **running)
    assert list(found.model.feature_names) == ["x", "kind=a", "kind=b"]
    np.testing.assert_allclose(found.model.weights, expected.model.weights, rtol=1e-7)


def fit_in_a_child(rows, options):
    def fit():
        try:
            results.put(fo.Trainer().fit(rows, options=options).solution.objective)
        except fo.UsageError as error:
            results.put(str(error))

    forks = multiprocessing.get_context("fork")
    results, child = forks.Queue(), forks.Process(target=fit)
    child.start()
    try:
        return results.get(timeout=100)
    finally:
        child.kill()
        child.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_hang(rows):
    objective = fo.Trainer().fit(rows).solution.objective
    fo.Trainer().fit(rows, options=PipelineOptions([]))
    assert fit_in_a_child(rows, None) == objective
    assert "forked" in fit_in_a_child(rows, PipelineOptions([]))


def host():
    from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
    from apache_beam.runners.worker.statesampler import StateSampler

    return [
        dict(vars(StateSampler)),
        worker_handlers.STATE_CACHE_SIZE_MB,
        list(logging.getLogger(fn_runner.__name__).filters),
        list(sys.meta_path),
        threading.excepthook,
        np.geterr(),
        [pool["num_threads"] for pool in threadpool_info()],
    ]


def test_fits_leave_their_host_as_they_found_it(rows):
    chunks = chunks_of_arrays(X[:30], Y[:30]) + chunks_of_arrays(X[30:], Y[30:])
    options = PipelineOptions([], parallelism=2)
    with threadpool_limits(2):
        before, given = host(), options.get_all_options()
        fo.Trainer().fit(rows, options=options)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: fo.Trainer().fit_chunks(chunks, fo.DataOptions()), range(12)))
        assert (host(), options.get_all_options()) == (before, given)

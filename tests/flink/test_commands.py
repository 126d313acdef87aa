"""Whole commands on an embedded Flink."""

import os
import shutil
import signal

import numpy as np
import psutil
import pytest

from flinkml_opt import Model
from flinkml_opt.cli.main import run as run_in_process
from flinkml_opt.dataflow.engines.flink.server import Launch, job_server
from scripts.flink_cluster import free_port
from tests.flink.support import require_java
from tests.support import run_json

pytestmark = pytest.mark.flink
FLINK = ["--runner=FlinkRunner", "--parallelism=2"]


def test_a9a_converges_as_on_the_direct_runner(a9a, tmp_path):
    require_java()
    flags = ["--input", a9a, "--loss=logistic", "--penalty=l2", "--regularization_constant=1e-4"]
    flags += ["--learning_rate=0.5", "--learning_rate_method=constant", "--iterations=200"]
    flags += ["--convergence_threshold=1e-3"]
    summary = run_json("sgd", *flags, *FLINK, "--output", tmp_path / "flink.json")
    assert (summary["status"], summary["iterations"]) == ("converged", 67)
    assert summary["engine"] == "embedded Flink 2.1"
    assert summary["objective"] == pytest.approx(0.3523246699375, abs=1e-12)
    run_json("sgd", *flags, "--output", tmp_path / "direct.json")
    flink, direct = Model.load(tmp_path / "flink.json"), Model.load(tmp_path / "direct.json")
    np.testing.assert_allclose(
        [*flink.weights, flink.intercept], [*direct.weights, direct.intercept], rtol=0, atol=1e-9
    )


def test_flink_1_20_trains_without_a_word(sgd, expected):
    run = sgd(*FLINK, "--flink_version=1.20", "--quiet").start()
    assert run.summary()["engine"] == "embedded Flink 1.20"
    run.assert_model_is(expected)
    assert not [line for line in run.stderr.splitlines() if "iteration limit" not in line]
    assert not list(run.tmp.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_a_run_that_is_ended_leaves_no_process_and_no_file(sgd, ending):
    run = sgd(*FLINK, gated=True).start()
    run.waiting_workers()
    children = run.children()
    assert "java" in [child.name() for child in children]
    assert list(run.tmp.iterdir())
    os.killpg(run.process.pid, ending)  # as a terminal does
    assert run.finish(30) != 0
    run.assert_nothing_is_left_of(children)
    assert not run.model.exists()


def test_two_first_runs_share_one_build_which_then_needs_no_maven(
    sgd, expected, tmp_path, capsys, monkeypatch
):
    cache = tmp_path / "cache"
    runs = [sgd(*FLINK, environment={"FLINKML_OPT_CACHE": str(cache)}).start() for _ in range(2)]
    for run in runs:
        run.summary()
        run.assert_model_is(expected)
        assert not list(run.tmp.iterdir())
    assert sum("Building the job server" in run.stderr for run in runs) == 1

    programs, lib = tmp_path / "bin", tmp_path / "lib"
    programs.mkdir()
    for name in ("java", "rm", "sleep"):
        (programs / name).symlink_to(shutil.which(name))
    lib.mkdir()
    (lib / "flinkml-opt-beam-flink-2.1-older.jar").touch()
    (lib / "flink-dist.jar").touch()
    monkeypatch.setenv("PATH", str(programs))
    assert run_in_process(["job-server", f"--jar_cache_dir={cache}", f"--flink_lib={lib}"]) == 0
    (built,) = cache.glob("flink-2.1-*")
    assert capsys.readouterr().out == f"{built / 'job-server.jar'}\n"
    assert sorted(jar.name for jar in lib.iterdir()) == [
        "flink-dist.jar",
        f"flinkml-opt-beam-{built.name}.jar",
    ]

    # As in an image: the files have lost their fractions of a second, and the cache is read-only.
    os.utime(built / "job-server.jar", (int((built / "job-server.jar").stat().st_mtime),) * 2)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and os.path.exists(path))
    with job_server(Launch("2.1", cache, master=f"http://127.0.0.1:{free_port()}")) as server:
        server.endpoint()
        (jvm,) = [child for child in psutil.Process().children() if child.name() == "java"]
        assert any(area.path.startswith(f"{built}/classes-") for area in jvm.memory_maps())
    shutil.rmtree(cache)  # 230 MB, which pytest would keep for three sessions

"""Whole commands with their input, output and work directory on each file system."""

import gzip
import subprocess

import pytest

from flinkml_opt import GradientDescent, LearningRateMethod, LogisticLoss, storage
from scripts.stores import SECRET
from tests.reference import points, write_libsvm
from tests.stores.support import X, Y, check_a_night, names, put
from tests.support import ROOT, command_line, run_json, wait_until

pytestmark = pytest.mark.server


def test_train_evaluate_and_predict(store, folder):
    check_a_night(folder, store.flags)


def test_a_killed_run_resumes_and_leaks_no_secret(store, folder, tmp_path):
    rows = put(f"{folder}/rows.svm.gz", gzip.compress(write_libsvm(tmp_path / "rows", X, Y).read_bytes()))
    flags = ["--input", rows, "--output", f"{folder}/model", "--work_dir", f"{folder}/work", *store.flags]
    flags += ["--loss=tests.extensions:Held", f"--loss_param=folder={tmp_path}", "--resume"]
    flags += ["--learning_rate_method=constant", "--iterations=40", "--runner=local"]
    (tmp_path / "hold").touch()
    with subprocess.Popen(command_line("sgd", *flags), cwd=ROOT, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_until(lambda: run.poll() is not None or (tmp_path / "held").exists(), 120)
        finally:
            run.kill()
        said = run.stderr.read()
    assert run.returncode == -9 and SECRET not in said, said
    stored = b"".join(storage.read_bytes(file.path) for file in storage.list_files(folder))
    assert SECRET.encode() not in stored and b"AccountKey" not in stored
    (tmp_path / "hold").unlink()
    summary = run_json("sgd", *flags)
    sgd = GradientDescent(loss_function=LogisticLoss(), learning_rate_method=LearningRateMethod.Constant)
    assert summary["resumed_from"]["pass"] > 0
    assert summary["objective"] == pytest.approx(sgd.set_iterations(40).solve(points(X, Y)).objective)
    assert names(folder) == ["model", "rows.svm.gz"]

"""A standalone cluster whose workers share no disk: each TaskManager has a pool and a TMPDIR of its own."""

import os

import numpy as np
import pytest
import yaml
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

from flinkml_opt import Model, storage
from scripts.flink_cluster import LocalCluster
from tests.flink.support import require_java
from tests.stores.support import X, Y, check_a_night, environment_of, names, put
from tests.support import ROOT, run_json

pytestmark = [pytest.mark.cluster, pytest.mark.server]


@pytest.fixture(scope="module")
def cluster(servers, tmp_path_factory):
    """Its pools have S3's credentials and GCS's address in their environment. Others come by flags."""
    require_java()
    cluster = LocalCluster(tmp_path_factory.mktemp("cluster"), own_pools=True)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**environment_of(servers("s3")), **servers("gcs").environment}.items():
            patch.setenv(name, value)
        cluster.start()
    yield cluster
    cluster.stop()


def test_train_evaluate_and_predict_with_credentials_in_the_environment_alone(cluster, servers, reach):
    s3 = servers("s3")
    check_a_night(reach(s3), cluster.flags(), env=os.environ | environment_of(s3))


def test_the_cron_jobs_own_arguments(cluster, servers, reach, tmp_path):
    s3 = servers("s3")
    job = yaml.safe_load((ROOT / "docker/cronjob.yaml").read_text())["spec"]["jobTemplate"]["spec"]
    folder, (driver,) = reach(s3), job["template"]["spec"]["containers"]
    dump_svmlight_file(X, Y, str(tmp_path / "rows"), zero_based=False)
    put(f"{folder}/clicks/part-0", (tmp_path / "rows").read_bytes())
    words = [word.replace("s3://example-bucket", folder) for word in driver["args"]]
    assert run_json(*words, *cluster.flags(), env=os.environ | environment_of(s3))["status"] == "converged"
    assert names(folder) == ["clicks/part-0", "models/clicks.json"]


@pytest.mark.parametrize("store", ["gcs", "azure", "hdfs"], indirect=True)
def test_a_wide_fit(cluster, store, folder, tmp_path):
    rows = sparse.random_array((400, 200_000), density=1e-4, format="csr", rng=0)
    labels = np.arange(400) % 2
    for half in (0, 1):
        part = slice(200 * half, 200 * half + 200)
        with storage.atomic_write(f"{folder}/in/{half}.svm") as stream:
            dump_svmlight_file(rows[part], labels[part], stream, zero_based=False)
    flags = ["--input", f"{folder}/in", "--work_dir", f"{folder}/work", "--output", f"{folder}/model"]
    run_json("train", *flags, "--standardize=off", *store.flags, *cluster.flags())
    weights, expected = Model.load(f"{folder}/model").weights, LogisticRegression(tol=1e-10).fit(rows, labels)
    np.testing.assert_allclose(weights, expected.coef_[0, : len(weights)], atol=2e-3)
    assert names(folder) == ["in/0.svm", "in/1.svm", "model"]
    assert not list(cluster.folder.glob("tmp/pool-*/flinkml-opt-*"))

"""Input, output and the work directory on a real S3 server: SeaweedFS, on loopback."""

import contextlib
import gzip
import json
import re
import shutil
import socket
import subprocess

import boto3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from botocore.config import Config

from flinkml_opt import GradientDescent, LearningRateMethod, LogisticLoss, Trainer, storage
from flinkml_opt.dataflow.jobs import Job
from flinkml_opt.dataflow.parcels import Post
from tests.flink.support import require_java
from tests.reference import points, problem, write_libsvm
from tests.support import ROOT, command_line, require, run_command, run_json, wait_until

pytestmark = pytest.mark.server

KEY, SECRET = "test-key", "test-secret-that-must-not-leak"
X, Y = problem(rows=200)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    require(shutil.which("weed"), "SeaweedFS (weed) is not on PATH")
    folder = tmp_path_factory.mktemp("seaweed")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with contextlib.ExitStack() as stack:
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in names]
    command = [
        *["weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-ip=127.0.0.1"],
        *["-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=16", "-volume.max=64", "-volume.minFreeSpace=0"],
        *["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"],
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with (
        pytest.MonkeyPatch.context() as patch,
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            endpoint = f"http://127.0.0.1:{ports[0]}"
            client = boto3.client(
                "s3",
                "us-east-1",
                endpoint_url=endpoint,
                aws_access_key_id=KEY,
                aws_secret_access_key=SECRET,
                config=Config(retries={"total_max_attempts": 1}),
            )

            def ready():
                assert server.poll() is None, (folder / "log").read_text()[-2000:]
                with contextlib.suppress(Exception):
                    client.create_bucket(Bucket="bucket")
                with contextlib.suppress(Exception):
                    return client.put_object(Bucket="bucket", Key="ready", Body=b"yes")

            wait_until(ready, 120)
            yield Bucket(client, endpoint)
        finally:
            server.kill()


class Bucket:
    def __init__(self, client, endpoint):
        self.client = client
        self.flags = [
            *["--s3_endpoint_url", endpoint, "--s3_region_name", "us-east-1"],
            *["--s3_access_key_id", KEY, "--s3_secret_access_key", SECRET],
        ]

    def put(self, key, body):
        self.client.put_object(Bucket="bucket", Key=key, Body=body)

    def get(self, key):
        return self.client.get_object(Bucket="bucket", Key=key)["Body"].read()

    def keys(self, prefix):
        return [
            x["Key"] for x in self.client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
        ]


@pytest.mark.parametrize("runner", ["DirectRunner", pytest.param("FlinkRunner", marks=pytest.mark.flink)])
def test_train_and_predict_with_everything_on_s3(s3, tmp_path, runner):
    if runner == "FlinkRunner":
        require_java()
    for day, rows in enumerate((slice(0, 120), slice(120, None))):
        pq.write_table(
            pa.table({"label": Y[rows], **{f"x{j}": X[rows, j] for j in range(4)}}), tmp_path / "part"
        )
        s3.put(f"table/dt={day}/part-0.parquet", (tmp_path / "part").read_bytes())
    s3.put("table/_SUCCESS", b"not data")
    s3.put("table-of-another/part-0.parquet", b"not data")
    shared = [*s3.flags, "--runner", runner, "--work_dir", f"s3://bucket/{runner}/work"]
    model = f"s3://bucket/{runner}/model.json"
    summary = run_json(
        "train", "--input", "s3://bucket/table", "--standardize", "off", "--output", model, *shared
    )
    assert summary["objective"] == pytest.approx(Trainer().solve(points(X, Y)).objective, rel=1e-6)
    scores = f"s3://bucket/{runner}/scores.csv"
    run_json("predict", "--input", "s3://bucket/table/dt=*", "--model", model, "--output", scores, *shared)
    assert len(s3.get(f"{runner}/scores.csv").splitlines()) == 201
    assert s3.keys(runner) == [f"{runner}/model.json", f"{runner}/scores.csv"]


def test_a_killed_run_resumes_from_s3_and_leaks_no_secret(s3, tmp_path):
    s3.put("rows.svm.gz", gzip.compress(write_libsvm(tmp_path / "rows", X, Y).read_bytes()))
    flags = [
        *[
            "--loss",
            "tests.extensions:Slow",
            "--resume",
            "--learning_rate_method",
            "constant",
            "--iterations",
            "60",
        ],
        *[
            "--input",
            "s3://bucket/rows.svm.gz",
            "--output",
            "s3://bucket/night/model",
            "--work_dir",
            "s3://bucket/night/work",
        ],
        *s3.flags,
    ]
    with subprocess.Popen(command_line("sgd", *flags), cwd=ROOT, stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_until(lambda: any(re.search("/pass-[1-9]", key) for key in s3.keys("night/")))
        finally:
            run.kill()
        assert SECRET not in run.stderr.read()
    assert not any(SECRET.encode() in s3.get(key) for key in s3.keys("night/"))
    summary = run_json("sgd", *flags)
    sgd = GradientDescent(loss_function=LogisticLoss(), learning_rate_method=LearningRateMethod.Constant)
    assert summary["resumed_from"]["pass"] > 0
    np.testing.assert_allclose(summary["objective"], sgd.set_iterations(60).solve(points(X, Y)).objective)
    assert s3.keys("night/") == ["night/model"] and SECRET.encode() not in s3.get("night/model")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--input", "s3://bucket/nothing*"], "no file matches"),
        (["--input", "s3://bucket/ready", "--s3_secret_access_key", "wrong"], "SignatureDoesNotMatch"),
    ],
)
def test_errors_name_the_cause(s3, flags, message):
    done = run_command("train", *s3.flags, *flags)
    assert done.returncode == 2 and message in done.stderr and SECRET not in done.stderr


def test_slices_are_read_by_range_from_one_object(s3, monkeypatch):
    monkeypatch.setattr(FileSystems, "_pipeline_options", PipelineOptions(s3.flags))
    post = Post(Job("job", "s3://bucket/slicing", in_process=False, lasting=False))
    slices = np.random.default_rng(0).normal(size=(3, 100_000))
    parcels = post.send_slices(list(slices))
    for number in (2, 0, 1):
        np.testing.assert_array_equal(post.take(parcels[number]), slices[number])
    (file,) = post.slice_files(of_all_jobs=False)
    post.discard(file)
    assert not post.slice_files(of_all_jobs=True)


def test_an_empty_file_replaces_an_object(s3, monkeypatch):
    monkeypatch.setattr(FileSystems, "_pipeline_options", PipelineOptions(s3.flags))
    s3.put("empty/file", b"old")
    with storage.atomic_write("s3://bucket/empty/file"):
        pass
    assert s3.keys("empty/") == ["empty/file"] and s3.get("empty/file") == b""

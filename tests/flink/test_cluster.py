"""Whole commands on a standalone cluster, while it works and while parts of it fail."""

import contextlib
import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import apache_beam as beam
import psutil
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import flinkml_opt
from flinkml_opt.dataflow.engines.flink import processes
from flinkml_opt.dataflow.engines.flink.engine import open_flink
from flinkml_opt.dataflow.engines.flink.workers import worker_pool
from flinkml_opt.errors import EngineError, JobError
from scripts.flink_cluster import BEAMS_POOL, LocalCluster, free_port
from tests.flink.gateway import HOST, TOKEN, gateway
from tests.flink.support import get, is_alive, kept_log, last_job, require_java, wait_until
from tests.support import run_command

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    require_java()
    with LocalCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """Flink 2.1 with two idle TaskManagers, which share one worker pool."""
    wait_until(lambda: get(running_cluster, "/overview")["slots-available"] == 2)
    return running_cluster


def pool_processes(cluster):
    return [
        child for child in psutil.Process(cluster.pid("pool-0")).children(recursive=True) if is_alive(child)
    ]


@contextlib.contextmanager
def beams_pool(folder, python_path=None):
    """Yield the flag for one of Beam's own pools, whose workers see only `python_path` if that is given."""
    python = folder / "python"
    start = f"PYTHONPATH={python_path} exec {sys.executable} -S" if python_path else f"exec {sys.executable}"
    python.write_text(f'#!/bin/sh\n{start} "$@"\n')
    python.chmod(0o755)
    port, log = free_port(), folder / "pool.log"
    command = processes.leashed([sys.executable, "-m", BEAMS_POOL, f"--service_port={port}"])
    with processes.start(command, folder, log, {"PATH": f"{folder}:{os.environ['PATH']}"}):
        wait_until(lambda: f":{port}" in log.read_text())
        yield f"--environment_config=localhost:{port}"


@pytest.fixture
def other_packages(tmp_path):
    """A folder with every installed package but ours."""
    folder = tmp_path / "packages"
    folder.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "flinkml" not in package.name:
            (folder / package.name).symlink_to(package)
    return folder


def test_workers_in_the_driver(cluster, sgd, expected):
    run = sgd(*cluster.flags("LOOPBACK")).start()
    summary = run.summary()
    run.assert_model_is(expected)
    assert summary["engine"] == f"Flink 2.1 at http://{cluster.master}"
    assert summary["parallelism"] == 2
    assert summary["jobs"] <= 2
    assert last_job(cluster)["state"] == "FINISHED"
    assert "uploads" not in run.stderr


def test_both_task_managers_compute_and_leave_nothing(cluster, sgd, expected):
    run = sgd(*cluster.flags(), gated=True).start()
    workers = [psutil.Process(pid) for pid in run.waiting_workers(2)]
    assert set(workers) <= set(pool_processes(cluster))
    children = run.children()
    run.open_gate()
    assert run.summary()["jobs"] <= 2
    run.assert_model_is(expected)
    run.assert_nothing_is_left_of([*children, *workers])
    assert not list(run.work.iterdir())


def test_a_worker_dies(cluster, sgd, expected):
    run = sgd(*cluster.flags(), gated=True).start()
    os.kill(run.waiting_workers(2)[0], signal.SIGKILL)
    run.open_gate()
    run.summary()
    run.assert_model_is(expected)
    assert run.stderr.count("will run again") == 1


def test_a_task_manager_dies(cluster, sgd, expected):
    run = sgd(*cluster.flags(), gated=True).start()
    workers = [psutil.Process(pid) for pid in run.waiting_workers(2)]
    cluster.kill("taskmanager-1")
    try:
        run.open_gate()
        run.summary()
    finally:
        cluster.restart_task_manager(1)
    run.assert_model_is(expected)
    assert "Going on with 1 of 2" in run.stderr
    run.assert_nothing_is_left_of(workers)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_an_ended_driver_leaves_no_job_running_and_resumes(cluster, sgd, expected, ending):
    run = sgd(*cluster.flags(), "--stages_per_job=4", gated=True).start()
    workers = [psutil.Process(pid) for pid in run.waiting_workers(2)]
    children = run.children()
    assert last_job(cluster)["state"] == "RUNNING"
    run.process.send_signal(ending)
    assert run.finish(30) != 0
    wait_until(lambda: last_job(cluster)["state"] == "CANCELED", 30)
    run.assert_nothing_is_left_of([*children, *workers])
    run.open_gate()
    assert run.start("--resume").summary()["resumed_from"]["pass"] == 4
    run.assert_model_is(expected)


def test_a_pool_that_serves_two_task_managers_stops_the_right_worker(cluster, tmp_path):
    signed_in = tmp_path / "workers"
    signed_in.mkdir()

    def outlast_the_other(_):
        # Under equal ids, Beam's pool remembers only the later worker, and stops it for the earlier one.
        (signed_in / str(os.getpid())).touch()
        wait_until(lambda: len(os.listdir(signed_in)) == 2)
        earlier = min(map(int, os.listdir(signed_in)))
        if os.getpid() != earlier:
            wait_until(lambda: not psutil.pid_exists(earlier), 60)
            (tmp_path / "survived").touch()

    with beams_pool(tmp_path) as pool, open_flink(PipelineOptions([*cluster.flags(), pool])) as engine:
        engine.run(lambda pipeline: pipeline | beam.Create(range(2)) | beam.Map(outlast_the_other))
    assert (tmp_path / "survived").exists()


def test_credentials_reach_the_workers_and_no_log(cluster, tmp_path):
    pytest.importorskip("boto3")
    signatures = []

    class Store(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            signatures.append((self.headers["Authorization"], self.headers["X-Amz-Security-Token"]))
            self.send_error(403)

    def read(url):
        beam.io.filesystems.FileSystems.checksum(url)

    secrets = {
        "s3_access_key_id": "KEY0451",
        "aws_access_key_id": "OTHER0451",
        "impersonate_service_account": "account0451",
        "s3_secret_access_key": "hidden0451",
        "s3_session_token": "token0451",
    }
    with http.server.HTTPServer(("127.0.0.1", 0), Store) as store:
        threading.Thread(target=store.serve_forever, daemon=True).start()
        flags = [f"--{name}={value}" for name, value in secrets.items()]
        flags += [f"--s3_endpoint_url=http://127.0.0.1:{store.server_port}", "--s3_region_name=us-east-1"]
        flags += [
            "--job_server_jvm_properties=-Dorg.slf4j.simpleLogger.defaultLogLevel=debug",
            "--job_name=shown0451",
        ]
        try:
            with (
                open_flink(PipelineOptions([*cluster.flags(), *flags])) as engine,
                pytest.raises(Exception) as failure,
            ):
                engine.run(lambda pipeline: pipeline | beam.Create(["s3://bucket/file"]) | beam.Map(read))
        finally:
            store.shutdown()
    assert "Credential=KEY0451/" in signatures[0][0]
    assert signatures[0][1] == "token0451"
    pages = [
        json.dumps(get(cluster, f"/jobs/{last_job(cluster)['jid']}{page}"))
        for page in ("", "/config", "/exceptions")
    ]
    logs = [log.read_text() for log in cluster.folder.glob("*.log")]
    everything = "".join([str(failure.value), kept_log(failure.value), *pages, *logs])
    assert "shown0451" in pages[1]  # where Flink shows a job's options
    assert not [secret for secret in secrets.values() if secret in everything]


def test_an_unreachable_master(sgd):
    with socket.socket() as closed:  # bound, so that nothing else can be there
        closed.bind(("127.0.0.1", 0))
        master = f"127.0.0.1:{closed.getsockname()[1]}"
        message = sgd("--runner=FlinkRunner", f"--flink_master={master}").start().failure()
    assert f"cannot reach the Flink master at http://{master}" in message


def test_too_few_slots(cluster, sgd):
    assert (
        "too few slots: 2, and the job needs 3" in sgd(*cluster.flags(), "--parallelism=3").start().failure()
    )


def test_another_flink_version(cluster, sgd):
    run = sgd(*cluster.flags(), "--flink_version=1.20").start()
    assert run.finish() == 2
    assert "runs Flink 2.1" in run.stderr


def test_no_work_dir(cluster, a9a, tmp_path):
    done = run_command(
        "sgd", *cluster.flags(), "--input", a9a, "--loss=logistic", "--output", tmp_path / "model.json"
    )
    assert done.returncode == 2
    assert "--work_dir" in done.stderr


def test_slots_that_another_job_holds(cluster, sgd):
    holder = sgd(*cluster.flags(), gated=True).start()
    holder.waiting_workers(2)
    message = sgd(*cluster.flags(), "--job_server_timeout=3").start().failure()
    assert "too few free slots for 3 s" in message
    wait_until(lambda: last_job(cluster)["state"] == "CANCELED", 30)
    holder.open_gate()
    holder.summary()


def test_no_pool(cluster, sgd):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        message = sgd(*cluster.flags(), f"--environment_config={address}").start().failure()
    assert f"no worker pool at {address}" in message
    assert "will run again" not in message


def test_a_pool_whose_workers_never_come(cluster, sgd):
    with worker_pool(lambda endpoint, worker_id: None) as address:
        run = sgd(*cluster.flags(), f"--environment_config={address}", "--job_server_timeout=3").start()
        assert "no Python worker connected" in run.failure()
    wait_until(lambda: last_job(cluster)["state"] == "CANCELED", 60)


def test_workers_without_the_package(cluster, sgd, tmp_path, other_packages):
    with beams_pool(tmp_path, other_packages) as pool:
        message = sgd(*cluster.flags(), pool).start().failure()
    assert "a worker cannot import flinkml_opt" in message
    assert "will run again" not in message


def test_workers_with_another_version(cluster, monkeypatch):
    monkeypatch.setattr("flinkml_opt.dataflow.engines.flink.workers.__version__", "0.0.7")
    expected = f"a worker has flinkml-opt {flinkml_opt.__version__} .* the driver has flinkml-opt 0.0.7"
    with (
        open_flink(PipelineOptions(cluster.flags())) as engine,
        pytest.raises(EngineError, match=expected) as failure,
    ):
        engine.run(lambda pipeline: pipeline | beam.Create([1]))
    assert not isinstance(failure.value, JobError)


@pytest.mark.parametrize("authority_in", ["SSL_CERT_FILE", "a truststore"])
def test_a_master_behind_a_gateway(cluster, tmp_path, monkeypatch, authority_in):
    """It has TLS from a private authority, a path, a password, and an underscore in its name."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest: resolve({HOST: "127.0.0.1"}.get(host, host), *rest)
    )
    (tmp_path / "hosts").write_text(f"127.0.0.1 {HOST} localhost {socket.gethostname()}\n")
    flags = [*cluster.flags(), f"--job_server_jvm_properties=-Djdk.net.hosts.file={tmp_path}/hosts"]

    def run():
        with open_flink(PipelineOptions(flags)) as engine:
            engine.run(lambda pipeline: pipeline | beam.Create([1]))

    with gateway(tmp_path, cluster.port) as (url, certificate, passed):
        flags.append(f"--flink_master={url}")
        with pytest.raises(EngineError, match="SSL_CERT_FILE"):
            run()
        if authority_in == "SSL_CERT_FILE":
            monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        else:
            store = ["-keystore", tmp_path / "trusted", "-storepass", "012345"]
            subprocess.run(["keytool", "-importcert", "-noprompt", "-file", certificate, *store], check=True)
            settings = f"truststore: {tmp_path}/trusted\n  truststore-password: '012345'"
            (tmp_path / "config.yaml").write_text(f"security.ssl.rest:\n  {settings}\n")
            flags.append(f"--flink_conf_dir={tmp_path}")
        with pytest.raises(EngineError, match=r"Unauthorized.*FLINK_REST_CLIENT_HEADERS"):
            run()
        monkeypatch.setenv("FLINK_REST_CLIENT_HEADERS", f"X-Team:ours\nAuthorization: {TOKEN}")
        run()
    assert ("POST", "/v1/jobs") in passed
    assert last_job(cluster)["state"] == "FINISHED"

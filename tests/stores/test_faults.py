"""Stores that fail: each fault is a StorageError, which a run can resume from, and none is silent."""

import contextlib
import errno
import http.server
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.object_store import relay
from flinkml_opt import storage
from flinkml_opt.errors import StorageError, UsageError
from scripts import stores
from tests.reference import write_libsvm
from tests.stores.support import X, Y, put
from tests.support import run_command, run_json, wait_until

CLIENTS = [stores.s3_at, stores.gcs_at, stores.azure_at, stores.hdfs_at]
PAGE = "<ListBucketResult><IsTruncated>{}</IsTruncated>{}</ListBucketResult>"
OBJECT = (
    "<Contents><Key>in/{}</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
)
TOKEN = "<NextContinuationToken>{}</NextContinuationToken>"


@contextlib.contextmanager
def answering(*answers):
    """Yield the port of a server that gives each (status, body) in turn."""
    left = list(answers)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = left.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
    assert not left


def test_an_empty_page_does_not_end_a_listing_and_a_busy_store_is_asked_again(reach):
    first = 200, PAGE.format("true", OBJECT.format("a") + TOKEN.format(1))
    empty, last = (200, PAGE.format("true", TOKEN.format(2))), (200, PAGE.format("false", OBJECT.format("b")))
    with answering((503, ""), first, empty, last, first, (200, PAGE.format("true", ""))) as port:
        reach(stores.s3_at(port))
        listed = storage.list_inputs(["s3://bucket/in"])
        assert [file.path for file in listed] == ["s3://bucket/in/a", "s3://bucket/in/b"]
        with pytest.raises(StorageError, match="cut its listing short"):
            storage.list_inputs(["s3://bucket/in"])


@pytest.mark.server
@pytest.mark.parametrize("client", CLIENTS)
def test_a_refusal_is_no_bad_input(reach, client):
    with answering((403, ""), (403, "")) as port:
        folder = reach(client(port))
        for read in (storage.open_read, lambda path: storage.list_inputs([path])):
            with pytest.raises(StorageError, match=f"cannot read {folder}"):
                read(folder)


@pytest.mark.server
@pytest.mark.parametrize("listens", [False, True], ids=["refusing", "silent"])
def test_a_store_that_is_down_is_reported_within_half_a_minute(monkeypatch, caplog, listens):
    def fail(store):
        with storage.using(storage.Settings(store.options)), pytest.raises(StorageError, match=store.root):
            storage.check_writable(f"{store.root}/model")

    with socket.socket() as down, ThreadPoolExecutor(len(CLIENTS)) as threads:
        down.bind(("127.0.0.1", 0))
        if listens:
            down.listen()
        unreachable = [client(down.getsockname()[1]) for client in CLIENTS]
        for store in unreachable:
            for name, value in store.environment.items():
                monkeypatch.setenv(name, value)
        list(threads.map(fail, unreachable))
        ended = time.time()
    warnings = [record for record in caplog.records if "is failing" in record.message]
    assert len(warnings) == len(CLIENTS)
    # The first try ends after at most 12 s, with the warning.
    assert ended - max(record.created for record in warnings) < (18 if listens else 28)


@pytest.mark.server
def test_exit_codes_of_a_misspelt_path_and_of_a_wrong_key(servers, reach):
    s3 = servers("s3")
    rows = put(f"{reach(s3)}/rows.svm", b"1 1:1\n-1 1:-1\n")
    for flags, status, message in [
        (["--input", f"{rows}x"], 2, "no file matches"),
        (["--input", rows, "--output", "s3://b/model"], 2, "cannot write s3://b/model"),
        (["--input", "s4://bucket/rows"], 2, "no file system for s4://"),
        (["--input", "hdfs://rows"], 2, "--hdfs_host"),
        (["--input", rows, "--s3_secret_access_key=wrong"], 1, "the credentials are wrong"),
    ]:
        done = run_command("train", *s3.flags, *flags)
        assert (done.returncode, message in done.stderr, stores.SECRET in done.stderr) == (
            status,
            True,
            False,
        ), done


@pytest.mark.parametrize("store", ["s3", "azure", "hdfs"], indirect=True)  # GCS's emulator tells no versions
@pytest.mark.server
def test_a_file_that_is_replaced_is_not_read_as_a_mixture(folder):
    path = put(f"{folder}/file", b"a" * (1 << 20))
    with storage.open_read(path) as stream:
        assert stream.read(3) == b"aaa"
        put(path, b"b" * (1 << 20))
        with pytest.raises(StorageError, match="it changed"):
            stream.read()
    with pytest.raises(StorageError, match="it changed"), storage.open_read(path, 1000) as stream:
        stream.read()


@pytest.mark.server
def test_a_run_that_the_store_locks_out_exits_with_1_and_resumes(servers, reach, tmp_path):
    s3 = servers("s3")
    folder = reach(s3)
    flags = ["--input", write_libsvm(tmp_path / "rows", X, Y), "--output", f"{folder}/model", "--resume"]
    flags += [
        "--work_dir",
        f"{folder}/work",
        "--loss=tests.extensions:Held",
        f"--loss_param=folder={tmp_path}",
    ]
    flags += ["--learning_rate_method=constant", "--iterations=40", "--runner=local"]
    (tmp_path / "hold").touch()
    with relay(s3.port, delay=0) as gate, ThreadPoolExecutor() as threads:
        run = threads.submit(run_command, "sgd", *flags, *stores.s3_at(gate.port).flags)
        wait_until(lambda: run.done() or (tmp_path / "held").exists(), 120)
        gate.forbidding = True
        (tmp_path / "hold").unlink()
        assert run.result().returncode == 1 and "403" in run.result().stderr, run.result()
    assert run_json("sgd", *flags, *s3.flags)["resumed_from"]["pass"] > 0


def test_a_failing_disk_does_not_pass_for_a_missing_input(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch:
        for name in ("stat", "scandir"):
            patch.setattr(os, name, fail)
        for look in (storage.exists, storage.list_files, lambda path: storage.list_inputs([path])):
            with pytest.raises(StorageError, match="Input/output error"):
                look(str(tmp_path))


def test_a_full_disk_is_a_fault_and_a_wrong_path_is_a_mistake(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="cannot write"):
        storage.check_writable(f"{put(str(tmp_path / 'file'))}/model")

    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "open", no_room)
    with pytest.raises(StorageError, match="No space left"):
        storage.check_writable(str(tmp_path / "model"))

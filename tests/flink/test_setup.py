"""What is refused before any Flink starts. None of this needs Java."""

import http.server
import subprocess
import sys
import threading

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt.dataflow.engines.flink.engine import most_stages, open_flink
from flinkml_opt.dataflow.engines.flink.master import master_url
from flinkml_opt.errors import EngineError, UsageError


def start(*flags):
    with open_flink(PipelineOptions(list(flags))):
        pass


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Empty PATH and the cache, and return a function that puts a shell script on PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("FLINKML_OPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JAVA_HOME", raising=False)

    def add(name, body=""):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return add


def test_missing_java_and_maven_say_what_to_install(programs):
    with pytest.raises(EngineError, match=r"needs Java.*apt install default-jdk-headless"):
        start()
    programs("java")
    with pytest.raises(EngineError, match=r"needs Maven.*apt install maven.*flinkml-opt job-server"):
        start()


def test_a_failed_build_gives_mavens_cause_and_caches_nothing(programs, tmp_path):
    programs("java")
    programs("mvn", "echo '[INFO] Scanning'; echo '[ERROR] Could not resolve dependencies'; exit 1")
    with pytest.raises(EngineError, match=r"Could not resolve dependencies\nThe full log is in"):
        start()
    assert sorted(path.name for path in (tmp_path / "cache").iterdir()) == ["build.lock", "logs"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--flink_version=1.19", "no job server for Flink 1.19, only for 1.20, 2.0, 2.1, 2.2"),
        ("--flink_master=https://me:secret@localhost", "no user or password.*FLINK_REST_CLIENT_HEADERS"),
        ("--flink_job_server_jar=missing.jar", "missing.jar must be a jar"),
        ("--flink_submit_uber_jar", "no effect"),
        ("--runner=PortableRunner", "needs a --job_endpoint"),
        ("--parallelism=0", "at least 1"),
        ("--flink_master=localhost:port", "HOST:PORT"),
        ("--environment_type=EXTERNL", "EXTERNAL"),
        ("--environment_config=localhost:50000", "no effect"),
    ],
)
def test_wrong_flags_are_refused(programs, flag, message):
    programs("java")
    with pytest.raises(UsageError, match=message):
        start(flag)


def test_a_master_may_be_spelled_as_beam_allows():
    assert master_url("jobmanager") == master_url("http://jobmanager:8081/") == "http://jobmanager:8081"
    assert master_url("https://[::1]:443") == "https://[::1]:443"
    assert master_url("https://job_manager/team/flink/") == "https://job_manager:443/team/flink"


def test_a_server_that_is_no_flink_is_named_as_such():
    class Other(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"[]")

    with http.server.HTTPServer(("127.0.0.1", 0), Other) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(EngineError, match="not as a Flink JobManager"):
            start(f"--flink_master=127.0.0.1:{server.server_port}")


def test_a_server_that_may_plan_with_data_sets_gets_short_jobs():
    own = ["--flink_job_server_jar=some.jar"]
    assert (
        most_stages(PipelineOptions(own)) == most_stages(PipelineOptions([*own, "--flink_version=1.20"])) == 8
    )
    assert most_stages(PipelineOptions([*own, "--flink_version=2.1"])) == most_stages(PipelineOptions([])) > 8


def test_the_head_start_needs_no_beam():
    code = "import sys, flinkml_opt.dataflow.engines.flink.server; sys.exit('apache_beam' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0

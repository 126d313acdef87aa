"""Helpers for the tests that run Flink."""

import contextlib
import json
import re
import shutil
import time
import urllib.request
from pathlib import Path

import psutil

from tests.support import require


def require_java():
    require(shutil.which("java") and shutil.which("mvn"), "Flink needs Java and Maven")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.05)
    return result


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kept_log(message):
    """The text of the log that an error message points to."""
    return Path(re.search(r"The full log is in (\S+)", str(message))[1]).read_text()


def get(cluster, path):
    with urllib.request.urlopen(f"http://{cluster.master}{path}", timeout=30) as reply:
        return json.load(reply)


def last_job(cluster):
    return max(get(cluster, "/jobs/overview")["jobs"], key=lambda job: job["start-time"])

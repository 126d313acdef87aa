"""Helpers for any test."""

import json
import os
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"


def require(present, reason):
    """Skip a test whose prerequisite is absent, except under CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def command_line(name, *flags):
    return [sys.executable, "-m", f"pipelines.{name}", *map(str, flags)]


def run_command(name, *flags, timeout=240, **options):
    """Run a command in a process of its own, as a user would."""
    options.setdefault("cwd", ROOT)
    return subprocess.run(
        command_line(name, *flags), capture_output=True, text=True, timeout=timeout, **options
    )


def run_json(name, *flags, **options):
    done = run_command(name, *flags, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)


def require_prism():
    """Beam's own cache holds it, so that no test downloads anything."""
    cached = Path.home().glob(f".apache_beam/cache/prism/bin/*-v{metadata.version('apache-beam')}-*.zip")
    require(any(cached), "Prism is not built: run .ci/install-prism")

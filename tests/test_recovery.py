"""Runs that are killed, stopped, doubled or out of disk, with real processes."""

import json
import os
import resource
import signal
import stat
import subprocess

import numpy as np
import pyarrow as pa
import pytest

import flinkml_opt as fo
from flinkml_opt import storage
from flinkml_opt.errors import StorageError
from tests import extensions
from tests.reference import descend, problem, write_libsvm
from tests.support import ROOT, command_line, run_command, wait_until

X, Y = problem()
STEPS = 40


@pytest.fixture
def place(tmp_path):
    write_libsvm(tmp_path / "rows", X, Y)
    (tmp_path / "tmp").mkdir()
    return tmp_path


def flags(place, *more, work_dir=True):
    return [
        *f"--loss logistic --learning_rate_method constant --iterations {STEPS} --json".split(),
        *["--input", place / "rows", "--output", place / "model"],
        *(["--work_dir", place / "work"] if work_dir else []),
        *more,
    ]


@pytest.fixture
def start(place):
    started = []

    def start(*more, **keywords):
        command = command_line("sgd", *flags(place, *more, **keywords))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = {**os.environ, "TMPDIR": str(place / "tmp")}
        started.append(subprocess.Popen(command, cwd=ROOT, env=environment, **pipes))
        return started[-1]

    yield start
    for run in started:
        run.kill()
        run.communicate()


def checkpoints(place):
    return list(place.glob("work/*/checkpoints/pass-*"))


def assert_right_model(place):
    w, b, _ = descend("logistic", X, Y, [0.1] * STEPS)
    model = fo.Model.load(place / "model")
    np.testing.assert_allclose([*model.weights, model.intercept], [*w, b], atol=1e-12)


def spoil_without_a_trace(path):
    """Whoever parses this file again fails."""
    before = path.stat()
    path.write_bytes(b"1 1:1\n" + b"?" * (before.st_size - 6))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def held(place, start, *runner):
    """A run that waits in the midst of its passes, and has a checkpoint."""
    own = ("--loss", "tests.extensions:Held", f"--loss_param=folder={place}", "--resume", *runner)
    (place / "hold").touch()
    run = start(*own)
    wait_until((place / "held").exists)
    assert checkpoints(place)
    return run, own


@pytest.mark.parametrize(
    ("how", "runner"),
    [
        (signal.SIGKILL, "--runner=local"),
        (signal.SIGINT, "--runner=local"),
        (signal.SIGKILL, "--stages_per_job=8"),
        (signal.SIGTERM, "--stages_per_job=8"),
    ],
)
def test_a_stopped_run_resumes_without_parsing(place, start, how, runner):
    run, own = held(place, start, runner)
    run.send_signal(how)
    _, messages = run.communicate(timeout=100)
    if how != signal.SIGKILL:
        assert run.returncode == 1 and "stopped by" in messages and "Traceback" not in messages
    assert not (place / "model").exists()
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in place.glob("work/*/**/*"))
    spoil_without_a_trace(place / "rows")
    (place / "hold").unlink()
    summary, messages = start(*own[:-1], "--runner=local").communicate(timeout=100)
    assert 0 < json.loads(summary)["resumed_from"]["pass"] < STEPS, messages
    assert_right_model(place)
    assert not list(place.glob("work/*"))


def test_a_killed_run_leaves_no_temporary_file(place, start):
    run = start("--iterations", 10**9, "--runner=local", work_dir=False)
    wait_until(lambda: list(place.glob("tmp/*/chunk-*")))
    run.kill()
    wait_until(lambda: not list(place.glob("tmp/*")))


def test_two_runs_share_a_work_directory_and_an_output(place, start):
    first, own = held(place, start, "--runner=local")
    first.send_signal(signal.SIGSTOP)
    os.waitpid(first.pid, os.WUNTRACED)
    (place / "hold").unlink()
    summary, messages = start(*own).communicate(timeout=100)
    assert json.loads(summary)["resumed_from"] is None and "Another run" in messages
    assert_right_model(place)
    first.send_signal(signal.SIGCONT)
    assert json.loads(first.communicate(timeout=100)[0])["iterations"] == STEPS
    assert_right_model(place)
    assert not list(place.glob("work/*"))


def test_a_full_disk_leaves_the_old_model(place):
    (place / "model").write_text("old")
    # To a writer, a limit on the size of files is a disk that fills there.
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))  # noqa: E731
    uncached = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}  # Python would keep bytecode that was cut short
    done = run_command("sgd", *flags(place, "--runner=local"), preexec_fn=limit, env=uncached)
    assert done.returncode == 1 and "cannot write" in done.stderr and "Traceback" not in done.stderr
    assert (place / "model").read_text() == "old"
    assert not list(place.glob("**/*.tmp")) and not list(place.glob("work/*"))


def fall_short(place, trainer=None, **keywords):
    with pytest.raises(fo.NotConvergedError):
        fit(place, (trainer or fo.Trainer()).set_max_passes(2), **keywords)
    assert checkpoints(place)


def fit(place, trainer, **keywords):
    return trainer.fit(place / "rows", work_dir=place / "work", output=place / "model", **keywords)


def test_a_higher_limit_resumes_a_run_that_fell_short(place):
    fall_short(place)
    resumed, unbroken = fit(place, fo.Trainer()), fit(place, fo.Trainer())
    assert (resumed.summary["resumed_from"]["pass"], unbroken.summary["resumed_from"]) == (2, None)
    assert resumed.solution.weight_vector == unbroken.solution.weight_vector


@pytest.mark.parametrize("change", ["input", "settings"])
def test_a_change_starts_afresh_and_says_so(place, caplog, change):
    caplog.set_level("INFO", "flinkml_opt")
    fall_short(place)
    if change == "input":
        write_libsvm(place / "rows", X[1:], Y[1:])
    trainer = fo.Trainer(regularization_constant=0.5 if change == "settings" else None)
    assert fit(place, trainer).summary["resumed_from"] is None
    assert f"the {change} changed" in caplog.text
    assert not list(place.glob("work/*"))


@pytest.mark.parametrize("asked", [False, True])
def test_a_users_class_resumes_only_when_asked(place, asked):
    fall_short(place, fo.Trainer(loss_function=extensions.LogCosh()))
    summary = fit(place, fo.Trainer(loss_function=extensions.LogCosh()), resume=asked).summary
    assert bool(summary["resumed_from"]) == asked


def test_another_jobs_checkpoint_is_left_alone(place):
    fall_short(place)
    fo.Trainer(regularization_constant=0.5).fit(
        place / "rows", work_dir=place / "work", output=place / "other"
    )
    assert fit(place, fo.Trainer()).summary["resumed_from"]


def test_chunks_that_a_crash_cut_short_are_parsed_again(place):
    fall_short(place)
    for chunk in place.glob("work/*/chunk-*"):
        os.truncate(chunk, 100)
    assert fit(place, fo.Trainer()).solution.objective == fit(place, fo.Trainer()).solution.objective


def test_splits_that_were_staged_are_not_parsed_again(place):
    fall_short(place)
    for path in [*place.glob("work/*/dataset"), *checkpoints(place)]:
        path.unlink()
    expected = fo.Trainer().fit(place / "rows").solution.objective
    spoil_without_a_trace(place / "rows")
    assert fit(place, fo.Trainer()).solution.objective == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("where", [0.0, 0.3, 0.8, 0.97])
@pytest.mark.parametrize("name", ["chunk-*", "checkpoints/*", "dataset", "parsed-*", "manifest.json"])
def test_zeros_in_a_file_change_no_weight(place, name, where, caplog):
    expected = fit(place, fo.Trainer()).solution.weight_vector
    fall_short(place)
    (path,) = place.glob(f"work/*/{name}")
    before = path.read_bytes()
    start = int(where * len(before))
    start += len(before[start:]) - len(before[start:].lstrip(b"\0"))
    path.write_bytes((before[:start] + bytes(16) + before[start + 16 :])[: len(before)])
    resumed = fit(place, fo.Trainer())
    assert resumed.solution.weight_vector == expected
    assert bool(resumed.summary["resumed_from"]) == (name in ("chunk-*", "parsed-*"))
    assert ("damaged" in caplog.text) == (name in ("chunk-*", "checkpoints/*", "dataset"))


@pytest.mark.parametrize("name", ["chunk-", "pass-", "dataset", "manifest.json"])
def test_a_fault_of_the_storage_keeps_the_checkpoint(place, name, monkeypatch):
    def failing(real):
        def read(path, *more, **keywords):
            if name in str(path).rpartition("/")[2]:
                raise StorageError("Permission denied")
            return real(path, *more, **keywords)

        return read

    fall_short(place)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="denied") as raised:
        patch.setattr(pa, "memory_map", failing(pa.memory_map))
        patch.setattr(storage, "read_bytes", failing(storage.read_bytes))
        fit(place, fo.Trainer())
    assert raised.value.exit_status == 1
    assert fit(place, fo.Trainer()).summary["resumed_from"]["pass"] == 2


def test_a_work_directory_inside_the_input(tmp_path):
    write_libsvm(tmp_path / "rows.libsvm", X, Y)
    with pytest.raises(fo.NotConvergedError):
        fo.Trainer(max_passes=2).fit(tmp_path, work_dir=tmp_path / "work")
    summary = fo.Trainer().fit(tmp_path, work_dir=tmp_path / "work").summary
    assert (summary["rows"], summary["resumed_from"]["pass"]) == (len(Y), 2)

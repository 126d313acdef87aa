"""`sgd` and `train` as commands."""

import contextlib
import gzip
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

from flinkml_opt import Model
from flinkml_opt.cli import main, objective_flags
from flinkml_opt.objective.named_losses import LOSSES
from tests.reference import problem, write_libsvm
from tests.support import ROOT, command_line, run_command

A9A = (
    "--loss logistic --penalty l2 --regularization_constant 1e-4 --learning_rate 0.5 "
    "--learning_rate_method constant --iterations 200 --convergence_threshold 1e-3"
)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, its JSON and its stderr."""

    def run(words, *more):
        local = ["--runner=local"] * (
            words.startswith("sgd") and "--runner" not in words and "per_job" not in words
        )
        status = main.run([*words.split(), *map(str, more), *local, "--json"])
        printed = capsys.readouterr()
        return status, json.loads(printed.out or "null"), printed.err

    return run


@pytest.fixture
def rows(tmp_path):
    return write_libsvm(tmp_path / "rows", *problem())


def test_a9a_in_a_process_of_its_own(shared, tmp_path):
    (tmp_path / "tmp").mkdir()
    flags = [*A9A.split(), "--input", shared / "libsvm/a9a", "--output", tmp_path / "model", "--json"]
    done = run_command("sgd", *flags, env={**os.environ, "TMPDIR": str(tmp_path / "tmp")})
    summary = json.loads(done.stdout)
    assert summary["objective"] == pytest.approx(0.3523246699375, abs=1e-12)
    expected = {
        "engine": "DirectRunner",
        "status": "converged",
        "iterations": 67,
        "passes": 68,
        "rows": 32561,
        "features": 123,
    }
    assert expected.items() <= summary.items()
    assert all(line.startswith(("iteration", "The positive")) for line in done.stderr.splitlines())
    assert Model.load(tmp_path / "model").weights.shape == (123,)
    assert not list((tmp_path / "tmp").iterdir())


def test_published_values(cli, shared, tmp_path):
    heart = "--penalty l1 --regularization_constant 0.2 --iterations 100 --learning_rate 0.01"
    flags = f"sgd --loss squared {heart} --learning_rate_method xu --decay -7.5e-1 --input"
    _, summary, messages = cli(flags, shared / "libsvm/heart_scale", "--output", tmp_path / "model")
    model = Model.load(tmp_path / "model")
    assert [summary["objective"], model.intercept] == pytest.approx(
        [0.4416821206335, -0.0294564626673], abs=1e-12
    )
    assert np.count_nonzero(model.weights) == 5
    assert "still falling by 0.0224%" in messages
    _, summary, _ = cli("sgd --loss hinge --input", shared / "libsvm/agaricus.txt.train")
    assert summary["objective"] == pytest.approx(0.3608933312366, abs=1e-12)


def test_divergence_leaves_the_old_model(cli, shared, tmp_path):
    (tmp_path / "model").write_text("old")
    flags = ["sgd --loss squared --input", shared / "libsvm/cpusmall", "--output", tmp_path / "model"]
    status, summary, messages = cli(*flags)
    assert (status, summary, (tmp_path / "model").read_text()) == (3, None, "old")
    assert "iteration 10" in messages and "--standardize on" in messages
    assert cli(*flags, "--standardize", "on")[0] == 0


@pytest.mark.parametrize("command", ["sgd", "train", "train --loss gamma"])
def test_the_generated_example(cli, command):
    status, summary, messages = cli(command)
    assert (status, summary["rows"]) == (0, 1000)
    assert "generated example" in messages


def test_a_warm_start_goes_on_and_takes_new_features(cli, rows, tmp_path):
    flags, model = "sgd --loss logistic --learning_rate_method constant --input", tmp_path / "model"
    whole = cli(flags, rows, "--iterations", 6)[1]
    cli(flags, rows, "--iterations", 3, "--output", model)
    assert cli(flags, rows, "--iterations", 3, "--initial_model", model)[1]["objective"] == pytest.approx(
        whole["objective"], rel=1e-12
    )
    flipped = cli(flags, rows, "--iterations", 3, "--initial_model", model, "--positive_label", -1)[1]
    assert flipped["objective"] == pytest.approx(whole["objective"], rel=1e-12)
    (tmp_path / "more").write_text("1 0:1 9:1\n")
    assert cli(flags, rows, "--input", tmp_path / "more", "--initial_model", model)[1]["features"] == 10
    (tmp_path / "other").write_text("5 1:1\n7 2:1\n")
    status, _, message = cli(flags, tmp_path / "other", "--initial_model", model)
    assert status == 2 and "initial model" in message


def test_validation_chooses_lambda_and_the_report_is_written(cli, shared, tmp_path):
    data = ["--input", shared / "libsvm/dna.scale", "--validation", shared / "libsvm/dna.scale.t"]
    status, summary, _ = cli("train --loss logistic", *data, "--report", tmp_path / "page.html")
    path = summary["lambda_path"]
    assert (status, summary["rows"]) == (0, 2000)
    assert summary["regularization_constant"] == path["best"] == path["lambdas"][np.argmin(path["scores"])]
    assert "<svg" in (tmp_path / "page.html").read_text() or "<img" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("adult.data", "--label 14"),
        ("adult_header.data", "--label target"),
        ("bank-additional.csv", "--label y"),
        ("california_housing.csv", "--label median_house_value --loss huber"),
        ("titanic_train.csv", "--label survived"),
        ("winequality-red.csv", "--label quality --loss squared"),
    ],
)
def test_every_public_table_beats_a_constant(cli, shared, tmp_path, name, flags):
    status, _, _ = cli(f"train {flags} --input", shared / "csv" / name, "--output", tmp_path / "model")
    assert status == 0
    _, scores, _ = cli("evaluate --input", shared / "csv" / name, "--model", tmp_path / "model")
    assert scores["roc_auc"] > 0.85 if "roc_auc" in scores else scores["r2"] > 0.35


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("sgd --loss hinge --learnig_rate 1", "Did you mean --learning_rate?"),
        ("sgd --loss hinge --paralelism=2", "Did you mean --parallelism?"),
        ("sgd --loss hinge --iter 3", "unknown flag --iter"),
        ("sgd --loss hinge stray", "'stray'"),
        ("sgd", "--loss is needed"),
        ("sgd --loss logit", "squared, logistic"),
        ("sgd --loss nowhere:Loss", "cannot import"),
        ("sgd --loss hinge --loss_param power=2", "power"),
        ("sgd --loss hinge --regularization_constant 1", "no effect"),
        ("sgd --loss hinge --penalty l2 --l1_ratio 0.2", "no effect"),
        ("sgd --loss hinge --decay 1", "no effect"),
        ("sgd --loss hinge --seed 1", "no effect"),
        ("sgd --loss hinge --learning_rate_method xu", "needs --decay"),
        ("sgd --loss hinge --iterations many", "invalid int"),
        ("sgd --loss hinge --flink_master localhost:8081", "--runner=FlinkRunner"),
        ("sgd --loss hinge --runner Nonesuch", "Nonesuch"),
        ("sgd --loss hinge --stages_per_job 0", "stages_per_job is 0"),
        ("sgd --loss hinge --parallelism 0", "parallelism is 0"),
        ("train --parallelism 100000", "at most 1,024 workers"),
        ("train --parallelism 100000 --runner=FlinkRunner", "at most 1,024 workers"),
        ("train --runner=local --stages_per_job 2", "no effect on the local runner"),
        ("train --runner=local --direct_num_workers 2", "no effect on the local runner"),
        ("train --resume", "--resume needs the --work_dir"),
        ("sgd --loss hinge --output /usr", "folder"),
        ("sgd --loss hinge --output /proc/nowhere/model", "cannot write /proc/nowhere/model"),
        ("sgd --loss hinge --input nothing*", "no file matches"),
        ("train --penalty none --regularization_constant 1", "no effect"),
        ("train --iterations 5", "unknown flag --iterations"),
    ],
)
def test_wrong_usage(cli, rows, flags, message):
    status, summary, messages = cli(flags, "--input", rows)
    assert (status, summary) == (2, None)
    assert message in messages


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("bad.svm", b"1 1:1\n-1 1:inf\n", "line 2"),
        ("huge.svm", b"1 1:1\n-1 99999999999:1\n", "line 2"),
        ("cut.svm.gz", gzip.compress(b"1 1:1\n-1 1:2\n" * 999)[:-12], "cut.svm.gz"),
        ("empty.svm", b"", "empty"),
    ],
    ids=["infinity", "index", "truncated", "empty"],
)
def test_bad_input(cli, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    status, _, messages = cli("sgd --loss hinge --input", tmp_path / name, "--work_dir", tmp_path / "work")
    assert status == 2 and message in messages and "again" not in messages
    assert not list(tmp_path.glob("work/*"))


@pytest.mark.parametrize(
    "flags", ["--output {rows}", "--report {rows}", "--output {rows}.json --report {rows}.json"]
)
def test_results_never_replace_the_input_or_each_other(cli, rows, flags):
    before = rows.read_text()
    assert cli(f"train --input {rows} {flags.format(rows=rows)}")[0] == 2
    assert rows.read_text() == before


@pytest.mark.parametrize("flag", ["--output", "--report"])
@pytest.mark.parametrize(
    "content",
    [
        b"a,y\n1,2\n",
        b"1 1:1\n0 2:1\n",
        b'{"a": 1}\n{"a": 2}\n',
        b"PAR1\x15\x00",
        gzip.compress(b"a,y", mtime=0),
    ],
)
def test_results_replace_no_other_data_file(cli, rows, flag, content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    status, _, message = cli(f"train --input {rows} {flag}", tmp_path / "other")
    assert (status, (tmp_path / "other").read_bytes()) == (2, content)
    assert "seems to be data" in message


def test_results_replace_their_own_kind_only(cli, rows, tmp_path):
    model, page = tmp_path / "model.json", tmp_path / "page.html"
    for _ in range(2):
        assert cli(f"train --input {rows} --output {model} --report {page}")[0] == 0
    model.write_text(json.dumps(json.loads(model.read_text()), indent=1, sort_keys=True))
    assert cli(f"train --input {rows} --report {model}")[0] == 2
    assert cli(f"train --input {rows} --initial_model {model} --output {model}")[0] == 0


@pytest.mark.parametrize(
    ("flags", "engine"),
    [("", "local"), ("--stages_per_job 9", "DirectRunner"), ("--direct_num_workers 1", "DirectRunner")],
)
def test_trains_default_runner(cli, rows, flags, engine):
    assert cli(f"train {flags} --input", rows)[1]["engine"] == engine


def test_a_fit_that_memory_cannot_hold_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("flinkml_opt.run.memory.memory_limit", lambda: 6e9)
    (tmp_path / "rows.csv").write_text("town,label\nOslo,1\nTurku,0\n")
    status, _, message = cli("train --hash_bits 26 --input", tmp_path / "rows.csv")
    assert status == 2 and "6.0 GB" in message and "--hash_bits" in message


def test_the_first_bad_line_is_reported_whichever_worker_is_quickest(cli, tmp_path):
    lines = ["1 1:0.123456789 2:0.123456789\n"] * 200_000
    lines[99_000] = lines[100_100] = "1 1:oops\n"
    (tmp_path / "rows").write_text("".join(lines))
    assert "line 99001:" in cli("sgd --loss squared --parallelism 2 --input", tmp_path / "rows")[2]


def test_a_users_loss_by_name(cli, rows):
    assert cli("train --loss tests.extensions:LogCosh --input", rows)[1]["status"] == "converged"


def test_help_is_light_and_names_every_loss():
    program = (
        "import sys; from flinkml_opt.cli.main import run\n"
        "for command in 'sgd', 'train', 'predict', 'evaluate', 'export':\n"
        "    try: run([command, '--help'])\n"
        "    except SystemExit: pass\n"
        "assert not {'numpy', 'apache_beam'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "--learning_rate_method" in done.stdout
    assert objective_flags.LOSS_NAMES.split(", ") == list(LOSSES)


def test_a_terminal_gets_a_bar():
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(
        command_line("sgd", "--json"), cwd=ROOT, stderr=terminal, stdout=subprocess.PIPE, env=environment
    ) as run:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux ends a terminal's output
            while text := os.read(screen, 4096):
                shown += text
        assert json.load(run.stdout)["iterations"] == 10
    os.close(screen)
    assert "━" in shown.decode() and "iteration 10" in shown.decode()


def test_a_reader_that_has_gone_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    environment = {**os.environ, "PYTHONUNBUFFERED": "1"}
    with open(writer, "wb") as stdout:
        done = subprocess.run(
            command_line("train", "--json"), cwd=ROOT, stdout=stdout, stderr=subprocess.PIPE, env=environment
        )
    assert b"Traceback" not in done.stderr and done.returncode == 0

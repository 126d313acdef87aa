"""The examples in the README and the docs run: each page's python and console blocks, in order."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from flinkml_opt import DataOptions, Model, Trainer
from tests.reference import problem
from tests.support import ROOT, require_prism

BLOCK = re.compile(r"^```(python|console)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def program_of(page):
    """One Python program, so that a block can use the names and the files of those above it."""
    parts = ["import subprocess"]
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            parts.append(text)
        else:
            commands = re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.MULTILINE)
            parts += [f"subprocess.run({command!r}, shell=True, check=True)" for command in commands]
    return "\n".join(parts)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, shared, tmp_path):
    if "beam.Pipeline()" in page.read_text():
        require_prism()
    (tmp_path / "data").symlink_to(shared)
    (tmp_path / "examples.py").write_text(program_of(page))
    done = subprocess.run(
        [sys.executable, "examples.py"], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(("noise", "published"), [(0.0, True), (0.45, False)])
def test_the_airflow_example_publishes_only_a_good_model(tmp_path, noise, published):
    (example,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/scheduling.md").read_text(), re.DOTALL)
    assignments = [node for node in ast.parse(example).body if isinstance(node, ast.Assign)]
    constants = {node.targets[0].id: ast.literal_eval(node.value) for node in assignments}
    X, y = problem(rows=900)
    y[:600] *= np.where(np.random.default_rng(0).random(600) < noise, -1, 1)
    for name, rows in (("train", slice(600)), ("holdout", slice(600, 870)), ("old", slice(870, 900))):
        np.savetxt(tmp_path / name, np.c_[y, X][rows], delimiter=",", header="clicked,a,b,c,d", comments="")
    Trainer().fit(tmp_path / "old", DataOptions(label="clicked"), output=tmp_path / "live.json")
    script = " && ".join(constants[task] for task in ("TRAIN", "GATE", "PUBLISH"))
    places = {"DATA": str(tmp_path), "MODELS": str(tmp_path), "RUNNER": ""}
    done = subprocess.run(script, shell=True, env={**ENVIRONMENT, **places}, capture_output=True, text=True)
    assert done.returncode == (0 if published else 4), done.stderr
    assert Model.load(tmp_path / "live.json").training["rows"] == (600 if published else 30)

"""Work directories in checkpoint format 1 still resume.

`stopped_run` wrote the folders in checkpoints_1/. Never write them again: a change that fails this
test needs a new format version and a migration.
"""

import dataclasses
import shutil
from pathlib import Path

import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from scipy import sparse

import flinkml_opt as fo
from flinkml_opt.data.tables.rows import chunk_of_rows
from flinkml_opt.data.vectors import chunks_of_arrays
from flinkml_opt.run.feeds import MemoryFeed
from flinkml_opt.run.fitting import fit_feed
from flinkml_opt.run.identity import identity_of
from flinkml_opt.run.options import RunOptions
from flinkml_opt.runners import open_executor
from tests.reference import problem

STORED = Path(__file__).parent / "checkpoints_1"
X, Y = problem(rows=40)
VECTORS = chunks_of_arrays(sparse.csr_array(X), Y)
ROWS = [{"label": y, "x": x[0] or None, "kind": "ab"[int(x[1] > 0)]} for x, y in zip(X, Y, strict=True)]
RUNS = {
    "descent": (fo.GradientDescent(loss_function=fo.LogisticLoss(), standardize="on"), VECTORS),
    "table": (fo.Trainer(), [chunk_of_rows(ROWS, fo.DataOptions())]),
    "hinge": (
        fo.Trainer(loss_function=fo.HingeLoss(), regularization_penalty=fo.L1Regularization()),
        VECTORS,
    ),
    "folds": (fo.Trainer(cv=2, tolerance=1e-9), VECTORS),
}


def run(name, work_dir, **running):
    optimizer, chunks = RUNS[name]
    feed = MemoryFeed(chunks, fo.DataOptions())
    options = RunOptions(work_dir=work_dir, resume=True, **running)
    with open_executor(options) as executor:
        return fit_feed(optimizer.method(), feed, executor, options)


def stopped_run(name, work_dir):
    def stop(progress):
        if progress.passes == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(name, work_dir, on_progress=stop)


@pytest.mark.parametrize(
    ("name", "running"), [*((name, {}) for name in RUNS), ("descent", {"options": PipelineOptions([])})]
)
def test_a_stored_checkpoint_resumes(name, running, tmp_path):
    shutil.copytree(STORED / name, tmp_path / "work")
    fit, (optimizer, chunks) = run(name, tmp_path / "work", **running), RUNS[name]
    assert fit.summary["resumed_from"]["pass"] == 3
    unbroken = optimizer.fit_chunks(chunks, fo.DataOptions()).solution
    assert fit.solution.objective == pytest.approx(unbroken.objective, rel=1e-4)


def test_a_new_option_changes_the_digest_only_when_it_is_used():
    fields = [("newer", int, 0)]
    later = dataclasses.make_dataclass("DataOptions", fields, bases=(fo.DataOptions,), frozen=True)
    later.__module__ = fo.DataOptions.__module__
    now, unused, used = (identity_of([], x, None, False) for x in (fo.DataOptions(), later(), later(newer=1)))
    assert now == unused != used

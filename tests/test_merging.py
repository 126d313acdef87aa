"""Partial sums on their way to the step: the tree, its slices, and the files that they travel in."""

import copy
from collections import defaultdict

import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import flinkml_opt as fo
from flinkml_opt.dataflow import merging
from flinkml_opt.dataflow.engines import direct
from flinkml_opt.dataflow.jobs import Job
from flinkml_opt.dataflow.parcels import Post
from flinkml_opt.dataflow.slices import cut, join
from flinkml_opt.errors import EngineError, StorageError
from flinkml_opt.objective.moments import Moments
from flinkml_opt.objective.sums import merge_all
from flinkml_opt.serialization import Packed
from flinkml_opt.solvers.newton.curvature import Diagonal, Gram
from flinkml_opt.solvers.newton.probes import Reading, Readings
from flinkml_opt.solvers.newton.survey import Survey
from flinkml_opt.solvers.sgd.queries import DescentSums
from tests.flink.support import require_java
from tests.reference import descend

WIDTH = 3001


def descent_sums(random, worker):
    gradient = fo.WeightVector(random.normal(size=(WIDTH, 3)).T, random.normal(size=3))
    batch = fo.LossSums(1.0, copy.deepcopy(gradient), 2.0) if worker % 3 else None
    moments = Moments(worker + 1.0, random.normal(size=WIDTH), random.random(WIDTH))
    return DescentSums(fo.LossSums(random.random(), gradient, 5.0), batch, moments)


def readings(random, worker):
    if worker % 4 == 0:  # only held-out rows
        return Readings([Reading(held_out_weight=1.0, held_out_loss=random.random())], None)
    vectors = iter(random.random((7, WIDTH)))
    reading = Reading(
        weight=2.0,
        worst_loss=random.random(),
        gradient=random.normal(size=(2, WIDTH)),
        intercept_gradient=random.normal(size=2),
        diagonal=Diagonal(random.random(2), next(vectors), next(vectors)),
        grams=[Gram(random.normal(size=40), random.normal(size=(1, 41, 1, 41)))],
    )
    moments = Moments(3.0, next(vectors), next(vectors))
    return Readings([reading], Survey(next(vectors), next(vectors), moments))


def stored_bytes(value, tmp_path):
    with open(tmp_path / "value", "wb") as stream:
        Packed(value, row_major=True).write(stream)
    return (tmp_path / "value").read_bytes()


@pytest.mark.parametrize("make", [descent_sums, readings])
@pytest.mark.parametrize("count", [2, 7, 64])
def test_merged_slices_join_into_the_merged_whole_bit_for_bit(make, count, tmp_path):
    parts = [make(np.random.default_rng(worker), worker) for worker in range(6)]
    expected, post = merge_all(copy.deepcopy(parts)), Post(None)
    slices = [cut(part, count) for part in parts]
    assert Packed(slices[1][1]).nbytes < Packed(parts[1]).nbytes / count + 2500
    sent = [[post.take(post.send(piece)) for piece in pieces] for pieces in slices]
    for pieces in (sent, slices):
        joined = join([merge_all(column) for column in zip(*pieces, strict=True)])
        assert stored_bytes(joined, tmp_path) == stored_bytes(expected, tmp_path)


def grouped(records):
    groups = defaultdict(list)
    for key, value in reversed(records):
        groups[key].append(value)
    return list(groups.items())


def sent_by_workers(gradients, tree, post):
    return [
        record
        for worker, gradient in enumerate(gradients)
        for record in merging.partials_of(
            worker, 1, fo.LossSums(0.0, fo.WeightVector(gradient), 1), tree, post
        )
    ]


@pytest.mark.parametrize(("workers", "slices", "gradients_read"), [(17, 64, 2), (100, 64, 3), (300, 20, 3)])
def test_a_path_up_the_tree_reads_few_gradients(workers, slices, gradients_read, tmp_path):
    gradients = np.random.default_rng(0).integers(-9, 9, (workers, 16_000)).astype(float)
    tree, post = merging.Tree(workers, slices), Post(Job("a", str(tmp_path), False, False))
    records, longest_path = sent_by_workers(gradients, tree, post), 0
    for left in reversed(range(-1, tree.levels)):
        groups = grouped(records)
        longest_path += max(sum(part.sums.nbytes for _, part in group[1]) for group in groups)
        if left >= 0:
            merging.merge_group(groups[0], left, post)  # an attempt that the runner drops
            records = [merging.merge_group(group, left, post) for group in groups]
    (group,) = groups
    np.testing.assert_array_equal(merging.total_of(group, workers, post).gradient.weights, gradients.sum(0))
    assert longest_path < 1.2 * gradients_read * gradients[0].nbytes
    with pytest.raises(EngineError, match="lost or repeated work"):
        merging.total_of((0, group[1][1:]), workers, post)


def test_small_sums_and_small_clusters_are_not_sliced():
    assert merging.Tree.for_weights(16, 10**8).slices == merging.Tree.for_weights(1000, 10**5).slices == 1
    assert merging.Tree.for_weights(17, 10**7).slices == 64


def test_a_job_clears_up_after_others_only_at_its_start(tmp_path):
    ours, theirs = (Post(Job(name, str(tmp_path), False, False)) for name in "ab")
    (kept,), (spent,) = theirs.send_slices([1.0]), ours.send_slices([2.0])
    assert [parcel.handle for parcel in ours.slice_files(of_all_jobs=False)] == [spent.handle]
    assert {parcel.handle for parcel in ours.slice_files(of_all_jobs=True)} == {kept.handle, spent.handle}
    (tmp_path / kept.handle).write_bytes(b"short")
    ours.discard(spent)
    for parcel, cause in ((kept, "ends too soon"), (spent, "No such file")):
        with pytest.raises(StorageError, match=cause):
            ours.take(parcel)


def wide_problem(path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(60, 6)), np.resize([1, -1, -1], 60)
    columns = np.linspace(0, 1_000_000, 6).astype(int)
    rows = (" ".join(f"{column + 1}:{value}" for column, value in zip(columns, x, strict=True)) for x in X)
    path.write_text("".join(f"{label} {row}\n" for label, row in zip(y, rows, strict=True)))
    return X, y, columns


class SeventeenWorkersInTwoProcesses(direct.DirectEngine):
    def __init__(self, options):
        super().__init__(PipelineOptions([], parallelism=2, direct_running_mode="multi_processing"))
        self.parallelism = 17


@pytest.mark.parametrize("engine", ["threads", "processes", pytest.param("flink", marks=pytest.mark.flink)])
def test_many_workers_merge_a_wide_gradient_by_slices(engine, tmp_path, monkeypatch):
    if engine == "flink":
        require_java()
    if engine == "processes":
        monkeypatch.setattr(direct, "DirectEngine", SeventeenWorkersInTwoProcesses)
    X, y, columns = wide_problem(tmp_path / "rows")
    assert merging.Tree.for_weights(17, columns[-1] + 1).slices > 1
    options = PipelineOptions(
        [], parallelism=17, runner="FlinkRunner" if engine == "flink" else "DirectRunner"
    )
    sgd = fo.GradientDescent(loss_function=fo.LogisticLoss(), iterations=2)
    files = []

    def count_files(progress):
        files.append(len(list(tmp_path.glob("work/*/slices/*"))))

    running = {"options": options, "work_dir": tmp_path / "work", "on_progress": count_files}
    model = sgd.fit(tmp_path / "rows", stages_per_job=2, **running).model
    # A job leaves the files of its last pass only: one from each process, and one from each merger.
    assert 0 < max(files) <= 2 + 2 * 16 if engine == "processes" else not any(files)
    w, b, _ = descend("logistic", X, y, [0.1, 0.1 / 2**0.5])
    np.testing.assert_allclose([*model.weights[columns], model.intercept], [*w, b])
    assert np.count_nonzero(model.weights) == 6


def test_trainer_reaches_the_same_optimum_by_slices(tmp_path):
    wide_problem(tmp_path / "rows")
    few, many = (
        fo.Trainer(regularization_constant=0.1).fit(
            tmp_path / "rows", options=PipelineOptions([], parallelism=n)
        )
        for n in (1, 17)
    )
    assert many.solution.objective == pytest.approx(few.solution.objective, rel=1e-6)

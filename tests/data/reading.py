"""What a driver does with a source, in one process."""

import csv
import io
import pickle
import random
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
from scipy import sparse

from flinkml_opt.data.formats import csv_files, libsvm, parquet, splits
from flinkml_opt.data.formats.files import open_files
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.tables import builder as tables
from flinkml_opt.data.tables.rows import chunk_of_rows, chunks_of_table
from flinkml_opt.serialization import Packed, unpack

FORMS = ("csv", "parquet", "frame", "rows")


def stored(value):
    """The value as a worker maps it from the work directory, with read-only arrays."""
    stream = io.BytesIO()
    Packed(value).write(stream)
    return unpack(stream.getvalue())


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, float)


@dataclass
class Read:
    plan: object
    chunks: list
    blocks: list

    @property
    def encoding(self):
        return self.plan.encoding

    @property
    def names(self):
        return list(self.encoding.feature_names())

    @property
    def X(self):
        return np.vstack([dense(block.features) for block in self.blocks])

    @property
    def y(self):
        return np.concatenate([block.labels for block in self.blocks])

    @property
    def weights(self):
        return np.concatenate(
            [np.ones(b.rows) if b.row_weights is None else b.row_weights for b in self.blocks]
        )

    def column(self, name):
        return self.X[:, self.names.index(name)].tolist()

    def used_as(self, name):
        return self.plan.report["columns"][name]["used_as"]


def plan_chunks(chunks, options=None, task=None, previous=None, seed=0):
    profiles = [pickle.loads(pickle.dumps(chunk.profile())) for chunk in chunks]
    random.Random(seed).shuffle(profiles)
    profile = reduce(lambda first, second: first.merge(second), profiles)
    plan = stored(profile.plan(options or DataOptions(), task, previous))
    chunks = [stored(chunk) for chunk in chunks]
    return Read(plan, chunks, [plan.encoding.block(chunk) for chunk in chunks])


def chunks_of(path, model=None, *, workers=1, labelled=True, keep=(), **options):
    source = open_files(path, DataOptions(**options), model, labelled=labelled, keep=keep)
    source, batches = pickle.loads(pickle.dumps((source, source.splits(workers))))
    return [chunk for split in batches for chunk in source.read(split)]


def read(path, *, workers=1, task=None, previous=None, **options):
    return plan_chunks(
        chunks_of(path, workers=workers, **options), DataOptions(**options), task, previous, workers
    )


def with_label(**columns):
    return columns | {"label": [row % 2 for row in range(len(next(iter(columns.values()))))]}


def csv_text(columns):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


def read_as(form, write, columns, *, task=None, previous=None, **options):
    """A dict of columns in one of `FORMS`. Rows come in many chunks."""
    if form in ("csv", "parquet"):
        path = write(csv_text(columns) if form == "csv" else columns, f"data.{form}")
        return read(path, task=task, previous=previous, **options)
    settings = DataOptions(**options)
    if form == "frame":
        chunks = chunks_of_table(pd.DataFrame(columns), settings)
    else:
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        step = 1 + len(rows) // 5
        chunks = [chunk_of_rows(rows[at : at + step], settings) for at in range(0, len(rows), step)]
    return plan_chunks(chunks, settings, task, previous)


def features_for(encoding, path, **options):
    return np.vstack(
        [dense(encoding.features(c)) for c in chunks_of(path, encoding, labelled=False, **options)]
    )


def drift_for(encoding, path, **options):
    drifts = [stored(encoding.drift(chunk)) for chunk in chunks_of(path, encoding, **options)]
    return encoding.describe_drift(reduce(lambda first, second: first.merge(second), drifts))


def shrink(monkeypatch, size):
    """Make splits as small as the workers ask for, and chunks about `size` bytes."""
    monkeypatch.setattr(splits, "SMALLEST_SPLIT", 1)
    monkeypatch.setattr(libsvm, "BATCH_BYTES", size)
    for module in (libsvm, tables, csv_files, parquet):
        monkeypatch.setattr(module, "CHUNK_BYTES", size)


def assert_same(first, second):
    assert first.names == second.names
    assert first.encoding.labels.classes == second.encoding.labels.classes
    assert first.plan.summary.rows == second.plan.summary.rows
    np.testing.assert_allclose(first.X, second.X, rtol=1e-12)
    np.testing.assert_array_equal(first.y, second.y)

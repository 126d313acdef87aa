"""Single vectors into chunks."""

import numpy as np
import pytest
from scipy import sparse

from flinkml_opt import InputError, LabeledVector
from flinkml_opt.data.vectors import chunk_of_vectors
from flinkml_opt.dataflow.batching import MakeChunks
from tests.data.reading import dense

ROWS = 1500
FORMS = {
    "arrays": np.array,
    "float32": np.float32,
    "lists": np.ndarray.tolist,
    "integers": lambda row: tuple(map(int, row)),
    "scalars": list,
    "sparse": lambda row: sparse.csr_array([row]),
}


def chunks_of(points, chunk_bytes):
    maker = MakeChunks(chunk_of_vectors, chunk_bytes)
    maker.start_bundle()
    chunks = [chunk for point in points for chunk in maker.process(point) or ()]
    return chunks + [windowed.value for windowed in maker.finish_bundle()]


@pytest.mark.parametrize("first", FORMS)
@pytest.mark.parametrize("later", ["arrays", "lists", "sparse"])
@pytest.mark.parametrize("chunk_bytes", [30_000, 1 << 20])
def test_rows_come_out_as_they_went_in_although_their_kinds_change(first, later, chunk_bytes):
    X = np.random.default_rng(0).integers(0, 4, (ROWS, 3)).astype(float)
    labels = [row % 2 if row < 1000 else "ab"[row % 2] for row in range(ROWS)]
    weights = [2.0 if row == 700 else 1.0 for row in range(ROWS)]
    vectors = [FORMS[first if row < 700 else later](X[row]) for row in range(ROWS)]
    chunks = chunks_of(map(LabeledVector, labels, vectors, weights), chunk_bytes)
    assert (len(chunks) == 1) == (chunk_bytes == 1 << 20)
    np.testing.assert_array_equal(np.vstack([dense(chunk.matrix) for chunk in chunks]), X)
    assert [label for chunk in chunks for label in chunk.targets.raw().tolist()] == labels
    found = [np.ones(c.rows) if c.targets.weights is None else c.targets.weights for c in chunks]
    assert np.concatenate(found).tolist() == weights


@pytest.mark.parametrize("change", [319, 320, 321])
@pytest.mark.parametrize("form", ["arrays", "lists", "sparse"])
def test_a_change_of_length_is_refused_wherever_it_falls(form, change):
    points = [LabeledVector(1.0, FORMS[form](np.ones(2 + (row >= change)))) for row in range(700)]
    with pytest.raises(InputError, match="some have 2 values and some 3"):
        chunks_of(points, 1 << 20)

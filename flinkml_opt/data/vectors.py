"""Ready-made vectors: arrays, sparse matrices, `LabeledVector`s and the rows of LIBSVM files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from flinkml_opt.data.drift import Drift
from flinkml_opt.data.feature_names import FeatureNames
from flinkml_opt.data.label_profile import LabelProfile, describe_rows
from flinkml_opt.data.labels import LabelEncoding, Targets
from flinkml_opt.data.matrices import checked_matrix, joined_rows, row_range, stack_vectors, stored_values
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.places import LeftOut
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.data.source import Chunk, Encoding, Plan, Profile
from flinkml_opt.data.tables.terms.grammar import NONE
from flinkml_opt.errors import InputError, UsageError
from flinkml_opt.objective.blocks import joined_weights
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import LabeledVector, Matrix, Task
from flinkml_opt.serialization import storable
from flinkml_opt.threads import available_cores

# Below this many values for each thread, handing the work over costs more than it saves.
_VALUES_FOR_A_THREAD = 200_000
_MOST_VALUES_IN_A_CHUNK = 16_000_000


@storable("vector-chunk")
@dataclass(frozen=True)
class VectorChunk(Chunk):
    """`matrix`, `targets.raw()` and `targets.weights` are the rows as they were given."""

    matrix: Matrix
    targets: Targets | None = None
    # For LIBSVM, whose rows have no set length: the file's index of the matrix's first column.
    first_index: int | None = None
    left_out: LeftOut = field(default_factory=LeftOut)
    kept: Any = None
    remarks: Remarks = field(default_factory=Remarks)

    @property
    def rows(self) -> int:
        return int(self.matrix.shape[0])

    def profile(self) -> "VectorProfile":
        end = self.matrix.shape[1] + (self.first_index or 0) if self.rows else None
        labels = LabelProfile.of(self.targets)
        values = stored_values(self.matrix)
        return VectorProfile(labels, end, self.first_index, values, self.left_out, self.remarks)


@storable("vector-encoding")
@dataclass(frozen=True)
class VectorEncoding(Encoding):
    labels: LabelEncoding
    size: int
    # The LIBSVM index of weight 0. None for a model of arrays, which reads such files from index 1.
    first_index: int | None = None

    @property
    def width(self) -> int:
        return self.size

    def feature_names(self) -> Sequence[str]:
        first = self.first_index or 0
        return FeatureNames([("", range(first, first + self.size), "")])

    def features(self, chunk: Chunk) -> Matrix:
        if not isinstance(chunk, VectorChunk):
            raise InputError("the model was trained on vectors, and cannot read a table's columns")
        matrix = chunk.matrix
        if not chunk.rows:
            return sparse.csr_array((0, self.size))
        if chunk.first_index is None:
            if matrix.shape[1] != self.size:
                raise InputError(f"the rows have {matrix.shape[1]} features, and the model has {self.size}")
            return matrix
        shift = chunk.first_index - self._base
        if shift < 0 or matrix.shape[1] + shift > self.size:
            matrix, shift = matrix[:, max(-shift, 0) : max(self.size - shift, 0)], max(shift, 0)
        indices = matrix.indices + shift if shift else matrix.indices
        return sparse.csr_array((matrix.data, indices, matrix.indptr), shape=(chunk.rows, self.size))

    def positions_in(self, previous: Encoding) -> np.ndarray:
        if not isinstance(previous, VectorEncoding):
            raise InputError("the initial model was trained on a table's columns, and this input has vectors")
        positions = np.arange(self.size) + self._base - previous._base
        return np.where(positions < previous.size, positions, -1)

    def drift(self, chunk: Chunk) -> Drift:
        known = self.features(chunk)
        assert isinstance(chunk, VectorChunk)
        unseen = 0
        if stored_values(known) < stored_values(chunk.matrix):
            unseen = int(np.count_nonzero(np.diff(known.indptr) < np.diff(chunk.matrix.indptr)))
        return Drift(chunk.rows, {"features": unseen}, {}, chunk.left_out, chunk.remarks)

    def describe_drift(self, drift: Drift) -> tuple[dict[str, Any], list[str]]:
        return drift.describe({"features": 0.0})

    def to_json(self) -> dict[str, Any]:
        classes = self.labels.to_json()
        return {"kind": "vectors", "classes": classes, "width": self.size, "first_index": self.first_index}

    @property
    def _base(self) -> int:
        return 1 if self.first_index is None else self.first_index


@dataclass
class VectorProfile(Profile):
    labels: LabelProfile
    # The vectors' length or, for LIBSVM, one more than the largest index. None with no rows.
    end: int | None
    first_index: int | None
    stored_values: int
    left_out: LeftOut
    remarks: Remarks

    def merge(self, other: Profile) -> "VectorProfile":
        assert isinstance(other, VectorProfile)
        ends = sorted({part.end for part in (self, other) if part.end is not None})
        if self.first_index is not None and other.first_index is not None:
            self.first_index = min(self.first_index, other.first_index)
        elif len(ends) > 1:
            raise InputError(f"the vectors differ in length: some have {ends[0]} values and some {ends[1]}")
        self.end = max(ends, default=None)
        self.labels = self.labels.merge(other.labels)
        self.stored_values += other.stored_values
        self.left_out = self.left_out.merge(other.left_out)
        self.remarks = self.remarks.merge(other.remarks)
        return self

    def plan(self, options: DataOptions, task: Task | None, previous: Encoding | None) -> Plan:
        if options.terms and NONE not in options.terms:
            raise UsageError("--terms names the forms of a table's columns, and this input has vectors")
        labels, label_summary = self.labels.plan(options, task, previous)
        first, end = self.first_index, self.end or 0
        if first is not None and isinstance(previous, VectorEncoding):
            first, end = min(first, previous._base), max(end, previous._base + previous.size)
        encoding = VectorEncoding(labels, end - (first or 0), first)
        if not encoding.size:
            raise InputError("the input has labels and no features")
        summary = DataSummary(
            self.labels.rows,
            self.labels.total_weight,
            encoding.size,
            self.stored_values,
            label_summary,
            np.empty(0, np.intp),
        )
        return Plan(encoding, summary, *describe_rows(labels, self.labels, self.left_out, self.remarks))


def chunk_of_vectors(points: Sequence[LabeledVector]) -> VectorChunk:
    try:
        vectors, labels = [point.vector for point in points], [point.label for point in points]
        weights = [point.weight for point in points]
    except AttributeError as error:
        raise InputError(f"each example must be a LabeledVector: {error}") from error
    weighted = weights.count(1.0) < len(weights)
    return VectorChunk(stack_vectors(vectors), Targets.of(labels, weights if weighted else None))


def joined_chunks(chunks: Sequence[VectorChunk]) -> VectorChunk:
    """The rows of several results of `chunk_of_vectors`."""
    if len(chunks) == 1:
        return chunks[0]
    parts = [chunk.targets for chunk in chunks if chunk.targets]
    weights = joined_weights([part.weights for part in parts], [len(part.values) for part in parts])
    targets = Targets.of(np.concatenate([part.raw() for part in parts]), weights)
    return VectorChunk(joined_rows([chunk.matrix for chunk in chunks]), targets)


def chunks_of_arrays(X: Any, y: Any = None, row_weights: Any = None) -> list[Chunk]:
    """Views of a matrix's rows: as many for each core, if there are enough rows to gain by it."""
    matrix = checked_matrix(X)
    targets = None if y is None else Targets.of(y, row_weights)
    if targets is not None and len(targets.values) != matrix.shape[0]:
        raise InputError(f"there are {matrix.shape[0]} rows and {len(targets.values)} labels")
    ranges = even_ranges(matrix.shape[0], stored_values(matrix))
    if len(ranges) == 1:
        return [VectorChunk(matrix, targets)]
    return [VectorChunk(row_range(matrix, rows), targets and targets.take(rows)) for rows in ranges]


def even_ranges(rows: int, values: int) -> list[slice]:
    """Ranges of rows in memory that share the work evenly among the cores."""
    threads = max(1, min(available_cores(), values // _VALUES_FOR_A_THREAD))
    count = max(1, min(rows, threads * -(-values // (threads * _MOST_VALUES_IN_A_CHUNK))))
    return [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]

"""What the dataflow needs from any kind of input.

    Source --splits--> Split --read--> Chunk --profile--> Profile --merge, plan--> Encoding
    Encoding.block(Chunk) --> Block

A chunk depends on no other rows, so the input is parsed once, in parallel, before the types of its
columns, its classes or its width are known. Chunks and plans are stored in the work directory, so
their classes are `@storable` dataclasses. Sources, splits and profiles travel pickled, through Beam.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from flinkml_opt.data.drift import Drift
from flinkml_opt.data.labels import LabelEncoding, Targets
from flinkml_opt.data.options import DataOptions
from flinkml_opt.data.remarks import Remarks
from flinkml_opt.objective.blocks import Block
from flinkml_opt.objective.summary import DataSummary
from flinkml_opt.objective.vectors import Matrix, Task
from flinkml_opt.serialization import storable

# A model reads its input by the rules that it was trained under. Those of model format 1 are 1.
READING_RULES = 2


class Chunk(ABC):
    """Parsed rows."""

    # The labels and row weights as they were read. None if no labels were asked for.
    targets: Targets | None
    # An Arrow table of the columns to keep, as they were in the input, or None.
    kept: Any
    remarks: Remarks

    @property
    @abstractmethod
    def rows(self) -> int:
        """The rows that `Encoding.features` gives, and `Encoding.block` if labels were read."""

    @abstractmethod
    def profile(self) -> "Profile": ...

    def with_remarks(self, remarks: Remarks) -> Self:
        return replace(self, remarks=self.remarks.merge(remarks))  # type: ignore[type-var]


class Encoding(ABC):
    """How the input becomes features and labels. A model stores it, so prediction cannot drift."""

    labels: LabelEncoding

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def feature_names(self) -> Sequence[str]: ...

    @abstractmethod
    def features(self, chunk: Chunk) -> Matrix:
        """`width` columns. An index or category that training never saw adds nothing."""

    def block(self, chunk: Chunk) -> Block:
        """Features, labels and row weights. Where no value changes, the features are not copied."""
        return self.labels.block(self.features(chunk), chunk.targets)

    @abstractmethod
    def drift(self, chunk: Chunk) -> Drift: ...

    @abstractmethod
    def describe_drift(self, drift: Drift) -> tuple[dict[str, Any], list[str]]:
        """Keys for `--json` (columns, rows_without_label, bad_rows), and warnings for a person."""

    @abstractmethod
    def positions_in(self, previous: "Encoding") -> np.ndarray:
        """For each feature, its position in `previous`, by the file's index or by name, or else -1."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...


@storable("plan")
@dataclass(frozen=True)
class Plan:
    encoding: Encoding
    summary: DataSummary
    # Keys for `--json`: what was done with each column, and the rows that were left out.
    report: dict[str, Any]
    # The same for a person, a line each.
    messages: list[str]
    # What was lost or is in doubt. These are shown however quiet the run is.
    warnings: list[str] = field(default_factory=list)
    # The input columns that are read otherwise than for the initial model, whose weights start at 0.
    restarted: list[str] = field(default_factory=list)
    # Whether that is so of the labels, and so of all weights.
    starts_afresh: bool = False


class Profile(ABC):
    """What some chunks say about the whole input. Its size does not grow with the rows."""

    @abstractmethod
    def merge(self, other: "Profile") -> "Profile":
        """The profile of both, in any order and grouping. It may be this one, changed."""

    @abstractmethod
    def plan(self, options: DataOptions, task: Task | None, previous: Encoding | None) -> Plan:
        """Settle the encoding. With no `task` the labels decide; `previous` is a warm start's."""


@dataclass(frozen=True)
class Request:
    """What to read from each row."""

    options: DataOptions
    # The model that the rows are for, if there is one yet.
    encoding: Encoding | None = None
    labelled: bool = True
    keep: tuple[str, ...] = ()


class Source(ABC):
    """Input that workers can read in parallel."""

    options: DataOptions

    @abstractmethod
    def splits(self, workers: int) -> Sequence[Any]:
        """Parts of the input, in input order. Each has `.size`, its bytes, to balance the workers."""

    @abstractmethod
    def read(self, split: Any) -> Iterator[Chunk]:
        """A split's rows in order, in chunks of bounded size. A chunk may have no rows."""

    @abstractmethod
    def identity(self) -> Any:
        """A JSON value that changes whenever the input or the way to read it does."""

"""A trained linear model, and its file."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flinkml_opt import storage
from flinkml_opt.data.encodings import encoding_from_json
from flinkml_opt.data.matrices import row_range
from flinkml_opt.data.source import Encoding
from flinkml_opt.errors import InputError, StorageError, UsageError
from flinkml_opt.model import document
from flinkml_opt.model.inputs import feature_matrices
from flinkml_opt.model.saved_loss import SavedLoss, class_positions
from flinkml_opt.objective.loss_functions import LinearPrediction
from flinkml_opt.objective.losses import PartialLossFunction
from flinkml_opt.objective.vectors import Floats, Matrix, WeightVector
from flinkml_opt.serialization import storable

# Rows are scored in slices of this many scores, so that memory does not grow with rows times classes.
SCORES_AT_ONCE = 1 << 22


@storable("model")
@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Weights in the input's units, with the encoding and the link that prediction needs."""

    weight_vector: WeightVector
    encoding: Encoding
    loss: SavedLoss
    # How the fit went, as JSON values. Prediction does not depend on it.
    training: dict[str, Any]

    def __post_init__(self) -> None:
        classes, width = len(self.classes or ()), self.encoding.width
        shape = (classes, width) if classes > 2 else (width,)
        weights = self.weight_vector.weights
        if weights.shape != shape:
            raise UsageError(f"the weights have shape {weights.shape}, and the encoding needs {shape}")
        if not (np.isfinite(weights).all() and np.isfinite(self.intercept).all()):
            raise UsageError("a weight is not a finite number")

    @classmethod
    def of(
        cls,
        weight_vector: WeightVector,
        encoding: Encoding,
        partial_loss: PartialLossFunction,
        training: dict[str, Any] | None = None,
    ) -> "Model":
        loss = SavedLoss.of(partial_loss, len(encoding.labels.classes or ()))
        return cls(weight_vector, encoding, loss, training or {})

    @property
    def weights(self) -> Floats:
        """Shape (d,), or (k, d) for k > 2 classes."""
        return self.weight_vector.weights

    @property
    def intercept(self) -> Any:
        return self.weight_vector.intercept

    @property
    def classes(self) -> list[Any] | None:
        """The original labels (of two, the positive one is last), or None for a regression."""
        classes = self.encoding.labels.classes
        return None if classes is None else list(classes)

    @property
    def class_array(self) -> np.ndarray:
        """`classes` in the one type that holds them all, or else as objects."""
        kinds = set(map(type, self.classes or ()))
        return np.array(self.classes, None if len(kinds) == 1 or kinds == {int, float} else object)

    @property
    def feature_names(self) -> Sequence[str]:
        return self.encoding.feature_names()

    @property
    def has_probabilities(self) -> bool:
        return self.classes is not None and self.loss.link == "logit"

    def predict(self, X: Any) -> np.ndarray:
        """A label or a value for each row.

        `X` is an array or a sparse matrix with a column for each weight or, for a model that was trained
        on a table, a data frame, an Arrow table or a list of dicts with the table's columns.
        """
        return np.concatenate([self.predictions_of(scores) for scores in self.score_slices(X)])

    def predictions_of(self, scores: Floats) -> np.ndarray:
        if self.classes is None:
            return self.loss.values(scores)
        labels: np.ndarray = self.class_array[class_positions(scores)]
        return labels

    def scores(self, X: Any) -> Floats:
        """w . x + b for each row: shape (n,), or (n, k) for k > 2 classes."""
        return np.concatenate(list(self.score_slices(X)))

    def score_slices(self, X: Any) -> Iterator[Floats]:
        """`scores` for a bounded number of rows at a time. There is one slice at least."""
        return self.slices_of(feature_matrices(X, self.encoding))

    def slices_of(self, matrices: Iterable[Matrix]) -> Iterator[Floats]:
        """The same, for rows that the encoding has made into features."""
        empty = True
        for features in matrices:
            for _, scores in sliced_scores(features, self.weight_vector):
                empty = False
                yield scores
        if empty:
            yield np.empty((0, *np.shape(self.intercept)))

    def probabilities(self, X: Any) -> Floats:
        """Shape (n, k), with a column for each of `classes`."""
        if not self.has_probabilities:
            raise UsageError(f"the {self.loss.name} loss gives no probabilities; the logistic loss does")
        return np.concatenate([np.exp(self.loss.log_probabilities(s)) for s in self.score_slices(X)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. A reader of `path` sees the old file or the new one, never a part."""
        with storage.atomic_write(storage.absolute(path)) as stream:
            stream.writelines(self._pieces())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        with storage.open_read(storage.absolute(path)) as stream:
            try:
                content = stream.read(document.HEAD_BYTES)
                if content.lstrip().startswith(b"{"):
                    content += stream.read()
            except OSError as error:
                raise StorageError(f"cannot read {path}: {error}") from error
        return cls.from_bytes(content, os.fspath(path))

    def to_bytes(self) -> bytes:
        return b"".join(self._pieces())

    @classmethod
    def from_bytes(cls, content: bytes, origin: str = "the model") -> "Model":
        fields = document.parse(content, origin)
        try:
            weights, intercept = (document.numbers(fields[key], key) for key in ("weights", "intercept"))
            if intercept.shape != weights.shape[:-1]:
                raise ValueError("the weights and the intercept are for different numbers of classes")
            loss = SavedLoss(**fields["loss"])
            loss.built_in()
            encoding, training = encoding_from_json(fields["encoding"]), fields["training"]
            return cls(WeightVector(weights, intercept), encoding, loss, document.checked_training(training))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{origin}: the model file is damaged: {cause}") from error

    def _pieces(self) -> Iterator[bytes]:
        fields = {
            "loss": dataclasses.asdict(self.loss),
            "training": self.training,
            "encoding": self.encoding.to_json(),
            "intercept": self.intercept,
        }
        return document.dump(fields, self.weight_vector.weights)

    def __reduce__(self) -> tuple[Any, ...]:
        # Beam pickles a model to send it to a worker, and the file's form leaves an encoding's caches behind.
        return Model.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        classes = "" if self.classes is None else f", classes={self.classes}"
        return f"Model(loss={self.loss.name!r}, features={self.encoding.width}{classes})"


def scores_of(features: Matrix, weights: WeightVector) -> Floats:
    return LinearPrediction().predict(features, weights)


def sliced_scores(features: Matrix, weights: WeightVector) -> Iterator[tuple[slice, Floats]]:
    """Each slice of the rows, with its scores."""
    count, step = features.shape[0], max(1, SCORES_AT_ONCE // np.size(weights.intercept))
    if count > step and not isinstance(features, np.ndarray):
        # SciPy would otherwise copy all the weights into this order for every slice.
        weights = WeightVector(np.asfortranarray(weights.weights), weights.intercept)
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        yield rows, scores_of(row_range(features, rows) if count > step else features, weights)

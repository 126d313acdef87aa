"""What a model remembers of its loss: enough to turn scores into predictions without the loss's code."""

import dataclasses
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from flinkml_opt.objective.losses import Link, Multinomial, PartialLossFunction
from flinkml_opt.objective.named_losses import LOSSES, loss_name
from flinkml_opt.objective.vectors import Floats
from flinkml_opt.serialization import storable


@storable("saved-loss")
@dataclass(frozen=True)
class SavedLoss:
    # The name that `--loss` takes. That of a user's class, `module:Class`, is a note and is never imported.
    name: str
    parameters: dict[str, Any]
    link: Link
    # Whether more than two classes were fitted together, and not each against the rest.
    multinomial: bool

    def __post_init__(self) -> None:
        if self.link not in get_args(Link):
            raise ValueError(f"the link is {self.link!r}, and must be one of {', '.join(get_args(Link))}")
        if not isinstance(self.name, str) or not isinstance(self.parameters, dict):
            raise ValueError("the loss needs a name and parameters")
        if not all(isinstance(value, int | float | str | None) for value in self.parameters.values()):
            raise ValueError("a parameter of the loss is neither a number nor text")
        if not isinstance(self.multinomial, bool):
            raise ValueError(f'"multinomial" is {self.multinomial!r}, and must be true or false')

    @classmethod
    def of(cls, loss: PartialLossFunction, classes: int) -> "SavedLoss":
        fields: Any = dataclasses.fields(loss) if dataclasses.is_dataclass(loss) else ()
        values = {field.name: getattr(loss, field.name) for field in fields}
        values = {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}
        return cls(
            loss_name(loss),
            {name: v for name, v in values.items() if isinstance(v, int | float | str | None)},
            loss.link,
            classes > 2 and isinstance(loss.for_many_classes(), Multinomial),
        )

    def built_in(self) -> PartialLossFunction | None:
        """The loss itself, unless it was a user's class."""
        return LOSSES[self.name](**self.parameters) if self.name in LOSSES else None

    @property
    def has_deviance(self) -> bool:
        """Whether the loss is half a deviance."""
        return self.name in ("squared", "poisson", "gamma", "tweedie")

    def values(self, scores: Floats) -> Floats:
        """A regression's predictions."""
        return np.exp(scores) if self.link == "log" else scores

    def log_probabilities(self, scores: Floats) -> Floats:
        """Shape (n, k), for the link "logit". They stay finite where a probability rounds to 0."""
        if scores.ndim == 1:
            return _log_sigmoid(np.stack([-scores, scores])).T
        logs = self.log_odds(scores)
        largest, rest = normalisers(logs)
        shifted: Floats = logs - largest[:, None]
        shifted -= rest[:, None]
        return shifted

    def log_odds(self, scores: Floats) -> Floats:
        """Log probabilities of more than two classes, but for a constant in each row."""
        return scores if self.multinomial else _log_sigmoid(scores)


def normalisers(logs: Floats) -> tuple[Floats, Floats]:
    """Each row's log-sum-exp in two terms. Their sum would round away how near a probability is to 1."""
    largest = logs.max(axis=1)
    shifted = logs - largest[:, None]
    return largest, np.log(np.exp(shifted, out=shifted).sum(axis=1))


def class_positions(scores: Floats) -> np.ndarray:
    """The position of each row's predicted class. A tie goes to the earlier one, as in scikit-learn."""
    return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)


def _log_sigmoid(scores: Floats) -> Floats:
    logs: Floats = np.minimum(scores, 0.0) - np.log1p(np.exp(-np.abs(scores)))
    return logs

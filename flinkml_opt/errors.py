"""The errors that users see. Each carries the exit status of a command that ends with it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# Quoted text is the user's, and stays as it is. So do Beam's flags, which `PipelineOptions` takes as flags.
_QUOTED_OR_FLAG = re.compile(
    r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")|(?<![^\s(])--"""
    r"(?!runner|streaming|json|help|(?:aws|azure|direct|environment|flink|hdfs|job|prism|s3)_)"
    r"(?P<name>[a-z][a-z0-9_]+)(?P<value> '[^'\n]*'| (?:logistic|squared|poisson)\b)?"
)
_PARAMETERS = {
    "--loss logistic": "loss_function=LogisticLoss()",
    "--loss poisson": "loss_function=PoissonLoss()",
    "--loss squared": "loss_function=SquaredLoss()",
    "--loss": "loss_function",
    "--penalty": "regularization_penalty",
    "--no_intercept": "fit_intercept=False",
}
_KEEPS_FLAGS = ContextVar("keeps_flags", default=False)


@contextmanager
def keeping_flags() -> Iterator[None]:
    """Messages are written with flags. Outside this block, they name Python's parameters instead."""
    token = _KEEPS_FLAGS.set(True)
    try:
        yield
    finally:
        _KEEPS_FLAGS.reset(token)


def for_reader(message: str, parameters: Mapping[str, str] | None = None) -> str:
    """`parameters` has a caller's own spellings, such as {"--cv": "folds"}."""
    spellings = {**_PARAMETERS, **(parameters or {})}

    def respell(found: re.Match[str]) -> str:
        if not found["name"] or found[0] in spellings:
            return spellings.get(found[0], found[0])
        name = spellings.get(f"--{found['name']}", found["name"])
        return f"{name}={found['value'][1:]}" if found["value"] else name

    return message if _KEEPS_FLAGS.get() else _QUOTED_OR_FLAG.sub(respell, message)


class FlinkMLError(Exception):
    """A failure whose message tells the whole story, so that no traceback is needed."""

    exit_status = 1
    # For `for_reader`. An interface with names of its own sets them on an error that passes through it.
    parameters: Mapping[str, str] | None = None

    def __str__(self) -> str:
        return for_reader(super().__str__(), self.parameters)


class UsageError(FlinkMLError, ValueError):
    """A parameter or flag is wrong, or the parameters do not go together."""

    exit_status = 2


class MissingExtraError(UsageError, ImportError):
    """An optional library is needed and absent."""


class InputError(FlinkMLError, ValueError):
    """The data or a model file is bad. The message names the place and the cause."""

    exit_status = 2


class DivergenceError(FlinkMLError, ArithmeticError):
    """The objective rose or stopped being finite."""

    exit_status = 3


class NotConvergedError(FlinkMLError):
    """The solver did not reach its tolerance, or the problem has no optimum."""

    exit_status = 3


class StorageError(FlinkMLError):
    """A file could not be written or read back."""


class DamagedFileError(StorageError):
    """A file of the work directory is missing, or does not hold what was written."""


class EngineError(FlinkMLError):
    """The runner could not be started or reached. Trying again would not help."""


class JobError(EngineError):
    """A job failed on the runner, as when a worker dies. It may pass if it runs again."""


class FlinkMLWarning(UserWarning):
    """Something was lost or is in doubt."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional library into its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed. In a clone of flinkml-opt, run: pip install ".[{extra}]"'
        ) from error

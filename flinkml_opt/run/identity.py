"""Digests of a run's input and settings, which decide whether a checkpoint is its own."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

from flinkml_opt.run.workspace import RunIdentity
from flinkml_opt.serialization import settings_of


def identity_of(inputs: list[Any], settings: Any, purpose: str | None, trusting: bool) -> RunIdentity:
    """An input of None cannot be verified. `trusting` takes the user's word for all such things."""
    unverified = ["the input"] if None in inputs else []
    inputs_digest, settings_digest = _digest(inputs, unverified), _digest(settings, unverified)
    purpose_digest = _digest(purpose, []) if purpose else settings_digest
    doubt = unverified[0] if unverified and not trusting else None
    return RunIdentity(inputs_digest, settings_digest, purpose_digest, doubt)


def _digest(value: Any, unverified: list[str]) -> str:
    def plain(part: Any) -> Any:
        if isinstance(part, np.generic):
            return part.item()
        if isinstance(part, np.ndarray):
            return [part.shape, hashlib.sha256(part.tobytes()).hexdigest()]
        kind = type(part)
        if kind.__module__.startswith("pyarrow"):
            return part.to_pylist()
        if not kind.__module__.startswith("flinkml_opt."):
            unverified.append(f"the class {kind.__qualname__}")
        if dataclasses.is_dataclass(kind):
            return [kind.__qualname__, settings_of(part)]
        attributes = getattr(part, "__dict__", {}).items()
        return [kind.__qualname__, {name: x for name, x in attributes if isinstance(x, int | float | str)}]

    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()

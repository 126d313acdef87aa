"""Large elements of a PCollection by reference, on a runner that keeps them in this process anyway.

FnApiRunner copies a PCollection five times for each stage that reads it, which takes longer than a pass.
"""

import secrets
import weakref
from dataclasses import dataclass
from typing import Any

from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

# This runner works within `Pipeline.run`, so values can live as long as it does, whatever the job's fate.
_SHELVES: weakref.WeakKeyDictionary[Any, dict[str, dict[str, Any]]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class _Reference:
    key: str


class Shelf:
    """On other runners, and in other processes, a value stands for itself."""

    def __init__(self, runner: Any) -> None:
        self._name = secrets.token_hex(8)
        if isinstance(runner, FnApiRunner):
            _SHELVES.setdefault(runner, {})[self._name] = {}

    def put(self, value: Any) -> Any:
        if (values := self._values()) is None:
            return value
        values[key := secrets.token_hex(8)] = value
        return _Reference(key)

    def get(self, element: Any) -> Any:
        return (self._values() or {})[element.key] if isinstance(element, _Reference) else element

    def clear(self) -> None:
        if values := self._values():
            values.clear()

    def _values(self) -> dict[str, Any] | None:
        found = (shelves[self._name] for shelves in list(_SHELVES.values()) if self._name in shelves)
        return next(found, None)

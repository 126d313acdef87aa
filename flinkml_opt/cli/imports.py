"""Half of Beam's import goes to connectors and libraries that no command uses. This leaves them out."""

import gc
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Beam imports each of these if it can, and does without it otherwise.
_OPTIONAL = {"pandas", "bson", "apache_beam.io.gcp.bigquery"}
_FILE_SYSTEMS = {
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.gcsfilesystem",
    "apache_beam.io.hadoopfilesystem",
}
# Beam and SciPy insist on these, and then leave them untouched.
_SELDOM_USED = {"httplib2", "yaml", "numpy.f2py", "numpy.testing"}


def trim_imports(argv: Sequence[str]) -> None:
    # Beam's file systems are needed for a URL, and their clients use the seldom used modules.
    if any("://" in word for word in argv):
        sys.meta_path.insert(0, _Finder(_OPTIONAL, set()))
    else:
        sys.meta_path.insert(0, _Finder(_OPTIONAL | _FILE_SYSTEMS, _SELDOM_USED))


@dataclass(frozen=True)
class _Finder:
    # Only while Beam loads, so that a user's class can still import any of them.
    hidden: set[str]
    deferred: set[str]

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if _beam_is_loading():
            gc.freeze()  # what an import has made stays, and the collector need not search it
            if name in self.hidden:
                raise ModuleNotFoundError(f"{name} is left out of Beam's import", name=name)
        spec = PathFinder.find_spec(name, path) if name in self.deferred else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _OnFirstUse(name, spec.loader.path)
        return spec


class _OnFirstUse(SourceFileLoader):
    """The standard `LazyLoader` would wake when Beam sizes an object, which looks into every module."""

    def exec_module(self, module: ModuleType) -> None:
        lock, names, started = threading.RLock(), vars(module), False

        def load(name: str) -> Any:
            nonlocal started
            with lock:  # other threads wait here, and the module's own imports pass through
                if not started:
                    started = True
                    SourceFileLoader.exec_module(self, module)
            if name not in names:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return names[name]

        names["__getattr__"] = load


def _beam_is_loading() -> bool:
    # Its package sets the version last.
    return "apache_beam" in sys.modules and not hasattr(sys.modules["apache_beam"], "__version__")

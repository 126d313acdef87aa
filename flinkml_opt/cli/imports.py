"""Half of Beam's import goes to connectors and libraries that no command uses. This leaves them out."""

import gc
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Beam imports each of these if it can, and does without it otherwise.
_OPTIONAL = {
    "pandas",
    "bson",
    "apache_beam.io.gcp.bigquery",
    "apache_beam.io.aws.s3filesystem",
    "apache_beam.io.azure.blobstoragefilesystem",
    "apache_beam.io.gcp.gcsfilesystem",
    "apache_beam.io.hadoopfilesystem",
}
# Beam and SciPy insist on these, and then leave them untouched.
_SELDOM_USED = {"httplib2", "yaml", "numpy.f2py", "numpy.testing", "numpy.ma", "numpy.polynomial"}
# A name that each package sets near the end of its import.
_SIGN_OF_LOADED = {"apache_beam": "__version__", "scipy.sparse": "csr_array"}


def trim_imports(argv: Sequence[str]) -> None:
    # A URL, a cluster's address or a user's `module:Class` may need any part of Beam.
    if not any(":" in word for word in argv):
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """It acts only while Beam or SciPy loads. Later imports are as usual."""

    def __init__(self) -> None:
        self._deferred = set(_SELDOM_USED)
        self._stand_ins: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not any(map(_is_loading, _SIGN_OF_LOADED)):
            self._withdraw_stand_ins()
            return None
        gc.freeze()  # what an import has made stays, and the collector need not search it
        if name in _OPTIONAL:
            raise ModuleNotFoundError(f"{name} is left out of Beam's import", name=name)
        return ModuleSpec(name, self) if name in self._deferred else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        # The standard `LazyLoader` would wake when Beam sizes an object, which looks into every module.
        def attribute(name: str) -> Any:
            self._deferred.discard(stand_in.__name__)
            self._withdraw_stand_ins()
            return getattr(importlib.import_module(stand_in.__name__), name)

        vars(stand_in)["__getattr__"] = attribute
        self._stand_ins.append(stand_in.__name__)

    def _withdraw_stand_ins(self) -> None:
        """Those who hold one keep it, and the next import gets the module itself."""
        while self._stand_ins:
            del sys.modules[self._stand_ins.pop()]


def _is_loading(package: str) -> bool:
    return package in sys.modules and _SIGN_OF_LOADED[package] not in vars(sys.modules[package])

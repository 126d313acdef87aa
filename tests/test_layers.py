"""Imports point one way, wherever in a file they stand."""

import ast
from graphlib import TopologicalSorter

from tests.support import ROOT

LAYERS = [
    *("errors", "threads", "scratch", "storage", "serialization", "objective", "solvers", "data", "model"),
    *("run", "dataflow", "runners", "optimizers", "sklearn", "cli"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "flinkml_opt").rglob("*.py")
}
del MODULES["flinkml_opt"]  # it names the public classes, and imports each when it is asked for


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imports_of(path)) for module, path in MODULES.items()}


def layer(module):
    return LAYERS.index(module.split(".")[1])


def test_each_layer_uses_only_those_before_it():
    pairs = [(module, used) for module, names in IMPORTS.items() for used in names & MODULES.keys()]
    assert [pair for pair in pairs if layer(pair[1]) > layer(pair[0])] == []


def test_no_import_goes_in_a_circle():
    TopologicalSorter(IMPORTS).prepare()  # raises CycleError, with the modules


def test_below_the_dataflow_only_storage_names_beam():
    naming = [module for module, names in IMPORTS.items() if any(n.startswith("apache_beam") for n in names)]
    assert {LAYERS[layer(module)] for module in naming if layer(module) < LAYERS.index("dataflow")} <= {
        "storage"
    }

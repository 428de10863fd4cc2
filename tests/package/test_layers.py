"""Imports point one way, as docs/architecture.md describes. Lazy and typing-only imports count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "rarefit"

# A part never imports from a line above its own.
LAYERS = [
    "__init__ formula plot sklearn",
    "api fit",
    "diagnostics reporting",
    "inference prediction scanning tables",
    "models",
    "data",
    "common runtime",
    "_kernels exceptions _display _lazy _messages _optional _types _version",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imported(path):
    """The dotted name of everything that a file imports."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def within(name, known):
    """The longest of the known names with which a dotted name starts; else it comes from the package's top."""
    return max((each for each in known if f"{name}.".startswith(f"{each}.")), key=len, default="__init__")


IMPORTS = {
    module: [name.partition(".")[2] for name in imported(path) if name.partition(".")[0] == "rarefit"]
    for module, path in MODULES.items()
}


def test_every_module_has_a_layer():
    assert [module for module in MODULES if within(module, DEPTH) == "__init__"] == ["__init__"]


def test_imports_point_down_and_parts_form_no_cycle():
    graph = {part: set() for part in DEPTH}
    for module, names in IMPORTS.items():
        graph[within(module, DEPTH)] |= {within(name, DEPTH) for name in names} - {within(module, DEPTH)}
    assert [(part, other) for part in graph for other in graph[part] if DEPTH[other] < DEPTH[part]] == []
    assert set(TopologicalSorter(graph).static_order()) == set(DEPTH)


def test_features_do_not_know_the_parts_of_a_model():
    """Only a feature that is for one kind of model alone may name it."""
    parts = ("models.families.", "models.random.", "models.penalties.", "_kernels.random.", "_kernels.penalties.")
    knowing = {
        module
        for module, names in IMPORTS.items()
        if module.startswith(("diagnostics", "reporting", "plot", "fit"))
        and any(name.startswith(parts) and ".base." not in name for name in names)
    }
    assert knowing == {"diagnostics.families"}


def test_modules_form_no_cycle():
    known = {module.removesuffix(".__init__"): module for module in MODULES}
    graph = {module: {known[within(name, known)] for name in names} - {module} for module, names in IMPORTS.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_no_module_imports_a_private_name():
    last_parts = [(module, name.rpartition(".")[2]) for module, names in IMPORTS.items() for name in names]
    assert [(module, name) for module, name in last_parts if name.startswith("_") and not name.endswith("__")] == []


def test_tests_do_not_import_each_other():
    assert [path.name for path in ROOT.glob("tests/*/*.py") if any(n.startswith("test_") for n in imported(path))] == []

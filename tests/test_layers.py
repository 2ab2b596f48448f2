"""Imports point one way. Those inside functions count too."""

import ast
import collections
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = {"kernels_numba": "kernels_numba", "autodiff": "autodiff", "autodiff_perf": "perf"}
LAYERS = [
    "kernels_numba",
    "autodiff.core",
    "autodiff.primitives",
    "autodiff.transforms",
    "autodiff.control",
    "autodiff.compiler",
    "autodiff.sparsity",
    "autodiff.numpy_api",
    "autodiff.tensor",
    "autodiff.complex_api",
    "autodiff.eager",
    "autodiff.static",
    "autodiff.special",
    "autodiff.linalg",
    "autodiff.array_api",
    "autodiff.tracing",
    "autodiff.func",
    "autodiff.paddle_api",
    "autodiff.sparse",
    "autodiff.testing",
    "autodiff",
    "autodiff_perf",
]


def layer(module):
    return next(index for index, name in enumerate(LAYERS) if f"{module}.".startswith(f"{name}."))


def statements(tree, at_run_time=False):
    """Every statement, however deep. At run time, not those under `if TYPE_CHECKING`."""
    skips = at_run_time and isinstance(tree, ast.If) and ast.unparse(tree.test) == "TYPE_CHECKING"
    for child in tree.orelse if skips else ast.iter_child_nodes(tree):
        if not isinstance(child, ast.expr):
            yield child
            yield from statements(child, at_run_time)


def imported_modules(tree, package, modules, at_run_time=False):
    """Those of `modules` that are named by the imports in `tree`, a file in `package`."""
    names = []
    for node in statements(tree, at_run_time):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
            base = ".".join(filter(None, [*parents, node.module]))
            members = [f"{base}.{alias.name}" for alias in node.names]
            names += [member if member in modules else base for member in members]
    return {name for name in names if name in modules}


@pytest.fixture(scope="module")
def sources():
    """By each module's name, its text, its syntax tree and its package."""
    found = {}
    for top, folder in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            package = ".".join([top, *path.parent.relative_to(ROOT / folder).parts])
            text = path.read_text(encoding="utf-8")
            name = package if path.stem == "__init__" else f"{package}.{path.stem}"
            found[name] = text, ast.parse(text), package
    assert set(FOLDERS) <= set(found)
    return found


def imports(sources, at_run_time):
    return {
        module: imported_modules(tree, package, sources, at_run_time) - {module}
        for module, (_, tree, package) in sources.items()
    }


def test_a_module_imports_only_from_its_own_layer_and_earlier_ones(sources):
    backward = [
        f"{module} imports {target}"
        for module, targets in imports(sources, at_run_time=False).items()
        for target in targets
        if layer(target) > layer(module)
    ]
    assert not backward


def test_every_package_has_its_place_in_the_order():
    packages = {f"autodiff.{path.parent.name}" for path in ROOT.glob("autodiff/*/__init__.py")}
    assert packages <= set(LAYERS)


def test_no_modules_import_each_other_in_a_cycle(sources):
    graphlib.TopologicalSorter(imports(sources, at_run_time=True)).prepare()


def test_no_two_classes_share_a_name(sources):
    nodes = (node for _, tree, _ in sources.values() for node in statements(tree))
    counts = collections.Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_primitives_are_declared_in_two_packages(sources):
    folders = {
        module.split(".")[1]
        for module, (text, tree, _) in sources.items()
        if "Primitive" in text
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Primitive"
    }
    assert folders - {"compiler"} == {"primitives", "control"}  # the compiler has one for itself


def test_importing_loads_only_what_is_needed_so_far():
    program = """
import sys, autodiff
assert not {"autodiff.compiler", "autodiff.tracing"} & set(sys.modules)
assert {"func", "Hessian"} <= set(dir(autodiff)) and not hasattr(autodiff, "other")
autodiff.func.grad, autodiff.linalg.expm, autodiff.sparse.solve, autodiff.static.data
autodiff.testing.grad_check, autodiff.special.erf, autodiff.primitives.add_p
from autodiff import *
assert not {"dask", "numba", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import top.high", {"top.high"}),
        ("from top import high, name", {"top.high", "top"}),
        ("from . import leaf", {"top.low.leaf"}),
        ("from .leaf import name", {"top.low.leaf"}),
        ("from ..high import name", {"top.high"}),
        ("def late():\n    from .. import high", {"top.high"}),
        ("import numpy", set()),
    ],
)
def test_every_form_of_import_is_seen(source, expected):
    modules = {"top", "top.high", "top.low", "top.low.leaf"}
    assert imported_modules(ast.parse(source), "top.low", modules) == expected


def test_an_import_for_annotations_counts_for_layers_but_not_for_cycles():
    tree, modules = ast.parse("if TYPE_CHECKING:\n    import top.high"), {"top.high"}
    assert imported_modules(tree, "top", modules) == modules
    assert imported_modules(tree, "top", modules, at_run_time=True) == set()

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


class WithoutTypeChecking(ast.NodeTransformer):
    def visit_If(self, node):
        return (
            node.orelse if ast.unparse(node.test) == "TYPE_CHECKING" else self.generic_visit(node)
        )


def imported_modules(source, package, modules, at_run_time=False):
    """Those of `modules` that are named by the imports in `source`, a file in `package`."""
    names = []
    tree = ast.parse(source)
    for node in ast.walk(WithoutTypeChecking().visit(tree) if at_run_time else tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
            base = ".".join(filter(None, [*parents, node.module]))
            members = [f"{base}.{alias.name}" for alias in node.names]
            names += [member if member in modules else base for member in members]
    return set(names) & set(modules)


def imports(at_run_time):
    files = {}
    for top, folder in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            package = ".".join([top, *path.parent.relative_to(ROOT / folder).parts])
            files[package if path.stem == "__init__" else f"{package}.{path.stem}"] = path, package
    assert set(FOLDERS) <= set(files)
    return {
        module: imported_modules(path.read_text(encoding="utf-8"), package, files, at_run_time)
        - {module}
        for module, (path, package) in files.items()
    }


def test_a_module_imports_only_from_its_own_layer_and_earlier_ones():
    backward = [
        f"{module} imports {target}"
        for module, targets in imports(at_run_time=False).items()
        for target in targets
        if layer(target) > layer(module)
    ]
    assert not backward


def test_every_package_has_its_place_in_the_order():
    packages = {f"autodiff.{path.parent.name}" for path in ROOT.glob("autodiff/*/__init__.py")}
    assert packages <= set(LAYERS)


def test_no_modules_import_each_other_in_a_cycle():
    graphlib.TopologicalSorter(imports(at_run_time=True)).prepare()


def source_nodes(kind):
    for folder in FOLDERS.values():
        for path in (ROOT / folder).rglob("*.py"):
            tree = ast.parse(path.read_text(encoding="utf-8"))
            yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_no_two_classes_share_a_name():
    counts = collections.Counter(node.name for _, node in source_nodes(ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_primitives_are_declared_in_two_packages():
    folders = {
        path.relative_to(ROOT).parts[1]
        for path, call in source_nodes(ast.Call)
        if getattr(call.func, "id", None) == "Primitive"
    }
    assert folders - {"compiler"} == {"primitives", "control"}  # the compiler has one for itself


def test_importing_loads_only_what_is_needed_so_far():
    program = """
import sys, autodiff
assert not {"autodiff.compiler", "autodiff.tracing"} & set(sys.modules)
assert {"func", "Hessian"} <= set(dir(autodiff)) and not hasattr(autodiff, "other")
autodiff.func.grad, autodiff.linalg.expm, autodiff.sparse.solve, autodiff.static.data
autodiff.testing.grad_check, autodiff.special.erf, autodiff.primitives.__all__
from autodiff import *
assert not {"numba", "scipy"} & set(sys.modules)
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
    assert imported_modules(source, "top.low", modules) == expected


def test_an_import_for_annotations_counts_for_layers_but_not_for_cycles():
    source, modules = "if TYPE_CHECKING:\n    import top.high", {"top.high"}
    assert imported_modules(source, "top", modules) == modules
    assert imported_modules(source, "top", modules, at_run_time=True) == set()

"""The tables of docs/operations.md come from the code. Run this file to write them again."""

import importlib
import re
from pathlib import Path

import numpy as np

from autodiff import to_tensor
from autodiff.numpy_api.registry import (
    COMPLEX_IMPLEMENTATIONS,
    IMPLEMENTATIONS,
    SCIPY_UFUNCS,
    name_of,
)

PAGE = Path(__file__).parents[1] / "docs" / "operations.md"
KINDS = {
    "Elementwise": "arithmetic elementary emath rounding special",
    "Selection and tests": "conditions logic",
    "Reductions and statistics": "groups quantiles reductions statistics",
    "Order, differences, curves": "calculus curves sorting",
    "Shapes": "axes diagonals shapes tiling",
    "Joining and splitting": "joining",
    "Taking and putting": "taking",
    "Creation, from a tensor or with `like=`": "creation",
    "Products": "einsum products tensor_products",
    "Linear algebra": "eigenvalues linalg norms",
    "Fourier transforms": "fourier",
    "Others": "",
}
"""For each row, the modules whose functions it lists."""
OURS = {"special": "reference.md#autodiffspecial", "linalg": "matrix-functions.md"}
OF_ANY_DTYPE = {
    **dict.fromkeys([np.common_type, np.iscomplexobj, np.isrealobj, np.ndim, np.result_type], ()),
    np.shape: (),
    np.size: (),
    np.astype: (complex,),
    np.can_cast: (float,),
    **dict.fromkeys([np.may_share_memory, np.shares_memory], (0,)),
}
"""These need no second implementation for complex tensors. With each, its other arguments."""


def kind_of(implementation):
    original = implementation.original
    if isinstance(original, np.ufunc) and not original.signature:
        return "Elementwise"
    module = implementation.function.__module__.rpartition(".")[2]
    usual = "Linear algebra" if name_of(original).startswith("np.linalg.") else "Others"
    return next((kind for kind, modules in KINDS.items() if module in modules.split()), usual)


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def numpy_table():
    rows = {kind: ([], []) for kind in KINDS}
    for original, implementation in IMPLEMENTATIONS.items():
        if (name := name_of(original)).startswith("np."):
            is_real = original not in COMPLEX_IMPLEMENTATIONS and original not in OF_ANY_DTYPE
            rows[kind_of(implementation)][is_real].append(name[3:])
    yield "| Kind, under `np.` | Real or complex | Real only |\n|---|---|---|"
    for kind, (both, real) in rows.items():
        if both or real:
            yield f"| {kind} | {listed(both)} | {listed(real)} |"


def scipy_table():
    yield "| Kind | Functions |\n|---|---|"
    for name, page in OURS.items():
        names = importlib.import_module(f"autodiff.{name}").__all__
        yield f"| [`autodiff.{name}`]({page}), on tensors or plain arrays | {listed(names)} |"
    yield f"| Ufuncs of `scipy.special`, on tensors | {listed(SCIPY_UFUNCS)} |"


def generated(text):
    for heading, table in (("NumPy", numpy_table()), ("SciPy", scipy_table())):
        text, count = re.subn(rf"(## {heading}\n\n)(\|.*\n)+", rf"\1{chr(10).join(table)}\n", text)
        assert count == 1
    return text


def test_the_tables_are_up_to_date():
    text = PAGE.read_text(encoding="utf-8")
    assert text == generated(text), "Run: python tests/test_operations_page.py"


def test_queries_take_complex_tensors():
    z = np.array([1j])
    for function, others in OF_ANY_DTYPE.items():
        assert function(to_tensor(z), *others) == function(z, *others), function


if __name__ == "__main__":
    PAGE.write_text(generated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")

"""docs/operations.md lists exactly what is implemented."""

import re
from pathlib import Path

import numpy as np

import autodiff
from autodiff.numpy_api.registry import IMPLEMENTATIONS, SCIPY_UFUNCS, name_of

PAGE = (Path(__file__).parents[1] / "docs" / "operations.md").read_text(encoding="utf-8")


def rows(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    cells = re.findall(r"^\|.*\| (`.*`) \|$", section, re.MULTILINE)
    return [set(re.findall("`(.+?)`", cell)) for cell in cells]


def test_numpy():
    implemented = {name for name in map(name_of, IMPLEMENTATIONS) if name.startswith("np.")}
    listed = {f"np.{name}" for row in rows("NumPy") for name in row}
    # An older NumPy lacks a few.
    assert implemented == {name for name in listed if "." in name[3:] or hasattr(np, name[3:])}


def test_scipy():
    assert rows("SciPy") == list(
        map(set, (autodiff.special.__all__, autodiff.linalg.__all__, SCIPY_UFUNCS))
    )

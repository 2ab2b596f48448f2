"""Every function and method shares entries with its operands exactly where NumPy's does."""

import copy
import re
import warnings

import numpy as np
import pytest
from sharing_rows import ROWS

from autodiff import Tensor, to_tensor
from autodiff.core.errors import UnsupportedError
from autodiff.numpy_api.registry import IMPLEMENTATIONS, name_of

LAYOUTS = {
    "C": lambda x: x.copy(),
    "Fortran": lambda x: x.T.copy().T,
    "rolled": lambda x: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0),
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}
RANDOM = np.random.default_rng(0)
VALUES = {
    "a": RANDOM.uniform(0.5, 2, (3, 3, 3)),
    "m": RANDOM.uniform(0.1, 0.2, (3, 3)) + np.diag([0.4, 0.5, 0.7]),
    "v": RANDOM.uniform(0.5, 2, 3),
    "n": RANDOM.integers(1, 9, (3, 3)),
}
WITHOUT_ARRAYS = {
    "device",
    "dtype",
    "item",
    "itemsize",
    "nbytes",
    "ndim",
    "shape",
    "size",
    "tolist",
}
UNSUPPORTED = {"argpartition", "choose", "partition"}


def plain(x):
    return x.numpy() if isinstance(x, Tensor) else np.array(x)


def observe(row, layout, convert):
    """All that a program could learn of what the row's results share."""
    named = set(re.findall(r"\w+", row))
    operands = {name: layout(convert(value)) for name, value in VALUES.items() if name in named}
    with np.errstate(all="ignore"):
        found = eval(row, {"np": np, "copy": copy, **operands})
    results = found if isinstance(found, list | tuple) else [found]
    results = [x for x in results if isinstance(x, Tensor | np.ndarray | np.number)]
    results = [
        x for x in results if x.shape or any(np.shares_memory(x, y) for y in operands.values())
    ]
    facts = {"operands": list(map(plain, operands.values()))}
    facts["shares"] = [np.shares_memory(x, y) for x in results for y in operands.values()]
    # The order of a new array shows in which of its reshapes are views.
    facts["order"] = [
        np.shares_memory(x, np.swapaxes(x, 0, axis).reshape(-1, order=order))
        for x in results
        for axis in range(x.ndim)
        for order in "CF"
    ]
    before = list(map(plain, results))
    for operand in operands.values():
        operand += 1
    facts["read"] = [plain(x) != old for x, old in zip(results, before, strict=True)]
    facts["read"] = [moved & (old == old) for moved, old in zip(facts["read"], before, strict=True)]
    facts["refused"] = []
    for x in results:
        if any(facts["shares"]):
            try:
                x[...] = 9 + np.arange(x.size).reshape(x.shape)
            except ValueError:
                facts["refused"].append(x.shape)
        elif isinstance(x, Tensor):
            x[...] = 0
    facts["written"] = list(map(plain, operands.values()))
    return facts


@pytest.mark.parametrize("row", ROWS)
def test_views_and_copies_are_numpys(row):
    for name, layout in LAYOUTS.items():
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            right = observe(row, layout, np.array)
        found = observe(row, layout, to_tensor)
        for fact in ("shares", "order", "refused"):
            assert found[fact] == right[fact], (name, fact)
        for fact in ("operands", "read", "written"):
            assert [x.shape for x in found[fact]] == [x.shape for x in right[fact]], (name, fact)
            ours, theirs = (np.concatenate([[], *x[fact]], axis=None) for x in (found, right))
            assert (abs(ours - theirs) <= 1e-13 * abs(theirs)).all(), (name, fact)


def test_every_function_has_a_row():
    supported = {name for name in map(name_of, IMPLEMENTATIONS) if name.startswith("np.")}
    assert not supported - set(re.findall(r"np\.[\w.]+", " ".join(ROWS)))


def test_every_method_has_a_row():
    tensor = to_tensor(VALUES["m"])
    supported = {name for name in dir(np.ndarray) if name[0] != "_" and hasattr(tensor, name)}
    used = set(re.findall(r"(?:\b[amvn]|\))\.(\w+)", " ".join(ROWS)))
    assert not supported - used - WITHOUT_ARRAYS - UNSUPPORTED


def test_a_scalar_becomes_an_array_that_can_be_shared():
    scalar = to_tensor([2.0])[0]
    array = alias = np.asarray(scalar, like=scalar)
    array *= 2
    assert (alias.item(), scalar.item()) == (4, 2)


def test_joining_into_a_part_that_is_still_to_be_read_is_refused():
    v = to_tensor([1.0, 2.0, 3.0])
    with pytest.raises(UnsupportedError, match=r"test_sharing\.py:\d+: out="):
        np.concatenate([v[1:], v[:1]], out=v)

"""What leans on Numba's private API is in one file, and gives way when that API changes."""

import inspect
import re
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import cpu
from numba.core.registry import CPUDispatcher

from autodiff.func import jit as compiled
from kernels_numba import internals, jit

ROOT = Path(__file__).parents[2]
PRIVATE = re.compile(
    r"numba\.(core|cpython|np|cloudpickle)\b|typing_context|targetctx|get_overload|disable_compile"
    r"|no_cfunc_wrapper|context\.(make_|nrt|pack_|unpack_|get_)"
)


def first(array):
    return array[0]


def test_no_other_file_uses_the_private_api():
    files = [path for top in ("autodiff", "kernels_numba") for path in (ROOT / top).rglob("*.py")]
    found = [path for path in files if PRIVATE.search(path.read_text(encoding="utf-8"))]
    assert found == [
        ROOT / "autodiff/tracing/njit/internals.py",
        ROOT / "kernels_numba/internals.py",
    ]


def test_a_kernel_needs_neither_the_private_option_nor_the_seal(monkeypatch):
    assert internals.without_c_entry()
    monkeypatch.setattr(jit, "_key", lambda name: None)
    monkeypatch.setattr(CPUDispatcher, "disable_compile", None)
    with monkeypatch.context() as changed:
        changed.delattr(cpu, "CPUTargetOptions")
        options = internals.without_c_entry()
    assert options == {}
    monkeypatch.setattr(internals, "without_c_entry", lambda: options)
    assert jit.compile_function(first, [jit.Array(np.float64)])(np.array([3.0])) == 3


def test_an_arrays_data_is_found_without_make_array(monkeypatch):
    find = internals._data

    class Changed:
        def __init__(self, context):
            self.context = context

        def __getattr__(self, name):
            return None if name == "make_array" else getattr(self.context, name)

    monkeypatch.setattr(internals, "_data", lambda context, *rest: find(Changed(context), *rest))
    load = internals.emitted(numba.float64, lambda builder, values: builder.load(values[0]))
    assert numba.njit(lambda array: load((array,)))(np.array([3.0])) == 3


def test_a_dispatcher_whose_class_is_closed_is_left_as_it_is():
    assert internals.preparing(len, str)([1, 2]) == 2
    assert internals.preparing(numba.njit(first), np.negative)(np.array([3.0])) == -3


@pytest.mark.parametrize("broken", [False, True])
def test_to_numba_works_with_and_without_borrowing(broken, monkeypatch):
    if broken:
        monkeypatch.setattr(internals, "_borrow", None)
    borrow = internals.borrowing.__wrapped__()
    assert inspect.isfunction(borrow) == broken
    monkeypatch.setattr(internals, "borrowing", lambda: borrow)
    x = np.array([1.0, 2.0])
    function = compiled(lambda x, flag: (np.sum(x * x), ~flag, flag)).to_numba(x, True)
    assert [function(x, True), function(2 * x, False)] == [(5, False, True), (20, True, False)]

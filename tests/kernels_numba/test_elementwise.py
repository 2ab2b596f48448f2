import subprocess
import sys

import numpy as np
import pytest

from kernels_numba import vector_math
from kernels_numba.elementwise import Elementwise
from kernels_numba.tiers import LARGE


def sum_and_product(a, b):
    return a + b, a * b


PAIR = Elementwise("test_pair", sum_and_product, sum_and_product, results=2)
WHERE = Elementwise("test_where", lambda c, a, b: c.select(a, b), np.where)
LESS = Elementwise("test_less", lambda a, b: a < b, np.less)
EXP = Elementwise("test_exp", vector_math.exp, np.exp)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "contiguous": lambda x: x,
    "unaligned and read-only": unaligned,
    "reversed": lambda x: x[..., ::-1],
    "transposed": np.asfortranarray,
    "row": lambda x: x[:1],
    "scalar": lambda x: x.dtype.type(3),
    "repeated": lambda x: np.broadcast_to(x.dtype.type(3), x.shape),
    "integer": lambda x: (5 * x).astype(np.int64),
    "boolean": lambda x: x > 0,
}


@pytest.fixture(params=["__call__", "compiled"])
def method(request):
    return request.param


@pytest.mark.parametrize("shape", [(0, 2), (1,), (8,), (2, 3), (131,), (3, LARGE // 3 + 2)])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_layouts(method, dtype, layout, shape):
    a, b = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    b = LAYOUTS[layout](b)
    found = getattr(PAIR, method)([a, b], shape, np.dtype(dtype))
    for result, expected in zip(found, sum_and_product(a, b.astype(dtype)), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
        assert result.flags.writeable


@pytest.mark.parametrize("size", [5, LARGE + 1])
def test_dtypes(method, size):
    x, whole = np.linspace(-3, 3, size), np.arange(size) % 3
    for kernel, operands, expected in [
        (WHERE, [x > 0, x, whole], np.where(x > 0, x, whole)),
        (WHERE, [x > 0, whole, np.int64(7)], np.where(x > 0, whole, 7)),
        (LESS, [whole, x], whole < x),
        (EXP, [x > 0], np.exp(1.0 * (x > 0))),
    ]:
        found = getattr(kernel, method)(operands, (size,), expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-15, strict=True)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_results_are_fresh(method, shape):
    twice = Elementwise("test_twice", lambda x: (x, x), lambda x: (x, x), results=2)
    x = np.ones(shape)
    first, second = getattr(twice, method)([x], shape, x.dtype)
    first[...], second[...] = 2, 3
    assert [entry.mean() for entry in (x, first, second)] == [1, 2, 3]


def test_small_inputs_do_not_import_numba():
    program = """
import sys, numpy as np
from kernels_numba import elementwise, indexing, matrices, reductions, vector_math
x, index = np.ones((2, 3, 3)), np.zeros((2, 3, 3), np.int64)
elementwise.Elementwise("exp", vector_math.exp, np.exp)([x], x.shape, x.dtype)
reductions.total(x, (1,), False)
indexing.scatter_add(indexing.gather(x, index, 1), index, 1, x.shape)
matrices.matmul(x, x, (True, True))
assert not {"numba", "llvmlite.binding"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)

import numpy as np
import pytest

from kernels_numba.absence import is_absent
from kernels_numba.matrices import matmul
from kernels_numba.tiers import LARGE

# (S, M, K, N)
SHAPES = [
    (0, 2, 2, 2),
    (2, 0, 2, 2),
    (2, 3, 0, 2),
    (1, 3, 1, 4),
    (2, 3, 4, 2),
    (2, 40, 1, 30),
    (3, 20, 5, 30),
    (1, 1, 2000, 1),
    (LARGE // 15 + 3, 2, 3, 5),
]
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
    "reversed": np.flip,
    "repeated": lambda x: np.broadcast_to(x[:1], x.shape),
}


def operands(shape, values, dtype):
    random, (stack, rows, depth, columns) = np.random.default_rng(0), shape
    shapes = (stack, rows, depth), (stack, depth, columns)
    return [random.choice(values, each).astype(dtype) for each in shapes]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_products_match_numpy(shape, dtype, layout):
    a, b = operands(shape, range(-9, 9), dtype)
    for pair in [(LAYOUTS[layout](a), b), (a, LAYOUTS[layout](b))]:
        np.testing.assert_array_equal(matmul(*pair), np.matmul(*pair), strict=True)


@pytest.mark.parametrize("special", [[], [np.inf], [np.inf, -np.inf, np.nan]], ids=str)
@pytest.mark.parametrize("absent", [(True, False), (False, True), (True, True)], ids=str)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@np.errstate(all="ignore")
def test_absent_terms_are_skipped(shape, dtype, absent, special):
    a, b = operands(shape, [-0.0] * 8 + [0.0, 1, -1, 2, -3, *special], dtype)
    left, right = a[..., None], b[:, None]
    skipped = (is_absent(left) & absent[0]) | (is_absent(right) & absent[1])
    found = matmul(a, b, absent)
    np.testing.assert_array_equal(found, np.where(skipped, 0, left * right).sum(2), strict=True)
    np.testing.assert_array_equal(is_absent(found), skipped.all(2))

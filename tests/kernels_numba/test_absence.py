import itertools

import numpy as np
import pytest

from kernels_numba.absence import ABSENT, is_absent, scale, scale_both
from kernels_numba.elementwise import Elementwise

VALUES = [-0.0, 0.0, 1.5, -2.0, 1e-30, -1e-30, np.inf, -np.inf, np.nan]
KERNELS = {f: Elementwise(f"test_{f.__name__}", f, f) for f in (scale, scale_both)}
FORMS = {
    "scalars": lambda f, a, b: np.array([f(x, y) for x, y in zip(a, b, strict=True)]),
    "tiny": lambda f, a, b: f(a, b),
    "long": lambda f, a, b: f(np.tile(a, (9, 1)), np.tile(b, (9, 1)))[8],
    "broadcast": lambda f, a, b: f(a[:: len(VALUES), None], b[: len(VALUES)]).ravel(),
    "lanes": lambda f, a, b: KERNELS[f].compiled([a, b], a.shape, a.dtype),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("function", KERNELS)
@np.errstate(all="ignore")
def test_products(function, dtype, form):
    a, b = np.array(list(itertools.product(VALUES, VALUES)), dtype).T
    gone = (a == 0) & np.signbit(a) | (b == 0) & np.signbit(b) & (function is scale_both)
    found = FORMS[form](function, a, b)
    np.testing.assert_array_equal(found, np.where(gone, ABSENT, a * b), strict=True)
    np.testing.assert_array_equal(is_absent(found), gone)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(-0.0, True), (np.float32(-0.0), True), (0.0, False), (-5e-324, False), (-(2**63), False)],
)
def test_only_negative_zero_is_absent(value, expected):
    assert is_absent(value) == expected

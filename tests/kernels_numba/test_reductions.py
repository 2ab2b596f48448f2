import numpy as np
import pytest

from kernels_numba import reductions
from kernels_numba.absence import is_absent
from kernels_numba.reductions import total

CASES = [
    ((), ()),
    ((3, 4), (0,)),
    ((3, 40), (0, 1)),
    ((20_001,), ()),
    ((20_001,), (0,)),
    ((7001, 3), (0,)),
    ((7001, 3), (-1,)),
    ((20_001, 1), (1,)),
    ((3, 7001), (0,)),
    ((3, 7001), (1,)),
    ((601, 37), (1,)),
    ((5, 701, 7), (1,)),
    ((50, 71, 7), (0, 2)),
    ((4, 50, 9, 11), (1, 2)),
    ((4, 50, 9, 11), (1, 3)),
]
LAYOUTS = [np.asarray, lambda x: x.T.copy().T, np.flip]


@pytest.fixture(autouse=True, params=["numpy", "kernel"])
def tier(request, monkeypatch):
    if request.param == "kernel":
        monkeypatch.setattr(reductions, "LARGE", 10_000)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "bool"])
@pytest.mark.parametrize(("shape", "axes"), CASES, ids=str)
def test_sums_match_numpy(shape, axes, dtype):
    whole = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    for layout in LAYOUTS:
        for keepdims in (False, True):
            x = layout(whole)
            expected = np.sum(x, axes, keepdims=keepdims)
            np.testing.assert_array_equal(total(x, axes, keepdims), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("shape", "axes"), CASES, ids=str)
def test_a_sum_is_absent_only_if_every_term_is(shape, axes, dtype):
    x = np.full(shape, -0.0, dtype)
    assert is_absent(total(x, axes, False)).all()
    x.flat[-1] = 0.0
    np.testing.assert_array_equal(is_absent(total(x, axes, False)), is_absent(x).all(axes))


def test_an_empty_sum_is_a_numeric_zero():
    assert total(np.empty((0, 2)), (0,), False).tobytes() == np.zeros(2).tobytes()


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("rows", [1000, 300_000])
def test_float32_accumulates_accurately(rows, step):
    x = np.full((rows, 4), 0.1, np.float32)[:, ::step]
    np.testing.assert_array_equal(total(x, (0,), False), np.float32(rows * float(x[0, 0])))

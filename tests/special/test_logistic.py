import mpmath
import numpy as np
import pytest
import scipy.special

import autodiff
from autodiff import func
from autodiff.special import expit, sigmoid
from kernels_numba.tiers import LARGE

POINTS = np.array([-700, -40, -3, -1e-9, 1e-30, 0.7, 20, 40, 700])
HIGHEST = 6


@mpmath.workdps(400)
def exact(function, points):
    rows = [list(mpmath.diffs(function, mpmath.mpf(x), HIGHEST)) for x in points]
    return np.array(rows, float).T


def eager(function, points):
    x = autodiff.to_tensor(points, stop_gradient=False)
    found = [function(x)]
    for _ in range(HIGHEST):
        found += autodiff.grad(found[-1].sum(), x, create_graph=True)
    return [each.numpy() for each in found]


def compiled(function, points):
    orders = [function]
    for _ in range(HIGHEST):
        orders.append(func.grad(orders[-1]))
    return func.jit(func.vmap(lambda x: [each(x) for each in orders]))(points)


@pytest.mark.parametrize("engine", [eager, compiled])
@pytest.mark.parametrize(
    ("function", "reference", "points"),
    [(sigmoid, mpmath.sigmoid, POINTS), (np.tanh, mpmath.tanh, POINTS / 2)],
    ids=["sigmoid", "tanh"],
)
def test_every_order_is_accurate_in_the_tails_and_near_zero(function, reference, points, engine):
    np.testing.assert_allclose(engine(function, points), exact(reference, points), rtol=1e-12)


@pytest.mark.parametrize(
    "x",
    [
        0.5,
        3,
        [1, -2],
        np.float32(2),
        np.array([-np.inf, -1e4, -0.0, 1e4, np.inf, np.nan]),
        np.linspace(-9, 9, 6, dtype=np.float32).reshape(2, 3),
        np.linspace(-700, 700, LARGE),
    ],
    ids=lambda x: f"{type(x).__name__}{np.shape(x)}",
)
@pytest.mark.filterwarnings("error")
def test_plain_data_and_tensors_match_scipy(x):
    expected, found = scipy.special.expit(x), expit(x)
    assert type(found) is type(expected)
    for value in (found, expit(autodiff.to_tensor(x)).numpy()):
        tolerance = 4 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(value, expected, rtol=tolerance, strict=True)


@pytest.mark.parametrize("bad", [1j, "1", None])
def test_what_is_not_a_real_number_is_refused(bad):
    with pytest.raises(TypeError, match="not supported"):
        sigmoid(bad)

"""The right derivative at the points where the textbook rules fail, in every mode."""

import numpy as np
import pytest
from special_points import CASES

from autodiff.func import jacfwd, jacrev, jit, vmap


class Namespace:
    """NumPy, except that `array` can hold tensors."""

    def __init__(self, like):
        self.like = like

    def array(self, entries, dtype=None):
        return np.array(entries, dtype=dtype, like=self.like)

    def __getattr__(self, name):
        return getattr(np, name)


MODES = {
    "reverse": (jacrev, lambda f, x: f(x)),
    "forward": (jacfwd, lambda f, x: f(x)),
    "compiled reverse": (jacrev, lambda f, x: jit(f)(x)),
    "compiled forward": (jacfwd, lambda f, x: jit(vmap(f))(np.stack([x] * 3))[1]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_special_point(case, mode):
    (_, f, x, order, expected), (transform, run) = case, MODES[mode]

    def derivative(x):
        return f(Namespace(x), x)

    for _ in range(order):
        derivative = transform(derivative)
    with np.errstate(all="ignore"):
        found, expected = run(derivative, np.array(x)), np.array(expected)
    assert found.shape == expected.shape
    assert (abs(found - expected) <= np.where(expected == 0, 1e-12, 1e-9 * abs(expected))).all()

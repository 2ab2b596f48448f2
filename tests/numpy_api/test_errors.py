import numpy as np
import pytest

from autodiff import TraceError, UnsupportedError, to_tensor
from autodiff.func import vmap

MISTAKES = [
    (
        lambda x: np.sort_complex(x),
        UnsupportedError,
        r"np\.sort_complex is not supported.*custom_jvp",
    ),
    (np.isnat, UnsupportedError, r"np\.isnat is not supported"),
    (lambda x: np.gcd.reduce(x), UnsupportedError, r"np\.gcd\.reduce is not supported"),
    (lambda x: np.sin(x, where=x, out=x), TypeError, "where= must be boolean"),
    (lambda x: np.interp(x, x, x, period=1), UnsupportedError, r"np\.interp .* support period="),
    (lambda x: np.interp(x, x, x, None, None, 1), UnsupportedError, "period="),
    (lambda x: np.add(x, x, dtype=int), UnsupportedError, "dtype=int64.*astype"),
    (lambda x: x.ravel("K"), UnsupportedError, "order='K'"),
    (lambda x: x.astype(np.clongdouble), UnsupportedError, "Complex"),
    (lambda x: x + x.T, ValueError, r"\(2, 3\) and \(3, 2\) do not broadcast"),
    (lambda x: x @ x, ValueError, r"\(2, 3\) and \(2, 3\).*Transpose"),
    (lambda x: x @ 2.0, ValueError, r"Use \*"),
    (lambda x: x.reshape(4, -1), ValueError, "Cannot reshape"),
    (lambda x: x.reshape(-1, -1), ValueError, "at most one length is -1"),
    (lambda x: x.transpose([0]), ValueError, "each axis once"),
    (lambda x: x[0].mT, ValueError, "two axes"),
    (lambda x: x.sum(2), ValueError, "axis 2 is out of bounds"),
    (lambda x: np.broadcast_to(x, 3), ValueError, "Cannot broadcast"),
    (lambda x: np.stack([x, x.T]), ValueError, "Cannot stack"),
    (lambda x: np.concatenate([x, x.T]), ValueError, "Cannot join"),
    (lambda x: np.concatenate([x[0, 0]]), ValueError, "np.stack"),
    (lambda x: np.split(x, 2, 1), ValueError, "equal parts"),
    (lambda x: np.where(x > 0, x), ValueError, "both"),
    (lambda x: x.astype(int) ** -1, ValueError, "negative integer powers"),
    (lambda x: x & x, TypeError, "parentheses"),
    (lambda x: x[2], IndexError, "Index 2 is out of range.*-2 to 1"),
    (lambda x: x[:, [0, -4]], IndexError, "Index -4 is out of range"),
    (lambda x: x[0, x.astype(int) + 5], IndexError, "out of range"),
    (lambda x: x[0, 0, 0], IndexError, "Too many indices"),
    (lambda x: x[..., ...], IndexError, "one ellipsis"),
    (lambda x: x[1.0], IndexError, "float64 is not valid"),
    (lambda x: x[x], IndexError, "float64 is not valid"),
    (lambda x: x["a"], IndexError, "is not valid"),
    (lambda x: x[[True, False, True]], IndexError, "boolean index"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "np.ix_"),
]


@pytest.mark.parametrize(("function", "error", "message"), MISTAKES)
def test_a_mistake_is_named_with_and_without_values(function, error, message):
    with pytest.raises(error, match=message):
        function(to_tensor(np.ones((2, 3))))
    with pytest.raises(error, match=message):
        vmap(function)(np.ones((4, 2, 3)))


@pytest.mark.parametrize("function", [lambda x: x[x > 0], lambda x: np.where(x > 0)])
def test_a_shape_that_depends_on_unknown_values_is_refused(function):
    with pytest.raises(TraceError, match=r"np\.where\(mask"):
        vmap(function)(np.ones((4, 3)))

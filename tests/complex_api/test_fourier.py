import numpy as np
import pytest
import scipy.fft
from complex_checks import assert_same, check, random

from autodiff import to_tensor
from autodiff.func import grad, jit, traceable

Z, X = random(3, 4, 5), random(3, 4, 5, like=1.0)


def argument(name):
    return X if name.startswith(("rfft", "ihfft")) else Z


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_along_one_axis(name):
    options = [{}, {"n": 7, "axis": 1, "norm": "ortho"}, {"n": 2, "axis": 0, "norm": "forward"}]
    check(lambda x: [getattr(np.fft, name)(x, **each) for each in options], argument(name))


@pytest.mark.parametrize("suffix", ["2", "n"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_along_several(name, suffix):
    options = [{}, {"s": (3, 6), "axes": (2, 0), "norm": "ortho"}, {"s": (-1, 3), "axes": (0, 1)}]
    check(lambda x: [getattr(np.fft, name + suffix)(x, **each) for each in options], argument(name))


def test_shifts_and_real_input():
    check(lambda z, x: (np.fft.fftshift(z), np.fft.ifftshift(x, 2), np.fft.fft(x)), Z, X)


def test_scipys():
    def function(x):
        spectrum = scipy.fft.rfftn(x, axes=(0, 2), workers=1) * scipy.fft.rfftfreq(5)
        return scipy.fft.irfft(scipy.fft.fftshift(spectrum, 0), 5, -1, "ortho")

    check(traceable(function), X, plain=function)


def test_a_line_that_is_not_used_leaks_no_nan():
    x = np.array([[1.0, 4.0], [-1.0, -1.0]])
    slope = grad(lambda x: np.fft.fft(np.sqrt(x))[0, 0].real)
    with np.errstate(invalid="ignore"):
        assert_same([slope(x), jit(slope)(x)], [[[0.5, 0.25], [0.0, 0.0]]] * 2)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (np.fft.rfft, TypeError, "real array"),
        (lambda z: np.fft.fft(z, 0), ValueError, "at least 1"),
        (lambda z: np.fft.fft(z, norm="unit"), ValueError, "ortho"),
        (lambda z: np.fft.fft(z, axis=3), ValueError, "out of bounds"),
        (lambda z: np.fft.fftn(z, (2,), (0, 1)), ValueError, "one length"),
    ],
)
def test_bad_arguments(function, error, words):
    with pytest.raises(error, match=words):
        function(to_tensor(Z))

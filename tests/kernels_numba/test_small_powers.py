"""Powers by multiplication against mpmath, and their special values against C's pow."""

import functools

import mpmath
import numpy as np
import pytest

from kernels_numba import jit
from kernels_numba.lanes import INT64, Lanes, count
from kernels_numba.small_powers import small_power

EXPONENTS = [
    sign * size
    for size in (0.5, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 12, 31, 31.5, 32)
    for sign in (1, -1)
]
WIDTH = 4
every_form = pytest.mark.parametrize(
    ("dtype", "precise"), [("float64", True), ("float32", True), ("float64", False)]
)


@functools.cache
def kernel(dtype, precise):
    def emit(builder, values):
        size, source, target = values
        with count(builder, size, step=WIDTH) as at:
            x = Lanes.load(builder, builder.gep(source, [at]), np.dtype(dtype), WIDTH)
            for row, exponent in enumerate(EXPONENTS):
                place = builder.add(at, builder.mul(size, INT64(row)))
                small_power(x, exponent, precise).store(builder.gep(target, [place]))
        return INT64(0)

    parameters = [int, jit.Array(dtype), jit.Array(dtype, written=True)]
    return jit.compile_emitted(f"small_powers_{dtype}_{precise}", parameters, emit)


def all_powers(x, precise):
    assert len(x) % WIDTH == 0
    results = np.empty((len(EXPONENTS), len(x)), x.dtype)
    kernel(x.dtype.name, precise)(len(x), x, results.ravel())
    return zip(EXPONENTS, results, strict=True)


@every_form
def test_error_in_units_of_the_last_place(dtype, precise):
    x = np.exp(np.random.default_rng(0).uniform(-2.5, 2.5, 400)).astype(dtype)
    for exponent, results in all_powers(x, precise):
        with mpmath.workprec(120):
            errors = [
                abs(mpmath.power(float(base), exponent) - float(found)) / float(np.spacing(found))
                for base, found in zip(x, results, strict=True)
            ]
        assert max(errors) <= (4 if precise else abs(exponent) + 2), exponent


@every_form
def test_special_values_and_signs(dtype, precise):
    limits = np.finfo(dtype)
    sizes = [0, 1, 4, np.inf, np.nan, limits.max, limits.smallest_normal, limits.smallest_subnormal]
    x = np.array([sign * size for size in sizes for sign in (1.0, -1.0)], dtype)
    for exponent, found in all_powers(x, precise):
        with np.errstate(all="ignore"):
            expected = np.power(x, np.full_like(x, exponent))
        np.testing.assert_allclose(found, expected, rtol=4 * limits.eps, err_msg=str(exponent))
        numbers = ~np.isnan(expected)
        assert np.array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers])), exponent

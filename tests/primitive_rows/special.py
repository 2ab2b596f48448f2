"""Rows for the special functions."""

import functools

import numpy as np
import scipy.special
from primitive_case import Case, fixed, positive, real

import autodiff.primitives.scipy_special.lambert
import autodiff.primitives.scipy_special.names  # noqa: F401


def trigamma(x):
    return scipy.special.polygamma(1, x).astype(x.dtype)


def in_float64(function):
    return lambda *arrays: function(*(x.astype(float) for x in arrays)).astype(arrays[-1].dtype)


def rise_of_digamma(x, step):
    return scipy.special.digamma(x + step) - scipy.special.digamma(x)


def named(primitive, /, reference, *operands, **params):
    """`Case` has a parameter of its own that is called `name`."""
    case = Case(primitive, in_float64(reference), *operands)
    case.apply, case.params = functools.partial(case.primitive, **params), params
    return case


SHARE = real(2, low=0.3, high=0.7)
SHAPE = real(low=1.5, high=3)

# fmt: off
CASES = [
    Case("gaussian", lambda x: -x * np.exp(-x * x / 2), real(2), rate=0.5, order=1),
    Case("erf", scipy.special.erf, real(2)),
    Case("erfc", scipy.special.erfc, real(2)),
    Case("ndtr", scipy.special.ndtr, real(2)),
    Case("gammaln", scipy.special.gammaln, real(low=1, high=4)),
    Case("polygamma", trigamma, real(low=1, high=4), order=1),
    Case("sinc", np.sinc, real(), order=0),
    Case("i0", scipy.special.i1, real(), order=1),
    Case("xlogy", scipy.special.xlogy, real(2, 1), positive(2)),
    Case("xlog1py", scipy.special.xlog1py, real(2), positive()),
    Case("weighted_inverse", np.divide, real(2), real(2, low=1)),
    Case("weighted_exp", lambda x, y: x * np.exp(y), real(2), real(2)),
    named("erfcx", scipy.special.erfcx, positive(2), order=0),
    named("dawsn", scipy.special.dawsn, real(2), order=0),
    named("log_ndtr", scipy.special.log_ndtr, real(2), order=0),
    named("ndtri", scipy.special.ndtri, SHARE),
    named("erfinv", scipy.special.erfinv, SHARE),
    named("erfcinv", scipy.special.erfcinv, SHARE),
    named("expi", scipy.special.expi, SHAPE),
    named("exp1", scipy.special.exp1, SHAPE),
    named("elliptic", scipy.special.ellipe, real(2, high=0.5), name="ellipe", order=0),
    named("bessel", scipy.special.jv, fixed([1.5, 2.0]), SHAPE, name="jv", order=0),
    named("spherical_bessel", lambda n, x: scipy.special.spherical_jn(n.astype(int), x),
          fixed(2.0), real(2), name="spherical_jn", order=0),
    named("polygamma_rise", rise_of_digamma, SHAPE, SHARE, order=0),
    named("beta", scipy.special.beta, SHAPE, SHAPE),
    named("betaln", scipy.special.betaln, SHAPE, SHAPE),
    named("gammainc", scipy.special.gammainc, SHAPE, SHAPE, upper=False, in_a=0, in_x=0),
    named("betainc", scipy.special.betainc, fixed(2.5), SHAPE, SHARE, upper=False, orders=(0,) * 3),
    named("student", lambda a, u: scipy.special.stdtr(2 * a, u * np.sqrt(2 * a)), SHAPE, real(),
          order=0),
    named("wofz", lambda x, y: scipy.special.wofz(x + 1j * y).real, real(), SHARE,
          order=0, imaginary=False, options=()),
    named("lambertw", lambda x, y: scipy.special.lambertw(x + 1j * y).imag, SHAPE, real(),
          order=0, imaginary=True, options=(0, 1e-8)),
]
# fmt: on

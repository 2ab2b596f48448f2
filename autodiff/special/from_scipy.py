"""The functions that take their values from SciPy, and so need it installed."""

from __future__ import annotations

from typing import Any

from autodiff.core.arrays import INT64
from autodiff.numpy_api.convert import as_floating, astype
from autodiff.numpy_api.registry import SCIPY_UFUNCS
from autodiff.primitives.logic import cast
from autodiff.special.results import result


def _apply(name: str, *operands: Any) -> Any:
    return result(SCIPY_UFUNCS[name](*operands), operands)


def beta(a: Any, b: Any) -> Any:
    """Gamma(a) Gamma(b) / Gamma(a + b)"""
    return _apply("beta", a, b)


def betainc(a: Any, b: Any, x: Any) -> Any:
    """The regularised incomplete beta function, differentiable in all three arguments."""
    return _apply("betainc", a, b, x)


def betaln(a: Any, b: Any) -> Any:
    """log|beta(a, b)|"""
    return _apply("betaln", a, b)


def ellipe(m: Any) -> Any:
    """The complete elliptic integral of the second kind, for the parameter m = k**2."""
    return _apply("ellipe", m)


def ellipk(m: Any) -> Any:
    """The complete elliptic integral of the first kind, for the parameter m = k**2."""
    return _apply("ellipk", m)


def erfcx(x: Any) -> Any:
    """exp(x**2) erfc(x)"""
    return _apply("erfcx", x)


def erfinv(y: Any) -> Any:
    """The inverse of erf."""
    return _apply("erfinv", y)


def exp1(z: Any) -> Any:
    """The exponential integral E1, which is NaN below 0."""
    return _apply("exp1", z)


def expi(x: Any) -> Any:
    """The exponential integral Ei."""
    return _apply("expi", x)


def gammainc(a: Any, x: Any) -> Any:
    """The regularised lower incomplete gamma function, differentiable in both arguments."""
    return _apply("gammainc", a, x)


def gammaincc(a: Any, x: Any) -> Any:
    """1 - gammainc(a, x), accurate in the upper tail."""
    return _apply("gammaincc", a, x)


def i0e(x: Any) -> Any:
    """exp(-|x|) I0(x)"""
    return _apply("i0e", x)


def i1e(x: Any) -> Any:
    """exp(-|x|) I1(x)"""
    return _apply("i1e", x)


def iv(v: Any, z: Any) -> Any:
    """The modified Bessel function of the first kind. A derivative in v is refused."""
    return _apply("iv", v, z)


def j0(x: Any) -> Any:
    """The Bessel function of the first kind and order 0."""
    return _apply("j0", x)


def j1(x: Any) -> Any:
    """The Bessel function of the first kind and order 1."""
    return _apply("j1", x)


def jv(v: Any, z: Any) -> Any:
    """The Bessel function of the first kind. A derivative in v is refused."""
    return _apply("jv", v, z)


def k0(x: Any) -> Any:
    """The modified Bessel function of the second kind and order 0."""
    return _apply("k0", x)


def k1(x: Any) -> Any:
    """The modified Bessel function of the second kind and order 1."""
    return _apply("k1", x)


def kv(v: Any, z: Any) -> Any:
    """The modified Bessel function of the second kind. A derivative in v is refused."""
    return _apply("kv", v, z)


def log_ndtr(x: Any) -> Any:
    """log(ndtr(x)), accurate in both tails."""
    return _apply("log_ndtr", x)


def ndtri(p: Any) -> Any:
    """The inverse of ndtr."""
    return _apply("ndtri", p)


def y0(x: Any) -> Any:
    """The Bessel function of the second kind and order 0."""
    return _apply("y0", x)


def y1(x: Any) -> Any:
    """The Bessel function of the second kind and order 1."""
    return _apply("y1", x)


def _spherical(name: str, n: Any, z: Any, derivative: bool) -> Any:
    from autodiff.primitives.scipy_special.bessel import spherical_bessel

    x = as_floating(z)
    degree = cast(astype(n, INT64), x.dtype)
    return result(spherical_bessel(degree, x, name=name, order=int(bool(derivative))), (n, z))


def spherical_jn(n: Any, z: Any, derivative: bool = False) -> Any:
    """The spherical Bessel function of the first kind and whole order n, or its derivative."""
    return _spherical("spherical_jn", n, z, derivative)


def spherical_yn(n: Any, z: Any, derivative: bool = False) -> Any:
    """The spherical Bessel function of the second kind and whole order n, or its derivative."""
    return _spherical("spherical_yn", n, z, derivative)

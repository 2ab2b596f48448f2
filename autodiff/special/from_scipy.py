"""The functions that take their values from SciPy, and so need it installed.

Each has derivatives in all its arguments, but for the order `v` of a Bessel function.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

from autodiff.core.arrays import INT64
from autodiff.numpy_api.convert import as_floating, astype
from autodiff.numpy_api.registry import SCIPY_UFUNCS
from autodiff.primitives.logic import cast
from autodiff.special.results import result


def _function(spelling: str, summary: str) -> Callable[..., Any]:
    """The public function that is called as in `spelling`, such as "beta(a, b)"."""
    name, *names = re.findall(r"\w+", spelling)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(each, kind) for each in names])

    def function(*args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(names):
            args = signature.bind(*args, **kwargs).args
        return result(SCIPY_UFUNCS[name](*args), args)

    function.__name__ = function.__qualname__ = name
    function.__doc__, vars(function)["__signature__"] = summary, signature
    return function


beta = _function("beta(a, b)", "Gamma(a) Gamma(b) / Gamma(a + b)")
betainc = _function("betainc(a, b, x)", "The regularised incomplete beta function.")
betaln = _function("betaln(a, b)", "log|beta(a, b)|")
ellipe = _function("ellipe(m)", "The complete elliptic integral of the second kind; m = k**2.")
ellipk = _function("ellipk(m)", "The complete elliptic integral of the first kind; m = k**2.")
erfcx = _function("erfcx(x)", "exp(x**2) erfc(x)")
erfinv = _function("erfinv(y)", "The inverse of erf.")
exp1 = _function("exp1(z)", "The exponential integral E1, which is NaN below 0.")
expi = _function("expi(x)", "The exponential integral Ei.")
gammainc = _function("gammainc(a, x)", "The regularised lower incomplete gamma function.")
gammaincc = _function("gammaincc(a, x)", "1 - gammainc(a, x), accurate in the upper tail.")
i0e = _function("i0e(x)", "exp(-|x|) I0(x)")
i1e = _function("i1e(x)", "exp(-|x|) I1(x)")
iv = _function("iv(v, z)", "The modified Bessel function of the first kind.")
j0 = _function("j0(x)", "The Bessel function of the first kind and order 0.")
j1 = _function("j1(x)", "The Bessel function of the first kind and order 1.")
jv = _function("jv(v, z)", "The Bessel function of the first kind.")
k0 = _function("k0(x)", "The modified Bessel function of the second kind and order 0.")
k1 = _function("k1(x)", "The modified Bessel function of the second kind and order 1.")
kv = _function("kv(v, z)", "The modified Bessel function of the second kind.")
log_ndtr = _function("log_ndtr(x)", "log(ndtr(x)), accurate in both tails.")
ndtri = _function("ndtri(p)", "The inverse of ndtr.")
y0 = _function("y0(x)", "The Bessel function of the second kind and order 0.")
y1 = _function("y1(x)", "The Bessel function of the second kind and order 1.")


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

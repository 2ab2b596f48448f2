"""NumPy's special functions, and SciPy's ufuncs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.arrays import INT64
from autodiff.core.node import Node, full
from autodiff.numpy_api.convert import promote
from autodiff.numpy_api.even_functions import even
from autodiff.numpy_api.registry import SCIPY_UFUNCS, implements
from autodiff.primitives import special, weighted
from autodiff.primitives.arithmetic import sign
from autodiff.primitives.inverses import arctanh
from autodiff.primitives.logic import cast, where
from autodiff.primitives.transcendental import exp, expm1, log, log1p, logaddexp, sigmoid


@implements(np.sinc)
def sinc(x: Any) -> Node:
    (x,) = promote(x, floating=True)
    return even(x, special.sinc(x, order=0), lambda k: -(math.pi**2) / (2 * k * (2 * k + 1)))


@implements(np.i0)
def i0(x: Any) -> Node:
    (x,) = promote(x, floating=True)
    return even(x, special.i0(x, order=0), lambda k: 0.25 / k**2)


def from_scipy(name: str) -> Callable[..., Node]:
    """One of the functions that take their values from SciPy, which is imported by the call."""

    def operation(*operands: Node) -> Node:
        from autodiff.primitives.scipy_special.names import FUNCTIONS

        return FUNCTIONS[name](*operands)

    return operation


def j0(x: Node) -> Node:
    return even(x, from_scipy("j0")(x), lambda k: -0.25 / k**2)


def _of_whole_order(name: str) -> Callable[[Node, Node], Node]:
    """A Bessel function that cuts off the fraction of its order, as SciPy's does."""
    return lambda n, x: from_scipy(name)(cast(cast(n, INT64), x.dtype), x)


def softplus(x: Node) -> Node:
    return logaddexp(full((), 0, x.dtype), x)


def log_expit(x: Node) -> Node:
    return -softplus(-x)


def digamma(x: Node) -> Node:
    return special.polygamma(x, order=0)


def _gamma(x: Node) -> Node:
    # Gamma(x) Gamma(1 - x) = pi / sin(pi x). At the poles below 0, 0 * inf is SciPy's NaN.
    return exp(special.gammaln(x)) * where(x < 0, -sign(special.sinc(x, order=0)), 1)


def _entr(x: Node) -> Node:
    return where(x < 0, -math.inf, 0 - weighted.xlogy(x, x))


def _logit(x: Node) -> Node:
    """Near 1/2 it uses arctanh, as two logarithms, and their even derivatives, would cancel."""
    central = abs(x - 0.5) < 0.25
    return where(central, arctanh(2 * x - 1) * 2, log(x) - log1p(-x))


def _on_floats(operation: Callable[..., Node]) -> Callable[..., Node]:
    """The operation on any operands, promoted to floats. Like SciPy's, it never warns."""
    return np.errstate(all="ignore")(
        lambda *operands: operation(*promote(*operands, floating=True))
    )


_FROM_SCIPY = (
    "beta", "betainc", "betaincc", "betaln", "dawsn", "ellipe", "ellipk", "ellipkm1", "erfcinv",
    "erfcx", "erfinv", "exp1", "expi", "gammainc", "gammaincc", "i0e", "i1e", "iv", "ive", "j1",
    "jv", "k0", "k0e", "k1", "k1e", "kv", "kve", "log_ndtr", "ndtri", "stdtr", "y0", "y1", "yv",
)  # fmt: skip
_OPERATIONS: dict[str, Callable[..., Node]] = {
    **{name: from_scipy(name) for name in _FROM_SCIPY},
    "entr": _entr,
    "erf": special.erf,
    "erfc": special.erfc,
    "expit": sigmoid,
    "expm1": expm1,
    "gamma": _gamma,
    "gammaln": special.gammaln,
    "i0": i0,
    "i1": lambda x: special.i0(x, order=1),
    "j0": j0,
    "kn": _of_whole_order("kv"),
    "log1p": log1p,
    "log_expit": log_expit,
    "logit": _logit,
    "ndtr": special.ndtr,
    "psi": digamma,
    "xlog1py": weighted.xlog1py,
    "xlogy": weighted.xlogy,
    "yn": _of_whole_order("yv"),
}
SCIPY_UFUNCS.update({name: _on_floats(operation) for name, operation in _OPERATIONS.items()})

"""NumPy's special functions, and SciPy's ufuncs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.numpy_api.convert import promote
from autodiff.numpy_api.registry import SCIPY_UFUNCS, implements
from autodiff.primitives import special, weighted
from autodiff.primitives.arithmetic import sign
from autodiff.primitives.inverses import arctanh
from autodiff.primitives.logic import where
from autodiff.primitives.transcendental import exp, expm1, log, log1p, logaddexp, sigmoid


@implements(np.sinc)
def sinc(x: Any) -> Node:
    return special.sinc(*promote(x, floating=True), order=0)


@implements(np.i0)
def i0(x: Any) -> Node:
    return special.i0(*promote(x, floating=True), order=0)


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
    """The two logarithms, and their even derivatives, would cancel near 1/2."""
    central = abs(x - 0.5) < 0.25
    return where(central, arctanh(2 * x - 1) * 2, log(x) - log1p(-x))


def _on_floats(operation: Callable[..., Node]) -> Callable[..., Node]:
    """Like SciPy's ufuncs, the result never warns."""
    return np.errstate(all="ignore")(
        lambda *operands: operation(*promote(*operands, floating=True))
    )


_OPERATIONS: dict[str, Callable[..., Node]] = {
    "entr": _entr,
    "erf": special.erf,
    "erfc": special.erfc,
    "expit": sigmoid,
    "expm1": expm1,
    "gamma": _gamma,
    "gammaln": special.gammaln,
    "i0": i0,
    "i1": lambda x: special.i0(x, order=1),
    "log1p": log1p,
    "log_expit": log_expit,
    "logit": _logit,
    "ndtr": special.ndtr,
    "psi": digamma,
    "xlog1py": weighted.xlog1py,
    "xlogy": weighted.xlogy,
}
SCIPY_UFUNCS.update({name: _on_floats(operation) for name, operation in _OPERATIONS.items()})

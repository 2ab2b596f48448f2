"""The functions that act entry by entry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.arrays import clean_array
from autodiff.core.node import Node
from autodiff.numpy_api import special as composed
from autodiff.numpy_api.convert import promote
from autodiff.primitives import special, transcendental, weighted
from autodiff.special.results import for_each_integer, result

_HIGHEST_ORDER = 100
"""Not far beyond this, the factorials in polygamma overflow."""


def _apply(operation: Callable[..., Node], *operands: Any) -> Any:
    with np.errstate(all="ignore"):  # like SciPy's, these never warn
        return result(operation(*promote(*operands, floating=True, borrow=True)), operands)


def expit(x: Any) -> Any:
    """1 / (1 + exp(-x)). It and all its derivatives keep their relative accuracy in both tails."""
    return _apply(transcendental.sigmoid, x)


sigmoid = expit


def log_expit(x: Any) -> Any:
    """log(expit(x)), accurate in both tails."""
    return _apply(composed.log_expit, x)


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), accurate in both tails."""
    return _apply(composed.softplus, x)


def erf(z: Any) -> Any:
    """The error function."""
    return _apply(special.erf, z)


def erfc(x: Any) -> Any:
    """1 - erf(x), accurate in the upper tail."""
    return _apply(special.erfc, x)


def ndtr(x: Any) -> Any:
    """The standard normal distribution function, accurate in the lower tail."""
    return _apply(special.ndtr, x)


def gammaln(x: Any) -> Any:
    """log|Gamma(x)|"""
    return _apply(special.gammaln, x)


def digamma(z: Any) -> Any:
    """The derivative of gammaln."""
    return _apply(composed.digamma, z)


def polygamma(n: Any, x: Any) -> Any:
    """The n-th derivative of digamma. `n` is plain whole numbers, which broadcast against `x`."""
    orders = clean_array(n)
    for order in np.unique(orders).tolist():
        if not (0 <= order <= _HIGHEST_ORDER and order % 1 == 0):
            raise ValueError(
                f"polygamma got the order {order}. Write polygamma(n, x), where n is a whole "
                f"number from 0 to {_HIGHEST_ORDER}."
            )
    return _apply(lambda x: for_each_integer(orders, lambda n: special.polygamma(x, order=n), x), x)


def xlogy(x: Any, y: Any) -> Any:
    """x * log(y). Where x is 0, it and its slope in y are 0, unless y is NaN."""
    return _apply(weighted.xlogy, x, y)

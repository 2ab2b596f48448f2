"""The formulas of `scipy.stats`' distributions, on float64 nodes and with SciPy's conventions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from autodiff.core.node import Node, Nodes, full
from autodiff.primitives.elementwise import scale as masked_product
from autodiff.primitives.logic import isinf, where
from autodiff.primitives.rounding import floor
from autodiff.primitives.scipy_special import incomplete, student
from autodiff.primitives.scipy_special.names import FUNCTIONS
from autodiff.primitives.special import gammaln, gaussian, ndtr
from autodiff.primitives.transcendental import exp, expm1, log, log1p
from autodiff.primitives.weighted import xlog1py, xlogy

Formula = Callable[..., Node]

_LOG_ROOT_TAU = math.log(math.tau) / 2
_OUTSIDE = {
    "pdf": (0, 0),
    "logpdf": (-math.inf, -math.inf),
    "cdf": (0, 1),
    "logcdf": (-math.inf, 0),
    "sf": (1, 0),
    "logsf": (0, -math.inf),
}
"""Each method's values below the support and above it."""

_log_ndtr, _ndtri = FUNCTIONS["log_ndtr"], FUNCTIONS["ndtri"]


class Family(NamedTuple):
    """A continuous distribution: the names of its shapes, its formulas and its support."""

    shapes: tuple[str, ...]
    formulas: dict[str, Formula]
    """By method: (z, *shapes) -> its value within the support, for loc 0 and scale 1."""
    below: Formula | None = None
    above: Formula | None = None
    """Whether z is outside the support on that side."""


def _log_of(probability: Formula, complement: Formula) -> Formula:
    def formula(*operands: Node) -> Node:
        found = probability(*operands)
        return where(found > 0.5, log1p(-complement(*operands)), log(found))

    return formula


def _tails(cdf: Formula, sf: Formula) -> dict[str, Formula]:
    return {"cdf": cdf, "sf": sf, "logcdf": _log_of(cdf, sf), "logsf": _log_of(sf, cdf)}


def _norm_logpdf(z: Node) -> Node:
    return z * z * -0.5 - _LOG_ROOT_TAU


def _lognorm_logpdf(z: Node, s: Node) -> Node:
    return _norm_logpdf(log(z) / s) - log(z) - log(s)


def _gamma_pdf(z: Node, a: Node) -> Node:
    """Unlike the exponential of its logarithm, this has derivatives at 0."""
    return incomplete.gammainc(a, z, upper=False, in_a=0, in_x=1)


def _beta_logpdf(z: Node, a: Node, b: Node) -> Node:
    return xlogy(a - 1, z) + xlog1py(b - 1, -z) - FUNCTIONS["betaln"](a, b)


FAMILIES = {
    "norm": Family(
        (),
        {
            "logpdf": _norm_logpdf,
            "pdf": lambda z: gaussian(z, rate=0.5, order=0) * math.tau**-0.5,
            "cdf": ndtr,
            "sf": lambda z: ndtr(-z),
            "logcdf": _log_ndtr,
            "logsf": lambda z: _log_ndtr(-z),
            "ppf": _ndtri,
        },
    ),
    "lognorm": Family(
        ("s",),
        {
            "logpdf": _lognorm_logpdf,
            "pdf": lambda z, s: exp(_lognorm_logpdf(z, s)),
            "cdf": lambda z, s: ndtr(log(z) / s),
            "sf": lambda z, s: ndtr(-log(z) / s),
            "logcdf": lambda z, s: _log_ndtr(log(z) / s),
            "logsf": lambda z, s: _log_ndtr(-log(z) / s),
            "ppf": lambda q, s: exp(s * _ndtri(q)),
        },
        below=lambda z: z <= 0,
    ),
    "expon": Family(
        (),
        {
            "logpdf": lambda z: -z,
            "pdf": lambda z: exp(-z),
            **_tails(lambda z: -expm1(-z), lambda z: exp(-z)),
            "logsf": lambda z: -z,
            "ppf": lambda q: where(q < 0, math.nan, -log1p(-q)),
        },
        below=lambda z: z < 0,
    ),
    "gamma": Family(
        ("a",),
        {
            "logpdf": lambda z, a: xlogy(a - 1, z) - z - gammaln(a),
            "pdf": _gamma_pdf,
            **_tails(
                lambda z, a: FUNCTIONS["gammainc"](a, z), lambda z, a: FUNCTIONS["gammaincc"](a, z)
            ),
        },
        below=lambda z: z < 0,
    ),
    "beta": Family(
        ("a", "b"),
        {
            "logpdf": _beta_logpdf,
            "pdf": lambda z, a, b: incomplete.betainc(a, b, z, upper=False, orders=(0, 0, 1)),
            **_tails(
                lambda z, a, b: FUNCTIONS["betainc"](a, b, z),
                lambda z, a, b: FUNCTIONS["betaincc"](a, b, z),
            ),
        },
        below=lambda z: z < 0,
        above=lambda z: z > 1,
    ),
    "t": Family(
        ("df",),
        {
            "logpdf": lambda z, df: student.log_density(df, z),
            "pdf": lambda z, df: exp(student.log_density(df, z)),
            **_tails(lambda z, df: student.stdtr(df, z), lambda z, df: student.stdtr(df, -z)),
        },
    ),
}


def _where_valid(found: Node, conditions: Nodes) -> Node:
    """`found` where all conditions hold. Elsewhere it and its derivatives are NaN."""
    valid = functools.reduce(lambda first, second: first & second, conditions)
    return found * where(valid, full((), 1, found.dtype), math.nan)


def _standardised(family: Family, x: Node, loc: Node, scale: Node) -> Node:
    distance = x - loc
    z = distance / scale
    if family.below is None:
        return z
    # At the start of the support the density may be infinite, and the scale does not move z. A
    # product with -0.0 says so: its derivative by the other factor is absent, and not just 0.
    return where(distance.equals(0), masked_product(-(0 - distance), 1 / scale) + 0, z)


def continuous(family: Family, method: str, x: Node, shapes: Nodes, loc: Node, scale: Node) -> Node:
    """`family.method(x, *shapes, loc, scale)`, outside the support too."""
    conditions = [each > 0 for each in (scale, *shapes)]
    if method == "ppf":
        return _where_valid(family.formulas[method](x, *shapes) * scale + loc, conditions)
    z = _standardised(family, x, loc, scale)
    found = family.formulas[method](z, *shapes)
    if method == "pdf":
        found = found / scale
    elif method == "logpdf":
        found = found - log(scale)
    below = z.equals(-math.inf) if family.below is None else family.below(z)
    above = z.equals(math.inf) if family.above is None else family.above(z)
    low, high = _OUTSIDE[method]
    return _where_valid(where(below, low, where(above, high, found)), conditions)


POISSON_METHODS = ("cdf", "logpmf", "pmf", "sf")


def poisson(method: str, k: Node, mu: Node, loc: Node) -> Node:
    k = k - loc
    if method in ("cdf", "sf"):
        low, high = _OUTSIDE[method]
        found = FUNCTIONS["gammaincc" if method == "cdf" else "gammainc"](floor(k) + 1, mu)
        return _where_valid(where(k < 0, low, where(isinf(k), high, found)), [mu >= 0])
    never = (k < 0) | (floor(k) < k) | isinf(k)
    if method == "pmf":
        return _where_valid(where(never, 0, _gamma_pdf(mu, k + 1)), [mu >= 0])
    return _where_valid(where(never, -math.inf, xlogy(k, mu) - gammaln(k + 1) - mu), [mu >= 0])

"""These functions under SciPy's names, on nodes of one floating dtype."""

from __future__ import annotations

import functools
from collections.abc import Callable

from autodiff.core.node import Node, full
from autodiff.primitives.scipy_special import beta, incomplete, integrals, normal, student
from autodiff.primitives.scipy_special.bessel import bessel


def _of_fixed_order(name: str) -> Callable[[Node], Node]:
    return lambda x: bessel(full((), int(name[1]), x.dtype), x, name=name, order=0)


FUNCTIONS: dict[str, Callable[..., Node]] = {
    "beta": beta.beta,
    "betainc": functools.partial(incomplete.betainc, upper=False, orders=(0, 0, 0)),
    "betaincc": functools.partial(incomplete.betainc, upper=True, orders=(0, 0, 0)),
    "betaln": beta.betaln,
    "dawsn": functools.partial(normal.dawsn, order=0),
    "erfcinv": normal.erfcinv,
    "erfcx": functools.partial(normal.erfcx, order=0),
    "erfinv": normal.erfinv,
    "exp1": integrals.exp1,
    "expi": integrals.expi,
    "gammainc": functools.partial(incomplete.gammainc, upper=False, in_a=0, in_x=0),
    "gammaincc": functools.partial(incomplete.gammainc, upper=True, in_a=0, in_x=0),
    "log_ndtr": functools.partial(normal.log_ndtr, order=0),
    "ndtri": normal.ndtri,
    "stdtr": student.stdtr,
    **{
        name: functools.partial(integrals.elliptic, name=name, order=0)
        for name in ("ellipe", "ellipk", "ellipkm1")
    },
    **{
        name: _of_fixed_order(name)
        for name in ("i0e", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e", "y0", "y1")
    },
    **{
        name: functools.partial(bessel, name=name, order=0)
        for name in ("iv", "ive", "jv", "kv", "kve", "yv")
    },
}

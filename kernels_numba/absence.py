"""Structural zeros.

A tangent's entry that is structurally absent (an unselected branch, an unread element) is stored as
-0.0, the true additive identity, so sums keep track of absence for free. A numeric zero is +0.0.
Each function takes either `Lanes`, or NumPy arrays and scalars.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kernels_numba.lanes import Lanes

ABSENT = -0.0

# -0.0 has the bits of the least integer. A 0-d array is the cheapest operand for a ufunc.
_ABSENT_BITS = {
    np.dtype(f"f{size}"): np.array(ABSENT, f"f{size}").view(f"i{size}") for size in (4, 8)
}
# These bytes are part of -0.0 in float64 too. `partition` is the quickest search for them.
_MARK = np.float32(ABSENT).tobytes()
_TINY = 256
_ARRAY, _VALUES = np.ndarray, (np.ndarray, np.generic)


def is_absent(x: Any) -> Any:
    """Where x is -0.0."""
    if isinstance(x, Lanes):
        return x.bits() == int(_ABSENT_BITS[x.dtype])
    x = np.asarray(x)
    bits = _ABSENT_BITS.get(x.dtype)
    return (x == 0) & np.signbit(x) if bits is None else x.view(bits.dtype) == bits


def scale(tangent: Any, partial: Any) -> Any:
    """tangent * partial, absent where the tangent is, even if the partial is not finite."""
    if type(tangent) is _ARRAY:
        product = tangent * partial
        if (
            0 < product.size <= _TINY
            and not (tangent.tobytes() + product.tobytes()).partition(_MARK)[1]
        ):
            return product  # neither holds a -0.0, so there is nothing to mend
        return _mark_absent(product, (tangent,))
    if isinstance(tangent, Lanes):
        return is_absent(tangent).select(ABSENT, tangent * partial + 0.0)
    return _mark_absent(tangent * partial, (tangent,))


def scale_both(a: Any, b: Any) -> Any:
    """a * b, absent where either is."""
    if isinstance(a, Lanes):
        return (is_absent(a) | is_absent(a.like(b))).select(ABSENT, a * b + 0.0)
    return _mark_absent(a * b, (a, b))


def narrow(tangent: Any, dtype: np.dtype) -> Any:
    """The tangent in a shorter float, where what underflows is a numeric zero."""
    if isinstance(tangent, Lanes):
        return is_absent(tangent).select(ABSENT, tangent.astype(dtype) + 0.0)
    return _mark_absent(tangent.astype(dtype), (tangent,))


def _mark_absent(product: Any, tangents: tuple[Any, ...]) -> Any:
    if not isinstance(product, np.ndarray):
        if product and product == product:  # an absent factor gives zero or NaN
            return product
        return type(product)(ABSENT) if any(map(is_absent, tangents)) else product + 0
    if product.dtype.kind == "f":
        product += 0.0
        for tangent in tangents:
            if may_be_absent(tangent):
                np.copyto(product, ABSENT, where=is_absent(tangent))
    return product


def may_be_absent(x: Any) -> bool:
    """False only if nothing is absent. Searching a tiny array's bytes costs less than a ufunc."""
    if isinstance(x, _VALUES) and x.size <= _TINY:
        return bool(x.tobytes().partition(_MARK)[1])
    return True

"""Polynomials and long constants.

Every table of coefficients in this package is `mpmath.chebyfit(f, interval, terms)` at 60 digits,
lowest power first, for the function and interval named beside it. Tables are keyed by itemsize.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from kernels_numba.lanes import Lanes


def polynomial(x: Lanes, coefficients: Sequence[Any]) -> Lanes:
    """Estrin's scheme, whose chain of dependent instructions is logarithmic in the degree."""
    pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
    terms = [x.multiply_add(odd, even) for even, odd in pairs]
    if len(coefficients) % 2:
        terms.append(coefficients[-1])
    return polynomial(x * x, terms) if len(terms) > 1 else terms[0]


def pieces(digits: str, *bits: int) -> list[float]:
    """Positive floats of so many significant bits each, whose sum approaches a decimal number."""
    rest, found = Fraction(digits), []
    for size in bits:
        unit = Fraction(2) ** (math.frexp(rest)[1] - size)
        whole, rest = divmod(rest, unit)
        found.append(float(whole * unit))
    return found

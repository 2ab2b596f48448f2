"""Lambert's W function."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.primitives.scipy_special.family import analytic, scipy


def _lambertw(z: Any, order: int, branch: int, tolerance: float) -> Any:
    """W' = exp(-W) q for q = 1 / (1 + W), and each further derivative keeps that form.

    The n-th is exp(-n W) times a polynomial in q, so none divides by z.
    """
    w = scipy.lambertw(z, branch, tolerance)
    if not order:
        return w
    q = np.polynomial.Polynomial([0, 1])
    factor = q
    for n in range(1, order):
        factor = -q * (n * factor + q * q * factor.deriv())
    decay = np.where(abs(w) < 1, np.exp(-w), w / z)
    return np.where(np.isinf(z), 0, decay**order * factor(1 / (1 + w)))


lambertw = analytic("lambertw", _lambertw)
"""Its options are the branch and the tolerance."""

"""Exponentials, logarithms, trigonometry and their inverses."""

from __future__ import annotations

import numpy as np

from autodiff.numpy_api.ufuncs import ufunc
from autodiff.primitives import transcendental

ufunc(np.expm1, transcendental.expm1, floating=True)
ufunc(np.log1p, transcendental.log1p, floating=True)
ufunc(np.logaddexp, transcendental.logaddexp, floating=True)

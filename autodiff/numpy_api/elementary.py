"""Exponentials, logarithms, trigonometry and their inverses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.core.primitive import stop
from autodiff.numpy_api.convert import as_floating
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.ufuncs import ufunc
from autodiff.primitives import inverses, polar, powers, transcendental

for _primitive in (
    inverses.arccos,
    inverses.arccosh,
    inverses.arcsin,
    inverses.arcsinh,
    inverses.arctan,
    inverses.arctanh,
    polar.arctan2,
    polar.hypot,
    powers.cbrt,
    transcendental.cos,
    transcendental.cosh,
    transcendental.exp,
    transcendental.exp2,
    transcendental.expm1,
    transcendental.log,
    transcendental.log1p,
    transcendental.log2,
    transcendental.log10,
    transcendental.logaddexp,
    transcendental.logaddexp2,
    transcendental.sin,
    transcendental.sinh,
    transcendental.tan,
    transcendental.tanh,
):
    ufunc(getattr(np, _primitive.name), _primitive, floating=True)


@implements(np.deg2rad, np.radians)
def radians(x: Any) -> Node:
    return as_floating(x) * (math.pi / 180)


@implements(np.rad2deg, np.degrees)
def degrees(x: Any) -> Node:
    return as_floating(x) * (180 / math.pi)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Node:
    x = as_floating(z)
    found = polar.arctan2(full((), 0, x.dtype), stop(x))
    return degrees(found) if deg else found

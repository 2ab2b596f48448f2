"""NumPy's elementwise functions, on complex numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import as_complex, as_pairs, from_pair, implements_complex
from autodiff.core.node import Node, full
from autodiff.numpy_api.convert import is_weak
from autodiff.primitives.arithmetic import sign
from autodiff.primitives.complex_pairs import Pair, choose
from autodiff.primitives.complex_powers import complex_power
from autodiff.primitives.holomorphic import FUNCTIONS, apply, in_range
from autodiff.primitives.logic import isfinite, isinf, isnan, where
from autodiff.primitives.polar import arctan2, hypot
from autodiff.tensor import wrap

_LARGEST_MULTIPLIED = 100


def _ufunc(original: Any, operation: Callable[..., Any], is_operator: bool = False) -> None:
    @implements_complex(original)
    def implementation(*operands: Any, dtype: Any = None) -> Any:
        if dtype is not None:
            operands = tuple(as_complex(x).astype(dtype) for x in operands)
        with np.errstate(all="ignore"):
            found = operation(*as_pairs(*operands))
        result = from_pair(found) if isinstance(found, Pair) else wrap(found)
        result.weak = is_operator and all(is_weak(x) or type(x) is complex for x in operands)
        return result


def _whole_power(z: Pair, exponent: int) -> Pair:
    if exponent <= 0:
        one = Pair(*(full(z.real.shape, part, z.real.dtype) for part in (1, 0)))
        return 1 / _whole_power(z, -exponent) if exponent else one
    found = z
    for bit in f"{exponent:b}"[1:]:
        found = found * found * z if bit == "1" else found * found
    return found


def _power(z: Pair, w: Pair) -> Pair:
    parts = [part.value.item() for part in (w.real, w.imag) if _is_fixed(part)]
    if parts[1:] == [0] and abs(parts[0]) <= _LARGEST_MULTIPLIED and parts[0].is_integer():
        return _whole_power(z, int(parts[0]))
    return complex_power(z, w)


def _is_fixed(node: Node) -> bool:
    return not (node.scope or node.live or node.shape)


def _turned(name: str) -> Callable[[Pair], Pair]:
    """-i f(iz), which makes a circular function of a hyperbolic one, and the reverse."""
    return lambda z: apply(name, z.turned()).turned_back()


def _sign(z: Pair) -> Pair:
    """z / |z|. If only one part is infinite, that part decides the direction."""
    (length, factor), is_axial = in_range(z), isinf(z.real).differs(isinf(z.imag))
    parts = (where(is_axial & isinf(x), sign(x), x * factor / length) for x in (z.real, z.imag))
    return choose(length.equals(0), z.like(0), Pair(*parts))


def _sinc(z: Pair) -> Pair:
    """Near 0 the quotient's derivatives would cancel, so it is a series there."""
    angle = z * math.pi
    square, series = angle * angle, z.like(1)
    for order in range(24, 0, -2):
        series = 1 - series * square * (1 / (order * (order + 1)))
    return choose(hypot(angle.real, angle.imag) < 1, series, _turned("sinh")(angle) / angle)


_OPERATORS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: _power,
    np.negative: operator.neg,
    np.positive: lambda z: z,
    np.conjugate: Pair.conjugate,
    np.absolute: lambda z: hypot(z.real, z.imag),
    np.equal: Pair.equals,
    np.not_equal: lambda z, w: ~z.equals(w),
}
_OTHERS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): functools.partial(apply, name) for name in FUNCTIONS},
    np.sin: _turned("sinh"),
    np.tan: _turned("tanh"),
    np.arcsinh: _turned("arcsin"),
    np.arctan: _turned("arctanh"),
    np.cos: lambda z: apply("cosh", z.turned()),
    np.exp2: lambda z: apply("exp", z * math.log(2)),
    np.log2: lambda z: apply("log", z) * (1 / math.log(2)),
    np.log10: lambda z: apply("log", z) * (1 / math.log(10)),
    np.square: lambda z: z * z,
    np.reciprocal: lambda z: 1 / z,
    np.sign: _sign,
    np.sinc: _sinc,
    np.isnan: lambda z: isnan(z.real) | isnan(z.imag),
    np.isinf: lambda z: isinf(z.real) | isinf(z.imag),
    np.isfinite: lambda z: isfinite(z.real) & isfinite(z.imag),
    np.iscomplex: lambda z: z.imag.differs(0),
    np.isreal: lambda z: z.imag.equals(0),
}
for _original, _operation in (_OPERATORS | _OTHERS).items():
    _ufunc(_original, _operation, _original in _OPERATORS)

implements_complex(np.real)(lambda val: val.real)
implements_complex(np.imag)(lambda val: val.imag)
implements_complex(np.float_power)(lambda z, w: np.power(as_complex(z).astype(complex), w))


@implements_complex(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    (pair,) = as_pairs(z)
    found = arctan2(pair.imag, pair.real)
    return wrap(found * (180 / math.pi) if deg else found)


@implements_complex(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = as_complex(a), as_complex(b)
    found = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return found | (np.isnan(a) & np.isnan(b)) if equal_nan else found


@implements_complex(np.allclose)
def allclose(*arguments: Any, **keywords: Any) -> Any:
    return np.all(isclose(*arguments, **keywords))


@implements_complex(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    return np.shape(a1) == np.shape(a2) and np.all(as_complex(a1) == a2)


@implements_complex(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = as_complex(x)
    return functools.reduce(lambda total, term: total * x + term, p, np.zeros_like(x))

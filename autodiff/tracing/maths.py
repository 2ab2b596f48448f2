"""The `math` module, and the builtins that compute, for tensors."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from autodiff import special
from autodiff.core import trees
from autodiff.core.catching import is_handled
from autodiff.numpy_api.convert import as_floating, as_node, holds_tensors, is_weak
from autodiff.tensor import Tensor, python_numbers, wrap
from autodiff.tracing.constants import Function, all_constant, is_constant, plain

_PASSES = 4
"""Each pass of `fsum` on unknown values gains the digits of one more float64."""


def better(original: Function, best: Any, rival: Any) -> Any:
    """Python's `min` or `max`: the first stays unless it is beaten. A tie splits the derivative."""
    if not holds_tensors([best, rival]):
        return original(best, rival)
    node = as_node(rival)
    found = (np.minimum if original is min else np.maximum)(rival, best)
    if node.dtype.kind != "f" or (node.scope is None and not np.isnan(node.value).any()):
        return found
    return np.where(np.isnan(wrap(node)), best, found)


def _extreme(original: Function) -> Function:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        entries = list(args[0] if len(args) == 1 else args)
        if kwargs.get("key") or not any(isinstance(entry, Tensor) for entry in entries):
            return original(entries, **kwargs)
        found = functools.reduce(functools.partial(better, original), entries)
        return wrap(found.node, all(map(is_weak, entries)))

    return extreme


def _whole(rounding: Function) -> Function:
    def whole(x: Any) -> Any:
        result = rounding(x)
        return python_numbers.whole(result) if x.node.scope else int(plain(result))

    return whole


def _round(number: Any, ndigits: Any = None) -> Any:
    is_known = isinstance(number, Tensor) and not number.shape and number.node.scope is None
    if is_known and (ndigits is None or is_constant(number)):
        number = plain(number).item() if number.weak else plain(number)
    return round(number, ndigits)


def _gamma(x: Any) -> Any:
    return np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1) * np.exp(special.gammaln(x))


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    with np.errstate(invalid="ignore", over="ignore"):
        gap = abs(a - b)
        within = gap <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (within & np.isfinite(gap))


def _remainder(x: Any, y: Any) -> Any:
    """From fmod, which is exact where x - round(x / y) * y is not. A tie goes to the even count."""
    size, rest = abs(y), np.fmod(x, y)
    with np.errstate(over="ignore"):
        is_odd = abs(np.fmod(x, 2 * size)) >= size
    beyond = size - abs(rest)
    goes_on = (abs(rest) > beyond) | ((abs(rest) == beyond) & is_odd)
    return np.where(goes_on, rest - np.copysign(size, x), rest)


def _length(*sides: Any) -> Any:
    """The norm, scaled by a power of two where the squares would overflow or underflow."""
    if len(sides) == 2:
        return np.hypot(*sides)
    vector = wrap(as_floating(sides))
    real, reach = vector.dtype.type, np.finfo(vector.dtype).maxexp // 8
    sizes = abs(vector.detach())
    largest = np.max(sizes)
    scale = np.where(largest < 2.0 ** (-3 * reach), real(2.0 ** (6 * reach)), real(1))
    scale = np.where(largest > 2.0 ** (3 * reach), real(2.0 ** (-6 * reach)), scale)
    return np.where(np.any(np.isinf(sizes)), math.inf, np.linalg.norm(vector * scale) / scale)


def _distance(p: Any, q: Any) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return _length(*(a - b for a, b in zip(p, q, strict=True)))


def _exact_sum(entries: Any) -> Any:
    terms = wrap(as_node(entries)).astype(np.float64)
    rough, parts = np.sum(terms, axis=0), terms.detach()
    with np.errstate(invalid="ignore"):
        if terms.node.scope is None and terms.ndim == 1:
            exact = math.fsum(terms.numpy())
        else:
            for _ in range(min(len(parts) - 1, _PASSES)):
                parts = _distil(parts)
            exact = parts[0] + np.sum(parts[1:], axis=0)
        return np.where(np.isfinite(rough), exact + (rough - rough.detach()), rough)


def _distil(parts: Any) -> Any:
    """Numbers with exactly the same sum: the rounded one, then what each addition lost (Knuth)."""
    lost = []
    while len(parts) > 1:
        half = len(parts) // 2
        a, b = parts[:half], parts[half : 2 * half]
        total = a + b
        share = total - a
        lost.append((a - (total - share)) + (b - share))
        parts = np.concatenate([total, parts[2 * half :]])
    return np.concatenate([parts, *reversed(lost)])


def _next_after(x: Any, y: Any) -> Any:
    return np.nextafter(wrap(as_node(x)).astype(np.float64), y)


def _ulp(x: Any) -> Any:
    size = abs(x.detach().astype(np.float64))
    # The largest float has no neighbour above, and the same gap as the one below it.
    gap = np.spacing(np.minimum(size, np.nextafter(np.finfo(np.float64).max, 0)))
    return np.where(np.isinf(size), size, gap)


def _on_floats(function: Function) -> Function:
    def as_float(x: Any) -> Any:
        if isinstance(x, Tensor) and x.dtype.kind != "f":
            return wrap(as_floating(x), weak=True)
        return float(x) if type(x) is int else x

    return lambda *args, **kwargs: function(*map(as_float, args), **kwargs)


_SAME_NAME = "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs fmod "
_SAME_NAME += "copysign degrees radians isnan isinf isfinite modf frexp"
_OF_FLOATS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}h": getattr(np, f"arc{name}h") for name in ("sin", "cos", "tan")},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "pow": np.power,
    "hypot": _length,
    "remainder": _remainder,
    "nextafter": _next_after,
    "ulp": _ulp,
    "isclose": _is_close,
    "erf": special.erf,
    "erfc": special.erfc,
    "lgamma": special.gammaln,
    "gamma": _gamma,
}
MATH: dict[str, Function] = {
    **{name: _on_floats(function) for name, function in _OF_FLOATS.items()},
    **{name: _whole(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    "ldexp": np.ldexp,
    "dist": _distance,
    "fsum": _exact_sum,
}
"""By name, for arguments that hold a tensor. Outside its domain each gives NaN or inf."""


def _as_number(result: Any) -> Any:
    """The result as a Python number, which takes the precision of what it meets."""
    if isinstance(result, tuple):
        return tuple(map(_as_number, result))
    if not isinstance(result, Tensor) or result.dtype == np.float32:
        return result
    return python_numbers.as_python(wrap(result.node))


def _on_tensors(original: Function, ours: Function) -> Function:
    """`original` where its arguments are constants, and otherwise `ours`."""
    takes_iterables = original in (math.fsum, math.dist)

    def function(*args: Any, **kwargs: Any) -> Any:
        if takes_iterables:
            args = tuple(x if isinstance(x, Tensor | np.ndarray) else list(x) for x in args)
        elif any(getattr(x, "shape", ()) for x in args) and is_handled((TypeError,)):
            raise TypeError(f"math.{original.__name__} takes numbers, and not arrays.")
        if all_constant(args):
            given = trees.map_leaves(plain, args) if holds_tensors(args) else args
            return original(*given, **kwargs)
        if kwargs:
            return _as_number(ours(*args, **kwargs))
        return _as_number(
            python_numbers.with_exceptions(original, ours, args, (ValueError, OverflowError))
        )

    return function


SUBSTITUTES: dict[Any, Function] = {
    **{getattr(math, name): _on_tensors(getattr(math, name), ours) for name, ours in MATH.items()},
    min: _extreme(min),
    max: _extreme(max),
    round: _round,
}

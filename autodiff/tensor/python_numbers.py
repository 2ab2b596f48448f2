"""Python's own arithmetic, where it is not NumPy's, for tensors that stand for Python numbers."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL, FLOAT64, INT64
from autodiff.core.caller_bytecode import goes_into_and, meets_identity_test
from autodiff.core.catching import is_handled
from autodiff.core.errors import UnsupportedError, user_frame, user_line, user_stacklevel
from autodiff.core.handle import Handle, wrap
from autodiff.core.node import Node, constant
from autodiff.core.primitive import stop
from autodiff.numpy_api.convert import as_node, astype
from autodiff.numpy_api.rounding import round_to
from autodiff.primitives.checks import required
from autodiff.primitives.logic import both, isfinite, isnan, where
from autodiff.primitives.rounding import rint
from autodiff.tensor.dispatch import call

DIVISION_ERRORS = (ZeroDivisionError, OverflowError)
_LIMIT = 2.0**63
_SMALL = 2**32
"""Adding less than this takes billions of steps to leave int64, so it is not checked."""
_LOOPS = ("scan", "while_loop", "fori_loop")
_KEEP_BOOLEANS = {np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.equal, np.not_equal}
_DIVISIONS: dict[Any, Any] = {
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.divmod: divmod,
}
_FALLIBLE = _DIVISIONS | {np.power: operator.pow}
_ESTIMATES: dict[Any, Callable[[Any, Any], Any]] = {
    np.add: np.add,
    np.subtract: np.subtract,
    np.multiply: np.multiply,
    np.power: np.power,
    np.left_shift: lambda x, count: x * 2.0 ** np.minimum(count, 64),
}
"""In floating point, the operations that can leave int64."""


def as_python(result: Any) -> Any:
    """A result, or a tuple of them, marked as standing for Python numbers.

    A boolean becomes a real bool if the caller is about to test it with `is`.
    """
    if type(result) is tuple:
        return tuple(map(as_python, result))
    result.weak = True
    return (
        bool(result) if result.dtype is BOOL and meets_identity_test(sys._getframe(1)) else result
    )


def _required(condition: Node, x: Node, message: str, error: type = UnsupportedError) -> Node:
    return required(condition, x, error, f"{user_line()}: {message}")


def with_exceptions(
    original: Callable[..., Any],
    ours: Callable[..., Any],
    args: Sequence[Any],
    kinds: tuple[type, ...],
) -> Any:
    """`ours(*args)`, which gives inf or NaN where Python's `original` raises one of `kinds`.

    If the user has an `except` for that, the error is raised after all, so that it is taken.
    """
    if not is_handled(kinds):
        return ours(*args)
    nodes = list(map(as_node, args))
    if all(node.scope is None for node in nodes):
        pairs = zip(args, nodes, strict=True)
        original(*(node.value.tolist() if isinstance(x, Handle) else x for x, node in pairs))
        return ours(*args)
    result = ours(*args)
    if isinstance(result, tuple) or result.dtype.kind != "f" or any(x.shape for x in nodes):
        return result
    all_finite = functools.reduce(both, map(isfinite, nodes))
    none_nan = functools.reduce(both, [~isnan(node) for node in nodes])
    raises = (all_finite & ~isfinite(result.node)) | (none_nan & isnan(result.node))
    message = (
        f"{original.__name__} would raise an error for your `except` to catch, but compiled code "
        "cannot go there. Test the argument first, with `if` or np.where."
    )
    return wrap(_required(~raises, result.node, message))


def unary(ufunc: np.ufunc, x: Any) -> Any:
    """An operator on one Python number."""
    # A loop's carry starts as a Python number, but need not be one in later steps.
    is_carried = x.node.scope is not None and x.node.scope.name in _LOOPS
    if x.dtype is BOOL and not (ufunc is np.invert and is_carried):
        x = wrap(astype(x, INT64))
        if ufunc is np.invert:
            _warn_of_inversion()
    return as_python(x.__array_ufunc__(ufunc, "__call__", x))


def _warn_of_inversion() -> None:
    """Warn of ~ on a Python bool, unless & follows, for which the result is right."""
    frame = user_frame()
    if frame is None or not goes_into_and(frame.f_code, frame.f_lasti):
        message = (
            "~ of a Python bool, such as a comparison of Python floats, is -1 or -2, and both "
            "count as true. Write np.logical_not, or pass np.float64 numbers."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=user_stacklevel())


def binary(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    """An operator on two Python numbers, of which one at least is a tensor."""
    if not (_is_float(x) or _is_float(y) or ufunc in _KEEP_BOOLEANS):
        if ufunc is np.power and type(y) is int and y < 0:
            y = float(y)
        elif ufunc is not np.divide:
            return as_python(_on_integers(ufunc, _as_integer(x), _as_integer(y)))
    if ufunc in _FALLIBLE and is_handled(DIVISION_ERRORS):
        ours = functools.partial(call, ufunc)
        return as_python(with_exceptions(_FALLIBLE[ufunc], ours, (x, y), DIVISION_ERRORS))
    return as_python(call(ufunc, x, y))


def _is_float(x: Any) -> bool:
    return x.dtype.kind == "f" if isinstance(x, Handle) else type(x) is float


def _as_integer(x: Any) -> Any:
    if isinstance(x, Handle):
        return x if x.dtype is INT64 else wrap(astype(x, INT64))
    if not -_LIMIT <= x < _LIMIT:
        raise UnsupportedError(f"{user_line()}: {x} does not fit int64. Write it as a float.")
    return int(x)


def _on_integers(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    if ufunc in _DIVISIONS and (isinstance(y, Handle) or y == 0):
        divisor = as_node(y)
        y = wrap(_required(divisor.differs(0), divisor, "division by zero", ZeroDivisionError))
    result = call(ufunc, x, y)
    is_step = ufunc in (np.add, np.subtract) and any(
        type(each) is int and abs(each) < _SMALL for each in (x, y)
    )
    if is_step or ufunc not in _ESTIMATES:
        return result
    with np.errstate(over="ignore"):
        estimate = _ESTIMATES[ufunc](*(wrap(astype(each, FLOAT64)) for each in (x, y)))
    message = (
        "this Python integer does not fit the 64 bits of a traced one. Pass a float, or make the "
        "argument static. np.int64 wraps around."
    )
    return wrap(_required(abs(estimate.node) < _LIMIT, result.node, message))


def whole(x: Any) -> Any:
    """int(x), as a tensor."""
    node = stop(as_node(x))
    if node.dtype.kind == "f":
        message = "int() of NaN, inf or 2**63 and more is no int64. Round with np.floor or np.rint."
        node = _required(abs(node) < _LIMIT, node, message)
    return wrap(astype(node, INT64), weak=True)


def rounded(x: Any, digits: int | None) -> Any:
    """round(x, digits). Python rounds its own floats exactly, and NumPy rounds x * 10**digits."""
    if digits is None:
        return whole(call(np.round, x))
    node, digits = stop(x.node), operator.index(digits)
    if not x.weak:
        return call(np.round, x, digits)
    if node.dtype is not FLOAT64 or abs(digits) > 22:  # beyond it, powers of ten are not exact
        node = astype(node, INT64) if node.dtype is BOOL else node
        return wrap(round_to(node, digits), weak=True)
    unit = constant(np.float64(10 ** abs(digits)))
    with np.errstate(all="ignore"):
        scaled = node * unit if digits >= 0 else node / unit
        if digits >= 0:
            excess = _product_error(node, unit)
        else:
            excess = (node - scaled * unit) - _product_error(scaled, unit)
        nearest = rint(scaled)
        is_false_tie = abs(scaled - nearest).equals(0.5) & excess.differs(0)
        nearest = where(is_false_tie, where(excess > 0, scaled + 0.5, scaled - 0.5), nearest)
        result = nearest / unit if digits >= 0 else nearest * unit
        return wrap(where(abs(scaled) < 2.0**53, result, node), weak=True)


def _product_error(x: Node, y: Node) -> Node:
    """What rounding takes from x * y, exactly, by Dekker's halves."""
    spread_x, spread_y = x * (2.0**27 + 1), y * (2.0**27 + 1)
    high_x, high_y = spread_x - (spread_x - x), spread_y - (spread_y - y)
    low_x, low_y = x - high_x, y - high_y
    return ((high_x * high_y - x * y) + high_x * low_y + low_x * high_y) + low_x * low_y

"""The functions of Python, `math` and NumPy that Numba computes in its own way."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from autodiff.core.arrays import FLOAT32, FLOAT64, INT64
from autodiff.core.node import Spec
from autodiff.core.primitive import stop
from autodiff.core.user_code import package_of
from autodiff.primitives.callbacks import callback
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.constants import Function, as_tensor, is_constant, plain
from autodiff.tracing.maths import MATH, better
from autodiff.tracing.njit import operators
from autodiff.tracing.njit.internals import natively, resolve, unify
from autodiff.tracing.njit.numbers import cast, kind_of, unboxed
from autodiff.tracing.njit.operators import ARITHMETIC, COMPARISONS, Operator
from autodiff.tracing.njit.widths import UINT64, dtype_for_numba, is_small
from autodiff.tracing.substitutes import TypeOfNumber, substitute

_MOST_SORTED_STABLY = 15
"""Up to this length, Numba's quicksort is an insertion sort."""


def native(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Numba's own code, on constants."""
    given = [*map(plain, (*args, *kwargs.values()))]
    result = natively(function, len(args), tuple(kwargs))(*given)
    for argument, array in zip(args, given, strict=False):  # as by np.random.shuffle
        if isinstance(argument, Tensor) and not np.array_equal(argument.numpy(), array, True):
            argument[...] = array
    return as_tensor(result)


def _kinds(values: Any) -> list[Any] | None:
    kinds = list(map(kind_of, values))
    return None if None in kinds else kinds


class _Ufunc:
    """A ufunc that picks its dtypes by Numba's rules, which differ from NumPy's."""

    def __init__(self, original: np.ufunc) -> None:
        self._original, self._ours = original, substitute(original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ours, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        original = self._original
        if len(args) == original.nin + 1 and not kwargs:
            return operators.update(self, args[:-1], args[-1])
        kinds = None if kwargs or len(args) != original.nin else _kinds(args)
        found = kinds and any(x.dtype != FLOAT64 for x in kinds) and resolve(original, *kinds)
        if not found:
            with np.errstate(all="ignore"):
                return self._ours(*args, **kwargs)
        args = tuple(map(cast, map(operators.unrounded, args), found[0]))
        is_whole_power = original is np.power and found[0][0].kind != "f"
        with np.errstate(all="ignore"):
            result = (operators.integer_power if is_whole_power else self._ours)(*args)
        return cast(result, found[1]) if found[1] and is_small(found[1]) else result


def _math(original: Function, ours: Function) -> Function:
    """A `math` function as in Numba: it keeps float32, and gives NaN or inf where Python raises."""

    def function(*args: Any, **kwargs: Any) -> Any:
        kinds = None if kwargs else _kinds(args)
        if not kinds or any(kind.is_array for kind in kinds):
            return substitute(original)(*args, **kwargs)
        found = any(kind.dtype in (FLOAT32, UINT64) for kind in kinds) and resolve(original, *kinds)
        if found:
            args = tuple(map(cast, args, found[0]))
        if all(map(is_constant, args)):
            try:
                result = substitute(original)(*args)
            except (ValueError, OverflowError):
                return native(original, *args)
        else:
            with np.errstate(all="ignore"):
                result = ours(*args)
        if found and found[1] is not None and kind_of(result):
            return unboxed(cast(result, found[1]))
        return wrap(result.node) if isinstance(result, Tensor) else result

    return function


def _extreme(original: Function) -> Function:
    """`min` or `max`, of entries that Numba first converts to one dtype."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        entries = list(args[0] if len(args) == 1 else args)
        kinds = None if kwargs or set(map(type, entries)) == {int} else _kinds(entries)
        dtype = unify(*(kind.dtype for kind in kinds[:1] + list(set(kinds)))) if kinds else None
        if dtype is None:
            return substitute(original)(entries, **kwargs)
        entries = [cast(x, dtype) for x in entries]
        return unboxed(functools.reduce(functools.partial(better, original), entries))

    return extreme


def _sum(iterable: Any, start: Any = 0) -> Any:
    return functools.reduce(Operator(operator.add).binary, iterable, start)


def _round(number: Any, ndigits: Any = None) -> Any:
    """`round`, which to some digits scales and rounds as NumPy does."""
    if ndigits is None:
        return substitute(round)(number)
    with np.errstate(all="ignore"):
        rounded = np.round(number, ndigits)
    if isinstance(number, Tensor):
        return np.where(np.isfinite(rounded), rounded, number)
    return unboxed(rounded) if np.isfinite(rounded) else number


def _power(base: Any, exponent: Any, *modulus: Any) -> Any:
    return pow(base, exponent, *modulus) if modulus else Operator(operator.pow)(base, exponent)


def _divide_with_remainder(a: Any, b: Any) -> tuple[Any, Any]:
    return Operator(operator.floordiv)(a, b), Operator(operator.mod)(a, b)


def _strong(original: Function) -> Function:
    """The function, in which a Python number does not take the precision of an array."""

    def function(*args: Any, **kwargs: Any) -> Any:
        pairs = zip(args, map(kind_of, args), strict=True)
        typed = [x if kind is None or kind.is_array else cast(x, kind.dtype) for x, kind in pairs]
        return substitute(original)(*typed, **kwargs)

    return function


def _linspace(start: Any, stop: Any, num: int = 50, **others: Any) -> Any:
    ends = [cast(x, FLOAT64) if kind_of(x) else x for x in (start, stop)]
    return substitute(np.linspace)(*ends, num, **others)


def argsort(a: Any, kind: str = "quicksort") -> Any:
    """`np.argsort` with ties in Numba's order, for which long arrays go to Numba's own sort."""
    if kind != "quicksort" or np.ndim(a) != 1 or len(a) <= _MOST_SORTED_STABLY:
        return np.argsort(a, kind="stable")
    if not isinstance(a, Tensor):
        return _sorted_order(a)[0]
    specs = (Spec(a.shape, INT64),)
    return wrap(callback(stop(a.node), function=_sorted_order, specs=specs)[0])


def _sorted_order(values: np.ndarray) -> list[np.ndarray]:
    has_ties = len(np.unique(values)) < len(values)
    return [natively(np.argsort, 1)(np.array(values)) if has_ties else np.argsort(values)]


def _with_dtype(function: Function, takes_dtype: bool = False) -> Function:
    """Its result has the dtype of its first argument, unless the second gives another."""

    def typed(a: Any, *args: Any, **kwargs: Any) -> Any:
        result = function(a, *args, **kwargs)
        if not (isinstance(a, Tensor) and isinstance(result, Tensor) and result.dtype == INT64):
            return result
        asked = args[0] if args and takes_dtype else kwargs.get("dtype")
        dtype = dtype_for_numba(a) if asked is None else np.dtype(asked)
        if result is a and dtype == dtype_for_numba(a):
            return a
        return cast(result, dtype) if is_small(dtype) else result.copy() if result is a else result

    return typed


METHODS: dict[str, Function] = {
    "argsort": argsort,
    "astype": _with_dtype(lambda a, *args, **kwargs: a.astype(*args, **kwargs), True),
    "copy": _with_dtype(lambda a: a.copy()),
    "flatten": _with_dtype(lambda a: a.flatten()),
}
"""Those of an array that Numba computes in its own way."""


def _native_on_constants(original: Function) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        if all(map(is_constant, args)):
            return native(original, *args, **kwargs)
        return substitute(original)(*args, **kwargs)

    return function


def _number_type(original: Any) -> type:
    """Stands for a type of number. It wraps, and `float` and `int` keep their sort's dtypes."""
    dtype, ours = np.dtype(original), substitute(original)

    class Conversion(TypeOfNumber):
        def __call__(cls, *args: Any) -> Any:
            kind = kind_of(args[0]) if len(args) == 1 else None
            if kind is None or kind.is_array:
                return ours(*args)
            if original in (float, int) and kind.dtype.kind in {float: "f", int: "iu"}[original]:
                return args[0]
            result = cast(args[0], dtype)
            return unboxed(plain(result) if is_constant(result) else result)

        def __instancecheck__(cls, instance: Any) -> bool:
            kind = kind_of(instance)
            return bool(kind and not kind.is_array and kind.dtype == dtype)

    return Conversion(original.__name__, (), {"original": original, "dtype": dtype})


_FLOATS = np.float64, np.float32
_INTEGERS = [np.dtype(f"{sign}int{bits}").type for sign in ("", "u") for bits in (8, 16, 32, 64)]
_OPERATORS = [*ARITHMETIC.values(), *COMPARISONS.values(), operator.neg, operator.invert]
_CONVERSIONS = np.asarray, np.empty_like, np.ones_like, np.zeros_like
_OWN: dict[Any, Any] = {
    **{each: _number_type(each) for each in (float, int, *_FLOATS, np.bool_, *_INTEGERS)},
    **{each: Operator(each) for each in _OPERATORS},
    **{vars(math)[name]: _math(vars(math)[name], ours) for name, ours in MATH.items()},
    **{each: _native_on_constants(each) for each in (np.argpartition, np.partition)},
    **{each: _with_dtype(substitute(each)) for each in (np.copy, np.diff, np.roll, np.sort)},
    **{each: _with_dtype(substitute(each), True) for each in _CONVERSIONS},
    np.where: _strong(np.where),
    np.linspace: _linspace,
    np.argsort: argsort,
    min: _extreme(min),
    max: _extreme(max),
    sum: _sum,
    round: _round,
    pow: _power,
    divmod: _divide_with_remainder,
}
_BY_ID = {id(original): ours for original, ours in _OWN.items()}


def numbas_own(thing: Any) -> Any:
    """What stands for a library's object in `@njit` code, or None if it means the same there."""
    if isinstance(thing, np.ufunc) and thing.nout == 1 and thing.signature is None:
        is_numpys = thing.__name__ in vars(np) and package_of(thing) == "numpy"
        return _Ufunc(thing) if is_numpys else None
    if package_of(type(thing)) == "numba" and type(thing).__name__ in ("Float", "Integer"):
        thing = np.dtype(thing.name).type
    return _BY_ID.get(id(thing))

"""Python's operators as Numba compiles them. The types come from Numba's own rules."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL, FLOAT32, FLOAT64, INT64
from autodiff.core.errors import UnsupportedError, user_line
from autodiff.tensor import Tensor
from autodiff.tensor.layout import offset_in
from autodiff.tensor.overlaps import addresses
from autodiff.tracing.constants import Function, is_constant, is_unknown, plain
from autodiff.tracing.njit import unsigned
from autodiff.tracing.njit.internals import NumberKind, dtype_of, resolve
from autodiff.tracing.njit.numbers import cast, converted, kind_of, unboxed
from autodiff.tracing.njit.running import running
from autodiff.tracing.njit.widths import UINT64, dtype_for_numba, is_small, mark

_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
COMPARISONS = {symbol: getattr(operator, name) for symbol, name in _RELATIONS.items()}
_NAMES = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor",
}  # fmt: skip
ARITHMETIC = {symbol: getattr(operator, f"__{name}__") for symbol, name in _NAMES.items()}
IN_PLACE = {f"{symbol}=": getattr(operator, f"__i{name}__") for symbol, name in _NAMES.items()}
_PLAIN_FORM = dict(zip(IN_PLACE.values(), ARITHMETIC.values(), strict=True))
_DIVISIONS = {operator.truediv, operator.floordiv, operator.mod}
_EXACT = {operator.add, operator.sub, operator.mul, *COMPARISONS.values()}
_REALS = {float, np.float64}


class Operator:
    """One use of an operator.

    `place` is its line, its position among the like operators there, and their number. `merges`
    says that a variable may have been given several types, `caught` that an `except` is waiting,
    and `is_part` that the result goes straight into another operator or a call.
    """

    def __init__(
        self,
        function: Function,
        place: tuple[int, int, int] = (0, 0, 0),
        merges: bool = False,
        caught: bool = False,
        is_part: bool = False,
    ) -> None:
        self._written, self._function = function, _PLAIN_FORM.get(function, function)
        self._place, self._merges, self._caught, self._is_part = place, merges, caught, is_part
        self._is_exact = self._function in _EXACT
        self._is_numpys = self._is_exact or (function is not operator.pow and not caught)

    def binary(self, a: Any, b: Any) -> Any:
        """Indices and float64 numbers, which are nearly all operands, need no conversion."""
        first, second = type(a), type(b)
        if first is Tensor or second is Tensor:
            x, y = (a, b) if first is Tensor else (b, a)
            if self._is_numpys and x.dtype is FLOAT64 and not (x.shape or x.weak):
                other = type(y)
                if other is float or other is int or (other is Tensor and _is_real(y)):
                    return self._function(a, b)
            elif self._is_numpys and _is_single(x) and _is_single(y) and self._stays_single():
                return self._function(a, b)
        elif first is int and second is int:
            if self._is_exact or (self._function in _DIVISIONS and b and abs(a) < 2**53):
                result = self._function(a, b)
                if -(2**62) < result < 2**62:
                    return result
        elif self._is_exact and first in _REALS and second in _REALS:
            return self._function(float(a), float(b))
        return self(a, b)

    def __call__(self, *operands: Any) -> Any:
        kinds: list[Any] = list(map(kind_of, operands))
        found = None if None in kinds else resolve(self._function, *kinds)
        if found is None or found[1] is None:
            return self._written(*operands)
        if any(kind.is_array for kind in kinds):
            if self._written is not self._function and kinds[0].is_array:
                return update(Operator(self._function), operands, operands[0])
            return self._on_arrays(operands, found[1])
        if self._depends_on_unification(operands, kinds, found[1]):
            operands = tuple(map(converted, operands, self._inferred())) or operands
            found = resolve(self._function, *map(kind_of, operands)) or found
        if self._function in _DIVISIONS:
            self._check_divisor(operands[1])
        return unboxed(_compute(self._function, operands, *found))

    def _check_divisor(self, divisor: Any) -> None:
        """A tensor gives inf or NaN instead, unless the function counts on the error."""
        raises = running.call is None or running.call.declared.raises
        if raises and (self._caught or not isinstance(divisor, Tensor)) and divisor == 0:
            raise ZeroDivisionError("division by zero")

    def _depends_on_unification(
        self, operands: Any, kinds: list[NumberKind], result: np.dtype
    ) -> bool:
        """Whether it would matter if Numba had widened an operand to suit another path."""
        if result == FLOAT64 or not self._place[2]:
            return False
        if result == FLOAT32:
            return self._merges
        if self._function is operator.invert:
            return self._merges and result == BOOL
        if result == BOOL or any(isinstance(x, Tensor) for x in operands):
            return self._merges and self._function is operator.pow
        if self._function is operator.pow and not 0 <= operands[1] < 64:
            return True
        if self._function not in (*_EXACT, operator.pow, operator.neg):
            return False
        limits = np.iinfo(result)
        return not limits.min <= self._function(*map(int, operands)) <= limits.max

    def _stays_single(self) -> bool:
        return not self._merges or all(dtype_of(each) == FLOAT32 for each in self._inferred())

    def _inferred(self) -> list[Any]:
        """The types of the operands by Numba's inference, if it finds them."""
        line, position, count = self._place
        call = running.call
        uses = call.inferred().operands.get((line, self._written), []) if call else []
        return uses[position] if uses and len(uses) == count else []

    def _on_arrays(self, operands: Sequence[Any], dtype: np.dtype) -> Any:
        """Numba makes one loop of an array expression, and narrows only what the whole gives."""
        operands = list(map(unrounded, operands))
        if dtype.kind == "f":
            return _compute(self._function, operands, [], dtype)
        entries = [NumberKind(kind.dtype, False) for kind in map(kind_of, operands) if kind]
        found = resolve(self._function, *entries)
        if found is None:
            return self._function(*operands)
        wide = _compute(self._function, operands, *found)
        result = cast(wide, dtype)
        if self._is_part and found[1] != dtype and running.call:
            running.call.unrounded[id(result)] = result, wide
        return result


def _is_real(x: Tensor) -> bool:
    return not x.shape and x.dtype is not INT64


def _is_single(x: Any) -> bool:
    return type(x) is np.float32 or (type(x) is Tensor and x.dtype is FLOAT32 and not x.shape)


def is_same(a: Any, b: Any) -> bool:
    """`a is b`. Numba's numbers have no identity, so those of one type compare by value."""
    kind = kind_of(a)
    return a is b if kind is None or kind.is_array or kind != kind_of(b) else bool(a == b)


def unrounded(x: Any) -> Any:
    """A part of an array expression at the full width that Numba keeps. Anything else stays."""
    parts = running.call and running.call.unrounded
    return parts.pop(id(x), (x, x))[1] if parts else x


def _compute(function: Function, operands: Sequence[Any], dtypes: list[Any], result: Any) -> Any:
    if len(dtypes) == 1 and dtypes[0].kind in "iu" and dtypes[0] != result:
        return cast(_compute(function, operands, dtypes, dtypes[0]), result)  # -x widens afterwards
    dtype = np.result_type(*dtypes) if function in COMPARISONS.values() else result
    values = [cast(x, dtype) for x in operands]
    if dtype.kind == "u" and any(isinstance(x, Tensor) for x in values):
        values = [cast(x, INT64) for x in values]
        if dtype == UINT64 and not any(map(np.shape, values)):
            return mark(unsigned.apply(function, *values), result)
    if function is operator.pow and dtype.kind != "f":
        function = integer_power
    with np.errstate(all="ignore"):
        return function(*values)


def integer_power(base: Any, exponent: Any) -> Any:
    """A negative power is truncated, and so is 0 unless the base is 1 or -1."""
    is_negative = exponent < 0
    if not isinstance(is_negative, Tensor) and not is_negative.any():
        return np.power(base, exponent)
    parity = exponent & 1
    power = np.power(base, np.where(is_negative, parity, exponent))
    return np.where(is_negative & (abs(base) != 1), 0, power)[()]


def update(function: Function, operands: Sequence[Any], out: Any) -> Any:
    """Write `function(*operands)` to `out`, entry by entry if that reads what it has written."""
    if any(_reads_what_was_written(x, out) for x in operands):
        spread = [np.broadcast_to(x, out.shape) if np.shape(x) else x for x in operands]
        for at in np.ndindex(out.shape):
            store(function(*(x[at] if np.shape(x) else x for x in spread)), out, at)
    else:
        store(function(*operands), out, ...)
    return out


def store(value: Any, target: Any, key: Any) -> None:
    """`target[key] = value`, where an integer that is too large for the array wraps."""
    if type(target) is np.ndarray and target.dtype.kind in "iu" and kind_of(value):
        value = value if is_unknown(value) else cast(value, target.dtype)
    elif type(target) is Tensor and is_small(dtype_for_numba(target)) and kind_of(value):
        value = cast(value, dtype_for_numba(target))
    elif isinstance(target, dict) and isinstance(key, Tensor):
        if not is_constant(key):
            raise UnsupportedError(
                f"{user_line()}: a key of a dict in @njit code must be a constant. Keep the keys "
                "and the values in two arrays or lists."
            )
        key = plain(key)
    target[key] = value


def _reads_what_was_written(source: Any, out: Any) -> bool:
    if source is out or type(source) is not type(out) or not source.shape:
        return False
    if not np.may_share_memory(source, out):
        return False
    layouts = [x._layout() if isinstance(x, Tensor) else x for x in (out, source)]
    layouts[1] = np.broadcast_to(layouts[1], out.shape)
    written, read = (addresses(x.shape, (offset_in(layouts[0], x), *x.strides)) for x in layouts)
    order = np.argsort(written, kind="stable")
    when = order[np.searchsorted(written, read, sorter=order).clip(max=len(order) - 1)]
    return bool(np.any((written[when] == read) & (when < np.arange(len(read)))))

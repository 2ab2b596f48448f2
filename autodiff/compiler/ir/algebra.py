"""Identities applied as scalar operations are interned. This is where masks fold away.

A primitive names its identity in its declaration, as `fold`. Besides primitives, there are four
kinds of arithmetic:

- `sum` and `product` may fuse into one rounding. Only tangents and contractions make a `product`.
- `fill` is x + 0.0, which marks a tangent as present. It moves outwards through sums and products,
  so that it is paid once for each result and not once for each operation.
- `guard` is where(mask, x, ABSENT) for an x that is present. It moves outwards likewise.

Apart from that fusing, each identity is exact, for NaN, infinities and signed zeros too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.compiler.ir.indices import Index, bounds, lies_within
from autodiff.compiler.ir.values import Values
from autodiff.core.arrays import BOOL, INT64
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import mul, neg
from autodiff.primitives.elementwise import add, fill_absent
from autodiff.primitives.extrema import maximum, minimum
from autodiff.primitives.logic import both, cast_p, invert, where_p
from kernels_numba.absence import ABSENT

Params = tuple[tuple[str, Any], ...]

_NO_OVERFLOW = 1 << 62


class Algebra(Values):
    def __init__(self) -> None:
        super().__init__()
        floats = map(np.dtype, ("float32", "float64"))
        self.absent = {self.constant(ABSENT, dtype) for dtype in floats}
        self._true, self._false = self.constant(True, BOOL), self.constant(False, BOOL)

    def apply(
        self, primitive: Primitive, operands: tuple[int, ...], dtype: np.dtype, params: Params = ()
    ) -> int:
        found = primitive.fold and primitive.fold(self, *operands, **dict(params))
        return self._plain(primitive, operands, dtype, params) if found is None else found

    def _is_float(self, x: int) -> bool:
        return self.table[x].dtype.kind == "f"

    def _indices(self, x: int, y: int) -> tuple[Index, Index] | None:
        """Two values as indices, if one follows a loop's counter and the other does or is known."""
        if self.table[x].dtype != INT64 or "index" not in (self.table[x].kind, self.table[y].kind):
            return None
        first, second = self.as_index(x), self.as_index(y)
        return None if first is None or second is None else (first, second)

    def on_indices(self, operation: Callable[[Any, Any], Index], x: int, y: int) -> int | None:
        """Arithmetic on loops' counters stays affine."""
        if not (pair := self._indices(x, y)):
            return None
        result = operation(*pair)
        return self.index(result) if max(map(abs, bounds(result))) < _NO_OVERFLOW else None

    def is_apart(self, x: int, y: int, least: int) -> int | None:
        """The constant `y - x >= least`, if the counters' bounds settle it, as in most checks."""
        pair = self._indices(x, y)
        known = pair and lies_within(pair[1] - pair[0], least, 2 * _NO_OVERFLOW)
        return None if known is None else self.constant(known, BOOL)

    def clamped(self, number: int, length: int) -> Index:
        """An int64 value as an index into `length` entries, which no bad value can leave."""
        index = self.as_index(number)
        if index is not None and lies_within(index, 0, length):
            return index
        for extreme, limit in ((maximum, 0), (minimum, length - 1)):
            number = self.apply(extreme, (number, self.index(limit)), INT64)
        if number in self.constants:
            return int(self.constants[number])
        return self.computed(number, 0, length - 1)

    def _plain(
        self, primitive: Primitive, operands: tuple[int, ...], dtype: np.dtype, params: Params = ()
    ) -> int:
        if all(operand in self.constants for operand in operands):
            entries = [self.constants[operand] for operand in operands]
            with np.errstate(all="ignore"):
                return self.constant(primitive.kernel(*entries, **dict(params)), dtype)
        return self.intern(primitive, operands, params, dtype)

    def _like(self, model: int, entry: Any) -> int:
        return self.constant(entry, self.table[model].dtype)

    def bare(self, x: int) -> int:
        """x, for a use in which the sign of a zero does not matter."""
        value = self.table[x]
        return value.operands[0] if value.kind == "fill" else x

    def _unsigned(self, x: int) -> tuple[bool, int]:
        """Whether x is a negation, and x without it."""
        if self.table[x].kind is neg:
            return True, self.table[x].operands[0]
        return (True, self._like(x, 1)) if self.constants.get(x) == -1 else (False, x)

    def _masked(self, tangent: int) -> tuple[int, int]:
        """Where a tangent is present, and its value there."""
        value = self.table[tangent]
        if value.kind == "guard":
            return value.operands[0], self.bare(value.operands[1])
        if tangent in self.present:
            return self._true, self.bare(tangent)
        return self.intern("is_present", (tangent,), None, BOOL), tangent

    def _guard(self, mask: int, x: int) -> int:
        return (
            x if mask == self._true else self.intern("guard", (mask, x), None, self.table[x].dtype)
        )

    def _unfused(self, x: int) -> int:
        """x, for a sum or a choice whose presence will be read from its bits.

        A `fill` that fuses with a negative product rounds to -0.0 if that underflows.
        """
        value = self.table[x]
        if value.kind == "guard":
            return self._guard(value.operands[0], self._unfused(value.operands[1]))
        if value.kind != "fill":
            return x
        result = self._plain(fill_absent, value.operands, value.dtype)
        self.present.add(result)
        return result

    def negate(self, x: int) -> int:
        value = self.table[x]
        return value.operands[0] if value.kind is neg else self._plain(neg, (x,), value.dtype)

    def _product(self, x: int, y: int, kind: Any = "product") -> int:
        (x_negative, x), (y_negative, y) = self._unsigned(x), self._unsigned(y)
        if self.constants.get(x) == 1 or self.constants.get(y) == 1:
            result = y if self.constants.get(x) == 1 else x
        elif x in self.constants and y in self.constants:
            result = self._like(x, self.constants[x] * self.constants[y])
        else:
            result = self.intern(kind, (min(x, y), max(x, y)), None, self.table[x].dtype)
        return self.negate(result) if x_negative != y_negative else result

    def _sum(self, x: int, y: int) -> int:
        if x in self.constants and y in self.constants:
            return self._like(x, self.constants[x] + self.constants[y])
        result = self.intern("sum", (min(x, y), max(x, y)), None, self.table[x].dtype)
        if x in self.present or y in self.present:
            self.present.add(result)
        return result

    def _bare_sum(self, x: int, y: int) -> int:
        """x + y up to the sign of a zero, in a form that a - b shares with b - a."""
        if self.constants.get(x) == 0 or self.constants.get(y) == 0:
            return y if self.constants.get(x) == 0 else x
        first = min(x, y, key=lambda term: self._unsigned(term)[1])
        if self._unsigned(first)[0] and x not in self.present and y not in self.present:
            return self.negate(self._sum(self.negate(x), self.negate(y)))
        return self._sum(x, y)

    def fill(self, x: int) -> int:
        value = self.table[x]
        if x in self.present:
            return x
        if x in self.absent:
            return self._like(x, 0)
        if value.kind == "guard":
            return self.where(value.operands[0], value.operands[1], self._like(x, 0))
        result = self.intern("fill", (x,), None, value.dtype)
        self.present.add(result)
        return result

    def add(self, x: int, y: int) -> int:
        if not self._is_float(x):
            found = self.on_indices(operator.add, x, y)
            return self._plain(add, (x, y), self.table[x].dtype) if found is None else found
        if x in self.absent or y in self.absent:
            return y if x in self.absent else x
        left, right = self.table[x], self.table[y]
        if left.kind == right.kind == "guard":
            (mask, u), (other, v) = left.operands, right.operands
            if mask == other:
                return self._guard(mask, self.add(u, v))
            if mask == self.invert(other):
                return self.where(mask, u, v)
        if "fill" in (left.kind, right.kind):
            x, y = (
                self.fill(term) if self.table[term].kind == "guard" else term for term in (x, y)
            )
            return self.fill(self._bare_sum(self.bare(x), self.bare(y)))
        return self._sum(self._unfused(x), self._unfused(y))

    def multiply(self, x: int, y: int, rounded: bool = True) -> int:
        if self._is_float(x):
            return self._product(x, y, mul if rounded else "product")
        is_affine = x in self.constants or y in self.constants
        found = self.on_indices(operator.mul, x, y) if is_affine else None
        return self._plain(mul, (x, y), self.table[x].dtype) if found is None else found

    def scale(self, tangent: int, partial: int) -> int:
        if tangent in self.absent:
            return tangent
        mask, value = self._masked(tangent)
        return self._guard(mask, self.fill(self._product(value, self.bare(partial))))

    def scale_both(self, x: int, y: int) -> int:
        if x in self.absent or y in self.absent:
            return self._like(x, ABSENT)
        (mask, u), (other, v) = self._masked(x), self._masked(y)
        return self._guard(self.apply(both, (mask, other), BOOL), self.fill(self._product(u, v)))

    def where(self, condition: int, x: int, y: int) -> int:
        if x == y or condition in self.constants:
            return x if x == y or self.constants[condition] else y
        if x in self.absent and y not in self.absent:
            condition, x, y = self.invert(condition), y, x
        if y in self.absent and (x in self.present or self.table[x].kind == "guard"):
            mask, value = self._masked(x)
            return self._guard(self.apply(both, (condition, mask), BOOL), self.fill(value))
        dtype = self.table[x].dtype
        if x in self.present and y in self.present and dtype.kind == "f":
            result = self.intern(where_p, (condition, self.bare(x), self.bare(y)), (), dtype)
            if (x, y) == (self.bare(x), self.bare(y)):
                self.present.add(result)
            return self.fill(result)
        return self.intern(where_p, (condition, self._unfused(x), self._unfused(y)), (), dtype)

    def cast(self, x: int, dtype: np.dtype) -> int | None:
        source = self.table[x].dtype
        if dtype.kind != "f":
            return None
        if x not in self.present or (source.kind == "f" and source.itemsize > dtype.itemsize):
            return None  # a negative number may underflow to -0.0
        return self.narrow(x, dtype)

    def narrow(self, tangent: int, dtype: np.dtype) -> int:
        if tangent in self.absent:
            return self.constant(ABSENT, dtype)
        mask, value = self._masked(tangent)
        converted = self._plain(cast_p, (value,), dtype, (("dtype", dtype),))
        return self._guard(mask, self.fill(converted))

    def invert(self, x: int) -> int:
        value = self.table[x]
        return value.operands[0] if value.kind is invert else self._plain(invert, (x,), value.dtype)

    def both(self, x: int, y: int) -> int | None:
        if self.table[x].dtype == BOOL and self._false in (x, y):
            return self._false
        return y if x in (y, self._true) else x if y == self._true else None

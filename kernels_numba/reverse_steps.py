"""The grad, double-grad and triple-grad kernels of multiply, sigmoid and tanh.

Each order is the reverse step of the one before, in one pass over memory. x and y are the
function's operands, a digit is that derivative of the function at x, and any other letter is a
cotangent: g for the function's result, a and b for those of order 1, and p, q and w for those of
order 2. A result is named after the variable that it belongs to.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kernels_numba import absence, logistic
from kernels_numba.elementwise import Elementwise
from kernels_numba.tiers import MEDIUM

# For each order: the cotangent that each earlier result gets, and the sum for each variable.
_PRODUCT = [
    ({"z": "g"}, {"x": "gy", "y": "gx"}),
    ({"x": "a", "y": "b"}, {"x": "gb", "y": "ga", "g": "ay + bx"}),
    (
        {"x": "p", "y": "q", "g": "w"},
        {"x": "bw", "y": "aw", "g": "bp + aq", "a": "gq + wy", "b": "gp + wx"},
    ),
]
_CURVE = [
    ({"z": "g"}, {"x": "g1"}),
    ({"x": "a"}, {"x": "ga2", "g": "a1"}),
    ({"x": "p", "g": "w"}, {"x": "gap3 + aw2", "g": "ap2", "a": "gp2 + w1"}),
]
_TABLES = {"multiply": _PRODUCT, "sigmoid": _CURVE, "tanh": _CURVE}
FUNCTIONS = tuple(_TABLES)
ORDERS = ("grad", "double_grad", "triple_grad")

Formula = Callable[[Sequence[Any]], Any]


class Operations(NamedTuple):
    """The operations that the formulas need, on one kind of value."""

    scale: Callable[[Any, Any], Any]
    scale_both: Callable[[Any, Any], Any]
    curve: logistic.Curve | None


def formula(operands: str, sums: Sequence[Sequence[str]], algebra: Operations) -> Formula:
    """A function from the operands' values to the one sum, or to a tuple of several."""
    digits = sorted({term[-1] for terms in sums for term in terms if term[-1].isdigit()})
    orders, names = list(map(int, digits)), operands + "".join(digits)

    def product(term: str) -> Formula:
        if len(term) == 1:
            return operator.itemgetter(names.index(term))
        multiply = algebra.scale if term[-1] in "xy" or term[-1] in digits else algebra.scale_both
        earlier, last = product(term[:-1]), names.index(term[-1])
        return lambda values: multiply(earlier(values), values[last])

    def plus(first: Formula, second: Formula) -> Formula:
        return lambda values: first(values) + second(values)

    parts = [functools.reduce(plus, map(product, terms)) for terms in sums]
    whole = parts[0] if len(parts) == 1 else lambda values: tuple([part(values) for part in parts])
    if algebra.curve is None or not orders:
        return whole
    derivatives = algebra.curve.derivatives
    return lambda values: whole([*values, *derivatives(values[0], orders)])


class ReverseStep:
    """One kernel, cut down to the `wanted` results and to the terms whose factors are `given`.

    Both are strings of the letters above, as are its `operands` and `results`. The results have the
    broadcast shape, as the newest cotangents do. Get one from `find`.
    """

    def __init__(self, function: str, order: int, given: str, wanted: str) -> None:
        self.function, self.order = function, order
        self.name = f"{function}_{ORDERS[order - 1]}"
        table, known = _TABLES[function][order - 1][1], set(given + "123")
        sums = {
            name: [term for term in table[name].split(" + ") if known.issuperset(term)]
            for name in wanted
        }
        self.results = "".join(name for name in wanted if sums[name])
        self.sums = [sums[name] for name in self.results]
        used = {"x" if each.isdigit() else each for terms in self.sums for each in "".join(terms)}
        self.operands = "".join(name for name in "xygabpqw" if name in used)
        on_lanes, self._on_arrays = (
            formula(self.operands, self.sums, Operations(absence.scale, absence.scale_both, curve))
            for curve in (logistic.ON_LANES.get(function), logistic.ON_ARRAYS.get(function))
        )
        self.kernel = Elementwise(
            f"{self.name}_{self.operands}_for_{self.results}",
            lambda *lanes: on_lanes(lanes),
            lambda *arrays: self._on_arrays(arrays),
            results=len(self.results) if len(self.results) > 1 else None,
            exact=function not in logistic.ON_LANES,
        )

    def __repr__(self) -> str:
        return self.kernel.name

    def run(self, values: Sequence[Any]) -> Any:
        last = values[-1]
        if last.size < MEDIUM:
            return self._on_arrays(values)
        return self.kernel(values, last.shape, last.dtype)


def seed_names(function: str, order: int) -> dict[str, str]:
    """For each result of the order before, the name of its cotangent."""
    return _TABLES[function][order - 1][0]


_STEPS: dict[str, ReverseStep] = {}


@functools.cache
def find(function: str, order: int, given: str, wanted: str) -> ReverseStep:
    """Requests that come to the same formulas share a step, and so its compiled code."""
    step = ReverseStep(function, order, given, wanted)
    return _STEPS.setdefault(step.kernel.name, step)

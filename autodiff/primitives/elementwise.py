"""The family of elementwise primitives, and the members from which its rules are built.

A tangent's mask lives in the sign of its zeros. An entry that is structurally absent, because a
branch or an element was not selected, is -0.0, and a zero that arithmetic produced is +0.0.
Adding and moving entries keep that distinction for free, as -0.0 is the identity of addition.
`scale` keeps it through products, and `fill_absent` erases it where a derivative meets the user.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.core.forms import ENTRYWISE
from autodiff.core.node import Node, Shape, constant
from autodiff.core.primitive import RESULT, Primitive
from autodiff.primitives.structure import broadcast, reshape, same_axes, sum_to
from kernels_numba import absence
from kernels_numba.elementwise import Elementwise
from kernels_numba.tiers import LARGE, MEDIUM

_POSITIONS = {"x": 0, "y": 1, "z": 2, "result": RESULT}


def common_shape(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"Shapes {' and '.join(map(str, shapes))} do not broadcast together: counting from "
            "the right, lengths must be equal or 1. Reshape an operand, or add an axis with None."
        ) from None


class _Partial:
    """Multiplies a tangent by one partial derivative.

    The formula names what it needs: operands `x`, `y` and `z`, the `result`, and parameters. If it
    names `tangent` too, it returns the product itself. Only what it names is saved.
    """

    def __init__(self, formula: Callable[..., Any]) -> None:
        self.formula = formula
        self.names = list(inspect.signature(formula).parameters)
        self.reads = {_POSITIONS[name] for name in self.names if name in _POSITIONS}
        self.is_product = "tangent" in self.names

    def _evaluate(self, node: Node, tangent: Node | None) -> Node:
        arguments = []
        for name in self.names:
            position = _POSITIONS.get(name)
            if position is None:
                arguments.append(tangent if name == "tangent" else node.params[name])
            else:
                arguments.append(node if position == RESULT else node.operands[position])
        return self.formula(*arguments)

    def __call__(self, node: Node, tangent: Node) -> Node:
        answer = self._evaluate(node, tangent)
        return answer if self.is_product else scale(tangent, answer)

    def bare(self) -> Callable[[Node, Any], Any] | None:
        """The same on a plain array, or None if it changes nothing."""
        formula, multiply = self.formula, absence.scale
        if formula is unchanged:
            return None
        if self.is_product:
            return lambda node, given: self._evaluate(node, constant(given)).value
        if len(self.names) > 1 or self.reads <= {RESULT}:
            return lambda node, given: multiply(given, self._evaluate(node, None).value)
        (position,) = self.reads
        return lambda node, given: multiply(given, formula(node.operands[position]).value)


def batch_elementwise(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Any:
    rank = max(operand.ndim for operand in node.operands)
    aligned = [
        reshape(x, x.shape[:1] + (1,) * (rank + 1 - x.ndim) + x.shape[1:]) if flag else x
        for x, flag in zip(operands, batched, strict=True)
    ]
    return node.primitive(*aligned, **node.params)


def _dispatch(
    name: str, function: Callable[..., Any], lanes: Callable[..., Any], dtype: Any, exact: bool
) -> Callable[..., Any]:
    """NumPy is the faster call on small arrays, and a Numba kernel on large ones."""
    large, fewest = Elementwise(name, lanes, function, exact=exact), MEDIUM if exact else LARGE

    def kernel(*values: Any, **params: Any) -> Any:
        if params or (values[0].size < fewest and values[-1].size < fewest):
            return function(*values, **params)
        shape = common_shape(*(value.shape for value in values))
        return large(values, shape, np.dtype(dtype or values[-1].dtype))

    return kernel


def elementwise(
    name: str,
    function: Callable[..., Any] | None = None,
    lanes: Callable[..., Any] | None = None,
    *,
    partials: Sequence[Callable[..., Any] | None] = (),
    formula: Callable[..., Node] | None = None,
    dtype: Any = None,
    prebuilt: bool = True,
    exact: bool = False,
    **rules: Any,
) -> Primitive:
    """A primitive that acts entry by entry, with broadcasting.

    It is computed by `function` on arrays and by `lanes` on registers, or else by a `formula` on
    nodes, which is never differentiated. The result has the last operand's dtype unless `dtype`
    is given. `prebuilt=False` leaves large arrays to `function` as well. `exact` is for a
    `function` of several passes that gives the same bits as `lanes`: see `Elementwise`.
    """
    products = [partial and _Partial(partial) for partial in partials]

    def infer(*operands: Node, **params: Any) -> tuple[Shape, np.dtype]:
        shape = common_shape(*(operand.shape for operand in operands))
        return shape, np.dtype(params.get("dtype", dtype or operands[-1].dtype))

    def tangent(node: Node, tangents: Sequence[Node | None]) -> Node | None:
        pairs = zip(products, tangents, strict=True)
        terms = [product(node, given) for product, given in pairs if product and given is not None]
        return broadcast(summed(terms), node.shape) if terms else None

    def cotangent(node: Node, given: Node, wanted: Sequence[bool]) -> list[Node | None]:
        return [
            sum_to(product(node, given), operand.shape) if product and flag else None
            for product, operand, flag in zip(products, node.operands, wanted, strict=True)
        ]

    def reads(operands: Sequence[Node]) -> set[int]:
        pairs = zip(products, operands, strict=False)
        return {at for product, x in pairs if product and x.live for at in product.reads}

    def evaluate(*values: Any, **params: Any) -> Any:
        assert formula is not None
        with np.errstate(all="ignore"):
            return formula(*map(constant, values), **params).value

    kernel = function or evaluate
    defaults: dict[str, Any] = {
        "infer": infer,
        "kernel": _dispatch(name, kernel, lanes, dtype, exact) if lanes and prebuilt else kernel,
        "batch": batch_elementwise,
        "tangent": tangent if products else None,
        "cotangent": cotangent,
        "reads": reads,
        "axes": same_axes,
        "lower": (lambda node: ENTRYWISE) if lanes else None,
    }
    if "kernel" not in rules:
        defaults["small_kernel"] = kernel
    if all(products):
        defaults["bare_products"] = [product.bare() for product in products if product]
    return Primitive(name=name, lanes=lanes, decompose=formula, **{**defaults, **rules})


def summed(terms: Iterable[Node | None]) -> Any:
    """The sum, from the left, of the terms that are not None. With none left, it is None."""
    present = [term for term in terms if term is not None]
    return functools.reduce(add, present) if present else None


def unchanged(tangent: Node) -> Node:
    return tangent


def always(flags: Sequence[bool]) -> bool:
    return True


def one_at_a_time(flags: Sequence[bool]) -> bool:
    return sum(flags) == 1


def _pass_back(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    x, y = node.operands
    return [
        sum_to(cotangent, x.shape) if wanted[0] else None,
        sum_to(cotangent, y.shape) if wanted[1] else None,
    ]


add = elementwise(
    "add",
    np.add,
    operator.add,
    partials=[unchanged] * 2,
    cotangent=_pass_back,
    linear=always,
    fold=lambda algebra, x, y: algebra.add(x, y),
)
scale = elementwise(
    "scale",
    absence.scale,
    absence.scale,
    partials=[lambda y: y, lambda tangent, x: scale_both(tangent, x)],
    linear=one_at_a_time,
    exact=True,
    fold=lambda algebra, x, y: algebra.scale(x, y),
)
"""tangent * partial, and absent wherever the tangent is."""

scale_both: Primitive = elementwise(
    "scale_both",
    absence.scale_both,
    absence.scale_both,
    partials=[lambda tangent, y: scale_both(tangent, y), lambda tangent, x: scale_both(tangent, x)],
    linear=one_at_a_time,
    exact=True,
    fold=lambda algebra, x, y: algebra.scale_both(x, y),
)
"""A product that is absent wherever either factor is."""


def negated(tangent: Node) -> Node:
    """Plain negation would swap absent entries with zeros."""
    return scale(tangent, constant(tangent.dtype.type(-1)))


fill_absent = elementwise(
    "fill_absent",
    lambda x: x + 0.0,
    lambda x: x + 0.0,
    partials=[unchanged],
    linear=always,
    fold=lambda algebra, x: algebra.fill(x),
)

"""A complex number as a pair of real nodes, with NumPy's arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise, scale, summed
from autodiff.primitives.logic import where
from autodiff.primitives.structure import broadcast, sum_to


@dataclass(frozen=True, eq=False)
class Pair:
    """The parts have one floating dtype. A number among the operands is real, and takes that."""

    real: Node
    imag: Node

    def like(self, other: Any) -> Pair:
        if isinstance(other, Pair):
            return other
        return Pair(constant(self.real.dtype.type(other)), constant(self.real.dtype.type(0)))

    def __neg__(self) -> Pair:
        return Pair(-self.real, -self.imag)

    def __add__(self, other: Any) -> Pair:
        if not isinstance(other, Pair):  # the sign of a zero chooses the side of a branch cut
            return Pair(self.real + other, self.imag)
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> Pair:
        if not isinstance(other, Pair):
            return Pair(self.real - other, self.imag)
        return Pair(self.real - other.real, self.imag - other.imag)

    def __rsub__(self, other: Any) -> Pair:
        return -self + other

    def __mul__(self, other: Any) -> Pair:
        if not isinstance(other, Pair):
            return Pair(self.real * other, self.imag * other)
        return Pair(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def __truediv__(self, other: Pair) -> Pair:
        """By Smith's method, which squares nothing. Each side of it is the same smooth function."""
        is_steep = abs(other.real) < abs(other.imag)
        top, bottom = (choose(is_steep, z.turned_back(), z) for z in (self, other))
        ratio = where(bottom.real.equals(0), 0, bottom.imag / bottom.real)
        length = bottom.real + bottom.imag * ratio
        return Pair((top.real + top.imag * ratio) / length, (top.imag - top.real * ratio) / length)

    def __rtruediv__(self, other: Any) -> Pair:
        return self.like(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def part(self, is_real: bool) -> Node:
        return self.real if is_real else self.imag

    def conjugate(self) -> Pair:
        return Pair(self.real, -self.imag)

    def turned(self) -> Pair:
        """Times i."""
        return Pair(-self.imag, self.real)

    def turned_back(self) -> Pair:
        """Times -i."""
        return Pair(self.imag, -self.real)

    def equals(self, other: Any) -> Node:
        other = self.like(other)
        return self.real.equals(other.real) & self.imag.equals(other.imag)


def choose(condition: Node, first: Pair, second: Pair) -> Pair:
    return Pair(
        where(condition, first.real, second.real), where(condition, first.imag, second.imag)
    )


def in_pairs(parts: Sequence[Node]) -> list[Pair]:
    """A pair for each two nodes in turn."""
    return [*map(Pair, parts[::2], parts[1::2])]


def one_part(
    name: str,
    formula: Callable[..., Pair],
    slopes: Sequence[Callable[..., Pair]],
    function: Callable[..., Any] | None = None,
) -> Primitive:
    """Declare (*parts, is_real=, **params): the real or imaginary part of a holomorphic function.

    `formula`, and `slopes` by each operand, take pairs and the parameters. `function` stands in for
    the formula on arrays.
    """

    def products(node: Node, seeds: Sequence[Node | None]) -> list[Node | None]:
        """Each seed times its operand's partial. One slope serves both parts of a number."""
        params, found = dict(node.params), []
        is_real = params.pop("is_real")
        for slope, of_x, of_y in zip(slopes, seeds[::2], seeds[1::2], strict=True):
            is_needed = of_x is not None or of_y is not None
            z: Any = slope(*in_pairs(node.operands), **params) if is_needed else None
            found.append(None if of_x is None else scale(of_x, z.part(is_real)))
            found.append(None if of_y is None else scale(of_y, z.turned().part(is_real)))
        return found

    def cotangent(node: Node, given: Node, wanted: Sequence[bool]) -> list[Node | None]:
        terms = products(node, [given if flag else None for flag in wanted])
        pairs = zip(terms, node.operands, strict=True)
        return [None if term is None else sum_to(term, x.shape) for term, x in pairs]

    return elementwise(
        name,
        function,
        formula=lambda *parts, is_real, **params: formula(*in_pairs(parts), **params).part(is_real),
        partials=[None],
        tangent=lambda node, tangents: broadcast(summed(products(node, tangents)), node.shape),
        cotangent=cotangent,
        reads=lambda operands: range(len(operands)),
    )

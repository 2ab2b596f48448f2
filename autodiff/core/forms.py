"""How the entries of a result come from those of the operands. `Primitive.lower` gives one.

A position has one index for each axis. An index is an int, or a symbolic one of the compiler's,
so a rule may only add it, and multiply or divide it by an int.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from autodiff.core.graph import Graph
    from autodiff.core.node import Node, Shape
    from autodiff.core.primitive import Primitive

Position = tuple[Any, ...]
Region = tuple[range | int | None, ...]
"""For each axis: a `range`, None for the whole axis, or an int, which drops the axis."""


class Entrywise:
    """The primitive's `lanes`, on the entries of the operands, which broadcast."""


class View(NamedTuple):
    """An entry of the one operand."""

    source: Callable[[Position], Position]


class Gather(NamedTuple):
    """The first operand, at the second's entry along `axis`. The other axes broadcast."""

    axis: int


class Check(NamedTuple):
    """The second operand. The first must be true everywhere, or `error(message)` is raised."""

    error: type[Exception]
    message: str


class Reduction(NamedTuple):
    """Terms, folded by an elementwise primitive of which `start` is the identity.

    The axes of the terms are the result's, and then the reduced ones, of `lengths`.
    """

    combine: Primitive
    start: Any
    lengths: Shape
    factors: Sequence[tuple[Node, Sequence[int]]]
    """One or two operands, and for each of their axes, the axis of the terms that it is."""
    multiply: Primitive | None = None
    params: tuple[tuple[str, Any], ...] = ()


class Patch(NamedTuple):
    """Entries that go to a region."""

    source: Node
    region: Region


class Scatter(NamedTuple):
    """Entries that go where `Gather` would have read them."""

    source: Node
    indices: Node
    axis: int


class Assembly(NamedTuple):
    """`base`, or else an absent array, to which parts are added, or else written."""

    base: Node | None
    parts: Sequence[Patch | Scatter]
    adds: bool


class Repetition(NamedTuple):
    """A body that runs once for each of the `steps` of a `scan`."""

    body: Graph
    steps: Any


class Pick(NamedTuple):
    """One of the operand's several results."""

    result: int


Form = Entrywise | View | Gather | Check | Reduction | Assembly | Repetition | Pick
ENTRYWISE = Entrywise()


def broadcast_position(position: Position, shape: Shape) -> Position:
    """Where an operand of `shape` has the entry that broadcasts to `position`."""
    own = position[len(position) - len(shape) :]
    if 1 not in shape:
        return own
    return tuple([0 if length == 1 else at for at, length in zip(own, shape, strict=True)])


def region_position(position: Position, region: Region) -> Position:
    """Where a position within the region lies in the whole array."""
    remaining = iter(position)
    return tuple(
        [
            next(remaining)
            if part is None
            else part.start + part.step * next(remaining)
            if isinstance(part, range)
            else part
            for part in region
        ]
    )


def flat_index(position: Position, shape: Shape) -> Any:
    flat: Any = 0
    for at, length in zip(position, shape, strict=True):
        flat = flat * length + at
    return flat


def reshaped_position(old: Shape, new: Shape) -> Callable[[Position], Position]:
    """From a position in `new` to that in `old`. Only axes that merge or split are mixed."""
    groups: list[tuple[list[int], list[int]]] = []
    olds, news = ([at for at, n in enumerate(shape) if n != 1] for shape in (old, new))
    while olds and news and 0 not in old:
        groups.append(([], []))
        entries = [1, 1]
        while entries[0] != entries[1] or entries[0] == 1:
            side = int(entries[1] < entries[0])
            groups[-1][side].append(axis := (olds, news)[side].pop(0))
            entries[side] *= (old, new)[side][axis]

    def source(position: Position) -> Position:
        found: list[Any] = [0] * len(old)
        for targets, sources in groups:
            whole = position[sources[0]]
            for axis in sources[1:]:
                whole = whole * new[axis] + position[axis]
            # Each remainder is a difference of quotients of the same index, so they cancel again
            # in the offset of a contiguous array.
            quotient, stride = whole, 1
            for axis in targets[:0:-1]:
                stride *= old[axis]
                found[axis] = quotient - old[axis] * (quotient := whole // stride)
            found[targets[0]] = quotient
        return tuple(found)

    return source

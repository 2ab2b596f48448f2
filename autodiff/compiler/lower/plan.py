"""A plan: a tree of loops, whose leaves say which node is written where. It holds no value yet."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from autodiff.compiler.ir.indices import Index, Symbol
from autodiff.core.forms import Form, Patch, Scatter
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Shape


class Unrolling(NamedTuple):
    """Which axes get no loop: those up to `length` long, with up to `entries` in all."""

    length: float
    entries: float

    def looped(self, shape: Shape, axes: Iterable[int] | None = None, used: int = 1) -> list[int]:
        """Those of `axes` that need a loop, if `used` entries are unrolled already."""
        found = []
        for axis in list(range(len(shape)) if axes is None else axes)[::-1]:
            length = shape[axis]
            if length > 1 and (length > self.length or used * length > self.entries):
                found.append(axis)
            else:
                used *= length
        return found[::-1] if math.prod(shape) else []

    def unrolled(self, shape: Shape) -> int:
        """How many entries of an array one turn of its loops computes."""
        looped = self.looped(shape)
        return math.prod(length for axis, length in enumerate(shape) if axis not in looped)


@dataclass(eq=False)
class Loop:
    """A loop whose turns are independent, or the root, which has no symbol."""

    extent: int = 1
    symbol: Symbol | None = None
    path: tuple[Loop, ...] = ()
    """The loops around it, from the outermost on, without the root."""
    items: list[Loop | Step] = field(default_factory=list)
    cuts: set[int] = field(default_factory=set)
    """The turns at which a test of its counter changes its answer."""
    group: int = 1
    """How many neighbouring turns are unrolled together, so that a division of it folds away."""
    copies: int = 0
    """For a product's own loop: how many turns are computed together, in registers."""
    is_spread: bool = False
    """Whether those lie far apart, so that neighbouring turns are left for the lanes."""
    relatives: int = 0
    """A bit for each node that its steps are computed from."""

    @property
    def counter(self) -> Index:
        return self.symbol.index if self.symbol else 0

    @property
    def turns(self) -> int:
        """Of the deepest nest in it."""
        return self.extent * max((x.turns for x in self.items if isinstance(x, Loop)), default=1)

    @property
    def inside(self) -> tuple[Loop, ...]:
        return (*self.path, self) if self.symbol else ()


@dataclass(eq=False)
class Step:
    """One action on a node, for each position in a domain. Its name is a method of `Lowering`."""

    action: str
    node: Node
    path: tuple[Loop, ...]
    shape: Shape = ()
    loops: dict[int, Loop] = field(default_factory=dict)
    """By axis of the domain. The other axes unroll."""
    part: Patch | Scatter | None = None

    def within(self, block: Loop) -> Loop | Step:
        """The item of `block` that holds this step: an inner loop, or the step itself."""
        depth = len(block.inside)
        return self.path[depth] if depth < len(self.path) else self


class Buffers(NamedTuple):
    """A node's buffers. There is one for each index of the axes that they lack."""

    level: Loop
    """The loop that declares them."""
    axes: tuple[int, ...]
    """The axes that they have, from the slowest on."""


@dataclass(eq=False)
class Plan:
    graph: Graph
    root: Loop = field(default_factory=Loop)
    forms: dict[Node, Form | None] = field(default_factory=dict)
    """None is for a node that runs its own kernel."""
    storage: dict[Node, Buffers] = field(default_factory=dict)
    targets: dict[Node, int] = field(default_factory=dict)
    """The nodes that are computed straight into an output, and its position."""
    overwrites: dict[Node, Node] = field(default_factory=dict)
    """The nodes that are made by changing another's buffer in place."""
    pinned: dict[Node, list[Node]] = field(default_factory=dict)
    """For a node that reads such a buffer, the writers that must wait until it is stored."""
    updated: set[int] = field(default_factory=set)
    """The carries that a step changes in place, or not at all."""
    follows: dict[int, int] = field(default_factory=dict)
    """The carries that take another's last value, and so need no copy."""
    bodies: dict[Node, Plan] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

"""The declaration of an operation, and what applying one does."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from autodiff.core.forms import Form
from autodiff.core.node import NO_PARAMS, PRIMITIVES, Node, Scope, Shape, Spec, constant
from autodiff.core.state import state

RESULT = -1
"""Stands for a node's own value among the positions that a rule reads."""

Axes = Sequence[Sequence[int | None]]
"""For each axis of each operand, the result's axis whose entry i depends on its entry i alone.

A negative number names an axis that is summed away, and None one that is mixed in another way.
"""


watchers: list[Any] = []
"""Those of all threads. A list's truth costs less to test than a thread's own state."""


@contextmanager
def watching(watcher: Callable[..., Any]) -> Iterator[None]:
    """Have `watcher(primitive, operands, params)` give the result of each operation in this thread.

    What it applies itself goes to the watcher that came before it, if there is one.
    """
    watchers.append(watcher)
    before = state.watcher
    try:
        state.watcher = watcher, before
        yield
    finally:
        state.watcher = before
        watchers.remove(watcher)


class Piece(NamedTuple):
    """A cotangent for one part of an array. The reverse walk joins all of an array's at once.

    Making each into a whole array would cost O(n^2) for a loop that reads n entries.
    """

    assemble: Callable[[list[Piece], Shape], Node]
    node: Node
    place: Any


def _reads_everything(operands: Sequence[Node]) -> Collection[int]:
    return range(RESULT, len(operands))


def reads_nothing(operands: Sequence[Node]) -> Collection[int]:
    return ()


@dataclass(eq=False, kw_only=True, slots=True, repr=False)
class Primitive:
    """An operation and all of its rules. docs/architecture.md shows how to add one."""

    name: str
    infer: Callable[..., tuple[Any, Any]]
    """(*operands, **params) -> (shape, dtype), or ValueError if the operands do not fit."""
    kernel: Callable[..., Any]
    """(*values, **params) -> value. It may return a view, and never writes to an operand."""
    batch: Callable[..., Any]
    """(node, operands, batched) -> node, where a leading axis was added to each batched operand."""
    tangent: Callable[..., Any] | None
    """(node, tangents) -> tangent, with None for zero. None if the result has no derivative."""
    cotangent: Callable[..., Sequence[Any]] | None = None
    """(node, cotangent, wanted) -> one for each operand. By default, `tangent` is transposed."""
    reads: Callable[[Sequence[Node]], Collection[int]] = _reads_everything
    """The positions whose values those two rules need, given which operands are live."""
    linear: Callable[[Sequence[bool]], bool] | None = None
    """Whether the result is linear in the flagged operands."""
    axes: Callable[[Node], Axes] | None = None
    lower: Callable[[Node], Form] | None = None
    """How a kernel computes the result's entries. Without it, a kernel calls `kernel`."""
    decompose: Callable[..., Any] | None = None
    """(*operands, **params) -> the same result from simpler primitives, or None if too large."""
    own_kernel: bool = False
    """Whether it is meant to have no `lower`, and to run `kernel` where it does not decompose."""
    lanes: Callable[..., Any] | None = None
    """For an elementwise primitive: (*lanes, **params) -> lanes."""
    fold: Callable[..., int | None] | None = None
    """(algebra, *values, **params) -> the same scalar, simplified, or None to apply `lanes`.

    `compiler/ir/algebra.py` has the identities. This is how a kernel's masks fold away.
    """
    cost: int | None = None
    """The time of `lanes`, in simple instructions, where counting its code would not tell it."""
    view: bool = False
    """Whether the kernel returns a view, and so costs nothing."""
    small_kernel: Callable[..., Any] | None = None
    """What `kernel` comes to when there are no parameters and no operand is bulky."""
    bare_products: Sequence[Callable[[Node, Any], Any] | None] | None = None
    """For an elementwise primitive, `cotangent` on plain arrays, for passes that do not record.

    For each operand: (node, value) -> value, not yet summed to its shape, or None for no change.
    """

    def __post_init__(self) -> None:
        if self.name in PRIMITIVES:
            raise ValueError(f"A primitive named {self.name} is declared already.")
        if self.lower is None and self.decompose is None and not self.own_kernel:
            raise ValueError(f"Primitive {self.name} needs lower, decompose or own_kernel=True.")
        PRIMITIVES[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Node, **params: Any) -> Any:
        """The node for this operation; for a primitive with several results, a list of nodes."""
        if watchers and state.watcher is not None:
            return self._apply_watched(operands, params)
        values = []
        live = bulky = False
        for operand in operands:
            if operand.scope is not None:
                return self._apply_without_values(operands, params)
            values.append(operand.value)
            live = live or operand.live
            bulky = bulky or operand.bulky
        try:
            if params or bulky or self.small_kernel is None:
                value = self.kernel(*values, **params)
            else:
                value = self.small_kernel(*values)
        except ValueError:
            self.infer(*operands, **params)  # its message says more than NumPy's
            raise
        if not (live and self.tangent and state.recording):
            if type(value) is tuple:
                return list(map(constant, value))
            return Node(None, (), NO_PARAMS, value.shape, value.dtype, value, False)
        kept = self._keep(operands) if bulky else operands
        if type(value) is not tuple:
            return Node(self, kept, params, value.shape, value.dtype, value, True)
        specs = [Spec(each.shape, each.dtype) for each in value]
        return pick_all(Node(self, kept, params, specs, None, value, True))

    def _apply_watched(self, operands: Sequence[Node], params: dict[str, Any]) -> Any:
        watcher, before = chain = state.watcher
        try:
            state.watcher = before
            return watcher(self, operands, params)
        finally:
            state.watcher = chain

    def _keep(self, operands: Sequence[Node]) -> list[Node]:
        """The operands, without the bulky values that no rule reads."""
        needed = self.reads(operands)
        kept = list(operands)
        for position, operand in enumerate(operands):
            if operand.bulky and position not in needed:
                source = operand.primitive
                if source is None or RESULT not in source.reads(operand.operands):
                    kept[position] = operand.outline()
        return kept

    def _apply_without_values(self, operands: Sequence[Node], params: dict[str, Any]) -> Any:
        shape, dtype = self.infer(*operands, **params)
        live = self.tangent is not None and any(operand.live for operand in operands)
        if live and not state.recording:
            # A replay may happen while recording, and must not find a path here.
            live, operands = False, [stop(operand) for operand in operands]
        node = Node(self, operands, params, shape, dtype, None, live, innermost_scope(operands))
        if node.scope is not None:
            node.scope.adopt(node)
        return node if dtype is not None else pick_all(node)


def fast_path(primitive: Primitive, arity: int) -> Callable[..., Node]:
    """The primitive as a function of its operands alone, at less cost when they are small."""
    kernel, differentiable = primitive.small_kernel, primitive.tangent is not None
    if kernel is None or arity > 2:
        return primitive

    def unary(x: Node) -> Node:
        if x.bulky or x.scope is not None or watchers:
            return primitive(x)
        value = kernel(x.value)
        if x.live and differentiable and state.recording:
            return Node(primitive, (x,), NO_PARAMS, value.shape, value.dtype, value, True)
        return Node(None, (), NO_PARAMS, value.shape, value.dtype, value, False)

    def binary(x: Node, y: Node) -> Node:
        if x.bulky or y.bulky or x.scope is not None or y.scope is not None or watchers:
            return primitive(x, y)
        try:
            value = kernel(x.value, y.value)
        except ValueError:
            return primitive(x, y)  # which explains
        if (x.live or y.live) and differentiable and state.recording:
            return Node(primitive, (x, y), NO_PARAMS, value.shape, value.dtype, value, True)
        return Node(None, (), NO_PARAMS, value.shape, value.dtype, value, False)

    return unary if arity == 1 else binary


def innermost_scope(nodes: Sequence[Node]) -> Scope | None:
    """The newest scope among those of the nodes, or None if they all have values."""
    innermost = None
    for node in nodes:
        scope = node.scope
        if scope is not None and scope is not innermost:
            scope.check_open()
            if innermost is not None:
                older, scope = sorted((scope, innermost), key=lambda each: each.serial)
                scope.join(older)
            innermost = scope
    return innermost


def stop(node: Node) -> Node:
    """The same value, with no derivative."""
    return PRIMITIVES["stop"](node) if node.live else node


def stopped_unless(connected: bool, nodes: Iterable[Node]) -> list[Node]:
    return list(nodes if connected else map(stop, nodes))


def pick_all(node: Node) -> list[Node]:
    """A node for each result of a node that has several."""
    picked = []
    source = node
    if node.bulky and RESULT not in node.primitive.reads(node.operands):
        source = node.outline()
    for index, (shape, dtype) in enumerate(node.shape):
        value = None if node.value is None else node.value[index]
        live = node.live and dtype.kind == "f"
        arguments = ((source,), {"index": index}, shape, dtype, value, live, node.scope)
        picked.append(
            Node(PRIMITIVES["pick"], *arguments) if live or node.scope else constant(value)
        )
    return picked

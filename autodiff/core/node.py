"""The node: one application of a primitive, with or without a value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autodiff.core.errors import TraceError, user_line
from autodiff.core.orders import why_so_large
from autodiff.core.size_limits import MOST_COMPILED_NODES
from autodiff.core.state import state

if TYPE_CHECKING:
    from autodiff.core.primitive import Primitive

Shape = tuple[int, ...]

PRIMITIVES: dict[str, Primitive] = {}
"""Every declared primitive, by name."""

BULKY = 256
"""A value with more entries than this is dropped from the graph unless a rule reads it."""

next_serial = itertools.count().__next__
NO_PARAMS: dict[str, Any] = {}


class Spec(NamedTuple):
    shape: Shape
    dtype: np.dtype


class Scope:
    """One trace of `vmap`, `jit` or a loop, or a static program.

    `scope.input` makes a node with no value, and whatever is computed from one belongs to the
    innermost scope among its operands. Subclasses hook into that through the methods below.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.serial = next_serial()
        self.closed = False
        self.count = 0

    def __enter__(self) -> Scope:
        state.scopes += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        state.scopes = state.scopes[:-1]
        self.closed = True

    def input(self, shape: Shape, dtype: np.dtype, live: bool = False) -> Node:
        return Node(None, (), NO_PARAMS, shape, dtype, None, live, self)

    def adopt(self, node: Node) -> None:
        """Learn of a node that a primitive has just made in this scope."""
        self.count += 1
        if self.count > MOST_COMPILED_NODES and state.compiling:
            raise TraceError(
                f"{user_line()}: this function unrolls to more than {MOST_COMPILED_NODES:,} "
                f"operations, too many to compile. {why_so_large()}"
            )

    def join(self, older: Scope) -> None:
        """Raise if nodes of this scope may not be combined with those of an `older` one."""

    def decides(self, condition: Node) -> bool | None:
        """Whether one of this scope's nodes is always true in every entry, if that is known."""

    def supply(self, node: Node, purpose: str, remedy: str) -> Any:
        """The value of one of this scope's nodes, if there is a way to get it."""
        self.check_open()
        raise TraceError(
            f"{user_line()}: {purpose} needs a tensor's value, which is unknown inside "
            f"{self.name}. {remedy}"
        )

    def check_open(self) -> None:
        if self.closed:
            raise TraceError(
                f"{user_line()}: this tensor escaped from {self.name}, and has no value outside "
                "it. Return it from the function instead of storing it."
            )


class Notes:
    """The few things about a node that can change: hooks, `.grad`, and whether it was released."""

    __slots__ = ("grad", "hooks", "order", "pinned", "released", "retains", "rule")

    def __init__(self, released: bool = False) -> None:
        self.released = released
        self.pinned = False
        """Whether a lazy matrix needs the node still, so that no pass may release it."""
        self.hooks: dict[int, Callable[[Node], Node | None]] = {}
        self.order = 0
        """For a result of `grad` on the tape, how many derivatives have led to it."""
        self.retains = False
        self.grad: Any = None
        """A weak reference to the cell in which the node's tensor holds its `.grad`."""
        self.rule: Callable[..., Any] | None = None
        """A `PyLayer`'s reverse rule, with all that it saved."""


RELEASED = Notes(released=True)


def _operator(name: str, reflected: bool = False) -> Callable[[Node, Any], Node]:
    def method(self: Node, other: Any) -> Node:
        other = other if isinstance(other, Node) else constant(self.dtype.type(other))
        return PRIMITIVES[name](other, self) if reflected else PRIMITIVES[name](self, other)

    return method


class Node:
    """The result of a primitive, or with `primitive` None, a constant or an input.

    It has either a `value` or a `scope`. It is `live` if a derivative can flow through it. Serials
    grow with time, so sorting by them orders any graph. A node with several results has no dtype;
    its `shape` lists a `Spec` for each, and its `value` is a tuple.

    The operators are for writing rules. They do not promote: a number takes the node's dtype.
    """

    __slots__ = (
        "bulky", "dtype", "live", "notes", "operands", "params", "primitive", "scope", "serial",
        "shape", "value",
    )  # fmt: skip
    __array_ufunc__ = None

    def __init__(
        self,
        primitive: Primitive | None,
        operands: Sequence[Node],
        params: dict[str, Any],
        shape: Any,
        dtype: Any,
        value: Any,
        live: bool,
        scope: Scope | None = None,
    ) -> None:
        self.primitive: Any = primitive
        self.operands = operands
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.value = value
        self.live = live
        self.scope = scope
        self.serial = next_serial()
        self.notes: Notes | None = None
        self.bulky: bool = value is not None and (dtype is None or value.size > BULKY)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def operation(self) -> str:
        """Its primitive's name, or "" for a constant or an input."""
        return self.primitive.name if self.primitive else ""

    def require_value(self, purpose: str, remedy: str) -> Any:
        """The value, or else an error that says what needed it (`purpose`) and what to do."""
        return self.value if self.scope is None else self.scope.supply(self, purpose, remedy)

    def own_notes(self) -> Notes:
        if self.notes is None or self.notes is RELEASED:
            self.notes = Notes(released=self.notes is RELEASED)
        return self.notes

    def outline(self, value: Any = None) -> Node:
        """A twin with the same serial and operands that holds `value`, by default nothing.

        A walk takes it for this node, so a graph can keep it in place of a large array.
        """
        if self.operands and not isinstance(self.operands, list):
            # One list for both, so that releasing either releases the other.
            self.operands = list(self.operands)
        twin = Node(
            self.primitive, self.operands, self.params, self.shape, self.dtype, value, self.live
        )
        twin.serial = self.serial
        twin.notes = self.own_notes() if self.live else None
        return twin

    def release(self) -> None:
        """Let go of the values saved for this node's rule. The edges stay, to be searched."""
        if self.notes is None:
            self.notes = RELEASED
        elif self.notes.pinned:
            return
        else:
            self.notes.released, self.notes.rule = True, None
        for operand in self.operands:
            if operand.bulky:
                outlines = [each.outline() if each.bulky else each for each in self.operands]
                if isinstance(self.operands, list):
                    self.operands[:] = outlines
                else:
                    self.operands = outlines
                break

    def __repr__(self) -> str:
        name = self.operation or ("input" if self.scope else "constant")
        return f"<{name} {self.dtype}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value; compare it with None, or use where.")

    def __neg__(self) -> Node:
        return PRIMITIVES["neg"](self)

    def __abs__(self) -> Node:
        return PRIMITIVES["abs"](self)

    def __invert__(self) -> Node:
        return PRIMITIVES["not"](self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__ = _operator("and"), _operator("or")
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    # Nodes are dictionary keys, so == keeps its usual meaning.
    equals, differs = _operator("equal"), _operator("not_equal")


Nodes = Sequence[Node]


def constant(value: Any, live: bool = False) -> Node:
    """A node for an array or NumPy scalar that nobody will write to again."""
    return Node(None, (), NO_PARAMS, value.shape, value.dtype, value, live)


def full(shape: Shape, number: Any, dtype: np.dtype) -> Node:
    scalar = dtype.type(number)
    return constant(np.broadcast_to(scalar, shape) if shape else scalar)

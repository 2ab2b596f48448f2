"""The variables and the arrays that one step of a captured loop hands to the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.core import dataclass_nodes, trees
from autodiff.core.errors import UnsupportedError, user_line
from autodiff.core.node import Node, Scope, full
from autodiff.numpy_api.convert import as_node, promote
from autodiff.primitives.checks import required
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import broadcast
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.dispatch import lay_out
from autodiff.tensor.stand_ins import claim, spacing_in
from autodiff.tensor.storage import Storage
from autodiff.tracing.capture.aliases import REASON, storage_of
from autodiff.tracing.capture.joining import Joining, operand
from autodiff.tracing.capture.regions import Ending, NotCapturableError, is_number, is_scalar
from autodiff.tracing.njit.running import running


class UnlikeError(NotCapturableError):
    """A variable is another kind of thing after the first step."""


@dataclass(eq=False)
class Carry:
    """One number or array that a variable passes from step to step."""

    start: Node
    weak: bool
    origin: Any
    """What the variable first held here."""
    input: Any = None
    lent: Any = None
    """The tensor that the step gets."""
    last: Any = None
    """What the step leaves in the variable."""
    following: Any = None

    def tensor(self, node: Node) -> Tensor:
        tensor = wrap(node, self.weak)
        claim([lay_out(tensor, spacing_in(self.origin) if node.shape else None)])
        return tensor

    def lend(self, scope: Scope) -> Tensor:
        """A tensor for the carry's unknown value at the start of a step."""
        self.input = scope.input(*self.start.spec, self.start.dtype.kind == "f")
        self.lent = self.tensor(self.input)
        return self.lent

    def receive(self, leaf: Any, ending: Ending) -> bool:
        """Take its value after a step. Gives whether its type widened, which needs a new trace."""
        new, before = operand(leaf, ending), (self.start.spec, self.weak)
        if new.shape != self.start.shape and self.start.shape:
            raise UnlikeError("a variable changes its shape")
        self.start = broadcast(promote(wrap(self.start, self.weak), new)[0], new.shape)
        self.weak &= new.weak
        self.last, self.following = leaf, cast(new.node, self.start.dtype)
        return before != (self.start.spec, self.weak)

    @property
    def has_grown(self) -> bool:
        """Whether a number became an array, as in `total = 0.0` and then `total += row`."""
        return bool(self.start.shape) and is_scalar(self.origin)

    def check_growth(self, is_entered: Node, is_peeled: bool) -> None:
        """Raise `UnlikeError` if a number became an array and the first step can run apart.

        Otherwise it starts as an array of that number, and the loop must take a step unless that is
        0.
        """
        if self.has_grown and not (is_entered.scope or is_peeled):
            raise UnlikeError("a variable changes its shape")
        first = as_node(self.origin) if self.has_grown else None
        if first is not None and is_entered.scope and (first.scope or first.value):
            message = (
                f"{user_line()}: a loop that turns a number into an array took no step, and cannot "
                "give the number back. Start that variable as an array."
            )
            self.start = required(is_entered, self.start, UnsupportedError, message)

    def result(self, node: Node) -> Any:
        """Its value after the loop: a Python number if it is known, since it may be a length."""
        is_plain = self.weak or (running.call is not None and node.dtype.kind != "f")
        is_known = not (node.scope or node.live or node.shape)
        return node.value.item() if is_plain and is_known else self.tensor(node)


class CarriedVariable:
    """A variable that steps change. Its leaves are carries, or objects that stay the same."""

    def __init__(self, value: Any, is_set: bool) -> None:
        """If it is not set before the loop, `value` only gives the shapes and dtypes."""
        leaves, self._nesting = trees.flatten(value, dataclass_nodes.is_mutable)
        self._leaves = [self._carry(x, is_set) if is_number(x) else x for x in leaves]
        self.carries = [x for x in self._leaves if isinstance(x, Carry)]

    @staticmethod
    def _carry(leaf: Any, is_set: bool) -> Carry:
        tensor = operand(leaf)
        if is_set:
            return Carry(tensor.node, tensor.weak, leaf)
        nothing = np.nan if tensor.dtype.kind == "f" else 0
        return Carry(full(tensor.shape, nothing, tensor.dtype), tensor.weak, None)

    def _with(self, values: Iterator[Any]) -> Any:
        leaves = (next(values) if isinstance(x, Carry) else x for x in self._leaves)
        return trees.unflatten(self._nesting, leaves)

    def lend(self, scope: Scope) -> Any:
        return self._with(carry.lend(scope) for carry in self.carries)

    def receive(self, name: str, value: Any, ending: Ending) -> bool:
        leaves, nesting = trees.flatten(value, dataclass_nodes.is_mutable)
        pairs = list(zip(self._leaves, leaves, strict=False))
        if nesting != self._nesting or not all(
            is_number(new) if isinstance(old, Carry) else old is new for old, new in pairs
        ):
            raise UnlikeError(f"`{name}` holds more than numbers, or changes its kind")
        return any([old.receive(new, ending) for old, new in pairs if isinstance(old, Carry)])  # noqa: C419

    def result(self, results: dict[Carry, Any]) -> Any:
        return self._with(results[carry] for carry in self.carries)


def overwritten(
    carries: Sequence[Carry], joining: Joining, written: Sequence[Storage], since: int
) -> list[Storage]:
    """The storages of the first values that a step writes to, which are then out of date.

    Carries are passed by value. So this raises if such a write should show in another variable too.
    """
    arrays = [carry for carry in carries if carry.start.shape]
    ends = {x: joining.storages(x.last) for x in arrays}
    lent: dict[Carry, Any] = {x: storage_of(x.lent) for x in arrays if x.lent is not None}
    changed = {x for x in lent if lent[x].version}
    while more := {x for x in lent.keys() - changed if any(lent[x] in ends[y] for y in changed)}:
        changed |= more
    for carry in lent:
        own: Any = {storage_of(carry.origin), *ends[carry]}
        is_shared = carry in changed and (
            any(joining.may_share(carry.origin, x.origin) for x in lent.keys() - {carry})
            or any(joining.may_share(carry.last, x.last) for x in lent.keys() - {carry})
            or any(each.birth < since for each in ends[carry])
            or type(carry.origin) is np.ndarray
        )
        if is_shared or not own.isdisjoint(written):
            raise NotCapturableError(REASON)
    return [storage for x in changed if (storage := storage_of(x.origin)) is not None]

"""Traces the body of `scan`, `while_loop` or `fori_loop` into the graph of one step.

The body may have to be traced again: the first run can show that it writes to a captured tensor,
which must then be carried too, or that a Python number in the carry takes another dtype.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autodiff.control.counters import Counting
from autodiff.core import trees
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes, Scope, next_serial
from autodiff.core.primitive import stopped_unless
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, deliver, holds_tensor, result_nodes
from autodiff.func.plain_state import PlainState
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.logic import cast
from autodiff.tensor import Tensor, is_weak, wrap
from autodiff.tensor.journal import journal, undoing_captured_writes
from autodiff.tensor.overlaps import overlaps_among
from autodiff.tensor.stand_ins import arrange, arrangement_of, is_written
from autodiff.tensor.storage import Storage
from autodiff.tracing.traceable import Traceable


class TracedLoop(NamedTuple):
    """What `run_loop` needs to know of one kind of loop."""

    name: str
    function: Function
    """The user's body."""
    step: Callable[[Scope, Any, Sequence[Tensor]], Any]
    """(scope, carry, an entry of each sequence) -> (the next carry, what is stacked)."""
    finish: Callable[[Scope, Graph, Nodes], Nodes]
    """(scope, the graph of a step, the first carries) -> the last carries, and then the stacks."""
    scope: Callable[[str], Scope] = Scope
    test: Callable[[Any], Node] | None = None
    """Of the next carry. It is the graph's last output."""


def run_loop(loop: TracedLoop, init: Any, entries: Sequence[Any] = ()) -> tuple[Any, Any]:
    """Trace the body and run the loop from the carry `init`, over the sequences `entries`.

    Gives the last carry, and the stacked results of the steps.
    """
    starts, nesting = trees.flatten_arguments(init)
    carries, sequences = list(map(as_node, starts)), list(map(as_node, entries))
    weak = list(map(is_weak, starts))
    arrangement = arrangement_of([*starts, *entries], [None] * len(starts) + [0] * len(entries))
    # Captured tensors that the body writes to are carried too. Its first run finds them.
    captured: list[Storage] = []
    plain = PlainState(loop.function, loop.name)
    copies: Any = (next_serial(), {}) if isinstance(loop.function, Traceable) else None
    for run in itertools.count():
        held = [storage.read() for storage in captured]
        with undoing_captured_writes() as written, loop.scope(loop.name) as scope:
            specs = [x.spec for x in carries + held] + [(x.shape[1:], x.dtype) for x in sequences]
            inputs = [scope.input(shape, dtype, dtype.kind == "f") for shape, dtype in specs]
            for storage, before, now in zip(captured, held, inputs[len(carries) :], strict=False):
                written[storage] = before
                storage.reset(now)
            carry = list(map(wrap, inputs, weak))
            x = list(map(wrap, inputs[len(carries) + len(held) :]))
            arrange(carry + x, arrangement)
            with journal.setting(copies=copies):
                result, y = loop.step(scope, trees.unflatten(nesting, carry), x)
            widened = trees.alike(trees.unflatten(nesting, starts), result)[0]
            if turns_complex := len(trees.flatten(widened)[0]) > len(starts):
                break
            with setting(recording=True):
                leaves, following = _next_carry(loop.name, result, nesting, carries)
                stacked, y_nesting = result_nodes(y, loop.name)
                if loop.test is not None:
                    stacked = [loop.test(trees.unflatten(nesting, map(wrap, following, weak)))]
                inputs[:0] = [scope.counter] if isinstance(scope, Counting) else []
                graph = Graph(inputs, following + [each.read() for each in captured] + stacked)
            again = bool(written) and not run
            captured = list(written) if again else captured
            if any(map(is_written, carry)):
                overlaps = tuple(
                    dict.fromkeys(arrangement.overlaps + overlaps_among(leaves, False))
                )
                again |= overlaps != arrangement.overlaps
                arrangement = arrangement._replace(overlaps=overlaps)
            # A Python number takes the dtype that the first step gives it.
            for position, new in enumerate(following):
                if weak[position] and carries[position].dtype != new.dtype:
                    carries[position] = cast(carries[position], new.dtype)
                    weak[position], again = False, True
            if again or plain.needs_another_run(graph):
                continue
            _require_same_specs(loop.name, carries, following)
            is_live = any(x.live for x in carries + held + sequences) or graph.captures_live(scope)
            results = list(loop.finish(scope, graph, carries + held))
            break
    if turns_complex:
        return run_loop(loop, widened, entries)
    results = stopped_unless(state.recording and is_live, results)
    for storage, node in zip(captured, results[len(carries) :], strict=False):
        storage.replace(node)
    tensors = holds_tensor((init, entries))
    return (
        trees.unflatten(nesting, deliver(results[: len(carries)], tensors)),
        trees.unflatten(y_nesting, deliver(results[len(carries) + len(held) :], tensors)),
    )


def _require_same_specs(name: str, carries: Nodes, following: Nodes) -> None:
    for old, new in zip(carries, following, strict=True):
        if old.spec != new.spec:
            raise TypeError(
                f"{name}'s carry starts as {old.dtype} of shape {old.shape}, and a step makes it "
                f"{new.dtype} of shape {new.shape}. Give init that shape and dtype."
            )


def _next_carry(
    name: str, result: Any, nesting: trees.Structure, carries: Sequence[Node]
) -> tuple[list[Any], list[Node]]:
    """The leaves of the carry that the body returned, and their nodes."""
    leaves = trees.match(nesting, result, f"The carry that {name}'s function returns")
    nodes = result_nodes([*map(_whole, leaves)], name)[0]
    return leaves, [
        cast(new, old.dtype) if is_weak(leaf) and new.dtype.kind == old.dtype.kind else new
        for leaf, old, new in zip(leaves, carries, nodes, strict=True)
    ]


def _whole(leaf: Any) -> Any:
    """A list of numbers, given for one array, as that array."""
    return wrap(as_node(leaf)) if isinstance(leaf, list | tuple) else leaf

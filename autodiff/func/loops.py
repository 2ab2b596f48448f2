"""`scan`: a loop whose body is traced once."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from autodiff.core import trees
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call, deliver, holds_tensor, result_nodes
from autodiff.func.plain_state import PlainState
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.logic import cast
from autodiff.tensor import is_weak, wrap
from autodiff.tensor.journal import keeping_copies, undoing_captured_writes
from autodiff.tensor.lending import arrange, arrangement_of, is_written
from autodiff.tensor.overlaps import overlaps_among
from autodiff.tensor.storage import Storage
from autodiff.tracing.traceable import Traceable
from autodiff.transforms.scan import Steps, apply_scan


def _length(sequences: Sequence[Node], length: Any) -> int:
    shapes = [x.shape for x in sequences]
    lengths = {shape[0] if shape else -1 for shape in shapes}
    lengths |= set() if length is None else {operator.index(length)}
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(
            f"scan needs one number of steps, but length is {length} and xs has shapes {shapes}. "
            "Give every array in xs that length on axis 0, or pass length= alone."
        )
    return lengths.pop()


def scan(
    f: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """`carry, y = f(carry, x)` for each `x` along axis 0 of `xs`. Gives the last carry, and `ys`.

    The carry keeps its nesting, shapes and dtypes from step to step. With `reverse` the steps run
    from the end, and `ys` still lines up with `xs`. A write to a tensor that `f` captures is seen
    by the later steps, and after the loop.
    """
    function = accept(f, "scan")
    (starts, nesting), (entries, x_nesting) = map(trees.flatten_arguments, (init, xs))
    carries, sequences = list(map(as_node, starts)), list(map(as_node, entries))
    count = _length(sequences, length)
    weak = list(map(is_weak, starts))
    arrangement = arrangement_of(starts + entries, [None] * len(starts) + [0] * len(entries))
    # Captured tensors that the body writes to are carried too. Its first run finds them.
    captured: list[Storage] = []
    plain = PlainState(function, "scan")
    copies: Any = (next_serial(), {}) if isinstance(function, Traceable) else None
    for run in itertools.count():
        held = [storage.read() for storage in captured]
        with undoing_captured_writes() as written, Scope("scan") as scope:
            specs = [x.spec for x in carries + held] + [(x.shape[1:], x.dtype) for x in sequences]
            inputs = [scope.input(shape, dtype, dtype.kind == "f") for shape, dtype in specs]
            for storage, before, now in zip(captured, held, inputs[len(carries) :], strict=False):
                written[storage] = before
                storage.reset(now)
            carry = list(map(wrap, inputs, weak))
            x = list(map(wrap, inputs[len(carries) + len(held) :]))
            arrange(carry + x, arrangement)
            arguments = trees.unflatten(nesting, carry), trees.unflatten(x_nesting, x)
            with keeping_copies(copies):
                result = call(function, *arguments)
            with setting(recording=True):
                leaves, following = _next_carry(result, nesting, carries)
                stacked, y_nesting = result_nodes(result[1], "scan")
                graph = Graph(inputs, following + [each.read() for each in captured] + stacked)
        again = bool(written) and not run
        captured = list(written) if again else captured
        if any(map(is_written, carry)):
            overlaps = tuple(dict.fromkeys(arrangement.overlaps + overlaps_among(leaves, False)))
            again |= overlaps != arrangement.overlaps
            arrangement = arrangement._replace(overlaps=overlaps)
        # A Python number takes the dtype that the first step gives it.
        for position, new in enumerate(following):
            if weak[position] and carries[position].dtype != new.dtype:
                carries[position] = cast(carries[position], new.dtype)
                weak[position], again = False, True
        if not (again or plain.needs_another_run(graph)):
            break
    for old, new in zip(carries, following, strict=True):
        if old.spec != new.spec:
            raise TypeError(
                f"scan's carry starts as {old.dtype} of shape {old.shape}, and a step makes it "
                f"{new.dtype} of shape {new.shape}. Give init that shape and dtype."
            )
    operands = carries + held + sequences
    steps = Steps(count, bool(reverse), len(carries) + len(held), len(sequences))
    connected = state.recording and (any(x.live for x in operands) or graph.captures_live(scope))
    last, ys = (
        nodes if connected else [*map(stop, nodes)] for nodes in apply_scan(graph, operands, steps)
    )
    for storage, node in zip(captured, last[len(carries) :], strict=True):
        storage.replace(node)
    tensors = holds_tensor((init, xs))
    return (
        trees.unflatten(nesting, deliver(last[: len(carries)], tensors)),
        trees.unflatten(y_nesting, deliver(ys, tensors)),
    )


def _next_carry(
    result: Any, nesting: trees.Structure, carries: Sequence[Node]
) -> tuple[list[Any], list[Node]]:
    """The leaves of the carry that the body returned, and their nodes."""
    if not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError(
            "The function given to scan must return a pair, (carry, y), but it returned "
            f"{trees.describe(trees.flatten(result)[1])}. Write None for no y."
        )
    leaves = trees.match(nesting, result[0], "The carry that scan's function returns")
    nodes = result_nodes([*map(_whole, leaves)], "scan")[0]
    return leaves, [
        cast(new, old.dtype) if is_weak(leaf) and new.dtype.kind == old.dtype.kind else new
        for leaf, old, new in zip(leaves, carries, nodes, strict=True)
    ]


def _whole(leaf: Any) -> Any:
    """A list of numbers, given for one array, as that array."""
    return wrap(as_node(leaf)) if isinstance(leaf, list | tuple) else leaf

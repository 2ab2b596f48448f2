"""`scan`: a loop whose body is traced once."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from autodiff.core import trees
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call, deliver, holds_tensor, result_nodes
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.logic import cast
from autodiff.tensor import is_weak, wrap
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
    from the end, and `ys` still lines up with `xs`.
    """
    function = accept(f, "scan")
    (starts, nesting), (entries, x_nesting) = map(trees.flatten_arguments, (init, xs))
    carries, sequences = list(map(as_node, starts)), list(map(as_node, entries))
    steps = Steps(_length(sequences, length), bool(reverse), len(carries), len(sequences))
    weak = list(map(is_weak, starts))
    while True:
        with Scope("scan") as scope:
            specs = [*(x.spec for x in carries), *((x.shape[1:], x.dtype) for x in sequences)]
            inputs = [scope.input(shape, dtype, dtype.kind == "f") for shape, dtype in specs]
            carry = trees.unflatten(nesting, map(wrap, inputs, weak))
            result = call(
                function, carry, trees.unflatten(x_nesting, map(wrap, inputs[len(weak) :]))
            )
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(
                    "The function given to scan must return a pair, (carry, y), but it returned "
                    f"{trees.describe(trees.flatten(result)[1])}. Write None for no y."
                )
            with setting(recording=True):
                leaves = trees.match(nesting, result[0], "The carry that scan's function returns")
                following = [
                    cast(new, old.dtype)
                    if is_weak(leaf) and new.dtype.kind == old.dtype.kind
                    else new
                    for leaf, old, new in zip(
                        leaves,
                        carries,
                        result_nodes([*map(_whole, leaves)], "scan")[0],
                        strict=True,
                    )
                ]
                stacked, y_nesting = result_nodes(result[1], "scan")
            graph = Graph(inputs, following + stacked)
        # A Python number takes the dtype that the first step gives it.
        changed = [
            flag and old.dtype != new.dtype
            for flag, old, new in zip(weak, carries, following, strict=True)
        ]
        if not any(changed):
            break
        for position, flag in enumerate(changed):
            if flag:
                carries[position] = cast(carries[position], following[position].dtype)
                weak[position] = False
    for old, new in zip(carries, following, strict=True):
        if old.spec != new.spec:
            raise TypeError(
                f"scan's carry starts as {old.dtype} of shape {old.shape}, and a step makes it "
                f"{new.dtype} of shape {new.shape}. Give init that shape and dtype."
            )
    operands = carries + sequences
    connected = state.recording and (any(x.live for x in operands) or graph.captures_live(scope))
    last, ys = (
        deliver(nodes if connected else [*map(stop, nodes)], holds_tensor((init, xs)))
        for nodes in apply_scan(graph, operands, steps)
    )
    return trees.unflatten(nesting, last), trees.unflatten(y_nesting, ys)


def _whole(leaf: Any) -> Any:
    """A list of numbers, given for one array, as that array."""
    return wrap(as_node(leaf)) if isinstance(leaf, list | tuple) else leaf

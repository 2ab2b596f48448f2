"""`scan`, `while_loop` and `fori_loop`: loops whose body is traced once."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from autodiff.control.choices import repeat_while
from autodiff.control.counters import Counting
from autodiff.control.ranges import run_range
from autodiff.control.steps import Steps, apply_scan
from autodiff.core import trees
from autodiff.core.errors import user_line
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes, Scope, constant
from autodiff.func.bodies import TracedLoop, run_loop
from autodiff.func.boundary import Function, accept, as_pair, call
from autodiff.func.branches import predicate
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.checks import check
from autodiff.tensor import Tensor, is_weak, wrap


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
    entries, x_nesting = trees.flatten_arguments(xs)
    sequences = list(map(as_node, entries))
    count = _length(sequences, length)

    def step(scope: Scope, carry: Any, x: Sequence[Tensor]) -> Any:
        result = call(function, carry, trees.unflatten(x_nesting, x))
        return as_pair(result, "The function given to scan", "(carry, y), with None for no y")

    def finish(scope: Scope, graph: Graph, starts: Nodes) -> Nodes:
        steps = Steps(count, bool(reverse), len(starts), len(sequences))
        last, ys = apply_scan(graph, [*starts, *sequences], steps)
        return last + ys

    return run_loop(TracedLoop("scan", function, step, finish), init, entries)


def while_loop(
    cond_fun: Function, body_fun: Function, init_val: Any, *, max_steps: int | None = None
) -> Any:
    """`value = body_fun(value)` as long as `cond_fun(value)`. Gives the last value.

    The value keeps its nesting, shapes and dtypes. Under `vmap` each sample stops by itself. A
    sample that needs more than `max_steps` steps raises RuntimeError.
    """
    test, body = accept(cond_fun, "while_loop"), accept(body_fun, "while_loop")
    limit = _whole_number(0 if max_steps is None else max_steps, "max_steps")
    if limit.value is not None and limit.value < 0:
        raise ValueError(f"max_steps is {max_steps}; pass 0 or more, or None for no limit.")
    message = (
        f"{user_line()}: while_loop has not ended within max_steps. Raise that limit, or look for "
        "a condition that stays true."
    )

    def holds(value: Any) -> Node:
        return predicate(call(test, value), "while_loop's cond_fun returns")

    def step(scope: Scope, carry: Any, x: Any) -> Any:
        return call(body, carry), None

    def finish(scope: Scope, graph: Graph, starts: Nodes) -> Nodes:
        def advance(*carries: Node) -> Nodes:
            *following, goes_on = graph(*carries[: len(starts)])
            if max_steps is None:
                return [goes_on, *following]
            count = carries[-1] + 1
            return [goes_on & (count < limit), *following, goes_on, count]

        if max_steps is None:
            return repeat_while(advance, running, starts, scope.serial)
        zero = constant(np.int64(0))
        *last, unfinished, _ = repeat_while(
            advance, running & (limit > 0), [*starts, running, zero], scope.serial
        )
        return [check(~unfinished, x, error=RuntimeError, message=message) for x in last]

    leaves, nesting = trees.flatten_arguments(init_val)
    running = holds(trees.unflatten(nesting, [wrap(as_node(x), is_weak(x)) for x in leaves]))
    return run_loop(TracedLoop("while_loop", body, step, finish, test=holds), init_val)[0]


def _whole_number(number: Any, what: str) -> Node:
    node = as_node(number) if isinstance(number, Tensor | np.ndarray | Real) else None
    if node is None or node.shape or node.dtype.kind != "i":
        found = repr(number) if node is None else f"{node.dtype} of shape {node.shape}"
        raise TypeError(f"{what} must be one integer, not {found}.")
    return node


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    """`value = body_fun(i, value)` for `i` in `range(lower, upper)`. Gives the last value.

    The bounds may be traced, and may differ between samples. Steps that only add to the value, or
    that each write entries of their own, are computed all at once.
    """
    body = accept(body_fun, "fori_loop")
    bounds = [_whole_number(x, "Each bound of fori_loop") for x in (lower, upper, 1)]

    def step(scope: Any, carry: Any, x: Any) -> Any:
        return call(body, wrap(scope.index, True), carry), None

    def finish(scope: Any, graph: Graph, starts: Nodes) -> Nodes:
        return run_range(scope, graph.inputs[1:], graph.outputs, starts)

    loop = TracedLoop("fori_loop", body, step, finish, lambda name: Counting(name, *bounds))
    return run_loop(loop, init_val)[0]

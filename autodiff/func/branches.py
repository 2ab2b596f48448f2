"""`cond`: one of two functions, chosen by a value that may be unknown."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np

from autodiff.control.choices import choose
from autodiff.control.guards import under
from autodiff.core import trees
from autodiff.core.node import Node, next_serial
from autodiff.core.primitive import stopped_unless
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call, deliver, holds_tensor, result_nodes
from autodiff.numpy_api.convert import as_boolean, as_node, promote
from autodiff.primitives.structure import reshape
from autodiff.tensor import Tensor, is_weak, wrap
from autodiff.tensor.journal import undoing_captured_writes
from autodiff.tensor.stand_ins import claim


def predicate(value: Any, what: str) -> Node:
    """The user's condition as a boolean scalar, or a TypeError that begins with `what`."""
    is_number = isinstance(value, Tensor | np.ndarray | np.generic | Real)
    if not is_number or np.size(value) != 1:
        found = f"shape {np.shape(value)}" if is_number else repr(value)
        raise TypeError(f"{what} {found}; it must be one truth value. Use np.any, np.all or vmap.")
    return reshape(as_boolean(value), ())


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred`, and otherwise `false_fun(*operands)`.

    Where `pred` is unknown, both are traced, and must give the same nesting and shapes. The side
    that is not chosen leaks no NaN and no error.
    """
    functions = accept(true_fun, "cond"), accept(false_fun, "cond")
    condition = predicate(pred, "cond's pred is")
    leaves, nesting = trees.flatten_arguments(operands)
    nodes, tensors = list(map(as_node, leaves)), holds_tensor((pred, operands))

    def run(function: Function) -> Any:
        """The result, as tensors that no later write changes."""
        own = list(map(wrap, nodes, map(is_weak, leaves)))
        claim(own)
        result = trees.in_parts(call(function, *trees.unflatten(nesting, own)))
        with setting(recording=True):
            found, structure = result_nodes(result, "cond")
        return trees.unflatten(structure, map(wrap, found, map(is_weak, trees.flatten(result)[0])))

    def delivered(results: list[Node], structure: trees.Structure) -> Any:
        return trees.unflatten(
            structure, deliver(stopped_unless(state.recording, results), tensors)
        )

    if condition.scope is None:
        return delivered(*result_nodes(run(functions[not condition.value]), "cond"))
    since, sides, writes, before = next_serial(), [], [], {}
    for function in functions:
        with undoing_captured_writes() as written:
            sides.append(run(function))
            writes.append({storage: storage.read() for storage in written})
        before.update(written)
    (firsts, structure), (seconds, other) = map(trees.flatten, trees.alike(*sides))
    shapes = [[*map(np.shape, side)] for side in (firsts, seconds)]
    if structure != other or shapes[0] != shapes[1]:
        raise TypeError(
            f"cond's functions return {trees.describe(structure)} with shapes {shapes[0]}, and "
            f"{trees.describe(other)} with shapes {shapes[1]}. Make them alike."
        )
    with setting(recording=True):
        pairs = [*map(promote, firsts, seconds)]
        pairs += [[own.get(storage, node) for own in writes] for storage, node in before.items()]
        firsts, seconds = (
            under(taken, [pair[side] for pair in pairs], since)
            for side, taken in enumerate((condition, ~condition))
        )
    chosen = choose(condition, firsts, seconds, since)
    for storage, node in zip(before, chosen[len(shapes[0]) :], strict=True):
        storage.replace(node)
    return delivered(chosen[: len(shapes[0])], structure)

"""`checkpoint`: trading time for memory in reverse mode."""

from __future__ import annotations

from typing import Any

from autodiff.control.calls import apply_call
from autodiff.core import trees
from autodiff.core.errors import TraceError
from autodiff.core.graph import Graph
from autodiff.core.node import Scope
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call, named_after, result_nodes
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.journal import undoing_captured_writes
from autodiff.tensor.stand_ins import arrange, arrangement_of, is_written


def checkpoint(fun: Function) -> Function:
    """`fun`, of which reverse mode saves only the arguments, and computes the rest again.

    It is traced as under `jit`, so an `if` on an argument needs `cond` or `traceable`.
    """
    function = accept(fun, "checkpoint")

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        leaves, nesting = trees.flatten((args, kwargs))
        given = {at: x for at, x in enumerate(leaves) if isinstance(x, Tensor) and _moves(x)}
        if not given:
            return function(*args, **kwargs)
        operands = [x.node for x in given.values()]
        with undoing_captured_writes() as written, Scope("checkpoint") as scope:
            inputs = [scope.input(*x.spec, x.live) for x in operands]
            lent = {at: wrap(x, given[at].weak) for at, x in zip(given, inputs, strict=True)}
            arrange([*map(lent.get, range(len(leaves)))], arrangement_of(leaves), leaves)
            own = trees.unflatten(nesting, (lent.get(*each) for each in enumerate(leaves)))
            result = call(function, *own[0], **own[1])
            with setting(recording=True):
                outputs, structure = result_nodes(result, "checkpoint")
            if written or any(map(is_written, lent.values())):
                raise TraceError(
                    "The function given to checkpoint writes to an array of its caller's. Write "
                    "to a copy, and return that."
                )
            graph = Graph(inputs, outputs)
        results = apply_call(graph, operands)
        results = results if state.recording else [*map(stop, results)]
        weak = [getattr(x, "weak", False) for x in trees.flatten(result)[0]]
        return trees.unflatten(structure, map(wrap, results, weak))

    return named_after(fun, recomputed)


def _moves(tensor: Tensor) -> bool:
    return tensor.node.live or tensor.node.scope is not None

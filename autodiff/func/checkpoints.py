"""`checkpoint`: trading time for memory in reverse mode."""

from __future__ import annotations

from typing import Any

from autodiff.control.calls import apply_call
from autodiff.core import trees
from autodiff.core.errors import TraceError
from autodiff.core.graph import Graph
from autodiff.core.node import Scope
from autodiff.core.primitive import stopped_unless
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call, named_after, result_nodes
from autodiff.func.splitting import Split
from autodiff.numpy_api.convert import is_weak
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.journal import undoing_captured_writes
from autodiff.tensor.stand_ins import arrange, arrangement_of, is_written


def checkpoint(fun: Function) -> Function:
    """`fun`, of which reverse mode saves only the arguments, and computes the rest again.

    It is traced as under `jit`, so an `if` on an argument needs `cond` or `traceable`.
    """
    function = accept(fun, "checkpoint")

    def recomputed(*args: Any, **kwargs: Any) -> Any:
        split = Split.where(*trees.flatten((args, kwargs)), _moves)
        if not split.places:
            return function(*args, **kwargs)
        operands = [x.node for x in split.taken]
        with undoing_captured_writes() as written, Scope("checkpoint") as scope:
            inputs = [scope.input(x.shape, x.dtype, x.live) for x in operands]
            lent = [*map(wrap, inputs, map(is_weak, split.taken))]
            arrange(split.spread(lent), arrangement_of(split.leaves), split.leaves)
            args, kwargs = split.joined(lent)
            result = call(function, *args, **kwargs)
            with setting(recording=True):
                outputs, structure = result_nodes(result, "checkpoint")
            if written or any(map(is_written, lent)):
                raise TraceError(
                    "The function given to checkpoint writes to an array of its caller's. Write "
                    "to a copy, and return that."
                )
            graph = Graph(inputs, outputs)
        results = stopped_unless(state.recording, apply_call(graph, operands))
        weak = [getattr(x, "weak", False) for x in trees.flatten(result)[0]]
        return trees.unflatten(structure, map(wrap, results, weak))

    return named_after(fun, recomputed)


def _moves(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and (leaf.node.live or leaf.node.scope is not None)

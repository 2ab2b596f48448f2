"""A call on known values, as one operation that runs compiled, as do its derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autodiff.compiler.pipeline import compile_graph
from autodiff.control.calls import apply_call
from autodiff.core import dataclass_nodes, trees
from autodiff.core.errors import TraceError
from autodiff.core.graph import Graph
from autodiff.core.node import Scope
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.journal import undoing_captured_writes
from autodiff.tensor.stand_ins import arrange, arrangement_of, is_written


def call_compiled(run: Callable[[Any, Any], Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`run(args, kwargs)`, traced on unknown tensors. If that raises, nothing has changed."""
    leaves, nesting = trees.flatten((args, kwargs), dataclass_nodes.is_mutable)
    given = {at: x for at, x in enumerate(leaves) if isinstance(x, Tensor) and x.dtype.kind == "f"}
    operands = [x.node for x in given.values()]
    with undoing_captured_writes() as written, Scope("a compiled loop") as scope:
        inputs = [scope.input(*x.spec, x.live) for x in operands]
        lent = {at: wrap(x, given[at].weak) for at, x in zip(given, inputs, strict=True)}
        arrange([*map(lent.get, range(len(leaves)))], arrangement_of(leaves), leaves)
        with setting(compiling=True):
            result = run(*trees.unflatten(nesting, (lent.get(*each) for each in enumerate(leaves))))
        if written:
            raise TraceError("the function writes to a tensor that it captures")
        found, structure = trees.flatten(result)
        edited = [at for at, tensor in lent.items() if is_written(tensor)]
        tensors = [x for x in found if isinstance(x, Tensor)] + [lent[at] for at in edited]
        with setting(recording=True):
            graph = Graph(inputs, [x.node for x in tensors])
    nodes = apply_call(graph, operands, compile_graph)
    last = {
        id(x): wrap(y if state.recording else stop(y), x.weak)
        for x, y in zip(tensors, nodes, strict=True)
    }
    for at in edited:
        given[at][...] = last[id(lent[at])]
    last |= {id(tensor): given[at] for at, tensor in lent.items()}
    return trees.unflatten(structure, (last.get(id(x), x) for x in found))

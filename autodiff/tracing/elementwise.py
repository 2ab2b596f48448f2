"""A function of numbers as one of arrays, which is what `@vectorize` makes of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autodiff.core.graph import Graph
from autodiff.core.node import Scope
from autodiff.core.state import setting, state
from autodiff.numpy_api.convert import as_node, is_weak
from autodiff.primitives.elementwise import common_shape
from autodiff.primitives.structure import broadcast, reshape
from autodiff.tensor import wrap
from autodiff.tracing.paths import Explorer
from autodiff.transforms.batching import map_graph


def over_entries(function: Callable[..., Any], explorer: Explorer) -> Callable[..., Any]:
    def mapped(*args: Any) -> Any:
        nodes = list(map(as_node, args))
        shape = common_shape(*(node.shape for node in nodes))
        if not shape:
            return function(*args)
        columns = {at: broadcast(node, shape) for at, node in enumerate(nodes) if node.shape}
        with (
            Scope("a vectorised function") as scope,
            setting(recording=True, depth=state.depth + 1),
        ):
            inputs = {at: scope.input((), x.dtype, x.live) for at, x in columns.items()}
            entries = [
                wrap(inputs[at], is_weak(x)) if at in inputs else x for at, x in enumerate(args)
            ]
            result = explorer.merge(explorer.explore(lambda: function(*entries), lambda: None))
            graph = Graph(list(inputs.values()), [as_node(result)])
        flat = [reshape(column, (column.size,)) for column in columns.values()]
        return wrap(reshape(map_graph(graph, flat, flat[0].size)[0], shape))

    return mapped

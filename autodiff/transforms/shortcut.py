"""A primitive whose values come from a compiled function, and its rules from the slow one.

`shortcut(*operands, fast=, slow=, specs=)`: `fast` takes and gives arrays, and `slow` nodes.
"""

from __future__ import annotations

from collections.abc import Sequence

from autodiff.core.graph import trace
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.state import setting
from autodiff.primitives.identity import stand_in
from autodiff.primitives.structure import batch_all, batch_size
from autodiff.transforms.batching import map_graph
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path, placed
from autodiff.transforms.reverse import pull_back


def _replay(node: Node, chosen: Sequence[bool]) -> Path:
    operands = [stand_in(x) if flag else x for x, flag in zip(node.operands, chosen, strict=True)]
    with setting(recording=True):
        results = node.params["slow"](*operands)
    return Path(results, [x for x, flag in zip(operands, chosen, strict=True) if flag])


def _tangent(node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
    path = _replay(node, [tangent is not None for tangent in tangents])
    return push_forward(path, [tangent for tangent in tangents if tangent is not None])


def _cotangent(node: Node, given: dict[int, Node], wanted: Sequence[bool]) -> list[Node | None]:
    terms = pull_back(_replay(node, wanted), [*map(given.get, range(len(node.shape)))])
    return placed(wanted, terms)


def _batch(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    graph = trace(node.params["slow"], [operand.spec for operand in node.operands], live=True)
    return map_graph(graph, batch_all(operands, batched), batch_size(operands, batched))


shortcut = Primitive(
    name="shortcut",
    infer=lambda *operands, fast, slow, specs: (list(specs), None),
    kernel=lambda *values, fast, slow, specs: tuple(fast(*values)),
    batch=_batch,
    tangent=_tangent,
    cotangent=_cotangent,
    reads=lambda operands: range(len(operands)),
    own_kernel=True,
)

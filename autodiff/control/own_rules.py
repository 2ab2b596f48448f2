"""Primitives that attach a derivative rule to results that were computed in some other way.

`with_rule` takes a forward rule, and `with_reverse_rule` a reverse one. Neither computes anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from autodiff.control.closures import recorded_rule
from autodiff.core.node import Node, Nodes
from autodiff.core.primitive import Primitive, pick_all
from autodiff.primitives.structure import absent_like, batch_size, sum_to, with_batch_axis
from autodiff.transforms.batching import map_graph
from autodiff.transforms.path import placed
from autodiff.transforms.reverse import apply_transpose


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Sequence[Node | None]:
    primals = node.operands[: -len(node.shape)]
    seeds = [absent_like(x) if t is None else t for x, t in zip(primals, tangents, strict=False)]
    return node.params["rule"](primals, pick_all(node), seeds)


def _batch(node: Node, operands: Nodes, batched: Sequence[bool]) -> list[Node]:
    rule, count, size = node.params["rule"], node.params["count"], batch_size(operands, batched)
    specs, primals = [operand.spec for operand in node.operands], len(operands) - count
    flags, is_reverse = [*batched[:primals], *[True] * count], node.primitive is with_reverse_rule
    seeded = slice(primals, None) if is_reverse else slice(primals)

    def mapped(xs: Nodes, results: Nodes, seeds: Nodes, *transposing: bool) -> list[Any]:
        def one_sample(*nodes: Node) -> Any:
            own = nodes[:primals], nodes[primals : len(specs)], nodes[len(specs) :]
            return rule(*own, *transposing)

        graph, present = recorded_rule(one_sample, specs + specs[seeded])
        terms = map_graph(graph, [*xs, *results, *seeds], size, flags + flags[seeded])
        if is_reverse:  # a primal that all samples share gets the sum of their cotangents
            terms = [*map(sum_to, terms, (x.shape for x in compress(xs, present)))]
        return placed(present, terms)

    results = map(with_batch_axis, operands[primals:], batched[primals:], [size] * count)
    return node.primitive(*operands[:primals], *results, rule=mapped, count=count)


def _passing_results(name: str, **rules: Any) -> Primitive:
    return Primitive(
        name=name,
        infer=lambda *operands, rule, count: ([x.spec for x in operands[-count:]], None),
        kernel=lambda *values, rule, count: values[-count:],
        decompose=lambda *operands, rule, count: list(operands[-count:]),
        batch=_batch,
        **rules,
    )


with_rule = _passing_results("with_rule", tangent=_tangent)
"""(*primals, *results, rule=, count=): the `count` results, whose derivative is now by `rule`.

`rule(primals, results, tangents)` gives a tangent or None for each result, linear in `tangents`.
"""


def _by_reverse_rule(node: Node, given: dict[int, Node], wanted: Sequence[bool]) -> list[Any]:
    primals, results = node.operands[: -len(node.shape)], pick_all(node)
    seeds = [given[at] if at in given else absent_like(y) for at, y in enumerate(results)]
    terms = [*node.params["rule"](primals, results, seeds, False), *[None] * len(results)]
    return [term if flag else None for term, flag in zip(terms, wanted, strict=True)]


def _by_transposed_rule(node: Node, tangents: Sequence[Node | None]) -> list[Node | None]:
    primals, results = node.operands[: -len(node.shape)], pick_all(node)

    def linear(seeds: Nodes) -> Any:
        return zip(node.params["rule"](primals, results, seeds, True), tangents, strict=False)

    return apply_transpose(linear, results)


with_reverse_rule = _passing_results(
    "with_reverse_rule", tangent=_by_transposed_rule, cotangent=_by_reverse_rule
)
"""As `with_rule`, for `rule(primals, results, cotangents, transposing)`, which gives a cotangent or
None for each primal. Forward mode is `transposing` it, and then it must raise unless it is linear.
"""

WITH_RULES = with_rule, with_reverse_rule

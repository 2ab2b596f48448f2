"""Primitives that attach a derivative rule to results that were computed in some other way.

`with_rule` takes a forward rule, and `with_reverse_rule` a reverse one. Neither computes anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from autodiff.core.graph import trace
from autodiff.core.node import Node, Nodes, Scope
from autodiff.core.primitive import Primitive, pick_all
from autodiff.core.state import setting
from autodiff.primitives.structure import absent_like, batch_size, sum_to, with_batch_axis
from autodiff.transforms.batching import run_batched
from autodiff.transforms.path import Path, placed
from autodiff.transforms.reverse import at_zero, pull_back


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Sequence[Node | None]:
    primals = node.operands[: -len(node.shape)]
    seeds = [absent_like(x) if t is None else t for x, t in zip(primals, tangents, strict=False)]
    return node.params["rule"](primals, pick_all(node), seeds)


def _batch(node: Node, operands: Nodes, batched: Sequence[bool]) -> list[Node]:
    rule, count, size = node.params["rule"], node.params["count"], batch_size(operands, batched)
    specs, primals = [operand.spec for operand in node.operands], len(operands) - count

    def one_sample(*nodes: Node) -> list[Node]:
        results = nodes[primals : primals + count]
        found = rule(nodes[:primals], results, nodes[primals + count :])
        return [absent_like(y) if t is None else t for t, y in zip(found, results, strict=True)]

    def mapped(xs: Nodes, results: Nodes, tangents: Nodes) -> list[Node]:
        with setting(recording=True):
            graph = trace(one_sample, specs + specs[:primals], live=True)
        flags = [*batched[:primals], *[True] * count, *batched[:primals]]
        return [
            with_batch_axis(*each, size)
            for each in run_batched(graph, [*xs, *results, *tangents], flags)
        ]

    results = map(with_batch_axis, operands[primals:], batched[primals:], [size] * count)
    return with_rule(*operands[:primals], *results, rule=mapped, count=count)


def _passing_results(name: str, **rules: Any) -> Primitive:
    return Primitive(
        name=name,
        infer=lambda *operands, rule, count: ([x.spec for x in operands[-count:]], None),
        kernel=lambda *values, rule, count: values[-count:],
        decompose=lambda *operands, rule, count: list(operands[-count:]),
        **rules,
    )


with_rule = _passing_results("with_rule", batch=_batch, tangent=_tangent)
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
    with Scope("a reverse rule") as scope:
        unknowns = [scope.input(*y.spec, y.dtype.kind == "f") for y in results]
        with setting(recording=True):
            terms = node.params["rule"](primals, results, unknowns, True)
        pairs = [pair for pair in zip(terms, tangents, strict=False) if pair[0] is not None]
        path = Path([term for term, _ in pairs], unknowns)
        return at_zero(pull_back(path, [tangent for _, tangent in pairs]), unknowns)


def _batch_reverse_rule(node: Node, operands: Nodes, batched: Sequence[bool]) -> list[Node]:
    rule, count, size = node.params["rule"], node.params["count"], batch_size(operands, batched)
    specs, primals = [operand.spec for operand in node.operands], len(operands) - count

    def mapped(xs: Nodes, results: Nodes, cotangents: Nodes, transposing: bool) -> list[Any]:
        present: list[bool] = []

        def one_sample(*nodes: Node) -> list[Node]:
            found = rule(nodes[:primals], nodes[primals:-count], nodes[-count:], transposing)
            present.extend(term is not None for term in found)
            return list(compress(found, present))

        with setting(recording=True):
            graph = trace(one_sample, specs + specs[primals:], live=True)
        flags = [*batched[:primals], *[True] * 2 * count]
        terms = run_batched(graph, [*xs, *results, *cotangents], flags)
        pairs = zip(terms, compress(xs, present), strict=True)
        return placed(present, [sum_to(with_batch_axis(*term, size), x.shape) for term, x in pairs])

    results = map(with_batch_axis, operands[primals:], batched[primals:], [size] * count)
    return with_reverse_rule(*operands[:primals], *results, rule=mapped, count=count)


with_reverse_rule = _passing_results(
    "with_reverse_rule",
    batch=_batch_reverse_rule,
    tangent=_by_transposed_rule,
    cotangent=_by_reverse_rule,
)
"""As `with_rule`, for `rule(primals, results, cotangents, transposing)`, which gives a cotangent or
None for each primal. Forward mode is `transposing` it, and then it must raise unless it is linear.
"""

"""Checks what the `bwd` of a `custom_vjp` returns: its shapes, and that it is linear."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from autodiff.control.own_rules import WITH_RULES
from autodiff.core import trees
from autodiff.core.complex_parts import is_complex
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Nodes, Spec
from autodiff.core.primitive import Primitive
from autodiff.func.boundary import Function, result_nodes
from autodiff.func.saved_values import out_and_saved
from autodiff.primitives.callbacks import callback
from autodiff.primitives.identity import stop_p
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import broadcast, sum_over
from autodiff.tensor import wrap
from autodiff.transforms.linearity import nonlinearity

BWD = "defvjp as bwd"

Layout = tuple[str, tuple[tuple[bool, trees.Structure], ...], tuple[tuple[int, Spec], ...]]
"""What `bwd`'s result is checked against, in a form that can be hashed.

It has the function's name, a pair (is in nondiff_argnums, structure) for each argument, and a pair
(place among the leaves, spec) for each primal.
"""


def terms_of(answer: Any, layout: Layout) -> list[Node | None]:
    """What `bwd` returned, checked, as a cotangent or None for each primal."""
    name, nestings, specs = layout
    count = sum(not is_fixed for is_fixed, _ in nestings)
    if not isinstance(answer, tuple | list) or len(answer) != count:
        raise TypeError(
            f"The bwd of {name} must return a tuple with an entry for each of the {count} "
            "arguments that are not in nondiff_argnums. Write (cotangent,) for one, and None for "
            "a zero."
        )
    leaves, parts = list[Any](), iter(answer)
    for is_fixed, nesting in nestings:
        part, what = None if is_fixed else next(parts), f"A cotangent from the bwd of {name}"
        values, counts = trees.grouped(nesting)
        found = trees.match(values, part, what, prefix=True)
        if sum(x is not None for x in found) > len(trees.flatten(part)[0]):
            trees.match(values, part, what)  # only None may stand for a whole container
        for x, count in zip(found, counts, strict=True):
            if count == 1 or x is None:
                leaves += [x.real if is_complex(x) else x] * count
            else:
                leaves += x.real, -x.imag
    terms: list[Node | None] = []
    for place, (shape, dtype) in specs:
        if leaves[place] is None or dtype.kind != "f":
            terms.append(None)
            continue
        ((term,), _) = result_nodes(leaves[place], BWD)
        if term.shape != shape:
            raise ValueError(
                f"The bwd of {name} gave a cotangent of shape {term.shape} for an argument of "
                f"shape {shape}. Sum it over the axes along which the argument was broadcast."
            )
        terms.append(cast(term, dtype))
    return terms


def plain_terms(bwd: Function, layout: Layout, *args: Any) -> list[Any]:
    """`terms_of` for a call on plain arrays, with zeros for None."""
    pairs = zip(terms_of(bwd(*args), layout), layout[2], strict=True)
    return [np.zeros(spec.shape) if term is None else wrap(term) for term, (_, spec) in pairs]


def from_arguments(functions: Any, unused: None, fixed: Any, args: Any, cotangent: Any) -> Any:
    """An `Adapter`'s function that runs `fwd` again, and then `bwd` on what that saved."""
    fwd, bwd = functions
    return bwd(*fixed, out_and_saved(fwd(*args))[1], cotangent)


def visible_nonlinearity(terms: Nodes, unknowns: Nodes) -> str | None:
    """As `nonlinearity`, but trusts that a call on plain arrays with its own rule is linear.

    An adjoint's solver is such a call.
    """
    graph = Graph(unknowns, terms)
    around, within = WITH_RULES, (callback, stop_p)
    faults = (nonlinearity(_with_sums(graph, each), unknowns) for each in (around, within))
    return next(filter(None, faults), None)


def _with_sums(graph: Graph, replaced: Collection[Primitive]) -> list[Node]:
    """The graph's outputs, with a plain sum, which is linear, for each `replaced` operation."""
    captured = set(graph.captured)

    def step(node: Node, operands: list[Any]) -> Any:
        pairs = zip(operands, node.operands, strict=True)
        # The operands of a rule that are not live are its results, and what it saved.
        varying = [x for x, old in pairs if old not in captured and (old.live or not node.live)]
        if node.primitive not in replaced or not varying:
            return reapply(node, operands)
        first, *others = [sum_over(x, range(x.ndim)) for x in varying]
        total = sum((cast(x, first.dtype) for x in others), first)
        specs = node.shape if node.dtype is None else [node]
        sums = [broadcast(cast(total, y.dtype), y.shape) for y in specs]
        return sums if node.dtype is None else sums[0]

    return graph.interpret(graph.inputs, step, lambda node: node)

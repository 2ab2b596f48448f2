"""The eager fast path: each reverse step of multiply, sigmoid and tanh is one primitive.

The reverse step of such a primitive is the next one, up to the third order. Its decomposition
serves beyond that, in forward mode, and wherever an operand has no value.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.core.node import PRIMITIVES, Node, Spec
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import batch_elementwise, scale, scale_both
from autodiff.primitives.structure import sum_to
from kernels_numba.logistic import ON_ARRAYS
from kernels_numba.reverse_steps import (
    FUNCTIONS,
    ORDERS,
    Operations,
    ReverseStep,
    find,
    formula,
    seed_names,
)

_SLOPES = {"sigmoid": "sigmoid_slope", "tanh": "sech_squared"}

Rule = Callable[[Node, Any, Sequence[bool]], list[Node | None]]


class _Fused(Primitive):
    __slots__ = ()

    def _apply_without_values(self, operands: Sequence[Node], params: dict[str, Any]) -> Any:
        return _decompose(*operands, **params)


@functools.cache
def _on_nodes(function: str, operands: str, *sums: tuple[str, ...]) -> Callable[..., Any]:
    curve = ON_ARRAYS.get(function)
    if curve is not None:
        curve = curve._replace(slope=PRIMITIVES[_SLOPES[function]], tanh=PRIMITIVES["tanh"])
    return formula(operands, sums, Operations(scale, scale_both, curve))


def _decompose(*operands: Node, step: ReverseStep) -> Any:
    found = _on_nodes(step.function, step.operands, *map(tuple, step.sums))(operands)
    return list(found) if type(found) is tuple else found


def _infer(*operands: Node, step: ReverseStep) -> tuple[Any, Any]:
    spec: Spec = operands[-1].spec
    return spec if len(step.results) == 1 else ([spec] * len(step.results), None)


def _product_rule(term: str, moving: str) -> list[str]:
    """The terms of a term's tangent, where a capital is the tangent of that letter."""
    return [
        f"{term[:at]}X{int(name) + 1}"
        if name.isdigit()
        else f"{name.upper()}{term[:at]}{term[at + 1 :]}"
        for at, name in enumerate(term)
        if ("x" if name.isdigit() else name) in moving
    ]


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Any:
    step = node.params["step"]
    pairs = zip(step.operands, tangents, strict=True)
    given = {name: tangent for name, tangent in pairs if tangent is not None}
    moving, values = "".join(given), [*node.operands, *given.values()]
    found = []
    for terms in step.sums:
        moved = tuple(each for term in terms for each in _product_rule(term, moving))
        names = step.operands + moving.upper()
        found.append(_on_nodes(step.function, names, moved)(values) if moved else None)
    return found if node.dtype is None else found[0]


@functools.cache
def _plan(
    function: str, order: int, operands: str, results: str, *wanted: bool
) -> tuple[Primitive, ReverseStep, list[int], list[int]]:
    """The step for a node's `operands` and the cotangents of its `results`.

    With it come the positions of what it takes, and of the operands that its results belong to.
    """
    given = operands + "".join(map(seed_names(function, order).__getitem__, results))
    step = find(function, order, given, "".join(itertools.compress(operands, wanted)))
    taken, targets = map(given.index, step.operands), map(operands.index, step.results)
    return PRIMITIVES[step.name], step, list(taken), list(targets)


def _apply(
    plan: tuple[Primitive, ReverseStep, list[int], list[int]], node: Node, *cotangents: Node
) -> list[Node | None]:
    primitive, step, taken, targets = plan
    operands = node.operands
    terms: list[Node | None] = [None] * len(operands)
    if targets:
        found = primitive(*map((*operands, *cotangents).__getitem__, taken), step=step)
        for at, term in zip(targets, found if len(targets) > 1 else (found,)):  # noqa: B905
            terms[at] = sum_to(term, operands[at].shape)
    return terms


def fused_rule(function: str, operands: str) -> Rule:
    """The reverse rule of one of `FUNCTIONS`."""
    return lambda node, cotangent, wanted: _apply(
        _plan(function, 1, operands, "z", *wanted), node, cotangent
    )


def _next_step(node: Node, cotangent: Any, wanted: Sequence[bool]) -> list[Node | None]:
    step = node.params["step"]
    arrived = dict(sorted(cotangent.items())) if node.dtype is None else {0: cotangent}
    results = "".join(step.results[index] for index in arrived)
    plan = _plan(step.function, step.order + 1, step.operands, results, *wanted)
    return _apply(plan, node, *arrived.values())


for _function, _order in itertools.product(FUNCTIONS, ORDERS):
    _Fused(
        name=f"{_function}_{_order}",
        infer=_infer,
        kernel=lambda *values, step: step.run(values),
        batch=batch_elementwise,
        tangent=_tangent,
        cotangent=None if _order == ORDERS[-1] else _next_step,
        reads=lambda operands: range(len(operands)),
        decompose=_decompose,
    )

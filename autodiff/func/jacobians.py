"""Whole Jacobians and Hessians, each of shape `out.shape + in.shape`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.compiler.modes import best_hessian, best_jacobian
from autodiff.core import trees
from autodiff.core.complex_parts import join
from autodiff.core.node import Node
from autodiff.core.shapes import spans
from autodiff.func.boundary import Function, accept, named_after, positions
from autodiff.func.evaluation import Evaluation
from autodiff.func.products import Argnums
from autodiff.transforms.jacobians import forward_jacobian, reverse_jacobian

Method = Callable[[Sequence[Node], Sequence[Node]], Any]


def _positions(structure: trees.Structure) -> tuple[trees.Structure, list[range]]:
    """The structure with one leaf for each value, and where each value's parts are."""
    merged, counts = trees.grouped(structure)
    return merged, [range(*bounds) for bounds in spans(counts)]


def _derivative(blocks: Any, groups: Sequence[range]) -> list[Node]:
    """One block of the result: its node, or its two parts if it is complex.

    `groups` has the positions of the parts of one output, and then of one input for each order.
    """
    firsts = [group[0] for group in groups]
    among_inputs = [at for at, group in enumerate(groups) if len(group) == 2 and at]
    # For a holomorphic u + iv it is du/dx - i du/dy, and d/dx alone gives the further orders.
    turning = among_inputs[-1] if among_inputs else 0
    others = [groups[at][-1] if at == turning else first for at, first in enumerate(firsts)]
    real, imag = (functools.reduce(operator.getitem, place, blocks) for place in (firsts, others))
    return [real] if others == firsts else [real, 0 - imag if turning else imag]


def _transform(
    name: str,
    method: Method,
    order: int,
    fun: Function,
    argnums: Argnums,
    has_aux: bool,
    holomorphic: bool,
) -> Function:
    function, numbers = accept(fun, name), positions(argnums, "argnums")

    def derivative(*args: Any, **kwargs: Any) -> Any:
        run = Evaluation(name, function, args, kwargs, numbers, has_aux, order)
        inner, inputs = _positions(run.input_structure)
        outer, outputs = _positions(run.output_structure)
        has_complex = [2 in map(len, groups) for groups in (inputs, outputs)]
        if holomorphic and 1 in map(len, outputs):
            raise TypeError(f"{name} with holomorphic=True needs complex results. Leave it out.")
        if has_complex[0] and (has_complex[1] or order > 1) and not holomorphic:
            raise TypeError(
                f"{name} by a complex argument has more entries than one complex array holds. Pass "
                "holomorphic=True, or differentiate by the real and imaginary parts."
            )
        with run.walking():
            blocks = method(run.outputs, run.inputs)
            found = [_derivative(blocks, x) for x in itertools.product(outputs, *[inputs] * order)]
        nodes = iter(run.deliver([node for each in found for node in each]))
        leaves = (next(nodes) if len(x) == 1 else join(next(nodes), next(nodes)) for x in found)

        def nest(depth: int) -> Any:
            if depth == 0:
                return next(leaves)
            tree = trees.unflatten(inner, [nest(depth - 1) for _ in inputs])
            return tree if isinstance(argnums, Sequence) else tree[0]

        result = trees.unflatten(outer, [nest(order) for _ in outputs])
        return (result, run.aux()) if has_aux else result

    return named_after(fun, derivative)


def jacfwd(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The Jacobian by forward mode, which suits more outputs than inputs."""
    return _transform("jacfwd", forward_jacobian, 1, fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The Jacobian by reverse mode, which suits more inputs than outputs."""
    return _transform("jacrev", reverse_jacobian, 1, fun, argnums, has_aux, holomorphic)


def jacobian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The Jacobian, by whichever mode is cheaper. Outputs nest outside, and inputs inside."""
    return _transform("jacobian", best_jacobian, 1, fun, argnums, has_aux, holomorphic)


def hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """Second derivatives, exactly symmetric, of shape `out.shape + in.shape + in.shape`."""
    return _transform("hessian", best_hessian, 2, fun, argnums, has_aux, holomorphic)

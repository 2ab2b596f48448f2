"""Whole Jacobians and Hessians, each of shape `out.shape + in.shape`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.compiler.modes import best_hessian, best_jacobian
from autodiff.core import trees
from autodiff.core.node import Node
from autodiff.func.boundary import Function, accept, named_after, positions
from autodiff.func.evaluation import Evaluation
from autodiff.func.products import Argnums
from autodiff.transforms.jacobians import forward_jacobian, reverse_jacobian

Method = Callable[[Sequence[Node], Sequence[Node]], Any]


def _transform(
    name: str, method: Method, order: int, fun: Function, argnums: Argnums, has_aux: bool
) -> Function:
    function, numbers = accept(fun, name), positions(argnums, "argnums")

    def derivative(*args: Any, **kwargs: Any) -> Any:
        run = Evaluation(name, function, args, kwargs, numbers, has_aux, order)
        with run.walking():
            blocks = method(run.outputs, run.inputs)
        leaves = iter(run.deliver(trees.flatten(blocks)[0]))

        def nest(depth: int) -> Any:
            if depth == 0:
                return next(leaves)
            tree = trees.unflatten(run.input_structure, [nest(depth - 1) for _ in run.inputs])
            return tree if isinstance(argnums, Sequence) else tree[0]

        result = trees.unflatten(run.output_structure, [nest(order) for _ in run.outputs])
        return (result, run.aux()) if has_aux else result

    return named_after(fun, derivative)


def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The Jacobian by forward mode, which suits more outputs than inputs."""
    return _transform("jacfwd", forward_jacobian, 1, fun, argnums, has_aux)


def jacrev(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The Jacobian by reverse mode, which suits more inputs than outputs."""
    return _transform("jacrev", reverse_jacobian, 1, fun, argnums, has_aux)


def jacobian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The Jacobian, by whichever mode is cheaper. Outputs nest outside, and inputs inside."""
    return _transform("jacobian", best_jacobian, 1, fun, argnums, has_aux)


def hessian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Second derivatives, exactly symmetric, of shape `out.shape + in.shape + in.shape`."""
    return _transform("hessian", best_hessian, 2, fun, argnums, has_aux)

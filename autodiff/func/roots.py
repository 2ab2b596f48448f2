"""`implicit_root`: the derivative of a solver's answer, without that of its iterations."""

from __future__ import annotations

from typing import Any

from autodiff.core.graph import reaches_live
from autodiff.core.node import Node, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.func.boundary import Function, accept, call, deliver, holds_tensor, named_after
from autodiff.func.evaluation import floating
from autodiff.func.plain_calls import Arguments, call_later, closure_error
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.arithmetic import negated
from autodiff.primitives.elementwise import scale
from autodiff.primitives.identity import stand_in
from autodiff.primitives.linalg.solving import solve
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import reshape
from autodiff.tensor import wrap
from autodiff.transforms.custom import Nodes, with_rule
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import forward_jacobian
from autodiff.transforms.path import Path


def implicit_root(residual: Function, solver: Function) -> Function:
    """`root(x0, *params)`: the `x` that `solver(x0, *params)` finds for `residual(x, *params) == 0`.

    The solver sees plain arrays and is never differentiated, and `x0` gets no derivative.
    """
    function = accept(residual, "implicit_root")
    accept(solver, "implicit_root")

    def root(x0: Any, *params: Any) -> Any:
        guess = floating(as_node(x0))
        arguments = Arguments((wrap(guess), *params))
        _, *parameters = arguments.nodes

        def evaluate(*nodes: Node) -> Node:
            with setting(recording=True):
                found = as_node(call(function, *arguments.as_tensors(nodes)))
            if found.size != guess.size:
                raise ValueError(
                    f"The residual has shape {found.shape} for an x of shape {guess.shape}. Return "
                    "one equation for each unknown."
                )
            return found

        def rule(primals: Nodes, results: Nodes, tangents: Nodes) -> list[Node | None]:
            """residual(x(p), p) = 0, so dx = -(d residual / dx)**-1 (d residual / dp) dp."""
            x, size = stand_in(results[0]), guess.size
            moving = [stand_in(p) if p.dtype.kind == "f" else p for p in primals]
            value = evaluate(x, *moving)
            (change,) = push_forward(Path([value], moving), tangents)
            if change is None:
                return [None]
            slope = reshape(forward_jacobian([value], [x])[0][0], (size, size))
            change = reshape(negated(change), (size, 1))
            step = (
                scale(change, 1 / slope)
                if size == 1
                else solve(slope, cast(change, slope.dtype), True)
            )
            return [cast(reshape(step, x.shape), x.dtype)]

        start = next_serial()
        (x,) = call_later(solver, arguments, [guess.spec], "implicit_root as the solver")
        if reaches_live([evaluate(x, *map(stop, parameters))], start):
            raise closure_error("The residual given to implicit_root")
        arguments.nodes = []
        (x,) = with_rule(*parameters, x, rule=rule, count=1)
        return deliver([x], holds_tensor((x0, params)))[0]

    return named_after(solver, root)

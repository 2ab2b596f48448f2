"""`implicit_root`: the derivative of a solver's answer, without that of its iterations."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.control.newton import Equations, newton
from autodiff.core.errors import TraceError
from autodiff.core.graph import reaches_live, trace
from autodiff.core.node import Node, Nodes, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.core.trees import numbers_as_array
from autodiff.eager.captures import Captures
from autodiff.func.boundary import Function, accept, call, deliver, holds_tensor, named_after
from autodiff.func.plain_calls import Arguments, call_later, closure_error
from autodiff.numpy_api.convert import as_floating, as_node
from autodiff.primitives.arithmetic import negated
from autodiff.primitives.elementwise import scale
from autodiff.primitives.identity import stand_in
from autodiff.primitives.linalg.solving import inverse_p, solve_p
from autodiff.primitives.logic import cast, where
from autodiff.primitives.structure import move_axis, reshape, sum_over
from autodiff.tensor import wrap
from autodiff.transforms.custom import with_rule
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import forward_jacobian, settle
from autodiff.transforms.path import Path


def implicit_root(residual: Function, solver: Function | None = None) -> Function:
    """`root(x0, *params)`: the `x` with `residual(x, *params) == 0`. `x0` gets no derivative.

    Without a solver, damped Newton steps find it, and compile with the rest; if they find no root,
    RuntimeError is raised. `solver(x0, *params)` sees plain arrays and is never differentiated.
    """
    function = accept(residual, "implicit_root")
    if solver is not None:
        accept(solver, "implicit_root")

    def root(x0: Any, *params: Any) -> Any:
        guess = as_floating(x0)
        arguments = Arguments((wrap(guess), *map(numbers_as_array, params)))
        parameters, bare = arguments.nodes[1:], arguments.without_nodes()
        if solver is None:
            equations = _record(function, bare, [guess, *parameters], on_values=False)
            x = newton(equations, guess, parameters)
        else:
            (x,) = call_later(solver, arguments, [guess.spec], "implicit_root as the solver")
            equations = _record(function, bare, [x, *parameters], on_values=True)
        (x,) = with_rule(*parameters, x, rule=_Rule(equations), count=1)
        return deliver([x], holds_tensor((x0, params)))[0]

    return named_after(solver or residual, root)


def _record(residual: Function, arguments: Arguments, nodes: Nodes, on_values: bool) -> Equations:
    """The residual as it is now: by the time of a derivative, what it closes over may differ.

    If it is only wanted `on_values`, those of the nodes, it may branch on them.
    """

    def evaluate(x: Node, *parameters: Node) -> list[Node]:
        found = as_node(call(residual, *arguments.as_tensors([x, *parameters])))
        if found.size != x.size:
            raise ValueError(
                f"The residual has shape {found.shape} for an x of shape {x.shape}. Return one "
                "equation for each unknown."
            )
        return [found]

    def evaluate_again(*moving: Node) -> list[Node]:
        with captures.restored():
            (found,) = evaluate(*moving)
        if not np.array_equal(found.value, first.value, equal_nan=True):
            raise RuntimeError(
                "The residual given to implicit_root has changed since the root was found. Pass "
                "what changes as a parameter, instead of closing over it."
            )
        return [found]

    start = next_serial()
    equations: Equations
    with setting(recording=True):
        try:
            specs = [node.spec for node in nodes]
            equations = graph = trace(evaluate, specs, True, "the residual of implicit_root")
            captured = graph.captured
        except TraceError:  # it branches on values
            if not on_values or any(node.scope for node in nodes):
                raise
            equations = evaluate_again
            (first,) = captured = evaluate(*map(stop, nodes))
            captures = Captures(residual, *arguments.others)
    if reaches_live(captured, start):
        raise closure_error("The residual given to implicit_root")
    return equations


class _Rule:
    """residual(x(p), p) = 0, so dx = -(d residual / dx)**-1 (d residual / dp) dp."""

    def __init__(self, equations: Equations) -> None:
        self._equations = equations

    def __repr__(self) -> str:
        return "implicit_root"

    def __call__(self, primals: Nodes, results: Nodes, tangents: Nodes) -> list[Node | None]:
        x, size = stand_in(results[0]), results[0].size
        moving = [stand_in(p) if p.dtype.kind == "f" else p for p in primals]
        with setting(recording=True):
            (value,) = self._equations(x, *moving)
        (change,) = push_forward(Path([value], moving), tangents)
        if change is None:
            return [None]
        slope = reshape(forward_jacobian([value], [x])[0][0], (size, size))
        slope = cast(settle(slope, slope), change.dtype)
        step = _divide(reshape(negated(change), (size, 1)), slope)
        return [cast(reshape(step, x.shape), x.dtype)]


def _divide(change: Node, slope: Node) -> Node:
    """Not finite if the slope is singular. To raise would stop a whole batch for one sample."""
    if slope.size == 1:
        return scale(change, 1 / slope)
    # The determinant's condition number, which no scaling of equations or unknowns alters.
    fixed = stop(slope)
    condition = sum_over(abs(move_axis(inverse_p(fixed, checked=False), 0, 1) * fixed), (0, 1))
    regular = condition < 0.1 / np.finfo(slope.dtype).eps
    return solve_p(where(regular, slope, np.nan), change, absent=True, checked=False)

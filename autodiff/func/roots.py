"""`implicit_root`: the derivative of a solver's answer, without that of its iterations."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.complex_api.tensors import parts_of
from autodiff.control.newton import Equations, newton
from autodiff.control.own_rules import with_rule
from autodiff.control.slopes import DenseSlope, Slope, SparseSlope
from autodiff.core.complex_parts import holds_complex, join
from autodiff.core.errors import TraceError, check_flag
from autodiff.core.graph import Graph, reaches_live, trace
from autodiff.core.node import Node, Nodes, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.core.trees import numbers_as_array
from autodiff.eager.captures import Captures
from autodiff.func.boundary import Function, accept, call, deliver, holds_tensor, named_after
from autodiff.func.plain_calls import Adapter, Arguments, call_later, closure_error
from autodiff.numpy_api.convert import as_floating, as_node
from autodiff.primitives.arithmetic import negated
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import reshape
from autodiff.sparsity.triplets import jacobian_triplets
from autodiff.tensor import wrap
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path


def implicit_root(
    residual: Function, solver: Function | None = None, *, sparse: bool = False
) -> Function:
    """`root(x0, *params)`: the `x` with `residual(x, *params) == 0`. `x0` gets no derivative.

    Without a solver, damped Newton steps find it, and compile with the rest; if they find no root,
    RuntimeError is raised. `solver(x0, *params)` sees plain arrays and is never differentiated.
    With `sparse`, the Jacobian in `x` is a sparse matrix, in the steps and in derivatives.
    """
    function = accept(residual, "implicit_root")
    check_flag(sparse, "sparse")
    if solver is not None:
        accept(solver, "implicit_root")

    def root(x0: Any, *params: Any) -> Any:
        if holds_complex(x0):
            solve = solver and Adapter(_on_parts, solver, None)
            in_parts = implicit_root(Adapter(_on_parts, function, None), solve, sparse=sparse)
            return join(*in_parts(_stacked(x0), *params))
        guess = as_floating(x0)
        arguments = Arguments((wrap(guess), *map(numbers_as_array, params)))
        parameters, bare = arguments.nodes[1:], arguments.without_nodes()
        x = guess
        if solver is not None:
            (x,) = call_later(solver, arguments, [guess.spec], "implicit_root as the solver")
        equations = _record(function, bare, [x, *parameters], solver is not None and not sparse)
        slope = _sparse_slope(equations, [x, *parameters]) if sparse else DenseSlope()
        if solver is None:
            x = newton(equations, slope, guess, parameters)
        (x,) = with_rule(*parameters, x, rule=_RootRule(equations, slope), count=1)
        return deliver([x], holds_tensor((x0, params)))[0]

    return named_after(solver or residual, root)


def _stacked(z: Any) -> Any:
    return np.stack(parts_of(z))


def _on_parts(function: Function, unused: None, x: Any, *params: Any) -> Any:
    """A function of complex unknowns, as one of twice as many real ones."""
    return _stacked(function(join(x[0], x[1]), *params))


def _sparse_slope(equations: Any, nodes: Nodes) -> SparseSlope:
    """The residual's sparse Jacobian. Known integers, such as a mesh, shape its pattern."""
    known = {at: x for at, x in enumerate(nodes) if x.dtype.kind != "f" and not x.scope}

    def find() -> Graph:
        try:
            return jacobian_triplets(equations, known)
        except MemoryError as error:
            error.add_note(
                "It is the Jacobian of the residual given to implicit_root. An index that is an "
                "argument of jit or vmap may choose any entry: capture it in the residual instead."
            )
            raise

    return SparseSlope(find)


def _record(residual: Function, arguments: Arguments, nodes: Nodes, on_values: bool) -> Equations:
    """The residual as a function of nodes, fixed now, as what it closes over may change later.

    It is a graph, unless it branches on values and is only wanted `on_values`, those of `nodes`.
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


class _RootRule:
    """residual(x(p), p) = 0, so dx = -(d residual / dx)**-1 (d residual / dp) dp."""

    def __init__(self, equations: Equations, slope: Slope) -> None:
        self._equations, self._slope = equations, slope

    def __repr__(self) -> str:
        return "implicit_root"

    def __call__(self, primals: Nodes, results: Nodes, tangents: Nodes) -> list[Node | None]:
        x = stand_in(results[0])
        moving = [stand_in(p) if p.dtype.kind == "f" else p for p in primals]
        with setting(recording=True):
            (value,) = self._equations(x, *moving)
        (change,) = push_forward(Path([value], moving), tangents)
        if change is None:
            return [None]
        entries = cast(self._slope.entries(value, x, moving), change.dtype)
        step = self._slope.solve_tangent(entries, negated(change))
        return [cast(reshape(step, x.shape), x.dtype)]

"""SciPy's solvers of one equation. SciPy finds the root, and the equation gives its derivative."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from scipy import optimize

from autodiff.control.own_rules import with_rule
from autodiff.core.arrays import BOOL, FLOAT64
from autodiff.core.errors import UnsupportedError, user_line
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes, Spec, constant, full
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.numpy_api.convert import as_floating
from autodiff.primitives.callbacks import callback
from autodiff.primitives.checks import check
from autodiff.primitives.elementwise import negated
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast, cast_tangent, where
from autodiff.primitives.quotients import over
from autodiff.tensor import wrap
from autodiff.tracing.constants import Function
from autodiff.tracing.scipy_api.closures import Solver, close, fixed_options, is_moving
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import settle
from autodiff.transforms.path import Path

_BRACKETING = (optimize.bisect, optimize.brenth, optimize.brentq, optimize.ridder)
_SLACK = 100
"""A point counts as a root if Newton's next step is within this many of the solver's tolerances."""
_GROWTH = 16
"""How much longer each step of `_is_degenerate` is than the one before."""


def _is_degenerate(function: Function, x: Any, value: Any, slope: Any) -> Any:
    """Whether the slope is zero at the root near x, as for x**3, and nonzero at x only by chance.

    A simple root's slope predicts the change of the function over some steps that are longer than
    both the root's error and the rounding. A degenerate one's never does, and falls far short.
    """
    step = np.copysign(np.maximum(abs(value / slope) / _GROWTH, 64 * np.spacing(abs(x))), -value)
    step, longest = step * np.sign(slope), _GROWTH * np.maximum(abs(x), 1)
    agreed = falls_short = np.False_
    is_simple = np.isinf(slope)
    with contextlib.suppress(Exception):  # the function may raise anything outside its domain
        while np.any(goes_on := ~is_simple & (abs(step) < longest)):
            ratio = (function(np.where(goes_on, x + step, x)) - value) / (slope * step)
            agrees = abs(ratio - 1) < 0.1
            is_simple, falls_short = is_simple | (agreed & agrees), falls_short | (ratio > 10)
            step, agreed = step * _GROWTH, agrees
    return falls_short & ~is_simple


class _EquationRule:
    """f(x(p), p) = 0, so dx = -(df / dp) dp / (df / dx), for each entry of x by itself."""

    def __init__(self, name: str, graph: Graph, options: dict[str, Any]) -> None:
        self._name, self._graph, self._line = name, graph, user_line()
        self._absolute = _SLACK * options.get("tol", options.get("xtol", 1.5e-8))
        self._relative = _SLACK * options.get("rtol", 0)

    def __repr__(self) -> str:
        return self._name

    def __call__(self, primals: Nodes, results: Nodes, tangents: Nodes) -> list[Node | None]:
        x = stand_in(results[0])
        moving = [
            at for at, pair in enumerate(zip(primals, tangents, strict=True)) if is_moving(*pair)
        ]
        inputs = [stand_in(p) if at in moving else p for at, p in enumerate(primals)]
        with setting(recording=True):
            value = self._graph(x, *inputs)[0]
        path = Path([value], [inputs[at] for at in moving])
        (change,) = push_forward(path, [tangents[at] for at in moving])
        if change is None:
            return [None]
        slope = self._slope(value, x)
        # A solver may stop at a jump, or be told not to raise when it fails.
        rounding = float(np.finfo(value.dtype).eps) ** 0.5
        reach = cast(abs(x) * (self._relative + rounding) + self._absolute, value.dtype)
        is_root = abs(value) <= abs(slope) * reach
        operands = map(stop, [x, value, slope, *primals])
        (is_flat,) = callback(*operands, function=self._probe, specs=(Spec(x.shape, BOOL),))
        slope = slope * where(is_root & ~is_flat, full((), 1, slope.dtype), np.nan)
        return [cast_tangent(over(negated(change), slope), x.dtype)]

    def _probe(self, x: Any, value: Any, slope: Any, *parameters: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            return [_is_degenerate(_evaluator(self._graph, 0, parameters), x, value, slope)]

    def _slope(self, value: Node, x: Node) -> Node:
        path = Path([value], [x])
        slope = settle(push_forward(path, [full(x.shape, 1, x.dtype)])[0], value)
        if x.size == 1:
            return slope
        direction = np.random.default_rng(0).uniform(1, 2, x.shape).astype(x.dtype)
        along = settle(push_forward(path, [constant(direction)])[0], value)
        gap = abs(along - slope * constant(direction.astype(value.dtype)))
        message = (
            f"{self._line}: {self._name} solves each entry by itself, but this function couples "
            "them. Use autodiff.func.implicit_root for a system of equations."
        )
        is_coupled = gap > abs(slope) * float(np.finfo(value.dtype).eps) ** 0.5
        return check(~is_coupled, slope, error=UnsupportedError, message=message)


def _root(
    solve: Function, starts: Nodes, parameters: Nodes, spec: Spec, rule: _EquationRule
) -> Node:
    operands = map(stop, [*starts, *parameters])

    def function(*values: Any) -> list[Any]:
        return [np.asarray(solve(*values), spec.dtype).reshape(spec.shape)[()]]

    (root,) = callback(*operands, function=function, specs=(spec,))
    return with_rule(*parameters, root, rule=rule, count=1)[0]


def _evaluator(graph: Graph, position: int, parameters: Any) -> Function:
    shape, dtype = graph.inputs[0].spec
    part = Graph(graph.inputs, [graph.outputs[position]])
    return lambda x: np.array(part.evaluate(np.array(x, dtype).reshape(shape), *parameters)[0])[()]


def _bracketed(original: Function, f: Function, a: Any, b: Any, args: Any, **options: Any) -> Any:
    name, spec = original.__name__, Spec((), FLOAT64)
    options = fixed_options(name, options)
    graph, parameters = close([f], args, spec, True, name)

    def solve(a: Any, b: Any, *values: Any) -> Any:
        return original(_evaluator(graph, 0, values), a.item(), b.item(), **options)

    ends = [as_floating(a), as_floating(b)]
    return wrap(_root(solve, ends, parameters, spec, _EquationRule(name, graph, options)), True)


def _newton(original: Function, x0: Any, args: Any, x1: Any = None, **options: Any) -> Any:
    given = {name: options.pop(name, None) for name in ("func", "fprime", "fprime2")}
    functions = {name: function for name, function in given.items() if function is not None}
    options = fixed_options("newton", options)
    starts = [as_floating(x) for x in (x0, x1) if x is not None]
    spec = starts[0].spec
    graph, parameters = close([*functions.values()], args, spec, False, "newton")

    def solve(*values: Any) -> Any:
        guesses = dict(zip(("x0", "x1"), map(np.array, values[: len(starts)]), strict=False))
        rest = values[len(starts) :]
        evaluators = {name: _evaluator(graph, at, rest) for at, name in enumerate(functions)}
        return original(**evaluators, **guesses, **options)

    return wrap(_root(solve, starts, parameters, spec, _EquationRule("newton", graph, options)))


def substitute(original: Any) -> Solver | None:
    if original is optimize.newton:
        return Solver(original, _newton)
    return Solver(original, _bracketed) if any(original is x for x in _BRACKETING) else None

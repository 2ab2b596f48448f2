"""`quad`. Its derivative is the integral of the integrand's, plus a term for each moving limit."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import integrate

from autodiff.complex_api.tensors import joined
from autodiff.control.own_rules import with_rule
from autodiff.core.arrays import FLOAT64
from autodiff.core.errors import user_line
from autodiff.core.graph import Graph, trace
from autodiff.core.node import Node, Nodes, Spec
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.numpy_api.convert import as_floating
from autodiff.primitives.callbacks import callback
from autodiff.primitives.elementwise import add, negated, scale
from autodiff.primitives.logic import cast, isinf, where
from autodiff.primitives.structure import reshape, sum_over
from autodiff.tensor import wrap
from autodiff.tracing.constants import Function, all_constant
from autodiff.tracing.scipy_api.closures import Solver, close, fixed_options, is_moving, refuse
from autodiff.tracing.scipy_api.jumps import Jumps
from autodiff.transforms.jacobians import reverse_jacobian

_PRECISION = 1e-11
"""Of a derivative, relatively. It may be far smaller than the user's absolute tolerance."""
_RULE_POINTS = 21
"""How many points `quad` takes in each interval."""
_CLEAR_MISS = 1000
"""Two results differ if they are this many estimates of the error apart."""


def _in_parts(function: Function, a: float, b: float, cuts: list[float]) -> Any:
    """The integral and its error, from intervals that end at the sorted `cuts`."""
    quad = functools.partial(integrate.quad, function, epsabs=0, epsrel=_PRECISION, full_output=1)
    # `quad` takes points between finite limits only.
    start, end = (np.clip(x, cuts[0], cuts[-1]) if np.isinf(x) else x for x in (a, b))
    parts = quad(a, start), quad(start, end, points=cuts, limit=50 + len(cuts)), quad(end, b)
    return np.sum([part[:2] for part in parts], axis=0)


@dataclass(frozen=True, eq=False)
class _Integral:
    """The integral over t of each entry of each output of `graph(t, *parameters)`."""

    graph: Graph
    options: dict[str, Any]
    line: str
    jumps: Jumps | None = None
    """For a derivative, what could jump in the integrand that it comes from."""
    origin: _Integral | None = None
    """For a derivative of any order, the user's own integral."""

    def __repr__(self) -> str:
        return "quad"

    def __call__(self, a: Any, b: Any, points: Any, *parameters: Any) -> list[Any]:
        """On arrays: the integrals, and then the largest estimate of an error."""
        seen: dict[float, list[Any]] = {}

        def entry(output: int, index: tuple[int, ...], t: float) -> Any:
            if t not in seen:
                seen[t] = self.graph.evaluate(np.float64(t), *parameters)
            return seen[t][output][index]

        options = self.options | ({"points": points} if points.size else {})
        cuts = self.origin.cuts(float(a), float(b), options, parameters) if self.origin else []
        totals, worst = [np.empty(y.shape) for y in self.graph.outputs], np.float64(0)
        for output, total in enumerate(totals):
            for index in np.ndindex(total.shape):
                function = functools.partial(entry, output, index)
                total[index], error = self._integrate(function, float(a), float(b), options)
                if cuts:
                    # Cuts spoil the extrapolation at a singularity, so they only overrule a miss.
                    finer, doubt = _in_parts(function, float(a), float(b), cuts)
                    if abs(finer - total[index]) > _CLEAR_MISS * doubt:
                        total[index], error = finer, doubt
                worst = np.maximum(worst, error)
        if self.jumps is not None:
            self.jumps.require_none(float(a), float(b), seen, parameters)
        return [*(total[()] for total in totals), worst]

    def cuts(self, a: float, b: float, options: dict[str, Any], parameters: Any) -> list[float]:
        """Points that crowd where the integrand is steep. Its derivative has a peak there, which
        may be too narrow for `quad` to find."""
        places = []

        def entry(output: int, t: float) -> Any:
            places.append(t)
            return self.graph.evaluate(np.float64(t), *parameters)[output]

        if options.get("weight") is None:
            for output in range(len(self.graph.outputs)):
                integrate.quad(
                    functools.partial(entry, output), a, b, **options | {"full_output": 1}
                )
        return sorted(set(places))[_RULE_POINTS:-_RULE_POINTS:_RULE_POINTS]

    def _integrate(self, function: Function, a: float, b: float, options: dict[str, Any]) -> Any:
        if self.jumps is not None:
            relative = min(_PRECISION, options.get("epsrel") or _PRECISION)
            strict = options | {"epsabs": 1e-300, "epsrel": relative, "full_output": True}
            total, error, _, *complaint = integrate.quad(function, a, b, **strict)
            if not complaint or error <= 1e-8 * abs(total):
                return total, error
        return integrate.quad(function, a, b, **options)

    def apply(self, limits: Nodes, points: Node, parameters: Nodes) -> list[Node]:
        """The integrals and the estimate of their error, as nodes with a derivative rule."""
        specs = (*(Spec(y.shape, FLOAT64) for y in self.graph.outputs), Spec((), FLOAT64))
        operands = [*limits, points, *parameters]
        *totals, error = callback(*map(stop, operands), function=self, specs=specs)
        fixed = [None if x.live or x.scope else x for x in operands]
        varying = [x for x in operands if x.live or x.scope]
        return [
            *with_rule(*varying, *totals, rule=_LeibnizRule(self, fixed), count=len(totals)),
            error,
        ]

    def derivative(self, moving: Sequence[int]) -> _Integral:
        """Its outputs are the Jacobian of each output by each of those parameters."""

        def blocks(t: Node, *parameters: Node) -> list[Node]:
            outputs = self.graph(t, *parameters)
            rows = reverse_jacobian(outputs, [parameters[at] for at in moving])
            return [block for row in rows for block in row]

        with setting(recording=True):
            graph = trace(blocks, [x.spec for x in self.graph.inputs], live=True)
        return replace(
            self,
            graph=graph,
            jumps=Jumps(self.graph, moving, self.line),
            origin=self.origin or self,
        )


class _LeibnizRule:
    """Leibniz's rule. `fixed` has the constant operands, and None for each of the primals."""

    def __init__(self, integral: _Integral, fixed: Sequence[Node | None]) -> None:
        self._integral, self._fixed = integral, fixed

    def __repr__(self) -> str:
        return "quad"

    def __call__(self, primals: Nodes, results: Nodes, tangents: Nodes) -> list[Node | None]:
        given = iter(zip(primals, tangents, strict=True))
        pairs = [next(given) if x is None else (x, None) for x in self._fixed]
        a, b, points, *parameters = (x for x, _ in pairs)
        of_a, of_b, _, *others = (
            cast(t, FLOAT64) if t is not None and is_moving(x, t) else None for x, t in pairs
        )
        terms: list[list[Node]] = [[] for _ in results]
        for limit, tangent in ((a, None if of_a is None else negated(of_a)), (b, of_b)):
            if tangent is not None:
                for row, y in zip(terms, self._integral.graph(limit, *parameters), strict=True):
                    row.append(scale(tangent, where(isinf(limit), 0, cast(y, FLOAT64))))
        if moving := {at: tangent for at, tangent in enumerate(others) if tangent is not None}:
            blocks = iter(self._integral.derivative([*moving]).apply([a, b], points, parameters))
            for row, y in zip(terms, results, strict=True):
                for tangent, block in zip(moving.values(), blocks, strict=False):
                    row.append(sum_over(scale(tangent, block), range(y.ndim, block.ndim)))
        return [functools.reduce(add, row) if row else None for row in terms]


def _quad(
    original: Any, func: Function, a: Any, b: Any, args: Any, points: Any = None, **options: Any
) -> Any:
    if options.get("weight") is not None and not all_constant((a, b, options.get("wvar"))):
        raise refuse("quad", "weight= with varying limits or wvar", "Put it in the integrand.")
    options = fixed_options("quad", options)
    is_complex = bool(options.pop("complex_func", False))
    graph, parameters = close([func], args, Spec((), FLOAT64), True, "quad", is_complex)
    limits = [reshape(cast(as_floating(x), FLOAT64), ()) for x in (a, b)]
    breaks = stop(as_floating([] if points is None else points))
    *totals, error = _Integral(graph, options, user_line()).apply(limits, breaks, parameters)
    parts, bound = [wrap(total, True) for total in totals], wrap(error, True)
    return (joined(*parts), bound * (1 + 1j)) if is_complex else (parts[0], bound)


def substitute(original: Any) -> Solver | None:
    return Solver(original, _quad) if original is integrate.quad else None

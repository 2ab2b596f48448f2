"""Looks for a jump in an integrand at a place that moves, which differentiating it would miss."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.core.errors import UnsupportedError
from autodiff.core.graph import Graph, trace
from autodiff.core.node import Node
from autodiff.primitives.rounding import floor, trunc

_HALVINGS = 60
_SMALLEST_JUMP = 1e-6
"""As a share of the integrand's largest size. A square root changes by less over a rounding."""
_SIDES: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(("arctan2", "pow", "small_power"), lambda result, x, *_: x < 0),
    **dict.fromkeys(
        ("div", "holomorphic", "complex_power", "lambertw"), lambda result, x, y, *_: y < 0
    ),
    "fmod": lambda result, x, y: trunc(x / y),
    "remainder": lambda result, x, y: floor(x / y),
    "tan": lambda result, x: result < 0,
}
"""For each primitive that has a slope and yet can jump, what changes at its cut or its pole."""


def _switches(graph: Graph, moving: Sequence[int]) -> list[Node]:
    """The comparisons, signs and roundings of what depends on the variable and on a parameter."""
    reached = {graph.inputs[0]: {"variable"}} | {graph.inputs[1 + at]: {"moving"} for at in moving}
    found = []
    for node in graph.nodes:
        sources = set().union(*(reached.get(x, ()) for x in node.operands))
        is_flat = node.primitive.tangent is None and node.dtype is not None
        if not is_flat or node.primitive.name == "stop":
            reached[node] = sources
            side = _SIDES.get(node.primitive.name)
            found += [side(node, *node.operands)] if side and len(sources) == 2 else []
            continue
        reached[node] = sources - {"moving"}
        found += [node] if len(sources) == 2 else []
    return found


class Jumps:
    """Finds jumps of `graph(t, *parameters)` at places that depend on the `moving` parameters."""

    def __init__(self, graph: Graph, moving: Sequence[int], line: str) -> None:
        self._graph, self._line = graph, line
        self._switches = trace(
            lambda *inputs: _switches(Graph(inputs, graph(*inputs)), moving),
            [x.spec for x in graph.inputs],
        )

    def require_none(self, a: float, b: float, inside: Iterable[float], parameters: Any) -> None:
        """Raise if there is one between the limits. `inside` are points that resolve the graph."""
        if not self._switches.outputs or a == b:
            return

        def sides(t: float) -> list[bytes]:
            return [x.tobytes() for x in self._switches.evaluate(np.float64(t), *parameters)]

        def values(t: float) -> np.ndarray:
            found = self._graph.evaluate(np.float64(t), *parameters)
            return np.concatenate([np.ravel(x) for x in found])

        margin = (b - a if math.isfinite(b - a) else math.copysign(1, b - a)) * 1e-9
        places = sorted(filter(math.isfinite, {*inside, a + margin, b - margin}))
        sampled = [(t, sides(t)) for t in places]
        largest = None
        for (left, before), (end, last) in itertools.pairwise(sampled):
            while before != last and left < end:
                right = end
                for _ in range(_HALVINGS):
                    middle = (left + right) / 2
                    left, right = (middle, right) if sides(middle) == before else (left, middle)
                if largest is None:
                    largest = np.fmax.reduce([abs(values(t)) for t in places[1:-1] or places])
                # One step further, since a switch may have a value of its own at the very place.
                right = min(math.nextafter(right, math.inf), end)
                jump = abs(values(right) - values(math.nextafter(left, -math.inf)))
                # A quotient such as (exp(u) - 1) / u jumps over a rounding, but not over more.
                wider = abs(values(right + margin) - values(left - margin))
                if np.any(np.fmin(jump, wider) > _SMALLEST_JUMP * largest):
                    raise UnsupportedError(
                        f"{self._line}: quad's integrand, or a derivative of it, jumps at "
                        f"{right:.6g}, a place that moves with what is being differentiated. "
                        "Split the integral there, so that the place is a limit of both parts."
                    )
                left, before = right, sides(right)

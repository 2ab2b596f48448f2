"""The function that a user hands to one of SciPy's solvers, as a graph that SciPy can evaluate."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Sequence
from typing import Any

from autodiff.complex_api.tensors import parts_of
from autodiff.control.closures import closed
from autodiff.core.arrays import FLOAT64
from autodiff.core.catching import run_watched
from autodiff.core.errors import UnsupportedError, user_line
from autodiff.core.graph import Graph, reaches_live, trace
from autodiff.core.node import Node, Nodes, Spec, full
from autodiff.core.primitive import Primitive, stop, watching
from autodiff.core.state import setting, state
from autodiff.numpy_api.convert import as_floating
from autodiff.primitives.scipy_special.family import is_absent
from autodiff.primitives.structure import broadcast, reshape
from autodiff.tensor import wrap
from autodiff.tracing.array_functions import ArrayFunction
from autodiff.tracing.constants import Function, all_constant, as_tensor, plain
from autodiff.tracing.traceable import traceable


def _traceable(function: Function) -> Function:
    """The function, with its paths merged inside our trace. `@njit` code is not converted again."""
    home = getattr(function, "__globals__", {}).get("__name__") or ""
    if home.startswith("autodiff.tracing.njit"):
        return traceable(lambda *args: function(*args))
    return traceable(function)


def close(
    functions: Sequence[Function],
    args: Any,
    variable: Spec,
    weak: bool,
    name: str,
    parts: bool = False,
) -> tuple[Graph, list[Node]]:
    """Trace each `function(variable, *args)`. Its result has the variable's shape.

    Gives the graph of the variable and the parameters, and those parameters: the tensors that the
    functions were passed or closed over. With `parts`, a complex result makes two outputs.
    """

    def evaluate(x: Node) -> list[Node]:
        results = [run_watched(_traceable(each), wrap(x, weak), *args) for each in functions]
        found = [as_floating(part) for y in results for part in (parts_of(y) if parts else [y])]
        for node in found:
            if node.size not in (1, x.size):
                raise ValueError(
                    f"{user_line()}: the function given to {name} returned the shape {node.shape} "
                    f"for an argument of shape {x.shape}. Return one number for each."
                )
        return [broadcast(reshape(y, x.shape if y.size > 1 else ()), x.shape) for y in found]

    with setting(recording=True, depth=state.depth + 1):
        graph = trace(evaluate, [variable], True, f"the function given to {name}")
        parameters = [node for node in graph.captured if node.live or node.scope]
        return closed(graph, parameters), parameters


def is_moving(x: Node, tangent: Node) -> bool:
    """Whether a rule must differentiate by x. It gets an absent tangent in place of none."""
    return x.dtype.kind == "f" and not is_absent(tangent)


def refuse(name: str, option: str, remedy: str = "Leave it out.") -> UnsupportedError:
    """The error for an option of a solver that tensors cannot have."""
    return UnsupportedError(f"{user_line()}: {name} does not support {option} on tensors. {remedy}")


class _Varies(Exception):
    """The user's function depends on a tensor that is being differentiated or traced."""


def _on_constants(function: Function) -> Function:
    start, steps = full((), 0, FLOAT64).serial, []

    def note(primitive: Primitive, operands: Nodes, params: dict[str, Any]) -> Any:
        """A result such as `t < p` is a constant, although its integral or root moves with p."""
        if primitive.tangent is None and primitive is not stop and reaches_live(operands, start):
            steps.append(primitive)
        return primitive(*operands, **params)

    def checked(*args: Any) -> Any:
        with watching(note):
            found = function(*args)
        if steps or not all_constant(found):
            raise _Varies
        return plain(found)

    return checked


class Solver(ArrayFunction):
    """SciPy's own routine where nothing varies, and otherwise `ours(original, **arguments)`."""

    def __init__(self, original: Function, ours: Function) -> None:
        super().__init__(original)
        self._solve = functools.partial(ours, original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(self._original).bind(*args, **kwargs).arguments
        if all_constant(dict(arguments)):
            checked = {k: _on_constants(x) if callable(x) else x for k, x in arguments.items()}
            with contextlib.suppress(_Varies):
                found = self._apply((), checked)
                return tuple(map(as_tensor, found)) if type(found) is tuple else as_tensor(found)
        extra = arguments.pop("args", ())
        return self._solve(args=extra if isinstance(extra, tuple) else (extra,), **arguments)


def fixed_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Tolerances and the like, as plain values."""
    if options.get("full_output"):
        raise refuse(name, "full_output=")
    for key, option in options.items():
        if not all_constant(option):
            raise refuse(name, f"a varying {key}=", "Pass a plain number.")
    return {key: plain(option) for key, option in options.items()}

"""`custom_jvp`: a function with the user's own derivative."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import TraceError, UnsupportedError
from autodiff.core.graph import reaches_live
from autodiff.core.methods import Bindable
from autodiff.core.node import Node, Nodes, Scope, full, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.eager.captures import Captures
from autodiff.func.boundary import (
    Function,
    accept,
    call,
    holds_tensor,
    positions,
    resolve,
    result_nodes,
)
from autodiff.func.plain_calls import Arguments, call_later, call_plain, closure_error
from autodiff.numpy_api.convert import as_floating
from autodiff.primitives.elementwise import scale
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import broadcast
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.traceable import for_transform
from autodiff.transforms.custom import with_rule
from autodiff.transforms.forward import push_forward
from autodiff.transforms.linearity import NotLinearError, has_constant_term
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import at_zero

_NEEDS_ARRAYS = (TraceError, UnsupportedError)


class CustomFunction(Bindable):
    """What `custom_jvp` returns."""

    def __init__(self, function: Function, nondiff_argnums: Sequence[int]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self._fixed = function, nondiff_argnums
        self.rule: Function | None = None

    def defjvp(self, rule: Function) -> Function:
        """Set `rule(*nondiff, primals, tangents) -> (out, tangent)`. Also a decorator."""
        self.rule = accept(rule, "defjvp")
        return rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not holds_tensor((args, kwargs)):
            start, result = next_serial(), self.function(*args, **kwargs)
            if reaches_live(
                [x.node for x in trees.flatten(result)[0] if isinstance(x, Tensor)], start
            ):
                raise closure_error("The function given to custom_jvp")
            return result
        args = self._by_position(args, kwargs)
        fixed = sorted(resolve(self._fixed, len(args), "nondiff_argnums"))
        arguments = Arguments(args, fixed)
        results, nesting = self._evaluate(arguments)
        if not results:
            return trees.unflatten(nesting, [])
        rule = _Rule(self, arguments, fixed, nesting)
        nodes = with_rule(*arguments.nodes, *results, rule=rule, count=len(results))
        return trees.unflatten(nesting, map(wrap, nodes))

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):
            signature = None
        if signature and not isinstance(self.function, np.ufunc):
            bound = signature.bind(*args, **kwargs)
            given = set(kwargs)
            bound.apply_defaults()
            args, kwargs = (
                bound.args,
                {name: x for name, x in bound.kwargs.items() if name in given},
            )
        if kwargs:
            raise TypeError(f"A custom_jvp rule cannot see {list(kwargs)}. Make them positional.")
        return args

    def _evaluate(self, arguments: Arguments) -> tuple[list[Node], trees.Structure]:
        """On arrays if the values are known; else traced, or failing that, for each sample."""
        nodes, start = arguments.nodes, next_serial()
        known = not any(node.scope for node in nodes)
        if known:
            with contextlib.suppress(*_NEEDS_ARRAYS):  # it may have captured a tensor
                arrays = arguments.as_arrays([node.value for node in nodes])
                return call_plain(self.function, arrays, "custom_jvp")
        try:
            tensors = arguments.as_tensors(list(map(stop, nodes)))
            result = call(for_transform(self.function), *tensors)
        except (TypeError, ValueError, AttributeError):  # as foreign code refuses a tensor
            if known:
                raise
            return self._sample_by_sample(arguments)
        results, nesting = result_nodes(result, "custom_jvp")
        if reaches_live(results, start):
            raise closure_error("The function given to custom_jvp")
        return list(map(stop, results)), nesting

    def _sample_by_sample(self, arguments: Arguments) -> tuple[list[Node], trees.Structure]:
        """One call on made-up values tells the shapes of the results."""
        arrays = arguments.as_arrays(list(map(_example, arguments.nodes)))
        with np.errstate(all="ignore"):
            models, nesting = call_plain(self.function, arrays, "custom_jvp")
        return call_later(self.function, arguments, [x.spec for x in models], "custom_jvp"), nesting


def _example(node: Node) -> Any:
    """A value in most domains: inside (0, 1), positive definite, or a valid index."""
    if node.scope is None:
        return node.value
    if node.dtype.kind != "f":
        return np.zeros(*node.spec)
    halves = np.full(node.shape, 0.5, node.dtype)
    return halves if node.ndim < 2 else halves + np.eye(*node.shape[-2:], dtype=node.dtype) / 4


class _Rule:
    """The user's rule, traced with unknown tangents so that it can be checked and transposed."""

    def __init__(
        self, owner: CustomFunction, arguments: Arguments, fixed: list[int], nesting: Any
    ) -> None:
        self._owner, self._rule, self._fixed, self._nesting = owner, owner.rule, fixed, nesting
        self._arguments = arguments.without_nodes()
        may_run = any(node.live or node.scope for node in arguments.nodes)
        self._captures = Captures(*[owner.rule, *arguments.others] if may_run else [])

    def __repr__(self) -> str:
        return getattr(self._owner, "__name__", "rule")

    def __call__(self, primals: Nodes, results: Nodes, tangents: Nodes) -> Sequence[Node | None]:
        start = next_serial()
        stand_ins = [stand_in(x) if x.live else x for x in primals]
        with self._captures.restored(), Scope("a custom_jvp rule") as scope:
            unknowns = [scope.input(x.shape, as_floating(x).dtype, live=True) for x in primals]
            try:
                found = self._apply(self._arguments.as_tensors(stand_ins), unknowns, results)
                cause = None
            except _NEEDS_ARRAYS as error:
                if any(x.scope for x in primals):
                    raise
                found = self._apply(
                    self._arguments.as_arrays([x.value for x in primals]), unknowns, results
                )
                cause = error
            if reaches_live(found, start, stand_ins):
                raise closure_error("The rule given to defjvp")
            self._require_linear(found, unknowns)
            seeds = [
                t if x.dtype.kind == "f" else None for t, x in zip(tangents, primals, strict=True)
            ]
            pushed = at_zero(push_forward(Path(found, unknowns), seeds), unknowns)
        if cause is None:
            return pushed
        return [
            t if t is None else scale(t, _dead_end(primals, t.dtype, str(cause))) for t in pushed
        ]

    def _require_linear(self, found: Nodes, unknowns: Nodes) -> None:
        try:
            if not has_constant_term(found, unknowns):
                return
            fault = "it has a term without a tangent"
        except NotLinearError as error:
            fault = f"it applies {error.operation} to them"
        raise TypeError(
            f"The rule of {self!r} is not linear in its tangents: {fault}. A tangent may be moved, "
            "added to other tangents, and multiplied or divided by what depends on the primals."
        )

    def _apply(self, args: Sequence[Any], unknowns: Nodes, results: Nodes) -> list[Node]:
        rule = self._rule or self._owner.rule
        if rule is None:
            raise RuntimeError(f"{self!r} has no derivative yet. Give it one with .defjvp(rule).")
        primals, tangents = (
            tuple(arg for at, arg in enumerate(group) if at not in self._fixed)
            for group in (args, self._arguments.as_tangents(unknowns))
        )
        answer = call(rule, *(args[at] for at in self._fixed), primals, tangents)
        if not (isinstance(answer, tuple | list) and len(answer) == 2):
            raise TypeError(f"The rule of {self!r} must return a pair, (out, tangent).")
        with setting(recording=True):
            leaves = trees.match(self._nesting, answer[1], f"The tangent from the rule of {self!r}")
            found = []
            for node, result in zip(result_nodes(leaves, "defjvp")[0], results, strict=True):
                if node.shape != result.shape and node.ndim:
                    raise ValueError(
                        f"The rule of {self!r} gave a tangent of shape {node.shape} for a result "
                        f"of shape {result.shape}. Give it the result's shape."
                    )
                found.append(broadcast(cast(node, as_floating(result).dtype), result.shape))
        return found


def _dead_end(primals: Nodes, dtype: np.dtype, cause: str) -> Node:
    """One, with an error for a derivative: a rule that ran on plain arrays is of first order."""

    def refuse(*unused: Nodes) -> list[Node]:
        raise UnsupportedError(
            "A higher derivative must differentiate a custom_jvp rule that runs only on plain "
            f"arrays. Give what it calls a custom_jvp of its own. The obstacle: {cause}"
        )

    return with_rule(*primals, full((), 1, dtype), rule=refuse, count=1)[0]


def custom_jvp(fun: Function, nondiff_argnums: Sequence[int] = ()) -> CustomFunction:
    """`fun`, to be differentiated by the rule that `.defjvp` sets, in any mode and order."""
    accept(fun, "custom_jvp")
    return CustomFunction(fun, positions(nondiff_argnums, "nondiff_argnums"))

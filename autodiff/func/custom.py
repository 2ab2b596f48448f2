"""`custom_jvp`: a function with the user's own derivative."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import TraceError, UnsupportedError
from autodiff.core.graph import reaches_live
from autodiff.core.node import Node, Scope, full, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.func.boundary import (
    Function,
    accept,
    call,
    holds_tensor,
    positions,
    resolve,
    result_nodes,
)
from autodiff.func.evaluation import floating
from autodiff.func.plain_calls import Arguments, call_later, call_plain, closure_error
from autodiff.primitives.elementwise import scale
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import broadcast
from autodiff.tensor import Tensor, wrap
from autodiff.transforms.custom import Nodes, with_rule
from autodiff.transforms.forward import push_forward
from autodiff.transforms.linearity import require_homogeneous
from autodiff.transforms.path import Path

_NEEDS_ARRAYS = (TraceError, UnsupportedError)


class CustomFunction:
    """What `custom_jvp` returns."""

    def __init__(self, function: Function, nondiff_argnums: Sequence[int]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.rule, self._fixed = function, None, nondiff_argnums

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def defjvp(self, rule: Function) -> Function:
        """Set `rule(*nondiff, primals, tangents) -> (out, tangent)`. It also serves as a decorator."""
        self.rule = accept(rule, "defjvp")  # type: ignore[assignment]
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
        arguments = Arguments(args)
        results, nesting = self._evaluate(arguments)
        if not results:
            return trees.unflatten(nesting, [])
        # What is not differentiated is an operand all the same, since vmap may map over it.
        counts = [len(Arguments(arg).nodes) for arg in args]
        frozen = [at in fixed for at, count in enumerate(counts) for _ in range(count)]
        primals = [stop(x) if flag else x for x, flag in zip(arguments.nodes, frozen, strict=True)]
        arguments.nodes = []
        rule = _Rule(self, arguments, fixed, nesting)
        nodes = with_rule(*primals, *results, rule=rule, count=len(results))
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
        """On arrays if the values are known; else traced, or if that fails, called for each sample."""
        nodes, start = arguments.nodes, next_serial()
        try:
            if not any(node.scope for node in nodes):
                return call_plain(
                    self.function, arguments.as_arrays([x.value for x in nodes]), "custom_jvp"
                )
        except _NEEDS_ARRAYS:
            pass  # it may have captured a tensor that has no value
        try:
            result = call(self.function, *arguments.as_tensors(list(map(stop, nodes))))
        except _NEEDS_ARRAYS as error:
            if not any(node.scope for node in nodes):
                raise
            try:
                with np.errstate(all="ignore"):
                    ones = arguments.as_arrays([np.ones(*node.spec) for node in nodes])
                    models, nesting = call_plain(self.function, ones, "custom_jvp")
            except Exception:
                raise error from None
            return call_later(
                self.function, arguments, [x.spec for x in models], "custom_jvp"
            ), nesting
        results, nesting = result_nodes(result, "custom_jvp")
        if reaches_live(results, start):
            raise closure_error("The function given to custom_jvp")
        return list(map(stop, results)), nesting


class _Rule:
    """The user's rule, traced with unknown tangents so that it can be checked and transposed."""

    def __init__(
        self, owner: CustomFunction, arguments: Arguments, fixed: list[int], nesting: Any
    ) -> None:
        self._owner, self._arguments, self._fixed, self._nesting = owner, arguments, fixed, nesting

    def __repr__(self) -> str:
        return getattr(self._owner, "__name__", "rule")

    def __call__(self, primals: Nodes, results: Nodes, tangents: Nodes) -> Sequence[Node | None]:
        start = next_serial()
        stand_ins = [stand_in(x) if x.live else x for x in primals]
        with Scope("a custom_jvp rule") as scope:
            unknowns = [scope.input(x.shape, floating(x).dtype, live=True) for x in primals]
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
            require_homogeneous(found, unknowns)
            seeds = [
                t if x.dtype.kind == "f" else None for t, x in zip(tangents, primals, strict=True)
            ]
            pushed = push_forward(Path(found, unknowns), seeds)
        if cause is None:
            return pushed
        return [
            t if t is None else scale(t, _dead_end(primals, t.dtype, str(cause))) for t in pushed
        ]

    def _apply(self, args: Sequence[Any], unknowns: Nodes, results: Nodes) -> list[Node]:
        if self._owner.rule is None:
            raise RuntimeError(f"{self!r} has no derivative yet. Give it one with .defjvp(rule).")
        primals, tangents = (
            tuple(arg for at, arg in enumerate(group) if at not in self._fixed)
            for group in (args, self._arguments.as_tangents(unknowns))
        )
        answer = call(self._owner.rule, *(args[at] for at in self._fixed), primals, tangents)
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
                found.append(broadcast(cast(node, floating(result).dtype), result.shape))
        return found


def _dead_end(primals: Nodes, dtype: np.dtype, cause: str) -> Node:
    """One, with an error for a derivative: the rule ran on plain arrays, and so is of first order."""

    def refuse(*unused: Nodes) -> list[Node]:
        raise UnsupportedError(f"A higher derivative must go through a custom_jvp rule. {cause}")

    return with_rule(*primals, full((), 1, dtype), rule=refuse, count=1)[0]


def custom_jvp(fun: Function, nondiff_argnums: Sequence[int] = ()) -> CustomFunction:
    """`fun`, to be differentiated by the rule that `.defjvp` sets, in both modes and to any order."""
    accept(fun, "custom_jvp")
    return CustomFunction(fun, positions(nondiff_argnums, "nondiff_argnums"))

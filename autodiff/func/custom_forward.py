"""`custom_jvp`, and what it shares with `custom_vjp`.

A call computes the function's results with no derivative, and attaches the user's rule to them with
`with_rule`. The rule runs later, when a walk reaches those results.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.control.own_rules import with_rule
from autodiff.core import trees
from autodiff.core.errors import UnsupportedError
from autodiff.core.graph import reaches_live
from autodiff.core.node import Node, Nodes, Scope, full, next_serial
from autodiff.core.state import setting
from autodiff.core.user_code import Bindable
from autodiff.eager.captures import Captures
from autodiff.func.boundary import (
    Function,
    accept,
    as_pair,
    call,
    holds_tensor,
    positions,
    resolve,
    result_nodes,
)
from autodiff.func.plain_calls import (
    NEEDS_ARRAYS,
    Arguments,
    closure_error,
    require_closed,
    results_of,
)
from autodiff.numpy_api.convert import as_floating
from autodiff.primitives.elementwise import scale
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import broadcast
from autodiff.tensor import wrap
from autodiff.tracing.substitutes import original_class
from autodiff.transforms.forward import push_forward
from autodiff.transforms.linearity import nonlinearity
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import at_zero


class WithOwnRule(Bindable):
    """The base of what `custom_jvp` and `custom_vjp` return. On plain arrays it only calls."""

    transform: str

    def __init__(self, function: Function, nondiff_argnums: Sequence[int]) -> None:
        accept(function, self.transform)
        functools.update_wrapper(self, function, updated=())
        self.function, self._fixed = function, positions(nondiff_argnums, "nondiff_argnums")
        self.rule: Function | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not holds_tensor((args, kwargs)):
            start, result = next_serial(), self.function(*args, **kwargs)
            require_closed(result, start, self.transform)
            return result
        args = self._by_position(args, kwargs)
        fixed = sorted(resolve(self._fixed, len(args), "nondiff_argnums"))
        nodes, nesting = self._apply(Arguments(args, fixed), fixed)
        return trees.unflatten(nesting, map(wrap, nodes))

    def _apply(self, arguments: Arguments, fixed: list[int]) -> tuple[Nodes, trees.Structure]:
        """The nodes of the function's results with the rule attached, and their structure."""
        raise NotImplementedError

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments as one tuple, defaults included, as the rule will get them."""
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):
            signature = None
        if signature and not isinstance(original_class(self.function), np.ufunc):
            bound = signature.bind(*args, **kwargs)
            given = set(kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {key: x for key, x in bound.kwargs.items() if key in given}
        if kwargs:
            raise TypeError(
                f"A {self.transform} rule cannot see {list(kwargs)}. Make them positional."
            )
        return args


class CustomFunction(WithOwnRule):
    """What `custom_jvp` returns."""

    transform = "custom_jvp"

    def defjvp(self, rule: Function) -> Function:
        """Set `rule(*nondiff, primals, tangents) -> (out, tangent)`. Also a decorator."""
        self.rule = accept(rule, "defjvp")
        return rule

    def _apply(self, arguments: Arguments, fixed: list[int]) -> tuple[Nodes, trees.Structure]:
        results, nesting = results_of(self.function, arguments, self.transform)
        if results:
            rule = _ForwardRule(self, arguments, fixed)
            rule.nesting = nesting
            results = with_rule(*arguments.nodes, *results, rule=rule, count=len(results))
        return results, nesting


class RuleOfCall:
    """What a user's rule needs from one call, kept until a derivative asks for it."""

    def __init__(self, owner: WithOwnRule, arguments: Arguments, fixed: list[int]) -> None:
        self._owner, self._rule, self._fixed = owner, owner.rule, fixed
        self._arguments, self._called = arguments.without_nodes(), next_serial()
        may_run = any(node.live or node.scope for node in arguments.nodes)
        self.captures = Captures(*[owner.rule, *arguments.others] if may_run else [])
        self.nesting: trees.Structure = None
        """That of the call's result."""

    def __repr__(self) -> str:
        return getattr(self._owner, "__name__", "rule")

    def _users_rule(self, setter: str) -> Function:
        """The rule at the time of the call, or else the one that has been set since."""
        if (rule := self._rule or self._owner.rule) is None:
            raise RuntimeError(f"{self!r} has no derivative yet. Give it one with {setter}.")
        return rule


class _ForwardRule(RuleOfCall):
    """A `custom_jvp`'s rule, in the form that `with_rule` calls.

    The user's rule is traced on unknown tangents, so that it can be checked to be linear, and then
    the real tangents are pushed through that trace.
    """

    def __call__(self, primals: Nodes, results: Nodes, tangents: Nodes) -> Sequence[Node | None]:
        start = next_serial()
        stand_ins = [stand_in(x) if x.live else x for x in primals]
        with self.captures.restored(), Scope("a custom_jvp rule") as scope:
            unknowns = [scope.input(x.shape, as_floating(x).dtype, live=True) for x in primals]
            try:
                found = self._apply(self._arguments.as_tensors(stand_ins), unknowns, results)
                cause = None
            except NEEDS_ARRAYS as error:
                if any(x.scope for x in primals):
                    raise
                found = self._apply(
                    self._arguments.as_arrays([x.value for x in primals]), unknowns, results
                )
                cause = error
            if reaches_live(found, start, stand_ins):
                raise closure_error("The rule given to defjvp")
            if fault := nonlinearity(found, unknowns, "a tangent", "them"):
                raise TypeError(
                    f"The rule of {self!r} is not linear in its tangents: {fault}. A tangent may "
                    "be moved, added to other tangents, and multiplied or divided by what depends "
                    "on the primals."
                )
            seeds = [
                t if x.dtype.kind == "f" else None for t, x in zip(tangents, primals, strict=True)
            ]
            pushed = at_zero(push_forward(Path(found, unknowns), seeds), unknowns)
        if cause is None:
            return pushed
        refusal = (
            "A higher derivative must differentiate a custom_jvp rule that runs only on plain "
            f"arrays. Give what it calls a custom_jvp of its own. The obstacle: {cause}"
        )
        return [
            t if t is None else scale(t, *dead_ends(primals, [full((), 1, t.dtype)], refusal))
            for t in pushed
        ]

    def _apply(self, args: Sequence[Any], unknowns: Nodes, results: Nodes) -> list[Node]:
        """Call the user's rule, and give its tangents in the shapes and dtypes of `results`."""
        rule = self._users_rule(".defjvp(rule)")
        primals, tangents = (
            tuple(arg for at, arg in enumerate(group) if at not in self._fixed)
            for group in (args, self._arguments.as_tangents(unknowns))
        )
        answer = call(rule, *(args[at] for at in self._fixed), primals, tangents)
        _, tangent = as_pair(answer, f"The rule of {self!r}", "(out, tangent)")
        with setting(recording=True):
            leaves = trees.match(self.nesting, tangent, f"The tangent from the rule of {self!r}")
            found = []
            for node, result in zip(result_nodes(leaves, "defjvp")[0], results, strict=True):
                if node.shape != result.shape and node.ndim:
                    raise ValueError(
                        f"The rule of {self!r} gave a tangent of shape {node.shape} for a result "
                        f"of shape {result.shape}. Give it the result's shape."
                    )
                found.append(broadcast(cast(node, as_floating(result).dtype), result.shape))
        return found


def dead_ends(sources: Nodes, results: Nodes, refusal: str) -> list[Node]:
    """`results`, marked as depending on `sources`, so that a further derivative raises.

    Without the mark, what was computed on plain arrays would pass for a constant.
    """

    def refuse(*unused: Nodes) -> list[Node]:
        raise UnsupportedError(refusal)

    return with_rule(*sources, *results, rule=refuse, count=len(results))


def custom_jvp(fun: Function, nondiff_argnums: Sequence[int] = ()) -> CustomFunction:
    """`fun`, to be differentiated by the rule that `.defjvp` sets, in any mode and order."""
    return CustomFunction(fun, nondiff_argnums)

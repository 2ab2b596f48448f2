"""`custom_vjp`: a function with the user's own reverse rule."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.control.own_rules import with_reverse_rule
from autodiff.core import trees
from autodiff.core.errors import UnsupportedError
from autodiff.core.graph import Graph, reaches_live
from autodiff.core.node import Node, Nodes, Scope, full, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call
from autodiff.func.cotangents import (
    BWD,
    Layout,
    from_arguments,
    plain_terms,
    terms_of,
    visible_nonlinearity,
)
from autodiff.func.custom_forward import RuleOfCall, WithOwnRule, dead_ends
from autodiff.func.plain_calls import Adapter, Arguments, call_later, closure_error, results_of
from autodiff.func.saved_values import Forward, out_and_saved
from autodiff.numpy_api.convert import as_floating
from autodiff.primitives.elementwise import fill_absent, scale
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import isnan, where
from autodiff.primitives.structure import sum_over
from autodiff.tensor import wrap
from autodiff.tracing.traceable import for_transform
from autodiff.transforms.forward import push_forward
from autodiff.transforms.linearity import nonlinearity
from autodiff.transforms.path import Path, placed
from autodiff.transforms.reverse import at_zero
from kernels_numba.absence import ABSENT


class CustomReverse(WithOwnRule):
    """What `custom_vjp` returns."""

    transform = "custom_vjp"

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Set `fwd(*args) -> (out, saved)` and `bwd(*nondiff, saved, cotangent) -> tuple`."""
        forward, backward = accept(fwd, "defvjp"), accept(bwd, "defvjp")
        # One function of the user's, in whose closure `traceable` and `Captures` find both.
        self.rule = functools.wraps(bwd)(lambda: (forward, backward))

    def _apply(self, arguments: Arguments, fixed: list[int]) -> tuple[Nodes, trees.Structure]:
        rule, saved = _ReverseRule(self, arguments, fixed), list[Node]()
        if self.rule and state.recording and any(node.live for node in arguments.nodes):
            fwd = for_transform(self.rule()[0])
            rule.forward = Forward(fwd, arguments.without_nodes(), rule.captures)
            results, saved, rule.nesting = rule.forward.run(arguments)
        else:
            results, rule.nesting = results_of(self.function, arguments, self.transform)
        if results:
            operands = *arguments.nodes, *saved, *results
            results = with_reverse_rule(*operands, rule=rule, count=len(results))
        return results, rule.nesting


class _Operands(NamedTuple):
    primals: Nodes
    saved: Nodes
    results: Nodes
    seeds: Nodes
    """The cotangents of the results that are floats."""


class _ReverseRule(RuleOfCall):
    """A `custom_vjp`'s rule, in the form that `with_reverse_rule` calls.

    Its operands are the arguments' nodes, and then the saved ones. It runs `bwd` on tensors if it
    can, so that higher derivatives follow, and otherwise on plain arrays.
    """

    forward: Forward | None = None
    """None if no derivative was in sight at the call, so that `fwd` has yet to run."""

    def __call__(
        self, operands: Nodes, results: Nodes, cotangents: Nodes, transposing: bool
    ) -> list[Node | None]:
        rule = self._users_rule(".defvjp")
        count, seeds = len(self._arguments.places), [x for x in cotangents if x.dtype.kind == "f"]
        given = _Operands(operands[:count], list(map(stop, operands[count:])), results, seeds)
        with self.captures.restored():
            fwd, bwd = rule()
            try:
                terms = self._on_tensors(fwd, bwd, given, transposing)
            except _NeedsArraysError as signal:
                refusal = (
                    f"must differentiate the rule of {self!r}, which runs only on plain arrays. "
                    "Use grad, vjp or jacrev, once, or write bwd in operations on tensors, among "
                    f"which may be other custom functions. The obstacle: {signal}"
                )
                if transposing:
                    raise UnsupportedError(f"Forward mode {refusal}") from signal.__cause__
                found = self._on_arrays(fwd, bwd, given)
                terms = dead_ends([*given.primals, *seeds], found, f"A higher derivative {refusal}")
        pairs = itertools.zip_longest(terms, operands)
        return [term if x.dtype.kind == "f" else None for term, x in pairs]

    def _saved_tensors(self, fwd: Function, primals: Nodes, saved: Nodes, results: Nodes) -> Any:
        """What `fwd` saved, as tensors that depend on the primals."""
        forward = self.forward
        if forward is None:
            return out_and_saved(call(fwd, *self._arguments.as_tensors(primals)))[1]
        if forward.kept is None or (forward.holds_objects and state.recording):
            return forward.again(primals)
        with setting(recording=True):
            return forward.differentiable(primals, results, saved)

    def _on_tensors(
        self, fwd: Function, bwd: Function, given: _Operands, transposing: bool
    ) -> Sequence[Node | None]:
        """`bwd` is traced on unknown cotangents, which shows whether it is linear in them."""
        # A pullback that was saved has live nodes of its own, from the time of the call.
        start = self._called if self.forward and self.forward.holds_objects else next_serial()
        with setting(recording=True):
            primals = [stand_in(x) if x.live else x for x in given.primals]
            results = [stand_in(y) if y.live else y for y in given.results]
        args = self._arguments.as_tensors(primals)
        with Scope("a custom_vjp rule") as scope:
            unknowns = [scope.input(*seed.spec, live=True) for seed in given.seeds]
            cotangent = self._tree(unknowns, results)
            try:
                saved = self._saved_tensors(fwd, primals, given.saved, results)
                answer = call(bwd, *(args[at] for at in self._fixed), saved, cotangent)
            except Exception as error:  # a true fault comes again on arrays
                raise _NeedsArraysError(error) from error
            with setting(recording=True):
                terms = terms_of(answer, self._layout(args, primals))
            found = [term for term in terms if term is not None]
            if reaches_live(found, start, [*primals, *results]):
                raise closure_error(f"The function given to {BWD}")
            pulled = self._at_seeds(found, unknowns, given.seeds, transposing)
        return placed([term is not None for term in terms], pulled)

    def _at_seeds(
        self, terms: Nodes, unknowns: Nodes, seeds: Nodes, transposing: bool
    ) -> Sequence[Node | None]:
        """The terms that `bwd` gave for unknown cotangents, evaluated at the real ones."""
        if nonlinearity(terms, unknowns) is None:
            # As tangents, the seeds keep their absent entries.
            return at_zero(push_forward(Path(terms, unknowns), seeds), unknowns)
        if not transposing:
            return _masked(Graph(unknowns, terms)(*map(fill_absent, seeds)), _any_present(seeds))
        if fault := visible_nonlinearity(terms, unknowns):
            raise UnsupportedError(
                f"Forward mode needs the bwd of {self!r} to be linear in its cotangent, but "
                f"{fault}. Use reverse mode, or give the rule with autodiff.func.custom_jvp."
            )
        return Graph(unknowns, terms)(*seeds)

    def _on_arrays(self, fwd: Function, bwd: Function, given: _Operands) -> list[Node]:
        """The cotangents from a call of `bwd` on plain arrays, made once values are known."""
        args = self._arguments.as_tensors(list(map(stop, given.primals)))
        fixed, layout = [args[at] for at in self._fixed], self._layout(args, given.primals)
        if self.forward and self.forward.kept:
            leading = [*fixed, *self.forward.kept.as_tensors(given.saved)]
        else:
            bwd, leading = Adapter(from_arguments, (fwd, bwd), None), [fixed, args]
        cotangent = self._tree([fill_absent(stop(seed)) for seed in given.seeds], given.results)
        arguments = Arguments([*leading, cotangent], range(len(leading)))
        specs, taken = [as_floating(x).spec for x in given.primals], _any_present(given.seeds)
        found = call_later(Adapter(plain_terms, bwd, layout), arguments, specs, BWD, taken)
        return _masked(found, taken)

    def _tree(self, seeds: Nodes, results: Nodes) -> Any:
        """The cotangent as `bwd` takes it. That of an integer result is zero."""
        pairs = zip(placed([y.dtype.kind == "f" for y in results], seeds), results, strict=True)
        leaves = [np.zeros(y.shape)[()] if seed is None else wrap(seed) for seed, y in pairs]
        flags = trees.are_imaginary(self.nesting)  # JAX's cotangents are conjugates
        return trees.unflatten(
            self.nesting, [-x if flag else x for x, flag in zip(leaves, flags, strict=True)]
        )

    def _layout(self, args: Sequence[Any], primals: Nodes) -> Layout:
        specs = {at: x.spec for at, x in zip(self._arguments.places, primals, strict=True)}
        nestings = tuple(
            (at in self._fixed, self._arguments.flatten(x)[1]) for at, x in enumerate(args)
        )
        return repr(self), nestings, tuple(specs.items())


class _NeedsArraysError(Exception):
    pass


def _any_present(cotangents: Nodes) -> Node:
    """A boolean node: whether any entry is not absent. Only those turn NaN when scaled by NaN."""
    marks = [scale(stop(x), full((), np.nan, x.dtype)) for x in cotangents]
    return functools.reduce(operator.or_, [isnan(sum_over(x, range(x.ndim))) for x in marks])


def _masked(terms: Nodes, taken: Node) -> list[Any]:
    return [where(taken, fill_absent(term), ABSENT) for term in terms]


def custom_vjp(fun: Function, nondiff_argnums: Sequence[int] = ()) -> CustomReverse:
    """`fun`, to be differentiated by the pair of functions that `.defvjp` sets.

    Reverse mode takes any pair. Forward mode and higher orders need a `bwd` that runs on tensors.
    """
    return CustomReverse(fun, nondiff_argnums)

"""A variable that is None on some paths and a number on others, as `previous = None` makes one."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from autodiff.tensor import Tensor, wrap
from autodiff.tracing.capture.liveness import SCOPES, Names, own_nodes
from autodiff.tracing.capture.regions import is_scalar


class Maybe(NamedTuple):
    """None or a number. The user's code reads it only through `present` or `is_none`."""

    is_set: Any
    value: Any


def as_maybe(x: Any) -> Maybe:
    """`x` as a `Maybe`. False stands for no number, as it takes the dtype of what it meets."""
    return x if type(x) is Maybe else Maybe(x is not None, False if x is None else x)


def need_maybe(*values: Any) -> bool:
    """Whether the values are a mix of None, numbers and `Maybe`s."""
    kinds = {type(x) if x is None or type(x) is Maybe else is_scalar(x) for x in values}
    return len(kinds) > 1 and False not in kinds


def present(x: Any) -> Any:
    """The number or None that `x` holds. If that is unknown, it is a decision."""
    return x if type(x) is not Maybe else x.value if x.is_set else None


def is_none(x: Any, wanted: bool) -> Any:
    """`(x is None) == wanted`."""
    is_set = x.is_set if type(x) is Maybe else x is not None
    if isinstance(is_set, Tensor):
        return wrap(~is_set.node if wanted else is_set.node, True)
    return is_set != wanted


def _is_none(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    if not (isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)):
        yield target, value
    elif not any(isinstance(x, ast.Starred) for x in target.elts + value.elts):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from _pairs(*pair)


def optional_names(function: ast.FunctionDef) -> Names:
    """The variables that start as None or are set to it, and are never updated in place."""
    parts, given = list(own_nodes(function.body)), function.args
    defaults = [*zip((given.posonlyargs + given.args)[::-1], given.defaults[::-1], strict=False)]
    defaults += zip(given.kwonlyargs, given.kw_defaults, strict=True)  # type: ignore[arg-type]
    names = {argument.arg for argument, default in defaults if _is_none(default)}
    names &= {x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    for node in parts:
        for target in node.targets if isinstance(node, ast.Assign) else ():
            pairs = _pairs(target, node.value)  # type: ignore[attr-defined]
            names |= {x.id for x, value in pairs if isinstance(x, ast.Name) and _is_none(value)}
    updated = {getattr(x.target, "id", "") for x in parts if isinstance(x, ast.AugAssign)}
    return frozenset(names - updated)


class Unwrapping(ast.NodeTransformer):
    """Rewrites each read of those variables, but for a plain copy into another of them."""

    def __init__(self, names: Names, call: Callable[..., ast.expr]) -> None:
        self._names, self._call, self._copied = names, call, set[ast.expr]()

    def _is_optional(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self._names

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, SCOPES) else super().visit(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        pairs = _pairs(node.targets[0], node.value) if len(node.targets) == 1 else ()
        self._copied.update(value for target, value in pairs if self._is_optional(target))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        is_test = len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot)
        if is_test and self._is_optional(node.left) and _is_none(node.comparators[0]):
            return self._call(node, is_none, node.left, isinstance(node.ops[0], ast.Is))
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> Any:
        is_read = isinstance(node.ctx, ast.Load) and node not in self._copied
        return self._call(node, present, node) if is_read and self._is_optional(node) else node

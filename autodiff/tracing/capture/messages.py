"""`"%g" % x` in the text of an error or a warning, where `x` may be unknown.

Such a value is shown by its description. That would make a wrong key or length, so `%` is left
alone wherever its result could be more than a message.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

from autodiff.core import trees
from autodiff.tracing.capture.liveness import Names, last_name, own_nodes
from autodiff.tracing.constants import is_unknown

_REPORTING = {"debug", "error", "info", "print", "warn", "warning"}


def formatted(text: str, values: Any) -> str:
    """`text % values`."""
    if any(map(is_unknown, trees.flatten(values)[0])):
        text = re.sub(r"%%|%(\(\w*\))?[-+ #\d.]*[diuefgEFG]", _as_string, text)
    return text % values


def _as_string(field: re.Match[str]) -> str:
    return field[0] if field[0] == "%%" else f"%{field[1] or ''}s"


def _pieces(node: Any) -> list[Any]:
    """The expression, and the texts that it joins with `+`."""
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
    return [node, *_pieces(node.left), *_pieces(node.right)] if is_sum else [node]


def _messages(function: ast.FunctionDef, shared: Names) -> set[ast.AST]:
    """The expressions that are only raised or reported, at once or through a variable."""
    nodes, found = list(own_nodes(function.body)), set[ast.AST]()
    for node in nodes:
        match node:
            case ast.Raise(ast.Call(_, texts)):
                found.update(*map(_pieces, texts))
            case ast.Expr(ast.Call(called, texts)) if last_name(called) in _REPORTING:
                found.update(*map(_pieces, texts))
            case ast.Assert(_, text) if text:
                found.update(_pieces(text))
    reads = [x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)]
    used = shared | {x.id for x in reads if x not in found}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], text) if name not in used:
                found.update(_pieces(text))
    return found


class Formatting(ast.NodeTransformer):
    """Rewrites each `%` that makes a message to call `formatted`."""

    def __init__(
        self, function: ast.FunctionDef, shared: Names, call: Callable[..., ast.expr]
    ) -> None:
        self._messages, self._call = _messages(function, shared), call

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        match node if node in self._messages else None:
            case ast.BinOp(ast.JoinedStr() | ast.Constant(str()), ast.Mod()):
                return self._call(node, formatted, node.left, node.right)
        return node

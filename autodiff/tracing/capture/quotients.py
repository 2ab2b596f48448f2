"""Python's integers that only go into a division, as in `x**k / factorial(k)` or `1 / k**9`.

They soon outgrow the 64 bits of a traced integer. As the quotient is rounded anyway, a captured
loop computes them as floats.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.numpy_api.convert import as_node
from autodiff.primitives.checks import required
from autodiff.primitives.logic import cast
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.capture.attempts import tracing
from autodiff.tracing.capture.iterables import is_unknown
from autodiff.tracing.capture.liveness import SCOPES, Names, own_nodes
from autodiff.tracing.njit.running import running

_FACTORIALS = np.array([*(float(math.factorial(k)) for k in range(171)), np.inf])


def rounded(x: Any) -> Any:
    """Numba's integers wrap, and so must stay integers."""
    if running.call is not None or not ((attempts := tracing()) and attempts.loops):
        return x
    if isinstance(x, Tensor) and x.weak and x.dtype.kind == "i":
        return wrap(cast(x.node, np.dtype(np.float64)), True)
    return float(x) if type(x) is int and x.bit_length() < 1000 else x


def factorial(function: Any, k: Any) -> Any:
    if function is not math.factorial or not is_unknown(k) or k.node.spec != ((), np.int64):
        return rounded(function(k))
    message = "factorial() not defined for negative values"
    k = wrap(required(k.node >= 0, k.node, ValueError, message))
    return wrap(wrap(as_node(_FACTORIALS))[np.minimum(k, len(_FACTORIALS) - 1)].node, True)


def _is(node: ast.AST, *operators: type) -> bool:
    return isinstance(getattr(node, "op", None), operators)


def _factors(node: Any) -> Iterator[ast.expr]:
    if _is(node, ast.Mult):
        yield from (*_factors(node.left), *_factors(node.right))
    elif _is(node, ast.Pow, ast.USub):
        yield from _factors(getattr(node, "left", None) or node.operand)
    else:
        yield node


def _name(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _rounded_factors(function: ast.FunctionDef, shared: Names) -> set[ast.expr]:
    parts: list[Any] = list(own_nodes(function.body))
    binary = [x for x in parts if isinstance(x, ast.BinOp)]
    divided = [side for x in binary if _is(x, ast.Div) for side in (x.left, x.right)]
    divided += [x.value for x in parts if isinstance(x, ast.AugAssign) and _is(x, ast.Div)]
    # A negative power is a division too.
    divided += [x for x in binary if _is(x, ast.Pow) and _is(x.right, ast.USub)]
    factors = {factor for x in divided for factor in _factors(x)}
    found = {x for x in factors if x not in divided or isinstance(x, ast.Call)}
    # So are the factors of a running product, such as `denominator *= k`, that has no other use.
    products: dict[str, set[ast.expr]] = {}
    for x in parts:
        if isinstance(x, ast.AugAssign) and _is(x, ast.Mult):
            targets = [x.target]
        else:
            targets = x.targets if isinstance(x, ast.Assign) and _is(x.value, ast.Mult) else []
        if len(targets) == 1 and isinstance(targets[0], ast.Name):
            products.setdefault(targets[0].id, set()).update(_factors(x.value))
    for x in parts:
        is_other_update = isinstance(x, ast.AugAssign) and not _is(x, ast.Mult, ast.Add, ast.Sub)
        is_read = isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)
        if is_other_update or (is_read and x not in factors and x not in products.get(x.id, ())):
            products.pop(_name(getattr(x, "target", x)), None)
    return found.union(*(own for name, own in products.items() if name not in shared))


class Rounding(ast.NodeTransformer):
    """`shared` are the variables that other functions may read."""

    def __init__(
        self, function: ast.FunctionDef, shared: Names, call: Callable[..., ast.expr]
    ) -> None:
        self._factors, self._call = _rounded_factors(function, shared), call

    def visit(self, node: Any) -> Any:
        if not isinstance(node, SCOPES):
            self.generic_visit(node)
        if node not in self._factors or type(getattr(node, "value", None)) is float:
            return node
        is_call = isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords
        if is_call and _name(node.func) == "factorial" and type(node.args[0]) is not ast.Starred:
            return self._call(node, factorial, node.func, *node.args)
        return self._call(node, rounded, node)

"""Python's integers that only go into a division, as in `x**k / factorial(k)` or `1 / k**9`.

They soon outgrow the 64 bits of a traced integer. The quotient is a rounded float anyway, so where
such a product or power is unknown, it is computed in floating point.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import ComplexTensor
from autodiff.core.errors import user_line
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.checks import required
from autodiff.primitives.logic import isinf
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.capture.attempts import Attempts, tracing
from autodiff.tracing.capture.liveness import SCOPES, Names, last_name, own_nodes
from autodiff.tracing.constants import is_unknown

_FACTORIALS = np.array([*(float(math.factorial(k)) for k in range(171)), np.inf])


def _is_integer(attempts: Attempts, x: Any) -> bool:
    """Whether it stands for one of Python's integers, rounded or not."""
    if isinstance(x, Tensor):
        return x.weak and (x.dtype.kind == "i" or x.node in attempts.rounded)
    return type(x) is int


def _rounded(attempts: Attempts, x: Tensor) -> Tensor:
    message = (
        f"{user_line()}: this Python integer is too large for a float, as which it is traced. "
        "Compute each term from the one before, or use math.lgamma."
    )
    # An integer has no negative zero.
    node = required(~isinf(x.node), (x + 0.0).node, OverflowError, message)
    attempts.rounded.add(node)
    return wrap(node, True)


def combined(place: object, operate: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """`operate(left, right)`, as a float if both are Python's integers and one is unknown."""
    attempts, operands = tracing(), (left, right)
    is_complex = ComplexTensor in map(type, operands)
    if attempts is None or is_complex or not any(map(is_unknown, operands)):
        return operate(left, right)
    if all(_is_integer(attempts, x) for x in operands):
        # A running product is a float when its loop is traced again, so note where it was made.
        attempts.rounded.add(place)
    is_python = all(x.weak if isinstance(x, Tensor) else type(x) is int for x in operands)
    if not (is_python and place in attempts.rounded):
        return operate(left, right)
    return _rounded(attempts, operate(left * 1.0, right * 1.0))


def factorial(function: Any, k: Any) -> Any:
    """`function(k)`, from a table of floats if that is `math.factorial` of an unknown integer."""
    attempts = tracing() if function is math.factorial and is_unknown(k) else None
    if attempts is None or k.node.spec != ((), np.int64):
        return function(k)
    message = "factorial() not defined for negative values"
    k = wrap(required(k.node >= 0, k.node, ValueError, message))
    return _rounded(attempts, wrap(as_node(_FACTORIALS))[np.minimum(k, len(_FACTORIALS) - 1)])


def _is(node: ast.AST, *operators: type) -> bool:
    return isinstance(getattr(node, "op", None), operators)


def _parts(node: Any) -> Iterator[ast.AST]:
    """The expression, and the factors and the bases of powers that it is made of."""
    yield node
    if _is(node, ast.Mult, ast.Pow):
        yield from _parts(node.left)
    if _is(node, ast.Mult):
        yield from _parts(node.right)


def _quotient_parts(function: ast.FunctionDef, shared: Names) -> set[ast.AST]:
    """What goes into nothing but divisions: expressions, and statements such as `product *= k`."""
    nodes: list[Any] = list(own_nodes(function.body))
    binary = [x for x in nodes if isinstance(x, ast.BinOp)]
    divided = [side for x in binary if _is(x, ast.Div) for side in (x.left, x.right)]
    divided += [x.value for x in nodes if isinstance(x, ast.AugAssign) and _is(x, ast.Div)]
    # A negative power is a division too.
    divided += [x for x in binary if _is(x, ast.Pow) and _is(x.right, ast.USub)]
    found = {part for x in divided for part in _parts(x)}
    products: dict[str, set[ast.AST]] = {}
    for x in nodes:
        match x:
            case ast.AugAssign(ast.Name(name), ast.Mult()) | ast.Assign([ast.Name(name)]):
                products.setdefault(name, set()).update([x, *_parts(x.value)])
    for x in nodes:
        match x:
            case ast.AugAssign(ast.Name(name)) | ast.Name(name, ast.Load()):
                if x not in found and x not in products.get(name, ()):
                    products.pop(name, None)
    return found.union(*(own for name, own in products.items() if name not in shared))


class Rounding(ast.NodeTransformer):
    """Rewrites those parts of a function to call `combined` and `factorial`.

    `shared` are the variables that other functions may read, and `call` makes a call's node.
    """

    def __init__(
        self, function: ast.FunctionDef, shared: Names, call: Callable[..., ast.expr]
    ) -> None:
        self._parts, self._call = _quotient_parts(function, shared), call

    def visit(self, node: Any) -> Any:
        if not isinstance(node, SCOPES):
            self.generic_visit(node)
        match node if node in self._parts else None:
            case ast.BinOp(left, ast.Mult() | ast.Pow() as kind, right):
                operate = operator.mul if isinstance(kind, ast.Mult) else operator.pow
                return self._call(node, combined, object(), operate, left, right)
            case ast.AugAssign(ast.Name(name) as target, _, value):
                old = ast.copy_location(ast.Name(name, ast.Load()), target)
                new = self._call(node, combined, object(), operator.imul, old, value)
                return ast.copy_location(ast.Assign([target], new), node)
            case ast.Call(function, [k], []) if last_name(function) == "factorial":
                if not isinstance(k, ast.Starred):
                    return self._call(node, factorial, function, k)
        return node

"""Rewriting a function, so that a driver decides how to run each loop and branch.

    if test:                    def first():
        y = f(x)                    nonlocal y
    else:                           y = f(x)
        return 0          ->    def second():
    return g(y)                     return drivers.returning(0)
                                def rest():
                                    return drivers.returning(g(y))
                                exit = drivers.branch(site, test, first, second)
                                return drivers.result(drivers.then(site, exit, rest))

A driver reaches the variables through the cells of those functions. Lines keep their numbers.
"""

from __future__ import annotations

import ast
import copy
import functools
import itertools
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from autodiff.tracing.bytecode import BLOCK
from autodiff.tracing.capture import drivers, iterables, liveness
from autodiff.tracing.capture.liveness import SCOPES, Exits, assigned, last_name, own_nodes
from autodiff.tracing.capture.messages import Formatting
from autodiff.tracing.capture.optionals import Unwrapping, optional_names
from autodiff.tracing.capture.quotients import Rounding
from autodiff.tracing.capture.sites import CodeSite, WayOut
from autodiff.tracing.capture.source import compiled, tree_of

_PLACEHOLDER = "\0capture "
_NEED_THEIR_FRAME = {"dir", "eval", "exec", "locals", "super", "vars"}
_ITERABLES = {"count", "enumerate", "ndindex", "prange", "product", "range", "reversed", "zip"}
_ENCLOSING = (ast.With, ast.Try, ast.Match)
_NEW_ARRAYS = {"arange", "array", "copy", "empty", "full", "ones", "zeros"}
_REWRITTEN = (ast.If, ast.For, ast.While, ast.IfExp, ast.BoolOp, ast.Subscript, ast.Compare)


def _can_split(function: ast.FunctionDef) -> bool:
    """Whether its statements mean the same when they are moved into inner functions."""
    kinds = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.TryStar)
    return not any(
        isinstance(node, kinds)
        or (_called(node) in _NEED_THEIR_FRAME and not node.args)  # type: ignore[attr-defined]
        or _called(node) in ("eval", "exec")
        for node in own_nodes(function.body)
    )


def _called(node: ast.AST) -> str:
    """The last name of the function that the node calls, if it is a call."""
    return last_name(node.func) if isinstance(node, ast.Call) else ""


def _escapes(node: ast.AST, in_loop: bool = False) -> bool:
    """Whether it holds a `return`, or a `break` or `continue` of a loop around it."""
    if isinstance(node, (*SCOPES, ast.expr)):
        return False
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
        return True
    body = node.body if isinstance(node, ast.For | ast.While) else []
    return any(_escapes(x, in_loop or x in body) for x in ast.iter_child_nodes(node))


def _obstacle(statements: Sequence[ast.AST]) -> str:
    for node in own_nodes(statements):
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            return "it assigns to an attribute"
    return ""


def _at(model: Any, node: Any) -> Any:
    """The node, placed at the start of the model."""
    node.lineno = node.end_lineno = model.lineno
    node.col_offset = node.end_col_offset = model.col_offset
    return node


def _name(name: str, context: type = ast.Load) -> ast.Name:
    return ast.Name(name, context())


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [*map(ast.arg, names)], None, [], [], None, [])


class _Objects:
    """Constants that a syntax tree cannot hold. Strings stand for them until it is compiled."""

    def __init__(self, filename: str) -> None:
        self.filename, self._objects = filename, dict[str, Any]()

    def constant(self, thing: Any) -> ast.expr:
        self._objects[key := f"{_PLACEHOLDER}{len(self._objects)}"] = thing
        return ast.Constant(key)

    def call(self, model: Any, function: Any, *arguments: Any) -> ast.Call:
        given = [x if isinstance(x, ast.expr) else self.constant(x) for x in arguments]
        # The compiler would warn of a call of a string.
        method = _at(model, ast.Attribute(self.constant(function), "__call__", ast.Load()))
        return _at(model, ast.Call(method, given, []))

    def filled(self, code: CodeType) -> CodeType:
        def fill(x: Any) -> Any:
            if isinstance(x, CodeType):
                return self.filled(x)
            return self._objects.get(x, x) if isinstance(x, str) else x

        name = BLOCK if code.co_name.startswith(BLOCK) else code.co_name
        return code.replace(co_consts=tuple(map(fill, code.co_consts)), co_name=name)


class _Expressions(ast.NodeTransformer):
    """Rewrites `and`, `or`, `not`, `a if test else b` and subscripts as calls."""

    def __init__(self, objects: _Objects) -> None:
        self.objects = objects

    def _site(self, node: ast.expr) -> CodeSite:
        return CodeSite(self.objects.filename, node.lineno)

    def _later(self, node: ast.expr) -> ast.expr:
        return _at(node, ast.Lambda(_parameters(), node))

    def visit(self, node: ast.AST) -> Any:
        # In a lambda, `:=` would assign to a variable of the lambda's.
        is_split = isinstance(node, ast.IfExp | ast.BoolOp | ast.Compare)
        if is_split and any(isinstance(x, ast.NamedExpr) for x in ast.walk(node)):
            return node
        return super().visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        sides = map(self._later, map(self.visit, (node.body, node.orelse)))
        return self.objects.call(
            node, drivers.either, self._site(node), self.visit(node.test), *sides
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        *others, found = map(self.visit, node.values)
        for first in others[::-1]:
            arguments = self._site(node), isinstance(node.op, ast.And), first, self._later(found)
            found = self.objects.call(node, drivers.joined, *arguments)
        return found

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        is_not = isinstance(node.op, ast.Not)
        return self.objects.call(node, drivers.negated, node.operand) if is_not else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        """`a < b < c` is `a < b and b < c`, if computing `b` twice can have no effect."""
        middles = [x for each in node.comparators[:-1] for x in ast.walk(each)]
        if not middles or any(isinstance(x, ast.Call) for x in middles):
            return self.generic_visit(node)
        pairs = itertools.pairwise([node.left, *node.comparators])
        tests: list[ast.expr] = [
            ast.copy_location(ast.Compare(copy.deepcopy(left), [op], [right]), node)
            for (left, right), op in zip(pairs, node.ops, strict=True)
        ]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), tests), node))

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, ast.Constant):
            node.value = self.objects.call(node.value, iterables.indexable, node.value)
        return node

    def iterable(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Subscript(value, ast.Slice(lower, upper, None)):
                parts = (x and self.visit(x) for x in (value, lower, upper))
                return self.objects.call(node, iterables.sliced, *parts)
        if not isinstance(node, ast.Call) or _called(node) not in _ITERABLES:
            return self.visit(node)
        call = self.objects.call(node, iterables.steps, node.func, *map(self.iterable, node.args))
        call.keywords = [*map(self.visit, node.keywords)]
        return call


class _Enclosure(NamedTuple):
    """What surrounds the statements that are being rewritten."""

    in_block: bool = False
    in_plain_loop: bool = False
    is_open: bool = True
    """Whether nothing follows their list, so that its rest can be handed to a driver."""


class _FunctionRewriter:
    """Rewrites a function's tree in place. Code `for_numba` keeps its integers."""

    def __init__(self, function: ast.FunctionDef, objects: _Objects, for_numba: bool) -> None:
        self.objects, self.expressions = objects, _Expressions(objects)
        self.count = itertools.count()
        names = " ".join(map(last_name, ast.walk(ast.Module(function.body, []))))
        self.may_define_numba = for_numba or "jit" in names or "vectorize" in names
        shared, call = liveness.shared_names(function), objects.call
        self.optional = optional_names(function) - shared
        self.probed = liveness.probed_names(function)
        rewrites = [Formatting(function, shared, call), Unwrapping(self.optional, call)]
        # Numba's integers wrap, and so must stay integers.
        for rewrite in rewrites if for_numba else [Rounding(function, shared, call), *rewrites]:
            function.body = [*map(rewrite.visit, function.body)]
        self.liveness = liveness.Liveness(function)
        parts = list(own_nodes(function.body))
        self.indexed = {
            x.value.id
            for x in parts
            if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store)
            if isinstance(x.value, ast.Name)
        }
        outer = [name for x in parts if isinstance(x, ast.Nonlocal) for name in x.names]
        # A block's variables must be the function's, even if it never assigns them itself.
        own = [_name(name, ast.Store) for name in sorted(assigned(function.body).difference(outer))]
        binding = ast.Assign([_name(BLOCK, ast.Store), *own], ast.Constant(None))
        first: list[ast.stmt] = [ast.Nonlocal(outer)] if outer else []
        first.append(ast.If(ast.Constant(False), [binding], []))
        function.body = [_at(function, x) for x in first] + self.statements(
            function.body, _Enclosure()
        )

    def block(
        self, model: Any, statements: list[ast.stmt], into: list[ast.stmt], *parameters: str
    ) -> ast.expr:
        """Define a function of the statements. Gives its name."""
        names, name = sorted(assigned(statements)), f"{BLOCK}{next(self.count)}"
        body = self.statements(statements, _Enclosure(in_block=True))
        body.insert(0, _at(model, ast.Nonlocal(names) if names else ast.Pass()))
        definition: Any = ast.parse("def block(): pass").body[0]
        definition.name, definition.args, definition.body = name, _parameters(*parameters), body
        into.append(_at(model, definition))
        return _at(model, _name(name))

    def site(self, model: ast.stmt, parts: Sequence[ast.AST], last: ast.stmt) -> CodeSite:
        """What a driver must know of the statement `model`, whose blocks are the `parts`."""
        exits = self.liveness.exits[last]
        live = self.liveness.after[last] | exits.broken | exits.continued
        broken = None if parts == [model] and not isinstance(model, ast.If) else exits.broken
        changed = assigned(parts) & (
            live if any(map(_escapes, parts)) else self.liveness.after[last]
        )
        entering = changed & self.liveness.entering.get(model, changed)
        facts = changed, entering, _obstacle(parts), self.liveness.always, broken, self.optional
        return CodeSite(self.objects.filename, model.lineno, *facts, self.probed)

    def statements(self, statements: list[ast.stmt], place: _Enclosure) -> list[ast.stmt]:
        found: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            rest = statements[position + 1 :]
            if not isinstance(statement, (ast.If, ast.For, ast.While, *_ENCLOSING)):
                found.append(self.simple(statement, place))
            elif isinstance(statement, _ENCLOSING) and not _escapes(statement):
                found.append(self.plain(statement, place))
            elif isinstance(statement, _ENCLOSING) and place.in_block and not rest:
                found.append(self.plain(statement, place, place.is_open))
            elif not _escapes(statement):
                found.append(_at(statement, ast.Expr(self.compound(statement, found))))
            elif not place.is_open:
                found.append(self.plain(statement, place))
            else:
                site = self.site(statement, rest, statements[-1])
                if rest and not place.in_block:
                    rest.append(_at(rest[-1], ast.Return(None)))
                    self.liveness.after[rest[-1]] = self.liveness.always
                    self.liveness.exits[rest[-1]] = Exits()
                exit = self.compound(statement, found)
                if rest:
                    following = self.block(statement, rest, found)
                    exit = self.objects.call(statement, drivers.then, site, exit, following)
                if not place.in_block:
                    exit = self.objects.call(statement, drivers.result, exit)
                return [*found, _at(statement, ast.Return(exit))]
        return found

    def compound(self, statement: Any, into: list[ast.stmt]) -> ast.expr:
        """The call of the statement's driver. Its blocks are defined `into` that list."""
        if isinstance(statement, _ENCLOSING):
            return _at(statement, ast.Call(self.block(statement, [statement], into), [], []))
        call, block = functools.partial(self.objects.call, statement), self.block
        site = self.site(statement, [statement], statement)
        if isinstance(statement, ast.If):
            sides = [block(statement, side, into) for side in (statement.body, statement.orelse)]
            return call(drivers.branch, site, self.expressions.visit(statement.test), *sides)
        ending = self.site(statement, statement.orelse, statement)
        if isinstance(statement, ast.For):
            item = _at(statement, ast.Assign([statement.target], _name(BLOCK)))
            body = block(statement, [item, *statement.body], into, BLOCK)
            exit = call(drivers.for_loop, site, self.expressions.iterable(statement.iter), body)
        else:
            test = block(statement, [_at(statement, ast.Return(statement.test))], into)
            exit = call(drivers.while_loop, site, test, block(statement, statement.body, into))
        otherwise = [block(statement, statement.orelse, into)] if statement.orelse else []
        return call(drivers.after_loop, ending, exit, *otherwise)

    def plain(self, statement: Any, place: _Enclosure, is_last: bool = False) -> Any:
        """A compound statement that stays Python's own, and `is_last` if it ends its block."""
        is_loop = isinstance(statement, ast.For | ast.While)
        for name, field in ast.iter_fields(statement):
            parts = field if isinstance(field, list) else [field]
            if parts and isinstance(parts[0], ast.stmt):
                in_loop = place.in_plain_loop or (is_loop and name == "body")
                is_followed = name == "body" and getattr(statement, "orelse", None)
                is_open = is_last and not is_followed and name != "finalbody"
                inner = place._replace(in_plain_loop=in_loop, is_open=is_open)
                setattr(statement, name, self.statements(parts, inner))
            for part in parts if name in ("handlers", "cases") else ():
                self.plain(part, place, is_last)
        if isinstance(statement, ast.ExceptHandler) and statement.type is None:
            passing = ast.Expr(self.objects.call(statement, drivers.pass_on_ours))
            statement.body.insert(0, _at(statement, passing))
        return statement

    def writable(self, target: ast.expr, value: ast.expr) -> ast.expr:
        """The value of an assignment, where any new array in it can take an unknown index."""
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            if len(target.elts) == len(value.elts):
                value.elts = [*map(self.writable, target.elts, value.elts)]
            return value
        is_new = _called(value).removesuffix("_like") in _NEW_ARRAYS
        is_indexed = getattr(target, "id", None) in self.indexed
        return self.objects.call(value, drivers.writable, value) if is_new and is_indexed else value

    def simple(self, statement: ast.stmt, place: _Enclosure) -> ast.stmt:
        call = functools.partial(self.objects.call, statement)
        if isinstance(statement, SCOPES):
            if isinstance(statement, ast.FunctionDef) and _can_split(statement):
                _FunctionRewriter(statement, self.objects, self.may_define_numba)
            return statement
        if isinstance(statement, ast.Nonlocal):
            return _at(statement, ast.Pass())
        if isinstance(statement, ast.AnnAssign):  # a name that is nonlocal takes no annotation
            if statement.value is None:
                return _at(statement, ast.Pass())
            statement = ast.copy_location(
                ast.Assign([statement.target], statement.value), statement
            )
        if isinstance(statement, ast.Break | ast.Continue) and not place.in_plain_loop:
            way = WayOut.BREAK if isinstance(statement, ast.Break) else WayOut.CONTINUE
            return _at(statement, ast.Return(call(drivers.leaving, way)))
        found = self.expressions.visit(statement)
        if isinstance(found, ast.Assign):
            found.value = self.writable(found.targets[0], found.value)
        if isinstance(found, ast.AugAssign) and isinstance(found.target, ast.Subscript):
            found.target.value = call(iterables.indexable, found.target.value)
        if isinstance(found, ast.Return) and place.in_block:
            found.value = call(drivers.returning, found.value or ast.Constant(None))
        return found


def captured(code: CodeType, for_numba: bool = False) -> CodeType:
    """The rewritten code, or the same code if it has no source, or cannot be split."""
    return _captured(code, code.co_filename, for_numba)


@functools.lru_cache(maxsize=1024)
def _captured(code: CodeType, filename: str, for_numba: bool) -> CodeType:
    """The file name is in the cache's key, since equal code may come from two files."""
    tree = tree_of(code)
    if tree is None or not _can_split(tree):
        return code
    if not any(isinstance(node, _REWRITTEN) for node in ast.walk(tree)):
        return code
    _FunctionRewriter(tree, objects := _Objects(filename), for_numba)
    found = objects.filled(compiled(tree, code))
    return found if found.co_freevars == code.co_freevars else code

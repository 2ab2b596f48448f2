"""Which variables a statement assigns, and which may be read later, before they are assigned."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Names = frozenset[str]

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These and all inside them, but not inside a function or a class."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from own_nodes(ast.iter_child_nodes(node))


def assigned(nodes: Sequence[ast.AST]) -> Names:
    """The names that these statements bind or delete."""
    parts = list(own_nodes(nodes))
    hidden = {
        x for each in parts if isinstance(each, ast.comprehension) for x in ast.walk(each.target)
    }
    names = set()
    for node in parts:
        if isinstance(node, ast.Name):
            names |= set() if isinstance(node.ctx, ast.Load) or node in hidden else {node.id}
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)
    return frozenset(names)


def _read(*nodes: ast.AST) -> Names:
    parts = [part for node in nodes for part in ast.walk(node)]
    updated = {part.target for part in parts if isinstance(part, ast.AugAssign)}
    return frozenset(
        x.id
        for x in parts
        if isinstance(x, ast.Name) and (x in updated or not isinstance(x.ctx, ast.Store))
    )


def last_name(node: ast.AST) -> str:
    """The name in `sin`, or the last one in `np.sin`. It is empty for any other expression."""
    return getattr(node, "id", None) or getattr(node, "attr", "")


def shared_names(function: ast.FunctionDef) -> Names:
    """The variables that an inner function, a `finally` or the outer function may read any time."""
    parts = list(own_nodes(function.body))
    later: list[ast.AST] = [x for x in parts if isinstance(x, (*SCOPES, ast.GeneratorExp))]
    later += [last for x in parts if isinstance(x, ast.Try) for last in x.finalbody]
    return _read(*later).union(*(x.names for x in parts if isinstance(x, ast.Nonlocal)))


def probed_names(function: ast.FunctionDef) -> Names:
    """The variables that are read in a `try` which may catch an `UnboundLocalError`."""
    catching = {kind.__name__ for kind in UnboundLocalError.__mro__}
    tries = [x for x in own_nodes(function.body) if isinstance(x, ast.Try)]
    tries = [x for x in tries if any(not y.type or _read(y.type) & catching for y in x.handlers)]
    return _read(*(statement for x in tries for statement in x.body))


class Exits(NamedTuple):
    """What is live where `break`, `continue` and an exception lead."""

    broken: Names = frozenset()
    continued: Names = frozenset()
    raised: Names = frozenset()


class Liveness:
    """For each statement of a function, the variables that may be read after it."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.after: dict[ast.AST, Names] = {}
        """For each statement, wherever it leads."""
        self.entering: dict[ast.AST, Names] = {}
        """For each loop, at the start of a step."""
        self.exits: dict[ast.AST, Exits] = {}
        self.always = shared_names(function)
        self._block(function.body, self.always, Exits())

    def _block(self, statements: Sequence[ast.stmt], live: Names, exits: Exits) -> Names:
        live |= exits.raised
        for statement in statements[::-1]:
            self.after[statement], self.exits[statement] = live, exits
            live = self._before(statement, live, exits) | self.always | exits.raised
        return live

    def _before(self, statement: ast.stmt, live: Names, exits: Exits) -> Names:
        if isinstance(statement, ast.Break | ast.Continue):
            return exits[isinstance(statement, ast.Continue)]
        if isinstance(statement, ast.Return | ast.Raise):
            return _read(statement)
        if isinstance(statement, ast.If):
            sides = (self._block(side, live, exits) for side in (statement.body, statement.orelse))
            return _read(statement.test).union(*sides)
        if isinstance(statement, ast.For | ast.While):
            return self._loop(statement, live, exits)
        if isinstance(statement, ast.Assign):
            return (live - assigned(statement.targets)) | _read(statement)
        if isinstance(statement, ast.Try):
            self._block(statement.finalbody, live, exits)
            raised = exits.raised.union(
                *(self._block(x.body, live, exits) for x in statement.handlers),
                *(_read(x.type) for x in statement.handlers if x.type),
            )
            live = self._block(statement.orelse, live, exits)
            return self._block(statement.body, live, exits._replace(raised=raised))
        if isinstance(statement, ast.With):  # which may suppress an exception
            inside = self._block(statement.body, live, exits._replace(raised=exits.raised | live))
            return inside | _read(*statement.items)
        cases = statement.cases if isinstance(statement, ast.Match) else []
        return live.union(_read(statement), *(self._block(x.body, live, exits) for x in cases))

    def _loop(self, loop: ast.For | ast.While, live: Names, exits: Exits) -> Names:
        head = self._block(loop.orelse, live, exits)
        head |= _read(loop.test) if isinstance(loop, ast.While) else frozenset()
        while True:
            entering = self._block(loop.body, head, Exits(live, head, exits.raised))
            if isinstance(loop, ast.For):
                entering = (entering - assigned([loop.target])) | _read(loop.target)
            if entering <= head:
                break
            head |= entering
        self.entering[loop], self.after[loop] = entering, head | live
        return head | (_read(loop.iter) if isinstance(loop, ast.For) else frozenset())

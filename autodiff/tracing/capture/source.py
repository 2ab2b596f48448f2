"""A function's syntax tree, if its file still holds the code that is running."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import functools
import linecache
from types import CodeType
from typing import Any

from autodiff.tracing.bytecode import inner_codes

_DEPENDS_ON_THE_MODULE = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "UNARY_")
"""Numba's meaning of these is looked up by their positions. Those of calls depend on imports."""


@functools.lru_cache(maxsize=16)
def _functions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """By name and first line."""
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return {}
    return {
        (node.name, min([node.lineno, *(x.lineno for x in node.decorator_list)])): node
        for node in nodes
        if isinstance(node, ast.FunctionDef)
    }


def compiled(tree: ast.FunctionDef, like: CodeType) -> CodeType:
    """The tree's code, with the file and the free variables of the code `like`."""
    maker: Any = ast.parse(f"def maker({', '.join(like.co_freevars)}): pass")
    maker.body[0].body = [tree]
    if tree.name not in like.co_freevars:
        maker.body[0].body.insert(0, ast.Global([tree.name]))
    flags = like.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(maker), like.co_filename, "exec", flags, True)
    code = inner_codes(inner_codes(code)[-1])[-1]
    return code.replace(co_qualname=like.co_qualname)


def _meaning(code: CodeType) -> list[Any]:
    """A key that is equal for the same function, whichever module it was compiled in."""
    found: list[Any] = [code.co_varnames, code.co_freevars]
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            found.append(_meaning(each.argval))
        elif each.opname not in _DEPENDS_ON_THE_MODULE:
            operand = None if each.opcode in dis.hasjrel else each.argval
            operand = code.co_consts[each.arg or 0] if each.opname == "KW_NAMES" else operand
            operand = sorted(map(repr, operand)) if isinstance(operand, frozenset) else operand
            place = each.positions if each.opname.startswith(_OPERATORS) else None
            found.append((each.opname.replace("METHOD", "ATTR"), repr(operand), place))
    return found


def tree_of(code: CodeType) -> ast.FunctionDef | None:
    """A fresh syntax tree of the code, or None if its file is missing or was edited."""
    text = "".join(linecache.getlines(code.co_filename))
    tree = _functions(text).get((code.co_name, code.co_firstlineno))
    try:
        is_same = tree is not None and _meaning(compiled(tree, code)) == _meaning(code)
    except SyntaxError:
        return None
    return copy.deepcopy(tree) if is_same else None

"""Finding, in the user's source, the conditions that decide when a `while` ends."""

from __future__ import annotations

import ast
import functools
import linecache
import types
from collections.abc import Iterator


def ends_while(frame: types.FrameType) -> bool:
    """Without the source, such a loop runs into `max_paths` instead."""
    return frame.f_lineno in _lines_of(frame.f_code, frame.f_code.co_filename)


@functools.lru_cache(maxsize=1024)
def _lines_of(code: types.CodeType, filename: str) -> set[int]:
    """Cached by code, as a file may be edited and imported again."""
    return _lines("".join(linecache.getlines(filename)))


@functools.lru_cache(maxsize=16)
def _lines(source: str) -> set[int]:
    try:
        loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.While)]
    except SyntaxError:
        return set()
    tests = [loop.test for loop in loops]
    tests += [
        test for loop in loops if isinstance(loop.test, ast.Constant) for test in _exits(loop)
    ]
    return {line for test in tests for line in range(test.lineno, (test.end_lineno or 0) + 1)}


def _exits(parent: ast.AST) -> Iterator[ast.expr]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.If):
            if any(isinstance(each, ast.Break | ast.Return) for each in node.body + node.orelse):
                yield node.test
            yield from _exits(node)

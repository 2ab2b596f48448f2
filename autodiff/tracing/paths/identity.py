"""`flag is True`, for a tensor that stands for a Python bool."""

from __future__ import annotations

import dis
import functools
from collections.abc import Sequence
from types import CodeType
from typing import Any

from autodiff.core.caller_bytecode import identity_tests
from autodiff.tensor import Tensor
from autodiff.tracing.bytecode import Hook, hooked, inner_codes


def _is(x: Any, truth: bool) -> bool:
    is_flag = isinstance(x, Tensor) and x.weak and x.dtype.kind == "b"
    return (bool(x) if is_flag else x) is truth


def _choose(code: CodeType, instructions: Sequence[dis.Instruction], at: int) -> Hook | None:
    test, operand = instructions[at], instructions[at - 1]
    if test.opname != "IS_OP" or operand.opname != "LOAD_CONST" or type(operand.argval) is not bool:
        return None
    return Hook((lambda x, truth: not _is(x, truth)) if test.arg else _is, 2)


def _has_tests(code: CodeType) -> bool:
    return bool(identity_tests(code)) or any(map(_has_tests, inner_codes(code)))


def with_identity_by_value(code: CodeType) -> CodeType:
    """The same code, in which such a test is a branch on the tensor's value."""
    return _hooked(code, code.co_filename) if _has_tests(code) else code


@functools.lru_cache(maxsize=1024)
def _hooked(code: CodeType, filename: str) -> CodeType:
    """The file name is in the cache's key, since equal code may come from two files."""
    return hooked(code, _choose)

"""Whether code that asks for a value's class would go on to treat a tensor as a plain value.

`math.exp(x) if isinstance(x, float) else np.exp(x)` works on a tensor only if it is no float.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from autodiff.core.caches import BoundedDict
from autodiff.core.caller_bytecode import calls_to_come, is_straight, orders_and_branches
from autodiff.core.errors import is_library
from autodiff.core.user_code import closed_over, is_users, package_of

_FOR_PLAIN_VALUES = {"cmath", "math", "numba", "scipy"}
_CONVERSIONS = {"array", "asarray", "complex", "float", "fromiter", "item", "tolist", "vectorize"}
_CONVERSIONS |= {"Tensor", "detach", "numpy", "to_tensor"}
_NEED_A_VALUE = {"bool", "int", "max", "min"}
_verdicts = BoundedDict(4096)


def goes_on_plainly(frame: FrameType, is_unknown: bool) -> bool:
    """Whether the rest of the frame's code, or a function that it names, needs plain values.

    For a value that `is_unknown`, so does an `if` on a comparison.
    """
    caller = frame.f_back
    if is_straight(frame.f_code) and caller is not None and not is_library(caller):
        return goes_on_plainly(caller, is_unknown)  # this is only a predicate
    key = frame.f_code, frame.f_lasti, is_unknown
    if key not in _verdicts:
        _verdicts[key] = _needs_plain_values(*key, frame.f_globals | frame.f_locals, set())
    return _verdicts.get(key, False)


def _needs_plain_values(
    code: CodeType, offset: int, is_unknown: bool, names: Mapping[str, Any], seen: set[CodeType]
) -> bool:
    if is_unknown and orders_and_branches(code, offset):
        return True
    for path in calls_to_come(code, offset):
        if path[-1] in _CONVERSIONS or (is_unknown and len(path) == 1 and path[0] in _NEED_A_VALUE):
            return True
        callee = _look_up(path, names)
        if type(callee) is not np.ufunc and _FOR_PLAIN_VALUES & {
            package_of(callee), package_of(type(callee))
        }:  # fmt: skip
            return True
        if inspect.isfunction(callee) and is_users(callee) and callee.__code__ not in seen:
            seen.add(callee.__code__)
            inner = callee.__globals__ | closed_over(callee)
            if _needs_plain_values(callee.__code__, 0, is_unknown, inner, seen):
                return True
    return False


def _look_up(path: tuple[str, ...], names: Mapping[str, Any]) -> Any:
    """What a dotted name stands for, or None. It runs no property of the user's."""
    thing = names.get(path[0])
    for name in path[1:]:
        get = getattr if type(thing) is ModuleType else inspect.getattr_static
        thing = get(thing, name, None)
    return thing.__func__ if type(thing) in (staticmethod, classmethod) else thing  # type: ignore[union-attr]

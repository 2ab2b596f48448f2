"""A block of memory that one array after another owns, as if `np.empty` had allocated it.

NumPy lets a *handler* allocate an array's memory, and the array keeps its handler to free or resize
that. Each block is a handler that gives itself out if it is vacant, and otherwise calls `malloc`.
"""

from __future__ import annotations

import contextvars
import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[import-not-found]

from kernels_numba import jit, native
from kernels_numba.lanes import BYTE, CACHE_LINE, INT64, call, define, least
from kernels_numba.native import from_python

# The words before a block's data. NumPy's `PyDataMem_Handler` is a name of 127 bytes, a version,
# the first argument of its functions, and those functions.
_HEADER, _NAME, _VERSION_BYTE, _CONTEXT = 24, b"autodiff", 127, 16
_FUNCTIONS = "allocate", "allocate_zeros", "resize", "release"
_SIZE, _TAKEN = -2, -1

_SET_HANDLER = 304
"""The place of `PyDataMem_SetHandler` in NumPy's table of C functions."""
_CAPSULE_NAME = native.keep_for_good(b"mem_handler")
_POINTER, _VOID = BYTE.as_pointer(), ir.VoidType()


def _define_handler(module: ir.Module) -> None:
    """Each function's first argument is the address of the block's data."""

    def start(name: str, result: ir.Type, *parameters: ir.Type) -> tuple[ir.IRBuilder, Any]:
        return define(module, name, ir.FunctionType(result, [_POINTER, *parameters]))

    def word(position: int) -> ir.Value:
        return builder.gep(builder.bitcast(data, INT64.as_pointer()), [INT64(position)])

    builder, (data, size) = start("allocate", _POINTER, INT64)
    with builder.if_then(builder.icmp_unsigned("<=", size, builder.load(word(_SIZE)))):
        was_taken = builder.atomic_rmw("xchg", word(_TAKEN), INT64(1), "seq_cst")
        with builder.if_then(builder.icmp_unsigned("==", was_taken, INT64(0))):
            builder.ret(data)
    builder.ret(call(builder, "malloc", _POINTER, size))

    builder, (data, number, size) = start("allocate_zeros", _POINTER, INT64, INT64)
    builder.ret(call(builder, "calloc", _POINTER, number, size))

    builder, (data, old, size) = start("release", _VOID, _POINTER, INT64)
    with builder.if_else(builder.icmp_unsigned("==", old, data)) as (own, other):
        with own:
            builder.atomic_rmw("xchg", word(_TAKEN), INT64(0), "seq_cst")
        with other:
            call(builder, "free", _VOID, old)
    builder.ret_void()

    builder, (data, old, size) = start("resize", _POINTER, _POINTER, INT64)
    with builder.if_then(builder.icmp_unsigned("!=", old, data)):
        builder.ret(call(builder, "realloc", _POINTER, old, size))
    new = call(builder, "malloc", _POINTER, size)
    with builder.if_then(builder.icmp_unsigned("!=", new, _POINTER(None))):
        call(builder, "memcpy", _POINTER, new, old, least(builder, size, builder.load(word(_SIZE))))
        call(builder, "release", _VOID, data, old, size)
    builder.ret(new)

    builder, (capsule,) = start("destroy", _VOID)
    call(builder, "Py_DecRef", _VOID, call(builder, "PyCapsule_GetContext", _POINTER, capsule))
    builder.ret_void()


_OBJECT, _ADDRESS = ctypes.py_object, ctypes.c_void_p
_table = from_python("PyCapsule_GetPointer", ctypes.POINTER(_ADDRESS), _OBJECT, _ADDRESS)
_set_handler = ctypes.PYFUNCTYPE(_OBJECT, _OBJECT)(_table(_ARRAY_API, None)[_SET_HANDLER])
_new_capsule = from_python("PyCapsule_New", _OBJECT, _ADDRESS, ctypes.c_char_p, _ADDRESS)
_set_context = from_python("PyCapsule_SetContext", ctypes.c_int, _OBJECT, _OBJECT)


class Reusable:
    """`size` bytes on a line of the cache. They last as long as this object or their array does."""

    def __init__(self, size: int) -> None:
        functions = jit.library("handler", _define_handler)
        self.size, self.memory = size, np.empty(size + 8 * _HEADER + CACHE_LINE, np.uint8)
        header = self.memory[-self.memory.ctypes.data % CACHE_LINE :][: 8 * _HEADER]
        header[:], header[: len(_NAME)], header[_VERSION_BYTE] = 0, list(_NAME), 1
        self._words = words = header.view(np.int64)
        words[_CONTEXT], words[_SIZE] = header.ctypes.data + header.size, size
        words[_CONTEXT + 1 :][: len(_FUNCTIONS)] = [functions[name] for name in _FUNCTIONS]
        self._handler = _new_capsule(header.ctypes.data, _CAPSULE_NAME, functions["destroy"])
        _set_context(self._handler, native.keep_for_good(self.memory))  # until `destroy`

    @property
    def is_vacant(self) -> bool:
        return not self._words[_TAKEN]

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """`np.empty`, in this block if it is vacant and large enough."""
        # The handler is a context variable, so a copy of the context leaves the user's as it is.
        return contextvars.copy_context().run(self._allocate, shape, dtype)

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        _set_handler(self._handler)
        return np.empty(shape, dtype)

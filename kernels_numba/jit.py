"""How a kernel is compiled and kept on disk. Numba is imported at the first compilation."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import threading
import types as python_types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir

from kernels_numba import cache, internals, native
from kernels_numba.lanes import INT64, memory_type

# A callee inherits whichever of these it does not state, so each is stated.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": False}

lock = threading.RLock()
"""Held while a kernel is built, and across a fork, so that no child inherits half a build."""

_held_for_fork: list[Any] = []


def _before_fork() -> None:
    """Numba's lock as well, since a lazy dispatcher compiles without ours."""
    lock.acquire()
    _held_for_fork.append(lock)
    if theirs := internals.compiler_lock():
        theirs.acquire()
        _held_for_fork.append(theirs)


def _after_fork() -> None:
    held, _held_for_fork[:] = _held_for_fork[::-1], []
    for each in held:
        each.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )


@dataclass(frozen=True)
class Array:
    """A C-contiguous array parameter. One that is only read also accepts read-only arrays."""

    dtype: Any
    written: bool = False
    ndim: int = 1


Parameter = Array | type[int]
Emit = Callable[[ir.IRBuilder, list[ir.Value]], ir.Value]
Fact = TypeVar("Fact")


def clean(array: Any) -> np.ndarray:
    """Flat, contiguous and aligned: the only form in which an array reaches a kernel."""
    flat = array.ravel()
    return flat if flat.flags.aligned else flat.copy()


def _numba_type(parameter: Parameter) -> Any:
    import numba

    if not isinstance(parameter, Array):
        return numba.int64
    element = numba.from_dtype(np.dtype(parameter.dtype))
    return numba.types.Array(element, parameter.ndim, "C", readonly=not parameter.written)


def _key(name: str) -> str | None:
    toolchain = None if cache.directory() is None else internals.toolchain()
    return toolchain and repr([name, toolchain])


def _read(key: str | None) -> Any:
    content = key and cache.read(key)
    try:
        return pickle.loads(content) if content else None
    except Exception:
        return None


def remembered(name: str, compute: Callable[[], Fact]) -> Fact:
    """`compute()`, kept on disk as kernels are. `name` must identify the result."""
    with lock:  # the first key starts Numba
        key = _key(name)
    fact = _read(key)
    if fact is None:
        fact = compute()
        if key:
            cache.write(key, pickle.dumps(fact))
    return fact


def is_disabled() -> bool:
    """Whether NUMBA_DISABLE_JIT is set, so that `compile_function` leaves a function in Python."""
    import numba

    return bool(numba.config.DISABLE_JIT)


def _dispatcher(function: Callable[..., Any]) -> Any:
    import numba

    return numba.njit(**_OPTIONS, **internals.without_c_entry())(function)


def _compile(name: str, function: Callable[..., Any], parameters: Sequence[Parameter]) -> Any:
    with lock:
        key = _key(f"{name}{list(parameters)}")
        if (code := _read(key)) and internals.load(dispatcher := _dispatcher(function), code):
            return internals.seal(dispatcher)
        dispatcher = _dispatcher(function)
        dispatcher.compile(tuple(map(_numba_type, parameters)))
        if key and (code := internals.dump(dispatcher)):
            cache.write(key, pickle.dumps(code))
    return internals.seal(dispatcher)


def compile_function(function: Callable[..., Any], parameters: Sequence[Parameter]) -> Any:
    """A module's `function` as an `@njit` dispatcher with exactly one signature."""
    if is_disabled():
        return function
    return _compile(f"{function.__module__}.{function.__qualname__}", function, parameters)


def compile_lazily(function: Callable[..., Any]) -> Any:
    """`function` as an ordinary `@njit` dispatcher, which compiles for the types it is given."""
    import numba

    return numba.njit(**_OPTIONS)(function)


def specialised(choose: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """A function of `given` for `@njit` code. Its body is `choose(the type of given)`, inlined."""
    from numba.extending import overload

    def function(given: Any) -> Any:
        raise TypeError("Only compiled code can call this. Unset NUMBA_DISABLE_JIT.")

    overload(function, jit_options={**_OPTIONS, "forceinline": True}, strict=False)(choose)
    return function


def compile_emitted(name: str, parameters: Sequence[Parameter], emit: Emit) -> Any:
    """An `@njit` function whose body `emit` writes as LLVM instructions.

    `emit` gets a pointer for each array and an int64 for each integer, and returns an int64.
    `name` must identify the body, since equal names can share one symbol and one file.
    """
    with lock:
        if is_disabled():
            return compile_native(name, native_module(parameters, emit))
        return _compile(name, _emitting_function(name, len(parameters), emit), parameters)


def native_module(parameters: Sequence[Parameter], emit: Emit) -> ir.Module:
    """For `compile_native`, from what `compile_emitted` takes."""
    return native.new_module(
        lambda builder, table: emit(builder, read_arguments(builder, table, parameters))
    )


def read_arguments(
    builder: ir.IRBuilder, table: ir.Value, parameters: Sequence[Parameter]
) -> list[ir.Value]:
    """From a table of words, a pointer for each array and an int64 for each integer."""
    words = [builder.load(builder.gep(table, [INT64(at)])) for at in range(len(parameters))]
    return [
        builder.inttoptr(word, memory_type(np.dtype(parameter.dtype)).as_pointer())
        if isinstance(parameter, Array)
        else word
        for word, parameter in zip(words, parameters, strict=True)
    ]


def compile_native(
    name: str, module: ir.Module, facts: Any = None, nested_loops: bool = True
) -> native.Kernel:
    """A kernel that checks no argument, and is freed when dropped. `name` must identify it.

    `facts` are kept on disk with the code, for `recall`. Without `nested_loops` it compiles sooner.
    """
    with lock:
        code = native.compile_module(module, nested_loops)
        if key := _key(name):
            cache.write(key, pickle.dumps((code, facts)))
        return native.load(code)


def recall(name: str) -> tuple[native.Kernel, Any] | None:
    """From the disk, what `compile_native` once returned for `name`, and its `facts`."""
    with lock, contextlib.suppress(LookupError):
        if stored := _read(_key(name)):
            return native.load(stored[0]), stored[1]
    return None


@functools.cache
def library(name: str, *definitions: Callable[[ir.Module], Any]) -> dict[str, int]:
    """The addresses of the functions that `definitions` add to a module. They are never freed."""

    def compile_all() -> native.Code:
        module = ir.Module()
        for definition in definitions:
            definition(module)
        return native.compile_module(module, nested_loops=False)

    with lock:
        return native.load_for_good(remembered(name, compile_all))


def _emitting_function(name: str, count: int, emit: Any) -> Callable[..., Any]:
    import numba

    names = "".join(f"a{position}, " for position in range(count))
    module = python_types.ModuleType(f"kernels_numba.generated_{name}")
    module.__dict__["body"] = internals.emitted(numba.int64, emit)
    sys.modules[module.__name__] = module
    exec(f"def {name}({names}):\n    return body(({names}))", module.__dict__)
    return getattr(module, name)

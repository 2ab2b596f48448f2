"""The one way in which a kernel is compiled. Numba is imported at the first compilation."""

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
from typing import Any, NamedTuple, TypeVar

import numpy as np
from llvmlite import ir

from kernels_numba import cache, internals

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
Fact = TypeVar("Fact")


class _Stored(NamedTuple):
    """A kernel on disk."""

    parameters: Sequence[Parameter]
    code: bytes
    facts: Any


def clean(array: Any) -> np.ndarray:
    """Flat, contiguous and aligned: the only form in which an array reaches a kernel."""
    flat = array.ravel()
    return flat if flat.flags.aligned else flat.copy()


@functools.cache
def _features() -> frozenset[str]:
    from llvmlite import binding

    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        generic = os.environ.get("NUMBA_CPU_NAME", "").lower() == "generic"
        features = "" if generic else binding.get_host_cpu_features().flatten()
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


def vector_bytes() -> int:
    """The size of a SIMD register on the processor that Numba compiles for."""
    return 64 if "avx512f" in _features() else 32 if "avx" in _features() else 16


def has_feature(name: str) -> bool:
    """Whether that processor has a feature, under LLVM's name for it, such as "fma"."""
    return name in _features()


def _numba_type(parameter: Parameter) -> Any:
    import numba

    if not isinstance(parameter, Array):
        return numba.int64
    element = numba.from_dtype(np.dtype(parameter.dtype))
    return numba.types.Array(element, parameter.ndim, "C", readonly=not parameter.written)


def _key(name: str) -> str | None:
    toolchain = None if cache.directory() is None else internals.toolchain()
    return toolchain and repr([name, toolchain, sorted(_features())])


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


def _dispatcher(function: Callable[..., Any]) -> Any:
    import numba

    if numba.config.DISABLE_JIT:
        raise RuntimeError("Kernels cannot run while NUMBA_DISABLE_JIT is set. Unset it.")
    return numba.njit(**_OPTIONS, **internals.without_c_entry())(function)


def _load(function: Callable[..., Any], stored: _Stored) -> Any:
    dispatcher = _dispatcher(function)
    return internals.seal(dispatcher) if internals.load(dispatcher, stored.code) else None


def _compile(
    name: str, function: Callable[..., Any], parameters: Sequence[Parameter], facts: Any
) -> Any:
    with lock:
        key = _key(name)
        stored = _read(key)
        matches = stored and (stored.parameters, stored.facts) == (list(parameters), facts)
        if matches and (dispatcher := _load(function, stored)):
            return dispatcher
        dispatcher = _dispatcher(function)
        dispatcher.compile(tuple(map(_numba_type, parameters)))
        internals.seal(dispatcher)
        if key and (code := internals.dump(dispatcher)):
            # The facts may name an exception class that is local to a function.
            with contextlib.suppress(AttributeError, pickle.PicklingError):
                cache.write(key, pickle.dumps(_Stored(list(parameters), code, facts)))
    return dispatcher


def compile_function(function: Callable[..., Any], parameters: Sequence[Parameter]) -> Any:
    """A module's `function` as an `@njit` dispatcher with exactly one signature."""
    name = f"{function.__module__}.{function.__qualname__}{list(parameters)}"
    return _compile(name, function, parameters, None)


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


def compile_emitted(
    name: str,
    parameters: Sequence[Parameter],
    emit: Callable[[ir.IRBuilder, list[ir.Value]], ir.Value],
    facts: Any = None,
) -> Any:
    """An `@njit` function whose body `emit` writes as LLVM instructions.

    `emit` gets a pointer for each array and an int64 for each integer, and returns an int64.
    `name` must identify the body, since equal names can share one symbol and one file.
    `facts` are kept on disk with the code, for `recall`.
    """
    with lock:
        return _compile(name, _emitting_function(name, len(parameters), emit), parameters, facts)


def recall(name: str) -> tuple[Any, Any] | None:
    """From the disk, what `compile_emitted` once returned for `name`, and its `facts`."""
    with lock:
        stored = _read(_key(name))
        dispatcher = stored and _load(
            _emitting_function(name, len(stored.parameters), None), stored
        )
    return (dispatcher, stored.facts) if dispatcher else None


def _emitting_function(name: str, count: int, emit: Any) -> Callable[..., Any]:
    import numba

    names = "".join(f"a{position}, " for position in range(count))
    module = python_types.ModuleType(f"kernels_numba.generated_{name}")
    module.__dict__["body"] = internals.emitted(numba.int64, emit)
    sys.modules[module.__name__] = module
    exec(f"def {name}({names}):\n    return body(({names}))", module.__dict__)
    return getattr(module, name)

"""Every use of Numba's private API. If that changes, kernels are slower or uncached, not wrong.

Only `emitted` cannot do without it altogether: it then fails while compiling, before anything runs.
"""

from __future__ import annotations

import contextlib
import functools
import io
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_NOT_ABOUT_CODE = ("CUDA", "CACHE", "THREAD", "COLOR")


@functools.cache
def processor() -> tuple[str, str, str]:
    """LLVM's triple, name and features for the processor that Numba compiles for."""
    from llvmlite import binding

    try:
        from numba.core.registry import cpu_target

        return cpu_target.target_context.codegen().magic_tuple()
    except Exception:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding.get_process_triple(), "generic", ""


def toolchain() -> str | None:
    """All that decides the machine code, apart from our own sources. None if it is unknown."""
    import llvmlite
    import numba

    try:
        numba.config.reload_config()
        settings = [
            (name, value)
            for name, value in sorted(vars(numba.config).items())
            if name.isupper() and not any(word in name for word in _NOT_ABOUT_CODE)
            if isinstance(value, int | float | str | tuple | None)
        ]
    except Exception:
        return None
    versions = [sys.version, numba.__version__, llvmlite.__version__, np.__version__]
    return repr([versions, sys.implementation.cache_tag, processor(), settings])


def without_c_entry() -> dict[str, bool]:
    """The option of `njit` that saves compiling an entry point for C, if Numba has it."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    return {"no_cfunc_wrapper": True} if hasattr(CPUTargetOptions, "no_cfunc_wrapper") else {}


def seal(dispatcher: Any) -> Any:
    """The dispatcher, which now refuses other types if Numba allows that, or else compiles them."""
    with contextlib.suppress(AttributeError, TypeError):
        dispatcher.disable_compile()
    return dispatcher


def preparing(dispatcher: Any, prepare: Callable[[Any], Any]) -> Any:
    """The dispatcher, which now passes each argument that Python gives it through `prepare`."""
    with contextlib.suppress(TypeError):  # a Numba that forbids this keeps its own checks
        dispatcher.__class__ = _preparing_class(dispatcher.__class__, prepare)
    return dispatcher


@functools.cache
def _preparing_class(base: Any, prepare: Callable[[Any], Any]) -> type:
    class Dispatcher(base):
        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            named = {name: prepare(x) for name, x in kwargs.items()}
            return super().__call__(*map(prepare, args), **named)

    return Dispatcher


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    try:
        return context.make_array(kind)(context, builder, array).data
    except (AttributeError, TypeError):
        from numba.core.cgutils import create_struct_proxy  # as Numba's guide to extensions does

        return create_struct_proxy(kind)(context, builder, value=array).data


def emitted(result: Any, emit: Callable[[Any, list[Any]], Any]) -> Any:
    """An intrinsic of one tuple, whose body `emit(builder, values)` writes as LLVM instructions.

    `values` has a pointer for each array, and each number itself. `result` is a Numba type; if it
    is a tuple, `emit` returns a list.
    """
    import numba
    from numba.extending import intrinsic

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        values = []
        for position, kind in enumerate(signature.args[0]):
            value = builder.extract_value(packed[0], position)
            is_array = isinstance(kind, numba.types.Array)
            values.append(_data(context, builder, kind, value) if is_array else value)
        found = emit(builder, values)
        return context.make_tuple(builder, result, found) if isinstance(found, list) else found

    def body(typing_context: Any, arguments: Any) -> Any:
        return result(arguments), generate

    return intrinsic(body)


def _borrow(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    import numba

    if isinstance(kind, numba.types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()
    if isinstance(kind, numba.types.BaseTuple):
        for at, part in enumerate(kind):
            entry = _borrow(context, builder, part, builder.extract_value(value, at))
            value = builder.insert_value(value, entry, at)
    elif context.enable_nrt:
        context.nrt.incref(builder, kind, value)  # the result owns what it does not borrow
    return value


@functools.cache
def borrowing() -> Any:
    """A function for `@njit` code, of a tuple of its own arguments, which its caller keeps alive.

    It gives the same tuple, if possible with arrays that count no references. Numba cannot prune
    the counts of a function that may raise, and each is an atomic instruction.
    """
    import numba
    from numba.extending import intrinsic, register_jitable

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        return _borrow(context, builder, signature.args[0], packed[0])

    @intrinsic
    def borrowed(typing_context: Any, arguments: Any) -> Any:
        return arguments(arguments), generate

    def probe(array: np.ndarray, index: int) -> Any:
        pair = borrowed((array, index))
        return pair[0][pair[1]]

    with contextlib.suppress(Exception):
        if numba.njit(**without_c_entry())(probe)(np.array([3, 5]), 1) == 5:
            return borrowed
    return register_jitable(lambda arguments: arguments)


def _dump(dispatcher: Any) -> bytes | None:
    from numba.core import serialize

    (result,) = dispatcher.overloads.values()
    if result.library.has_dynamic_globals:  # addresses that only this process has
        return None
    module = result.library._final_module
    symbols = [
        each.name
        for each in (*module.functions, *module.global_variables)
        if each.is_declaration and not each.name.startswith("llvm.")
    ]
    return serialize.dumps((symbols, result._reduce()))


def _load(dispatcher: Any, code: bytes) -> None:
    from llvmlite import binding
    from numba.core.compiler import CompileResult
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.runtime import rtsys

    context = dispatcher.targetctx
    with global_compiler_lock:
        symbols, parts = pickle.loads(code)
        # Numba's own cache would first load all that its compiler knows, SciPy's BLAS included.
        # Machine code needs only its symbols, but LLVM aborts the process if one is missing.
        rtsys.initialize(context)
        if not all(map(binding.address_of_symbol, symbols)):
            raise LookupError("The machine code needs a symbol that this process lacks.")
        result = CompileResult._rebuild(context, *parts)
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        dispatcher.add_overload(result)


def _probe(array: np.ndarray, index: int) -> Any:
    return array[index]


@functools.cache
def _passes_self_test() -> bool:
    """Only a writer runs this: what a reader finds was written under the same `toolchain`."""
    import numba

    try:
        original, copy = (numba.njit(**without_c_entry())(_probe) for _ in range(2))
        original.compile((numba.int64[::1], numba.int64))
        _load(copy, _dump(original) or b"")
        seal(copy)
        array = np.array([3, 5], np.int64)
        return bool(copy(array, 0) == 3 and copy(array, 1) == 5)
    except Exception:
        return False


def dump(dispatcher: Any) -> bytes | None:
    """The machine code of a dispatcher with one signature, if another process could use it."""
    try:
        return _dump(dispatcher) if _passes_self_test() else None
    except Exception:
        return None


def load(dispatcher: Any, code: bytes) -> bool:
    """Give a new dispatcher the code that `dump` gave. If this fails, discard the dispatcher."""
    try:
        _load(dispatcher, code)
        return len(dispatcher.signatures) == 1
    except Exception:
        return False


def free_passes(passes: Any) -> None:
    """llvmlite hides a pass manager's destructor behind an empty one, and so leaks 70 kB."""
    with contextlib.suppress(ImportError, AttributeError):
        from llvmlite.binding.newpassmanagers import NewPassManager

        detach = passes.detach
        NewPassManager._dispose(passes)
        detach()


def compiler_lock() -> Any:
    """What Numba holds while it compiles, for us or for the user. None if there is none to take."""
    lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    return lock if hasattr(lock, "acquire") and hasattr(lock, "release") else None


def pickle_by_value(thing: Any, reduce: Callable[[Any], Any]) -> bytes:
    """By the cloudpickle inside Numba, which also takes closures, or else by plain pickle.

    `reduce` is asked first about each object, and may answer None.
    """
    try:
        from numba.cloudpickle import Pickler
    except ImportError:
        from pickle import Pickler

    class Reducing(Pickler):
        def reducer_override(self, part: Any) -> Any:
            usual = getattr(super(), "reducer_override", lambda _: NotImplemented)
            return reduce(part) or usual(part)

    Reducing(file := io.BytesIO()).dump(thing)
    return file.getvalue()

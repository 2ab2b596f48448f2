"""Kernels that LLVM compiles without a Numba function around them.

Numba never frees machine code, and its wrapper costs more to compile than most programs do. Here
each kernel has an engine of its own, which goes with the last reference to the kernel, and one
launcher calls them all.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from kernels_numba import internals, target
from kernels_numba.lanes import BYTE, CACHE_LINE, INT32, INT64, call, count, define

_OBJECT, _WORDS = BYTE.as_pointer(), INT64.as_pointer()
_ENTRY = ir.FunctionType(INT64, [_WORDS])
_TAKES_A_TUPLE = 1  # CPython's METH_VARARGS

Kernel = Callable[..., int]
"""Takes integers and arrays, unchecked, and runs without the GIL."""


class Code(NamedTuple):
    """An object file that can be stored, and loaded by any process."""

    content: bytes
    symbols: list[str]
    """What it needs from outside."""
    functions: list[str]
    """What it offers. A kernel's is `entry`."""


def new_module(emit: Callable[[ir.IRBuilder, ir.Value], ir.Value]) -> ir.Module:
    """`emit` gets a table with a word for each integer or array's address, and returns an int64."""
    builder, (table,) = define(ir.Module(), "entry", _ENTRY)
    builder.ret(emit(builder, table))
    return builder.module


def _parse(text: str) -> Any:
    from llvmlite import binding

    # A context keeps every constant that it has seen, so each module has its own.
    parsed = binding.parse_assembly(text, context := binding.create_context())
    # In one cycle of garbage, the context could be freed first, and the module then freed twice.
    weakref.finalize(parsed, id, context).atexit = False
    return parsed


def _few_passes() -> Any:
    """Our code has its common terms merged and its constants folded, so little is left to do."""
    from llvmlite import binding

    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_post_order_function_attributes_pass()  # so that an unused call can be dropped
    passes.add_instruction_combine_pass()
    passes.add_aggressive_dce_pass()
    passes.add_simplify_cfg_pass()
    return passes


def optimise(module: ir.Module, machine: Any, nested_loops: bool = True) -> Any:
    """LLVM's whole pipeline takes five times as long as a few passes. Only nested loops gain."""
    from llvmlite import binding

    for function in module.functions:
        # Otherwise LLVM spills registers to unaligned slots, each across two lines of the cache.
        function.attributes.alignstack = 0 if function.is_declaration else CACHE_LINE
    parsed = _parse(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = binding.create_pass_builder(machine, options)
    passes = builder.getModulePassManager() if nested_loops else _few_passes()
    passes.run(parsed, builder)
    internals.free_passes(passes)
    return parsed


@functools.cache
def _machine(processor: tuple[str, str, str]) -> Any:
    """A new machine builds its tables on first use, which is a third of a small compilation."""
    return target.machine()


def compile_module(module: ir.Module, nested_loops: bool = True) -> Code:
    machine = _machine(internals.processor())
    parsed = optimise(module, machine, nested_loops)
    declared = [each.name for each in parsed.functions if each.is_declaration]
    needed = [name for name in declared if not name.startswith("llvm.")]
    offered = [each.name for each in module.functions if each.blocks and not each.linkage]
    return Code(machine.emit_object(parsed), needed, offered)


def _link(code: Code) -> tuple[dict[str, int], Any]:
    """The functions' addresses, and the engine that must live as long as they are used."""
    from llvmlite import binding

    engine = binding.create_mcjit_compiler(_parse(""), target.machine())
    if missing := [name for name in code.symbols if not binding.address_of_symbol(name)]:
        raise LookupError(f"This process lacks {missing}, and LLVM would abort it.")
    engine.add_object_file(binding.ObjectFileRef.from_data(code.content))
    engine.finalize_object()
    return {name: engine.get_function_address(name) for name in code.functions}, engine


def from_python(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython's C interface, with these ctypes."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def keep_for_good(thing: Any) -> Any:
    """For what C code may still use while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def load_for_good(code: Code) -> dict[str, int]:
    """The address of each function."""
    return keep_for_good(_link(code))[0]


def _launcher_module() -> ir.Module:
    """A function for CPython, of `(the entry's address, np.ndarray, ...)` and of the arguments."""
    kind = ir.FunctionType(_OBJECT, [_OBJECT] * 2)
    builder, (own, arguments) = define(ir.Module(), "entry", kind)

    def item(container: ir.Value, position: ir.Value) -> ir.Value:
        return call(builder, "PyTuple_GetItem", _OBJECT, container, position)

    def pass_on_error() -> None:
        error = call(builder, "PyErr_Occurred", _OBJECT)
        with builder.if_then(builder.icmp_unsigned("!=", error, _OBJECT(None))):
            builder.ret(_OBJECT(None))

    length, array_type = call(builder, "PyTuple_Size", INT64, arguments), item(own, INT64(1))
    table = builder.alloca(INT64, builder.add(length, INT64(1)))
    with count(builder, length) as position:
        argument, word = item(arguments, position), builder.gep(table, [position])
        is_array = call(builder, "PyObject_IsInstance", INT32, argument, array_type)
        with builder.if_else(builder.icmp_signed(">", is_array, INT32(0))) as (array, integer):
            with array:  # NumPy's binary interface puts the address straight after the header
                data = builder.gep(argument, [INT64(object.__basicsize__)])
                builder.store(builder.load(builder.bitcast(data, _WORDS)), word)
            with integer:
                builder.store(call(builder, "PyLong_AsLongLong", INT64, argument), word)
    pass_on_error()
    address = call(builder, "PyLong_AsLongLong", INT64, item(own, INT64(0)))
    thread = call(builder, "PyEval_SaveThread", _OBJECT)
    status = builder.call(builder.inttoptr(address, _ENTRY.as_pointer()), [table])
    call(builder, "PyEval_RestoreThread", ir.VoidType(), thread)
    pass_on_error()
    builder.ret(call(builder, "PyLong_FromLongLong", _OBJECT, status))
    return builder.module


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _launcher() -> _MethodDefinition:
    address = load_for_good(compile_module(_launcher_module()))["entry"]
    return keep_for_good(_MethodDefinition(b"kernel", address, _TAKES_A_TUPLE, None))


def load(code: Code) -> Kernel:
    addresses, engine = _link(code)
    bind = from_python(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, *[ctypes.py_object] * 2
    )
    return bind(ctypes.byref(_launcher()), (addresses["entry"], np.ndarray, engine), __name__)

"""A kernel's entry, and the functions that its threads run. They can call back into Python."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.ir.statements import Buffer, Call, For, Procedure, walk
from autodiff.compiler.llvm.emitter import FIRST_FAILURE, Emitter, Surroundings
from autodiff.compiler.schedule.buffers import ALIGNMENT, Layout
from kernels_numba import board, native, parallel
from kernels_numba.lanes import BYTE, INT32, INT64, Lanes, call, in_python, least, memory_type

HOST, BOARD, THREADS, ARENA, ROWS, FIRST_ARRAY = range(6)
"""The words of a kernel's table. The host is the address of a Python function."""

RAISED = FIRST_FAILURE + 1
"""The status when Python has raised an exception."""

LARGEST_ON_STACK = 1 << 17
_OBJECT = BYTE.as_pointer()


def arena_bytes(layout: Layout) -> tuple[int, int]:
    """The bytes of temporaries too large for the stack: the shared ones, and each thread's."""
    shared, local = (size * (size > LARGEST_ON_STACK) for size in layout.sizes)
    return shared, local


def calls_of(program: Procedure) -> list[Call]:
    """The program's calls to Python. The kernel names one by its place in this list."""
    return [statement for statement in walk(program.body) if isinstance(statement, Call)]


def on_stack(builder: ir.IRBuilder, size: int) -> ir.Value:
    memory = builder.alloca(ir.ArrayType(BYTE, max(size, 1)))
    memory.align = ALIGNMENT
    return builder.ptrtoint(memory, INT64)


def pointer_to(builder: ir.IRBuilder, buffer: Buffer, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, memory_type(buffer.dtype).as_pointer())


def temporary(builder: ir.IRBuilder, layout: Layout, buffer: Buffer, memory: ir.Value) -> ir.Value:
    start = builder.gep(builder.inttoptr(memory, _OBJECT), [INT64(layout.starts[buffer])])
    return builder.bitcast(start, memory_type(buffer.dtype).as_pointer())


class _Entry(Surroundings):
    """The function that Python calls, with a table of words."""

    def __init__(self, program: Procedure, layout: Layout, builder: ir.IRBuilder, table: ir.Value):
        self.program, self.layout, self._table = program, layout, table
        self._calls = calls_of(program)
        shared = layout.sizes[0]
        self._memory = (
            on_stack(builder, shared) if shared <= LARGEST_ON_STACK else self.word(ARENA, builder)
        )

    def word(self, position: int, builder: ir.IRBuilder) -> ir.Value:
        return builder.load(builder.gep(self._table, [INT64(position)]))

    def outside(self, key: Any, prologue: ir.IRBuilder) -> Any:
        if key in self.layout.starts:
            return temporary(prologue, self.layout, key, self._memory)
        if isinstance(key, Buffer):
            position = FIRST_ARRAY + self.program.arguments.index(key)
            return pointer_to(prologue, key, self.word(position, prologue))
        return self.word({self.program.rows: ROWS, "arena": ARENA}[key], prologue)

    def poll(self, emitter: Emitter) -> None:
        emitter.stop_if(board.is_interrupted(emitter.builder), INT64(RAISED))

    def call(self, emitter: Emitter, statement: Call) -> None:
        builder, arrays = emitter.builder, statement.operands + statement.results
        places = [emitter.memory.address(array.buffer, array.offset) for array in arrays]
        words = [INT64(self._calls.index(statement))] + [builder.ptrtoint(x, INT64) for x in places]
        table = emitter.function.prologue.alloca(INT64, len(words))
        for position, word in enumerate(words):
            builder.store(word, builder.gep(table, [INT64(position)]))

        def run() -> ir.Value:
            host = builder.inttoptr(self.word(HOST, builder), _OBJECT)
            number = call(builder, "PyLong_FromLongLong", _OBJECT, builder.ptrtoint(table, INT64))
            result = call(builder, "PyObject_CallOneArg", _OBJECT, host, number)
            for each in (number, result):
                call(builder, "Py_DecRef", ir.VoidType(), each)
            return builder.icmp_unsigned("==", result, _OBJECT(None))

        emitter.stop_if(in_python(builder, run), INT64(RAISED))

    def share(self, emitter: Emitter, loop: For) -> None:
        builder, function, (chunk,) = emitter.builder, emitter.function, loop.cases
        part = _Share(self.layout, self.program, parallel.Job(builder.module))
        inner = Emitter(self.program, self.layout, part.job.builder, part)
        after_turn = inner.after_turn(loop)
        with part.job.blocks() as block:
            inner.block(chunk, block)
            after_turn()
        part.job.builder.ret_void()
        chunks = function.index(loop.stop)
        status = parallel.share(
            builder,
            function.prologue,
            part.job,
            [_as_word(builder, function.get(key)) for key in part.wanted],
            self.word(BOARD, builder),
            (INT64(0), chunks),
            least(builder, chunks, self.word(THREADS, builder)),
            RAISED,
        )
        emitter.stop_if(builder.icmp_signed("!=", status, INT64(0)), status)


def _as_word(builder: ir.IRBuilder, value: Any) -> ir.Value:
    if isinstance(value, Lanes):
        value = Lanes(builder, value.value, value.dtype)
        whole = (value.bits() if value.dtype.kind == "f" else value).astype(np.int64)
        return builder.extract_element(whole.value, INT32(0))
    return value if value.type == INT64 else builder.ptrtoint(value, INT64)


class _Share(Surroundings):
    """What a thread does of a loop. Whatever it needs from the entry comes to it as a word."""

    def __init__(self, layout: Layout, program: Procedure, job: parallel.Job) -> None:
        self.layout, self.values, self.job = layout, program.values, job
        self.wanted: list[Any] = []
        builder, (shared, local) = job.builder, arena_bytes(layout)
        if local:
            own = builder.add(builder.mul(job.seat, INT64(local)), INT64(shared))
            self._memory = builder.add(self.outside("arena", builder), own)
        else:
            self._memory = on_stack(builder, layout.sizes[1])

    def outside(self, key: Any, prologue: ir.IRBuilder) -> Any:
        if key in self.layout.local:
            return temporary(prologue, self.layout, key, self._memory)
        word = prologue.load(prologue.gep(self.job.words, [INT64(len(self.wanted))]))
        self.wanted.append(key)
        if not isinstance(key, int):
            return pointer_to(prologue, key, word) if isinstance(key, Buffer) else word
        whole, dtype = Lanes.splat(prologue, word, np.int64, 1), self.values.table[key].dtype
        return (
            whole.astype(f"i{dtype.itemsize}").view(dtype)
            if dtype.kind == "f"
            else whole.astype(dtype)
        )

    def stop(self, emitter: Emitter, status: ir.Value) -> None:
        board.report(emitter.builder, self.job.status, status)
        emitter.builder.ret_void()

    def poll(self, emitter: Emitter) -> None:
        """Signals reach only the calling thread, which tells the others."""
        builder, job = emitter.builder, self.job
        status = board.read(builder, job.status)
        emitter.stop_if(builder.icmp_signed("!=", status, INT64(0)), status)
        with builder.if_then(builder.icmp_signed("==", job.seat, INT64(0))):
            emitter.stop_if(board.is_interrupted(builder), INT64(RAISED))


def emit_module(program: Procedure, layout: Layout) -> ir.Module:
    """The kernel: one function of a table of words, which gives 0 or a failure's status."""

    def emit(builder: ir.IRBuilder, table: ir.Value) -> ir.Value:
        around = _Entry(program, layout, builder, table)
        Emitter(program, layout, builder, around).block(program.body)
        return INT64(0)

    return native.new_module(emit)

"""Other ways to run what the compiler makes: between guard pages, or by the IR's interpreter.

NUMBA_BOUNDSCHECK does not see a kernel's loads and stores. Here its arrays and temporaries lie
against pages that cannot be touched, so a stray access ends the process.
"""

import ctypes
import mmap
from contextlib import contextmanager

import numpy as np
import pytest

from autodiff.compiler import drafts, pipeline
from autodiff.compiler.ir.interpreter import interpret
from autodiff.compiler.llvm import entry
from autodiff.compiler.llvm.emitter import FIRST_FAILURE
from autodiff.compiler.runtime.host import run_node
from autodiff.compiler.runtime.kernel import Facts, Kernel
from autodiff.compiler.schedule import stages, threads

PAGE = mmap.PAGESIZE


def fenced(array, at_end):
    room = -(-array.nbytes // PAGE) * PAGE
    start = PAGE + (room - array.nbytes) * at_end
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    for guard in (0, PAGE + room):
        address = ctypes.c_void_p(pages.ctypes.data + guard)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _fenced_kernel(run, facts):
    def launch(host, board, count, arena, rows, *arrays):
        # Memory that is read before it is written then holds NaN.
        size = facts.shared_bytes + count * facts.local_bytes
        for at_end in (True, False):
            copies = [fenced(array, at_end) for array in arrays]
            status = run(
                host, board, count, fenced(np.full(size, 255, "u1"), at_end), rows, *copies
            )
        for array, copy in zip(arrays, copies, strict=True):
            if array.tobytes() != copy.tobytes():
                array[...] = copy
        return status

    return Kernel(launch, facts)


@contextmanager
def _compiling_afresh():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "kernels", {})
        patch.setenv("AUTODIFF_CACHE", "off")
        yield patch


@contextmanager
def guarded():
    with _compiling_afresh() as patch:
        patch.setattr(pipeline, "Kernel", _fenced_kernel)
        patch.setattr(entry, "LARGEST_ON_STACK", 0)
        yield


def _interpreted_kernel(name, draft, batch):
    program = stages.finished(draft.program, threads=True)

    def launch(host, board, count, arena, rows, *arrays):
        operations = ctypes.cast(host, ctypes.py_object).value.args[1]
        failed = interpret(program, arrays, rows, lambda at, *x: run_node(operations[at], *x))
        return 0 if failed is None else FIRST_FAILURE - failed

    return Kernel(launch, Facts(draft.size, 0, False, 0, 0, [], 1, 0, []))


@contextmanager
def interpreted():
    with _compiling_afresh() as patch:
        patch.setattr(pipeline, "_build", _interpreted_kernel)
        yield


@contextmanager
def scheduled(unrolling, chunked=True):
    """With one way of unrolling, and with threads for even the shortest loops."""
    with _compiling_afresh() as patch:
        patch.setattr(drafts, "UNROLLINGS", [unrolling])
        if chunked:
            patch.setattr(stages, "_SHORTEST_WITH_THREADS", 0)
            patch.setattr(threads, "_SHORTEST_NANOSECONDS", 0)
            patch.setattr(threads, "_CHUNK_NANOSECONDS", 10)
            patch.setattr(threads, "_PRIVATE_NANOSECONDS", 0.01)
            patch.setattr("kernels_numba.pool._NANOSECONDS_PER_THREAD", 1e-9)
        yield

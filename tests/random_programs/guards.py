"""Bounds checks for fused kernels, whose loads and stores NUMBA_BOUNDSCHECK does not see.

A kernel's arrays and scratch memory lie against pages that cannot be touched, so a stray access
ends the process. Within the scratch memory, each loop nest is checked against its buffers.
"""

import ctypes
import itertools
import mmap
from contextlib import contextmanager

import numpy as np
import pytest

from autodiff.compiler import fused, tiles
from autodiff.compiler.emitter import Emitter
from autodiff.compiler.scratch import advance
from kernels_numba.lanes import BYTE, INT32, INT64, call

PAGE = mmap.PAGESIZE
_sides = itertools.cycle([True, False])


def _layout(size, at_end):
    """The bytes between two guard pages, and where among all the pages the contents start."""
    room = -(-size // PAGE) * PAGE
    return room, PAGE + (room - size) * at_end


def fenced(array, at_end):
    room, start = _layout(array.nbytes, at_end)
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    for guard in (0, PAGE + room):
        address = ctypes.c_void_p(pages.ctypes.data + guard)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
    copy = pages[start : start + array.nbytes].view(array.dtype)
    copy[:] = array
    return copy


class FencedKernel(fused.Kernel):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._entry, self.entry = self.entry, self._run

    def _run(self, *arguments):
        numbers = [x for x in arguments if not isinstance(x, np.ndarray)]
        arrays = arguments[len(numbers) :]
        for at_end in (True, False):
            copies = [fenced(array, at_end) for array in arrays]
            status = self._entry(*numbers, *copies)
        for array, copy in zip(arrays, copies, strict=True):
            if array.tobytes() != copy.tobytes():
                array[:] = copy
        return status


@contextmanager
def _fenced_scratch(job, size):
    builder, pointer = job.builder, BYTE.as_pointer()
    room, start = _layout(size, next(_sides))
    length, flags = INT64(room + 2 * PAGE), INT32(mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    pages = call(builder, "mmap", pointer, INT64(0), length, INT32(0), flags, INT32(-1), INT64(0))
    inside, access = advance(builder, pages, PAGE), INT32(mmap.PROT_READ | mmap.PROT_WRITE)
    call(builder, "mprotect", INT32, inside, INT64(room), access)
    # Memory that is read before it is written then holds NaN.
    call(builder, "memset", pointer, inside, INT32(255), INT64(room))
    yield advance(builder, pages, start)
    call(builder, "munmap", INT32, pages, length)


def _checked_nest(emitter, value, *needed, emit=Emitter.nest):
    program, nest = emitter.program, value.detail
    for buffer, start, strides in nest.sources.values():
        size = program.memory.sizes.get(buffer)
        if size is None:
            size = program.ports[program.values.table[buffer].detail].inner
        reach = [stride * (n - 1) for stride, n in zip(strides, nest.shape, strict=True)]
        assert start + sum(min(step, 0) for step in reach) >= 0
        assert start + sum(max(step, 0) for step in reach) < size
    return emit(emitter, value, *needed)


@contextmanager
def guarded():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fused, "kernels", {})
        patch.setattr(fused, "Kernel", FencedKernel)
        patch.setattr(tiles, "_scratch", _fenced_scratch)
        patch.setattr(Emitter, "nest", _checked_nest)
        yield

"""The floor under any time: write every byte of a result whose memory is ready, on our threads."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.core import cgutils

from kernels_numba import jit, parallel, pool
from kernels_numba.lanes import INT64

_BLOCK_BYTES = 1 << 16
_BLOCK_NANOSECONDS = 3000


@cache
def _kernel() -> Any:
    def emit(job: parallel.Job) -> None:
        builder, (size, result) = job.builder, job.arguments
        with job.spans(size, INT64(_BLOCK_BYTES)) as (start, stop):
            cgutils.memset(builder, builder.gep(result, [start]), builder.sub(stop, start), 1)

    parameters: list[jit.Parameter] = [int, jit.Array(np.dtype(np.uint8), written=True)]
    return parallel.compile_parallel(f"perf_write_{_BLOCK_BYTES}", parameters, emit)


def writer(size: int) -> Callable[[], np.ndarray]:
    kernel, blocks, result = _kernel(), -(-size // _BLOCK_BYTES), np.ones(size, np.uint8)

    def write() -> np.ndarray:
        pool.run(kernel, (size, result), blocks, _BLOCK_NANOSECONDS)
        return result

    return write

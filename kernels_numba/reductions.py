"""Sums that start from -0.0, so that a sum of absent entries is absent."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir

from kernels_numba import jit, parallel, pool
from kernels_numba.absence import ABSENT
from kernels_numba.lanes import INT64, Lanes, count, least
from kernels_numba.tiers import LARGE

_BLOCK = 4096
_FEWEST_ROWS = 16
_NANOSECONDS_PER_ENTRY = 0.25
_FLOAT64, _INT64 = np.dtype(np.float64), np.dtype(np.int64)
_add_up: Any = np.add.reduce


def total(x: Any, axes: tuple[int, ...], keepdims: bool) -> np.ndarray:
    """np.sum, except that float32 accumulates in float64. An empty sum is +0.0."""
    dtype, size = x.dtype, x.size
    if size >= LARGE and axes:
        order = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
        stored = x.transpose(order)
        if stored.flags.c_contiguous:
            summed = [axis in axes or axis - x.ndim in axes for axis in order]
            result = _total_stored(stored, summed).transpose([*map(order.index, range(x.ndim))])
            result = result if keepdims else result.squeeze(axes)
            return result.astype(dtype if dtype.kind == "f" else _INT64, "C", copy=False)
    if dtype.kind != "f":
        return np.asarray(_add_up(x, axes, _INT64, None, keepdims))
    start = ABSENT if size else 0.0
    return np.asarray(_add_up(x, axes, _FLOAT64, None, keepdims, start), dtype)


def _total_stored(x: np.ndarray, summed: list[bool]) -> np.ndarray:
    """Sum each run of neighbouring axes in turn, keeping them with length one."""
    shape, flat = list(x.shape), jit.clean(x)
    for chosen, run in itertools.groupby(range(x.ndim), summed.__getitem__):
        if chosen:
            axes = list(run)
            before, after = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
            flat = _total_middle(flat, before, flat.size // (before * after), after)
            shape[axes[0] : axes[-1] + 1] = [1] * len(axes)
    return flat.reshape(shape)


def _total_middle(x: np.ndarray, outer: int, rows: int, inner: int) -> np.ndarray:
    """Sum (outer, rows, inner) over its rows: chunks of a fixed length first, then their sums."""
    accumulator = _FLOAT64 if x.dtype.kind == "f" else _INT64
    if x.size < _BLOCK:
        return total(x.astype(accumulator, copy=False).reshape(outer, rows, inner), (1,), False)
    chunk = min(rows, max(_FEWEST_ROWS, _BLOCK // inner))
    chunks, group = -(-rows // chunk), max(1, _BLOCK // (chunk * inner))
    sums = np.empty(outer * chunks * inner, accumulator)
    width = min(16, 2 ** (inner.bit_length() - 1))
    kernel = _kernel(x.dtype, accumulator, width)
    arguments = (x.ravel(), sums, outer, rows, inner, group, chunk, chunks)
    guess = _NANOSECONDS_PER_ENTRY * group * chunk * inner
    pool.run(kernel, arguments, -(-outer // group) * chunks, guess)
    return sums if chunks == 1 else _total_middle(sums, outer, chunks, inner)


@functools.cache
def _kernel(dtype: np.dtype, accumulator: np.dtype, width: int) -> Any:
    """A block is one chunk of rows, for each of `group` values of the outer index."""

    def emit(job: parallel.Job) -> None:
        builder = job.builder
        x, sums, outer, rows, inner, group, chunk, chunks = job.arguments

        def add_up(source: ir.Value, terms: ir.Value, step: ir.Value, lanes: int) -> Lanes:
            zero = Lanes.constant(builder, ABSENT, accumulator, lanes)
            with builder.goto_entry_block():
                running = builder.alloca(zero.value.type)
            builder.store(zero.value, running)
            with count(builder, terms) as term:
                address = builder.gep(source, [builder.mul(term, step)])
                found = Lanes.load(builder, address, dtype, lanes).astype(accumulator)
                builder.store((found + zero.holding(builder.load(running))).value, running)
            return zero.holding(builder.load(running))

        def add_columns(source: ir.Value, length: ir.Value, target: ir.Value) -> None:
            with count(builder, inner, step=width) as column:
                # The last columns step back to stay in bounds.
                at = [least(builder, column, builder.sub(inner, INT64(width)))]
                add_up(builder.gep(source, at), length, inner, width).store(builder.gep(target, at))

        def add_run(source: ir.Value, length: ir.Value, target: ir.Value) -> None:
            vectors, left = builder.udiv(length, INT64(16)), builder.urem(length, INT64(16))
            rest = add_up(builder.gep(source, [builder.sub(length, left)]), left, INT64(1), 1)
            rest.store(target)
            with builder.if_then(builder.icmp_signed(">", vectors, INT64(0))):
                (add_up(source, vectors, INT64(16), 16).fold(operator.add) + rest).store(target)

        with job.blocks() as block:
            first = builder.mul(builder.udiv(block, chunks), group)
            part = builder.urem(block, chunks)
            top = builder.mul(part, chunk)
            length = least(builder, chunk, builder.sub(rows, top))
            with count(builder, least(builder, builder.add(first, group), outer), first) as index:
                source = builder.mul(builder.add(builder.mul(index, rows), top), inner)
                target = builder.mul(builder.add(builder.mul(index, chunks), part), inner)
                add = add_run if width == 1 else add_columns
                add(builder.gep(x, [source]), length, builder.gep(sums, [target]))

    parameters: list[jit.Parameter] = [jit.Array(dtype), jit.Array(accumulator, written=True)]
    return parallel.compile_parallel(f"total_{dtype.name}_{width}", parameters + [int] * 6, emit)

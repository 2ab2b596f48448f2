"""A formula applied to every entry: by NumPy for small arrays, by a SIMD kernel for large ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from kernels_numba import jit, parallel, pool, target
from kernels_numba.lanes import BOOL, INT64, Lanes, count, least
from kernels_numba.tiers import LARGE, Account

_TINY = 128
"""Below this many entries, the call costs more than a loop without SIMD does."""

_SHORTEST_BLOCK, _LONGEST_BLOCK = 2048, 32_768
_NANOSECONDS_PER_ENTRY = 0.25
_NANOSECONDS_SAVED_PER_RESULT = 1.0

Shape = tuple[int, ...]
_Layout = tuple[tuple[np.dtype, bool], ...]
"""For each operand, its dtype and whether it is one repeated value."""


class Elementwise:
    """One function in two forms: `formula` on `Lanes`, and `fallback` on NumPy values.

    Both get their operands in the dtype of the result if that is a float, and otherwise in the
    operands' common dtype; a boolean operand can still `select`. If `results` is given, they and
    the call return a tuple of that length. No two formulas may have the same name. If the two
    forms give the same bits, `exact` lets repeated use move smaller arrays to the kernel too.
    """

    def __init__(
        self,
        name: str,
        formula: Callable[..., Any],
        fallback: Callable[..., Any],
        results: int | None = None,
        exact: bool = False,
    ) -> None:
        self.name, self.formula, self.fallback, self.results = name, formula, fallback, results
        self._outputs = range(results or 1)
        self._kernels: dict[Any, Any] = {}
        self._account = Account(_NANOSECONDS_SAVED_PER_RESULT * (results or 1)) if exact else None

    def __call__(self, operands: Sequence[Any], shape: Shape, dtype: Any) -> Any:
        """Fresh arrays of the broadcast `shape`, by whichever form is faster."""
        size = math.prod(shape)
        pays = size >= LARGE if self._account is None else self._account.pays(size)
        if pays and all(_suits_kernel(operand, size) for operand in operands):
            return self.compiled(operands, shape, dtype)
        for operand in operands:
            if operand.dtype != dtype:
                common = _common_dtype([operand.dtype for operand in operands], np.dtype(dtype))
                operands = [operand.astype(common, copy=False) for operand in operands]
                break
        found = self.fallback(*operands)
        if self.results is None:
            return _fresh(found, shape, dtype, operands)
        fresh: tuple[np.ndarray, ...] = ()
        for result in found:
            fresh += (_fresh(result, shape, dtype, (*operands, *fresh)),)
        return fresh

    def compiled(self, operands: Sequence[Any], shape: Shape, dtype: Any) -> Any:
        """The same, always by a kernel."""
        dtype = np.dtype(dtype)
        size, arguments, layout = math.prod(shape), [], []
        outputs = [np.empty(shape, dtype) for _ in self._outputs]
        if size:
            for operand in operands:
                repeated = _is_repeated(operand)
                if repeated:
                    operand = operand.flat[0]
                elif operand.size != size:
                    operand = _fill(operand, shape)
                arguments.append(jit.clean(operand))
                layout.append((operand.dtype, repeated))
            key = (dtype, tuple(layout), size >= _TINY)
            kernel = self._kernels.get(key) or self._compile_blocks(*key)
            arguments += [output.ravel() for output in outputs]
            # The prefetcher likes long blocks, but each thread needs several to even out the load.
            share = size // (4 * pool.get_num_threads() * _SHORTEST_BLOCK)
            block = min(_LONGEST_BLOCK, _SHORTEST_BLOCK * max(1, share))
            guess = _NANOSECONDS_PER_ENTRY * block * len(arguments)
            pool.run(kernel, (size, block, *arguments), -(-size // block), guess)
        return outputs[0] if self.results is None else tuple(outputs)

    def _compile_blocks(self, dtype: np.dtype, layout: _Layout, wide: bool) -> Any:
        common = _common_dtype([source for source, _ in layout], dtype)
        width = target.vector_bytes() // common.itemsize if wide else 1

        def read(builder: ir.IRBuilder, pointer: ir.Value, at: ir.Value, kind: Any) -> Lanes:
            source, repeated = kind
            if repeated:
                lanes = Lanes.load(builder, pointer, source, 1).shuffle([0] * width)
            else:
                lanes = Lanes.load(builder, builder.gep(pointer, [at]), source, width)
            return _Truth(lanes, common) if source == BOOL else lanes.astype(common)

        def emit(job: parallel.Job) -> None:
            builder, (size, length, *pointers) = job.builder, job.arguments
            last = builder.sub(size, INT64(width))
            with job.spans(size, length) as (start, stop), count(builder, stop, start, width) as at:
                # The tail steps back to stay in bounds, and writes some equal values again.
                at = least(builder, at, last)
                pairs = zip(pointers, layout, strict=False)
                found = self.formula(*[read(builder, pointer, at, kind) for pointer, kind in pairs])
                results = (found,) if self.results is None else found
                for pointer, result in zip(pointers[len(layout) :], results, strict=True):
                    result.astype(dtype).store(builder.gep(pointer, [at]))

        kinds = [f"{source.name}{'scalar' * repeated}" for source, repeated in layout]
        name = "_".join([self.name, f"by{width}", *kinds, "to", dtype.name])
        inputs = [jit.Array(source) for source, _ in layout]
        outputs = [jit.Array(dtype, written=True) for _ in self._outputs]
        kernel = parallel.compile_parallel(name, [int, int, *inputs, *outputs], emit)
        return self._kernels.setdefault((dtype, layout, wide), kernel)


class _Truth(Lanes):
    """A boolean operand: 0 or 1 in arithmetic, and still a condition."""

    def __init__(self, condition: Lanes, dtype: np.dtype) -> None:
        super().__init__(condition.builder, condition.astype(dtype).value, dtype)
        self._condition = condition

    def select(self, chosen: Any, otherwise: Any) -> Lanes:
        return self._condition.select(chosen, otherwise)


def _common_dtype(sources: Sequence[np.dtype], result: np.dtype) -> np.dtype:
    return result if result.kind == "f" else np.result_type(*sources)


def _is_repeated(operand: Any) -> bool:
    strides = operand.strides
    return operand.size == 1 or (
        0 in strides and all(n == 1 or not s for n, s in zip(operand.shape, strides, strict=True))
    )


def _suits_kernel(operand: Any, size: int) -> bool:
    return (operand.size == size and operand.flags.c_contiguous) or _is_repeated(operand)


def _fill(value: Any, shape: Shape, dtype: Any = None) -> np.ndarray:
    filled = np.empty(shape, value.dtype if dtype is None else dtype)
    filled[...] = value
    return filled


def _fresh(result: Any, shape: Shape, dtype: Any, taken: Sequence[Any]) -> np.ndarray:
    """A fallback may return a scalar, a smaller array, a view, or one of its operands."""
    if type(result) is not np.ndarray:
        return _fill(result, shape, dtype)
    for other in taken:
        if result is other:
            return _fill(result, shape, dtype)
    if result.base is None and result.shape == shape and result.dtype == dtype:
        return result
    return _fill(result, shape, dtype)

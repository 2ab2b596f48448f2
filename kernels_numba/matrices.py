"""Products of stacks of matrices, in which absent entries contribute nothing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from kernels_numba import jit, parallel, pool
from kernels_numba.absence import ABSENT, is_absent, may_be_absent, scale, scale_both
from kernels_numba.lanes import INT64, Lanes, count
from kernels_numba.tiers import LARGE

_FEWEST_MATRICES = 1024
_SMALL_MATRIX = 64
_TINY_TERMS = 1024
_BLOCK = 128

Flags = tuple[bool, bool]


def matmul(
    a: np.ndarray, b: np.ndarray, absent: Flags = (False, False), out: np.ndarray | None = None
) -> np.ndarray:
    """(S, M, K) @ (S, K, N). `absent` says in which operands -0.0 means absent.

    A term with an absent factor is skipped, whatever the other factor is. An entry with no term
    left is absent, and any other zero is +0.0.
    """
    if out is None:
        return _matmul(a, b, absent)
    np.matmul(_for_blas(a), _for_blas(b), out=out)
    # Masks make a difference only to entries that are zero or not finite.
    if any(absent) and not (out.all() and np.isfinite(out.sum())):
        out[...] = _matmul(a, b, absent)
    return out


def _matmul(a: np.ndarray, b: np.ndarray, absent: Flags) -> np.ndarray:
    (stack, rows, depth), columns = a.shape, b.shape[2]
    if a.dtype.kind != "f":
        absent = (False, False)
    large = stack >= _FEWEST_MATRICES and max(a.size, b.size, stack * rows * columns) >= LARGE
    if large and 0 < rows <= _SMALL_MATRIX and 0 < depth * columns <= _SMALL_MATRIX:
        return _multiply_small(a, b, absent)
    if not (absent[0] or absent[1]):
        return _multiply(a, b)
    if depth and not ((absent[0] and may_be_absent(a)) or (absent[1] and may_be_absent(b))):
        return _multiply(a, b) + 0.0
    if depth == 1:
        return _term(a, b, absent)
    if a.size * columns <= _TINY_TERMS:
        return np.add.reduce(_term(a[..., None], b[:, None], absent), 2, initial=ABSENT)
    result = _multiply(a, b)
    if not np.isfinite(result).all():
        result = _multiply_non_finite(a, b, absent)
    if not result.all():
        result += 0.0
        np.copyto(result, ABSENT, where=_has_no_term(a, b, absent))
    return result


def _term(a: Any, b: Any, absent: Flags) -> Any:
    if absent[0]:
        return scale_both(a, b) if absent[1] else scale(a, b)
    return scale(b, a)


def _multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    stack, rows, depth = a.shape
    if a.size * b.shape[2] > _TINY_TERMS:
        if depth == 1:
            product = a * b
            product += 0  # as np.matmul, whose sums start from +0.0
            return product
        if stack > 1 and b.strides[0] == 0 and a.flags.c_contiguous:
            return _multiply(a.reshape(1, -1, depth), b[:1]).reshape(stack, rows, -1)
        a, b = _for_blas(a), _for_blas(b)
    return a @ b


def _for_blas(x: np.ndarray) -> np.ndarray:
    """Unless its rows or columns are dense, older NumPy multiplies a matrix in a slow loop."""
    _, down, across = x.strides
    dense = (across == x.itemsize and down >= across * x.shape[2]) or (
        down == x.itemsize and across >= down * x.shape[1]
    )
    return x if dense else np.ascontiguousarray(x)


def _has_no_term(a: np.ndarray, b: np.ndarray, absent: Flags) -> np.ndarray:
    left: Any = is_absent(a) if absent[0] else np.False_
    right: Any = is_absent(b) if absent[1] else np.False_
    if not right.any():
        return left.all(2, keepdims=True) if absent[0] else left
    if not left.any():
        return right.all(1, keepdims=True)
    return _multiply((~left).astype(np.float32), (~right).astype(np.float32)) == 0


def _multiply_non_finite(a: np.ndarray, b: np.ndarray, absent: Flags) -> np.ndarray:
    """Multiply the finite entries, then count the other terms, with BLAS as well.

    Their sum is infinite if all are infinities of one sign, and otherwise NaN.
    """
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    result = _multiply(np.where(finite_a, a, 0), np.where(finite_b, b, 0))
    affected = ~(finite_a.all((0, 1)) & finite_b.all((0, 2)))
    a, finite_a = a[:, :, affected], finite_a[:, :, affected]
    b, finite_b = b[:, affected], finite_b[:, affected]

    def add_up(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The sum of left * right over the terms in which a or b is not finite."""
        left, right = left.astype(np.float64), right.astype(np.float64)
        return _multiply(left * ~finite_a, right) + _multiply(left * finite_a, right * ~finite_b)

    terms = add_up(~(is_absent(a) & absent[0]), ~(is_absent(b) & absent[1]))
    signs = add_up(np.nan_to_num(np.sign(a)), np.nan_to_num(np.sign(b)))
    extra = np.where(abs(signs) == terms, np.copysign(np.inf, signs), np.nan)
    return np.add(result, extra, out=result, where=terms > 0)


def _multiply_small(a: np.ndarray, b: np.ndarray, absent: Flags) -> np.ndarray:
    (stack, rows, depth), columns = a.shape, b.shape[2]
    (left, left_step, left_turned), (right, right_step, right_turned) = _stored(a), _stored(b)
    kernel = _kernel(a.dtype, rows, depth, columns, (left_turned, right_turned), tuple(absent))
    result = np.empty((stack, rows, columns), a.dtype)
    arguments = (stack, left, left_step, right, right_step, result.ravel())
    pool.run(kernel, arguments, -(-stack // _BLOCK), _BLOCK * (1 + rows * depth * columns / 8))
    return result


def _stored(x: np.ndarray) -> tuple[np.ndarray, int, bool]:
    """The entries, the step from one matrix to the next, and whether each is transposed."""
    if x.strides[0] == 0:
        return jit.clean(x[0]), 0, False
    turned = not x.flags.c_contiguous and x.swapaxes(1, 2).flags.c_contiguous
    return jit.clean(x.swapaxes(1, 2) if turned else x), x.shape[1] * x.shape[2], turned


@functools.cache
def _kernel(
    dtype: np.dtype, rows: int, depth: int, columns: int, turned: Flags, absent: Flags
) -> Any:
    """A row of the result fills the lanes, and the right matrix stays in registers."""

    def emit(job: parallel.Job) -> None:
        builder = job.builder
        stack, a, a_step, b, b_step, result = job.arguments

        def advance(pointer: Any, index: Any, step: Any) -> Any:
            return builder.gep(pointer, [builder.mul(index, step)])

        with job.spans(stack, INT64(_BLOCK)) as (first, stop), count(builder, stop, first) as index:
            left = advance(a, index, a_step)
            target = advance(result, index, INT64(rows * columns))
            right = Lanes.load(builder, advance(b, index, b_step), dtype, depth * columns)
            down, across = (1, depth) if turned[1] else (columns, 1)
            lines = [
                right.shuffle([k * down + j * across for j in range(columns)]) for k in range(depth)
            ]
            down, across = (1, rows) if turned[0] else (depth, 1)
            with count(builder, rows) as row:
                running = lines[0].like(ABSENT if any(absent) else 0)
                start = advance(left, row, INT64(down))
                for k, line in enumerate(lines):
                    factor = Lanes.load(builder, builder.gep(start, [INT64(k * across)]), dtype, 1)
                    factor = factor.shuffle([0] * columns)
                    running += _term(factor, line, absent) if any(absent) else factor * line
                running.store(advance(target, row, INT64(columns)))

    flags = "".join(str(int(flag)) for flag in (*turned, *absent))
    name = f"matmul_{dtype.name}_{rows}_{depth}_{columns}_{flags}"
    operand, output = jit.Array(dtype), jit.Array(dtype, written=True)
    return parallel.compile_parallel(name, [int, operand, int, operand, int, output], emit)

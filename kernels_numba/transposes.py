"""Moving between rows in memory and columns in registers, with one row in each lane."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from kernels_numba.lanes import INT64, Lanes


def strips(columns: int, width: int) -> list[range]:
    """Runs of columns that cover a row. Their lengths are powers of two, so two may overlap."""
    found, start = [], 0
    while start < columns:
        length = min(width, 1 << (columns - start - 1).bit_length())
        if length > columns:
            length //= 2
        start = min(start, columns - length)
        found.append(range(start, start + length))
        start += length
    return found


def _transpose_squares(vectors: Sequence[Lanes]) -> list[Lanes]:
    """Transpose each square that n vectors form, n lanes at a time. It is its own inverse."""
    vectors, width = list(vectors), vectors[0].width
    step = 1
    while step < len(vectors):
        low = [lane + width - step if lane & step else lane for lane in range(width)]
        high = [lane + width if lane & step else lane + step for lane in range(width)]
        for index in range(len(vectors)):
            if not index & step:
                a, b = vectors[index], vectors[index + step]
                vectors[index], vectors[index + step] = a.shuffle(low, b), a.shuffle(high, b)
        step *= 2
    return vectors


def load_columns(
    builder: ir.IRBuilder, first: ir.Value, dtype: np.dtype, stride: int, length: int, width: int
) -> list[Lanes]:
    """`length` neighbouring columns of `width` rows that lie `stride` entries apart."""
    if stride == 1:
        return [Lanes.load(builder, first, dtype, width)]
    vectors = []
    for index in range(length):
        pieces = [
            Lanes.load(builder, builder.gep(first, [INT64(row * stride)]), dtype, length)
            for row in range(index, width, length)
        ]
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [a.shuffle(range(2 * a.width), b) for a, b in pairs]
        vectors.append(pieces[0])
    return _transpose_squares(vectors)


def store_columns(columns: Sequence[Lanes], first: ir.Value, stride: int) -> None:
    """The inverse of `load_columns`."""
    builder, width, length = columns[0].builder, columns[0].width, len(columns)
    if stride == 1:
        columns[0].store(first)
        return
    vectors = _transpose_squares(columns)
    for row in range(width):
        start = row - row % length
        piece = vectors[row % length].shuffle(range(start, start + length))
        piece.store(builder.gep(first, [INT64(row * stride)]))

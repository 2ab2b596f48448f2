"""Moving between rows in memory and columns in registers, with one row in each lane."""

from __future__ import annotations

from collections.abc import Sequence

from kernels_numba.lanes import Lanes


def strips(columns: int, width: int, exact: bool = False) -> list[range]:
    """Runs of 2**n columns that cover a row. Unless `exact`, two may overlap."""
    found, start = [], 0
    while start < columns:
        length = min(width, 1 << (columns - start - 1).bit_length())
        if length > columns - start * exact:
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


def columns_of(rows: Sequence[Lanes]) -> list[Lanes]:
    """From a short vector for each lane, a whole one for each of their entries."""
    length, vectors = rows[0].width, []
    for index in range(length):
        pieces = list(rows[index::length])
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [a.shuffle(range(2 * a.width), b) for a, b in pairs]
        vectors.append(pieces[0])
    return _transpose_squares(vectors)


def rows_of(columns: Sequence[Lanes]) -> list[Lanes]:
    """The inverse of `columns_of`."""
    length, vectors = len(columns), _transpose_squares(columns)
    return [
        vectors[row % length].shuffle(range(row - row % length, row - row % length + length))
        for row in range(columns[0].width)
    ]

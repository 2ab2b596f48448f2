"""Register blocking: how many of a product's totals one turn of its loops computes."""

from __future__ import annotations

import itertools
import math

from kernels_numba import target

_MOST_COPIES = 8


def registers() -> int:
    """How many SIMD registers can hold totals, leaving a few for the factors."""
    return 24 if target.vector_bytes() == 64 else 12


def copies_of_loops(
    lengths: dict[int, int], unrolled: int, in_lanes: bool, in_memory: bool
) -> dict[int, int]:
    """For each axis, the copies of the body that take the fewest cycles. The last two get them.

    `unrolled` totals are computed together anyway. Totals `in_memory` only share their factors.
    """
    lanes = 1 if in_lanes else target.vector_bytes() // 8
    axes = list(lengths)[-2:]
    room = max(1, (4 if in_memory else registers()) // unrolled)

    def block_cycles(sizes: tuple[int, ...]) -> float:
        # Two operations or loads start in each cycle, and an addition takes four to finish.
        return max(4, math.prod(sizes) * unrolled / 2) + (sum(sizes) + unrolled) / 4

    def cycles(copies: tuple[int, ...]) -> float:
        splits = [
            [(count, lengths[axis] // count), (lengths[axis] % count, 1)]
            for axis, count in zip(axes, copies, strict=True)
        ]
        blocks = [zip(*block, strict=True) for block in itertools.product(*splits)]
        return sum(math.prod(turns) * block_cycles(sizes) for sizes, turns in blocks if all(sizes))

    # The last loop must keep enough turns to take the lanes.
    options = [
        range(1, max(1, min(_MOST_COPIES, lengths[axis] // (lanes if axis == axes[-1] else 1))) + 1)
        for axis in axes
    ]
    fitting = [each for each in itertools.product(*options) if math.prod(each) <= room]
    best = min(fitting, key=cycles) if axes else ()
    return dict.fromkeys(lengths, 1) | dict(zip(axes, best, strict=True))

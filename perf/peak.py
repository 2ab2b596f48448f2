"""What one core can do: its clock, and the most vector operations that it finishes in a cycle."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_numba import native, target
from kernels_numba.lanes import INT64, Lanes, count, memory_type

from .timing import time_trial

_TURNS, _STEPS = 20_000, 8


def _seconds_per_step(starts: np.ndarray, step: Callable[[int, Any, Any], Any]) -> float:
    """Each row of `starts` is a register that takes `step(row, itself, an unknown)` repeatedly."""

    def emit(builder: Any, table: Any) -> Any:
        first = builder.inttoptr(builder.load(table), memory_type(starts.dtype).as_pointer())
        rows = [builder.gep(first, [INT64(at * starts.shape[1])]) for at in range(len(starts))]
        values = [Lanes.load(builder, row, starts.dtype, starts.shape[1]) for row in rows]
        slots = [builder.alloca(x.value.type) for x in values]
        for value, slot in zip(values, slots, strict=True):
            builder.store(value.value, slot)
        with count(builder, _TURNS):
            for row, slot in [*enumerate(slots)] * _STEPS:
                stepped = step(row, values[0].holding(builder.load(slot)), values[0])
                builder.store(stepped.value, slot)
        for row, slot in zip(rows, slots, strict=True):
            values[0].holding(builder.load(slot)).store(row)
        return INT64(0)

    kernel = native.load(native.compile_module(native.new_module(emit)))
    return min(time_trial(lambda: kernel(starts)) for _ in range(30)) / (_TURNS * _STEPS)


def measure() -> dict[str, float]:
    """`gigahertz`, and the `peak` of operations on whole registers in a cycle."""
    # Each of these two operations on integers waits one cycle for the other.
    cycle = _seconds_per_step(np.ones((1, 1), np.int64), lambda _, x, y: (x + y) ^ 0x55) / 2
    # Some cores have adders beside their multipliers, so a part of the registers only add.
    size = target.vector_bytes()
    registers = np.zeros((28 if size == 64 else 14, size // 8))
    mixed = _seconds_per_step(
        registers, lambda row, x, y: x.multiply_add(y, y) if row % 2 else x + y
    )
    return {"gigahertz": 1e-9 / cycle, "peak": len(registers) * cycle / mixed}

"""What `jit(f).explain` returns."""

from __future__ import annotations

import textwrap
from collections import Counter
from dataclasses import dataclass

from autodiff.compiler.runtime.description import Summary, Unfused
from autodiff.core.graph import Graph
from autodiff.core.listing import listing

_MOST_LINES, _MOST_KERNEL_LINES = 60, 150
_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Report:
    """What `jit` did for one kind of arguments. Print it."""

    title: str
    graph: Graph
    kernels: list[Summary]
    unfused: list[Unfused]
    tracing_seconds: float
    compiling_seconds: float

    def __repr__(self) -> str:
        lines = [
            self.title,
            f"Tracing took {self.tracing_seconds:.3f} s, and compiling "
            f"{self.compiling_seconds:.3f} s. Operations traced: {len(self.graph.nodes)}.",
            *_shortened(_listing(self.graph), _MOST_LINES),
        ]
        for kernel in self.kernels:
            operations = ", ".join(f"{name} x{n}" for name, n in kernel.operations.most_common())
            lines.append(f"Kernel: {kernel}")
            lines += textwrap.wrap(operations, _WIDTH, initial_indent="  ", subsequent_indent="  ")
            lines += _shortened(kernel.listing, _MOST_KERNEL_LINES)
        if self.unfused:
            lines.append("Not fused:")
            lines += [f"  {count} x {step}" for step, count in Counter(self.unfused).items()]
        return "\n".join(lines)


def _listing(graph: Graph) -> list[str]:
    names = {node: f"x{position}" for position, node in enumerate(graph.inputs)}
    return listing([*graph.inputs, *graph.nodes], names, ()).split("\n")


def _shortened(lines: list[str], most: int) -> list[str]:
    if len(lines) > most:
        kept = most // 3
        lines = [*lines[:kept], f"  ... {len(lines) - 2 * kept} more lines ...", *lines[-kept:]]
    return [line if len(line) <= 2 * _WIDTH else f"{line[: 2 * _WIDTH]} ..." for line in lines]

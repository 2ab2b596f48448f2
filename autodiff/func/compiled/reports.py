"""What `jit(f).explain` returns."""

from __future__ import annotations

import textwrap
from collections import Counter
from dataclasses import dataclass

from autodiff.compiler.description import Kernel, Unfused
from autodiff.core.graph import Graph
from autodiff.core.listing import listing

_MOST_LINES = 60
_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Report:
    """What `jit` did for one kind of arguments. Print it."""

    title: str
    graph: Graph
    kernels: list[Kernel]
    unfused: list[Unfused]
    tracing_seconds: float
    compiling_seconds: float

    def __repr__(self) -> str:
        lines = [
            self.title,
            f"Tracing took {self.tracing_seconds:.3f} s, and compiling "
            f"{self.compiling_seconds:.3f} s. Operations traced: {len(self.graph.nodes)}.",
            *_shortened(self.graph),
        ]
        for number, kernel in enumerate(self.kernels, 1):
            facts, operations = str(kernel).split("\n")
            lines.append(f"Kernel {number}: {facts}")
            lines += textwrap.wrap(operations, _WIDTH, initial_indent="  ", subsequent_indent="  ")
        if self.unfused:
            lines.append("Not fused:")
            lines += [f"  {count} x {step}" for step, count in Counter(self.unfused).items()]
        return "\n".join(lines)


def _shortened(graph: Graph) -> list[str]:
    names = {node: f"x{position}" for position, node in enumerate(graph.inputs)}
    lines = listing([*graph.inputs, *graph.nodes], names, ()).split("\n")
    if len(lines) > _MOST_LINES:
        kept = _MOST_LINES // 3
        lines[kept:-kept] = [f"  ... {len(lines) - 2 * kept} more lines ..."]
    return [line if len(line) <= 2 * _WIDTH else f"{line[: 2 * _WIDTH]} ..." for line in lines]

"""What the compiler made of a graph, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from autodiff.compiler.fused import Fused
from autodiff.compiler.plan import Plan
from autodiff.compiler.steps import Step
from autodiff.core.machine import is_fusable
from autodiff.primitives.contraction import contract_p

_REASONS = {
    "view": "nothing is computed",
    "BLAS": "a large or lone matrix product runs by itself",
    "no lowering": "it has no form inside a kernel",
    "too large": "its code or its arrays do not fit in a kernel",
    "alone": "no neighbour can share a kernel with it",
}


class Kernel(NamedTuple):
    rows: int | None
    """None if it serves any number."""
    lanes: int
    operations: Counter[str]
    instructions: int
    source: str
    """Where its code came from: "memory", "disk" or "compiler"."""
    seconds: float

    def __str__(self) -> str:
        rows = "any" if self.rows is None else self.rows
        return (
            f"rows {rows}, lanes {self.lanes}, operations {self.operations.total()}, "
            f"instructions about {self.instructions}, from {self.source} in {self.seconds:.3f} s\n"
            + ", ".join(f"{name} x{count}" for name, count in self.operations.most_common())
        )


class Unfused(NamedTuple):
    operation: str
    reason: str

    def __str__(self) -> str:
        return f"{self.operation}: {self.reason} ({_REASONS[self.reason]})"


def _kernel(fused: Fused, rows: int | None) -> Kernel:
    kernel, (source, seconds, operations) = fused.kernel, fused.origin
    return Kernel(rows, kernel.width, operations, kernel.cost.size, source, seconds)


def _reason(step: Step) -> str:
    node = step.nodes[0]
    if node.primitive.view or node.primitive.name == "pick":
        return "view"
    if node.primitive is contract_p and not step.refused:
        return "BLAS"
    if not is_fusable(node):
        return "no lowering"
    return "too large" if step.refused or step.body else "alone"


def describe(run: Plan | Fused) -> Iterator[Kernel | Unfused]:
    """In the order in which they run. The body of an unfused `scan` follows the scan."""
    if isinstance(run, Fused):
        yield _kernel(run, None)
        return
    for step in run.steps:
        if step.fused:
            yield _kernel(step.fused, step.rows)
        else:
            yield Unfused(step.nodes[0].primitive.name, _reason(step))
            yield from describe(step.body) if step.body else ()

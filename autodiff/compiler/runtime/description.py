"""What the compiler made of a graph, in words."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from autodiff.compiler.ir.costs import NANOSECONDS_PER_INSTRUCTION
from autodiff.compiler.runtime.kernel import Executable
from autodiff.primitives.contraction import contract_p

_REASONS = {
    "BLAS": "a large matrix product runs by itself",
    "no lowering": "it has no form inside a kernel",
    "too large": "the graph has too many operations for a kernel",
}


class Summary(NamedTuple):
    """What `explain` shows of a kernel."""

    rows: int | None
    """None if it serves any number of samples, and otherwise 1."""
    lanes: int
    operations: Counter[str]
    instructions: int
    source: str
    """Where its code came from: "memory", "disk" or "compiler"."""
    seconds: float
    nests: int
    listing: list[str]
    work: float
    """The instructions that it runs for a call, or for each sample if it serves any number."""

    def __str__(self) -> str:
        return (
            f"{'rows any, ' * (self.rows is None)}nests {self.nests}, lanes {self.lanes}, "
            f"operations {self.operations.total()}, instructions about {self.instructions}, "
            f"from {self.source} in {self.seconds:.3f} s"
        )


class Unfused(NamedTuple):
    operation: str
    reason: str

    def __str__(self) -> str:
        return f"{self.operation}: {self.reason} ({_REASONS[self.reason]})"


def describe(run: Any) -> tuple[list[Summary], list[Unfused]]:
    """The kernel of what `compile_graph` gave, if it has one, and what runs outside it."""
    if not isinstance(run, Executable):
        return [], [Unfused(node.primitive.name, "too large") for node in run.graph.nodes]
    facts = run.kernel.facts
    called = [run.operations[site.operation] for site in facts.sites]
    names = Counter(node.primitive.name for node in set(run.operations).difference(called))
    summary = Summary(
        None if run.batch else 1,
        facts.lanes,
        Counter(dict(sorted(names.items()))),
        facts.size,
        run.source,
        run.seconds,
        facts.nests,
        facts.listing,
        facts.nanoseconds / NANOSECONDS_PER_INSTRUCTION,
    )
    reasons = ["BLAS" if node.primitive is contract_p else "no lowering" for node in called]
    return [summary], [*map(Unfused, (node.primitive.name for node in called), reasons)]

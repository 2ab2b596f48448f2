"""Graph, to simplified graph, to a program for one sample, to a Numba kernel."""

from autodiff.compiler.plan import Plan as compile_graph
from autodiff.compiler.plan import compile_mapped

__all__ = ["compile_graph", "compile_mapped"]

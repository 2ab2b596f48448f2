"""Paddle's static graphs: build a program, append its derivatives, and run it compiled."""

from autodiff.static.derivatives import forward_grad, gradients, linearize, transpose
from autodiff.static.executor import Executor
from autodiff.static.program import Program, data, program_guard

__all__ = [
    "Executor",
    "Program",
    "data",
    "forward_grad",
    "gradients",
    "linearize",
    "program_guard",
    "transpose",
]

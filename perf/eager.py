"""Cases of one kind: operations recorded one by one on a tape, and `grad` called on the result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import autodiff

from . import checks, peers
from .case import OURS, Case, Contender, Inputs, cast

STEPS = 300


def chain(library: Any, grad: Callable[..., Any], x: Any) -> Any:
    z = x
    for _ in range(STEPS):
        z = library.tanh(z) * x + x
    return grad(z.sum(), x)[0]


def chain_slope(x: np.ndarray) -> np.ndarray:
    z, slope = x, np.ones_like(x)
    for _ in range(STEPS):
        z, slope = np.tanh(z) * x + x, slope * x / np.cosh(z) ** 2 + np.tanh(z) + 1
    return slope


def nested(library: Any, grad: Callable[..., Any], x: Any, y: Any) -> Any:
    result = (x * y) * (x * y) * x
    for order in (1, 2, 3):
        (result,) = grad(result.sum(), x, create_graph=order < 3)
    return result


def nested_slope(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 6 * y * y


@dataclass
class EagerGradient(Case):
    name: str
    program: Callable[..., Any]
    """(library, grad, *tensors) -> tensor. Every library runs the same text."""
    closed_form: Callable[..., np.ndarray]
    arity: int
    default_batch: int
    task: str = "gradient"
    resizable: bool = False

    def inputs(self, batch: int) -> Inputs:
        return tuple(np.random.default_rng(0).uniform(-1, 1, (self.arity, batch)))

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            leaf = partial(autodiff.to_tensor, stop_gradient=False)
            return [Contender("eager", partial(self.program, np, autodiff.grad), leaf)]
        if library == "PyTorch":
            torch = peers.load_torch()
            program = partial(self.program, torch, torch.autograd.grad)
            leaf = partial(torch.tensor, requires_grad=True)
            return [Contender("eager", lambda *leaves: program(*leaves).numpy(), leaf)]
        return []

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        expected = self.closed_form(*cast(inputs, "float64"))
        checks.check_agreement(result, expected, "the closed form", inputs[0].dtype)


CASES = [
    EagerGradient("small_operations", chain, chain_slope, 1, 8),
    EagerGradient("nested_grad", nested, nested_slope, 2, 1_000_000, "third order", resizable=True),
]

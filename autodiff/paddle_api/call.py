"""One call of a user's function on stand-ins, with Paddle's conventions for its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.errors import ComplexError
from autodiff.core.node import Node, full, next_serial
from autodiff.core.trees import are_imaginary, numbers_as_array
from autodiff.func.boundary import Function, accept, call, result_nodes
from autodiff.numpy_api.convert import as_floating, as_node
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.backward_pass import fit_seed
from autodiff.tensor.stand_ins import arrange, arrangement_of


class ShapeError(ValueError, RuntimeError):
    """A wrong shape is a ValueError here, and Paddle's programs catch a RuntimeError."""


def is_sequence(x: Any) -> bool:
    return isinstance(x, list | tuple)


def _entries(given: Any, what: str) -> list[Any]:
    entries = list(map(numbers_as_array, given)) if is_sequence(given) else [given]
    for entry in entries:
        if not (hasattr(entry, "__array__") or isinstance(entry, int | float)):
            raise TypeError(
                f"{what} must be a tensor, an array or a number, or a list or tuple of those, "
                f"but a {type(entry).__name__} was found. Pass the numbers that it holds."
            )
    if not entries:
        raise ValueError(f"{what} is empty; it needs at least one tensor.")
    return entries


def as_meant(func: Any, xs: Any) -> Any:
    """`xs` as the caller meant it: a list of numbers is one array if `func` takes just one."""
    if isinstance(xs, list):
        try:
            inspect.signature(func).bind(xs)
        except TypeError:
            return xs
        except ValueError:  # it has no signature
            pass
    return numbers_as_array(xs)


class Inputs(list[Node]):
    """A function's inputs as floating nodes, and how the caller's arrays lay in memory."""

    def __init__(self, entries: Sequence[Any]) -> None:
        super().__init__(map(as_floating, entries))
        self.arrangement = arrangement_of(entries)


def read_inputs(transform: str, func: Any, xs: Any) -> Inputs:
    if isinstance(func, Tensor | np.ndarray) or is_sequence(func):
        raise TypeError(
            f"{transform} takes a function and its inputs, not computed tensors. Write "
            f"{transform}(f, xs), not {transform}(f(xs), xs)."
        )
    accept(func, transform)
    return Inputs(_entries(as_meant(func, xs), f"The input of {transform}"))


def read_seeds(v: Any, owners: Sequence[Node]) -> list[Node]:
    """`v`, checked against the arrays that it belongs to. By default, ones."""
    if v is None:
        return [full(owner.shape, 1, as_floating(owner).dtype) for owner in owners]
    if len(owners) == 1 and getattr(array := numbers_as_array(v), "ndim", -1) == owners[0].ndim:
        v = array
    seeds = list(map(as_node, _entries(v, "v")))
    if len(seeds) == len(owners):
        seeds = [fit_seed(seed, owner.shape) for seed, owner in zip(seeds, owners, strict=True)]
    found, expected = ([node.shape for node in nodes] for nodes in (seeds, owners))
    if found != expected:
        raise ShapeError(f"v has tensors of shapes {found}, but must have shapes {expected}.")
    return [fill_absent(cast(v, as_floating(x).dtype)) for v, x in zip(seeds, owners, strict=True)]


class RecordedCall:
    """Calls `func` on live stand-ins, and keeps `inputs` and `outputs`. Recording must be on."""

    def __init__(
        self,
        transform: str,
        func: Function,
        originals: Inputs,
        make_stand_in: Callable[[Node], Node] = stand_in,
    ) -> None:
        self.start = next_serial()
        self.inputs = list(map(make_stand_in, originals))
        tensors = arrange(list(map(wrap, self.inputs)), originals.arrangement)
        self.result = call(accept(func, transform), *tensors)
        entries = _entries(self.result, f"The result of the function given to {transform}")
        self.outputs, nesting = result_nodes(entries, transform)
        if any(are_imaginary(nesting)):
            raise ComplexError


def check_scalar(transform: str, outputs: Sequence[Node], batch: tuple[int, ...] = ()) -> None:
    if len(outputs) != 1 or np.prod(outputs[0].shape[len(batch) :]) != 1:
        raise ShapeError(
            f"{transform} needs a function that gives one element{' per sample' * len(batch)}, "
            f"but it gave shapes {[node.shape for node in outputs]}. Sum the result, or take a "
            "Jacobian."
        )


def unused_error(output: int | None, position: int) -> ValueError:
    result = "The result" if output is None else f"Output {output}"
    return ValueError(
        f"{result} does not depend on input {position}. Pass allow_unused=True to get None for it."
    )

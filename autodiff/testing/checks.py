"""Checking derivative rules, such as a `PyLayer`'s, against central differences."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.state import setting
from autodiff.eager import grad
from autodiff.func.boundary import accept, result_nodes
from autodiff.numpy_api.convert import as_node
from autodiff.tensor import Tensor, to_tensor, wrap
from autodiff.tracing.traceable import Traceable


class _Problem(NamedTuple):
    """A function from tensors to a list of them, and the point at which to check it."""

    function: Callable[..., list[Tensor]]
    point: list[np.ndarray]
    input_names: list[str]
    output_names: list[str]
    output_shapes: list[tuple[int, ...]]
    untraced: Callable[..., Any] | None = None
    """The user's own function, if it was written for plain arrays or for Numba."""


def grad_check(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compare each entry of the reverse-mode Jacobian of `func(*inputs)` with a central difference.

    `inputs` is a tensor or array, or a list or tuple of them, and is copied to float64. An entry
    passes if it is finite and within `atol + rtol * abs(difference)`. One that fails raises
    RuntimeError, or without `raise_exception`, makes the result False. The differences of an
    `@njit` or traceable function come from running it on plain arrays.
    """
    return _check("grad_check", func, inputs, {}, eps, atol, rtol, raise_exception)


def double_grad_check(
    func: Callable[..., Any],
    inputs: Any,
    y_grads: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """`grad_check` of `func`, then of its gradients as functions of `inputs` and `y_grads`.

    `y_grads` has a seed for each output. By default they are random in [0, 1), and the same on
    every call.
    """
    seeds = {"y_grads": y_grads}
    return _check("double_grad_check", func, inputs, seeds, eps, atol, rtol, raise_exception)


def triple_grad_check(
    func: Callable[..., Any],
    inputs: Any,
    y_grads: Any = None,
    x_grads_grads: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """`double_grad_check`, then the second gradients as functions of `inputs` and both seeds.

    `x_grads_grads` has a seed for each input's gradient, by default random like `y_grads`.
    """
    seeds = {"y_grads": y_grads, "x_grads_grads": x_grads_grads}
    return _check("triple_grad_check", func, inputs, seeds, eps, atol, rtol, raise_exception)


def _check(
    checker: str,
    func: Any,
    inputs: Any,
    seeds: dict[str, Any],
    eps: float,
    atol: float,
    rtol: float,
    raise_exception: bool,
) -> bool:
    for name, value in {"eps": eps, "atol": atol, "rtol": rtol}.items():
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}.")
    if not (0 < eps < math.inf and 0 <= atol < math.inf and 0 <= rtol < math.inf):
        raise ValueError(
            f"Got eps={eps}, atol={atol} and rtol={rtol}. All must be finite, eps positive, and "
            "the others at least 0."
        )
    random = np.random.default_rng(0)
    with setting(recording=True):
        problems = [_pose(checker, accept(func, checker), _arrays(inputs))]
        for name, given in seeds.items():
            problems.append(_differentiate(problems[-1], name, given, random))
        for order, problem in enumerate(problems, 1):
            mismatch = _find_mismatch(problem, eps, atol, rtol)
            if mismatch and raise_exception:
                raise RuntimeError(f"{checker} failed at order {order}: {mismatch}")
            if mismatch:
                return False
    return True


def _arrays(values: Any) -> list[np.ndarray]:
    listed = values if isinstance(values, list | tuple) else [values]
    return [wrap(as_node(value)).numpy().astype(np.float64) for value in listed]


def _live(point: Sequence[np.ndarray]) -> list[Tensor]:
    return [to_tensor(value, stop_gradient=False) for value in point]


def _pose(checker: str, func: Callable[..., Any], point: list[np.ndarray]) -> _Problem:
    def function(*inputs: Tensor) -> list[Tensor]:
        # Copies, since `func` may edit its arguments.
        nodes, _ = result_nodes(func(*(x.copy() for x in inputs)), checker)
        return [wrap(node).astype(np.float64) for node in nodes]

    shapes = [output.shape for output in function(*_live(point))] if point else []
    if not shapes:
        raise ValueError(f"{checker} needs at least one input, and a function with a result.")
    inputs = [f"input {position}" for position in range(len(point))]
    outputs = [f"output {position}" for position in range(len(shapes))]
    problem = _Problem(function, point, inputs, outputs, shapes)
    if isinstance(func, Traceable):
        plain = problem._replace(untraced=func.source)
        with contextlib.suppress(Exception):  # it needs tensors, or Numba cannot compile it
            if [value.shape for value in _values(plain, point)] == shapes:
                return plain
    return problem


def _differentiate(
    problem: _Problem, name: str, given: Any, random: np.random.Generator
) -> _Problem:
    """The gradients of a problem, as a function of its inputs and of the seeds."""
    shapes, count = problem.output_shapes, len(problem.point)
    seeds = [random.random(shape) for shape in shapes] if given is None else _arrays(given)
    if len(seeds) == len(shapes):  # Paddle's scripts seed a 0-d output with shape (1,)
        pairs = zip(seeds, shapes, strict=True)
        seeds = [x.reshape(()) if (x.shape, shape) == ((1,), ()) else x for x, shape in pairs]
    if [seed.shape for seed in seeds] != shapes:
        raise ValueError(
            f"{name} has shapes {[seed.shape for seed in seeds]}, but must have shapes {shapes}."
        )

    def function(*arguments: Tensor) -> list[Tensor]:
        inputs, cotangents = arguments[:count], arguments[count:]
        outputs = problem.function(*inputs)
        found = grad(outputs, inputs, cotangents, create_graph=True, allow_unused=True)
        pairs = zip(found, inputs, strict=True)
        return [to_tensor(np.zeros(x.shape)) if each is None else each for each, x in pairs]

    return _Problem(
        function,
        problem.point + seeds,
        problem.input_names + [f"{name}[{position}]" for position in range(len(seeds))],
        [
            f"the {'gradient' if name == 'y_grads' else 'second gradient'} for {each}"
            for each in problem.input_names
        ],
        [value.shape for value in problem.point],
    )


def _reverse_blocks(problem: _Problem) -> list[list[np.ndarray]]:
    """[output][input], each of shape output.shape + input.shape."""
    inputs = _live(problem.point)
    rows = []
    for output in problem.function(*inputs):
        blocks = [np.zeros(output.shape + x.shape) for x in inputs]
        for entry in np.ndindex(output.shape):
            seed = np.zeros(output.shape)
            seed[entry] = 1
            found = grad(output, inputs, [seed], retain_graph=True, allow_unused=True)
            for block, gradient in zip(blocks, found, strict=True):
                if gradient is not None:
                    block[entry] = gradient.numpy()
        rows.append(blocks)
    return rows


def _values(problem: _Problem, point: list[np.ndarray]) -> list[np.ndarray]:
    """The outputs at `point`, untraced if possible, so that tracing cannot hide its own fault."""
    if problem.untraced is not None:
        nodes, _ = result_nodes(problem.untraced(*(x.copy()[()] for x in point)), "grad_check")
        return [wrap(node).numpy().astype(np.float64) for node in nodes]
    return [output.numpy() for output in problem.function(*_live(point))]


def _difference_blocks(problem: _Problem, position: int, eps: float) -> list[np.ndarray]:
    """For one input, each output's block."""
    centre = problem.point[position]
    blocks = [np.zeros(shape + centre.shape) for shape in problem.output_shapes]
    for entry in np.ndindex(centre.shape):
        point = [value.copy() for value in problem.point]
        ends, sides = (centre[entry] + eps, centre[entry] - eps), []
        for end in ends:
            point[position][entry] = end
            sides.append(_values(problem, point))
        with np.errstate(all="ignore"):
            for block, above, below in zip(blocks, *sides, strict=True):
                block[(..., *entry)] = (above - below) / (ends[0] - ends[1])
    return blocks


def _find_mismatch(problem: _Problem, eps: float, atol: float, rtol: float) -> str | None:
    reverse = _reverse_blocks(problem)
    for position, input_name in enumerate(problem.input_names):
        for index, expected in enumerate(_difference_blocks(problem, position, eps)):
            found = reverse[index][position]
            with np.errstate(all="ignore"):
                right = np.isfinite(expected) & np.isclose(found, expected, rtol, atol)
            if not right.all():
                entry = tuple(np.argwhere(~right)[0].tolist())
                rank = len(problem.output_shapes[index])
                return (
                    f"the derivative of {problem.output_names[index]} at entry {entry[:rank]} by "
                    f"{input_name} at entry {entry[rank:]} is {found[entry]:.8g} by the rules, "
                    f"but {expected[entry]:.8g} by central differences. {np.sum(~right)} of this "
                    f"pair's {right.size} entries differ."
                )
    return None

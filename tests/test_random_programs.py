"""Seeded random programs: compiled against uncompiled against NumPy and finite differences."""

import os

import differences
import numpy as np
import pytest
from differences import assert_close

from autodiff.func import grad, hessian, jacfwd, jacrev, jit, vmap

SEEDS = range(int(os.environ.get("RANDOM_PROGRAMS", "24")))
SHAPES = [(), (1,), (2,), (3,), (2, 3), (3, 3), (3, 1), (2, 1, 3)]
STEPS = 12


def assigned(a, b):
    result = a + np.sum(b)
    result[..., 0] = np.sum(b) / b.size
    return result


# Each keeps its result of moderate size. NumPy's own errors rule out operands that do not fit.
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - 0.5 * b,
    lambda a, b: a * np.tanh(b),
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.sin(a) * np.cos(b),
    lambda a, b: np.exp(-(a**2)),
    lambda a, b: np.log(1 + a * a),
    lambda a, b: (1.5 + np.sin(a)) ** np.cos(b),
    lambda a, b: np.sqrt(1 + a**2) ** -3,
    lambda a, b: abs(a - 0.123) - b,
    lambda a, b: np.where(a > b + 0.123, a, -b),
    lambda a, b: np.where(a > 0.123, np.sqrt(a + 0.5), b),
    lambda a, b: np.sum(a) / 3,
    lambda a, b: np.sum(a, axis=0),
    lambda a, b: a - np.sum(a, axis=-1, keepdims=True) / 2,
    lambda a, b: np.tanh(a @ b),
    lambda a, b: np.sin(a.T @ a),
    lambda a, b: a.T,
    lambda a, b: a.reshape(-1)[::2],
    lambda a, b: a[-1],
    lambda a, b: a[..., ::-1],
    lambda a, b: a[..., None] * b,
    lambda a, b: a[[0, -1, 0]],
    lambda a, b: a[np.where(np.sum(b) > 0.123, 0, -1)],
    lambda a, b: np.stack([a, b], -1),
    lambda a, b: np.concatenate([a, b]),
    assigned,
]


class Program:
    """A function of three arrays, the first of which is always mapped."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.shapes = [SHAPES[at] for at in random.integers(len(SHAPES), size=3)]
        self.in_axes = tuple(
            None if at and random.random() < 0.4 else int(random.integers(len(shape) + 1))
            for at, shape in enumerate(self.shapes)
        )
        self.steps, values = [], [random.normal(size=shape) for shape in self.shapes]
        while len(self.steps) < STEPS:
            operation = OPERATIONS[random.integers(len(OPERATIONS))]
            left, right = random.integers(len(values), size=2)
            try:
                result = operation(values[left], values[right])
            except (ValueError, IndexError, TypeError):
                continue
            if result.size <= 18:
                self.steps.append((operation, left, right))
                values.append(result[()])

    def __call__(self, *arguments):
        values = [x[()] for x in arguments]
        for operation, left, right in self.steps:
            values.append(operation(values[left], values[right])[()])
        return values[-1] * np.sin(sum(np.sum(value) for value in values) / 4)

    def scalar(self, *arguments):
        return np.sum(self(*arguments))

    def batch(self, size):
        """The batched arguments, and the same as a list of samples."""
        arguments = [
            self.random.normal(size=shape if at is None else (*shape[:at], size, *shape[at:]))
            for shape, at in zip(self.shapes, self.in_axes, strict=True)
        ]
        pairs = list(zip(arguments, self.in_axes, strict=True))
        rows = [[x if at is None else x.take(row, at) for x, at in pairs] for row in range(size)]
        return arguments, rows


pytestmark = [
    pytest.mark.parametrize("seed", SEEDS),
    pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt"),
]


def test_uncompiled_derivatives_match_finite_differences(seed):
    program = Program(seed)
    _, [(x, *others)] = program.batch(1)
    expected = differences.jacobian(lambda x: program(np.asarray(x), *others), x)
    for transform in (jacfwd, jacrev):
        assert_close(transform(program)(x, *others), expected, 1e-8)
    expected = differences.jacobian(lambda x: grad(program.scalar)(x, *others), x)
    assert_close(hessian(program.scalar)(x, *others), expected, 1e-8)


def test_batches_match_a_loop(seed):
    program = Program(seed)
    arguments, samples = program.batch(11)
    derivatives = [(jacfwd, jacrev)[seed % 2](program, 1), hessian(program.scalar)]
    mapped = vmap(lambda *x: [f(*x) for f in (program, *derivatives)], program.in_axes)
    expected = [np.stack([f(*sample) for sample in samples]) for f in (program, *derivatives)]
    for function in (mapped, jit(mapped)):
        for found, wanted in zip(function(*arguments), expected, strict=True):
            assert_close(found, wanted, 1e-11)


def test_the_compiled_gradient_of_a_whole_batch_matches_a_loop(seed):
    program = Program(seed)
    arguments, samples = program.batch(11)
    mapped = vmap(program.scalar, program.in_axes)
    gradients = jit(grad(lambda *x: np.sum(mapped(*x)), (0, 1, 2)))(*arguments)
    columns = zip(*(grad(program.scalar, (0, 1, 2))(*sample) for sample in samples), strict=True)
    for found, column, axis in zip(gradients, columns, program.in_axes, strict=True):
        assert_close(found, sum(column) if axis is None else np.stack(column, axis), 1e-11)

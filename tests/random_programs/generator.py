"""Random programs of three arrays, and their derivatives."""

import functools
import itertools
import re
import warnings

import numpy as np
from hypothesis import note
from hypothesis import strategies as st
from random_programs.steps import ARITHMETIC, EVERYTHING, LOOPS, NAMES, SHIFTS, noise

from autodiff import to_tensor
from autodiff.func import grad, jvp
from autodiff.tensor import Tensor

ALL = (0, 1, 2)
_QUADRATIC = re.compile(r"outer|kron|diag|meshgrid|cov|einsum|len\(a\), dt|correl|convolve\(a, b\)")


@functools.cache
def _compiled(step):
    noisy = [
        f"{new} = {old} + noise({old}, salt + {offset})"
        for offset, (new, old) in enumerate(["ua", "vb"])
        if re.search(rf"\b{new}\b", step)
    ]
    last = step if step.startswith("r = ") else f"r = {step}"
    return compile("\n".join([*noisy, last]), step, "exec")


def _arity(step):
    return 2 if re.search(r"\b[bv]\b", step) else 1


def apply(step, a, b, position):
    names = {**NAMES, "a": a, "b": b, "salt": 2 * position + 1}
    exec(_compiled(step), names)
    return names["r"][()]


def _fit(step, a, b, position, largest):
    """NumPy's result, if it is finite and neither empty nor too large."""
    if "loop" in step and a.size > 100:
        return None
    pairs_up = _QUADRATIC.search(step) or re.search("None|@|dot|inner|mat|linalg", step)
    if pairs_up and max(a.size, b.size) ** 2 > 1000 * largest and min(a.shape[:1], default=0) > 40:
        return None
    try:
        if a.size * b.size > 100 * largest and (pairs_up or a.shape[:1] != b.shape[:1]):
            return None
        with warnings.catch_warnings(action="error"), np.errstate(invalid="ignore"):
            result = apply(step, a, b, position)
    except (AttributeError, ValueError, IndexError, TypeError, ZeroDivisionError, Warning):
        return None
    fits = 0 < result.size <= largest and result.ndim < 5 and np.isfinite(result).all()
    return result if fits else None


class Program:
    """Each wish is a step and a number that picks among the operands that fit it."""

    def __init__(self, shapes, wishes, dtype=np.float64, seed=0):
        self.shapes, self.wishes, self.dtype, self.seed = shapes, wishes, dtype, seed
        self.steps, values = [], self.arguments()
        largest = max(30, 3 * max(x.size for x in values))
        for step, choice in wishes:
            pairs = list(itertools.product(reversed(range(len(values))), repeat=2))
            random = np.random.default_rng(choice)
            for left, right in random.permutation(pairs)[:30].tolist():
                result = _fit(step, values[left], values[right], len(values), largest)
                if result is not None:
                    # A power of two keeps values moderate, and rounds nothing.
                    factor = 0.5 ** max(0, int(np.frexp(np.abs(result).max())[1]) - 2)
                    self.steps.append((step, left, right, factor))
                    values.append(result * factor)
                    break

    def __repr__(self):
        return f"Program({self.shapes}, {self.wishes}, np.{self.dtype.__name__}, {self.seed})"

    def arguments(self, sample=0):
        random = np.random.default_rng([self.seed, sample])
        return [random.uniform(-1.5, 1.5, shape).astype(self.dtype)[()] for shape in self.shapes]

    def __call__(self, *arguments):
        """An array that depends on every step."""
        if any(isinstance(x, Tensor) for x in arguments):  # a plain array cannot take in a tensor
            arguments = [x if isinstance(x, Tensor) else to_tensor(x) for x in arguments]
        values = [x[()] for x in arguments]
        for step, left, right, factor in self.steps:
            result = apply(step, values[left], values[right], len(values))
            values.append(result if factor == 1 else result * factor)
        used = {at for step, left, right, _ in self.steps for at in (left, right)[: _arity(step)]}
        loose = [x for at, x in enumerate(values[:-1]) if at > 2 and at not in used]
        return values[-1] * (1 + along(loose) / 4) if loose else values[-1]

    def scalar(self, *arguments):
        return np.sin(along([self(*arguments)]))

    def derivative(self, modes):
        """A list of arrays. Each mode, "f" or "r", differentiates along `directions` once more.

        A last "r" gives whole gradients.
        """
        if not modes:
            return lambda *x: [self.scalar(*x)]
        inner = self.derivative(modes[:-1])
        if modes[-1] == "f":
            return lambda *x: jvp(inner, x, directions(x))[1]
        return lambda *x: list(grad(lambda *x: contracted(inner(*x)), ALL)(*x))


def along(arrays, salt=0):
    return sum(np.sum(x * d) for x, d in zip(arrays, directions(arrays, salt), strict=True))


def directions(arrays, salt=0):
    return [noise(x, 100 + salt + at) / int(x.size) ** 0.5 for at, x in enumerate(arrays)]


def contracted(derivative):
    """The directional derivative, from itself or from gradients."""
    return derivative[0] if len(derivative) == 1 else along(derivative)


SMALL = [(), (1,), (2,), (3,), (4,), (2, 3), (3, 3), (3, 1), (2, 1, 3), (2, 3, 3)]
MEDIUM = [(), (17,), (17,), (40,), (5, 17), (17, 5), (17, 17), (7, 7), (17, 1), (3, 5, 17), (300,)]
N = 16_411  # long enough for threads
LONG = [(), (3,), (N,), (N,), (N,), (N,), (N + 1,), (8203, 3), (8203, 3), (3, 8203), (130, 129)]
SIZES = {
    "small": (SMALL, [EVERYTHING] * 6 + [ARITHMETIC, ARITHMETIC, SHIFTS, LOOPS]),
    "medium": (MEDIUM, [EVERYTHING] * 4 + [ARITHMETIC] * 3 + [SHIFTS, SHIFTS, LOOPS]),
    "long": (LONG, [EVERYTHING, ARITHMETIC, SHIFTS, SHIFTS, SHIFTS]),
}


def generate(size, seed):
    shapes, tables = SIZES[size]
    random = np.random.default_rng(seed)
    wishes = [
        (str(random.choice(tables[random.integers(len(tables))])), int(choice))
        for choice in random.integers(1000, size=random.integers(3, 10 if size == "small" else 7))
    ]
    chosen = [shapes[at] for at in random.integers(len(shapes), size=3)]
    dtype = np.float32 if random.random() < 0.2 else np.float64
    return Program(chosen, wishes, dtype, int(random.integers(1000)))


@st.composite
def programs(draw, size, test):
    """From one seed each, since Hypothesis would favour a table's first rows and repeat itself.

    It starts every test from the seed 0, so the test's name is part of the seed.
    """
    program = generate(size, [draw(st.integers(0, 2**64)), *test.encode()])
    note(repr(program))
    return program

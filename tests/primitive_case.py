"""A row of the table of primitives, and the derivatives that are checked for each."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from autodiff.core.node import PRIMITIVES, constant
from autodiff.primitives.identity import stand_in
from autodiff.primitives.powers import raise_to
from autodiff.primitives.structure import sum_over
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import settle
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back


class Operand(NamedTuple):
    draw: object
    is_fixed: bool = False


def real(*shape, low=-2.0, high=2.0):
    """Floats, kept away from the kinks and poles at 0."""

    def draw(random):
        values = random.uniform(low, high, shape)
        return np.where(abs(values) < 0.2, values + np.copysign(0.2, values), values)

    return Operand(draw)


def positive(*shape):
    return real(*shape, low=0.5)


def tied(*shape):
    """Floats among which many are equal."""
    return Operand(lambda random: random.integers(-1, 2, shape).astype(float))


def flags(*shape):
    return Operand(lambda random: np.asarray(random.random(shape) < 0.5))


def integers(*shape, below):
    return Operand(lambda random: random.integers(0, below, shape))


def fixed(values):
    """A constant of the graph: never an argument, so never batched or differentiated."""
    return Operand(lambda random: np.array(values), is_fixed=True)


def subsets(entries):
    sizes = range(1, len(entries) + 1)
    return [chosen for size in sizes for chosen in itertools.combinations(entries, size)]


class Case:
    """A primitive by name, NumPy's version of it, its operands and its parameters.

    `through` applies a primitive that cannot be called directly.
    """

    def __init__(self, name, reference, *operands, through=None, **params):
        self.primitive, self.operands, self.params = PRIMITIVES[name], operands, params
        self.apply = through or functools.partial(self.primitive, **params)
        self._reference, self.derives_operands = reference, through is not None

    def __str__(self):
        return self.primitive.name

    def arguments(self, seed=0, dtype=float):
        """Arrays for the operands that are not fixed."""
        random = np.random.default_rng(seed)
        drawn = [operand.draw(random) for operand in self.operands if not operand.is_fixed]
        return [x.astype(dtype) if x.dtype.kind == "f" else x for x in drawn]

    def complete(self, arguments, convert=np.asarray):
        given = iter(arguments)
        return [convert(x.draw(None)) if x.is_fixed else next(given) for x in self.operands]

    def reference(self, *arrays):
        return np.asarray(self._reference(*self.complete(arrays)))

    def __call__(self, *nodes):
        return self.apply(*self.complete(nodes, constant))

    @functools.cached_property
    def differentiable(self):
        """The positions of the arguments that have a derivative."""
        floats = [at for at, x in enumerate(self.arguments()) if x.dtype.kind == "f"]
        return floats if self.primitive.tangent else []


def special_arguments(case):
    """Every combination of awkward values, for an elementwise primitive."""
    awkward = {
        "f": [0.0, -0.0, 1.0, -1.0, 2.5, -3.0, np.inf, -np.inf, np.nan],
        "i": [0, 1, -3, 2**53 + 1],
        "b": [False, True],
    }
    grids = np.meshgrid(*(awkward[x.dtype.kind] for x in case.arguments()))
    return [grid.ravel() for grid in grids]


def direction(like, order, position):
    return _uniform(like.shape, order, position).astype(like.dtype)


@functools.cache
def _uniform(shape, *seed):
    return np.random.default_rng(seed).uniform(-1, 1, shape)


def weights(y):
    """For the score, (y + 3)**3, which they bring to a size of about 1."""
    return direction(y, 0, 0) / 27


def score(y):
    """Not linear, so that even a linear primitive's rules are differentiated in their turn.

    The result goes into a sum, which does not save it.
    """
    return _dot(raise_to(y + 3, 3, precise=False), weights(y))


def derivatives(case, modes, positions=None):
    """A function of nodes: the result, its weighted score, and derivatives of rising order.

    Each is a directional derivative of the one before, in "f"orward or "r"everse mode.
    """
    positions = case.differentiable if positions is None else positions

    def scored(*nodes):
        y = case(*nodes)
        return [y, score(y)] if positions else [y]

    function = scored
    for order, mode in enumerate(modes if positions else "", 1):
        function = functools.partial(_differentiate, function, mode, order, positions)
    return function


def _dot(node, factors):
    return sum_over(node * constant(factors), range(node.ndim))


def _differentiate(function, mode, order, positions, *nodes):
    nodes = [stand_in(x) if at in positions else x for at, x in enumerate(nodes)]
    inputs = [nodes[at] for at in positions]
    directions = [direction(nodes[at], order, at) for at in positions]
    *_, last = outputs = function(*nodes)
    path = Path([last], inputs)
    if mode == "f":
        (tangent,) = push_forward(path, list(map(constant, directions)))
        derivative = settle(tangent, last)
        assert derivative.spec == last.spec
        return [*outputs, derivative]
    gradients = list(map(settle, pull_back(path, [constant(last.dtype.type(1))]), inputs))
    assert [gradient.spec for gradient in gradients] == [x.spec for x in inputs]
    terms = list(map(_dot, gradients, directions))
    return [*outputs, sum(terms[1:], terms[0])]


def evaluate(function, arrays):
    return [np.asarray(node.value) for node in function(*map(constant, arrays))]

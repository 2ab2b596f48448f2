"""What the tests of captured loops share: samples, their check, a raiser and a catcher."""

import math

import differences
import numpy as np
from differences import assert_close

from autodiff.func import jit, traceable, value_and_grad, vmap

SAMPLES = np.random.default_rng(5).uniform(0.1, 0.9, (5, 12))
SAMPLES[0] = 0.25 + 0.4 * SAMPLES[0]  # which takes no early exit
SAMPLES[1, 0] = 0.83  # which takes the first


def assert_right(f, ways=(vmap,)):
    function = value_and_grad(traceable(f))
    values = [f(x) for x in SAMPLES]
    gradients = np.stack([differences.jacobian(f, x) for x in SAMPLES])
    assert_close(function(SAMPLES[1])[1], gradients[1], 1e-6)
    for way in ways:
        value, gradient = way(function)(SAMPLES)
        assert_close(value, values, 1e-11)
        assert_close(gradient, gradients, 1e-6)


def compiled(function):
    return jit(vmap(function))


def root(v):
    if v < 0.5:
        raise ValueError("small")
    return math.sqrt(v - 0.4)


class Quiet:
    def __enter__(self):
        return 2.0

    def __exit__(self, *a):
        return True

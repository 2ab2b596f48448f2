"""Captured loops give what unrolled ones give. AUTODIFF_SEEDS=100:400 tries other programs."""

import os

import numba
import numpy as np
import pytest
from differences import assert_close
from random_programs.loops import arguments, load, source

from autodiff import TraceError
from autodiff.func import jit, traceable, value_and_grad, vmap
from autodiff.tracing.capture import aliases

SEEDS = range(*map(int, os.environ.get("AUTODIFF_SEEDS", "0:8").split(":")))

pytestmark = pytest.mark.filterwarnings("ignore:The result depends on an argument only")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed, reasons, tmp_path):
    module = load(text := source(seed), tmp_path / "program.py")
    print(text)
    samples = [arguments(3 * seed + at) for at in range(3)]
    values = [module.f(*sample) for sample in samples]
    if seed % 3 == 0:
        module.clipped = numba.njit(module.clipped)
    function = value_and_grad(
        numba.njit(module.f) if seed % 3 == 0 else traceable(module.f), (0, 1)
    )
    expected = [function(*sample)[1] for sample in samples]
    way = {0: lambda f: each_sample(jit(f)), 2: lambda f: jit(vmap(f))}.get(seed % 4, vmap)
    try:
        found, gradients = way(function)(*map(np.stack, zip(*samples, strict=True)))
    except TraceError as error:
        reasons += error.__notes__
        assert any(aliases.REASON in reason for reason in reasons)
        return
    assert_close(found, values, 1e-10)
    for gradient, wanted in zip(gradients, zip(*expected, strict=True), strict=True):
        assert_close(gradient, np.stack(wanted), 1e-10)
    assert not reasons or any(aliases.REASON in reason for reason in reasons)


def each_sample(function):
    def mapped(*stacks):
        values, gradients = zip(*map(function, *stacks), strict=True)
        return np.stack(values), [*map(np.stack, zip(*gradients, strict=True))]

    return mapped

"""Every primitive and its derivatives to third order, compiled against uncompiled."""

import numpy as np
import pytest
from differences import assert_close, assert_same_numbers
from primitive_case import derivatives, evaluate, special_arguments
from primitive_table import CASES

from autodiff.core.handle import wrap
from autodiff.func import jit, vmap

AWKWARD_SIZE = 19
every_case = pytest.mark.parametrize("case", CASES, ids=str)


def both_modes(case, order):
    """In one function, as each compilation has a fixed cost."""
    forward, reverse = derivatives(case, "f" * order), derivatives(case, "r" * order)
    return lambda *nodes: forward(*nodes) + reverse(*nodes)[2:]


def on_tensors(function):
    return lambda *tensors: list(map(wrap, function(*(tensor.node for tensor in tensors))))


def assert_all_close(found, expected, tolerance):
    for result, wanted in zip(found, expected, strict=True):
        assert result.dtype == wanted.dtype
        assert_close(result, wanted, tolerance)


@pytest.mark.parametrize(
    ("dtype", "order", "tolerance"), [("float64", 3, 1e-12), ("float32", 1, 2e-5)]
)
@every_case
def test_each_sample_of_a_compiled_batch(case, dtype, order, tolerance):
    function = both_modes(case, order)
    samples = [case.arguments(seed, dtype) for seed in range(AWKWARD_SIZE)]
    found = jit(vmap(on_tensors(function)))(*map(np.stack, zip(*samples, strict=True)))
    rows = [evaluate(function, sample) for sample in samples]
    assert_all_close(found, map(np.stack, zip(*rows, strict=True)), tolerance)


@every_case
def test_one_compiled_call(case):
    function, arrays = both_modes(case, 2), case.arguments()
    assert_all_close(jit(on_tensors(function))(*arrays), evaluate(function, arrays), 1e-12)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.primitive.lanes and str(case) != "truncate"], ids=str
)
def test_special_values(case):
    function, arrays = derivatives(case, "", positions=()), special_arguments(case)
    with np.errstate(all="ignore"):
        (expected,) = evaluate(function, arrays)
    assert_same_numbers(*jit(vmap(on_tensors(function)))(*arrays), expected)

"""Every primitive and its derivatives to third order, compiled against uncompiled."""

import numpy as np
import pytest
from differences import assert_close, assert_same_numbers
from primitive_case import derivatives, evaluate, special_arguments
from primitive_table import CASES

from autodiff.core.handle import wrap
from autodiff.func import jit, vmap

AWKWARD_SIZE, DISTINCT = 19, 7
"""No number of lanes has a factor in common with either, so a row in the wrong place shows."""

every_case = pytest.mark.parametrize("case", CASES, ids=str)


def together(case, chains):
    """Several chains of modes in one function, as each compilation has a fixed cost."""
    first, *others = (derivatives(case, modes) for modes in chains.split())
    return lambda *nodes: first(*nodes) + [x for other in others for x in other(*nodes)[2:]]


def on_tensors(function):
    return lambda *tensors: list(map(wrap, function(*(tensor.node for tensor in tensors))))


def in_turn(rows):
    """For each column, a batch that goes round and round the rows."""
    order = np.arange(AWKWARD_SIZE) % len(rows)
    return [np.stack(column)[order] for column in zip(*rows, strict=True)]


def assert_all_close(found, expected, tolerance):
    for result, wanted in zip(found, expected, strict=True):
        assert result.dtype == wanted.dtype
        assert_close(result, wanted, tolerance)


@pytest.mark.parametrize(
    ("dtype", "chains", "tolerance"), [("float64", "rfr", 1e-12), ("float32", "f r", 2e-5)]
)
@every_case
def test_each_sample_of_a_compiled_batch(case, dtype, chains, tolerance):
    function = together(case, chains)
    samples = [case.arguments(seed, dtype) for seed in range(DISTINCT)]
    found = jit(vmap(on_tensors(function)))(*in_turn(samples))
    assert_all_close(found, in_turn([evaluate(function, x) for x in samples]), tolerance)


@every_case
def test_one_compiled_call(case):
    function, arrays = together(case, "ff rr"), case.arguments()
    assert_all_close(jit(on_tensors(function))(*arrays), evaluate(function, arrays), 1e-12)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.primitive.lanes and str(case) != "truncate"], ids=str
)
def test_special_values(case):
    function, arrays = derivatives(case, "", positions=()), special_arguments(case)
    with np.errstate(all="ignore"):
        (expected,) = evaluate(function, arrays)
    assert_same_numbers(*jit(vmap(on_tensors(function)))(*arrays), expected)

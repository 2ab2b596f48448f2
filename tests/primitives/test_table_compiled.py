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

IN_LANES = [case for case in CASES if case.primitive.lanes and "dtype" not in case.params]
GROUPS = [IN_LANES[at : at + 4] for at in range(0, len(IN_LANES), 4)]
GROUPS += [[case] for case in CASES if case not in IN_LANES]
"""Rows that share a kernel. Elementwise ones differ only in their arithmetic, which is a small part
of one. Any other row has a kernel to itself, so that it cannot change how another is compiled.
"""


def names(group):
    return " ".join(map(str, group))


def together(case, chains):
    """Several chains of modes in one function, as each compilation has a fixed cost."""
    first, *others = (derivatives(case, modes) for modes in chains.split())
    return lambda *nodes: first(*nodes) + [x for other in others for x in other(*nodes)[2:]]


def on_tensors(function):
    return lambda *tensors: list(map(wrap, function(*(tensor.node for tensor in tensors))))


def side_by_side(functions):
    """One function of tensors, with a list of arguments and a list of results for each."""
    return lambda lists: [on_tensors(f)(*x) for f, x in zip(functions, lists, strict=True)]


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
@pytest.mark.parametrize("group", GROUPS, ids=names)
def test_each_sample_of_a_compiled_batch(group, dtype, chains, tolerance):
    functions = [together(case, chains) for case in group]
    samples = [[case.arguments(seed, dtype) for seed in range(DISTINCT)] for case in group]
    results = jit(vmap(side_by_side(functions)))(list(map(in_turn, samples)))
    for function, own, found in zip(functions, samples, results, strict=True):
        assert_all_close(found, in_turn([evaluate(function, x) for x in own]), tolerance)


@pytest.mark.parametrize("group", GROUPS, ids=names)
def test_one_compiled_call(group):
    functions = [together(case, "ff rr") for case in group]
    lists = [case.arguments() for case in group]
    results = jit(side_by_side(functions))(lists)
    for function, arrays, found in zip(functions, lists, results, strict=True):
        assert_all_close(found, evaluate(function, arrays), 1e-12)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.primitive.lanes and str(case) != "truncate"], ids=str
)
def test_special_values(case):
    function, arrays = derivatives(case, "", positions=()), special_arguments(case)
    with np.errstate(all="ignore"):
        (expected,) = evaluate(function, arrays)
    assert_same_numbers(*jit(vmap(on_tensors(function)))(*arrays), expected)

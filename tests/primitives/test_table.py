"""Every rule of every primitive, uncompiled, against NumPy and finite differences."""

import functools

import numpy as np
import pytest
from differences import assert_close, assert_same_numbers, slope
from primitive_case import derivatives, direction, evaluate, special_arguments, subsets, weights
from primitive_table import CASES

import autodiff.core.node
from autodiff.compiler.passes.simplify import simplify
from autodiff.core.graph import trace
from autodiff.core.node import PRIMITIVES, constant
from autodiff.core.state import setting
from autodiff.transforms.batching import run_batched
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back
from kernels_numba.tiers import LARGE


def cases(condition=lambda case: True):
    return pytest.mark.parametrize("case", list(filter(condition, CASES)), ids=str)


def traced(function, arrays, live=False):
    return trace(function, [constant(x).spec for x in arrays], live)


def test_every_primitive_has_a_row():
    assert {str(case) for case in CASES} == set(PRIMITIVES) - {"add_into"}  # the compiler's own


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-14), ("float32", 1e-6)])
@cases()
def test_value_and_inferred_shape_and_dtype_match_numpy(case, dtype, tolerance):
    arrays = case.arguments(dtype=dtype)
    expected = case.reference(*arrays)
    found = case(*map(constant, arrays))
    (inferred,) = traced(lambda *nodes: [case(*nodes)], arrays).outputs
    assert found.spec == inferred.spec == (expected.shape, expected.dtype)
    assert_close(found.value, expected, tolerance)
    assert all(map(np.array_equal, arrays, case.arguments(dtype=dtype)))


@cases(lambda case: case.primitive.lanes)
def test_large_operands_give_the_same_values(case):
    arrays = [np.resize(x, LARGE + 3) for x in case.arguments()]
    found, expected = case(*map(constant, arrays)), case.reference(*arrays)
    assert found.dtype == expected.dtype
    assert_close(found.value, expected, 1e-14)


@cases(lambda case: case.primitive.lanes and not case.params)
def test_large_operands_treat_special_values_as_small_ones_do(case):
    arrays = special_arguments(case)
    with np.errstate(all="ignore"):
        expected = case(*map(constant, arrays)).value
        found = case(*(constant(np.resize(x, LARGE)) for x in arrays)).value
    assert_same_numbers(found, np.resize(expected, LARGE))


@cases()
def test_the_result_is_live_only_if_there_is_a_derivative(case):
    nodes = [constant(x, live=x.dtype.kind == "f") for x in case.arguments()]
    assert case(*nodes).live == bool(case.differentiable)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@cases(lambda case: case.differentiable)
def test_a_pass_that_does_not_record_gives_the_same_bits(case, dtype):
    nodes = [constant(x, live=x.dtype.kind == "f") for x in case.arguments(dtype=dtype)]
    result = case(*nodes)
    seed = constant(np.resize(np.array([0.3, -0.0, 0.0], result.dtype), result.shape))
    path = Path([result], [nodes[at] for at in case.differentiable])
    recorded = pull_back(path, [seed])
    with setting(recording=False):
        bare = pull_back(path, [seed])
    assert [(x.spec, x.value.tobytes()) for x in bare] == [
        (x.spec, x.value.tobytes()) for x in recorded
    ]


@functools.cache
def by_differences(case, positions):
    """Three derivatives, which are the same in every mode. The first is from NumPy's values.

    Each other one is from our forward derivative of the order before, which is checked too.
    """
    arrays = case.arguments()

    def previous(order, step):
        moved = list(arrays)
        for at in positions:
            moved[at] = arrays[at] + step * direction(arrays[at], order, at)
        if order > 1:
            return evaluate(derivatives(case, "f" * (order - 1), positions), moved)[-1]
        y = case.reference(*moved)
        return np.sum((y + 3) ** 3 * weights(y))

    return [slope(functools.partial(previous, order)) for order in (1, 2, 3)]


def check_against_differences(case, modes, positions):
    found = evaluate(derivatives(case, modes, positions), case.arguments())
    for ours, expected in zip(found[2:], by_differences(case, tuple(positions)), strict=True):
        assert_close(ours, expected, 1e-8)


@pytest.mark.parametrize("modes", ["fff", "rrr", "frf", "rfr"])
@cases(lambda case: case.differentiable)
def test_derivatives_match_finite_differences(case, modes):
    check_against_differences(case, modes, case.differentiable)


@pytest.mark.parametrize("modes", ["ffr", "rrf"])
@cases(lambda case: case.differentiable)
def test_rules_read_only_the_values_that_they_declare(case, modes, monkeypatch):
    monkeypatch.setattr(autodiff.core.node, "BULKY", 0)
    for positions in subsets(case.differentiable):
        check_against_differences(case, modes, positions)


@cases(lambda case: case.differentiable)
def test_float32_derivatives_stay_float32(case):
    expected = evaluate(derivatives(case, "fff"), case.arguments())
    for modes in ("fff", "rrr"):
        found = evaluate(derivatives(case, modes), case.arguments(dtype="float32"))
        assert found[2].dtype == (found[0].dtype if modes == "fff" else np.float32)
        for single, double in zip(found, expected, strict=True):
            assert_close(single, double, 2e-5)


@cases()
def test_batching_any_operands_matches_a_loop(case):
    function, shared = derivatives(case, "rfr"), case.arguments()
    graph = traced(function, shared)
    samples = [case.arguments(seed) for seed in (1, 2, 3)]
    stacks = [np.stack(column) for column in zip(*samples, strict=True)]
    # Rows of four operands are elementwise, and rows of three already mix that family's batches.
    counts = range(4) if len(shared) < 4 else (1, len(shared))
    for chosen in (each for each in subsets(range(len(shared))) if len(each) in counts):
        batched = [at in chosen for at in range(len(shared))]
        rows = [
            evaluate(function, [(x if flag else shared)[at] for at, flag in enumerate(batched)])
            for x in samples
        ]
        for size in (0, 1, 3):
            arrays = [stacks[at][:size] if flag else shared[at] for at, flag in enumerate(batched)]
            results = run_batched(graph, list(map(constant, arrays)), batched)
            for (node, flag), output in zip(results, graph.outputs, strict=True):
                assert node.spec == ((size,) * flag + output.shape, output.dtype)
            for row in range(size):
                for (node, flag), expected in zip(results, rows[row], strict=True):
                    assert_close(node.value[row] if flag else node.value, expected)


@cases(lambda case: case.primitive.decompose and not str(case).endswith(("call", "_rule")))
def test_a_decomposition_has_the_same_value(case):
    arrays = case.arguments()
    decomposed = simplify(traced(lambda *nodes: [case(*nodes)], arrays))
    (found,), expected = evaluate(decomposed, arrays), case.reference(*arrays)
    assert found.dtype == expected.dtype
    assert_close(found, expected)


@cases(lambda case: case.primitive.linear and case.differentiable and str(case) != "pick")
def test_what_claims_to_be_linear_has_no_curvature(case):
    first, second = case.complete(case.arguments(0)), case.complete(case.arguments(1))
    floats = [at for at, x in enumerate(first) if x.dtype.kind == "f"]
    claims = [[at in chosen for at in range(len(first))] for chosen in subsets(floats)]
    claims = list(filter(case.primitive.linear, claims))
    assert claims

    def between(flags, share):
        triples = zip(first, second, flags, strict=True)
        mixed = [x + share * (y - x) if flag else x for x, y, flag in triples]
        return case.apply(*map(constant, mixed)).value

    for flags in claims:
        assert_close(between(flags, 0.25), 0.75 * between(flags, 0) + 0.25 * between(flags, 1))


def declared_axes(case):
    (node,) = traced(lambda *nodes: [case(*nodes)], case.arguments()).outputs
    axes = case.primitive.axes(node)
    assert list(map(len, axes)) == [operand.ndim for operand in node.operands]
    return axes


@cases(lambda case: case.primitive.axes and not case.derives_operands)
def test_a_row_along_a_kept_axis_affects_only_its_own_row(case):
    operands = case.complete(case.arguments())
    before = case.apply(*map(constant, operands)).value
    for position, (x, targets) in enumerate(zip(operands, declared_axes(case), strict=True)):
        others = [case.complete(case.arguments(seed))[position] for seed in range(1, 5)]
        for axis, target in enumerate(targets):
            if target is None or target < 0 or x.shape[axis] == 1:
                continue
            assert x.shape[axis] == before.shape[target]
            for row in range(x.shape[axis]):
                for other in others:
                    changed = [each.copy() for each in operands]
                    changed[position].swapaxes(0, axis)[row] = other.swapaxes(0, axis)[row]
                    after = case.apply(*map(constant, changed)).value
                    assert_close(np.delete(after, row, target), np.delete(before, row, target))


def summed_labels(case):
    rows = declared_axes(case) if case.primitive.axes and not case.derives_operands else []
    return {label for row in rows for label in row if label is not None and label < 0}


@cases(summed_labels)
def test_the_result_is_a_sum_over_the_rows_of_a_summed_axis(case):
    operands, axes = case.complete(case.arguments()), declared_axes(case)
    for label in summed_labels(case):
        halves = [
            [
                x[tuple(part if each == label else slice(None) for each in row)]
                for x, row in zip(operands, axes, strict=True)
            ]
            for part in (slice(1), slice(1, None))
        ]
        found = sum(case.apply(*map(constant, half)).value for half in halves)
        assert_close(found, case.reference(*case.arguments()))

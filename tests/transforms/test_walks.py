"""The forward and reverse walks, on graphs of awkward shapes."""

import sys
import weakref

import numpy as np
import pytest
from differences import assert_close

from autodiff.core.graph import history
from autodiff.core.node import BULKY, constant, full
from autodiff.primitives.indexing import take
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import sum_over
from autodiff.primitives.transcendental import sin
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import forward_jacobian, mirror, reverse_jacobian
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back

ONE = constant(np.float64(1))
both_walks = pytest.mark.parametrize("walk", [push_forward, pull_back])


def leaf(value):
    return constant(np.array(value, float), live=True)


def values(nodes):
    return [None if node is None else node.value.tolist() for node in nodes]


@both_walks
def test_a_chain_may_be_longer_than_the_recursion_limit(walk):
    x = y = leaf(0)
    length = 5 * sys.getrecursionlimit()
    for _ in range(length):
        y = y + x
    assert values(walk(Path([y], [x]), [ONE])) == [length + 1]


@both_walks
def test_shared_nodes_are_visited_once(walk):
    x = y = leaf(0)
    for _ in range(200):
        y = y + y
    assert values(walk(Path([y], [x]), [ONE])) == [2.0**200]


def test_repeated_intermediate_and_unused_ends():
    x, unused = leaf(3), leaf(1)
    y = x * x
    path = Path([y * y, y, y], [x, y, unused])
    assert values(pull_back(path, [ONE, ONE, ONE])) == [120, 20, None]
    assert values(pull_back(path, [None, None, ONE])) == [6, 1, None]
    assert values(push_forward(path, [ONE, ONE, None])) == [126, 7, 7]
    assert values(push_forward(path, [None, None, ONE])) == [None] * 3


@both_walks
def test_nothing_passes_a_blocked_node(walk):
    x = leaf(3)
    y = x * x
    assert values(walk(Path([y * x], [x], blocked=[y]), [ONE])) == [9]


def test_a_path_stops_at_its_oldest_input_or_else_at_the_leaves():
    old = leaf(1)
    middle = sin(old)
    new = leaf(2)
    y = middle * new
    assert Path([y], [new]).nodes == [new, y]
    assert Path([y], [new]).leaves_off
    assert not Path([y], [old, new]).leaves_off
    assert Path([y]).inputs == [old, new]


@both_walks
@pytest.mark.parametrize("size", [1, BULKY + 1])
def test_a_released_graph_cannot_be_walked_again(walk, size):
    x = leaf(np.ones(size))
    y, seeds = sin(sin(x) + 1), [full(x.shape, 1, x.dtype)]
    pull_back(Path([y], [x]), seeds, release=True)
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        walk(Path([y], [x]), seeds)


def test_releasing_frees_saved_values():
    x = leaf(np.ones(BULKY + 1))
    y = sin(sin(x))
    saved = weakref.ref(y.operands[0].value)
    pull_back(Path([y], [x]), [full(x.shape, 1, x.dtype)], release=True)
    assert saved() is None


@pytest.mark.parametrize(
    "entry",
    [
        lambda x, at: take_range(x, 0, at, at + 1),
        lambda x, at: take(x, constant(np.array([at])), 0),
    ],
)
def test_reading_n_entries_builds_one_cotangent_of_length_n(entry):
    x = leaf(np.arange(50))
    y = sum_over(concat([sin(entry(x, at)) for at in range(1, 50)]), [0])
    (gradient,) = pull_back(Path([y], [x]), [ONE])
    assert_close(gradient.value, np.cos(x.value) * (x.value > 0))
    assert [node for node in history([gradient], lambda _: True) if node.size == 50] == [
        x,
        gradient,
    ]


@pytest.mark.parametrize("jacobian", [forward_jacobian, reverse_jacobian])
def test_jacobian_blocks_of_empty_unused_and_constant_ends(jacobian):
    x, scalar, empty = leaf([1, 2]), leaf(3), leaf([])
    outputs, inputs = [x * scalar, ONE, empty, x < scalar], [x, scalar, empty]
    blocks = jacobian(outputs, inputs)
    assert values(blocks[0][:2]) == [[[3, 0], [0, 3]], [1, 2]]
    for row, y in zip(blocks, outputs, strict=True):
        assert [block.shape for block in row] == [y.shape + each.shape for each in inputs]
        assert not any(np.signbit(block.value).any() for block in row)
    assert not any(block.value.any() for row in blocks[1:] for block in row)


@pytest.mark.parametrize("upper", [False, True])
def test_mirror_copies_one_triangle_of_the_whole_matrix(upper):
    inputs, spans = [leaf(np.ones((2, 2))), leaf(1)], [slice(4), slice(4, 5)]
    whole = np.arange(50.0).reshape(2, 5, 5)
    strict = np.triu(whole, 1) if upper else np.tril(whole, -1)
    expected = strict + strict.swapaxes(1, 2) + whole * np.eye(5)

    def blocks(matrix):
        ends = list(zip(inputs, spans, strict=True))
        return [
            [constant(matrix[:, i, j].reshape(2, *x.shape, *y.shape)) for y, j in ends]
            for x, i in ends
        ]

    found = mirror(blocks(whole), inputs, upper)
    assert list(map(values, found)) == list(map(values, blocks(expected)))

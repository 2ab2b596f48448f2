"""What one path changes outside the function is not seen by the others."""

import array
import collections
import itertools

import numpy as np
import pytest
import scipy.sparse

from autodiff import TraceError
from autodiff.func import custom_jvp, grad, traceable, vmap

X = np.array([1.0, -1.0])


class Slotted:
    __slots__ = ("gain",)

    def __init__(self):
        self.gain = 1

    def __getitem__(self, key):
        return self.gain

    def __setitem__(self, key, value):
        self.gain = value


class Shared:
    gain = 1

    def __getitem__(self, key):
        return Shared.gain

    def __setitem__(self, key, value):
        setattr(Shared, "gain", value)  # noqa: B010


@pytest.mark.parametrize(
    "make",
    [
        lambda: collections.deque([1]),
        lambda: collections.defaultdict(lambda: 1),
        lambda: collections.Counter({0: 1, 1: 1}),
        lambda: collections.UserList([1]),
        lambda: bytearray([1]),
        lambda: array.array("d", [1]),
        lambda: np.ones(1, int),
        Slotted,
        Shared,
    ],
)
def test_a_change_on_one_path_is_undone(make):
    gains = make()

    def adapt(x):
        if x > 0:
            gains[0] = 5

    def f(x):
        adapt(x)
        return x * gains[0]

    assert vmap(traceable(f))(X).tolist() == [5, -1]
    assert gains[0] == 1


def test_a_bound_method_leads_to_its_container():
    gains = collections.deque([1.0], maxlen=1)
    push = gains.append

    def f(x):
        if x > 0:
            push(5.0)
        return x * gains[0]

    assert vmap(traceable(f))(X).tolist() == [5, -1]


def test_an_assignment_to_a_class_lasts():
    class Counter:
        calls = 0

    def f(x):
        Counter.calls += 1
        return x * Counter.calls

    assert [grad(traceable(f))(1.0) for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(
    "make",
    [lambda: iter([1, 2] * 9), lambda: itertools.cycle([1, 2]), lambda: (x for x in [1, 2] * 9)],
)
def test_an_iterator_on_one_path_is_refused(make):
    stream = make()

    def skip(x):
        if x < 0:
            next(stream)

    def f(x):
        skip(x)
        return x * next(stream)

    with pytest.raises(TraceError, match="iterators"):
        vmap(traceable(f))(X)


def test_drawing_outside_a_helpers_branch_works():
    stream = iter([2.0])

    def size(x):
        return x if x > 0 else -x

    assert vmap(traceable(lambda x: next(stream) * size(x)))(X).tolist() == [2, 2]


def test_a_helpers_results_keep_sharing_entries():
    def scaled(x):
        whole = 2 * x if x[0] > 0 else 3 * x
        return whole, whole[1:]

    def f(x):
        whole, tail = scaled(x)
        tail *= 10
        return whole.sum()

    assert vmap(traceable(f))(np.array([[1.0, 2], [-1, 2]])).tolist() == [42, 57]


def test_a_change_to_a_sparse_matrix_is_undone():
    matrix = scipy.sparse.csr_array(np.eye(1))

    def f(x):
        if x > 0:
            matrix.data.fill(5)
        return x * matrix.sum()

    assert vmap(traceable(f))(X).tolist() == [5, -1]


def test_a_rule_that_would_miss_a_write_is_refused():
    gain, work = np.ones(1), np.ones(1)
    scaled = custom_jvp(lambda x: gain[0] * x)
    scaled.defjvp(lambda primals, tangents: (scaled(*primals), gain[0] * tangents[0]))

    def f(x, target):
        (gain, work)[target][0] = 3.0
        return scaled(x)

    assert grad(traceable(f))(1.0, 1) == 1
    with pytest.raises(TraceError, match="would not see the write"):
        grad(traceable(f))(1.0, 0)

"""vmap, compiled and not, against a loop."""

import numpy as np
import pytest
from differences import assert_close

from autodiff.func import hessian, jit, vmap

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 5, 5, 5))


@pytest.fixture(
    params=[vmap, lambda *args, **kwargs: jit(vmap(*args, **kwargs))], ids=["plain", "compiled"]
)
def mapped(request):
    return request.param


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_any_batch_size(mapped, dtype):
    function = mapped(hessian(lambda x: x[0] ** 2 * x[1]))
    for size in (0, 1, 2, 7, 16, 33, 1031):
        x = RANDOM.integers(-9, 9, (size, 2)).astype(dtype)
        expected = 2 * np.stack([x[:, 1], x[:, 0], x[:, 0], 0 * x[:, 0]], 1).reshape(size, 2, 2)
        np.testing.assert_array_equal(function(x), expected, strict=True)


@pytest.mark.parametrize(
    ("in_axes", "out_axes"), [((0, 0), 0), ((1, -1), 2), ((None, 1), -1), ([2, None], 1)]
)
def test_axes(mapped, in_axes, out_axes):
    arguments = [x[0] if axis is None else x for x, axis in zip((A, B), in_axes, strict=True)]

    def function(a, b):
        return a @ np.sin(b[:, :2])

    def sample(row):
        pairs = zip(arguments, in_axes, strict=True)
        return [x if axis is None else x.take(row, axis) for x, axis in pairs]

    expected = np.stack([function(*sample(row)) for row in range(5)], out_axes)
    assert_close(mapped(function, in_axes, out_axes)(*arguments), expected)


def test_axes_nest_like_arguments_and_results(mapped):
    def function(tree, pair):
        return {"sum": tree["x"] + pair[0] * pair[1], "shared": (tree["w"] * 2, None)}

    axes = ({"w": None, "x": 1}, 0), {"shared": None, "sum": 1}
    found = mapped(function, *axes)({"x": A[0], "w": B[0, 0]}, [A[1], B[1]])
    assert_close(found["sum"], A[0] + (A[1] * B[1]).T)
    assert_close(found["shared"][0], 2 * B[0, 0])
    assert found["shared"][1] is None


def test_results_that_do_not_depend_on_the_sample_are_repeated(mapped):
    found = mapped(lambda x, w: (1.5, w, x), (0, None))(A[0], B[0, 0])
    for result, expected in zip(
        found, [np.full(5, 1.5), np.tile(B[0, 0], (5, 1)), A[0]], strict=True
    ):
        assert_close(result, expected)


def test_keywords_are_mapped_along_their_first_axis(mapped):
    assert_close(mapped(lambda x, *, y: x - y, 1)(A[0], y=B[0]), A[0].T - B[0])


def test_axis_size_stands_in_for_a_mapped_argument(mapped):
    assert_close(mapped(np.sin, None, axis_size=3)(A[0]), np.sin([A[0]] * 3))


def test_a_mapped_integer_indexes_a_shared_table(mapped):
    function = mapped(lambda table, row: table[row], (None, 0))
    assert_close(function(A[0], np.array([4, -1, 0])), A[0][[4, -1, 0]])
    with pytest.raises(IndexError, match="out of range"):
        function(A[0], np.array([4, 5, 0]))


def test_maps_of_maps(mapped):
    pairs = mapped(vmap(lambda a, b: np.sum((a - b) ** 2), (None, 0)), (0, None))
    assert_close(pairs(A[0], B[0, :3]), np.sum((A[0][:, None] - B[0, :3]) ** 2, -1))


def test_arrays_in_any_layout(mapped):
    function = mapped(lambda x: x[0] * x[1:])
    for x in (A[0].T, A[0, ::-1], A[:, 0], np.broadcast_to(A[0, 0], (5, 5)), A[0].astype(">f8")):
        assert_close(function(x), x[:, :1] * x[:, 1:])

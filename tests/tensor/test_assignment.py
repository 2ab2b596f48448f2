"""Programs that edit arrays do on tensors what they do in NumPy."""

import numpy as np
import pytest

from autodiff import to_tensor
from autodiff.core.graph import history
from autodiff.core.state import setting
from autodiff.func import grad, hessian, jacfwd, jacrev, vmap

X = np.random.default_rng(0).uniform(0.5, 2, (6, 8))
PROGRAMS = """
y[1] = x[0] ** 2
y[1:-1, ::-2] += x[2:, :4]
y[...] = 3; y[0, 0] = x[1, 1]
y[2] = x[None, None, 0]
y[:, None, 2] = x[:, :1]
y[3:3] = 1
y[1:] = y[:-1]
y[1:] += y[:-1]
y[::-1] = y
y *= y; y -= 1; y /= x; y **= 2
y @= x.T @ x
y[[0, 0, 2]] = x[:3] * x[3:]
y[[0, 0, 2], [1, 1, 3]] += x[0, :3]
y[X > 1] = x[0, 0]
y[x > 1] = x[0, 0]
y[x[:, 0] > 1] = x[0]
y[(x[0] > 1) * 2, 1] = x[1]
y.T[(x[0] > 1) * 2, 1] = x[1]
np.add.at(y, [0, 0, 2], x[:3] ** 2)
np.add.at(y[1:], ([0, 0], [1, 1]), 2.0)
np.subtract.at(y, (x[0] > 1) * 2, x[1])
np.multiply(x, x[0], out=y)
np.sin(x[0], y[1])
np.sum(x, 0, out=y[2])
v = y[1]; v[2:4] = x[0, :2] ** 2
v = y[1]; y[:, 2] = 0; y = v
v = y.T; v[1:3, ::-1] = x.T[:2]
v = y.T; v += x.T
v = y.reshape(4, 12); v[1:3, 2:7] = x[:2, :5]
v = y.reshape(4, 12)[1:3, 2:7]; y *= x; y = v
v = y.ravel(); v[5:20] *= v[:15]
v = y.T.ravel(); w = v[1:]; w[0] = 0; y[0] = 9; y = y.ravel() + v
v = y[[0, 1]]; v[0] = 0; y = y[:2] + v
v = y.copy(); y[0] = 0; y = y + v
v = np.broadcast_to(y[0], (3, 8)); y[0] = x[1]; y = v
a, b = np.split(y, 2, 1); a *= b
s = y[0, 0]; t = s; s += 1; y[0, 0] = 5; y[1, 1] = s * t
v = y * y; y[0] = 0; y = v + y
for row in y: row *= x[0]
for i in range(1, 48): y.ravel()[i] += y.ravel()[i - 1] * x.ravel()[i] / 3
for i, j in np.ndindex(6, 8): y[i][j] = y[i - 1][j] / 2 + y[i, j - 1] * x[i, j] / 4
for i, j in np.ndindex(6, 7): y[i, j : j + 2] += y[[i - 1, i], [j, 0]] / 3
""".strip().splitlines()


def as_function(program):
    def function(x):
        names = {"np": np, "X": X, "x": x, "y": x * 1}
        exec(program, names)
        return names["y"]

    return function


def assert_agrees(function, x):
    np.testing.assert_allclose(function(to_tensor(x)).numpy(), function(x), rtol=1e-14)
    batch = np.stack([x, x[::-1]])
    np.testing.assert_allclose(
        vmap(function)(batch), [function(each) for each in batch], rtol=1e-14
    )
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = np.stack([(function(x + step) - function(x - step)) / 2e-6 for step in steps], -1)
    for mode in (jacrev, jacfwd):
        found = mode(function)(x).reshape(slopes.shape)
        np.testing.assert_allclose(found, slopes, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_derivatives(program):
    assert_agrees(as_function(program), X)


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_through_random_views(seed):
    def function(x):
        random = np.random.default_rng(seed)
        views = [x * 1]

        def key(shape):
            return tuple(
                slice(random.integers(n), None, random.choice([1, 2, -1, -3]))
                if random.random() < 0.4
                else int(random.integers(n))
                for n in shape
            )

        for _ in range(60):
            view, other = (views[random.integers(len(views))] for _ in range(2))
            action = random.integers(8)
            if action == 0:
                views.append(view[(*key(view.shape), None)])
            elif action == 1:
                views.append(view.T if random.random() < 0.5 else view.reshape(-1))
            elif action == 2:
                view[random.integers(len(view), size=2)] = np.sin(other[key(other.shape)].sum())
            elif action == 3:
                view[key(view.shape)] += np.sin(other[(0,) * other.ndim])
            else:
                view[key(view.shape)] = np.cos(other[(-1,) * other.ndim])
        return np.concatenate(views, axis=None)

    x = np.random.default_rng(seed).uniform(size=(3, 4, 6))
    np.testing.assert_allclose(function(to_tensor(x)).numpy(), function(x), rtol=0, atol=1e-12)
    step = np.random.default_rng(seed).normal(size=x.shape) * 1e-6
    slope = (function(x + step).sum() - function(x - step).sum()) / 2
    assert np.sum(grad(lambda x: function(x).sum())(x) * step) == pytest.approx(slope, rel=1e-5)


def recurrence(x):
    out = np.zeros_like(x)
    for i in range(len(x)):
        out.T[..., i] = out[i - 1] / (1 + np.ndim(out))
        out[i] += x[i] ** 2
    return out.sum()


@pytest.mark.parametrize("rest", [(), (3,)])
def test_a_loop_over_entries_computes_a_linear_number_of_them(rest):
    def entries_computed(n):
        x = to_tensor(np.ones((n, *rest)), stop_gradient=False)
        ends = [recurrence(x).node, grad(recurrence)(x).node]
        return sum(node.size for node in history(ends, lambda node: True))

    assert entries_computed(800) < 4.1 * entries_computed(200)


def test_second_derivatives_pass_through_queued_writes():
    weights = 2 - 0.5 ** np.arange(40)[::-1]
    np.testing.assert_allclose(hessian(recurrence)(np.ones(40)), np.diag(2 * weights))


@pytest.mark.parametrize("key", [0, slice(1), [0]])
def test_an_overwritten_entry_contributes_exactly_zero(key):
    def function(x):
        y = np.sqrt(x)
        y[key] = 1
        return y.sum()

    assert grad(function)(np.array([0.0, 4.0])).tolist() == [0, 0.25]


def test_editing_an_argument_leaves_the_callers_array_alone():
    def function(x):
        x[0] = x[1] ** 2
        return x.sum()

    x = np.array([1.0, 3.0])
    assert grad(function)(x).tolist() == [0, 7]
    assert x.tolist() == [1, 3]


@pytest.mark.parametrize(
    "edit",
    ["p -= 1", "p[0] = 0; p[1] = 1", "p[[0, 1]] -= 1", "v = p[:]; v -= 1", "np.add.at(p, ..., -1)"],
)
def test_a_live_leaf_is_updated_only_unrecorded_and_keeps_its_identity(edit):
    p = to_tensor([1.0, 2.0], stop_gradient=False)
    before, view = p.node, p[::-1]
    with pytest.raises(ValueError, match="no_grad"):
        exec(edit, {"p": p, "np": np})
    with setting(recording=False):
        exec(edit, {"p": p, "np": np})
        assert (view.tolist(), view.stop_gradient) == ([1, 0], False)
    assert (p.tolist(), before.value.tolist()) == ([0, 1], [1, 2])
    assert (p.node.serial, p.stop_gradient) == (before.serial, False)
    assert p.node.notes is before.notes is not None


@pytest.mark.parametrize("key", [0, [0]])
def test_what_is_written_unrecorded_is_a_constant(key):
    def function(x):
        y = x * 2
        with setting(recording=False):
            y[key] = x[1]
        return y.sum()

    assert grad(function)(np.ones(2)).tolist() == [0, 2]


def test_only_a_scalar_made_by_to_tensor_is_mutable():
    made = alias = to_tensor(1.0)
    made += 1
    assert alias.item() == 2
    with pytest.raises(TypeError, match="immutable scalar"):
        (made * 2)[...] = 0


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        ("y[6] = 0", IndexError, "out of"),
        ("y[[0, 6]] = 0", IndexError, "out of"),
        ("y[0] = x[:, 0]", ValueError, "Cannot broadcast"),
        ("y[[0]] = x", ValueError, "Cannot broadcast"),
        ("y[0] += x", ValueError, "Cannot broadcast"),
        ("y = y.astype(int); y += 0.5", TypeError, "Cannot cast float64 to int64"),
        ("np.broadcast_to(y, (2, 6, 8))[0] = 1", ValueError, "read-only"),
        ("np.multiply.at(y, 0)", ValueError, "operand"),
    ],
)
def test_mistakes(program, error, message):
    with pytest.raises(error, match=message):
        as_function(program)(to_tensor(X))

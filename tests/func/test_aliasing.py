"""Transforms and shared memory: layouts of arguments, overlaps, and writes to captured tensors."""

import numpy as np
import pytest

from autodiff import to_tensor
from autodiff.core.errors import TraceError
from autodiff.func import grad, jit, jvp, scan, traceable, value_and_grad, vmap

X = np.arange(1.0, 7).reshape(2, 3)
LAYOUTS = [
    lambda: X.copy(),
    lambda: np.asfortranarray(X),
    lambda: np.hstack([X, X])[:, :3],
    lambda: np.repeat(X, 2, 1)[:, ::2],
    lambda: X[::-1].copy()[::-1],
]
WRITES = """
a.ravel()[0] = 0
a.reshape(-1)[1] = 0
a.ravel("F")[1] = 0
a[0].ravel()[1] = 0
np.ascontiguousarray(a)[0] = 0
np.asfortranarray(a)[0] = 0
b = a.reshape(-1); a[0] = 0; a = b
a = a * 2; a.reshape(-1)[1] = 0
a = np.zeros_like(a) + a; a.T.reshape(-1)[1] = 0
b = np.zeros((2, 3), order="F"); b.ravel(order="F")[:] = a.ravel(); a = b
b = np.zeros((2, 3), order="F"); b.ravel()[:] = a.ravel(); a = b
np.einsum("ii->i", a[:, 1:])[:] = 0
b = a[0, 1, ...]; b *= 3
b = a[:1, :1].squeeze(); a[0] *= 3; a = b
""".strip().splitlines()


@pytest.mark.parametrize("program", WRITES)
def test_a_write_arrives_where_the_arguments_layout_lets_it(program):
    names = {"np": np, "__name__": __name__}
    exec(f"def f(a):\n    {program}\n    return np.sum(a * a)", names)
    f, traced = names["f"], traceable(names["f"])
    compiled = jit(traced)
    for make in LAYOUTS * 2:
        value, gradient = value_and_grad(traced)(make())
        assert value == compiled(make()) == f(make())
        assert np.vdot(gradient, X) == 2 * value  # Euler's identity for a quadratic form


def clear_first(a):
    a.ravel()[0] = 0
    return a.sum()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("wrapper", [lambda f: f, jit])
def test_a_sample_has_the_layout_of_a_slice(wrapper, axis, order):
    right = list(map(clear_first, np.moveaxis(X.copy(order), axis, 0)))
    assert wrapper(vmap(clear_first, axis))(X.copy(order)).tolist() == right


def double_first(a, b):
    a[0] *= 2
    return np.sum(a * b)


TRANSFORMS = {
    "jit": jit(double_first),
    "jit of traceable": jit(traceable(double_first)),
    "jit of grad": jit(lambda a, b: value_and_grad(double_first)(a, b)[0]),
    "grad": lambda a, b: value_and_grad(double_first)(a, b)[0],
    "grad by both": lambda a, b: value_and_grad(double_first, (0, 1))(a, b)[0],
    "grad of jit": lambda a, b: value_and_grad(jit(double_first), (0, 1))(a, b)[0],
    "jvp": lambda a, b: jvp(double_first, (a, b), (a, b))[0],
    "vmap": lambda a, b: vmap(double_first)(a[None], b[None])[0],
    "vmap with one shared": lambda a, b: vmap(double_first, (0, None))(a[None], b)[0],
    "jit of vmap": lambda a, b: jit(vmap(double_first))(a[None], b[None])[0],
    "scan": lambda a, b: scan(lambda c, _: (c, double_first(*c)), (a, b), length=1)[1][0],
}


@pytest.mark.parametrize("convert", [np.array, to_tensor])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_write_reaches_another_argument_or_is_refused(name, convert):
    function, x = TRANSFORMS[name], convert([1.0, 2, 3, 4])
    for _ in range(2):  # the overlapping calls then meet a trace of separate arguments
        assert function(x[::2], x[1::2]) == 16
    for a, b, right in (x, x, 33), (x[:2], x[:2], 8), (x[1:3], x[:2], 16), (x, x[::-1], 28):
        if name in ("jit", "jit of traceable", "grad by both", "grad of jit", "jvp"):
            assert function(a, b) == right
            continue
        with pytest.raises(TraceError, match=r"test_aliasing\.py:\d+: .* shares memory"):
            function(a, b)
    assert x.tolist() == [1, 2, 3, 4]


def test_overlapping_arguments_are_fine_where_no_write_could_show():
    def add(a, b):
        a += b
        return a

    x = np.array([1.0, 2.0])
    assert jit(add)(x, x).tolist() == [2, 4]
    assert grad(np.dot)(x, x).tolist() == [1, 2]


def test_a_write_is_passed_on_entry_by_entry():
    def f(a, b, c):
        a[0] = 7
        b[1:] *= c[:-1]
        c[c > 20] = 0.5
        return a @ b + c.sum()

    def views(x):
        return x[:3], x[1:4], x[2:]

    x = np.arange(2.0, 7)
    assert jit(f)(*views(x)) == f(*views(x.copy()))
    slopes = np.zeros(5)
    for part, slope in zip(views(slopes), grad(f, (0, 1, 2))(*views(x)), strict=True):
        part += slope
    assert slopes.tolist() == grad(lambda x: f(*views(x)))(x).tolist()


@pytest.mark.parametrize("prepare", [lambda f: f, traceable], ids=["plain", "traceable"])
def test_a_plain_argument_may_overlap_if_it_is_read_before_the_write(prepare):
    def before(a, b):
        a -= b
        return a @ a + a.sum()

    def in_turn(a, b):
        for i in range(2):
            a[i] -= b[i]
        return a.sum()

    def waiting(a, b):
        return b @ np.multiply(a, 2, out=a)

    x = np.array([1.0, 2.0])
    assert grad(prepare(before))(x, x).tolist() == [1, 1]
    with pytest.warns(RuntimeWarning, match="shares memory"):
        assert grad(prepare(in_turn))(x, x).tolist() == [1, 1]
    for f in waiting, double_first:
        with pytest.raises(TraceError, match="shares memory"):
            grad(prepare(f))(x, x)


@pytest.mark.parametrize("make", [np.array, np.float64, float])
def test_an_array_without_axes_is_edited_in_place_and_a_scalar_is_not(make):
    def f(a):
        b = a
        a *= 3
        return 1 * b

    right = f(make(1.0))
    compiled = jit(f)
    compiled(np.array(1.0)), compiled(np.float64(1))
    assert compiled(make(1.0)) == compiled(a=make(1.0)) == grad(f)(make(1.0)) == right


def test_a_traceable_step_sees_its_writes_to_a_plain_array():
    def total(x, scan):
        state = np.ones(1)

        def step(total, entry):
            state[0] += entry if entry > 1 else 2 * entry
            return total + state[0], total

        return scan(traceable(step) if scan is not python_scan else step, 0.0, x)[0]

    x = np.array([1.0, 2.0, 3.0])
    for function in value_and_grad(total), jit(value_and_grad(total), static_argnums=1):
        value, gradient = function(x, scan)
        assert (value, gradient.tolist()) == (total(x, python_scan), [6, 2, 1])


def test_a_carry_that_comes_to_overlap_is_refused():
    def step(carry, _):
        return (carry[0], carry[0]), double_first(*carry)

    with pytest.raises(TraceError, match="shares memory"):
        scan(step, (np.ones(2), np.ones(2)), length=2)


def python_scan(step, carry, xs):
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.stack(ys)


def python_vmap(f):
    return lambda xs: np.stack([f(x) for x in xs])


def doubling(x, scan, vmap):
    state = x.copy()

    def step(total, entry):
        state[0] = entry * state[0]
        return total + state[0], total

    return scan(step, 0.0, x)[0] + state.sum()


def through_a_view(x, scan, vmap):
    state = np.zeros_like(x, shape=200)
    for i in range(9):  # so that writes are waiting when the loop begins
        state[i] = x[0]
    tail = state[1:]

    def step(total, entry):
        state[2] += entry
        return total + tail[1], total

    return scan(step, 0.0, x)[0] + tail.sum()


def nested(x, scan, vmap):
    count = np.zeros_like(x)

    def outer(total, a):
        own = x.copy()

        def inner(total, b):
            count[1] += a * b
            own[0] += count[1]
            return total + own[0], total

        return scan(inner, total, x)[0] + own[0], total

    return scan(outer, 0.0, x)[0] + count[1]


def accumulating_samples(x, scan, vmap):
    seen = np.zeros_like(x)

    def sample(entry):
        seen[0] += entry
        return seen[0] * entry

    return vmap(sample)(x) @ x + seen[0]


def own_copies(x, scan, vmap):
    def sample(entry):
        own = x.copy()
        own[0] *= entry
        return own.sum()

    return (
        vmap(sample)(x) @ x + scan(lambda total, entry: (total + sample(entry), total), 0.0, x)[0]
    )


@pytest.mark.parametrize(
    "program", [doubling, through_a_view, nested, accumulating_samples, own_copies]
)
def test_a_body_writes_to_what_it_captures_as_a_python_loop_does(program):
    def right(x):
        return program(x, python_scan, python_vmap)

    def f(x):
        return program(x, scan, vmap)

    x = np.array([1.5, 2.0, -0.5])
    slopes = [right(x + 1e-30j * step).imag * 1e30 for step in np.eye(3)]
    for function in value_and_grad(f), value_and_grad(traceable(f)), jit(value_and_grad(f)):
        value, gradient = function(x)
        assert value == pytest.approx(right(x), rel=1e-14)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-14)
    np.testing.assert_allclose(vmap(f)(np.stack([x, -x])), [right(x), right(-x)], rtol=1e-14)


@pytest.mark.parametrize("convert", [np.array, to_tensor])
def test_each_sample_has_its_own_copy_of_a_shared_argument(convert):
    runs = []

    def sample(x, work):
        runs.append(x)
        work[0] += x
        return work[0]

    work = convert([10.0])
    assert vmap(sample, (0, None))(np.array([1.0, 2.0]), work).tolist() == [11, 12]
    assert (work.tolist(), len(runs)) == ([10], 1)


@pytest.mark.parametrize(
    "loop",
    [lambda f, xs: scan(f, 0.0, xs)[1], lambda f, xs: vmap(f, (None, 0))(0.0, xs)[1]],
    ids=["scan", "vmap"],
)
def test_state_in_a_captured_plain_array_is_refused_and_scratch_is_not(loop):
    state, xs = np.ones(1), np.array([1.0, 2.0])

    def doubling(carry, x):
        state[0] *= 2
        return carry, x * state[0]

    def scratch(carry, x):
        state[0] = 3
        return carry, x * state[0]

    with pytest.raises(TraceError, match=r"test_aliasing\.py:\d+: .* plain array"):
        loop(doubling, xs)
    assert loop(scratch, xs).tolist() == [3, 6]


@pytest.mark.parametrize("i", [0, 1, 2])
def test_a_row_or_a_window_at_an_unknown_index_is_a_view(i):
    def f(x, i):
        y = x * 1
        row, window, column = y[i], y[i : i + 2, 1:], y[:, i]
        row[0] = 5
        y[1] *= 3
        window += column[:2, None]
        row[1:][::-1][0] += 1
        return y * np.sum(row) + np.sum(window)

    x = np.arange(12.0).reshape(4, 3)
    np.testing.assert_array_equal(jit(f)(x, i), f(x, i))
    np.testing.assert_array_equal(f(to_tensor(x), to_tensor([i])[0]).numpy(), f(x, i))

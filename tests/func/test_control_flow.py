"""`while_loop`, `fori_loop`, `cond` and `checkpoint`, against the same program in plain Python."""

import functools
import tracemalloc

import numpy as np
import pytest
from differences import assert_close

import autodiff
from autodiff.control import reverse_while
from autodiff.core import trees
from autodiff.func import (
    checkpoint,
    cond,
    custom_jvp,
    custom_vjp,
    fori_loop,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jit,
    scan,
    traceable,
    value_and_grad,
    vmap,
    while_loop,
)

random = np.random.default_rng(0)


class Traced:
    while_loop, fori_loop, cond, scan = map(staticmethod, (while_loop, fori_loop, cond, scan))


class Plain:
    @staticmethod
    def while_loop(test, body, value):
        while test(value):
            value = body(value)
        return value

    @staticmethod
    def fori_loop(lower, upper, body, value):
        for i in range(lower, upper):
            value = body(i, value)
        return value

    @staticmethod
    def cond(pred, first, second, *operands):
        return (first if pred else second)(*operands)

    @staticmethod
    def scan(step, carry, entries):
        for entry in entries:
            carry, _ = step(carry, entry)
        return carry, None


def written(array, key, value):
    array = array.copy()
    array[key] = value
    return array


def growth(c, x):
    """Some samples take no step."""
    state = {"y": x[0], "z": (x[1:],)}
    found = c.while_loop(
        lambda s: s["y"] < 0.8,
        lambda s: {"y": s["y"] * 1.3 + 0.01 * s["z"][0][0], "z": (np.sin(s["z"][0] + s["y"]),)},
        state,
    )
    return found["y"] * np.sum(found["z"][0] ** 2)


def series(c, x):
    def add_term(state):
        k, total = state
        return k + 1, total + np.sin(x[k] * x[0])

    # The index would leave the array in the step after the last.
    return c.while_loop(lambda s: s[0] < 9 * x[1], add_term, (0, 0.0))[1] ** 2


def nested(c, x):
    def inner(i, y):
        halved = c.while_loop(lambda v: v > x[i], lambda v: 0.7 * np.sqrt(v * v - x[i] ** 2), y)
        return c.cond(halved > 0.2, lambda v: np.log(v - 0.2) ** 2, lambda v: v + x[1], halved)

    def step(y, entry):
        return c.fori_loop(1, (4 * entry).astype(int), inner, y + entry), None

    return c.scan(step, x[0], x[:3])[0]


def queue(c, x):
    def body(state):
        k, y = state
        return k + 1, written(y, k + 1, np.sin(y[k]) * x[k % 9] + y[k + 1])

    start = np.resize(np.arange(9), 40)
    return np.sum(c.while_loop(lambda s: s[0] < 39 * x[2], body, (0, x[start]))[1] ** 2)


def sides(c, x):
    def solved(x):
        return np.sum(np.linalg.solve(np.maximum(x[0] - 0.5, 0) * np.eye(2), x[1:3]))

    def indexed(x):
        return np.sqrt(0.5 - x[0]) * x[(17 * x[0]).astype(int)]

    return c.cond(x[0] > 0.5, solved, indexed, x)


def independent(c, x):
    def body(i, state):
        total, squares, counts, _ = state
        bin_ = (3 * x[i]).astype(int)
        total = total + c.cond(x[i] > 0.4, lambda: x[i] * x[i - 1], lambda: -x[(i + 1) % 9])
        squares = written(squares, 8 - i, squares[8 - i] * x[i] ** 2)
        return total, squares, written(counts, bin_, counts[bin_] + x[i] ** 3), np.cos(x[i])

    total, squares, counts, last = c.fori_loop(0, 9, body, (0.0, x, 0 * x[:3], 0.0))
    return total * last + squares @ x + np.sum(counts**2)


def triangle(c, x):
    def row(i, total):
        return c.fori_loop(i + 1, 9, lambda j, s: s + 1 / (x[i] + x[j] * (j - i)), total)

    def substitute(i, y):
        return written(y, i, c.fori_loop(0, i, lambda j, s: s - x[i - j] * y[j], y[i]))

    return c.fori_loop(0, 9, row, 0.0) * np.sum(c.fori_loop(0, 9, substitute, x))


PROGRAMS = [growth, series, nested, queue, sides, independent, triangle]
SAMPLES = random.uniform(0.05, 0.95, (11, 9))


def first_order(f):
    return lambda x: (value_and_grad(f)(x), jacfwd(f)(x))


def assert_trees_close(found, expected, tolerance=1e-10):
    for a, b in zip(trees.flatten(found)[0], trees.flatten(expected)[0], strict=True):
        assert np.isfinite(b).all()
        assert_close(a, b, tolerance)


def each_sample(f, samples):
    rows = [trees.flatten(f(x))[0] for x in samples]
    return [np.stack(column) for column in zip(*rows, strict=True)]


@functools.cache
def compiled(program):
    return jit(first_order(functools.partial(program, Traced)))


@pytest.mark.parametrize("program", PROGRAMS)
def test_both_modes_give_the_derivative_of_the_plain_program(program):
    traced, plain = (first_order(functools.partial(program, c)) for c in (Traced, Plain))
    expected = each_sample(plain, SAMPLES)
    assert_trees_close(each_sample(traced, SAMPLES[:2]), [x[:2] for x in expected])
    assert_trees_close(each_sample(compiled(program), SAMPLES), expected)
    assert_trees_close(vmap(traced)(SAMPLES), expected)
    assert_trees_close(jit(vmap(traced))(SAMPLES), expected)
    total = jit(grad(lambda x: np.sum(vmap(functools.partial(program, Traced))(x))))
    assert_close(total(SAMPLES), expected[1], 1e-10)


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("program", [growth, series, sides, independent])
def test_second_derivatives(program, outer):
    expected = each_sample(hessian(functools.partial(program, Plain)), SAMPLES[:3])
    found = jit(outer(grad(functools.partial(program, Traced))))
    assert_trees_close(each_sample(found, SAMPLES[:3]), expected)


def test_the_fourth_derivative_of_a_square_root_by_iteration():
    def root(a):
        return while_loop(lambda s: s[0] < 9, lambda s: (s[0] + 1, (s[1] + a / s[1]) / 2), (0, a))[
            1
        ]

    a = np.linspace(0.5, 2, 5)
    assert_close(jit(vmap(grad(grad(grad(grad(root))))))(a), -15 / 16 * a**-3.5, 1e-11)


@pytest.mark.parametrize(("digits", "most"), [((5, 4), 4099), ((2, 1), 515), ((2, 2), 515)])
def test_reverse_mode_needs_no_bound_on_the_steps(digits, most, monkeypatch):
    monkeypatch.setattr(reverse_while, "SMALL_CARRIES", reverse_while.Digits(*digits))

    def decayed(x, n):
        def step(s):
            return s[0] + 1, s[1] / (1 + s[1])

        return np.sum(while_loop(lambda s: s[0] < n, step, (0, x))[1])

    x, counts = SAMPLES[0], np.array([0, 1, 2, 3, 4, 5, 15, 16, 17, 33, 255, 256, 257, most])
    expected = 1 / (1 + counts[:, None] * x) ** 2
    slopes = jit(grad(decayed))
    np.testing.assert_allclose([slopes(x, n) for n in counts], expected, 1e-11)
    np.testing.assert_allclose(jit(vmap(grad(decayed), (None, 0)))(x, counts), expected, 1e-11)


def test_the_slots_of_a_while_are_changed_in_place():
    report = compiled(queue).explain(SAMPLES[0])
    assert "while it runs" in str(report)
    assert "copied: [76" not in str(report)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_exactly_max_steps_are_allowed(wrap):
    def doubled(x):
        return while_loop(lambda v: v < 8, lambda v: 2 * v, x, max_steps=3)

    value, slopes = wrap(doubled), wrap(vmap(grad(doubled)))
    with pytest.raises(RuntimeError, match=r"test_control_flow\.py.*max_steps"):
        value(0.9)
    with pytest.raises(RuntimeError, match="max_steps"):
        slopes(np.array([1.0, 0.0, 3.0]))
    assert value(1.0) == 8
    np.testing.assert_array_equal(slopes(np.array([1.0, 9.0, 3.0])), [8, 1, 4])
    assert while_loop(lambda v: v < 0, lambda v: v, 1.0, max_steps=0) == 1


def test_a_loop_that_takes_no_step_checks_nothing():
    def last(x, k, n):
        return fori_loop(0, n, lambda i, s: s + x[k], 0.0)

    assert jit(last)(np.ones(3), 7, 0) == 0
    with pytest.raises(IndexError):
        jit(last)(np.ones(3), 7, 1)


def test_the_side_not_chosen_may_never_end():
    def climb(x):
        return cond(x > 0, lambda: while_loop(lambda v: v < 5, lambda v: 2 * v, x), lambda: x)

    np.testing.assert_array_equal(jit(vmap(climb))(np.array([-1.0, 0.0, 3.0])), [-1, 0, 6])


def slope_of_reciprocal(x):
    return -np.linalg.solve(x * x * np.eye(2), np.ones(2))[0]


by_forward_rule, by_reverse_rule = custom_jvp(lambda x: 1 / x), custom_vjp(lambda x: 1 / x)
by_forward_rule.defjvp(lambda x, t: (by_forward_rule(*x), t[0] * slope_of_reciprocal(*x)))
by_reverse_rule.defvjp(lambda x: (1 / x, x), lambda x, g: (g * slope_of_reciprocal(x),))


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("reciprocal", [by_forward_rule, by_reverse_rule])
def test_a_users_rule_raises_only_where_its_function_is_chosen(reciprocal):
    def chosen(x):
        return cond(x > 0, reciprocal, lambda x: x, x)

    def looped(x):
        return while_loop(lambda s: s[0] > 0, lambda s: (-1.0, reciprocal(s[1])), (x, x))[1]

    x = np.array([0.0, 2.0])
    for f in chosen, looped, traceable(lambda x: reciprocal(x) if x > 0 else x):
        for mode in grad, jacfwd:
            assert_close(vmap(mode(f))(x), [1, -1 / 4])
            assert_close([mode(jit(f))(entry) for entry in x], [1, -1 / 4])
        assert_close(grad(lambda x, f=f: vmap(f)(x).sum())(x), [1, -1 / 4])
    assert_close(jit(vmap(hessian(chosen)))(x), [0, 1 / 4])
    with pytest.raises(np.linalg.LinAlgError):
        vmap(grad(lambda x: cond(x < 1, reciprocal, abs, x)))(x)


def clashing(c, x):
    """Two steps write to each entry, so they must go in order."""
    return c.fori_loop(0, 9, lambda i, y: written(y, i // 2, x[i] ** 2), x) @ x


def only_read(c, x):
    y, total = c.fori_loop(0, 9, lambda i, s: (s[0], s[1] + s[0][i] * x[8 - i]), (x * x, 0.0))
    return total * y[0]


def overlapping(c, x):
    def row(i, total):
        return c.fori_loop(0, 3, lambda j, s: s + x[2 * i + j + 1] * (x * x[i])[3 * j + i], total)

    return c.fori_loop(0, 3, row, 0.0)


def out_of_range_unless_chosen(c, x):
    def entry(x):
        return x[(17 * x[0]).astype(int)] ** 2

    def in_loop(x):
        return c.scan(lambda total, y: (total + entry(x) * y, None), 0.0, x[:3])[0]

    in_call = checkpoint(entry) if c is Traced else entry
    return c.cond(x[0] < 0.5, lambda x: in_loop(x) * in_call(x), np.sum, x)


@pytest.mark.parametrize("program", [clashing, only_read, overlapping, out_of_range_unless_chosen])
def test_steps_and_sides_that_need_care(program):
    traced, plain = (first_order(functools.partial(program, c)) for c in (Traced, Plain))
    assert_trees_close(vmap(traced)(SAMPLES), each_sample(plain, SAMPLES))


def test_writes_to_captured_tensors_follow_the_branch_and_the_loop():
    def f(x):
        y = x.copy()

        def mark(i, _):
            cond(x[i] > 0.5, lambda: y.__setitem__(i, 2 * y[i]), lambda: None)

        fori_loop(0, len(x), mark, None)
        return y

    assert_close(jit(f)(SAMPLES[0]), np.where(SAMPLES[0] > 0.5, 2, 1) * SAMPLES[0])


def test_independent_steps_leave_no_loop():
    report = compiled(independent).explain(SAMPLES[0])
    assert "scan" not in report.kernels[0].operations


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, r"shape \(2,\); it must be one", lambda: cond(np.ones(2), abs, abs, 1.0)),
        (TypeError, "cond_fun returns None", lambda: while_loop(lambda v: None, abs, 1.0)),
        (TypeError, "one integer, not float64", lambda: fori_loop(0, 2.5, max, 1.0)),
        (ValueError, "max_steps is -1", lambda: while_loop(bool, abs, 1.0, max_steps=-1)),
        (
            TypeError,
            r"while_loop's carry starts as float64 of shape \(2,\)",
            lambda: while_loop(np.all, np.sum, np.ones(2)),
        ),
        (
            TypeError,
            "Make them alike",
            lambda: jit(lambda x: cond(x[0], abs, np.sum, x))(SAMPLES[0]),
        ),
        (
            autodiff.TraceError,
            "writes to an array",
            lambda: grad(checkpoint(lambda x: x.fill(0) or x[0]))(np.ones(2)),
        ),
    ],
)
def test_mistakes(error, message, call):
    with pytest.raises(error, match=message):
        call()


def layers(wrap, weights, x, length=10):
    def block(x, scale=1.0):
        for _ in range(length):
            x = np.sin(scale * x * weights[0]) + weights[1]
        return {"x": x}

    for _ in range(4):
        x = wrap(block)(x, scale=0.9)["x"]
    return np.sum(x)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
@pytest.mark.parametrize("derivative", [first_order, hessian, lambda f: jacrev(jacrev(grad(f)))])
def test_a_checkpoint_changes_no_value(derivative, wrap):
    saved, kept = (lambda w, c=c: layers(c, w, w[::-1] * 2, 2) for c in (checkpoint, lambda f: f))
    assert_trees_close(wrap(derivative(saved))(SAMPLES[0, :2]), derivative(kept)(SAMPLES[0, :2]))


def test_a_checkpoint_saves_memory():
    x, peaks = np.ones(20_000), []
    for wrap in (checkpoint, lambda f: f):
        gradient = grad(lambda x, wrap=wrap: layers(wrap, (0.5, 0.1), x))
        gradient(x)
        tracemalloc.start()
        gradient(x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < 0.6 * peaks[1]
    gradient = jit(grad(lambda x: layers(checkpoint, (0.5, 0.1), x, 2)))
    assert gradient.explain(x).kernels[0].operations["after"]

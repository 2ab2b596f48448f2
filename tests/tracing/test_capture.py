"""Loops and branches as people write them, against plain Python and its unrolled gradient."""

import dataclasses
import itertools
import math
import warnings

import numba
import numpy as np
import pytest
from differences import assert_close

import autodiff
from autodiff.func import (
    fori_loop,
    grad,
    hessian,
    jacobian,
    jit,
    traceable,
    value_and_grad,
    vmap,
    while_loop,
)
from autodiff.tracing.capture import drivers
from autodiff_perf import existing_code, loop_cases

SIZE = 600
random = np.random.default_rng(0)
X = random.uniform(0.1, 0.9, SIZE)
POINTERS = np.cumsum([0, *random.integers(0, 6, SIZE)])
COLUMNS = random.integers(0, SIZE, POINTERS[-1]).astype(np.int32)
WEIGHTS = random.normal(size=POINTERS[-1])
COEFFICIENTS = [1 / (k + 1) for k in range(SIZE)]


def rows(x, pointers=POINTERS, columns=COLUMNS):
    y = np.zeros(len(x))
    for i in numba.prange(len(x)):
        for k in range(pointers[i], pointers[i + 1]):
            y[i] += WEIGHTS[k] * x[columns[k]]
    return np.sum(y**2)


def transposed_rows(x, pointers=POINTERS, columns=COLUMNS):
    y = np.zeros(len(x))
    for i in range(len(x)):
        for k in range(pointers[i], pointers[i + 1]):
            y[columns[k]] += WEIGHTS[k] * x[i]
    return np.sum(y**2)


def forces(x):
    points, out = x[:120].reshape(40, 3), np.zeros((40, 3))
    for i in range(40):
        for j in range(i):
            d = points[i] - points[j]
            f = d / (d @ d + 0.1)
            out[i] += f
            out[j] -= f
    return np.sum(out**2)


def flat_points(x):
    total = 0
    for i in range(len(x) // 3 - 1):
        total += np.linalg.norm(x[3 * i : 3 * i + 3] - x[3 * (i + 1) : 3 * i + 6])
    return total


def periodic(x):
    u, out = x.reshape(20, 30), np.empty((20, 30))
    for i in range(20):
        row = out[i]
        for j in range(30):
            row[j] = u[(i + 1) % 20, j] * u[i, j - 1] + (u[i - 1][j] if i > 0 else 1.0)
    return np.sum(np.sin(out))


def product(x):
    a, c = x.reshape(20, 30), np.zeros((20, 20))
    for i in range(20):
        for j in range(20):
            for k in range(30):
                c[i, j] += a[i, k] * a[j, k]
    return np.sum(c**2)


def scratch(x):
    work, total = np.empty(2), 0.0
    for i, (a, b) in enumerate(zip(x[1:], x[:-1], strict=True)):
        work[0], work[1] = a * i, b
        if a < 0.3:
            continue
        total += work[0] * work[1] * COEFFICIENTS[i]
    return total


def histogram(x):
    counts, sums = np.zeros(8, dtype=np.int64), np.zeros(8)
    for value in x:
        at = int(8 * value)
        counts[at] += 1
        sums[at] += value**2
    return np.sum(sums / counts)


INDEPENDENT = [rows, transposed_rows, forces, flat_points, periodic, product, scratch, histogram]


def thomas(x):
    c, d = np.zeros(len(x)), x.copy()
    for i in range(1, len(x)):
        c[i] = 1 / (3 + x[i] - c[i - 1])
        d[i] = (d[i] + d[i - 1]) * c[i]
    for i in reversed(range(len(x) - 1)):
        d[i] += c[i] * d[i + 1]
    return d @ x


def two_buffers(x):
    u, v = x[:50].copy(), np.zeros(50)
    for _ in range(41):
        for i in range(1, 49):
            v[i] = u[i] + 0.2 * (u[i - 1] - 2 * u[i] + u[i + 1]) * x[i]
        u, v = v, u
    return np.sum(u**2) - np.sum(v)


def sweeps(x):
    u, change = np.zeros(40), 1.0
    while change > 1e-3:
        change = 0.0
        for i in range(1, 39):
            new = (u[i - 1] + u[i + 1] + x[i]) / (3 + x[i + 1])
            change = max(change, abs(new - u[i]))
            u[i] = new
    return np.sum(u**2)


def conjugate_gradients(x):
    b, diagonal = x[:40], 1 + x[40:80]
    y, r, p = np.zeros(40), b.copy(), b.copy()
    for _ in range(200):
        q, before = diagonal * p, r @ r
        step = before / (p @ q)
        y += step * p
        r -= step * q
        if np.sqrt(r @ r) < 1e-6:
            break
        p = r + (r @ r) / before * p
    else:
        raise RuntimeError("no convergence")
    return y @ y


def first_is_none(x):
    previous, total = None, 0.0
    for value in x:
        if previous is not None:
            total += np.sin(previous * value) ** 2
        previous = value
    return total


def search(x):
    low, high = 0, len(x) - 1
    table = np.cumsum(x)
    while True:
        middle = (low + high) // 2
        if high - low <= 1:
            return table[low] * x[high]
        elif table[middle] < 100 * x[0]:
            low = middle
        else:
            high = middle


def largest(x):
    best, where = -np.inf, -1
    for i in range(len(x)):
        if x[i] * x[i - 1] > best:
            best, where = x[i] * x[i - 1], i
    return best + x[where] ** 2


def cholesky(x):
    a = np.outer(x[:14], x[:14]) + np.eye(14)
    factor = np.zeros_like(a)
    for i in range(14):
        for j in range(i + 1):
            s = a[i, j]
            for k in range(j):
                s -= factor[i, k] * factor[j, k]
            factor[i, j] = math.sqrt(s) if i == j else s / factor[j, j]
    return factor.sum()


def compaction(x):
    out, count = np.zeros(len(x)), 0
    for i in range(len(x)):
        if x[i] > 0.5:
            out[count] = x[i] ** 2
            count += 1
    return out @ x / count


def state_in_a_tuple(x):
    def advance(state, push):
        return [state[1], math.sin(state[0]) * push], state[0]

    state, total = [0, x[0]], np.float32(0)
    for push in x:
        state, old = advance(state, push)
        total = total + old
    return total


def halving(x):
    t, count = x[0] * 100, 0
    while t > 1 and count < 50:
        k = 0
        while not t * 0.9**k < 0.6 * t + x[1]:
            k += 1
        t, count = t * 0.9**k - x[2], count + 1
    return t * count


IN_ORDER = [thomas, two_buffers, sweeps, conjugate_gradients, first_is_none, search, largest]
IN_ORDER += [cholesky, compaction, state_in_a_tuple, halving]


def assert_compiles_right(f, *others):
    """Gives the operations in the kernel."""
    function = traceable(f)
    compiled = jit(value_and_grad(function))
    value, gradient = compiled(X, *others)
    assert_close(value, f(X, *others), 1e-11)
    assert_close(gradient, grad(function)(X, *others), 1e-10)
    return compiled.explain(X, *others).kernels[0].operations


@pytest.mark.parametrize("f", INDEPENDENT)
def test_independent_steps_become_array_operations(f):
    operations = assert_compiles_right(f)
    assert not operations["scan"]
    assert operations.total() < 400


@pytest.mark.parametrize("f", IN_ORDER)
def test_other_steps_become_a_loop(f):
    operations = assert_compiles_right(f)
    assert operations["scan"]
    assert operations.total() < 1500


@pytest.mark.parametrize("f", [rows, transposed_rows])
def test_the_rows_of_a_matrix_may_be_arguments(f):
    assert assert_compiles_right(f, POINTERS, COLUMNS).total() < 300


@pytest.mark.parametrize("f", [search, largest, halving, conjugate_gradients])
def test_each_sample_goes_its_own_way(f):
    samples, function = random.uniform(0.1, 0.9, (9, SIZE)), grad(traceable(f))
    assert_close(jit(vmap(function))(samples), np.stack([*map(function, samples)]), 1e-10)


@pytest.mark.parametrize("case", loop_cases.LOOPS, ids=lambda case: case.name)
def test_the_benchmarks_loops_have_code_of_one_size(case):
    sizes, plain = [], dataclasses.replace(case, function=case.function.py_func)
    for size in (100, 300):
        inputs, gradient = case.arguments(size), jit(grad(case.function))
        plain.check(tuple(map(np.asarray, inputs)), gradient(*inputs))
        (kernel,) = gradient.explain(*inputs).kernels
        sizes.append(kernel.operations)
        assert bool(kernel.operations["scan"]) == (case.name == "pendulum_chain")
        assert bool(kernel.operations["gather"]) == (
            case.name in ("pendulum_chain", "surface_area")
        )
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("case", loop_cases.ITERATIONS, ids=lambda case: case.name)
def test_the_benchmarks_iterations(case):
    inputs = case.inputs(37)
    case.check(inputs, jit(vmap(jacobian(case.ours("float64"))))(*inputs))


def guarded_secant(x):
    a, b = 0.5, 2.0
    for _ in range(100):
        fa, fb = a**3 + x[0] * a - x[1], b**3 + x[0] * b - x[1]
        c = b - fb * (b - a) / (fb - fa) if fb != fa else b
        if c < 0.0:
            c = 0.5 * b
        if abs(c - b) < 1e-13:
            return c
        a, b = b, c
    raise RuntimeError("no convergence")


def table_of_ranges(x):
    for k in range(4):
        if k <= x[0] <= k + 1 and 0.0 < x[1] <= 10.0 - k:
            return x[0] ** (k + 1) * x[1]
    raise ValueError("outside the table")


def no_final_else(x):
    if x[0] < 1.0:
        return x[1] / (1.0 - x[0])
    elif x[0] >= 1.0:
        return x[1] * x[0]


def masked_update(x):
    out, large = np.zeros_like(x), x > 1.0
    out[large] = np.log(x[large] - 1)
    out[x < 1] += 2 * x[x < 1] ** 2
    return out * x[large].mean()


def many_ifs(x):
    total = x[0]
    for k in [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]:
        if np.sin(k * x[1]) > 0:
            total = total * x[1] + k
    return total


@pytest.mark.parametrize(
    "f", [guarded_secant, table_of_ranges, no_final_else, masked_update, many_ifs]
)
def test_small_functions_with_exits(f):
    samples, step = np.array([[0.7, 1.6], [1.3, 2.1], [2.5, 0.4]]), 1e-6 * np.eye(2)
    expected = [np.transpose([(f(x + h) - f(x - h)) / 2e-6 for h in step]) for x in samples]
    assert_close(jit(vmap(jacobian(traceable(f))))(samples), np.array(expected), 1e-7)


def positive_logs(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] <= 0:
            raise ValueError("not positive")
        total += math.log(x[i])
    return total


@pytest.mark.parametrize(
    ("f", "good", "error", "message"),
    [
        (positive_logs, X, ValueError, "not positive"),
        (guarded_secant, X[:2], RuntimeError, "no convergence"),
        (table_of_ranges, X[:2], ValueError, "outside the table"),
        (no_final_else, X[:2], TypeError, "returns None"),
    ],
)
def test_a_raise_is_a_check_at_run_time(f, good, error, message):
    gradient, bad = jit(grad(traceable(f))), good.copy()
    bad[0] = -1 if f is positive_logs else np.nan
    with pytest.raises(error, match=message):
        gradient(bad)
    assert_close(gradient(good), grad(traceable(f))(good), 1e-10)


class Tally:
    total = 0.0


def appends(x):
    terms = []
    for i in range(len(x)):
        terms.append(x[i] * x[i - 1] + i)
    return sum(terms)


def sets_an_attribute(x):
    tally = Tally()
    for i in range(len(x)):
        tally.total += x[i] * x[i - 1]
    return tally.total


def growing_slices(x):
    total = 0.0
    for i in range(1, len(x)):
        total += np.max(x[:i]) * x[i]
    return total


def clipped_slices(x):
    total = 0.0
    for i in range(len(x)):
        total += np.mean(x[i : i + 5]) ** 2
    return total


def draws(x):
    generator, total = np.random.default_rng(1), 0.0
    for i in range(len(x)):
        total += x[i] ** 2 * generator.normal()
    return total


def consumes(x):
    counter, total = itertools.count(), 0.0
    for i in range(len(x)):
        total += x[i] ** 2 * next(counter)
    return total


def catches(x):
    total = 0.0
    for i in range(len(x)):
        try:
            total += x[i + 1] * x[i]
        except IndexError:
            total *= 2
    return total


def shares(x):
    u = v = x[:3].copy()
    for i in range(len(x)):
        u[0] += x[i] * v[0] / 999
        u, v = v, u
    return u @ v


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (appends, "changes a list"),
        (sets_an_attribute, "assigns to an attribute"),
        (growing_slices, "needs a tensor's value"),
        (clipped_slices, "must lie within its axis"),
        (draws, "draws from a generator"),
        (consumes, "draws from a generator"),
        (catches, "wait for an IndexError"),
    ],
)
def test_what_cannot_be_captured_is_unrolled_with_a_warning(f, reason):
    with pytest.warns(RuntimeWarning, match=rf"test_capture\.py:\d+: this long loop.*{reason}"):
        found = vmap(traceable(f))(X[None])
    assert_close(found, [f(X)], 1e-12)


def test_arrays_that_share_memory_keep_doing_so():
    def chosen(x):
        a, b = x[:2].copy(), x[2:4].copy()
        either = a if x[0] > 0.5 else b
        either[0] = 7.0
        return a + 2 * b

    samples = np.stack([X, 1 - X])
    for f in (chosen, shares):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            assert_close(vmap(traceable(f))(samples), np.stack([*map(f, samples)]), 1e-12)


@pytest.mark.parametrize("edited", [False, True])
def test_a_file_that_is_missing_or_was_edited_is_not_read(edited, tmp_path):
    text, names = (
        "def f(x):\n    s = 0\n    for v in x:\n        s += 2 * v * v\n    return s\n",
        {},
    )
    if edited:
        (tmp_path / "f.py").write_text(text.replace("2 *", "3 *"))
    exec(compile(text, str(tmp_path / "f.py"), "exec"), names)
    with pytest.warns(RuntimeWarning, match=r"f\.py:3: .*no source"):
        assert_close(vmap(traceable(names["f"]))(X[None]), [2 * X @ X], 1e-12)


def test_a_while_that_cannot_be_captured_says_why():
    def logged(x):
        history = []
        while x > 1:
            x = x / 2
            history.append(x)
        return x

    with pytest.raises(autodiff.TraceError, match="while") as caught:
        jit(traceable(logged))(5.0)
    assert "changes a list" in str(caught.value.__notes__)


def test_a_count_that_is_needed_as_a_length_stays_known():
    def f(x):
        count, total = 0, 0.0
        for i in range(len(x)):
            count, total = count + i % 2, total + x[i]
        return np.sum(x[:count]) * total

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        assert_close(vmap(traceable(f))(X[None]), [f(X)], 1e-12)


@pytest.mark.parametrize("transform", [grad, jacobian, hessian])
def test_a_long_njit_loop_is_compiled_without_jit(transform, monkeypatch):
    start, f = X[:12], existing_code.pendulum_chain
    expected = transform(f)(start, 0.01, 30)
    monkeypatch.setattr(drivers, "_MOST_EAGER", 500)
    assert_close(transform(f)(start, 0.01, 30), expected, 1e-12)
    x = autodiff.to_tensor(start, stop_gradient=False)
    assert traceable(f)(x, 0.01, 30).node.operands[0].primitive.name == "call"


def test_a_compiled_call_writes_to_its_arguments(monkeypatch):
    @numba.njit
    def square(x, out):
        for i in range(len(x)):
            out[i] = x[i] ** 2

    def f(x):
        square(x, out := np.zeros(len(x)))
        return out @ x

    monkeypatch.setattr(drivers, "_MOST_EAGER", 500)
    assert_close(grad(traceable(f))(X), 3 * X**2)
    out = autodiff.to_tensor(0 * X)
    traceable(square)(autodiff.to_tensor(X), out)
    assert_close(out.numpy(), X**2)


def bisection(a):
    low, high = 0.0, 4.0
    for _ in range(52):
        middle = 0.5 * (low + high)
        low, high = (middle, high) if middle**3 < a else (low, middle)
    return middle


def halve(a, ends):
    middle = (ends[0] + ends[1]) / 2
    return np.where(middle**3 < a, middle, ends[0]), np.where(middle**3 < a, ends[1], middle)


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
@pytest.mark.parametrize(
    "f",
    [
        traceable(bisection),
        numba.njit(bisection),
        lambda a: fori_loop(0, 52, lambda _, ends: halve(a, ends), (0.0, 4.0))[0],
        lambda a: while_loop(lambda t: t * t < a, lambda t: t + 0.01, 0.0),
    ],
)
def test_bisection_warns(f, wrap):
    with pytest.warns(RuntimeWarning, match="only through comparisons.*implicit_root") as caught:
        assert wrap(grad(f))(2.0) == 0
    assert caught[0].filename == __file__


def test_springs_that_are_all_slack_do_not_warn():
    def energy(x):
        return sum((v * v for v in x if v > 1), 0.0)

    assert not grad(energy)(X[:20]).any()

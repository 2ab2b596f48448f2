"""A Python `if` on data, against the untouched function on plain arrays."""

import contextlib
import math

import numpy as np
import pytest
from differences import assert_close, jacobian

from autodiff import func
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, scan, traceable, vmap

X = np.array([[0.3, -0.7, 1.2], [-0.4, 0.9, 0.2], [1.5, 0.6, -0.8], [-1.1, -0.2, -0.5]])
SCRATCH, COUNT, LOG, MIXED = np.zeros(2), np.zeros(1, int), [], [np.ones(2)]


def ladder(x):
    if x[0] > 1:
        y = x[1] ** 2
    elif x[0] > 0:
        y = math.sin(x[2])
    else:
        y = 2
    return y * (x[0] if x[1] > 0 else -x[2])


def logic(x):
    if (x[0] > 0 and not x[1] > 0) or -0.6 < x[2] < 0:
        return x[0] * x[1]
    return (x[0] > 1 and x[2]) or x[1]


def leaving(x):
    total = 0.0
    for entry in x:
        if entry < -0.6:
            continue
        if entry > 1:
            break
        total += entry**3
    return total


def quantifiers(x):
    assert np.all(np.isfinite(x)), "not finite"
    return x @ x if np.any(x > 1) else x[0] if (x < 0).all() else x[1] * x[2]


def ordered(x):
    low, middle, _ = sorted(x)
    return low * middle**2 + min(x, key=abs)


def twice(x):
    if x[0] > 0:
        root = np.sqrt(x[0])
    return root if x[0] > 0 else x[1]


def put(x, out):
    if x > 0:
        out[0] += x * x
    else:
        out[1] -= x


def assigning(x):
    own = np.ones(2)
    SCRATCH[:] = 0
    put(x[0], own)
    put(x[1], SCRATCH)
    if x[2] > 0:
        x[0] *= x[2]
    return own @ SCRATCH + x[0]


def ramp(x, powers=None):
    return x ** (2 if powers is None else powers[0]) if x > 0 else 0.1 * x


def many_helpers(x):
    return sum(ramp(x[i % 3] + 0.013 * i, np.array([3])) for i in range(12))


def largest(x):
    best = 0
    for i in (1, 2):
        if x[i] > x[best]:
            best = i
    return best


def indexed(x):
    return x[largest(x)] ** 2 * (1.0, 2.0, 3.0)[largest(x)]


def in_transforms(x):
    def step(carry, entry):
        return (carry * entry if entry > 0 else carry + entry), None

    mapped = vmap(lambda v: v * v if v > x[0] + 0.05 else -v)(x)
    return scan(step, x[0], x)[0] + mapped.sum() if x[1] > 0 else x[2]


def in_transforms_plain(x):
    carry = x[0]
    for entry in x:
        carry = carry * entry if entry > 0 else carry + entry
    return carry + sum(v * v if v > x[0] + 0.05 else -v for v in x) if x[1] > 0 else x[2]


def positive(x):
    if x <= 0:
        raise ValueError("not positive")
    return math.log(x)


def catching(x):
    with contextlib.suppress(ValueError):
        return positive(x[0])
    try:
        return positive(x[1])
    except ValueError:
        return x[2] ** 2


def either(x, action):
    if x > 0:
        action()
    return x


def callback(x):
    out = np.ones(1)
    return either(x[0], lambda: out.__imul__(3.0)) * out[0]


def solving(x):
    a = np.array([[max(x[0], 0.0), 0.0], [0.0, 2 + x[1]]])
    if np.linalg.det(a) != 0:
        return np.linalg.solve(a, x[1:])[0] + np.linalg.inv(a)[0, 0] + np.linalg.cholesky(a)[0, 0]
    return x[2]


def looking_up(x):
    i = int(abs(x[0]) * 3.1)
    return x[i] ** 2 if i < 3 and x[i] > -5 else x[1]


FUNCTIONS = [ladder, logic, leaving, quantifiers, ordered, twice, assigning, many_helpers, indexed]
FUNCTIONS += [catching, callback, solving, looking_up]


def slopes(function):
    return np.stack([jacobian(lambda y: function(y.copy()), x) for x in X])


@pytest.mark.parametrize("function", [*FUNCTIONS, in_transforms])
def test_gradients_eager_mapped_and_compiled(function):
    expected = slopes(in_transforms_plain if function is in_transforms else function)
    gradient = grad(traceable(function))
    assert_close([gradient(x) for x in X], expected, 1e-8)
    assert_close(vmap(gradient)(X), expected, 1e-8)
    compiled = jit(vmap(gradient))
    assert_close(compiled(X), expected, 1e-8)
    report = compiled.explain(X)
    assert (len(report.kernels), report.unfused) == (1, [])


def test_float32_stays_float32():
    found = jit(vmap(func.value_and_grad(traceable(ladder))))(X.astype(np.float32))
    assert [each.dtype for each in found] == [np.float32] * 2
    assert_close(found[1], slopes(ladder), 1e-6)


def test_an_integer_result_indexes():
    assert_close(jit(vmap(lambda x: x[traceable(largest)(x)]))(X), X.max(1))


def test_a_write_to_the_callers_tensor_is_merged():
    def caller(x):
        out = x[1:] * 1.0
        traceable(put)(x[0], out)
        return out

    expected = X[:, 1:].copy()
    for x, out in zip(X, expected, strict=True):
        put(x[0], out)
    assert_close(vmap(caller)(X), expected)


def test_a_check_in_a_loop_on_an_untaken_path_is_silent():
    def function(x):
        i = int(abs(x[0]) * 3.1)
        return scan(lambda total, entry: (total + entry * x[i], None), 0.0, x)[0] if i < 3 else 0.0

    expected = [X[0].sum() * X[0, 0], X[1].sum() * X[1, 1], 0, 0]
    for run in (vmap(traceable(function)), jit(vmap(traceable(function)))):
        assert_close(run(X), expected)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x[int(x[0] * 3)] if x[0] > 0 else x[1], IndexError),
        (
            lambda x: np.linalg.cholesky(np.diag(x))[0, 0] if x[0] > 0 else x[1],
            np.linalg.LinAlgError,
        ),
    ],
)
def test_our_checks_still_fire_on_a_taken_path(function, error):
    for run in (vmap(traceable(function)), jit(vmap(traceable(function)))):
        with pytest.raises(error):
            run(X)


@pytest.mark.parametrize("modes", [(jacrev,) * 3, (jacfwd,) * 3, (jacrev, jacfwd, jacrev)])
def test_an_untaken_path_leaks_nothing(modes):
    orders = [traceable(lambda x: math.sqrt(x) + math.log(x) + 1 / x if x > 0 else x**3)]
    for mode in modes:
        orders.append(mode(orders[-1]))
    every = vmap(lambda x: np.stack([order(x) for order in orders]))
    expected = [[-1, 3, -6, 6], [0, 0, 0, 6], [2, 0.5, 0.75, -3.625]]
    for run in (every, jit(every)):
        assert_close(run(np.array([-1.0, 0.0, 1.0])), expected)


class Calls:
    count = 0

    def add(self):
        self.count += 1


CALLS = Calls()


def appending(x):
    LOG.append(1) if x > 0 else None
    return x


def appending_beside_an_array(x):
    MIXED.append(1) if x > 0 else None
    return x


def counting(x):
    COUNT[0] += 1 if x > 0 else 0
    return x


def calling(x):
    CALLS.add() if x > 0 else None
    return x


@pytest.mark.parametrize("helper", [appending, appending_beside_an_array, counting, calling])
def test_each_path_starts_from_the_same_state(helper):
    def function(x):
        y = helper(x[0]) + helper(x[1])
        return y * (len(LOG) + len(MIXED) + int(COUNT[0]) + CALLS.count)

    assert_close(vmap(traceable(function))(X), X[:, :2].sum(1) * (1 + (X[:, :2] > 0).sum(1)))
    assert (LOG, len(MIXED), COUNT[0], CALLS.count) == ([], 1, 0, 0)


def test_a_closure_is_restored():
    calls = 0

    def function(x):
        nonlocal calls
        calls += 1
        return calls * x[0] if x[0] > 0 else calls * x[1]

    assert_close(vmap(traceable(function))(X), np.where(X[:, 0] > 0, X[:, 0], X[:, 1]))


def test_state_that_cannot_be_undone_is_an_error():
    numbers, random = iter(range(99)), np.random.default_rng(0)
    for draw in (lambda: next(numbers), random.normal):
        with pytest.raises(TypeError, match="something else each time"):
            vmap(traceable(lambda x, draw=draw: draw() * (x if x > 0 else -x)))(X[0])


def test_a_method_is_merged_where_it_returns():
    class Law:
        def __init__(self):
            self.slopes = np.array([2.0, 0.1])

        def at(self, x):
            return self.slopes[0] * x if x > 0 else self.slopes[1] * x

    law = Law()

    def function(x):
        return sum(law.at(x + i / 10) for i in range(10))

    assert_close(vmap(traceable(function))(X[1]), [function(x) for x in X[1]])


def test_storing_one_paths_tensor_is_an_error():
    kept = []
    with pytest.raises(TypeError, match="Return the tensor instead"):
        vmap(traceable(lambda x: kept.append(x[0]) or x[1] if x[0] > 0 else x[2]))(X)
    assert kept == []


class OutOfRangeError(ArithmeticError):
    pass


def validate(x):
    if x > 2:
        raise OutOfRangeError("too large")


def constant_result(x):
    validate(x[0])
    return 1.0


def linear(x):
    if x[0] > 2:
        raise OutOfRangeError("too large")
    return 2 * x[1]


def validated_often(x):
    for i in range(70):
        validate(x[0] - i / 100)
    return x @ x


@pytest.mark.parametrize(
    ("function", "transform"),
    [
        (validated_often, lambda f: f),
        (constant_result, grad),
        (constant_result, jacfwd),
        (linear, hessian),
        (linear, lambda f: jacrev(jacrev(grad(f)))),
    ],
)
def test_a_raise_becomes_a_check(function, transform):
    each = transform(traceable(function))
    for run in (vmap(each), jit(vmap(each))):
        assert_close(run(X), [each(x) for x in X])
        with pytest.raises(OutOfRangeError, match=r"^too large$"):
            run(2 * X)


def test_the_first_raise_wins_and_spares_other_paths():
    class LocalError(Exception):
        pass

    def function(x):
        if x[1] < 0:
            return x[2]
        if x[0] == 0:
            raise LocalError("zero")
        return np.linalg.inv(x[:1, None])[0, 0] + positive(x[0])

    for run in (vmap(traceable(function)), jit(vmap(traceable(function)))):
        assert_close(run(np.array([[0, -1, 5.0], [-1, -1, 6], [1, 1, 1]])), [5, 6, 1])
        with pytest.raises(LocalError, match="zero"):
            run(np.array([[0, 1, 5.0]] * 3))
        with pytest.raises(ValueError, match="not positive"):
            run(X)


def halving(x):
    while x > 1:
        x = x / 2
    return x


def breaking(x):
    while True:
        if x < 1:
            break
        x = x / 2
    return x


def long_condition(x):
    while (
        np.isscalar(x)  # a second line
        and x > 1
    ):
        x = x / 2
    return x


@pytest.mark.parametrize("function", [halving, breaking, long_condition])
def test_a_while_on_data(function):
    assert_close(vmap(traceable(function))(9 * X[0]), [function(x) for x in 9 * X[0]])


@pytest.mark.parametrize("loop", ["while x > 1:", "while not x < 1:"])
def test_a_while_without_source(loop):
    names = {"__name__": "typed"}
    exec(f"def f(x):\n {loop}\n  x = x / 2\n return x", names)
    with pytest.raises(TypeError, match=r"<string>:2: .*`while`.*source file.*func.while_loop"):
        vmap(traceable(names["f"]))(X[0])


def test_max_paths_is_exact():
    def function(x):
        return sum([x * (i, -1)[bool(x > i / 4)] for i in range(6)])

    assert_close(vmap(traceable(function))(X[0]), [function(x) for x in X[0]])
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(TypeError, match=rf"test_branches.py:{line}: .*max_paths=63.*np.where"):
        vmap(traceable(function, max_paths=63))(X[0])


@pytest.mark.parametrize("other", [np.ones(2), (1.0, 2.0)])
def test_branches_must_return_alike(other):
    with pytest.raises(TypeError, match="the branches return"):
        vmap(traceable(lambda x: x if x > 0 else other))(X[0])

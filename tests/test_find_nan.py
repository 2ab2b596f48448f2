"""`find_nan` names the operation, the stage and the user's line, which ends in `# here`."""

import linecache
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from autodiff import to_tensor
from autodiff.core.primitive import watchers
from autodiff.func import (
    custom_jvp,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jit,
    jvp,
    scan,
    traceable,
    vmap,
)
from autodiff.testing import find_nan

X = np.array([1.0, 0.0, 2.0])
BATCH = np.stack([X + 1, X])
VALUE, REVERSE, FORWARD = "value", "reverse derivative", "forward derivative"


def logarithm(x):
    unselected = np.where(x > 5, np.sqrt(x - 5), x)
    y = np.log(x - 0.5)  # here
    return np.sum(np.sin(y) * unselected)


def infinities(x):
    y = 1 / x
    z = y - y  # here
    return z.sum()


def zeros(x):
    y = x / x  # here
    return np.exp(y) @ x


def summed(x):
    y = np.stack([1 / x, -1 / x])
    return np.sum(y) + 1  # here


def two(x):
    first = np.sqrt(x - 0.5)
    second = np.log(1.5 - x)  # here
    return (first + second)[2]


def assigned(x):
    y = np.sqrt(x - 0.5)
    y[1] = 0
    y[2] = np.arccos(x[2])  # here
    return y[1:].sum()


def root_of_square(x):
    y = x * x  # here
    return np.sum(np.sqrt(y))


def square_of_root(x):
    y = np.sqrt(x)  # here
    return np.sum(y * y)


def root_times(x):
    y = np.sqrt(x)
    return np.sum(y * y)  # here


def second_order(x):
    y = x * x  # here
    return np.sum(y**1.5)


def on_tape(x):
    x.stop_gradient = False
    square_of_root(x).backward()
    return x.grad


def looped(x):
    def step(carry, entry):
        unselected = np.where(entry > 5, np.sqrt(entry - 5), entry)
        y = np.log(entry - 0.5)  # here
        return np.sin(carry) + y, carry * unselected

    return scan(step, 0.0, x)[1].sum()


def before_loop(x):
    y = np.log(x - 0.5)  # here
    return scan(lambda carry, entry: (carry + entry, None), 0.0, y)[0]


def slope_in_loop(x):
    def step(carry, entry):
        y = np.sqrt(entry)  # here
        return carry + y * y, None

    return scan(step, 0.0, x)[0]


def branching(x):
    total = 0.0
    for i in range(3):
        if x[i] < 1.5:
            total += np.log(x[i] - 0.5)  # here
    return total


@custom_jvp
def length(x):
    return np.sqrt(np.sum(x * x))


@length.defjvp
def _(primals, tangents):
    (x,), (tangent,) = primals, tangents
    direction = x / length(x)  # here
    return length(x), direction @ tangent


@custom_jvp
def opaque(x):
    return np.log(x)


def calls_opaque(x):
    y = opaque(x - 0.5)  # here
    return y.sum()


def before_opaque(x):
    y = np.sqrt(x - 0.5)  # here
    return opaque(y).sum()


def backwards(x):
    def inner(carry, entry):
        first = np.sqrt(entry - 0.5)
        second = np.log(1.5 - entry)  # here
        return carry, first + second

    return scan(lambda c, row: scan(inner, c, row, reverse=True), 0.0, x)[1][1, 2]


def given(x):
    y = x * np.array([1, np.nan, 1])  # here
    return np.sum(y)


LARGE = np.r_[np.ones(200_000), X]
CASES = {
    "value": (logarithm, X, "log", VALUE),
    "float32": (logarithm, X.astype(np.float32), "log", VALUE),
    "a number": (logarithm, 0.25, "log", VALUE),
    "a tensor": (logarithm, to_tensor(X), "log", VALUE),
    "large": (logarithm, LARGE, "log", VALUE),
    "inf - inf": (infinities, X, "sub", VALUE),
    "0 / 0": (zeros, X, "div", VALUE),
    "a sum of infinities": (summed, X, "sum", VALUE),
    "the one that is indexed": (two, X, "log", VALUE),
    "the one that is not overwritten": (assigned, X, "arccos", VALUE),
    "a value in a gradient": (grad(logarithm), X, "log", VALUE),
    "reverse": (grad(square_of_root), X, "sqrt", REVERSE),
    "reverse, a step later": (grad(root_of_square), X, "mul", REVERSE),
    "large reverse": (grad(square_of_root), LARGE, "sqrt", REVERSE),
    "forward": (lambda x: jvp(root_times, (x,), (X + 1,)), X, "mul", FORWARD),
    "jacrev": (jacrev(square_of_root), X, "sqrt", REVERSE),
    "jacfwd": (jacfwd(root_times), X, "mul", FORWARD),
    "second order": (jacrev(grad(second_order)), X, "mul", REVERSE),
    "tape": (on_tape, X, "sqrt", REVERSE),
    "vmap": (vmap(logarithm), BATCH, "log", VALUE),
    "jit": (jit(logarithm), X, "log", VALUE),
    "jit of vmap": (jit(vmap(grad(square_of_root))), BATCH, "sqrt", REVERSE),
    "gradient of jit": (grad(jit(square_of_root)), X, "sqrt", REVERSE),
    "hessians": (jit(vmap(hessian(logarithm))), BATCH, "log", VALUE),
    "scan": (looped, X, "log", VALUE),
    "mapped scan": (jit(vmap(looped)), BATCH, "log", VALUE),
    "through scan": (before_loop, X, "log", VALUE),
    "reverse scan": (grad(slope_in_loop), X, "sqrt", REVERSE),
    "traceable": (traceable(branching), X, "log", VALUE),
    "njit": (numba.njit(branching), X, "log", VALUE),
    "mapped njit": (vmap(numba.njit(branching)), BATCH, "log", VALUE),
    "custom rule": (grad(length), 0 * X, "div", VALUE),
    "mapped custom rule": (vmap(jacfwd(length)), 0 * BATCH, "div", VALUE),
    "custom function": (calls_opaque, X, "opaque", VALUE),
    "through a custom function": (before_opaque, X, "sqrt", VALUE),
    "nested scans, backwards": (backwards, BATCH, "log", VALUE),
    "forward scan": (jacfwd(looped), X, "log", VALUE),
}


def source(origin):
    path, _, number = origin.line.rpartition(":")
    return linecache.getline(path, int(number)).strip()


@pytest.mark.parametrize("name", CASES)
def test_the_origin(name):
    function, argument, operation, stage = CASES[name]
    if "jit" in name.split():  # a warm kernel must not hide its operations
        with np.errstate(all="ignore"):
            function(argument)
    origin = find_nan(function, argument)
    assert (origin.operation, origin.stage) == (operation, stage)
    assert source(origin).endswith("# here")


def test_the_message_shows_the_operands_and_the_line():
    first, second = str(find_nan(infinities, X)).splitlines()
    assert first.startswith(__file__)
    assert first.endswith(": NaN first arose in the value of sub(inf, inf)")
    assert second == "    z = y - y  # here"


@pytest.mark.parametrize(
    "function", [logarithm, grad(logarithm), hessian(logarithm), jit(looped), grad(looped)]
)
def test_what_is_not_selected_is_ignored(function):
    assert find_nan(function, X + 1) is None


def test_a_nan_from_outside():
    origin = find_nan(given, X)
    assert source(origin).endswith("# here")
    assert "got it from an argument, a constant" in str(origin)
    assert "got it from an argument" in str(find_nan(lambda *, x: np.sin(x["a"]), x={"a": np.nan}))
    assert "an argument" in find_nan(lambda x: x, np.nan).operation
    assert "got it from an" in str(find_nan(looped, X + np.nan))
    assert "plain arrays" in find_nan(logarithm, np.array([1, 0])).operation
    assert find_nan(lambda x: x[0], np.array([1, np.nan])) is None


def test_a_rule_that_answers_nan_is_itself_the_origin():
    origin = find_nan(grad(lambda x: np.linalg.svd(x)[0][1, 1]), np.diag([1.0, 0]))
    assert (origin.operation, origin.stage, origin.detail) == ("svd", REVERSE, "")
    assert "got it from" in str(find_nan(grad(given), X))


def test_results_of_any_kind():
    origin = find_nan(lambda x: {"name": "text", "none": None, "loss": logarithm(x)}, X)
    assert origin.operation == "log"


def test_an_exception_leaves_nothing_behind():
    errors = np.geterr()
    with pytest.raises(IndexError):
        find_nan(grad(lambda x: np.log(x)[7]), X)
    assert not watchers
    assert np.geterr() == errors
    assert type(grad(np.sum)(X)) is np.ndarray
    assert find_nan(zeros, X).operation == "div"


def test_other_threads_are_unaffected():
    def elsewhere():
        return grad(lambda x: np.sum(x * x))(X), find_nan(zeros, X)

    def function(x):
        with ThreadPoolExecutor(1) as pool:
            gradient, origin = pool.submit(elsewhere).result()
        assert type(gradient) is np.ndarray
        assert gradient.tolist() == [2, 0, 4]
        assert origin.operation == "div"
        return logarithm(x)

    assert find_nan(function, X).operation == "log"


def test_bad_input():
    with pytest.raises(TypeError, match="find_nan takes a function"):
        find_nan(X)
    with pytest.raises(TypeError, match="outside"):
        vmap(lambda x: find_nan(logarithm, x))(BATCH)

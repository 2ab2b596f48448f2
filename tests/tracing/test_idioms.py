"""Other people's code, unchanged, against finite differences of that same code."""

import functools
import math
import types
from concurrent.futures import ThreadPoolExecutor

import differences
import idioms
import numpy as np
import pytest
from differences import assert_close
from idioms import IDIOMS, REFERENCES
from special_points import CASES

import autodiff
from autodiff.core.errors import TraceError
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, scan, traceable, vmap

POINTS = np.array([[0.31, 0.62, 0.83], [0.74, 0.43, 0.27]])
X = POINTS[0]


@functools.cache
def expected(name, row=0):
    def f(x):
        return np.array(REFERENCES[name](x), float)

    return f(POINTS[row]), differences.jacobian(f, POINTS[row])


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(name):
    f, (value, jacobian) = traceable(IDIOMS[name]), expected(name)
    assert_close(autodiff.to_tensor(f(autodiff.to_tensor(X, stop_gradient=False))), value)
    assert_close(jacrev(f)(X), jacobian, 1e-9)
    assert_close(jacfwd(f)(X), jacobian, 1e-9)
    assert_close(vmap(jacrev(f))(POINTS), [jacobian, expected(name, 1)[1]], 1e-9)


@pytest.mark.parametrize("part", range(3))
def test_compiled(part):
    names = list(IDIOMS)[part::3]
    functions = [traceable(IDIOMS[name]) for name in names]
    found = jit(lambda x: [(f(x), jacfwd(f)(x)) for f in functions])(POINTS[1])
    for name, pair in zip(names, found, strict=True):
        for result, reference in zip(pair, expected(name, 1), strict=True):
            assert_close(result, reference, 1e-9)


@pytest.mark.parametrize("name", list(IDIOMS)[::6])
def test_hessian(name):
    reference = differences.jacobian(lambda x: differences.jacobian(REFERENCES[name], x), X)
    assert_close(hessian(traceable(IDIOMS[name]))(X), reference, 1e-6)


@pytest.mark.parametrize("transform", [jacrev, lambda f: vmap(jacfwd(f))], ids=["eager", "vmap"])
@pytest.mark.parametrize("name", [name for name in IDIOMS if name != "type_tests"])
def test_without_traceable_it_is_right_or_says_so(name, transform):
    x = X if transform is jacrev else POINTS[:1]
    try:
        found = transform(IDIOMS[name])(x)
    except TypeError as error:
        message = str(error)
    else:
        assert_close(np.reshape(found, expected(name)[1].shape), expected(name)[1], 1e-9)
        return
    assert "traceable" in message


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_special_point(case):
    _, f, x, order, reference = case
    derivative = functools.partial(traceable(f), np)
    for _ in range(order):
        derivative = jacrev(derivative)
    with np.errstate(all="ignore"):
        found, reference = derivative(np.array(x)), np.array(reference)
    assert (abs(found - reference) <= np.where(reference == 0, 1e-12, 1e-9 * abs(reference))).all()


def total(x):
    return math.fsum(idioms.outer(x))


def leaf():
    return autodiff.to_tensor(X, stop_gradient=False)


def paddle_style(x):
    return autodiff.jacobian(traceable(total), leaf()).numpy().ravel()


def scanned(x):
    return scan(traceable(lambda carry, _: (carry + total(x), None)), 0.0, np.zeros(2))[0] / 2


def scanned_inside(x):
    return scan(lambda carry, _: (carry + total(x), None), 0.0, np.zeros(2))[0] / 2


@pytest.mark.parametrize(
    "gradient",
    [
        traceable(grad(total)),
        traceable(lambda x: grad(total)(x)),
        traceable(jit(grad(total))),
        grad(jit(traceable(total))),
        grad(traceable(jit(total))),
        grad(traceable(traceable(total))),
        grad(scanned),
        grad(traceable(scanned_inside)),
        paddle_style,
    ],
)
def test_traceable_inside_and_outside_of_transforms(gradient):
    assert_close(gradient(X), differences.jacobian(total, X), 1e-9)


def test_lazy_hessian():
    reference = differences.jacobian(lambda x: differences.jacobian(total, x), X)
    assert_close(autodiff.Hessian(traceable(total), leaf())[:].numpy(), reference, 1e-6)


def test_numba_functions_need_no_asking():
    slopes = differences.jacobian(lambda x: idioms.leaky(x, 0.1), X)
    assert_close(jacrev(idioms.leaky)(X, 0.1), slopes, 1e-9)
    slope = differences.jacobian(idioms.spring.py_func, 0.3)
    assert_close(grad(functools.partial(idioms.spring, k=4.0))(0.3), 2 * slope, 1e-9)
    assert_close(autodiff.Jacobian(idioms.jitted, leaf())[:].numpy(), expected("njit")[1], 1e-9)


def test_plain_arrays_give_plain_arrays():
    found = traceable(idioms.outer)(X)
    assert type(found) is np.ndarray
    assert_close(found, idioms.outer(X))


def test_arrays_are_neither_changed_nor_frozen():
    model, weights = idioms.Model(), np.ones(3)
    work, before = model.work, idioms.WORK.copy()
    f = jacrev(traceable(lambda x: model(x) + idioms.global_workspace(x) + weights * x))
    first = f(X)
    assert model.work is work
    assert not work.any()
    assert type(model.squares) is np.ndarray
    assert_close(idioms.WORK, before, 0)
    weights += 1
    assert_close(f(X) - first, np.eye(3))


def test_the_callers_containers_see_what_was_stored():
    log, table, space = [idioms.K], {"k": idioms.K}, types.SimpleNamespace(k=idioms.K, calls=0)
    vector, latest = idioms.Vector(1.0, 2.0), idioms.K

    def f(x):
        nonlocal latest
        log.append("called")
        table["calls"], vector.x, latest = 1, 5.0, latest * 2
        space.calls += 1
        return log[0].dot(x)

    assert_close(grad(traceable(f))(X), idioms.K)
    assert log[0] is table["k"] is space.k is idioms.K
    assert (log[1:], table["calls"], space.calls, vector.x) == (["called"], 1, 1, 5.0)
    assert_close(latest, 2 * idioms.K)


def test_a_result_left_in_a_plain_array_is_refused():
    def fill_and_count(x, out):
        idioms.fill(x, out)
        return 1

    for helper in (idioms.fill, fill_and_count):
        with pytest.raises(TraceError, match=r"plain array.*traceable"):
            jacrev(lambda x, helper=helper: traceable(helper)(x, np.zeros(3)))(X)


def test_a_plain_workspace_can_be_passed_through_a_transform():
    def f(x, work):
        idioms.fill(x, work)
        return work.sum()

    reference = differences.jacobian(lambda x: f(x, np.zeros(3)), X)
    assert_close(grad(traceable(f))(X, np.zeros(3)), reference, 1e-9)


def test_writing_to_one_of_two_overlapping_arrays_is_refused():
    whole = np.zeros(4)
    head = whole[:3]

    def f(x):
        head[:] = x
        return whole.sum()

    with pytest.raises(TraceError, match="shares memory"):
        grad(traceable(f))(X)


def test_an_array_out_of_reach_gets_its_own_advice():
    def f(x, prepare):
        out = prepare(np.arange(3) / 2)
        out += x * x
        return out

    with pytest.raises(TraceError, match=r"np\.asarray"):
        jacrev(traceable(f))(X, lambda a: a)
    assert_close(jacrev(traceable(f))(X, np.asarray), np.diag(2 * X))


def test_item_reads_a_loss_outside_transforms():
    assert (leaf().sum().item(), leaf().tolist()) == (X.sum(), X.tolist())


def test_threads_share_nothing_and_nothing_is_patched():
    spaces = [vars(each) for each in (np, math, idioms, idioms.Model, idioms.Base)]
    names = ["outer", "global_workspace", "callable object", "njit", "np.vectorize"] * 4
    references = [expected(name)[1] for name in names]
    before = [dict(space) for space in spaces]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda name: jacrev(traceable(IDIOMS[name]))(X), names))
    for result, reference in zip(found, references, strict=True):
        assert_close(result, reference, 1e-9)
    for space, old in zip(spaces, before, strict=True):
        assert all(space[name] is value for name, value in old.items())

"""Arrays as people have them, through each way in: a clean array's result, or a named error."""

import functools
import tempfile

import numpy as np
import pandas as pd
import pytest
import scipy.special

import autodiff as ad
from autodiff import func, sparse, special, static
from autodiff.func import grad, hessian, jit, scan, vmap
from autodiff.testing import find_nan

# A captured array needs a new jit for each kind.
pytestmark = pytest.mark.filterwarnings("ignore::autodiff.RecompileWarning")

SMALL, LARGE = (5, 4), (32_768, 4)


def unaligned(x):
    array = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    array[...] = x
    assert not array.flags.aligned
    return array


def read_only(x):
    return np.frombuffer(x.tobytes()).reshape(x.shape)


def mapped(x, mode):
    with tempfile.TemporaryFile() as file:
        file.write(x.tobytes())
        file.flush()
        return np.memmap(file, x.dtype, mode, shape=x.shape)


def field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", "f8")])
    records["value"] = x
    return records["value"]


KINDS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 3, -1)[..., ::3],
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "record field": field,
    "memory-mapped": lambda x: mapped(x, "r+"),
    "memory-mapped, read-only": lambda x: mapped(x, "r"),
    "int64": lambda x: (3 * x).astype(np.int64),
    "uint8": lambda x: (3 * x).astype(np.uint8),
    "byte-swapped int32": lambda x: (3 * x).astype(np.dtype(np.int32).newbyteorder()),
    "list": np.ndarray.tolist,
    "pandas": lambda x: (pd.Series if x.ndim == 1 else pd.DataFrame)(x, range(len(x), 0, -1)),
    "nullable pandas": lambda x: pd.DataFrame(x, dtype="Float64"),
}

REFUSED = {
    "masked": (lambda x: np.ma.masked_greater(x, 1), "masked"),
    "long complex": (lambda x: x.astype(np.clongdouble), "longdouble"),
    "float16": (lambda x: x.astype(np.float16), "float16"),
    "text": (lambda x: x.astype(str), "Text"),
    "pandas text": (lambda x: pd.DataFrame(x.astype(str)), "Text"),
}


def sample(shape):
    return np.random.default_rng(0).uniform(0.5, 1.5, shape)


def rows(x):
    return np.sum(np.tanh(x) * x * x, axis=-1) + x[..., 0] * x[..., -1]


def total(x):
    return np.sum(rows(x))


def slope(x):
    result = x * x / np.cosh(x) ** 2 + 2 * x * np.tanh(x)
    result[..., 0] += x[..., -1]
    result[..., -1] += x[..., 0]
    return result


def curvature(x):
    t, result = np.tanh(x), np.zeros((*x.shape, x.shape[-1]))
    np.einsum("...ii->...i", result)[...] = 2 * t + (1 - t * t) * (4 * x - 2 * x * x * t)
    result[..., 0, -1] = result[..., -1, 0] = 1
    return result


def fixed(x):
    return np.full(np.shape(x), 0.75)


def edits(x):
    x[:1] = 0
    x *= 2.0
    return np.sum(x * x)


def edited_slope(x):
    return 8 * x * (np.arange(len(x)) > 0)[:, None]


def tape(x):
    tensor = ad.to_tensor(x) * 1.0
    tensor.stop_gradient = False
    total(tensor).backward()
    return tensor.grad.numpy()


def backward_seed(seed):
    tensor = ad.to_tensor(fixed(seed), stop_gradient=False)
    (tensor * tensor).backward(seed)
    return tensor.grad.numpy()


def grad_seed(seed):
    tensor = ad.to_tensor(fixed(seed), stop_gradient=False)
    return ad.grad(tensor * tensor, tensor, [seed])[0].numpy()


@functools.cache
def program(shape):
    with static.program_guard(static.Program()) as main:
        x = static.data("x", shape)
        x.stop_gradient = False
        return main, static.gradients(total(x), x)


def feed(x):
    main, fetches = program(np.shape(x))
    return static.Executor().run(main, {"x": x}, fetches)[0]


def running_sum(x):
    return scan(lambda carry, row: (carry + row, carry + row), np.zeros(4), x)[1]


def captured(combine):
    return lambda c: grad(lambda x: np.sum(combine(c, x)))(fixed(c))


def assigned(c, x):
    y = np.zeros_like(x)
    y[:] = c
    return y * x


def unfusable(x):
    return np.sort(x, 0) + np.tanh(x)[::-1] + x @ np.eye(4)


compiled_square = jit(lambda x: x * x)
shared_product = jit(vmap(lambda a, w: np.sum(a * w * w), (0, None)))
sparse_cube = sparse.jacobian(lambda x: x**3)
sparse_scaled = sparse.jacobian(lambda x, c: c * x * c)
dispatcher = functools.cache(lambda: jit(grad(total)).to_numba(np.zeros(SMALL)))

ANY_SIZE = {
    "grad": (grad(total), slope),
    "grad of edits": (grad(edits), edited_slope),
    "vmap": (vmap(grad(rows)), slope),
    "jit": (jit(grad(total)), slope),
    "jit, unfused": (jit(unfusable), unfusable),
    "jit(vmap)": (jit(vmap(hessian(rows))), curvature),
    "tape": (tape, slope),
    "Jacobian": (lambda x: ad.Jacobian(rows, x, is_batched=True)[:, 0].numpy(), slope),
    "Hessian": (lambda x: ad.Hessian(rows, x, is_batched=True)[:].numpy(), curvature),
    "feed": (feed, slope),
    "expit": (special.expit, scipy.special.expit),
    "logsumexp": (lambda x: special.logsumexp(x, 1), lambda x: scipy.special.logsumexp(x, 1)),
    "tangent": (lambda v: func.jvp(np.square, (fixed(v),), (v,))[1], lambda v: 1.5 * v),
    "cotangent": (lambda v: func.vjp(np.square, fixed(v))[1](v)[0], lambda v: 1.5 * v),
    "backward's seed": (backward_seed, lambda v: 1.5 * v),
    "captured on the left": (captured(lambda c, x: c * x), lambda c: c),
    "captured on the right": (captured(lambda c, x: x * c), lambda c: c),
}
WAYS = ANY_SIZE | {
    "jacobian": (func.jacobian(total), slope),
    "hvp": (lambda v: func.hvp(lambda x: np.sum(x**3))(v, v), lambda v: 6 * v * v),
    "in a dict": (lambda x: grad(lambda p: total(p["x"]))({"x": x})["x"], slope),
    "jit of edits": (jit(grad(edits)), edited_slope),
    "jit, by keyword": (lambda x: compiled_square(x=x), np.square),
    "vmap, axis 1": (jit(vmap(np.sin, 1, 1)), np.sin),
    "vmap(vmap)": (jit(vmap(vmap(np.sin))), np.sin),
    "vmap, shared": (
        lambda w: vmap(lambda a, w: a * w[0] * 2, (0, None))(np.ones(3), w),
        lambda w: np.stack([2 * w[0]] * 3),
    ),
    "jit(vmap), shared": (
        lambda w: shared_product(np.ones(9), w),
        lambda w: np.full(9, np.sum(w * w)),
    ),
    "scan": (running_sum, lambda x: np.cumsum(x, 0)),
    "jit(scan)": (jit(running_sum), lambda x: np.cumsum(x, 0)),
    "scan's carry": (lambda x: scan(lambda c, _: (c + c, None), x, length=2)[0], lambda x: 4 * x),
    "Paddle's jacobian": (lambda x: ad.jacobian(total, x).numpy().reshape(SMALL), slope),
    "Paddle's vjp": (lambda v: ad.vjp(np.square, fixed(v), v)[1].numpy(), lambda v: 1.5 * v),
    "Paddle's jvp": (lambda v: ad.jvp(np.square, fixed(v), v)[1].numpy(), lambda v: 1.5 * v),
    "grad's seed": (grad_seed, lambda v: 1.5 * v),
    "sparse": (lambda x: sparse_cube(x).toarray(), lambda x: np.diag(3 * x.ravel() ** 2)),
    "sparse, parameter": (
        lambda c: sparse_scaled(fixed(c), c).toarray(),
        lambda c: np.diag(c.ravel() ** 2),
    ),
    "captured by a ufunc": (captured(np.multiply), lambda c: c),
    "captured in a sum": (captured(lambda c, x: (c - x) ** 2), lambda c: 1.5 - 2 * c),
    "captured by dot": (
        captured(lambda c, x: np.dot(c, x.T)),
        lambda c: np.tile(c.sum(0), (len(c), 1)),
    ),
    "captured by where": (captured(lambda c, x: np.where(x > 0, c, 0) * x), lambda c: c),
    "assigned": (captured(assigned), lambda c: c),
    "captured under jit": (lambda c: jit(lambda x: c * x + x)(fixed(c)), lambda c: 0.75 * (c + 1)),
    "to_numba": (lambda x: dispatcher()(x), slope),
}


def check(way, given):
    function, reference = WAYS[way]
    clean = np.array(given, float, order="C")
    result = function(given)
    assert type(result) is np.ndarray
    np.testing.assert_allclose(result, reference(clean), rtol=1e-11, atol=1e-13)
    assert not (isinstance(given, np.ndarray) and np.may_share_memory(result, given))
    assert np.array_equal(given, clean)


@pytest.mark.parametrize("way", WAYS)
def test_every_kind_gives_the_clean_result_cold_and_warm(way):
    x = sample(SMALL)
    for given in [*(make(x) for make in KINDS.values()), x] * 2:
        check(way, given)


@pytest.mark.parametrize("way", ANY_SIZE)
def test_every_layout_suits_the_large_kernels(way):
    x = sample(LARGE)
    check(way, x)
    for kind in ("fortran", "strided", "reversed", "broadcast", "read-only", "unaligned"):
        check(way, KINDS[kind](x))
    for kind in ("byte-swapped", "memory-mapped, read-only", "pandas"):
        check(way, KINDS[kind](x))


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_can_be_the_first_that_a_compiled_function_meets(kind):
    x, compiled = sample(SMALL), jit(vmap(hessian(rows)))
    for given in (KINDS[kind](x), x, KINDS[kind](x)):
        np.testing.assert_allclose(compiled(given), curvature(np.array(given, float)), atol=1e-13)


@pytest.mark.parametrize("way", WAYS)
def test_what_is_not_real_data_is_refused_by_name_on_a_warm_function(way):
    x = sample(SMALL)
    check(way, x)
    for make, cause in REFUSED.values():
        with pytest.raises(TypeError, match=cause):
            WAYS[way][0](make(x))
    check(way, x)


@pytest.mark.parametrize("way", [*ANY_SIZE, "scan", "jit(scan)", "sparse", "jacobian"])
def test_an_empty_batch_gives_an_empty_result(way):
    check(way, np.empty((0, 4)))


@pytest.mark.parametrize("transform", [grad, lambda f: jit(grad(f)), func.jacfwd])
def test_every_kind_of_scalar_gives_a_scalar(transform):
    derivative, two = transform(lambda x: x**3), np.array(2.0)
    kinds = [KINDS[kind](two) for kind in ("read-only", "unaligned", "byte-swapped")]
    for given in [2.0, 2, two, np.float64(2), np.uint8(2), np.array(2), *kinds] * 2:
        result = derivative(given)
        assert type(result) is np.float64 and result == 12
    with pytest.raises(TypeError, match="masked"):
        derivative(np.ma.masked)


def test_a_series_is_read_by_position_whatever_its_labels():
    x = sample((4,))
    series = KINDS["pandas"](x)
    for derivative in (grad(total), jit(grad(total))):
        np.testing.assert_allclose(derivative(series), slope(x))
    np.testing.assert_allclose(grad(lambda t: t @ series + np.sum(series / t))(x), x - 1 / x)
    with pytest.raises(TypeError, match="to_numpy"):
        grad(lambda t: series @ t)(x)


@pytest.mark.parametrize("transform", [grad, lambda f: jit(grad(f))])
def test_only_a_rectangular_list_of_numbers_is_an_array(transform):
    derivative = transform(lambda p: np.sum(p[0] * p[1]))
    assert derivative([2.0, 3]).tolist() == derivative([*np.array([2.0, 3.0])]).tolist() == [3, 2]
    assert derivative((2.0, 3.0)) == (3, 2)
    assert derivative({0: 2.0, 1: 3.0}) == {0: 3, 1: 2}
    for weights in ([np.ones(2), np.full(2, 3.0)], [[1.0, 1.0], [3.0]], [[1.0, 1.0], 3.0]):
        result = derivative(weights)
        assert type(result) is list and result[0].tolist() == [3, 3]


def test_find_nan_takes_a_list():
    assert find_nan(grad(total), sample(SMALL).tolist()) is None


def test_a_root_takes_lists():
    root = func.implicit_root(lambda x, a: x * x - a, lambda x, a: np.sqrt(a) + 0 * x)
    np.testing.assert_allclose(root([1.0, 1.0], [4.0, 9.0]), [2, 3])
    slopes = func.jacobian(lambda a: root([1.0, 1.0], a))([4.0, 9.0])
    np.testing.assert_allclose(slopes, np.diag([1 / 4, 1 / 6]))


@pytest.mark.parametrize("kind", ["fortran", "memory-mapped", "pandas", "list"])
def test_a_later_edit_of_the_data_does_not_reach_the_tape(kind):
    x = sample(SMALL)
    given = KINDS[kind](x.copy())
    tensor = ad.to_tensor(given, stop_gradient=False)
    loss = np.sum(tensor * tensor * given)
    (given.iloc if kind == "pandas" else given)[0] = [9.0] * 4
    loss.backward()
    np.testing.assert_allclose(tensor.grad.numpy(), 2 * x * x)

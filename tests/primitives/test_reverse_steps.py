"""The fused grad, double-grad and triple-grad primitives, and matrix products at high order."""

import itertools

import numpy as np
import pytest
from differences import assert_close
from primitive_case import subsets

import autodiff
from autodiff.core.graph import trace
from autodiff.core.node import PRIMITIVES, constant
from autodiff.special import sigmoid
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back
from kernels_numba import matrices, pool
from kernels_numba.absence import is_absent
from kernels_numba.reverse_steps import FUNCTIONS, ORDERS, find
from kernels_numba.tiers import LARGE

BROADCASTS = [((2, 3), (2, 3)), ((2, 3), (3,)), ((3,), (2, 3)), ((2, 1), (1, 3)), ((2, 3), ())]


def product_rules(x, y, g, a, b, p, q, w):
    return [
        {"x": g * y, "y": g * x},
        {"x": g * b, "y": g * a, "g": a * y + x * b},
        {"x": b * w, "y": a * w, "g": b * p + a * q, "a": g * q + y * w, "b": g * p + x * w},
    ]


def matrix_rules(x, y, g, a, b, p, q, w):
    return [
        {"x": g @ y.mT, "y": x.mT @ g},
        {"x": g @ b.mT, "y": a.mT @ g, "g": a @ y + x @ b},
        {
            "x": w @ b.mT,
            "y": a.mT @ w,
            "g": p @ b + a @ q,
            "a": g @ q.mT + w @ y.mT,
            "b": p.mT @ g + x.mT @ w,
        },
    ]


def curve_rules(s1, s2, s3, g, a, p, w, **_):
    return [
        {"x": g * s1},
        {"x": g * a * s2, "g": a * s1},
        {"x": g * a * p * s3 + a * w * s2, "g": a * p * s2, "a": g * p * s2 + w * s1},
    ]


def sigmoid_rules(x, **seeds):
    s = 1 / (1 + np.exp(-x))
    s1 = s * (1 - s)
    return curve_rules(s1, s1 * (1 - 2 * s), s1 * (1 - 6 * s1), **seeds)


def tanh_rules(x, **seeds):
    t = np.tanh(x)
    return curve_rules(1 - t * t, -2 * t * (1 - t * t), (6 * t * t - 2) * (1 - t * t), **seeds)


RULES = {"multiply": product_rules, "sigmoid": sigmoid_rules, "tanh": tanh_rules}
APPLY = {"multiply": np.multiply, "sigmoid": sigmoid, "tanh": np.tanh}


def draw(x, y, z, dtype="float64"):
    random = np.random.default_rng(0)
    shapes = dict(zip("xygabpqw", [x, y, z, x, y, x, y, z], strict=True))
    return {name: random.uniform(-2, 2, shape).astype(dtype) for name, shape in shapes.items()}


def summed_to(value, shape):
    value = np.sum(value, tuple(range(np.ndim(value) - len(shape))))
    return np.sum(value, tuple(at for at, n in enumerate(shape) if n == 1), keepdims=True)


def check_nested_grads(apply, rules, values, absent="", wanted="xygab", tolerance=1e-12):
    """Three passes. Results whose cotangent is `absent` are left out of the next pass."""
    tensors = {name: autodiff.to_tensor(x, stop_gradient=False) for name, x in values.items()}
    expected = rules(**{name: x * (name not in absent) for name, x in values.items()})
    outputs = {"g": apply(*(tensors[name] for name in expected[0]))}
    for order, formulas in enumerate(expected):
        seeds = [name for name, y in outputs.items() if y is not None and name not in absent]
        formulas = {name: each for name, each in formulas.items() if name not in absent}
        if not seeds:
            assert not any(np.any(each) for each in formulas.values())
            return
        names = [name for name in formulas if order < 2 or name in wanted]
        if not names:
            return
        found = autodiff.grad(
            [outputs[name] for name in seeds],
            [tensors[name] for name in names],
            [tensors[name] for name in seeds],
            create_graph=True,
            allow_unused=True,
        )
        for name, result in zip(names, found, strict=True):
            assert result is None or result.dtype == values[name].dtype
            value = np.zeros_like(values[name]) if result is None else result.numpy()
            assert_close(value, summed_to(formulas[name], values[name].shape), tolerance)
        following = [{"x": "a", "y": "b"}, {"x": "p", "y": "q", "g": "w"}, {}][order]
        outputs = {following[n]: y for n, y in zip(names, found, strict=True) if n in following}


@pytest.mark.parametrize(("x", "y"), [*BROADCASTS, ((), ())], ids=str)
def test_multiply_under_broadcasting_with_any_cotangents_absent(x, y):
    values = draw(x, y, np.broadcast_shapes(x, y))
    for absent in [(), *subsets("abpqw")]:
        check_nested_grads(np.multiply, product_rules, values, absent)
    for wanted in subsets("xygab"):
        check_nested_grads(np.multiply, product_rules, values, wanted=wanted)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-5)])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)], ids=str)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_any_results_with_any_cotangents_absent(function, shape, dtype, tolerance):
    values = draw(shape, shape, shape, dtype)
    for absent, wanted in itertools.product(["", "p", "w"], subsets("xga")):
        check_nested_grads(APPLY[function], RULES[function], values, absent, wanted, tolerance)


@pytest.fixture
def kernels_run(monkeypatch):
    """The names of the Numba dispatchers that were run."""
    names, run = [], pool.run

    def spy(kernel, *arguments):
        assert kernel.nopython_signatures
        names.append(kernel.__name__)
        return run(kernel, *arguments)

    monkeypatch.setattr(pool, "run", spy)
    return names


@pytest.mark.parametrize("function", FUNCTIONS)
def test_three_nested_grads_call_the_three_numba_kernels(function, kernels_run):
    check_nested_grads(APPLY[function], RULES[function], draw(*[(LARGE + 3,)] * 3))
    fused = [name for name in kernels_run if "grad" in name]
    assert len(fused) == len(ORDERS)
    assert all(map(str.startswith, fused, (f"{function}_{order}_" for order in ORDERS)))


@pytest.mark.parametrize(("x", "y"), [((LARGE // 2, 2), (2,)), ((), (LARGE,))], ids=str)
def test_large_products_under_broadcasting(x, y):
    values = draw(x, y, np.broadcast_shapes(x, y))
    check_nested_grads(np.multiply, product_rules, values, "q", "ga", 1e-10)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("function", FUNCTIONS)
@np.errstate(all="ignore")
def test_both_tiers_match_the_decomposition_on_absent_and_special_entries(function, order):
    step = find(function, order, "xygabpqw", "".join(RULES[function](**draw(*[()] * 3))[order - 1]))
    awkward = [-0.0, -0.0, -0.0, 0.0, 1.5, -0.3, np.inf, np.nan]
    values = list(np.random.default_rng(0).choice(awkward, (len(step.operands), 1000)))
    expected = PRIMITIVES[step.name].decompose(*map(constant, values), step=step)
    expected = np.array([y.value for y in (expected if step.kernel.results else [expected])])
    assert is_absent(expected).any()
    for found in (step.run(values), step.kernel.compiled(values, (1000,), values[0].dtype)):
        found = np.reshape(found, expected.shape)
        np.testing.assert_allclose(found, expected, rtol=0 if function == "multiply" else 1e-13)
        np.testing.assert_array_equal(is_absent(found), is_absent(expected))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_several_results_in_forward_mode_and_at_the_fourth_order(function):
    step = find(function, 3, "xygabpqw", "xga")
    values, weights = draw(*[(4,)] * 3), np.random.default_rng(1).normal(size=(8, 4))
    inputs = [constant(values[name], live=True) for name in step.operands]
    seeds = list(map(constant, weights))
    primitive, found = PRIMITIVES[step.name], []
    for apply in (primitive, primitive.decompose):
        path = Path(apply(*inputs, step=step), inputs)
        walked = push_forward(path, seeds[: len(inputs)]) + pull_back(path, seeds[:3])
        found.append(np.array([node.value for node in walked]))
    assert_close(*found)


def test_a_traced_graph_holds_no_fused_step():
    def slope(x):
        y = PRIMITIVES["tanh"](x) * x
        return pull_back(Path([y], [x]), [constant(np.ones(3))])

    graph = trace(slope, [constant(np.ones(3)).spec], live=True)
    assert {node.primitive.name for node in graph.nodes} == {"tanh", "sech_squared", "scale", "add"}


@pytest.mark.parametrize(
    ("x", "y"), [((2, 3), (3, 4)), ((5, 2, 3), (3, 4)), ((2, 3), (5, 3, 4)), ((5, 2, 3), (5, 3, 4))]
)
def test_matrix_products_to_the_third_order(x, y):
    values = draw(x, y, (np.ones(x) @ np.ones(y)).shape)
    for absent in ["", "a", "q", "w"]:
        check_nested_grads(np.matmul, matrix_rules, values, absent)


def test_matrix_products_at_the_fourth_order():
    start, v = np.random.default_rng(0).normal(size=(2, 3, 3))
    x = autodiff.to_tensor(start, stop_gradient=False)
    y = np.sum(x @ x @ x @ x @ x)
    for _ in range(4):
        y = np.sum(autodiff.grad(y, x, create_graph=True)[0] * v)
    terms = [np.linalg.multi_dot([*[v] * at, start, *[v] * (4 - at)]) for at in range(5)]
    assert_close(y.numpy(), 24 * np.sum(terms))


def test_batches_of_small_matrices_never_leave_their_numba_kernel(kernels_run, monkeypatch):
    monkeypatch.delattr(matrices, "_multiply")
    check_nested_grads(np.matmul, matrix_rules, draw(*[(LARGE // 4, 2, 2)] * 3))
    # The product, then two for each product of the order before.
    assert sum(name.startswith("matmul_") for name in kernels_run) == 1 + 2 + 4 + 8

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler import pipeline
from autodiff.paddle_api import batches

random = np.random.default_rng(0)
A, X = random.normal(size=(4, 3)), random.normal(size=3)
DENSE = np.cos(A @ X)[:, None] * A


def live(x):
    return ad.to_tensor(x, stop_gradient=False)


def waves(x):
    return np.sin(A @ x)


@pytest.mark.parametrize(
    "key",
    [
        *np.s_[:, 0, -1, 0:0, ::-1, 2:2, :100, ..., np.int64(2), 3:0:-2],
        *[np.s_[:, :0], np.s_[:, ::-1], np.s_[1, 2], np.s_[..., 1], np.s_[1:, ...], ()],
    ],
    ids=str,
)
@pytest.mark.parametrize("earlier", [np.s_[:0], 1, np.s_[:]])
def test_indexing_follows_numpy(key, earlier):
    matrix = ad.Jacobian(waves, X)
    matrix[earlier]
    assert matrix.shape == (4, 3)
    assert_allclose(matrix[key].numpy(), DENSE[key], strict=True)


@pytest.mark.parametrize(
    ("key", "error"),
    [
        *[(key, IndexError) for key in (4, -5, (0, 0, 0), (..., ...))],
        *[(key, TypeError) for key in (None, 1.0, [0], True)],
    ],
)
def test_bad_indices(key, error):
    with pytest.raises(error):
        ad.Jacobian(waves, X)[key]


def test_a_row_costs_one_pass_once():
    calls, passes = [], []

    def func(x):
        calls.append(1)
        y = waves(x)
        y.register_hook(passes.append)
        return y

    matrix = ad.Jacobian(func, X)
    assert (len(calls), len(passes)) == (1, 0)
    assert_allclose([matrix[2], matrix[2]], DENSE[[2, 2]])
    assert len(passes) == 1
    assert_allclose(matrix[:, 0], DENSE[:, 0])
    assert (len(calls), len(passes)) == (1, 4)


def test_several_batched_inputs_are_joined():
    p, q = np.array([[1.0, 2], [3, 4]]), np.array([[0.0, 1], [2, 3]])
    matrix = ad.Jacobian(lambda p, q: p * q.sum(1, keepdims=True), [p, q], is_batched=True)
    expected = [[[1, 0, 1, 1], [0, 1, 2, 2]], [[5, 0, 3, 3], [0, 5, 4, 4]]]
    assert_allclose(matrix[1], expected[1])
    assert_allclose(matrix[:], expected)


def test_hessians_of_scalar_and_linear_functions():
    assert_allclose(ad.Hessian(lambda x, y: x * y**3, (2.0, 3.0))[:], [[0, 27], [27, 36]])
    assert_allclose(ad.Hessian(np.sum, X)[:], np.zeros((3, 3)))


def test_rows_survive_no_grad_backward_and_edits_of_the_input():
    x, plain = live(X), X.copy()
    with ad.no_grad():
        matrix, frozen = ad.Jacobian(lambda x: x**3, x), ad.Jacobian(waves, plain)
        first = matrix[0]
    plain[:] = 0
    first.sum().backward()
    matrix[1].sum().backward()
    matrix[:].sum().backward()
    assert_allclose(x.grad, 6 * X * [2, 2, 1])
    assert_allclose(frozen[:], DENSE)


@pytest.mark.parametrize("size", [5, 3000])
@pytest.mark.parametrize("build", [ad.Jacobian, ad.Hessian, ad.batch_jacobian, ad.batch_hessian])
@pytest.mark.parametrize(
    "func",
    [
        lambda x: (x - x.sum(0)).sum(1),
        lambda x: x[::-1, 0] * x[:, 1],
        lambda x: np.concatenate([x[:-1, 0], x[-2:-1, 0]]),
    ],
)
def test_mixing_samples_raises(func, build, size):
    with pytest.raises(ValueError, match="mixes samples"):
        build(func, random.normal(size=(size, 2)), *[True] * isinstance(build, type))


def test_mixing_that_shows_only_at_second_order_raises():
    with pytest.raises(ValueError, match="mixes samples"):
        ad.Hessian(lambda x: x[::-1, 0] * x[:, 1], np.zeros((4, 2)), is_batched=True)


@pytest.mark.parametrize("size", [1, 3, 2000])
@pytest.mark.parametrize(
    "func",
    [
        lambda x: (x.reshape(-1) ** 2).reshape(x.shape),
        lambda x: x[::-1][::-1] ** 2,
        lambda x: x**2 - x.sum(0).detach(),
        lambda x: x**2 if x[0, 0] < 100 else x,
    ],
)
def test_independent_samples_that_the_graph_does_not_show(func, size):
    x = random.normal(size=(size, 2))
    assert_allclose(ad.Jacobian(func, x, is_batched=True)[:], 2 * x[:, None] * np.eye(2))


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: ad.Jacobian(np.add, [X, X.astype("f4")]), ValueError, "one dtype"),
        (lambda: ad.Jacobian(np.add, [X, A], True), ValueError, "same batch size"),
        (lambda: ad.Jacobian(lambda x: x[1:], A, True), ValueError, "same batch size"),
        (lambda: ad.Jacobian(np.sum, A, True), IndexError, "same batch size"),
        (lambda: ad.Jacobian(np.sin, A, "yes"), TypeError, "True or False"),
        (lambda: ad.Hessian(np.sin, X), RuntimeError, "one element"),
        (lambda: ad.Hessian(np.sin, A, True), RuntimeError, "one element per sample"),
        (lambda: ad.hessian(np.sin, X), ValueError, "one element"),
        (lambda: ad.jacobian(live(X) * 2, live(X)), TypeError, r"Write jacobian\(f, xs\)"),
        (lambda: ad.jacobian(lambda a, b: a, [X, X]), ValueError, "input 1.*allow_unused"),
        (lambda: ad.hessian(lambda a, b: a.sum(), [X, X]), ValueError, "input 1.*allow_unused"),
    ],
)
def test_errors(build, error, words):
    with pytest.raises(error, match=words):
        build()


def test_dense_blocks_nest_by_count():
    assert_allclose(ad.jacobian(lambda x: [waves(x)], [X]), DENSE)
    (a, none), (b, c) = ad.jacobian(lambda x, y: (waves(x), x * y), [X, 2.0], allow_unused=True)
    assert none is None
    for block, expected in [(a, DENSE), (b, 2 * np.eye(3)), (c, X[:, None])]:
        assert_allclose(block.numpy(), expected, strict=True)
    (xx, xy), (yx, yy) = ad.hessian(lambda x, y: np.sum(x * y * y), [X, 2.0])
    assert_allclose(
        np.block([[xx.numpy(), xy.numpy()], [yx.numpy(), yy.numpy()]])[3], [4, 4, 4, 2 * X.sum()]
    )
    assert not xx.numpy().any()


def test_batch_blocks_lie_side_by_side_and_keep_a_graph_if_asked():
    x = live(A)
    assert_allclose(ad.batch_jacobian(np.sin, x), np.hstack([np.diag(np.cos(row)) for row in A]))
    block = ad.batch_hessian(lambda x: np.sum(x**3, 1, keepdims=True), x, create_graph=True)
    assert_allclose(block.numpy(), np.hstack([np.diag(6 * row) for row in A]))
    assert_allclose(ad.grad(block, x)[0], np.full(A.shape, 6))


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setattr(batches, "_kernels", {})
    monkeypatch.setattr(batches, "_seconds_spent", {})
    monkeypatch.setattr(pipeline, "kernels", {})
    return pipeline.kernels


def test_a_small_call_compiles_nothing(kernels):
    ad.Hessian(lambda x: np.sum(x**3, 1), random.normal(size=(2000, 3)), is_batched=True)[:]
    assert not kernels


def test_a_large_call_is_one_kernel_for_any_weights_and_batch(kernels):
    for size in (400_000, 1001, 1002):
        x, w, gain = random.normal(size=(size, 3)), random.normal(size=(4, 3)), random.normal()
        target = random.normal(size=(size, 4))

        def func(x, w=w, gain=gain, target=target):
            return gain * np.sum(target * np.sin(x @ w.T), axis=1)

        found = ad.Hessian(func, x, is_batched=True)[:].numpy()[-50:]
        expected = np.einsum("bk,ki,kj->bij", (-gain * target * np.sin(x @ w.T))[-50:], w, w)
        assert_allclose(found, expected, atol=1e-12)
    assert len(kernels) == 1


def test_a_compiled_matrix_stays_differentiable(kernels, monkeypatch):
    monkeypatch.setattr(batches, "_COMPILE_SECONDS", 0)
    points, times, weights = random.normal(size=(1500, 2)), random.normal(size=1500), X[:2]
    x, w = live(points), live(weights)
    matrix = ad.Jacobian(lambda x, t: (w * x**3, t * t * w[0].detach()), [x, times], True)[:]
    assert len(kernels) == 1
    assert_allclose(matrix.numpy()[:, 2, 2], 2 * times * weights[0])
    by_x, by_w = ad.grad(matrix, [x, w], create_graph=True)
    assert_allclose(by_x.numpy(), 6 * weights * points)
    assert_allclose(by_w.numpy(), 3 * np.sum(points**2, 0))
    assert_allclose(ad.grad(by_w, x)[0], 6 * points)

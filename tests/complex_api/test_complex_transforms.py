import cmath
import copy
import pickle

import numba
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from complex_checks import assert_same, check, differences, random
from numpy.testing import assert_allclose

import autodiff
from autodiff import func, to_tensor
from autodiff.func import grad, hessian, jacfwd, jacobian, jacrev, jit, traceable, vmap

Z, V, R = 0.3 + 0.4j, random(3), random(3, seed=6, like=1.0)


def size(z):
    return np.sum(z.real**2 + 3 * z.imag**2)


def test_func_follows_jax_and_the_tape_paddle():
    assert_allclose(grad(size)(Z), 0.6 - 2.4j)
    z = to_tensor(Z, stop_gradient=False)
    assert_allclose(autodiff.grad(size(z), z)[0].numpy(), 0.6 + 2.4j)
    size(z).backward()
    assert_allclose(z.grad.numpy(), 0.6 + 2.4j)


def test_the_tape_conjugates_a_holomorphic_slope_to_any_order():
    z = to_tensor(V, stop_gradient=False)
    (first,) = autodiff.grad(z**3, z, to_tensor(R * 1j), create_graph=True)
    assert_allclose(first.numpy(), np.conj(3 * V**2) * R * 1j)
    assert_allclose(autodiff.grad(first.conj(), z)[0].numpy(), np.conj(6 * V) * R * 1j)


@pytest.mark.parametrize("transform", [grad, jacfwd, jacrev, jacobian])
def test_holomorphic(transform):
    assert_allclose(transform(np.sin, holomorphic=True)(Z), np.cos(Z))
    with pytest.raises(TypeError, match="holomorphic=True"):
        transform(np.sin)(Z)
    with pytest.raises(TypeError, match="holomorphic=True"):
        transform(size, holomorphic=True)(Z)


@pytest.mark.parametrize("transform", [jacfwd, jacrev, jacobian])
def test_jacobians_with_one_real_side(transform):
    assert_same(transform(lambda r: np.exp(1j * r))(R), np.diag(1j * np.exp(1j * R)))
    assert_same(jit(transform(lambda z: abs(z) ** 2))(V), np.diag(2 * V.conj()))


def test_hessians():
    assert_same(hessian(lambda z: np.sum(z**3), holomorphic=True)(V), np.diag(6 * V))
    assert_same(hessian(lambda r: np.exp(1j * r).sum())(R), np.diag(-np.exp(1j * R)))
    assert_same(func.hvp(size)(V, V), 2 * V.real - 6j * V.imag)


def test_batches_in_lanes():
    points = random(100, 3)
    assert_same(jit(vmap(grad(size)))(points), 2 * points.real - 6j * points.imag)
    scaled = vmap(lambda z, w: z * w, in_axes=(1, None), out_axes=1)
    assert_same(jit(scaled)(points, points[:, 0]), points * points[:, :1])


def test_loops_and_branches():
    def scanned(z, xs):
        return func.scan(lambda c, x: (np.sin(c) * x + z, abs(c)), 0.0, xs)

    def plain(z, xs):
        carries = [0j]
        for x in xs:
            carries.append(np.sin(carries[-1]) * x + z)
        return carries[-1], np.abs(carries[:-1])

    check(scanned, np.complex128(Z), V, plain=plain)

    def root(z):
        return func.while_loop(lambda w: abs(w * w - z) > 1e-15, lambda w: (w + z / w) / 2, 1 + 0j)

    assert_same(jit(vmap(grad(root, holomorphic=True)))(V), 0.5 / np.sqrt(V))

    def chosen(z):
        return func.cond(z.real > 0, lambda: z * z, lambda: z.imag)

    assert_same(vmap(chosen)(V), np.where(V.real > 0, V * V, V.imag))


@pytest.mark.parametrize("solver", [None, lambda x0, z: np.sqrt(z)])
def test_a_complex_root(solver):
    root = func.implicit_root(lambda w, z: w * w - z, solver)
    slope = grad(lambda z: root(1 + 0j, z), holomorphic=True)
    assert_same([slope(Z), jit(slope)(Z)], [0.5 / np.sqrt(Z)] * 2)


def test_custom_rules_follow_jax():
    forward, reverse = func.custom_jvp(np.sin), func.custom_vjp(np.sin)
    forward.defjvp(lambda zs, changes: (np.sin(zs[0]), np.cos(zs[0]) * changes[0]))
    reverse.defvjp(lambda z: (np.sin(z), np.cos(z)), lambda slope, g: (slope * g,))
    check(forward, V, plain=np.sin)
    check(reverse, V, plain=np.sin)


def with_cmath(x):
    z = complex(x[0], x[1])
    w = cmath.exp(z) * cmath.sqrt(z - 2) + cmath.log(z) + cmath.rect(x[2], cmath.phase(z))
    return w * z.conjugate() if w.real > 0 else -w


def summed(x):
    total, terms = 0j, np.zeros(3, dtype=np.complex128)
    for i in range(len(x)):
        terms[i] = np.exp(1j * x[i]) * V[i]
        total += terms[i] * (i + 1)
    return total * terms


def iterated(x):
    z, count = 0.0j, 0
    while abs(z) < 2 and count < 200:
        z = z * z + complex(0.6 + 0.1 * x[0], 0.1 * x[1])
        count += 1
    return z


def long_sum(x):
    total = 0.0 + 0.0j
    for k in range(300):  # long enough to stay a loop
        total = 0.99 * total + np.exp(1j * k * x[k % 3] / 300) / 300
    return total


@pytest.mark.parametrize("decorate", [traceable, numba.njit])
@pytest.mark.parametrize("function", [with_cmath, summed, iterated, long_sum])
def test_existing_code(function, decorate):
    decorated = decorate(function)
    expected = (function(R + 1e-6 * np.eye(3)[0]) - function(R - 1e-6 * np.eye(3)[0])) / 2e-6
    assert_same(jit(decorated)(R), function(R))
    for slope in (jacobian(decorated), jit(jacrev(decorated))):
        assert_same(slope(R)[..., 0], expected, 1e-7)
    assert_same(jit(vmap(decorated))(np.stack([R, -R])), np.stack([function(R), function(-R)]))


def test_a_complex_tensor_as_text_and_as_a_truth():
    z = to_tensor(1.5 - 2j)
    assert repr(z) == "Tensor(1.5-2.j, dtype=complex128, stop_gradient=True)"
    assert f"{z:.2f}" == "1.50-2.00j"
    assert [bool(z), bool(z - 1.5), bool(z - z)] == [True, True, False]


def test_the_tapes_methods_reach_both_parts():
    z = to_tensor(Z)
    z.stop_gradient = False
    w = z * z
    w.retain_grads()
    assert z.is_leaf and not w.is_leaf and w.detach().stop_gradient
    (w * 2).backward(1j)
    assert_same([w.grad, z.grad], [2j, 4j * np.conj(Z)])
    z.clear_gradient(set_to_zero=False)
    assert z.grad is None
    z.set_value(3 + 4j)
    z.grad = 1j
    assert_same([z, z.grad], [3 + 4j, 1j])


def test_views_write_through_and_copies_do_not():
    z = to_tensor(V)
    view, real, own = z[1:], z.real, z.conj()
    view[0] = 5j
    real[0] = 7
    own[2] = 0
    assert_same(z, np.array([7 + 1j * V[0].imag, 5j, V[2]]))


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda z: pickle.loads(pickle.dumps(z))]
)
def test_copies(clone):
    found = clone(to_tensor(V.astype(np.complex64), stop_gradient=False))
    assert_same(found, V.astype(np.complex64))
    assert not found.stop_gradient


def test_paddles_products_follow_the_tape():
    value, product = autodiff.vjp(np.sin, V, 1j * R)
    assert_same([value, product], [np.sin(V), np.cos(V).conj() * 1j * R])
    assert_same(autodiff.vjp(lambda r: np.exp(1j * r), R)[1], -np.sin(R))
    assert_same(autodiff.jvp(np.multiply, (V, R))[1], V + R)
    with pytest.raises(TypeError, match="complex"):
        autodiff.jacobian(lambda r: r * 1j, R)


def test_sparse_products_and_solves():
    rows, columns, values = np.array([0, 1, 2, 0, 0]), np.array([0, 1, 2, 2, 0]), random(5)
    matrix = scipy.sparse.csr_array((values, (rows, columns)))

    def plain(values, b):
        return np.linalg.solve(scipy.sparse.coo_array((values, (rows, columns))).toarray(), b)

    check(lambda x, b: autodiff.sparse.solve(x, rows, columns, b), values, V, plain=plain)
    check(lambda z, r: (matrix @ z, matrix.real @ z, matrix @ r, z @ matrix), V, R)
    with pytest.raises(TypeError, match="complex"):
        autodiff.sparse.jacobian(lambda r: r * 1j)(R)


@pytest.mark.parametrize("name", ["expm", "logm", "sqrtm", "inv", "det"])
def test_scipys_matrix_functions(name):
    def function(a):
        return getattr(scipy.linalg, name)(a)

    a = np.eye(2) + 0.4 * random(2, 2)
    value, change = func.jvp(traceable(function), (a,), (a.T,))
    assert_same(value, function(a))
    assert_same(change, differences(function, [a], [a.T]), 1e-8)

import copy
import functools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autodiff.func import grad, hessian, jit, scan, value_and_grad, vmap

X = np.array([1.0, 2.0])
# Each function gives 3 x**2.
WRITER = """
import functools, pickle, sys
import numba, numpy as np
from autodiff.func import *

def cube(x):
    return np.sum(x**3)

@jit
def decorated(x):
    return grad(cube)(x)

@functools.partial(jit, static_argnames="n")
def recursive(x, n):
    return x * recursive(x, n - 1) if n else 3

@numba.njit
def loops(x):
    return x[0] ** 3 + x[1] ** 3

@traceable
def branches(x):
    return x**3 if x > 0 else x

@custom_jvp
def ruled(x):
    return x
ruled.defjvp(lambda x, t: (x[0], 3 * x[0] ** 2 * t[0]))

functions = [
    decorated,
    functools.partial(recursive, n=2),
    jit(grad(loops)),
    jit(vmap(grad(branches))),
    jit(vmap(grad(ruled))),
    jit(vmap(lambda x: hessian(lambda y: y**4 / 4)(x))),
    jit(grad(cube)).to_numba(np.ones(2)),
    grad(cube),
    vmap(jacobian(lambda x: x**3)),
]
for function in functions[:6]:
    function(np.ones(2))
sys.stdout.buffer.write(pickle.dumps(functions))
"""


def test_functions_of_another_process_give_the_right_result():
    root = Path(__file__).parents[2]
    functions = pickle.loads(subprocess.check_output([sys.executable, "-c", WRITER], cwd=root))
    assert_allclose([function(X) for function in functions], [3 * X**2] * 9)


@functools.partial(jit, static_argnums=1)
def power(x, n):
    """Documented."""
    return x**n


def again(function):
    return pickle.loads(pickle.dumps(function))


def test_a_copy_keeps_its_name_and_equal_copies_are_one_object():
    twin = again(power)
    assert_allclose(twin(X, 3), X**3)
    assert (twin.__name__, twin.__doc__) == ("power", "Documented.")
    assert again(power) is twin
    assert again(jit(np.sin)) is not again(jit(np.sin))


@pytest.mark.parametrize("duplicate", [again, copy.deepcopy])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * n,
        lambda x, n: x**n,
        lambda x, n: np.arange(9.0)[n:][:2] * x,
        lambda x, n: scan(lambda carry, _: (carry * n, None), x, length=2)[0],
        lambda x, n: scan(lambda carry, _: (carry * x, None), x, length=n)[0],
    ],
)
def test_a_copy_never_computes_with_other_captured_values(function, duplicate):
    captured = [3]
    compiled = jit(lambda x: function(x, captured[0]))
    assert_allclose(compiled(X), function(X, 3))
    assert_allclose(duplicate(compiled)(X), function(X, 3))
    captured[0] = 4
    with pytest.raises(RuntimeError, match="other values than its original froze"):
        duplicate(duplicate(compiled))(X)


def test_an_object_may_hold_transforms_of_its_own_methods():
    class Model:
        def __init__(self):
            self.weight = 2.0
            self.both = value_and_grad(self.energy)
            self.fast = jit(vmap(hessian(self.energy)))

        def energy(self, x):
            return self.weight * x**3

    model = Model()
    assert again(model.both)(1.0) == (2, 6)
    assert_allclose(again(model.fast)(X), 12 * X)
    assert again(grad(model.energy))(1.0) == 6

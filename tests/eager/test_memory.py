"""What the tape holds, and when it lets go. The cycle collector is off throughout."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from autodiff import PyLayer, func, grad, to_tensor


@pytest.fixture(autouse=True)
def without_collector():
    gc.disable()
    yield
    gc.enable()


def live(size=1000):
    return to_tensor(np.ones(size), stop_gradient=False)


def watch(tensor):
    return weakref.ref(tensor.node.value)


class Exp(PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = np.exp(x)
        ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensor()[1]


@pytest.mark.parametrize("retain", [False, True])
@pytest.mark.parametrize("function", [np.exp, Exp.apply])
@pytest.mark.parametrize("run", [lambda y, x, **flag: y.backward(**flag), grad])
def test_a_pass_frees_saved_values_while_the_output_lives(run, function, retain):
    x = live()
    a = x * 2
    b = function(np.sin(a))
    y, saved = (b * b).sum(), [watch(a), watch(b)]
    del a, b
    run(y, x, retain_graph=retain)
    assert [each() is not None for each in saved] == [retain] * 2
    del y
    assert [each() for each in saved] == [None] * 2


def test_a_retained_gradient_with_a_graph_makes_no_cycle():
    x = live()
    y = Exp.apply(x)
    y.retain_grads()
    y.register_hook(lambda g: g * 2)
    (d,) = grad(y * y, x, create_graph=True)
    held = [watch(y), watch(y.grad), watch(x)]
    del x, y, d
    assert [each() for each in held] == [None] * 3


def test_the_stand_in_of_a_finished_transform_gathers_nothing():
    w, inside = live(), []
    func.grad(lambda x: inside.append(x) or (x * w).sum())(np.ones(1000))
    (inside[0] * w).backward()
    assert inside[0].grad is None
    assert w.grad.sum() == 1000


def test_a_long_chain_differentiates_and_is_freed_without_recursion():
    y = x = live(1)
    for _ in range(200_000):
        y = -y
    assert grad(y, x)[0].item() == 1
    start = watch(x)
    del x, y
    assert start() is None


def test_a_chain_of_additions_holds_a_handful_of_arrays():
    x = live(1_000_000)
    (x + x).backward()  # loads the kernels
    tracemalloc.start()
    try:
        y = x
        for _ in range(200):
            y = y + x
        y.backward()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.grad[0] == 203
    assert peak < 8 * x.nbytes

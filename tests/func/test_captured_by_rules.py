"""A rule that runs later sees what its function saw, whatever has been assigned since."""

import functools
import types

import numpy as np
import pytest
import scipy.sparse
from differences import assert_close

import autodiff as ad
from autodiff.func import custom_jvp, grad, hessian, implicit_root, jit, jvp, traceable, vmap

GAIN = 0.0


class Spring:
    shared = 0.0

    def __init__(self):
        self.own = 0.0

    @property
    def stiffness(self):
        return self.own

    def __call__(self):
        return self.stiffness


class Slotted:
    __slots__ = ("own",)


def variable():
    gain = 0.0

    def assign(value):
        nonlocal gain
        gain = value

    return lambda: gain, assign


def entry(holder, key=0):
    return lambda: holder[key], functools.partial(holder.__setitem__, key)


def attribute(thing):
    return lambda: thing.own, functools.partial(setattr, thing, "own")


def matrix():
    held = scipy.sparse.csr_array(np.eye(1))
    return lambda: held.toarray()[0, 0], held.data.fill


def tensor():
    held = ad.to_tensor([0.0])
    return lambda: held.numpy()[0], functools.partial(held.__setitem__, 0)


def growing():
    held = []
    return lambda: held[-1], held.append


HOMES = {
    "variable": variable,
    "global": lambda: (lambda: GAIN, functools.partial(globals().__setitem__, "GAIN")),
    "array": lambda: entry(np.zeros(1)),
    "large array": lambda: entry(np.zeros(5000)),
    "list": lambda: entry([0.0]),
    "growing list": growing,
    "dict": lambda: entry({}, "gain"),
    "namespace": lambda: attribute(types.SimpleNamespace()),
    "slot": lambda: attribute(Slotted()),
    "method": lambda: (spring := Spring(), functools.partial(setattr, spring, "own")),
    "class": lambda: (lambda: Spring.shared, functools.partial(setattr, Spring, "shared")),
    "matrix": matrix,
    "tensor": tensor,
}


def ruled(read, plain=lambda x: x):
    square = custom_jvp(lambda x: read() * plain(x) ** 2)
    square.defjvp(lambda p, t: (square(*p), 2 * read() * p[0] * t[0]))
    return square


def rooted(read):
    root = implicit_root(lambda y, x: y - read() * x * x, lambda y, x: read() * x * x)
    return lambda x: root(0.0, x)


def rooted_with_a_branch(read):
    root = implicit_root(
        lambda y, x: y - read() * x * x if y > 0 else y, lambda y, x: read() * x * x
    )
    return lambda x: root(0.0, x)


def layered(read):
    class Square(ad.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return read() * x * x

        @staticmethod
        def backward(ctx, gradient):
            return 2 * read() * ctx.saved_tensor()[0] * gradient

    return Square.apply


def six_squares(make, home):
    read, assign = HOMES[home]()
    square = make(read)

    def function(x):
        total = 0.0
        for gain in (1.0, 2.0, 3.0):
            assign(gain)
            total = total + square(x)
        assign(9.0)
        return total

    return function, read


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("make", [ruled, rooted, rooted_with_a_branch, layered])
def test_each_call_keeps_its_values(make, home):
    function, read = six_squares(make, home)
    assert_close(grad(function)(0.5), 6)
    assert_close(jvp(function, (0.5,), (1.0,))[1], 6)
    assert_close(hessian(function)(0.5), 12)
    assert read() == 9


@pytest.mark.parametrize("home", ["variable", "array", "method"])
@pytest.mark.parametrize("make", [ruled, functools.partial(ruled, plain=float), rooted])
@pytest.mark.parametrize("outer", [vmap, lambda f: jit(vmap(f))])
def test_calls_that_wait_for_their_values(outer, make, home):
    function, x = six_squares(make, home)[0], np.array([0.5, 2.0])
    assert_close(outer(function)(x), 6 * x**2)
    assert_close(outer(grad(function))(x), 12 * x)


@pytest.mark.parametrize("wrap", [lambda f: f, traceable])
def test_rules_defined_in_a_loop(wrap):
    def function(x):
        cube, total = custom_jvp(lambda x: gain * x**3), 0.0
        slope = custom_jvp(lambda x: 3 * gain * x**2)
        slope.defjvp(lambda p, t: (slope(*p), 6 * gain * p[0] * t[0]))
        for gain in (1.0, 2.0):  # noqa: B007
            cube.defjvp(lambda p, t: (cube(*p), slope(*p) * t[0]))
            total = total + cube(x)
        return total

    assert_close([grad(wrap(function))(2.0), grad(grad(wrap(function)))(2.0)], [36, 36])


def test_an_object_among_the_arguments():
    scaled = custom_jvp(lambda spring, x: spring.stiffness * x, nondiff_argnums=0)
    scaled.defjvp(lambda spring, p, t: (scaled(spring, *p), spring.stiffness * t[0]))
    spring, x = Spring(), ad.to_tensor(1.0, stop_gradient=False)
    spring.own = 2.0
    y = scaled(spring, x)
    spring.own = 3.0
    assert ad.grad(y, x)[0].item() == 2


def test_what_a_rule_records_is_kept():
    log, relayed, counts, total = [], [], {"rule": 0}, np.zeros(2)
    runs = 0

    def relay(into):
        into.append(1)

    def rule(primals, tangents):
        nonlocal runs
        runs += 1
        counts["rule"] += 1
        total[:] += 1
        log.append(runs)
        relay(relayed)
        return None, tangents[0]

    same = custom_jvp(lambda x: x)
    same.defjvp(rule)
    assert grad(lambda x: same(same(same(x))))(1.0) == 1
    assert (runs, log, relayed, counts, list(total)) == (3, [1, 2, 3], [1] * 3, {"rule": 3}, [3, 3])


def test_the_callers_values_come_back_after_an_error():
    gains = np.ones(1)
    failing = custom_jvp(lambda x: x)
    failing.defjvp(lambda p, t: [][int(gains[0])])
    with pytest.raises(IndexError):
        grad(lambda x: (failing(x), gains.fill(2))[0])(1.0)
    assert gains[0] == 2


def test_a_layer_keeps_arrays_on_its_context_and_can_be_switched_between_passes():
    sign = 1

    class Scale(ad.PyLayer):
        @staticmethod
        def forward(ctx, x, gains):
            ctx.gains = gains
            return x * gains

        @staticmethod
        def backward(ctx, gradient):
            return sign * gradient * ctx.gains

    x, gains = ad.to_tensor([1.0], stop_gradient=False), np.array([2.0])
    y = Scale.apply(x, gains)
    gains[0], sign = 5, -1
    assert ad.grad(y, x)[0].tolist() == [-2]


def test_a_cache_for_each_rule_and_a_method_named_like_a_sets():
    class Model(Spring):
        def update(self, x):
            return self.own * x

    def function(x):
        model, total = Model(), 0.0
        for model.own in (2.0, 3.0):
            cache = {"gain": model.own}

            def rule(primals, tangents):
                cache["used"] = True  # noqa: B023
                return None, cache["gain"] * model.update(tangents[0])  # noqa: B023

            scaled = custom_jvp(lambda x: model.own**2 * x)
            scaled.defjvp(rule)
            total = total + scaled(x)
        return total

    assert grad(function)(1.0) == 13

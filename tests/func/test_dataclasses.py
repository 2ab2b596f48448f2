"""Dataclasses are trees, and stay the objects that they are where nothing in them is traced."""

import dataclasses
import enum
import functools
import gc
import math
import pickle
import weakref
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autodiff import sparse, to_tensor
from autodiff.func import (
    checkpoint,
    cond,
    custom_jvp,
    custom_vjp,
    fori_loop,
    grad,
    hessian,
    hvp,
    implicit_root,
    jit,
    jvp,
    scan,
    stop_gradient,
    traceable,
    vjp,
    vmap,
    while_loop,
)

X = np.array([1.0, 2.0])
Law = enum.IntEnum("Law", "HOOKE")


def spring_class(**options):
    fields = ["k", "rest", ("name", str, "steel"), ("shape", object, np.square)]
    fields += [("law", Law, Law.HOOKE), ("turns", int, field(default=1, metadata={"static": True}))]
    return dataclasses.make_dataclass("Spring", fields, **options)


@pytest.fixture(params=[{}, {"frozen": True}, {"frozen": True, "slots": True}, {"eq": False}])
def spring(request):
    return spring_class(**request.param)(3.0, np.array([0.5, 1.0]))


def energy(s, x=X):
    assert s.name == "steel"
    assert s.law is Law.HOOKE
    return sum(s.k * np.sum(s.shape(x - s.rest)) for _ in range(s.turns))


@dataclass(frozen=True)
class State:
    x: float
    steps: int = 0
    label: str = "a"

    def height(self):
        return math.sin(self.x)


@dataclass
class Model:
    table: np.ndarray
    calls: int = 0

    def __call__(self, x):
        self.calls += 1
        return x * np.unique(self.table)[0]


@pytest.mark.parametrize(
    "derive", [grad, lambda f: jit(grad(f)), lambda f: grad(jit(f)), lambda f: grad(checkpoint(f))]
)
def test_a_gradient_has_the_class_and_the_other_fields(spring, derive):
    found = derive(energy)(spring)
    assert type(found) is type(spring)
    assert (found.k, found.name, found.shape, found.turns) == (1.25, "steel", np.square, 1)
    assert type(found.rest) is np.ndarray
    assert_allclose(found.rest, [-3, -6])


def test_products_and_hessians(spring):
    direction = replace(spring, k=1.0, rest=np.array([1.0, 0.0]))
    assert jvp(energy, (spring,), (direction,)) == (3.75, -1.75)
    assert_allclose(hvp(energy)(spring, direction).rest, [5, -2])
    assert_allclose(hessian(energy)(spring).k.rest, [-1, -2])
    assert_allclose(vjp(lambda x: replace(spring, rest=x * x), X)[1](direction)[0], [2, 0])
    assert grad(lambda s: s.k * stop_gradient(s).k)(spring).k == 3
    with pytest.raises(ValueError, match=r"must be nested as \(Spring\(k=\*, rest=\*, name='st"):
        jvp(energy, (spring,), ((1.0, X),))


@pytest.mark.parametrize("outer", [lambda f: f, jit])
def test_mapping(spring, outer):
    batch = replace(spring, k=X, rest=np.stack([spring.rest, X]))
    assert_allclose(outer(vmap(grad(energy)))(batch).k, [1.25, 0])
    axes = replace(spring, k=0, rest=None)
    assert_allclose(outer(vmap(energy, (axes,)))(replace(spring, k=X)), 1.25 * X)
    assert_allclose(outer(vmap(lambda s, i: s.rest[i], (None, 0)))(spring, [1, 0]), [1, 0.5])
    assert_allclose(outer(vmap(lambda a, b: a.k * b.k, (0, None)))(batch, batch), np.outer(X, X))


def step(s):
    return replace(s, x=s.x * s.x, steps=s.steps + 1)


@pytest.mark.parametrize("outer", [lambda f: f, jit])
@pytest.mark.parametrize(
    "loop",
    [
        lambda s: scan(lambda s, _: (step(s), s), s, length=2)[0],
        lambda s: fori_loop(0, 2, lambda _, s: step(s), s),
        lambda s: while_loop(lambda s: s.steps < 2, step, s),
        lambda s: cond(s.x > 0, lambda s: step(step(s)), step, s),
    ],
)
def test_carries(loop, outer):
    assert outer(loop)(State(2.0)) == State(16.0, 2)
    assert outer(grad(lambda x: loop(State(x)).x))(2.0) == 32
    assert outer(traceable(lambda x: loop(State(x)).height()))(2.0) == pytest.approx(math.sin(16))


def test_a_step_may_not_change_what_is_fixed():
    with pytest.raises(ValueError, match=r"label='b'.*label='a'"):
        fori_loop(0, 2, lambda _, s: replace(s, label="b"), State(1.0))


def test_jit_traces_again_only_for_what_is_fixed():
    traces, settings = [], type("Settings", (), {})()
    function = jit(lambda s: traces.append(1) or s.x * getattr(s.label, "gain", 2))
    assert [function(State(x)) for x in (1.0, 2.0)] == [2, 4]
    assert len(traces) == 1
    for settings.gain in (3, 4):
        assert function(State(1.0, 0, settings)) == settings.gain


def test_jit_keeps_no_argument_alive():
    function, array = jit(lambda s: s), np.ones(3)
    function(State(array))
    alive = weakref.ref(array)
    del array
    gc.collect()
    assert alive() is None


def test_pickling():
    function = jit(step)
    function(State(2.0))
    assert pickle.loads(pickle.dumps(function))(State(3.0)) == State(9.0, 1)


def test_dask():
    array = pytest.importorskip("dask.array")
    found = jit(vmap(step, (State(0, None),)))(State(array.from_array(X, 1)))
    assert_allclose(found.x.compute(), X * X)


def test_custom_rules_and_roots():
    product = custom_jvp(lambda s, y: s.x * y)
    product.defjvp(lambda p, t: (product(*p), t[0].x * p[1] + p[0].x * t[1]))
    assert grad(product)(State(2.0), 3.0).x == 3
    assert grad(product, 1)(State(2.0), 3.0) == 2
    root = implicit_root(lambda y, s: y * y - s.x)
    assert jit(grad(lambda s: root(1.0, s)))(State(4.0)).x == pytest.approx(0.25)


@pytest.mark.parametrize("outer", [lambda f: f, jit])
def test_a_reverse_rule_that_saves_one_and_fills_a_cache(outer):
    def forward(model, s):
        model.calls = [1.0, 2.0]
        return s.x**3, State(3 * s.x**2)

    cube = custom_vjp(lambda model, s: s.x**3, nondiff_argnums=(0,))
    cube.defvjp(forward, lambda model, saved, g: (State(saved.x * g * model.calls[0]),))
    assert outer(grad(lambda x: cube(Model(X), State(x))))(2.0) == 12
    assert outer(hessian(lambda x: cube(Model(X), State(x))))(3.0) == 18


def test_an_untraced_object_is_passed_as_it_is():
    model = Model(np.array([3.0, 2.0]))
    apply = custom_jvp(lambda m, x: m(x), nondiff_argnums=(0,))
    apply.defjvp(lambda m, p, t: (None, m(t[0])))
    for function in (
        lambda: grad(lambda x, m: m(x))(1.0, model),
        lambda: grad(traceable(lambda x, m: m(x)))(1.0, model),
        lambda: grad(lambda x: checkpoint(lambda x, m: m(x))(x, model))(1.0),
        lambda: vmap(lambda x, m: m(x), (0, None))(X, model)[0],
        lambda: grad(lambda x: apply(model, x))(1.0),
    ):
        before = model.calls
        assert function() == 2
        assert model.calls > before
    assert grad(lambda x: (x, model), has_aux=True)(1.0)[1] is model


def test_sparse_derivatives_trace_only_what_cannot_be_hashed():
    power = sparse.jacobian(lambda x, s: x ** len(range(s.steps)))
    assert_allclose(power(X, State(0.0, 2)).diagonal(), 2 * X)
    scaled = sparse.jacobian(lambda x, m: x * m.table)
    for table in (X, -X):
        assert_allclose(scaled(X, Model(table)).diagonal(), table)


def test_linked_objects_are_no_tree():
    model = Model(X)
    model.calls = [model]
    assert grad(lambda x, m: x * m.calls[0].table[1])(1.0, model) == 2
    with pytest.raises(TypeError, match="got a Model"):
        jit(lambda m: m.table)(model)


@dataclass
class Oscillator:
    k: float

    def __post_init__(self):
        assert self.k > 0
        self.frequency, self.order = math.sqrt(self.k), 2

    @functools.cached_property
    def double(self):
        return 2 * self.k


def test_attributes_that_follow_from_the_fields():
    oscillator = Oscillator(4.0)
    assert oscillator.double == 8
    assert grad(lambda o: -o.double)(oscillator).k == -2
    assert jit(lambda o: sum(o.frequency for _ in range(o.order)))(oscillator) == 4
    with pytest.raises(TypeError, match=r"Oscillator.frequency .* Make it a property"):
        grad(lambda o: o.frequency)(oscillator)


def test_live_tensors_inside_stay_connected():
    x = to_tensor(2.0, stop_gradient=False)
    jit(step)(State(x)).x.backward()
    assert x.grad.numpy() == 4


LOW, HIGH = State(1.0), State(5.0)


def test_traceable_code():
    def squared_until_large(x):
        s = State(x)
        while s.x < 10:
            s = step(s) if s.x < 3 else State(s.x * 4, s.steps + 1)
        return s

    def either(x):
        if x > 2:
            return Model(x * x)
        return Model(-x)

    def chosen(x):
        s = HIGH if x > 2 else LOW
        return x * s.x if s is HIGH else x

    points = np.array([2.0, 3.0])
    found = jit(vmap(traceable(squared_until_large)))(points)
    assert type(found) is State
    assert_allclose([found.x, found.steps], [[16, 12], [2, 1]])
    assert_allclose(vmap(traceable(either))(points).table, [-2, 9])
    assert_allclose(vmap(traceable(chosen))(points), [2, 15])
    assert grad(traceable(State.height))(State(1.0)).x == pytest.approx(math.cos(1))


def test_a_number_that_its_own_init_computed_is_refused():
    @dataclass(init=False)
    class Square:
        side: float

        def __init__(self, side):
            self.side, self.area = side, side * side

    with pytest.raises(TypeError, match=r"computed Square\.area"):
        grad(lambda square: square.area)(Square(3.0))
    assert grad(lambda square: square.side**2)(Square(3.0)).side == 6

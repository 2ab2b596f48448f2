"""Arguments that a function can tell apart never share a trace. The truth is the plain function."""

import dataclasses
import enum
import functools
import pickle
import types
from collections import namedtuple
from decimal import Decimal
from fractions import Fraction

import numba.experimental
import numpy as np
import pytest
import scipy.sparse

import autodiff as ad
from autodiff import sparse
from autodiff.func import jit, vmap

X = np.array([1.0, 2.0])
Pair, Twin = namedtuple("Pair", "a b"), namedtuple("Twin", "b a")
Level = enum.IntEnum("Level", "LOW")


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object
    label: float = dataclasses.field(default=0.0, compare=False)


class Holder:
    def __init__(self, value):
        self.value, self.itself = value, self

    def read(self):
        return self.value


@numba.experimental.jitclass
class Native:
    value: float

    def __init__(self, value):
        self.value = value


class Slotted:
    __slots__ = ("unset", "value")


def digest(value):
    return float(sum(place * ord(letter) for place, letter in enumerate(repr(value), 1)))


WAYS = {
    "jit": lambda f: jit(f, static_argnums=1),
    "vmap": lambda f: jit(vmap(f, (0, None)), static_argnums=1),
    "sparse": lambda f: (
        lambda x, s, g=sparse.jacobian(lambda x, h: f(x, h.value)): (  # noqa: B008
            g(x, Frozen(s)) @ x
        )
    ),
}
EQUAL = [
    (0.0, -0.0),
    (np.float32(0), np.float32(-0.0)),
    (0j, complex(0, -0.0)),
    ((4,), (4.0,), (np.int64(4),)),
    (((1, 0.0),), ((True, 0.0),), ((1, -0.0),), ((Level.LOW, 0.0),)),
    (frozenset([1]), frozenset([1.0])),
    ((Pair(1, 2),), (Twin(1, 2),), ((1, 2),)),
    (Frozen(1), Frozen(1.0), Frozen(1, label=2.0)),
    (Decimal("1.0"), Decimal("1.00")),
    (range(0), range(2, 2)),
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("values", EQUAL, ids=repr)
def test_equal_static_values_that_differ(way, values):
    function = WAYS[way](lambda x, value: x * digest(value))
    for value in values * 2:
        np.testing.assert_array_equal(function(X, value), X * digest(value))


@pytest.mark.parametrize(
    "make",
    [
        lambda: float("nan"),
        lambda: (float("nan"), "a", None),
        lambda: Frozen((1.5, Pair(1, 2))),
        lambda: Fraction(1, 3),
        lambda: np.dtype("float32"),
        lambda: np.sin,
        lambda: Level.LOW,
        lambda holder=Holder(np.ones(3)): holder.read,  # noqa: B008
    ],
)
def test_the_same_value_is_traced_once(make):
    traces = []
    function = jit(lambda x, value: traces.append(1) or x, static_argnums=1)
    for _ in range(3):
        function(X, make())
    assert len(traces) == 1


def slotted():
    thing = Slotted()
    thing.value = 2.0
    return thing


def assign(thing):
    thing.value = 3.0


def fill(thing):
    thing.value[0] = 3.0


# fmt: off
CHANGES = {
    "attribute": (lambda: Holder(2.0), lambda s: s.value, assign),
    "slot": (slotted, lambda s: s.value, assign),
    "array": (lambda: Holder(np.ones(5000)), lambda s: s.value[0], fill),
    "tensor": (lambda: Holder(ad.to_tensor([2.0])), lambda s: s.value.numpy()[0], fill),
    "list": (lambda: Holder([2.0]), lambda s: s.value[0], fill),
    "dict": (lambda: Holder({0: 2.0}), lambda s: s.value[0], fill),
    "in a tuple": (lambda: (Holder(2.0),), lambda s: s[0].value, lambda s: assign(s[0])),
    "namespace": (lambda: Holder(types.SimpleNamespace(value=2.0)), lambda s: s.value.value,
                  lambda s: assign(s.value)),
    "class": (lambda: type("Settings", (), {"value": 2.0}), lambda s: s.value, assign),
    "class of it": (lambda: type("Settings", (), {"value": 2.0})(), lambda s: s.value,
                    lambda s: assign(type(s))),
    "method": (lambda: Holder(2.0).read, lambda s: s(), lambda s: assign(s.__self__)),
    "partial": (lambda: functools.partial(sum, [2.0]), lambda s: s(),
                lambda s: s.args[0].append(1.0)),
    "polynomial": (lambda: Holder(np.polynomial.Polynomial([2.0])), lambda s: s.value(0),
                   lambda s: s.value.coef.fill(3)),
    "typed list": (lambda: Holder(numba.typed.List([2.0])), lambda s: s.value[0], fill),
    "jitclass": (lambda: Native(2.0), lambda s: s.value, assign),
    "matrix": (lambda: Holder(scipy.sparse.csr_array(np.eye(2))), lambda s: s.value.data[0],
               lambda s: s.value.data.fill(3)),
}
# fmt: on


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", CHANGES)
def test_a_changed_static_object_is_traced_again(way, case):
    make, read, change = CHANGES[case]
    thing, function = make(), WAYS[way](lambda x, thing: x * read(thing))
    np.testing.assert_array_equal(function(X, thing), X * read(thing))
    change(thing)
    np.testing.assert_array_equal(function(X, thing), X * 3)


def test_a_static_generator_goes_on():
    function = jit(lambda x, random: x * random.random(), static_argnums=1)
    random = np.random.default_rng(0)
    assert [function(1.0, random) for _ in range(3)] == list(np.random.default_rng(0).random(3))


def test_a_copy_made_after_a_change_sees_the_change():
    thing = Frozen(Holder(2.0))
    function = jit(lambda x, thing: x * thing.value.value, static_argnums=1)
    function(1.0, thing)
    assign(thing.value)
    twin, same = pickle.loads(pickle.dumps((function, thing)))
    assert twin(1.0, same) == 3


def test_the_types_and_order_of_keys():
    def function(x, tables):
        return x * digest(list(tables[0]))

    compiled, matrix = jit(function), sparse.jacobian(function)
    for keys in [(1,), (1.0,), (True,), ((0.0,),), ((-0.0,),), ("a", "b"), ("b", "a")]:
        tables = (dict.fromkeys(keys, 1.0),)
        np.testing.assert_array_equal(compiled(X, tables), function(X, tables))
        np.testing.assert_array_equal(matrix(X, tables) @ X, function(X, tables))


def test_a_python_number_and_a_numpy_scalar_promote_differently():
    function, single = jit(np.multiply), X.astype(np.float32)
    for factor in (0.1, np.float64(0.1), np.float32(0.1), 0.1):
        np.testing.assert_array_equal(function(single, factor), single * factor, strict=True)


def test_a_sparse_matrix_and_a_sparse_array_multiply_differently():
    function = sparse.jacobian(lambda x, a: (a * a) @ x)
    for kind in (scipy.sparse.csr_array, scipy.sparse.csr_matrix):
        a = kind([[1.0, 2], [3, 4]])
        np.testing.assert_array_equal(function(X, a).toarray(), (a * a).toarray())


@pytest.mark.parametrize(
    ("function", "example", "other", "differs"),
    [
        (np.copysign, 0.0, -0.0, True),
        (lambda x, s: x * np.reciprocal(s[0]), (4,), (4.0,), True),
        (np.multiply, 3, 3.0, False),
        (np.add, np.nan, 1.0, True),
    ],
)
def test_a_dispatcher_takes_only_static_values_with_its_result(function, example, other, differs):
    dispatcher = jit(function, static_argnums=1).to_numba(1.0, example)
    np.testing.assert_array_equal(dispatcher(1.0, example), function(1.0, example))
    if differs:
        with pytest.raises(ValueError, match="is static"):
            dispatcher(1.0, other)
    else:
        assert dispatcher(1.0, other) == function(1.0, other)


def test_a_lazy_result_keeps_the_static_object_as_it_was():
    array = pytest.importorskip("dask.array")
    function, thing = WAYS["vmap"](lambda x, thing: x * thing.value), Holder(2.0)
    first = function(array.from_array(X, 1), thing)
    assign(thing)
    second = function(array.from_array(X, 1), thing)
    np.testing.assert_array_equal([first.compute(), second.compute()], [2 * X, 3 * X])


class Fit:
    def __init__(self):
        self.traces, self.losses, self.gain, self.other, self.switched = 0, [], 2.0, 5.0, False

    def loss(self, x):
        self.traces += 1
        return x * (self.other if self.switched else self.scale())

    def scale(self):
        return self.gain


def test_an_attribute_that_is_not_read_may_keep_changing():
    fit, loss = Fit(), jit(Fit.loss, static_argnums=0)
    for _ in range(40):
        fit.losses.append(loss(fit, 1.0))
    assert (set(fit.losses), fit.traces) == ({2}, 3)
    for name, value, right in ("gain", 3.0, 3), ("switched", True, 5), ("other", 7.0, 7):
        setattr(fit, name, value)
        assert loss(fit, 1.0) == loss(fit, 1.0) == right


def test_an_attribute_with_a_computed_name_counts():
    fit = Fit()
    f = jit(lambda fit, name, x: getattr(fit, name) * x, static_argnums=(0, 1))
    for fit.gain in range(5):
        assert f(fit, "gain", 1.0) == fit.gain

"""Ordinary NumPy and Numba code. Each idiom is a function of three numbers between 0 and 1."""

import collections
import dataclasses
import functools
import math
import numbers
import types
from math import cos, exp
from typing import NamedTuple

import numba
import numpy as np
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.special
from numba import njit, prange
from numpy import zeros
from scipy.linalg import cho_factor, cho_solve, solve_triangular

K = np.array([1.0, 2.0, 3.0])
SPD = np.array([[4.0, 1.0, 0.5], [1.0, 3.0, 0.2], [0.5, 0.2, 2.0]])
EDGES = np.array([[0, 1], [1, 2], [2, 0]])
WORK = np.zeros(3)
TABLE = {"rates": K, "law": math.exp}
SETTINGS = types.SimpleNamespace(rates=K, law=math.sin)
Pair = collections.namedtuple("Pair", "first second")


def outer(x):
    out = np.empty(3)
    for i in range(3):
        out[i] = math.sin(x[i]) * x[i - 1]
    return out


def fill(x, out):
    out[:] = x * x
    out[0] += exp(x[1])


def note(entries, value):
    entries.append(math.exp(value))


def power(x, n):
    return 1.0 if n == 0 else math.sin(x) * power(x, n - 1)


def terms(x):
    for entry in x:
        yield math.log1p(entry)


def with_module(xp, x):
    return xp.array([x[0] * x[1], 1.0])


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


def closure():
    weights, law = K / 2, math.tanh
    return lambda x: [law(x[0]) * weights[1], weights @ x]


@functools.cache
def nodes(n):
    return np.polynomial.legendre.leggauss(n)


@njit
def spring(r, k=2.0):
    return k * math.exp(-r) * (r - 1) ** 2


@njit(parallel=True, fastmath=True)
def jitted(x):
    out = np.zeros(len(x), dtype=numba.float64)
    for i in prange(x.shape[0]):
        out[i] += spring(x[i]) * K[i]
    return out


@numba.vectorize
def leaky(a, slope):
    return a * a if a > 0.5 else slope * math.sin(a)


ramp = np.vectorize(lambda a, shift=0.0: math.exp(a + shift) if a > 0.5 else a * a)


class Base:
    scale, law, table = K * 2, math.cos, (K, K + 1)

    def energy(self, x):
        return self.law(x[0]) * self.scale[1] + Base.law(x[1])

    @staticmethod
    def static(x):
        return math.atan(x[0] * x[1])

    @classmethod
    def shared(cls, x):
        return cls.table[1].dot(x) + cls.static(x)


class Model(Base):
    def __init__(self):
        self.rates, self.work, self.helper = K + 1, np.zeros(3), outer

    def energy(self, x):
        return super().energy(x) + self.helper(x)[0]

    @property
    def blank(self):
        return np.ones(3)

    @functools.cached_property
    def squares(self):
        return self.rates**2

    def __call__(self, x):
        self.work[:] = 0
        self.work += x * self.squares
        out = self.blank
        out[1] = self.work.dot(x)
        return out


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def length(self):
        return math.hypot(self.x, self.y)


@dataclasses.dataclass
class Buffer:
    gain: float
    data: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))

    def __post_init__(self):
        self.data[0] = math.sqrt(self.gain)


@dataclasses.dataclass(frozen=True, slots=True)
class Material:
    moduli: np.ndarray
    shift: float = 0.5

    def stress(self, x):
        return self.moduli.dot(x) * math.exp(self.shift)


class State(NamedTuple):
    angle: float
    speed: float

    def height(self):
        return math.cos(self.angle) * self.speed


MODEL, ORIGIN, STEEL, PAIR = Model(), Vector(1.0, 2.0), Material(K), Pair(K, math.sin)


def constructors(x):
    parts = [zeros(2), np.ones((1, 2))[0], np.eye(2)[0], np.full(2, 0.5), np.identity(2)[1]]
    parts += [np.linspace(0, 1, 2), np.arange(2.0), np.zeros_like(K)[:2], np.array([1.0, 2.0])]
    for part in parts:
        part[0] = x[0] * x[1]
        part += x[1:]
    return np.concatenate(parts)


def dtypes(x):
    kinds = (float, np.float64, np.double, "f8", x.dtype, np.dtype(float))
    parts = [np.zeros(1, dtype=kind) for kind in kinds]
    for part in parts:
        part[0] = x[0] ** 2 + np.finfo(float).eps
    return np.hstack(parts)


def stiffness(x):
    matrix = np.zeros((3, 3))
    for i, j in EDGES:
        matrix[np.ix_([i, j], [i, j])] += x[i] * x[j] * np.array([[1, -1], [-1, 1]])
    np.fill_diagonal(matrix, matrix.diagonal() * x)
    return matrix.ravel()


def scatter(x):
    out = np.zeros(3)
    np.add.at(out, EDGES[:, 0] // 2, x**2)
    return out


def through_view(x):
    out = np.ones((2, 3))
    row = out[1]
    row *= x
    out.T[0] = x[2] ** 2
    return out.ravel()


def swap(x):
    y = K.copy()
    y[0], y[1] = y[1] * x[0], y[0] * x[1]
    return y


def out_argument(x):
    out = np.empty(3)
    np.multiply(x, x, out=out)
    np.sin(out, out)
    return np.dot(SPD, out, out=np.empty(3))


def filled_by_helper(x):
    out = np.empty((2, 3))
    fill(x, out[0])
    fill(out[0], out[1])
    return out[1]


def global_workspace(x):
    fill(x, WORK)
    return WORK * K


def integers(x):
    order, seen = np.zeros(3, dtype=int), np.zeros(3, bool)
    for i in range(3):
        order[i] = 2 - i
    seen[order[0]] = True
    assert type(order) is type(seen) is type(EDGES) is np.ndarray
    return x[order] * x[seen] * [1.0, 2.0, 3.0][order[1]]


def imports(x):
    import math as m
    from math import sinh

    import numpy
    import scipy.linalg as sl

    return numpy.array([m.exp(x[0]), sinh(x[1]), sl.norm(x)])


def type_tests(x):
    assert isinstance(x, np.ndarray)
    assert isinstance(x[0], float | int)
    assert isinstance(x[0], numbers.Real)
    assert isinstance(MODEL, Base)
    assert issubclass(x.dtype.type, np.floating)
    assert issubclass(x.dtype.type, float)
    assert np.isscalar(x[0])
    assert not np.isscalar(x)
    assert not isinstance(x, list | float)
    assert x.dtype == float
    return x * x


def appended(x):
    entries = [K]
    holder = {"entries": entries}
    for entry in x:
        note(holder["entries"], entry)
    return entries[1:]


def accumulated(x):
    total = 0.0

    def add(value):
        nonlocal total
        total += math.sqrt(value)

    for entry in x:
        add(entry)
    return total


def by_name(x):
    totals = collections.defaultdict(float)
    for name, entry in zip("aba", x, strict=True):
        totals[name] += cos(entry)
    return list(totals.values())


def unpacked(x):
    a, *rest = x
    (b, c), out = rest, [0.0] * 2
    for i, (p, q) in enumerate(zip((a, b), (b, c), strict=True)):
        out[i] = math.pow(p, q)
    return out


def object_array(x):
    out = np.empty(2, dtype=object)
    out[0], out[1] = x[0] * x[1], x[2]
    return (out * out).sum()


def added_to_plain(x):
    out = np.zeros(3)
    out += x * x
    return out


def defined_inside(x):
    @njit(cache=False)
    def square(a):
        return a * a

    return square(x[0])


def class_inside(x):
    class Local:
        rates = K * max(1, 2)

        def value(self):
            return math.exp(x[0]) * self.rates[1]

    return Local().value()


def typed_list(x):
    entries = numba.typed.List()
    entries.append(x[0] * x[1])
    return entries[0]


def constants_in_place(x):
    a = np.ones(3)
    np.random.default_rng(0).shuffle(EDGES.copy())
    np.copyto(a, np.fft.irfft(np.fft.rfft(K), 3))
    a[0] = x[0] * x[1]
    return a


def math_function(name):
    shift = 1.0 if name == "acosh" else 0.0
    return lambda x: getattr(math, name)(x[0] * x[1] + shift) * x[2]


IDIOMS = {
    function.__name__: function
    for function in (
        *(outer, constructors, dtypes, stiffness, scatter, through_view, swap, out_argument),
        *(filled_by_helper, global_workspace, integers, imports, type_tests, appended),
        *(accumulated, by_name, unpacked, object_array, added_to_plain, constants_in_place),
    )
} | {
    "mixed list": lambda x: np.array([[x[0], 1.0], [0, x[1] * x[2]]]).ravel(),
    "list of rows": lambda x: np.array([x, K, [1, x[0] ** 2, 2]], dtype=float).sum(0),
    "asarray": lambda x: np.asarray(x, dtype=float) ** 2 + np.atleast_1d(x[0]),
    "list as operand": lambda x: np.sum([x[0], x[1] ** 2]) + np.exp([x[2], 1.0]),
    "norm of list": lambda x: np.linalg.norm([x[0], x[1], 1.0]) + np.dot(K, [x[0], 1, x[2]]),
    "r_ and c_": lambda x: np.r_[0.0, x**2, x[0], 1:3] * np.c_[x, K].sum(),
    "full of a tensor": lambda x: np.full(2, x[0] * x[1]),
    "float": lambda x: float(x[0]) * np.float64(x[1]) + sum(map(float, x)),
    "item": lambda x: (x[0] * x[1]).item() + x.item(2) * x[:1].item(),
    "tolist": lambda x: [a * b for a, b in np.outer(x, x[:2]).tolist()],
    "min and max": lambda x: min(x) * max(x[0], x[1], 0.1) + max(a * a for a in x),
    "max by key": lambda x: max(x[0], -x[1], key=abs) * sorted(x)[1],
    "abs, sum and pow": lambda x: sum(abs(a - 0.5) for a in x) * pow(x[0], 3),
    "round and divmod": lambda x: round(3 * x[0]) * divmod(x[1], 0.17)[1] + int(4 * x[2]),
    "constant as key": lambda x: {2.0: x[0] ** 2}[float(K[1])] * len(range(int(K[2]))),
    "math of two": lambda x: [f(x[0], x[1]) for f in (math.atan2, math.fmod, math.copysign)],
    "math remainder": lambda x: [math.remainder(x[0], 0.17), math.log(x[0], x[1] + 1)],
    "math of many": lambda x: [math.fsum(x), math.prod(x), math.hypot(*x), math.dist(x, K)],
    "math in parts": lambda x: [*math.modf(7 * x[0]), math.frexp(x[1])[0], math.ldexp(x[2], 3)],
    "math tests": lambda x: x * math.isfinite(x[0]) + math.isclose(x[0], x[1]) * math.pi,
    "negative gamma": lambda x: math.gamma(x[0] - 1) + math.factorial(3),
    "default": lambda x, law=math.exp, *, rates=K: law(x[0]) * rates.dot(x),
    "closure": closure(),
    "decorated": doubled(outer),
    "partial": functools.partial(with_module, np),
    "partial of helper": functools.partial(lambda x, helper: helper(x), helper=outer),
    "module as argument": lambda x: with_module(np, x),
    "reduce": lambda x: functools.reduce(lambda a, b: a * exp(b), x, 1.0),
    "recursion": lambda x: power(x[0] * x[1], 3),
    "generator": lambda x: np.array(list(terms(x))),
    "fromiter": lambda x: np.fromiter(terms(x), float),
    "comprehensions": lambda x: list({i: exp(a) for i, a in enumerate(x)}.values()),
    "global dict": lambda x: TABLE["law"](TABLE["rates"].dot(x)),
    "namespace": lambda x: SETTINGS.law(SETTINGS.rates.dot(x)),
    "cached helper": lambda x: sum(w * exp(t * x[0]) for t, w in zip(*nodes(3), strict=True)),
    "bound method": MODEL.energy,
    "callable object": MODEL,
    "object made inside": lambda x: Model()(x),
    "static and class methods": lambda x: Model.static(x) + MODEL.shared(x) + Base.shared(x),
    "slots": lambda x: (ORIGIN + Vector(x[0], x[1])).length(),
    "dataclass": lambda x: Buffer(x[0]).data,
    "frozen dataclass": lambda x: dataclasses.replace(STEEL, shift=x[0]).stress(x),
    "namedtuple": lambda x: PAIR.second(PAIR.first.dot(x)) + Pair(*x[:2]).second,
    "namedtuple method": lambda x: State(x[0], 1.0)._replace(speed=x[1]).height(),
    "np.vectorize": lambda x: ramp(x) + ramp(x, shift=x[0]),
    "np.vectorize inside": lambda x: np.vectorize(math.erf, otypes=[float])(x),
    "apply_along_axis": lambda x: np.apply_along_axis(outer, 1, np.outer(x, K)).ravel(),
    "logsumexp": lambda x: scipy.special.logsumexp([x[0], x[1] * x[2], 0.0]),
    "scipy ufuncs": lambda x: scipy.special.expit(x) * scipy.special.erf([x[0], 1.0, 2.0]),
    "solve_triangular": lambda x: solve_triangular(SPD * x, x, trans="T", lower=True),
    "cho_solve": lambda x: cho_solve(cho_factor(SPD + np.diag(x)), K),
    "scipy solve": lambda x: scipy.linalg.solve(SPD + np.diag(x), x, assume_a="pos"),
    "scipy on constants": lambda x: scipy.linalg.expm(SPD / 9) @ x * scipy.special.j0(K),
    "numpy on constants": lambda x: np.polyfit(K, K**2, 2) * x * np.unique(K)[1],
    "spline of constants": lambda x: scipy.interpolate.CubicSpline(K, K**3)(1.5) * x,
    "quad of constants": lambda x: scipy.integrate.quad(lambda t: K[1] * exp(t), 0, K[0])[0] * x,
    "poly1d": lambda x: np.poly1d(K)(0.5) * x,
    "class inside": class_inside,
    "njit": jitted,
    "njit helper": lambda x: spring(x[0] * x[1]),
    "vectorize helper": lambda x: leaky(x, x[0]) + leaky(x, 0.1, np.empty(3)),
    "njit inside": defined_inside,
    "typed list": typed_list,
}
_OF_ONE = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh fabs degrees radians erf erfc gamma lgamma floor ceil trunc"""
IDIOMS |= {f"math.{name}": math_function(name) for name in _OF_ONE.split()}

# What Numba would take a second to compile, as plain Python.
REFERENCES = IDIOMS | {
    "njit": lambda x: (
        spring.py_func(x[0]) * K * [1, 0, 0]
        + np.array([0, *(spring.py_func(x[i]) * K[i] for i in (1, 2))])
    ),
    "njit helper": lambda x: spring.py_func(x[0] * x[1]),
    "njit inside": lambda x: x[0] ** 2,
    "typed list": lambda x: x[0] * x[1],
}

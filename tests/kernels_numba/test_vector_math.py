"""The inline elementary functions against mpmath, and their special values against NumPy."""

import functools
import itertools
import os
import platform
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from llvmlite import ir

from kernels_numba import jit, target, vector_math
from kernels_numba.lanes import INT64, Lanes, count

DTYPES = ["float64", "float32"]
SAMPLES = int(os.environ.get("VECTOR_MATH_SAMPLES", "160"))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# Each row: the exact function, and NumPy's for special values.
REFERENCES = {
    "exp": (mpmath.exp, np.exp),
    "expm1": (mpmath.expm1, np.expm1),
    "log": (mpmath.log, np.log),
    "log1p": (mpmath.log1p, np.log1p),
    "sin": (mpmath.sin, np.sin),
    "cos": (mpmath.cos, np.cos),
    "tanh": (mpmath.tanh, np.tanh),
    "sech_squared": (lambda x: mpmath.sech(x) ** 2, lambda x: np.cosh(x) ** -2),
    "sigmoid": (lambda x: 1 / (1 + mpmath.exp(-x)), sigmoid),
    "sigmoid_slope": (lambda x: mpmath.sech(x / 2) ** 2 / 4, lambda x: sigmoid(x) * sigmoid(-x)),
    "power": (mpmath.power, np.power),
    "exp2": (lambda x: 2**x, np.exp2),
    "log2": (lambda x: mpmath.log(x, 2), np.log2),
    "log10": (mpmath.log10, np.log10),
    "cbrt": (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), np.cbrt),
    "tan": (mpmath.tan, np.tan),
    "sinh": (mpmath.sinh, np.sinh),
    "cosh": (mpmath.cosh, np.cosh),
    "arcsin": (mpmath.asin, np.arcsin),
    "arccos": (mpmath.acos, np.arccos),
    "arctan": (mpmath.atan, np.arctan),
    "arcsinh": (mpmath.asinh, np.arcsinh),
    "arccosh": (mpmath.acosh, np.arccosh),
    "arctanh": (mpmath.atanh, np.arctanh),
    "arctan2": (mpmath.atan2, np.arctan2),
    "hypot": (mpmath.hypot, np.hypot),
    "logaddexp": (lambda x, y: mpmath.log(mpmath.exp(x) + mpmath.exp(y)), np.logaddexp),
    "logaddexp2": (lambda x, y: mpmath.log(2**x + 2**y, 2), np.logaddexp2),
}
BINARY = ["power", "arctan2", "hypot", "logaddexp", "logaddexp2"]
UNARY = [name for name in REFERENCES if name not in BINARY]
DOMAINS = {
    **dict.fromkeys(["log", "log2", "log10"], (0, np.inf)),
    **dict.fromkeys(["arcsin", "arccos", "arctanh"], (-1, 1)),
    "log1p": (-1, np.inf),
    "arccosh": (1, np.inf),
}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"), mpmath.workprec(120):
        yield


@functools.cache
def kernel(dtype, width):
    """One kernel for all functions, since each compilation has a fixed cost."""

    def emit(builder, values):
        size, *inputs, out = values
        with count(builder, size, step=width) as at:
            x, y = (Lanes.load(builder, builder.gep(p, [at]), dtype, width) for p in inputs)
            for row, name in enumerate(REFERENCES):
                result = getattr(vector_math, name)(*((x, y) if name in BINARY else (x,)))
                result.store(builder.gep(out, [builder.add(at, builder.mul(size, INT64(row)))]))
        return INT64(0)

    parameters = [int, jit.Array(dtype), jit.Array(dtype), jit.Array(dtype, written=True)]
    return jit.compile_emitted(f"every_function_{dtype}_{width}", parameters, emit)


def evaluate(name, x, y=None, width=None):
    size = -(-len(x) // 16) * 16
    out = np.empty((len(REFERENCES), size), x.dtype)
    run = kernel(x.dtype.name, width or target.vector_bytes() // x.itemsize)
    run(size, np.resize(x, size), np.resize(x if y is None else y, size), out.ravel())
    return out[list(REFERENCES).index(name), : len(x)]


def worst_ulp(name, *operands):
    limits, worst = np.finfo(operands[0].dtype), 0.0
    for found, *point in zip(evaluate(name, *operands), *operands, strict=True):
        exact = REFERENCES[name][0](*(mpmath.mpf(float(entry)) for entry in point))
        if np.isinf(found) and found == limits.dtype.type(float(exact)):
            continue
        assert np.isfinite(found), point
        exponent = max(mpmath.frexp(exact)[1] - 1, limits.minexp) if exact else limits.minexp
        worst = max(worst, float(mpmath.ldexp(abs(float(found) - exact), limits.nmant - exponent)))
    return worst


def any_magnitude(random, dtype):
    limits = np.finfo(dtype)
    return 2 ** random.uniform(limits.minexp - limits.nmant, limits.maxexp - 0.01, SAMPLES)


def arguments(name, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    uniform = functools.partial(random.uniform, size=SAMPLES)
    parts = [any_magnitude(random, dtype), 2 ** uniform(-60, 0), uniform(0, 1), uniform(0, 3)]
    parts += [uniform(0, 40), [limits.smallest_subnormal, limits.smallest_normal, limits.max]]
    if name in ("sin", "cos", "tan"):
        parts += [np.round(2 ** uniform(0, 44)) * (np.pi / 2), 2 ** uniform(10, 44)]
        parts += [np.arange(SAMPLES) * (np.pi / 2)]
    elif name in DOMAINS:
        parts += [1 + 2 ** uniform(-53, 0), 1 - 2 ** uniform(-53, 0)]
    else:
        edge = uniform(np.log(limits.max) - 4, 2 - np.log(limits.smallest_subnormal))
        parts += [edge, edge / 2, np.log(limits.max) + uniform(-0.5, 0.1)]
    x = np.concatenate(parts).astype(dtype)
    x = np.concatenate([x, -x])
    low, high = DOMAINS.get(name, (-np.inf, np.inf))
    return x[(low < x) & (x < high)]


def pairs(name, dtype):
    """Of unrelated sizes and of like sizes."""
    if name == "power":
        return power_arguments(dtype)
    random, x = np.random.default_rng(2), arguments(name, dtype)[::2]
    if name.startswith("logaddexp"):  # where its two terms do not cancel
        x = x[(abs(x) > 2) & (abs(x) < 1e4)]
    near = x * random.uniform(0.4, 1, len(x)) * random.choice([-1, 1], len(x))
    y = np.concatenate([random.permutation(x), near]).astype(dtype)
    x = np.tile(x, 2)
    kept = abs(y) > 2 if name.startswith("logaddexp") else (x != 0) & (y != 0)
    return x[kept], y[kept]


def power_arguments(dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    uniform = functools.partial(random.uniform, size=SAMPLES)
    bases = [any_magnitude(random, dtype), uniform(0, 10), 1 + uniform(-1, 1) ** 9]
    x = np.concatenate([*bases, uniform(0.69, 0.73), uniform(1.39, 1.43)]).astype(dtype)
    x = x[(x != 1) & (x > 0)]
    reach = 2 - np.log(limits.smallest_subnormal)
    extreme, mild = random.uniform(-reach, reach, len(x)) / np.log(x), random.normal(0, 4, len(x))
    return np.concatenate([x, x, -x]), np.concatenate([extreme, mild, mild.round()]).astype(dtype)


def assert_identical(found, expected):
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (found, expected)))


def test_every_function_has_a_reference():
    assert set(REFERENCES) == set(vector_math.__all__)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REFERENCES)
def test_accuracy(name, dtype):
    operands = pairs(name, dtype) if name in BINARY else [arguments(name, dtype)]
    assert worst_ulp(name, *operands) <= 4


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_special_values(name, dtype):
    points = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
    points += {"log": [1, -1, -1e-40, -2], "log1p": [-1, -1.5, -2, -2.2, -1e30]}.get(name, [])
    points += [-1, -1.5, -2, -1e30] if name in ("log2", "log10", "arccosh") else []
    points += {"arccosh": [1, 0.5], "arctanh": [1, -1, 2, -1e30], "arccos": [1, 2]}.get(name, [])
    x = np.array(points, dtype)
    found, expected = evaluate(name, x), REFERENCES[name][1](x)
    angles = np.isclose(abs(expected), np.pi / 2)
    np.testing.assert_array_max_ulp(found[angles], expected[angles], 1)
    assert_identical(found[~angles], expected[~angles])


@pytest.mark.parametrize("dtype", DTYPES)
def test_other_bases_and_roots_are_exact(dtype):
    limits = np.finfo(dtype)
    counts = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    powers, roots = np.ldexp(np.ones((), dtype), counts), np.arange(-255, 256, dtype=dtype)
    assert_identical(evaluate("exp2", counts.astype(dtype)), powers)
    assert_identical(evaluate("log2", powers), counts)
    assert_identical(evaluate("cbrt", roots * roots * roots), roots)
    tens = np.array([f"1e{count}" for count in range(-30, 31)]).astype(dtype)
    assert_identical(evaluate("log10", tens), np.arange(-30, 31))


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_powers(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, 0.5, 1, 2, 2.5, 3, 2**limits.nmant + 1, limits.max]
    values = [sign * size for size in (*sizes, np.inf, np.nan) for sign in (1.0, -1.0)]
    x, y = np.array(list(itertools.product(values, values)), dtype).T.copy()
    found, expected = evaluate("power", x, y), np.power(x, y)
    special = ~np.isfinite(expected) | (expected == 0) | (abs(expected) == 1)
    assert_identical(found[special], expected[special])
    assert worst_ulp("power", x[~special], y[~special]) <= 4


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers_of_integers_are_exact(dtype):
    rows = [(x, y, x**y) for x in range(-300, 300) for y in range(34) if abs(x**y) < 2**53]
    x, y, exact = np.array(rows, np.float64).T
    fits = exact.astype(dtype) == exact
    found = evaluate("power", x.astype(dtype), y.astype(dtype))
    np.testing.assert_array_equal(found[fits], exact[fits])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REFERENCES)
def test_a_lane_depends_on_neither_neighbours_nor_width(name, dtype):
    random = np.random.default_rng(1)
    special = np.repeat(np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, -2], dtype), 20)
    x, y = (random.permutation(np.append(arguments(name, dtype), special)) for _ in range(2))
    assert_identical(evaluate(name, x, y), evaluate(name, x, y, width=1))


@pytest.mark.parametrize(
    ("names", "instruction"),
    [
        (("sin", "cos"), "br i1"),
        (("tanh", "sech_squared"), "fdiv"),
        (("sigmoid", "sigmoid_slope"), "fdiv"),
    ],
)
def test_a_function_and_its_slope_share_their_work(names, instruction):
    signature = ir.FunctionType(ir.VoidType(), [ir.VectorType(ir.DoubleType(), 4)])
    function = ir.Function(ir.Module(), signature, "both")
    x = Lanes(ir.IRBuilder(function.append_basic_block()), function.args[0], "float64")
    for name in names:
        getattr(vector_math, name)(x)
    assert str(function).count(instruction) == 1


@pytest.mark.parametrize(("processor", "features"), [("generic", ""), ("haswell", "avx avx2 fma")])
def test_other_processors(processor, features):
    if features and (platform.machine() != "x86_64" or target.vector_bytes() < 64):
        pytest.skip("only a processor with AVX-512 both runs this code and differs from it")
    flags = ",".join(f"+{feature}" for feature in features.split())
    environment = {**os.environ, "NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": flags}
    command = [sys.executable, "-m", "pytest", "-q", "--import-mode=importlib", __file__]
    command += ["-p", "no:cacheprovider", "-k", "accuracy or special or exact"]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout

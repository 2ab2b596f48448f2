"""At least one row for every primitive. tests/primitives/test_table.py checks them all."""

import numpy as np
from primitive_case import Case, fixed, flags, integers, positive, real, tied
from primitive_rows.complex_parts import CASES as COMPLEX_CASES
from primitive_rows.elementwise import CASES as ELEMENTWISE_CASES
from primitive_rows.linalg import CASES as LINALG_CASES
from primitive_rows.reductions import CASES as REDUCTION_CASES
from primitive_rows.sparse import CASES as SPARSE_CASES
from primitive_rows.special import CASES as SPECIAL_CASES

from autodiff.control.calls import apply_call
from autodiff.control.own_rules import with_reverse_rule, with_rule
from autodiff.control.steps import scan
from autodiff.core.graph import trace
from autodiff.core.node import PRIMITIVES
from autodiff.core.primitive import Primitive, stop
from autodiff.primitives.callbacks import callback
from autodiff.primitives.elementwise import scale
from autodiff.primitives.structure import sum_over
from autodiff.primitives.transcendental import cos, sin
from kernels_numba.reverse_steps import find

# It has several results and declares no reverse rule, so its tangent gets transposed.
sin_and_cos = Primitive(
    name="sin_and_cos",
    infer=lambda x: ([x.spec, x.spec], None),
    kernel=lambda x: (np.sin(x), np.cos(x)),
    batch=lambda node, operands, batched: sin_and_cos(*operands),
    tangent=lambda node, given: [
        scale(*given, cos(*node.operands)),
        scale(*given, -sin(*node.operands)),
    ],
    own_kernel=True,
)
del PRIMITIVES["sin_and_cos"]


def both_picks(x):
    sine, cosine = sin_and_cos(x)
    return sine + 2 * cosine


def by_scan(start, factors):
    (last,), (earlier,) = scan(lambda c, x, _: ([c[0] * x[0]], c), [start], [factors], [], 2, False)
    return last + earlier


def by_call(x, y):
    return apply_call(trace(lambda x, y: [y * sin(x)], [x.spec, y.spec], live=True), [x, y])[0]


def by_rule(x, y):
    def rule(primals, results, tangents):
        (x, y), (dx, dy) = primals, tangents
        return [scale(dx, y * cos(x)) + scale(dy, sin(x))]

    return with_rule(x, y, stop(y * sin(x)), rule=rule, count=1)[0]


def by_reverse_rule(x, y):
    def rule(primals, results, cotangents, transposing):
        (x, y), (cotangent,) = primals, cotangents
        return [scale(cotangent, y * cos(x)), scale(cotangent, sin(x))]

    return with_reverse_rule(x, y, stop(y * sin(x)), rule=rule, count=1)[0]


def by_callback(x, y):
    return callback(x, y, function=lambda x, y: [np.cumsum(x) * y], specs=(x.spec,))[0]


def replaced(x, key, y):
    x = x.copy()
    x[key] = y
    return x


def added(shape, *pairs):
    """Zeros, plus each of (key, values), with repeats accumulating."""
    result = np.zeros(shape, pairs[0][1].dtype)
    for key, values in pairs:
        np.add.at(result, key, values)
    return result


def product(subscripts, *operands, absent=(False, False)):
    rows = subscripts.replace("->", ",").split(",")
    labels = tuple(tuple(map("ijks".index, row)) for row in rows)
    return Case(
        "contract",
        lambda a, b: np.einsum(subscripts, a, b),
        *operands,
        labels=labels,
        absent=absent,
    )


def small_power(exponent, operand, precise=True):
    return Case("small_power", lambda x: x**exponent, operand, exponent=exponent, precise=precise)


def reverse_step(function, order, result, reference):
    """One result of a fused step. The reference's parameters name the operands."""
    step = find(function, order, "xygabpqw", result)
    first = [real(2) if name in "xy" else real(2, 2) for name in step.operands]
    assert reference.__code__.co_varnames == tuple(step.operands)
    return Case(step.name, reference, *first, step=step)


def logistic(x, order=0):
    s = 1 / (1 + np.exp(-x))
    return [s, s * (1 - s), s * (1 - s) * (1 - 2 * s)][order]


at = np.s_
ROWS = np.arange(2)[:, None]
F64, I64 = np.dtype(float), np.dtype(np.int64)

# fmt: off
CASES = [
    Case("add", np.add, real(2, 1), real(3)),
    Case("sub", np.subtract, real(3), real(2, 3)),
    Case("mul", np.multiply, real(2, 3), real()),
    Case("mul", np.multiply, integers(3, below=9), integers(3, below=9)),
    Case("mul", np.multiply, real(0, 2), real(2)),
    Case("div", np.divide, real(2, 1), positive(2, 3)),
    Case("neg", np.negative, real(2)),
    Case("square", np.square, real(2)),
    Case("sqrt", np.sqrt, positive(2)),
    Case("sign", np.sign, tied(5)),
    Case("abs", np.abs, real(5)),
    Case("abs", np.abs, integers(3, below=9)),
    Case("scale", np.multiply, real(3), real(2, 1)),
    Case("scale_both", np.multiply, real(2, 1), real(3)),
    Case("combination", lambda x, y, z: x - 2 * y + 3 * z, real(2, 1), real(3), real(),
         weights=(1.0, -2.0, 3.0)),
    Case("fill_absent", np.positive, real(2)),

    Case("exp", np.exp, real(2)),
    Case("log", np.log, positive(2)),
    Case("sin", np.sin, real(2)),
    Case("cos", np.cos, real()),
    Case("tanh", np.tanh, real(2)),
    Case("sech_squared", lambda x: 1 - np.tanh(x) ** 2, real(2)),
    Case("sigmoid", logistic, real(2)),
    Case("sigmoid_slope", lambda x: logistic(x, 1), real(2)),
    reverse_step("multiply", 1, "x", lambda y, g: g * y),
    reverse_step("multiply", 2, "y", lambda g, a: g * a),
    reverse_step("multiply", 3, "a", lambda y, g, q, w: g * q + y * w),
    reverse_step("sigmoid", 1, "x", lambda x, g: g * logistic(x, 1)),
    reverse_step("sigmoid", 2, "x", lambda x, g, a: g * a * logistic(x, 2)),
    reverse_step("sigmoid", 3, "g", lambda x, a, p: a * p * logistic(x, 2)),
    reverse_step("tanh", 1, "x", lambda x, g: g / np.cosh(x) ** 2),
    reverse_step("tanh", 2, "g", lambda x, a: a / np.cosh(x) ** 2),
    reverse_step("tanh", 3, "g", lambda x, a, p: -2 * a * p * np.tanh(x) / np.cosh(x) ** 2),
    Case("pow", np.power, positive(2, 1), real(2)),
    small_power(7.0, real(3, low=-1.2, high=1.2)),
    small_power(-1.5, positive(3), precise=False),

    Case("less", np.less, tied(2, 3), tied(3)),
    Case("less_equal", np.less_equal, tied(2, 3), tied(3)),
    Case("equal", np.equal, tied(2, 3), tied(3)),
    Case("not_equal", np.not_equal, tied(2, 3), tied(3)),
    Case("and", np.logical_and, flags(2, 3), flags(3)),
    Case("or", np.logical_or, flags(2, 3), flags(3)),
    Case("not", np.logical_not, flags(5)),
    Case("where", np.where, flags(2, 3), real(3), real(2, 1)),
    Case("where", np.where, flags(5), flags(5), flags(5)),
    Case("cast", np.float64, real(3), dtype=F64),
    Case("cast", np.float64, flags(5), dtype=F64),
    Case("narrow", np.float64, real(3), dtype=F64),
    Case("truncate", np.int64, real(5), dtype=I64),
    Case("check", lambda _, x: x, fixed([True] * 3), real(3), error=ValueError, message=""),

    Case("identity", np.positive, real(2)),
    Case("stop", np.positive, real(2)),
    Case("pick", lambda x: np.sin(x) + 2 * np.cos(x), real(2), through=both_picks),

    Case("reshape", lambda x: x.reshape(2, 3, 2), real(2, 6), shape=(2, 3, 2)),
    Case("reshape", lambda x: x.reshape(3, 2, 2), real(2, 3, 2), shape=(3, 2, 2)),
    Case("transpose", lambda x: x.transpose(1, 2, 0), real(2, 2, 3), order=(1, 2, 0)),
    Case("broadcast", lambda x: np.tile(x, (2, 1, 2)), real(1, 3, 1), shape=(2, 3, 2)),
    Case("sum", lambda x: x.sum((0, 2)), real(2, 3, 2), axes=(0, 2)),
    Case("sum", np.sum, real(0, 2), axes=(0, 1)),

    Case("slice", lambda x: x[:, 4::-2], real(2, 5), region=(None, range(4, -1, -2))),
    Case("embed", lambda x, y: added((3, 2), (at[:2], x), (at[1:2], y)), real(2, 2), real(1, 2),
         regions=((range(2), None), (range(1, 2), None)), shape=(3, 2)),
    Case("slice_assign", lambda x, y: replaced(x, at[:, ::2], y), real(2, 3), real(2, 2),
         region=(None, range(0, 3, 2))),
    Case("concat", lambda *x: np.hstack(x), real(2, 1), real(2, 0), real(2, 2), axis=1),

    Case("gather", lambda x, i: x[i[:, 0]], real(3, 2), fixed([[2], [0], [2]]), axis=0),
    Case("gather", lambda x, i: x[ROWS, i], real(2, 3), integers(2, 4, below=3), axis=1),
    Case("gather", lambda x, i: x[0, i], real(1, 3), integers(2, 2, below=3), axis=1),
    Case("gather", lambda x, i: x[i], flags(4), integers(3, below=4), axis=0),
    Case("put", lambda x, y, i: np.where(np.arange(3)[:, None] == 2, y, x), real(3, 2), real(1, 2),
         fixed([[2]]), axis=0),
    Case("put", lambda x, y, i: np.where(np.arange(3) == i, y, x), real(2, 3), real(2, 1),
         integers(2, 1, below=3), axis=1),
    Case("scatter_add", lambda y, i: added((3, 2), (i[:, 0], y)), real(3, 2),
         fixed([[2], [0], [2]]), axis=0, shape=(3, 2)),
    Case("scatter_add", lambda y, i: added((2, 3), ((ROWS, i), y)), real(2, 4),
         integers(2, 4, below=3), axis=1, shape=(2, 3)),
    Case("scatter_add", lambda y, i: added((1, 3), ((0, i), y)), real(2, 2),
         integers(2, 2, below=3), axis=1, shape=(1, 3)),

    Case("scan", lambda c, x: c * x.prod() + np.stack([c, c * x[0]]), real(), real(2),
         through=by_scan),
    Case("call", lambda x, y: y * np.sin(x), real(2), real(2), through=by_call),
    Case("after", lambda x, i: x, real(2), integers(3, below=2)),
    Case("with_rule", lambda x, y: y * np.sin(x), real(2), real(2), through=by_rule),
    Case("with_reverse_rule", lambda x, y: y * np.sin(x), real(2), real(2),
         through=by_reverse_rule),
    Case("callback", lambda x, y: np.cumsum(x) * y, real(3), real(), through=by_callback),

    Case("root", lambda x: np.linalg.norm(x, axis=1, keepdims=True), real(2, 3),
         through=lambda x: PRIMITIVES["root"](sum_over(x * x, [1], keepdims=True), x)),
    Case("root_slope", lambda x: 0.5 / np.sqrt(x), positive(2)),

    product("ik,kj->ij", real(2, 3), real(3, 2)),
    product("ksi,sk->is", real(3, 2, 2), real(2, 3), absent=(False, True)),
    product("i,j->ji", real(2), real(3), absent=(True, True)),
    product("ik,k->i", real(2, 0), real(0)),
    product("k,k->", real(3), real(3), absent=(True, False)),
]
# fmt: on
CASES += REDUCTION_CASES
CASES += SPECIAL_CASES
CASES += LINALG_CASES
CASES += SPARSE_CASES
CASES += COMPLEX_CASES
CASES += ELEMENTWISE_CASES

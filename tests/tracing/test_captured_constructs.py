"""Each construct in a captured loop, against plain Python and its finite differences."""
# ruff: noqa: B012, E711, F841

import itertools
import math

import numba
import numpy as np
import pytest
from captured_checks import Quiet, assert_right, compiled, root


def all_clauses(x):
    s = 0.0
    for v in x:
        try:
            s += 1
            s += root(v) * s
        except ValueError:
            s *= v
        else:
            s -= v * v
        finally:
            s = s * 0.9
    return s


def exits_in_a_try(x):
    s = 0.0
    for v in x:
        try:
            if v < 0.3:
                s += v
                continue
            if v > 0.85:
                break
            y = root(v)
        except ValueError:
            y = v
            continue
        finally:
            s = s * 0.9 + v
        s += y * s
    return s


def try_around_a_loop(x):
    s = 0.0
    out = np.zeros(len(x))
    i = -1
    try:
        for i in range(len(x)):
            s += x[i] ** 2
            out[i] = s
            if x[i] > 0.8:
                out[0] += 1
                raise KeyError("big")
            s *= 0.9
    except KeyError:
        return s * i + out @ x
    return -s + out.sum()


def two_handlers(x):
    s = 0.0
    try:
        for i in range(len(x)):
            s += x[i] ** 2
            if x[i] > 0.8:
                raise KeyError("big")
            s *= 0.7
            if x[i] < 0.2:
                raise ValueError("small")
            s *= 0.9
    except KeyError:
        return s * 2
    except ValueError:
        return s * 3
    return -s


def finally_returns(x):
    s = 0.0
    try:
        for v in x:
            s += v * v
            if v > 0.7:
                raise ValueError
    finally:
        return s


def suppressed(x):
    s = 0.0
    with Quiet() as c:
        for v in x:
            s += v * v * c
            if v > 0.7:
                raise ValueError
    return s


def returns_from_a_with(x):
    s = 0.0
    for v in x:
        with np.errstate(all="ignore"):
            if v > 0.85:
                return s
            s += np.log(v)
        s *= v
    return s


def while_until_an_error(x):
    t = x[0] * 10
    while True:
        try:
            t = t * 0.7 + root(t / 3) * 0.1
        except ValueError:
            break
    return t


def unset_at_first(x):
    s = 0.0
    for v in x:
        try:
            s += last * v
        except NameError:
            s += 1
        last = v
    return s


TRY = [all_clauses, exits_in_a_try, try_around_a_loop, two_handlers]
TRY += [finally_returns, suppressed, returns_from_a_with, while_until_an_error, unset_at_first]


def best_so_far(x):
    best = at = None
    for i, v in enumerate(x):
        if v > 0.6 and (best is None or v < best):
            best, at = (v, i)
    if best is None:
        return x[0]
    return best * x[at - 1]


def last_two(x):
    a, b = (None, None)
    s = 0.0
    for v in x:
        if a is not None and b is not None:
            s += a * b * v
        a, b = (b, v)
    return s


def other_tests_of_none(x):
    p = None
    s = 0.0
    for v in x:
        s += (p or 2.0) * v
        if p == None:
            s += 1
        if isinstance(p, float):
            s += v
        if v > 0.6:
            p = v
    return s


def until_it_settles(x):
    old, t = (None, x[0])
    while old is None or abs(t - old) > 1e-14:
        old, t = (t, np.cos(t * x[1]))
    return t


@numba.njit
def optional_in_numba(x):
    p = None
    s = 0.0
    for v in x:
        if p is not None:
            s += p * v
        if v > 0.5:
            p = v
    return s


OPTIONAL = [best_so_far, last_two, other_tests_of_none, until_it_settles]
OPTIONAL += [optional_in_numba]


def entries_by_two_names(x):
    y = [1.0, 0.0]
    z = y
    w = [y, y]
    for v in x:
        y[0] += v * z[1]
        w[1][1] += z[0] * 0.1
    return z[0] + w[0][1]


def entries_of_a_dict(x):
    d = {"a": 0.0, "b": 1, "c": "n"}
    for v in x:
        if v > 0.5:
            d["a"] += v * d["b"]
        else:
            d["b"] += 1
    return d["a"] * d["b"]


def arrays_in_a_list(x):
    y = [x[:2].copy(), x[2:4].copy()]
    keep = y[0]
    for v in x:
        y[0] += v * y[1]
        y[1] = y[1] * v
    return y[0] @ y[1] + keep.sum()


def queue(x):
    y = [0.0, 0.0, 0.0]
    s = 0.0
    for v in x:
        y.append(v)
        s += y.pop(0) * v
    return s


def closure(x):
    t = 0.0

    def add(v):
        nonlocal t
        if v > 0.5:
            t += v * v
            return 1.0
        t *= v
        return v

    s = 0.0
    for v in x:
        s += add(v) * t
    return s + t


def array_of_no_axes(x):
    t = np.array(1.0)
    keep = t
    for v in x:
        t *= 1 + v
    return keep * 1


def number_becomes_array(x):
    t = 1.0
    s = 0.0
    for v in x:
        s += np.size(t) * v
        t = x[:3] * v
    return s


def sums_of_rows(x):
    t = 0.0
    for i in range(len(x)):
        t += x[:3] * x[i]
    s = 0.0
    for i in range(len(x)):
        f = 0
        for j in range(i):
            f = f + x[:2] * x[j]
        s += np.sum(f * f)
    return t @ t + s


def nested_breaks(x):
    s = 0.0
    t = 0.0
    for v in x:
        for w in x:
            if w > v:
                t = w * v
                break
            t = 1.0
        else:
            t = 5 * v
            if v > 0.8:
                break
            t = 2.0
        s += t
    return s + t


def dead_after_a_break(x):
    s = 0.0
    for v in x:
        t = x[:2] * v
        if v > 0.8:
            t = None
            s += 1
            break
        s += t @ t
    return s


ENTRIES = [entries_by_two_names, entries_of_a_dict, arrays_in_a_list, queue]
ENTRIES += [
    closure,
    array_of_no_axes,
    number_becomes_array,
    sums_of_rows,
    nested_breaks,
    dead_after_a_break,
]


def indices(x):
    a = x.reshape(3, 4)
    s = 0.0
    for i, j in np.ndindex(a.shape):
        s = s * 0.9 + a[i, j] * j
    for ij in np.ndindex(3, 2):
        s = s * a[ij]
    return s


def product_reads_first(x):
    y = x[:3].copy()
    s = 0.0
    for a, b in itertools.product(y, y):
        s += a * b
        y[2] = s
    return s


def counting(x):
    t = x[0]
    for k in itertools.count(1):
        t += x[1] / k
        if t > 1.2:
            break
    return t * k


def rows_of_a_table(x):
    s = 0.0
    for row in [[1, 2.0], [3, 4.0], [5, 6.0], [1, 2.0], [0, 1.0]]:
        s = s * x[row[0]] + row[1] + (row == [1, 2.0]) + isinstance(row, list)
    return s


def slices(x):
    s = 0.0
    for i in range(len(x)):
        for v in x[:i]:
            s += v * x[i]
        for v in x[i - 3 : i + 2]:
            s = s * 0.9 + v
        for k, v in enumerate(reversed(x[-i:])):
            s += k * v
    return s


def slices_from_data(x):
    a, b = (int(x[0] * 20) - 8, int(x[1] * 20))
    s = 1.0
    v = 7.0
    for v, w in zip(x[a:b], x[a + 1 :], strict=False):
        s = s * v + w
    else:
        s += 1
    return s + v


def slice_of_a_list(x):
    y = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
    s = 0.0
    for v in y[int(x[0] * 3) :]:
        s += v * x[1]
        y[4] = s
    return s


@numba.njit
def slices_in_numba(x):
    s = 0.0
    for i in range(12):
        for v in x[i - 2 : int(12 * x[i])]:
            s = s * 0.9 + v * x[i]
    for i, j in np.ndindex(3, 4):
        s += x[4 * i + j] * j
    return s


ITERABLES = [indices, product_reads_first, counting, rows_of_a_table]
ITERABLES += [slices, slices_from_data, slice_of_a_list, slices_in_numba]


def exponential(x):
    s, k = (0.0, 0)
    while True:
        t = (9 * x[0]) ** k / math.factorial(k)
        s += t
        k += 1
        if t < 1e-15:
            return s


def powers(x):
    s = 0.0
    for k in range(1, 200):
        s += x[k % len(x)] / k**9 + (-1) ** k * x[0] / 2**k + k ** (-9) * x[1]
    return s


def running_products(x):
    a = b = 1
    s = 0.0
    for k in range(1, 120):
        a *= 2 * k - 1
        b *= 2 * k
        s += a / b * x[k % len(x)]
    return s


def float_factorial(x):
    f = 1.0
    s = 0.0
    for k in range(1, 200):
        f *= k
        s += x[0] ** k / f
    return s


def numpy_wraps(x):
    h = np.int64(12345)
    s = 0.0
    for v in x:
        with np.errstate(all="ignore"):
            h *= 6364136223846793005
        s += v * (h / 2**63)
    return s


@numba.njit
def numba_wraps(x):
    s = 0.0
    for k in range(1, 12):
        s += x[k] / k**41 * 1000000000000000.0 if k % 2 else 0.0
    return s


def cancels(x):
    s = 0.0
    for i in range(len(x)):
        p = (2**31 + i) * (2**31 - i)
        p -= 2**62
        s += x[i] * p / 7
    return s


def no_negative_zero(x):
    s = 0.0
    for i in range(len(x)):
        s += x[i] * np.arctan2(-i * 1 / 3, -1.0)
    return s


QUOTIENTS = [exponential, powers, running_products, float_factorial]
QUOTIENTS += [numpy_wraps, numba_wraps, cancels, no_negative_zero]


def passes_keywords(x):
    s = 0.0
    for k, (v, w) in enumerate(zip(x, x[::-1], strict=True), start=2):
        s += k * w * np.sum(x * v, axis=0) * np.linalg.norm(x, ord=2)
    return s


@pytest.mark.parametrize("f", [*TRY, *OPTIONAL, *ENTRIES, *ITERABLES, *QUOTIENTS, passes_keywords])
def test_it_is_captured(f, reasons):
    assert_right(f, [compiled])
    assert not reasons


def while_that_grows(x):
    s, t = 0.0, x[0] * 9
    while t > 1:
        s, t = s + x[:3] * t, t * 0.6
    return np.sum(s)


def annotated(x):
    s: float = 0.0
    term: float
    for v in x:
        try:
            term = root(v)
        except:  # noqa: E722
            term = v * v
        s += term
    return s


def assigns_in_a_test(x):
    return y if (y := x[0] * x[1]) > 0.2 else y * y


def functions_of_a_selection(x):
    large, z = x > 0.5, x.copy()
    z[large] = np.clip(x[large] * 2, 0, 1.4)
    return np.sum(x[large] ** 2) + np.mean(np.where(x[large] > 0.7, x[large], 0)) + z @ x


def row_of_tuples(x):
    gain, power = [(1.0, 2), (3.0, 4), (5.0, 6)][int(x[0] * 3)]
    return gain * x[1] ** power


@pytest.mark.parametrize(
    "f", [while_that_grows, annotated, assigns_in_a_test, functions_of_a_selection, row_of_tuples]
)
def test_rarer_constructs(f, reasons):
    assert_right(f)
    assert not reasons

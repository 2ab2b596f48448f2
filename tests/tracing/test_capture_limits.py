"""Loops at the limits of capture keep Python's meaning: they fall back, or are refused."""
# ruff: noqa: B007, SIM108, UP031

import numpy as np
import pytest
from captured_checks import assert_right
from differences import assert_close

from autodiff import UnsupportedError
from autodiff.func import jit, traceable


def waits_for_an_index(x):
    s = 0.0
    for i in range(len(x)):
        try:
            s += x[i + 1] * x[i]
        except LookupError:
            s *= 2
    return s


def may_be_unset(x):
    if x[0] > 0.5:
        y = x[1]
    try:
        return y * 2
    except NameError:
        return x[2]


def one_error_twice(x):
    e = ValueError("a")
    y = 0.0
    try:
        if x[0] > 0.5:
            if x[1] > 0.5:
                y = x[2]
                raise e
            y = x[3] * 2
            raise e
    except ValueError:
        return y
    return x[4]


def swaps_lists(x):
    a, b = ([1.0, 0.0], [0.5, 2.0])
    for v in x:
        b[0] = a[0] * v + b[1]
        a, b = (b, a)
    return a[0] + 2 * b[0]


def one_list_twice(x):
    if x[0] > 0.5:
        a = b = [x[1]]
    else:
        a = [x[2]]
        b = [x[3]]
    a[0] += 5
    return b[0]


def returns_an_old_dict(x):
    d = {"a": 0.0}

    def g():
        if x[0] > 0.5:
            d["a"] = x[1]
            return d
        return {"a": x[2]}

    g()["a"] += 1
    return d["a"] + x[3]


def huge_powers(x):
    s = 0.0
    for k in range(100, 160):
        s += x[0] * (k**k / (k + 1) ** k)
    return s


def huge_product(x):
    a = b = 1
    s = 0.0
    for k in range(1, 400):
        a *= 2 * k - 1
        b *= 2 * k
        s += a / b * x[k % len(x)]
    return s


def formats_a_key(x):
    s = 0.0
    d = {"k1": 2.0, "k3": 5.0}
    for i in range(len(x)):
        s += x[i] * d.get("k%d" % i, 1.0)
    return s


def writes_to_a_row(x):
    table = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]]
    for row in table:
        row[0] = row[1] * x[0]
    return table[2][0] * x[1]


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (waits_for_an_index, "wait for an IndexError"),
        (may_be_unset, "to be unset"),
        (one_error_twice, "raise one object"),
        (swaps_lists, "changed in place"),
        (one_list_twice, "has two names"),
        (returns_an_old_dict, "what it returns"),
        (huge_powers, "too large for a float"),
        (huge_product, "too large for a float"),
        (formats_a_key, "needs a tensor's value"),
    ],
)
def test_it_runs_as_python_would_instead(f, reason, reasons):
    assert_right(f)
    assert reason in reasons[0]


@pytest.mark.usefixtures("reasons")
def test_a_write_to_a_row_of_a_table_is_kept():
    assert_right(writes_to_a_row)


def shared_after_a_break(x):
    a, b = (x * 0.5, np.zeros(12))
    for i in range(6):
        if x[i + 1] > 0.8:
            break
        if x[i] < 0.5:
            b[i] *= x[3]
        b = a
    return np.sum(a + 2 * b * x)


def shared_in_an_inner_branch(x):
    a, b, d = (x * 0.5, x * 2, x * 3)
    if x[0] > 0.5:
        c = a if x[1] > 0.5 else b
    else:
        c = d * 1
    c[0] = 7.0
    return a @ b


def shared_in_an_inner_loop(x):
    a, b = (x * 0.5, x * 2)
    for j in range(5):
        b[j] += x[j]
        for i in range(6):
            b = a
    return a @ x


def one_new_array_twice(x):
    a, b = (x * 0.5, x * 2)
    for i in range(6):
        b[i] += x[i]
        if x[i] > 0.5:
            a = b = a * x
        else:
            a, b = (a * 1.1, b * 0.9)
    return a @ x


@pytest.mark.parametrize(
    "f",
    [shared_after_a_break, shared_in_an_inner_branch, shared_in_an_inner_loop, one_new_array_twice],
)
def test_a_write_reaches_an_array_that_is_shared_on_some_paths(f, reasons):
    assert_right(f)
    assert "share on some paths only" in reasons[0]


def swapped_after_a_break(x):
    a, b = (x * 0.5, x * 2)
    for i in range(6):
        for j in range(1, 11):
            b[j] = a[j - 1] * x[j] + a[j + 1] / 3
        if b @ b < 0.02:
            break
        a, b = (b, a)
    return a @ x + b @ b


def test_two_buffers_that_may_have_swapped_share_nothing(reasons):
    assert_right(swapped_after_a_break)
    assert not reasons


def test_a_number_cannot_come_back_from_a_loop_over_arrays():
    def f(x):
        t = 1.0
        while np.max(t * x) > 1:
            t = t * x / 4
        return np.sum(t)

    function, x = jit(traceable(f)), np.array([2.0, 3.0])
    assert_close(function(x), f(x))
    with pytest.raises(UnsupportedError, match="Start that variable as an array"):
        function(x / 9)


def test_a_message_may_format_an_unknown_number():
    def f(x):
        while x > 1:
            if x > 50:
                message = "%.2f is over %d%%" % (x, 50)
                raise ValueError(message)
            x = x / 2
        return x

    function = jit(traceable(f))
    assert function(6.0) == 0.75
    with pytest.raises(ValueError, match="is over 50%"):
        function(60.0)

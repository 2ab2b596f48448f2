"""Building, printing and running a program."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from differences import assert_close

from autodiff import TraceError, func, static, to_tensor
from autodiff.static import Executor, Program, data, executor, program_guard

X = np.array([0.5, -1.0, 2.0])


def test_a_variable_stays_feedable_and_fetchable_whatever_happens_to_it(program):
    x = data("x", [3], "float64")
    assert x.stop_gradient
    before = 2 * x
    x.stop_gradient = False
    x.stop_gradient = True
    x[0] = 7
    for feed in ({"x": X}, {x: X}):
        found = Executor().run(program, feed=feed, fetch_list=[before, x, "x"])
        assert_close(found, [2 * X, [7, -1, 2], [7, -1, 2]])


def test_results_are_fresh_arrays(live, run):
    x = live(X)
    y, fixed = np.sum(x), to_tensor([1.0, 2.0])
    *found, nothing = run(x, x, x[1:], y, y, fixed, X, 2.0, None)
    assert nothing is None
    for array, expected in zip(found, [X, X, X[1:], 1.5, 1.5, [1, 2], X, 2], strict=True):
        assert type(array) is np.ndarray
        assert_close(array, expected)
        array[...] = 99
    assert_close(X, [0.5, -1, 2])
    assert_close(run(fixed)[0], [1, 2])


def test_a_plan_is_compiled_once_and_needs_only_its_own_inputs(program, monkeypatch):
    graphs, compile_graph = [], executor.compile_graph
    monkeypatch.setattr(executor, "compile_graph", lambda g: graphs.append(g) or compile_graph(g))
    y, _ = 3 * data("x", [3]), data("other", [2])
    for value in (X, -X, X[::-1]):
        assert_close(Executor().run(program, {"x": value}, y), [3 * value])
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float64", np.float32([1, 2])),
        ("float64", np.int32([1, 2])),
        ("float64", to_tensor([1.0, 2.0])),
        ("float32", [1.0, 2.0]),
        ("int64", (1, 2)),
    ],
)
def test_a_feed_is_converted_where_nothing_is_lost(program, dtype, value):
    (found,) = Executor().run(program, {"x": value}, [-data("x", [2], dtype)])
    assert found.dtype == dtype
    assert_close(found, [-1, -2])


def test_guards_nest_and_each_thread_has_a_default_program(program):
    def unguarded():
        return Executor("cpu").run(feed={"x": 4.0}, fetch_list=[-data("x", [])])

    inner, startup = Program(), Program()
    with pytest.raises(KeyError), program_guard(inner, startup):
        data("inner", [1])
        raise KeyError
    data("outer", [1])
    for _ in range(2):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(unguarded).result() == [-4]
    assert (list(inner.variables), list(program.variables)) == (["inner"], ["outer"])
    assert Executor().run(startup) == []


def test_the_listing_grows_with_derivatives(program):
    x = data("x", [2, 3], "float32")
    x.stop_gradient = False
    y = np.tanh(2 * x)
    lines = [
        "program {",
        "  x: float32[2, 3] = data()",
        "  %1: float32[2, 3] = mul(2.0, x)",
        "  %2: float32[2, 3] = tanh(%1)",
    ]
    assert str(program).splitlines() == [*lines, "}"]
    static.gradients(y, x)
    grown = str(program).splitlines()
    assert grown[:4] == lines
    assert len(grown) > 5


def test_scratch_nodes_of_a_transform_are_not_listed(program):
    func.vmap(np.sin)(data("x", [5, 3]))
    assert str(program).splitlines()[2:] == ["  %1: float64[5, 3] = sin(x)", "}"]


def foreign():
    with program_guard(Program()):
        return data("x", [3])


def running(feed, fetches):
    return Executor().run(feed=feed, fetch_list=fetches)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: data("x", [3]), ValueError, "named 'x' already"),
        (lambda x: data("y", [-1, 3]), ValueError, "fully known"),
        (lambda x: data("y", [None, 3]), ValueError, "fully known"),
        (lambda x: data("y", [2.5]), TypeError, "shape"),
        (lambda x: data("y", [2], "complex128"), TypeError, "not supported"),
        (lambda x: data([3], "y"), TypeError, "must be a string"),
        (lambda x: data("", [3]), ValueError, "empty"),
        (lambda x: program_guard(Program).__enter__(), TypeError, r"takes a Program\(\)"),
        (lambda x: program_guard(Program(), 1).__enter__(), TypeError, r"takes a Program\(\)"),
        (lambda x: Program().__enter__(), TypeError, "program_guard"),
        (lambda x: Executor("gpu"), ValueError, "CPU"),
        (lambda x: x + foreign(), RuntimeError, "different programs"),
        (lambda x: x.numpy(), TraceError, "Executor"),
        (lambda x: bool(x[0] > 0), TraceError, "np.where"),
        (lambda x: Executor().run({"x": X}), TypeError, r"takes a Program\(\)"),
        (lambda x: running([X], [x]), TypeError, "must be a dict"),
        (lambda x: running({}, [x]), ValueError, r"need \['x'\]"),
        (lambda x: running({"x": X, "z": X}, [x]), ValueError, "no variable named 'z'"),
        (lambda x: running({"x": X[:2]}, [x]), ValueError, r"was fed shape \(2,\)"),
        (lambda x: running({"x": X, x: X}, [x]), ValueError, "fed twice"),
        (lambda x: running({-x: X}, [x]), TypeError, "can be fed"),
        (lambda x: running({foreign(): X}, [x]), RuntimeError, "another program"),
        (lambda x: running({data("y", [3], "float32"): X}, []), ValueError, "cannot hold"),
        (lambda x: running({data("y", [], "int64"): 0.5}, []), ValueError, "cannot hold"),
        (lambda x: running({"x": X}, [foreign()]), RuntimeError, "other than the program"),
        (lambda x: running({"x": X}, [[x]]), TypeError, "flat list"),
        (lambda x: running({"x": X}, ["y"]), ValueError, "no variable named 'y'"),
    ],
)
def test_mistakes(program, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(data("x", [3]))

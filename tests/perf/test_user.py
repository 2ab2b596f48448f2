import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from autodiff_perf import casadi_peer, drjit_peer, peers
from autodiff_perf.case import OURS, SkippedError, UsageError
from autodiff_perf.scalars import on_scalars
from autodiff_perf.user import make_case

SOURCE = """
import numpy as np

def plain(x): return np.sum(np.log(x) * x[0])
def portable(xp, x): return xp.sin(40 * xp.asarray(np.array([[1.0, 2], [3, 4]])) @ x)[0]
def linear(x): return np.sum(3.3 * x) + 100
def three(a, b, c): return a
def pair(x): return x, x
def promoted(x): return x * np.ones(2)
def constant(xp, x): return xp.asarray(np.ones(2))
def chained(xp, x): return xp.stack([y := xp.sin(x[0]), y * y, y, x[1], xp.asarray(2.0)])

if __name__ == "__main__":
    raise SystemExit
"""


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "model.py").write_text(SOURCE)
    return tmp_path / "model.py"


@pytest.mark.parametrize(
    ("name", "derivative", "shape", "expected"),
    [
        ("plain", None, (3,), (3, 3)),
        ("plain", "gradient", (3,), (3,)),
        ("portable", None, (2, 3), (3, 2, 3)),
        ("portable", "hessian", (2, 1), (1, 2, 1, 2, 1)),
        ("linear", None, (), ()),
    ],
)
def test_a_function_is_differentiated_and_checked(file, name, derivative, shape, expected):
    case = make_case(f"{file}:{name}", derivative, shape, (2, 3), ["float64", "float32"])
    case = pickle.loads(pickle.dumps(case))
    inputs = case.inputs(9)
    result = case.contenders(OURS)[0].bind(inputs)()
    assert (case.name, result.shape) == (f"model.py:{name}", (9, *expected))
    assert 2 <= inputs[0].min() < inputs[0].max() <= 3
    case.check(inputs, result)


@pytest.mark.parametrize(
    ("ending", "options", "message"),
    [
        ("", {}, "as file.py:function"),
        ("c:plain", {}, "there is no file"),
        (":missing", {}, "it has plain, portable"),
        (":three", {}, r"must take \(x\), or \(xp, x\)"),
        (":plain", {"shape": None}, "as in --shape 8"),
        (":plain", {"bounds": (1, 0)}, "the lower first"),
        (":plain", {"bounds": (-1, 1)}, "not finite .* --range"),
        (":portable", {"shape": (5,)}, "(?s)raised ValueError.* see --shape"),
        (":pair", {}, "returned a tuple"),
        (":promoted", {"derivative": "gradient"}, "needs a scalar"),
        (":promoted", {"dtypes": ["float32"]}, "returned float64 for a float32 sample"),
    ],
)
def test_a_mistake_says_what_to_change(file, ending, options, message):
    defaults = {"derivative": None, "shape": (2,), "bounds": None, "dtypes": ["float64"]}
    with pytest.raises(UsageError, match=message):
        make_case(f"{file}{ending}", **defaults | options)


@pytest.mark.parametrize(
    ("source", "message"), [("def f(:", "SyntaxError"), ("raise SystemExit", "exited")]
)
def test_a_file_that_cannot_be_imported_is_named(file, source, message):
    file.write_text(source)
    with pytest.raises(UsageError, match=f"model.py.*{message}"):
        make_case(f"{file}:f", None, (2,), None, ["float64"])


def test_peers_need_xp(file):
    with pytest.raises(SkippedError, match=r"f\(xp, x\)"):
        make_case(f"{file}:plain", None, (2,), None, ["float64"]).contenders("JAX")


def test_casadi_is_skipped_without_a_c_compiler(monkeypatch):
    monkeypatch.setitem(sys.modules, "casadi", sys)
    monkeypatch.setenv("CC", "no-such-compiler")
    versions, (hint,) = peers.find_peers(p for p in peers.PEERS if p.load is casadi_peer.load)
    assert not versions
    assert "no C compiler named 'no-such-compiler'" in hint


def test_drjit_is_skipped_without_libllvm(monkeypatch):
    fake = SimpleNamespace(JitBackend=SimpleNamespace(LLVM=1), has_backend=lambda backend: False)
    monkeypatch.setitem(sys.modules, "drjit", fake)
    versions, (hint,) = peers.find_peers(p for p in peers.PEERS if p.load is drjit_peer.load)
    assert not versions
    assert hint.startswith("Dr.Jit was skipped: it found no libLLVM")
    assert "DRJIT_LIBLLVM_PATH" in hint


@pytest.mark.parametrize("name", ["constant", "chained"])
def test_drjit_takes_constant_and_repeated_results_at_any_batch(file, name):
    try:
        drjit_peer.load()
    except (ImportError, SkippedError) as error:
        pytest.skip(str(error))
    case = make_case(f"{file}:{name}", "jacobian", (2,), None, ["float64"])
    for contender in case.contenders("Dr.Jit"):
        for inputs in map(case.inputs, (50, 7, 60)):
            case.check(inputs, contender.collect(contender.bind(inputs)()))


def test_a_peers_scalars_are_not_compared_by_identity():
    with pytest.raises(TypeError, match="cannot be compared"):
        on_scalars(lambda x: (x != x[0]) * x, [1.0, 1.0], (2,), np)

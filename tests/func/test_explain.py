"""What `jit` says of its own work: `explain`, and the warning when it keeps recompiling."""

import functools

import numpy as np
import pytest

import autodiff
from autodiff.compiler import pipeline
from autodiff.func import grad, jit, scan, vmap
from autodiff.func.compiled import recompiling
from kernels_numba import cache
from kernels_numba.target import vector_bytes

MATRIX = np.ones((600, 600))


def test_a_kernel_comes_from_the_compiler_then_memory_then_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_sources", lambda: b"fixed")
    monkeypatch.setattr(pipeline, "kernels", {})
    x, sources = np.linspace(0, 1, 20), []
    for turn in range(3):
        if turn == 2:
            pipeline.kernels.clear()
        function = jit(vmap(lambda x: np.sin(x) * np.sin(x + 2)))
        report = function.explain(x)
        (kernel,) = report.kernels
        sources.append(kernel.source)
        assert (kernel.rows, kernel.lanes) == (None, 2 * vector_bytes() // 8)
        assert kernel.operations == {"sin": 2, "add": 1, "mul": 1}
        assert kernel.instructions > 4
        assert 0 < kernel.seconds <= report.compiling_seconds
        for text in ("= sin(x0)", "rows any", "sin x2", f"from {kernel.source}", "Tracing took"):
            assert text in str(report)
        np.testing.assert_allclose(function(x), np.sin(x) * np.sin(x + 2), rtol=1e-14)
    assert sources == ["compiler", "memory", "disk"]


def test_explain_and_a_call_share_one_trace():
    traces = []
    function = jit(lambda x, n: traces.append(n) or x * n, static_argnames="n")
    function.explain(2.0, n=3)
    assert function(2.0, n=3) == 6
    function.explain(5.0, n=3)
    assert traces == [3]


@pytest.mark.parametrize(
    ("function", "unfused"),
    [
        (lambda a: np.tanh(a @ a) + 1, [("contract", "BLAS")]),
        (np.sort, [("sort", "no lowering")]),
        (
            lambda a: scan(lambda c, _: (np.sort(c), None), a, length=3)[0],
            [("sort", "no lowering")],
        ),
    ],
)
def test_what_did_not_fuse_has_a_reason(function, unfused):
    report = jit(function).explain(MATRIX)
    assert (report.unfused, len(report.kernels)) == (unfused, 1)
    assert "{}: {}".format(*unfused[0]) in str(report)
    assert f"call {unfused[0][0]}(" in str(report)


def test_a_program_that_is_too_large_says_so(monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE", "off")
    monkeypatch.setattr(pipeline, "kernels", {})
    monkeypatch.setattr(pipeline, "best_draft", lambda *arguments, blas: None)
    report = jit(lambda a: np.exp(a) + a).explain(MATRIX)
    assert report.unfused == [("exp", "too large"), ("add", "too large")]


def test_a_huge_graph_that_is_not_compiled():
    live = autodiff.to_tensor(1.0, stop_gradient=False)
    report = jit(lambda x: functools.reduce(lambda y, _: np.sin(y), range(500), x)).explain(live)
    assert not report.kernels
    assert len(str(report).split("\n")) < 70
    assert all(text in str(report) for text in ("not compiled", "more lines", "%500"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, n: f(np.ones(n), 0), r"shape of argument 0 keeps changing \(.*\(15,\)\)\. Pad"),
        (lambda f, n: f(x=np.ones(n), n=0), "shape of argument 'x' keeps changing"),
        (lambda f, n: f(np.ones(n % 2), n), r"arguments\. Static argument 1 keeps changing"),
        (lambda f, n: f((1.0,) * n, 0), "nesting keeps changing"),
    ],
)
def test_ever_new_arguments_warn_once(call, message):
    function = jit(lambda x, n: x, static_argnums=1)
    with pytest.warns(autodiff.RecompileWarning, match=message) as caught:
        for n in range(20):
            call(function, n)
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("wrap", [lambda f: f, grad, functools.partial])
def test_jit_in_a_loop_warns_once(wrap, monkeypatch):
    monkeypatch.setattr(recompiling, "_warned", set())
    with pytest.warns(autodiff.RecompileWarning, match="made afresh.*outside the loop") as caught:
        for gain in range(2, 22):
            jit(wrap(lambda x: gain * x))(1.0)  # noqa: B023
    assert [each.filename for each in caught] == [__file__]


def test_ordinary_use_does_not_warn(recwarn):
    whole, unfused, plain = jit(vmap(np.negative)), jit(vmap(np.sort)), jit(np.negative)
    for n in range(1, 21):
        whole(np.ones((n, 2)))
        unfused(np.ones((n, 600)))
        plain(np.ones(n % 8))
        grad(lambda x: plain(x).sum())(np.ones(n))
        jit(lambda x: x[:n])(MATRIX)  # noqa: B023
    assert not recwarn.list

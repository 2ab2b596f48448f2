"""Each mistake raises an error that says what to write instead, and leaves no state behind."""

import numpy as np
import pytest

from autodiff.core import node
from autodiff.core.errors import TraceError, UnsupportedError
from autodiff.func import grad, hessian, hvp, implicit_root, jacfwd, jit, jvp, scan, vjp, vmap

X = np.array([1.0, 2.0, 3.0])


def branching(x):
    return x if x > 0 else -x


def filling(x):
    plain = np.zeros(2)
    plain[0] = x
    return plain.sum()


# fmt: off
MISTAKES = [
    (TypeError, r"Write grad\(f\), not grad\(f\(x\)\)", lambda: grad(1.0)),
    (TypeError, r"shape \(3,\)\. Sum the result, use jacobian", lambda: grad(np.sin)(X)),
    (TypeError, "has_aux=True", lambda: grad(lambda x: (x, x))(1.0)),
    (TypeError, "has_aux", lambda: grad(np.sin, has_aux=True)(1.0)),
    (TypeError, "returned None", lambda: grad(lambda x: None)(1.0)),
    (TypeError, "returned a str", lambda: jacfwd(lambda x: "text")(1.0)),
    (TypeError, "argnums must be an int", lambda: grad(np.sin, 0.5)),
    (TypeError, "has 1 positional", lambda: grad(np.sin, 1)(1.0)),
    (ValueError, "twice", lambda: hessian(np.sin, (0, -1))(1.0)),
    (TypeError, "holomorphic=True", lambda: grad(np.sin)(1j)),
    (UnsupportedError, "(?i)masked", lambda: jit(np.sin)(np.ma.array(X))),
    (TypeError, r"Write jvp\(f, \(x,\), \(v,\)\)", lambda: jvp(np.sin, X, X)),
    (ValueError, r"must be nested as \(\*,\)", lambda: jvp(np.sin, (X,), (X, X))),
    (ValueError, r"\(2,\).*\(3,\)", lambda: jvp(np.sin, (X,), (X[:2],))),
    (ValueError, r"\(\).*\(3,\)", lambda: vjp(np.sin, X)[1](1.0)),
    (ValueError, r"\(2,\).*\(3,\)", lambda: hvp(np.sum)(X, X[:2])),
    (ValueError, r"different sizes, \[3, 2\]", lambda: vmap(np.add)(X, X[:2])),
    (ValueError, r"different sizes, \[3, 2\]", lambda: jit(vmap(np.add))(X, X[:2])),
    (ValueError, "no such axis. Write None", lambda: vmap(np.add)(X, 1.0)),
    (ValueError, "out_axes names axis 1", lambda: vmap(np.sin, out_axes=1)(X)),
    (ValueError, "nothing to map over", lambda: vmap(np.sin, None)(X)),
    (ValueError, "in_axes is nested as", lambda: vmap(np.add, (0,))(X, X)),
    (TypeError, "write an int or None", lambda: vmap(np.sin, "rows")(X)),
    (ValueError, "differs between samples", lambda: vmap(np.sin, out_axes=None)(X)),
    (ValueError, "differs between samples", lambda: jit(vmap(np.sin, out_axes=None))(X)),
    (TypeError, "static_argnums", lambda: jit(lambda x, name: x)(X, "text")),
    (TypeError, "cannot be hashed", lambda: jit(np.add, 1)(X, [1])),
    (ValueError, r"\(3,\) and \(2,\) do not broadcast", lambda: grad(lambda x: x + x[:2])(X)),
    (ValueError, r"\(3,\) and \(2,\) do not broadcast", lambda: jit(lambda x: x + x[:2])(X)),
    (IndexError, "3", lambda: jit(lambda x: x[3])(X)),
    (TraceError, r"test_errors\.py:\d+.*inside jit.*np\.where", lambda: jit(branching)(1.0)),
    (TraceError, r"inside vmap.*np\.where", lambda: vmap(grad(branching))(X)),
    (TraceError, r"\.numpy\(\)", lambda: grad(lambda x: float(x) * x)(1.0)),
    (TraceError, r"np\.stack", lambda: grad(lambda x: np.array([x, x]).sum())(1.0)),
    (TraceError, r"np\.stack", lambda: grad(filling)(1.0)),
    (ZeroDivisionError, "division by zero", lambda: jit(vmap(grad(lambda x: 1 / 0)))(X)),
]
# fmt: on


@pytest.mark.parametrize(("error", "wording", "mistake"), MISTAKES)
def test_wording(error, wording, mistake):
    with pytest.raises(error, match=wording):
        mistake()
    assert type(grad(np.sin)(0.0)) is np.float64


@pytest.mark.parametrize(
    "use",
    [
        np.sin,
        bool,
        np.asarray,
        grad(np.sin),
        jit(np.sin),
        lambda x: jit(lambda y: x)(1.0),
        lambda x: vmap(lambda y: x * y)(X),
        lambda x: vmap(lambda y: x)(X),
        lambda x: grad(lambda y: x)(1.0),
    ],
)
@pytest.mark.parametrize(("transform", "x"), [(vmap, X), (jit, 1.0)])
def test_a_tensor_that_escaped_cannot_be_used(transform, x, use):
    escaped = []
    transform(lambda x: escaped.append(x) or x)(x)
    with pytest.raises(TraceError, match=f"escaped from {transform.__name__}"):
        use(escaped[0])


def test_a_tensor_that_escaped_from_grad_keeps_its_value_and_is_a_new_argument():
    escaped = []
    grad(lambda x: escaped.append(x * x) or x)(3.0)
    assert grad(lambda y: y * escaped[0])(escaped[0]).numpy() == 9


SPRING = type("Spring", (), {"length": 3.0})()


@pytest.mark.parametrize(
    "use",
    [
        grad(lambda s: s.length),
        jit(lambda s: s.length),
        vmap(lambda s: s.length),
        lambda s: grad(lambda p: p["s"].length)({"s": s}),
        lambda s: jvp(np.sin, (1.0,), (s,)),
        lambda s: scan(lambda carry, _: (carry, None), s, length=1),
        lambda s: scan(lambda carry, _: (s, None), 0.0, length=1),
        lambda s: jacfwd(lambda x: s)(1.0),
    ],
)
def test_an_unsupported_container_is_named(use):
    with pytest.raises(TypeError, match="a Spring") as caught:
        use(SPRING)
    assert "np.stack" not in str(caught.value)


def test_nested_derivatives_are_not_taken_for_a_loop(monkeypatch):
    monkeypatch.setattr(node, "MOST_COMPILED_NODES", 1000)
    function = lambda x: np.tanh(np.sin(x[0])) / (1 + x @ x)  # noqa: E731
    for _ in range(9):
        function = lambda x, f=function: grad(f)(x) @ x  # noqa: E731
    with pytest.raises(TraceError, match="nests derivatives to order") as caught:
        jit(function)(np.ones(2))
    assert "scan" not in str(caught.value)


def test_the_residual_is_named():
    root = implicit_root(lambda x, p: branching(x) - p, lambda x, p: p)
    with pytest.raises(TraceError, match="inside the residual of implicit_root"):
        vmap(root)(X, X)

"""Gradients, and products of a Jacobian or Hessian with a vector."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

from autodiff.core import trees
from autodiff.core.node import full
from autodiff.core.primitive import stop
from autodiff.func.boundary import Function, accept, named_after, positions
from autodiff.func.evaluation import Evaluation
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.structure import reshape
from autodiff.tensor import Tensor, is_weak, wrap
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import settle
from autodiff.transforms.reverse import pull_back

Argnums = int | Sequence[int]


def _gradient(run: Evaluation, argnums: Argnums, holomorphic: bool = False) -> Any:
    is_complex = run.output_structure == trees.COMPLEX
    if is_complex != holomorphic and (is_complex or run.output_structure == trees.LEAF):
        raise TypeError(
            f"{run.transform} got a complex result. Return its real part or its abs, or pass "
            "holomorphic=True."
            if is_complex
            else f"{run.transform} with holomorphic=True needs a complex result. Leave it out."
        )
    if holomorphic and 1 in trees.grouped(run.input_structure)[1]:
        raise TypeError(
            f"{run.transform} with holomorphic=True needs complex arguments. Pass x + 0j, or use "
            "jacobian."
        )
    if not (is_complex or run.output_structure == trees.LEAF) or run.outputs[0].shape:
        shapes = trees.unflatten(run.output_structure, [node.shape for node in run.outputs])
        found = f"shape {shapes}" if run.output_structure == trees.LEAF else f"shapes {shapes}"
        remedy = (
            "Sum the result."
            if run.transform == "hvp"
            else "Sum the result, use jacobian, or pass has_aux=True for (scalar, extras)."
        )
        raise TypeError(
            f"{run.transform} needs a function that returns one scalar, but it returned "
            f"{found if run.outputs else shapes}. {remedy}"
        )
    with run.walking():
        # For a holomorphic u + iv, the derivative is du/dx - i du/dy.
        seeds = [full((), 1, run.outputs[0].dtype), *[None] * is_complex]
        gradients = run.conjugated([*map(settle, pull_back(run.path, seeds), run.inputs)], True)
    tree = trees.unflatten(run.input_structure, run.deliver(gradients))
    return tree if isinstance(argnums, Sequence) else tree[0]


def grad(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The gradient of a scalar function, nested like the arguments at `argnums`.

    With `has_aux`, `fun` returns `(scalar, aux)` and the result is `(gradient, aux)`. For
    x + iy it is df/dx - i df/dy, as in JAX. A complex result must be declared `holomorphic`.
    """
    function, numbers = accept(fun, "grad"), positions(argnums, "argnums")

    def gradient(*args: Any, **kwargs: Any) -> Any:
        run = Evaluation("grad", function, args, kwargs, numbers, has_aux)
        found = _gradient(run, argnums, holomorphic)
        return (found, run.aux()) if has_aux else found

    return named_after(fun, gradient)


def value_and_grad(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """Like `grad`, but gives `(value, gradient)`, or `((value, aux), gradient)`."""
    function, numbers = accept(fun, "value_and_grad"), positions(argnums, "argnums")

    def both(*args: Any, **kwargs: Any) -> Any:
        run = Evaluation("value_and_grad", function, args, kwargs, numbers, has_aux)
        value = (run.value(), run.aux()) if has_aux else run.value()
        return value, _gradient(run, argnums, holomorphic)

    return named_after(fun, both)


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(fun(*primals), Jacobian @ tangents)` by forward mode, and then `aux` with `has_aux`."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError(
            f"jvp takes primals and tangents as tuples, but got {type(primals).__name__} and "
            f"{type(tangents).__name__}. Write jvp(f, (x,), (v,))."
        )
    run = Evaluation("jvp", accept(fun, "jvp"), primals, {}, range(len(primals)), has_aux)
    seeds = run.seeds(tangents, True, "tangents")
    with run.walking(seeds):
        pushed = list(map(settle, push_forward(run.path, seeds), run.outputs))
    product = trees.unflatten(run.output_structure, run.deliver(pushed, seeds, tangents))
    return (run.value(tangents), product, *([run.aux()] if has_aux else []))


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fun(*primals), pullback)`, and then `aux` with `has_aux`.

    `pullback(cotangent)` gives `cotangent @ Jacobian`: a tuple with an entry for each primal.
    """
    run = Evaluation("vjp", accept(fun, "vjp"), primals, {}, range(len(primals)), has_aux)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = run.seeds(cotangent, False, "the cotangent")
        with run.walking(seeds):
            found = pull_back(run.path, run.conjugated(seeds, False))
            pulled = run.conjugated([*map(settle, found, run.inputs)], True)
        return trees.unflatten(run.input_structure, run.deliver(pulled, seeds, cotangent))

    return (run.value(), pullback, *([run.aux()] if has_aux else []))


def hvp(fun: Function) -> Function:
    """`g(x, v, *args)`: the Hessian of `fun(x, *args)` times `v`, which is SciPy's `hessp`.

    For a vector `x`, `v` may be a column, as SciPy's `LinearOperator` passes, and gives a column.
    """
    function = accept(fun, "hvp")

    def gradient(*args: Any, **kwargs: Any) -> Any:
        return _gradient(Evaluation("hvp", function, args, kwargs, [0], False), 0)

    def product(x: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        run = Evaluation("hvp", gradient, (x, *args), kwargs, [0], False)
        is_vector = run.output_structure == trees.LEAF and run.inputs[0].ndim == 1
        is_column = is_vector and getattr(v, "shape", None) == (run.inputs[0].size, 1)
        seeds = run.seeds([wrap(reshape(as_node(v), (len(v),))) if is_column else v], True, "v")
        with run.walking(seeds):
            pushed = list(map(settle, push_forward(run.path, seeds), run.outputs))
            pushed = [reshape(pushed[0], v.shape)] if is_column else pushed
        return trees.unflatten(run.output_structure, run.deliver(pushed, seeds, v))

    named: Any = named_after(fun, product)
    named.__signature__ = own = inspect.signature(product)
    with contextlib.suppress(TypeError, ValueError):  # `fun` has no signature, or its own `v`
        _, *rest = inspect.signature(fun).parameters.values()
        named.__signature__ = inspect.Signature([own.parameters["x"], own.parameters["v"], *rest])
    return named


def stop_gradient(x: Any) -> Any:
    """The same values, in the same containers, as constants to every derivative."""
    return trees.map_leaves(
        lambda leaf: wrap(stop(leaf.node), is_weak(leaf)) if isinstance(leaf, Tensor) else leaf, x
    )

"""`vjp`, `jvp` and `vhp`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.errors import ComplexError, check_flag
from autodiff.core.node import Node
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.core.trees import make_sequence, numbers_as_array
from autodiff.func import products as transforms
from autodiff.func.boundary import Function
from autodiff.paddle_api.call import (
    RecordedCall,
    as_meant,
    check_scalar,
    is_sequence,
    read_inputs,
    read_seeds,
    unused_error,
)
from autodiff.tensor import Tensor, wrap
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import settle
from autodiff.transforms.matrices import gradients
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back


def _shaped_like(model: Any, entries: Sequence[Any]) -> Any:
    return tuple(entries) if is_sequence(model) else entries[0]


def _walk(path: Path, seeds: Sequence[Node], forward: bool, graph: bool = True) -> list[Tensor]:
    """Results keep their history only if it leads to something live of the caller's."""
    connected = graph and (path.leaves_off or any(seed.live for seed in seeds))
    with setting(recording=connected or any(node.scope for node in (*path.outputs, *seeds))):
        walk, owners = (push_forward, path.outputs) if forward else (pull_back, path.inputs)
        results = list(map(settle, walk(path, seeds), owners))
    return [wrap(node if connected else stop(node)) for node in results]


def _result(run: RecordedCall, connected: bool) -> Any:
    """What the function returned, as tensors."""
    entries = run.result if is_sequence(run.result) else [run.result]
    if connected and all(isinstance(entry, Tensor) for entry in entries):
        return run.result
    tensors = [
        entry
        if isinstance(entry, Tensor) and not node.live
        else wrap(node if connected else stop(node))
        for entry, node in zip(entries, run.outputs, strict=True)
    ]
    if not is_sequence(run.result):
        return tensors[0]
    return make_sequence(type(run.result), tensors)


def _as_tensors(given: Any) -> tuple[Any, ...]:
    entries = given if is_sequence(given) else [given]
    return tuple(x if isinstance(x, Tensor) else Tensor(x) for x in entries)


def _seeds(v: Any, owners: Sequence[Tensor]) -> tuple[Any, ...]:
    return tuple(map(np.ones_like, owners)) if v is None else _as_tensors(numbers_as_array(v))


def vjp(func: Function, xs: Any, v: Any = None) -> tuple[Any, Any]:
    """`(func(*xs), v @ Jacobian)`. `v` is like the result, and ones by default."""
    with setting(recording=True), contextlib.suppress(ComplexError):
        run = RecordedCall("vjp", func, read_inputs("vjp", func, xs))
        path = Path(run.outputs, run.inputs)
        products = _walk(path, read_seeds(v, run.outputs), forward=False)
        return _result(run, path.leaves_off), _shaped_like(as_meant(func, xs), products)
    # The tape's cotangents are the conjugates of JAX's.
    result, pullback = transforms.vjp(func, *_as_tensors(as_meant(func, xs)))
    seeds = tuple(map(np.conj, _seeds(v, _as_tensors(result))))
    products = [*map(np.conj, pullback(_shaped_like(result, seeds)))]
    return result, _shaped_like(as_meant(func, xs), products)


def jvp(func: Function, xs: Any, v: Any = None) -> tuple[Any, Any]:
    """`(func(*xs), Jacobian @ v)`. `v` is like `xs`, and ones by default."""
    with setting(recording=True), contextlib.suppress(ComplexError):
        originals = read_inputs("jvp", func, xs)
        seeds = read_seeds(v, originals)
        run = RecordedCall("jvp", func, originals)
        path = Path(run.outputs, run.inputs)
        products = _walk(path, seeds, forward=True)
        return _result(run, path.leaves_off), _shaped_like(run.result, products)
    primals = _as_tensors(as_meant(func, xs))
    return transforms.jvp(func, primals, _seeds(v, primals))


def vhp(
    func: Function,
    inputs: Any,
    v: Any = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, Any]:
    """`(func(*inputs), v @ Hessian)` for a scalar function. `v` is like `inputs`."""
    check_flag(create_graph, "create_graph")
    check_flag(allow_unused, "allow_unused")
    with setting(recording=True):
        originals = read_inputs("vhp", func, inputs)
        seeds = read_seeds(v, originals)
        run = RecordedCall("vhp", func, originals)
        check_scalar("vhp", run.outputs)
        first = Path(run.outputs, run.inputs)
        used = [node.serial in first.serials for node in run.inputs]
        if not (allow_unused or all(used)):
            raise unused_error(None, used.index(False))
        second = Path(gradients(run.outputs[0], run.inputs), run.inputs)
        products = _walk(second, seeds, forward=False, graph=create_graph)
        entries = [product if flag else None for product, flag in zip(products, used, strict=True)]
        result = _result(run, create_graph and first.leaves_off)
        return result, _shaped_like(as_meant(func, inputs), entries)

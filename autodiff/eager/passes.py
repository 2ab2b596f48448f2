"""`grad` and `backward`: reverse passes over what has been recorded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.complex_api.tensors import ComplexTensor, joined_gradients, real_parts, seeded_parts
from autodiff.core.errors import check_flag
from autodiff.core.node import Node
from autodiff.core.orders import HIGH_ORDER
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.identity import stand_in
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.backward_pass import list_seeds, read_seeds, run_backward
from autodiff.tensor.gradients import source_node
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back

Tensors = Tensor | Sequence[Tensor]


def _tensors(given: Any, what: str) -> Sequence[Tensor]:
    if isinstance(given, Tensor):
        return (given,)
    for each in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(each, Tensor):
            remedy = (
                "To differentiate a function, use autodiff.func.grad."
                if callable(each)
                else "Make tensors with to_tensor(data, stop_gradient=False), and compute on them."
            )
            raise TypeError(
                f"{what} must be a tensor, or a list or tuple of tensors, but found "
                f"{type(each).__name__}. {remedy}"
            )
    if not given:
        raise ValueError(f"{what} is empty. Give at least one tensor.")
    return given


def _blocked_tensors(given: Any, ends: Sequence[Tensor]) -> Sequence[Tensor]:
    given = list(given) if isinstance(given, set | frozenset) else given
    if given is None or (isinstance(given, list | tuple) and not given):
        return []
    tensors = _tensors(given, "no_grad_vars")
    if not set(map(id, ends)).isdisjoint(map(id, tensors)):
        raise ValueError(
            "no_grad_vars holds one of the outputs or inputs, which cannot also be a constant. "
            "Leave it out of one of them."
        )
    return tensors


def _unused(position: int, node: Node) -> ValueError:
    cause = "the outputs do not depend on it" if node.live else "it has stop_gradient=True"
    return ValueError(
        f"Input {position} is unused: {cause}. Pass allow_unused=True to get None for it. To "
        "differentiate a gradient, compute that with create_graph=True."
    )


def _result(cotangent: Node, live: bool, order: int) -> Tensor:
    node = fill_absent(cotangent)  # a new node, though the cotangent may be shared
    if node.live != live:
        node = stand_in(node) if live else stop(node)
    if live:
        node.own_notes().order = order
    return wrap(node)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
) -> list[Any]:
    """A list with the gradient of each input, summed over the outputs. No leaf's `.grad` changes.

    `grad_outputs` has a seed for each output, with None for ones. With `create_graph` the results
    can be differentiated again. Saved values are freed unless `retain_graph`, which defaults to
    `create_graph`. Tensors in `no_grad_vars` count as constants for this call.
    """
    create = check_flag(create_graph, "create_graph")
    retain = create if retain_graph is None else check_flag(retain_graph, "retain_graph")
    allow_unused = check_flag(allow_unused, "allow_unused")
    if not check_flag(only_inputs, "only_inputs"):
        raise ValueError("only_inputs=False is not supported. Use backward to fill every .grad.")
    outputs, inputs = _tensors(outputs, "outputs"), _tensors(inputs, "inputs")
    if len(inputs) > 1 and len(set(map(id, inputs))) < len(inputs):
        raise RuntimeError("inputs holds a duplicate tensor. List each once.")
    if ComplexTensor in map(type, (*outputs, *inputs)):
        seeds = list_seeds(grad_outputs, len(outputs), "grad_outputs")
        blocked = real_parts(_blocked_tensors(no_grad_vars, [*outputs, *inputs]))
        parts, seeds = seeded_parts(outputs, seeds)
        found = iter(grad(parts, real_parts(inputs), seeds, retain, create, True, True, blocked))
        results = [
            joined_gradients(next(found), next(found)) if type(x) is ComplexTensor else next(found)
            for x in inputs
        ]
        for position, result in enumerate(results):
            if result is None and not allow_unused:
                raise _unused(position, real_parts([inputs[position]])[0].node)
        return results
    fixed = () if no_grad_vars is None else _blocked_tensors(no_grad_vars, [*outputs, *inputs])
    ends, sources = [tensor.node for tensor in outputs], list(map(source_node, inputs))
    listed = list_seeds(grad_outputs, len(ends), "grad_outputs")
    path = Path(ends, sources, [*map(source_node, real_parts(fixed))] if fixed else ())
    for position, source in enumerate(sources):
        # Before the pass, so that the call can be corrected and repeated.
        if not (allow_unused or source.serial in path.serials):
            raise _unused(position, source)
    before, state.recording = state.recording, create
    try:
        seeds = read_seeds(listed, ends, "An entry of grad_outputs")
        valueless = False
        for node in (*ends, *seeds):
            if node.scope is not None:
                node.scope.check_open()
                valueless = state.recording = True
        # An enclosing transform, or a replay, has yet to walk these nodes.
        release = not (retain or valueless or state.depth)
        order = 1 + max((x.notes.order for x in path.nodes if x.notes), default=0) if create else 0
        if order >= HIGH_ORDER and not release:
            with setting(high_order_inputs=sources):
                cotangents = pull_back(path, seeds)
        else:
            cotangents = pull_back(path, seeds, release)
        results = []
        for position, cotangent in enumerate(cotangents):
            if cotangent is None and not allow_unused:
                raise _unused(position, sources[position])
            results.append(None if cotangent is None else _result(cotangent, create, order))
        return results
    finally:
        state.recording = before


def backward(tensors: Tensors, grad_tensors: Any = None, retain_graph: bool = False) -> None:
    """Add the gradient of the tensors' sum to `.grad` of each live leaf that they depend on."""
    outputs = _tensors(tensors, "tensors")
    parts, seeds = seeded_parts(outputs, list_seeds(grad_tensors, len(outputs), "grad_tensors"))
    run_backward([part.node for part in parts], seeds, retain_graph)

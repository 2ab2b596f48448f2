"""What `grad` and `backward` share: their arguments, and the pass that fills `.grad`."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.errors import check_flag
from autodiff.core.handle import Handle, wrap
from autodiff.core.node import Node, Shape, full
from autodiff.core.state import fork_safe, setting, state
from autodiff.core.trees import numbers_as_array
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.elementwise import add, fill_absent
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import reshape
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back

ARRAY_LIKE = (Handle, np.ndarray, np.generic, int, float)

_accumulating = fork_safe(threading.Lock())


def fit_seed(seed: Node, shape: Shape) -> Node:
    """The seed, as a scalar if it has shape (1,) and `shape` is (), as Paddle's scripts write."""
    return reshape(seed, ()) if shape == () and seed.shape == (1,) else seed


def read_gradient(given: Any, owner: Any, what: str) -> Node:
    """A user's gradient for `owner`: checked, in its dtype, and with no entry absent."""
    if not (hasattr(given, "__array__") or isinstance(given, (*ARRAY_LIKE, list, tuple))):
        raise TypeError(f"{what} must be a tensor or an array, not a {type(given).__name__}.")
    node = fit_seed(as_node(given), owner.shape)
    if node.shape != owner.shape:
        raise ValueError(
            f"{what} has shape {node.shape}, but belongs to a tensor of shape {owner.shape}. "
            "Give it that shape, with np.broadcast_to or reshape."
        )
    return fill_absent(cast(node, owner.dtype if owner.dtype.kind == "f" else np.dtype(float)))


def list_seeds(given: Any, count: int, what: str) -> Sequence[Any]:
    """The user's seeds, one or a list or None, as a list with an entry for each output."""
    if count == 1 and type(given) is list and len(given) > 1:
        given = numbers_as_array(given)
    listed = given if isinstance(given, list | tuple) else () if given is None else [given]
    if listed and len(listed) != count:
        raise ValueError(
            f"{what} has {len(listed)} entries for {count} outputs. Give one for each output, "
            "with None for ones. A seed that is an array must not be written as a bare list."
        )
    return listed or [None] * count


def read_seeds(listed: Sequence[Any], outputs: Sequence[Node], what: str) -> list[Node]:
    return [
        full(output.shape, 1, output.dtype) if seed is None else read_gradient(seed, output, what)
        for seed, output in zip(listed, outputs, strict=True)
    ]


def run_backward(outputs: Sequence[Node], listed: Sequence[Any], retain_graph: Any) -> None:
    """Walk back from the outputs, and add each live leaf's gradient to its `.grad`."""
    # An enclosing transform has yet to walk these nodes.
    release = not (check_flag(retain_graph, "retain_graph") or state.depth)
    remedy = "Use autodiff.grad, and autodiff.func.custom_jvp for a rule of your own."
    with setting(recording=False):
        seeds = read_seeds(listed, outputs, "A seed of backward")
        for node in (*outputs, *seeds):
            node.require_value("backward", remedy)
        path = Path(outputs)
        for leaf, cotangent in zip(path.inputs, pull_back(path, seeds, release), strict=True):
            cell = leaf.notes.grad() if leaf.notes and leaf.notes.grad else None
            if cell is not None and cotangent is not None:
                total = fill_absent(cotangent)
                total.require_value("backward", remedy)
                with _accumulating:
                    cell.tensor = wrap(
                        total if cell.tensor is None else add(cell.tensor.node, total)
                    )

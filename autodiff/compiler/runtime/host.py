"""What a kernel hands back to Python: BLAS, LAPACK, and whatever else has only its own kernel."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from autodiff.compiler.ir.statements import Call
from autodiff.core.node import Node, Shape
from autodiff.primitives.contraction import contract_p


class HostCall(NamedTuple):
    """A `Call` as a stored kernel remembers it. The kernel supplies its arrays' addresses."""

    operation: int
    operands: int
    is_unmasked: bool
    arrays: list[tuple[Shape, tuple[int, ...], str]]
    """The operands and then the results: shape, strides in bytes, and dtype."""


def site_of(call: Call) -> HostCall:
    arrays = [
        (shape, tuple(stride * buffer.dtype.itemsize for stride in strides), buffer.dtype.str)
        for buffer, _, shape, strides in call.operands + call.results
    ]
    return HostCall(call.operation, len(call.operands), call.is_unmasked, arrays)


def run_node(
    node: Node,
    operands: Sequence[np.ndarray],
    results: Sequence[np.ndarray],
    is_unmasked: bool = False,
) -> None:
    """Run a node's own kernel on the operands, and write into `results`."""
    with np.errstate(all="ignore"):
        if node.primitive is contract_p:
            params = node.params | ({"absent": (False, False)} if is_unmasked else {})
            node.primitive.kernel(*operands, **params, out=results[0])
            return
        # The operands' memory is about to be used again, and a user's function may keep them.
        given = [x.copy() if "function" in node.params else x for x in operands]
        found = node.primitive.kernel(*(x[()] for x in given), **node.params)
    for result, value in zip(results, found if node.dtype is None else [found], strict=True):
        result[...] = value


def serve(sites: Sequence[HostCall], operations: Sequence[Node], table: int) -> None:
    """The table holds the number of a site, and then an address for each of its arrays."""
    operation, count, is_unmasked, layouts = sites[ctypes.c_int64.from_address(table).value]
    addresses = (ctypes.c_uint64 * (1 + len(layouts))).from_address(table)[1:]
    interfaces = (
        {"data": (address, False), "shape": shape, "strides": strides, "typestr": dtype}
        for address, (shape, strides, dtype) in zip(addresses, layouts, strict=True)
    )
    arrays = [np.asarray(SimpleNamespace(__array_interface__=each)) for each in interfaces]
    run_node(operations[operation], arrays[:count], arrays[count:], is_unmasked)

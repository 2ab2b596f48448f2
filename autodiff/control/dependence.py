"""Finds whether the steps of a loop over a range are independent, and what each carry is for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.control.choices import scatter_in
from autodiff.control.counters import DEPTHS, Counting
from autodiff.control.fates import fate_of
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, constant
from autodiff.primitives.identity import identity
from autodiff.primitives.indexing import gather, is_clearing, put
from autodiff.primitives.structure import reshape_p

_LARGEST_PIECEMEAL = 64
"""All steps at once would each hold a whole carry, which must be small if they use only a part."""


class Roles(NamedTuple):
    """The positions of the carries, by what the steps do to them."""

    sums: list[int]
    """The steps only add to them."""
    replaced: list[int]
    """Each step writes them before it reads them."""
    maps: list[int]
    """No step touches an entry that another writes."""
    serial: list[int]
    """They take the steps in order, but nothing else in the loop depends on them."""
    writes: set[Node]
    """The `put`s and the additions of scatters that change the maps."""


def _writes_to(carry: Node, last: Node) -> list[Node] | None:
    """The versions from `last` back to the carry, if it only has entries put or added."""
    versions = [last]
    while (node := versions[-1]) is not carry:
        is_write = (node.primitive is put and not is_clearing(node)) or scatter_in(node) is not None
        if not (node.primitive in (reshape_p, identity) or is_write):
            return None
        versions.append(node.operands[0])
    return versions


def _index_of(write: Node, size: int) -> Node | None:
    indexed = write if write.primitive is put else scatter_in(write)
    return indexed.operands[-1] if indexed is not None and indexed.shape == (size,) else None


def _places_read(body: Graph, versions: Sequence[Node]) -> list[Node]:
    """For each read of a version, the flat positions of its entries."""
    every = np.arange(versions[0].size)
    places = {node: constant(every.reshape(node.shape)) for node in versions}
    read = [y for y in body.outputs if y in places and y is not versions[0]]
    read += [versions[0]] * (body.outputs.count(versions[0]) > 1)
    for node in body.nodes:
        operands = list(node.operands)
        moves = node.primitive.name in ("identity", "reshape", "slice", "transpose", gather.name)
        if node in places:
            operands.pop(0)
        elif moves and operands[0] in places:
            places[node] = reapply(node, [places[operands.pop(0)], *operands])
            read += [node] * (node in body.outputs)
        read += [operand for operand in operands if operand in places]
    return [places[node] for node in dict.fromkeys(read)]


def _stay_apart(scope: Counting, size: int, writes: list[Any], reads: list[Any]) -> bool:
    """Whether no entry is written in one step and touched in another, for tables of positions."""
    grid = list(np.broadcast_shapes(*(table.shape[:DEPTHS] for table in writes + reads)))
    grid[scope.depth] = length = scope.length or 0
    if math.prod(grid) * sum(math.prod(x.shape[DEPTHS:]) for x in writes + reads) > 1 << 27:
        return False
    # Each step of the outer loops has a stretch of positions of its own.
    outer = np.arange(math.prod(grid) // length).reshape(*grid[: scope.depth], 1, 1) * size
    steps = np.arange(length)[:, None]

    def keys(table: np.ndarray) -> np.ndarray:
        flat = table.reshape(*table.shape[: scope.depth + 1], -1)
        return ((outer + flat) * length + steps).ravel()

    written = np.sort(np.concatenate([*map(keys, writes)]), kind="stable")
    entries = written // length
    if np.any((np.diff(entries) == 0) & (np.diff(written) != 0)):
        return False
    for touched in map(keys, reads) if written.size else ():
        nearest = np.searchsorted(entries, touched // length).clip(max=written.size - 1)
        if np.any((entries[nearest] == touched // length) & (written[nearest] != touched)):
            return False
    return True


def _map_writes(scope: Counting, body: Graph, carry: Node, last: Node) -> list[Node] | None:
    if scope.depth >= DEPTHS or (versions := _writes_to(carry, last)) is None:
        return None
    writes = [x for x in versions[:-1] if x.primitive not in (reshape_p, identity)]
    indices = [_index_of(write, carry.size) for write in writes]
    written = [index if index is None else scope.table(index) for index in indices]
    if not writes or any(table is None for table in written):
        return None
    read = [*map(scope.table, _places_read(body, versions))]
    is_known = all(table is not None for table in read)
    return writes if is_known and _stay_apart(scope, carry.size, written, read) else None


def roles_of(scope: Counting, body: Graph) -> Roles | None:
    """The roles in a body of the counter and the carries. None if its steps must go in order."""
    roles = Roles([], [], [], [], set())
    for position, (carry, last) in enumerate(zip(body.inputs[1:], body.outputs, strict=True)):
        fate = fate_of(body, carry, position)
        is_quiet = not fate.is_read and not (fate.is_piecemeal and carry.size > _LARGEST_PIECEMEAL)
        if fate.is_sum and is_quiet:
            roles.sums.append(position)
        elif fate.is_replaced and not fate.is_read:
            roles.replaced.append(position)
        elif last is carry:
            roles.maps.append(position)
        elif (writes := _map_writes(scope, body, carry, last)) is not None:
            roles.maps.append(position)
            roles.writes.update(writes)
        elif fate.is_read:
            return None
        else:
            roles.serial.append(position)
    return roles

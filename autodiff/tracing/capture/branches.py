"""Both sides of a branch on an unknown condition, merged where it ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.core import trees
from autodiff.core.node import Node, next_serial
from autodiff.tensor import wrap
from autodiff.tracing.capture.aliases import entangle, is_spoilt, storage_of
from autodiff.tracing.capture.attempts import Attempts, tracing
from autodiff.tracing.capture.joining import Joining
from autodiff.tracing.capture.regions import Block, Region, refusing
from autodiff.tracing.capture.sites import Exit, Flag, Site
from autodiff.tracing.merging import failures


def two_ways(
    site: Site, condition: Flag, run: Callable[[bool], Exit | None], blocks: Sequence[Block]
) -> Exit | None:
    """`run(condition)`, which calls some of the blocks."""
    if not isinstance(condition, Node):
        return run(condition)
    attempts = tracing()
    if not attempts or attempts.obstacle(site) or not attempts.explorer.is_open(condition):
        return run(bool(wrap(condition)))
    with refusing(attempts, site):
        since, region = next_serial(), Region(attempts, site, blocks)
        outcomes, before = region.explore(lambda: run(bool(wrap(condition))))
        returned = [each for each in outcomes if each.error is None]
        if returned:
            joining = Joining(region, before, since)
            ending = joining(returned)
            for storage, node in ending.writes.items():
                storage.reset(node) if is_spoilt(node) else storage.replace(node)
            region.assign(ending.variables)
            kept = [ending.variables.get(name) for name in site.changed]
            leaves = trees.flatten((kept, ending.exit and ending.exit.value))[0]
            _entangle_choices(attempts, site, joining, leaves, since)
    attempts.explorer.fail(failures(outcomes), bool(returned))
    return ending.exit


def _entangle_choices(
    attempts: Attempts, site: Site, joining: Joining, leaves: list[Any], since: int
) -> None:
    """An array that was chosen shares memory with its origin, if anything else still holds that."""
    holders: dict[Any, list[Any]] = {}
    for leaf in leaves:
        for origin in map(storage_of, joining.origins(leaf)):
            if origin is not None:
                holders.setdefault(origin, [origin] * (origin.birth < since)).append(
                    storage_of(leaf)
                )
    for group in holders.values():
        entangle(attempts, site, filter(None, group))

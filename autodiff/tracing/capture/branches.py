"""Both sides of a branch on an unknown condition, merged where it ends."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autodiff.core import trees
from autodiff.core.node import Node, next_serial
from autodiff.tensor import wrap
from autodiff.tracing.capture.aliases import entangle, is_spoilt
from autodiff.tracing.capture.attempts import tracing
from autodiff.tracing.capture.joining import Joining
from autodiff.tracing.capture.regions import Block, CodeRegion, Ending, refusing
from autodiff.tracing.capture.sites import CodeSite, Exit, Flag
from autodiff.tracing.paths.merging import failures


def two_ways(
    site: CodeSite, condition: Flag, run: Callable[[bool], Exit | None], blocks: Sequence[Block]
) -> Exit | None:
    """`run(True)` or `run(False)`, as the condition says. `run` calls some of the blocks.

    If the condition is unknown, both run, and their variables, writes and exits are merged.
    """
    if not isinstance(condition, Node):
        return run(condition)
    attempts = tracing()
    if not attempts or attempts.obstacle(site) or not attempts.explorer.is_open(condition):
        return run(bool(wrap(condition)))
    if (taken := attempts.explorer.decided(condition)) is not None:
        return run(taken)
    with refusing(attempts, site):
        since, region = next_serial(), CodeRegion(attempts, site, blocks)
        outcomes, before = region.explore(lambda: run(bool(wrap(condition))))
    returned = [each for each in outcomes if each.error is None]
    try:
        attempts.explorer.fail(failures(outcomes), bool(returned))
    except Exception as error:
        # A `try` or a `with` goes on from what the failing path left.
        for ending in [each.result for each in outcomes if each.error is error and each.result]:
            _apply(region, ending)
        raise
    with refusing(attempts, site):
        joining = Joining(region, before, since)
        _apply(region, ending := joining(returned))
        kept = [ending.variables.get(name) for name in region.changed]
        leaves = trees.flatten((kept, ending.exit and ending.exit.value))[0]
        entangle(attempts, site, [(x, joining.storages(x)) for x in leaves], since)
    return ending.exit


def _apply(region: CodeRegion, ending: Ending) -> None:
    for storage, node in ending.writes.items():
        storage.reset(node) if is_spoilt(node) else storage.replace(node)
    region.assign(ending.variables)

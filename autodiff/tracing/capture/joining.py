"""Merges the endings of all paths through a region into one, by choosing on their conditions."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.control.choices import choose
from autodiff.core import dataclass_nodes, trees
from autodiff.core.node import Node
from autodiff.core.state import setting
from autodiff.numpy_api.convert import as_node, is_weak, promote
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.dispatch import lay_out
from autodiff.tensor.stand_ins import claim, spacing_in
from autodiff.tensor.storage import Storage
from autodiff.tracing.capture.aliases import is_spoilt, storage_of
from autodiff.tracing.capture.optionals import as_maybe, need_maybe
from autodiff.tracing.capture.regions import (
    CodeRegion,
    Ending,
    HeldContents,
    NotCapturableError,
    is_number,
)
from autodiff.tracing.capture.sites import Exit, Flag, WayOut
from autodiff.tracing.constants import all_constant
from autodiff.tracing.njit.running import running
from autodiff.tracing.paths.holders import EMPTY
from autodiff.tracing.paths.merging import Decision, Outcome, folded


def operand(leaf: Any, ending: Ending | None = None) -> Tensor:
    """A number or an array as a new tensor, with what it held at the ending."""
    node = ending.contents[id(leaf)].node if ending and isinstance(leaf, Tensor) else as_node(leaf)
    return wrap(node, is_weak(leaf) and running.call is None)


def _flag(condition: Node, first: Flag, second: Flag) -> Flag:
    """`where(condition, first, second)`, which stays a bool if it can."""
    if first is second:
        return first
    chosen, other = (
        taken & flag if isinstance(flag, Node) else flag and taken
        for taken, flag in ((condition, first), (~condition, second))
    )
    return other if chosen is False else chosen if other is False else chosen | other


def _is_read(region: CodeRegion, name: str, ending: Ending) -> bool:
    """Whether a variable can still matter, where that ending leads."""
    site, ways = region.site, ending.exit.ways if ending.exit else {}
    if name in site.lasting or name in region.entries:
        return True
    if ways.get(WayOut.BREAK) is True:
        return site.broken is None or name in site.broken
    return all(ways.get(way) is not True for way in (WayOut.RETURN, WayOut.RETURN_NONE))


class Joining:
    """`before` has the storages' contents at the region's start, and `since` a serial from then."""

    def __init__(self, region: CodeRegion, before: dict[Storage, Node], since: int) -> None:
        self._region, self._before, self._since = region, before, since
        self.sources: dict[int, tuple[Tensor, list[Any]]] = {}
        """By id, each array that was made here, and the user's own that it may be."""

    def origins(self, leaf: Any) -> list[Any]:
        """The arrays that a merged array may be. Any other leaf is its own origin."""
        return self.sources[id(leaf)][1] if id(leaf) in self.sources else [leaf]

    def storages(self, leaf: Any) -> set[Storage]:
        """Those that the leaf may share, through the branches and loops inside the region too."""
        own = [*filter(None, map(storage_of, self.origins(leaf)))]
        return set(own).union(*(self._region.attempts.sources.get(x, ()) for x in own))

    def may_share(self, a: Any, b: Any) -> bool:
        """Whether two leaves are the same memory on some path."""
        x, y = storage_of(a), storage_of(b)
        is_twin = frozenset((x, y)) in self._region.attempts.twins
        return bool(x and y) and (
            is_twin or x is y or x in self.storages(b) or y in self.storages(a)
        )

    def note_twins(self, merged: Iterable[tuple[Any, Any, Any]]) -> None:
        """For (first side, second side, result), pair the results that share memory on a side."""
        arrays = [each for each in merged if storage_of(each[2])]
        for (a, b, x), (c, d, y) in itertools.combinations(arrays, 2):
            if self.may_share(a, c) or self.may_share(b, d):
                self._region.attempts.twins.add(frozenset(map(storage_of, (x, y))))

    def __call__(self, outcomes: Sequence[Outcome]) -> Ending:
        """The merged ending of these paths."""
        with setting(recording=True):
            return folded(outcomes, lambda ending: ending, self._join)

    def _join(self, decision: Decision, first: Ending, second: Ending) -> Ending:
        condition, endings = decision.condition, (first, second)
        storages = list(first.writes | second.writes)
        pairs: list[Sequence[Node]] = [
            [ending.writes.get(each, self._before[each]) for ending in endings] for each in storages
        ]
        pairs = [[*filter(is_spoilt, pair)][:1] * 2 or pair for pair in pairs]
        made: dict[tuple[int, int], tuple[Any, Any, Tensor]] = {}

        def join(a: Any, b: Any, what: str) -> Any:
            if a is b or b is EMPTY or a is EMPTY:
                return b if a is EMPTY else a
            # A choice between constant dataclasses may be tested with `is`, or used as a key.
            whole = (
                dataclass_nodes.is_record if all_constant((a, b)) else dataclass_nodes.is_mutable
            )
            (ours, nesting), (theirs, other) = (trees.flatten(x, whole) for x in trees.alike(a, b))
            if nesting != other or any(map(self._region.is_old_container, (a, b))):
                raise NotCapturableError(f"{what} is another kind of thing on each side")
            return trees.unflatten(
                nesting, [leaf(*x, what) for x in zip(ours, theirs, strict=True)]
            )

        def leaf(a: Any, b: Any, what: str) -> Any:
            if a is b or (type(a) is type(b) and isinstance(a, str | int) and a == b):
                return a
            if not (is_number(a) and is_number(b)) or np.shape(a) != np.shape(b):
                raise NotCapturableError(f"{what} has another shape or type on each side")
            if any(type(x) is np.ndarray and self._region.existed(x) for x in (a, b)):
                raise NotCapturableError(f"{what} is another integer array on each side")
            if (id(a), id(b)) not in made:
                x, y = operand(a, first), operand(b, second)
                pairs.append(promote(x, y))
                tensor = wrap(pairs[-1][0], x.weak and y.weak)
                made[id(a), id(b)] = a, b, tensor
                self._region.attempts.used[self._region.site] |= tensor.dtype.kind == "i"
                self.sources[id(tensor)] = tensor, self.origins(a) + self.origins(b)
            return made[id(a), id(b)][2]

        site, variables = self._region.site, dict(first.variables)
        for name in filter(variables.__contains__, self._region.changed):
            sides = [x for x in endings if _is_read(self._region, name, x)] or [first]
            both = [sides[0].variables[name], sides[-1].variables[name]]
            if name in site.probed and (both[0] is EMPTY) != (both[1] is EMPTY):
                raise NotCapturableError(f"an `except` may wait for `{name}` to be unset")
            both = [*map(as_maybe, both)] if name in site.optional and need_maybe(*both) else both
            variables[name] = join(both[0], both[1], f"`{name}`")
        exits = [ending.exit or Exit({}) for ending in endings]
        ways = {
            way: _flag(condition, *(exit.ways.get(way, False) for exit in exits))
            for way in exits[0].ways | exits[1].ways
        }
        values = [exit.value if WayOut.RETURN in exit.ways else EMPTY for exit in exits]
        value = join(values[0], values[1], "what it returns")
        # These show a storage that the sides wrote to.
        views = [key for key in first.contents if key in second.contents]
        pairs += [[ending.contents[key].node for ending in endings] for key in views]
        firsts, seconds = ([pair[side] for pair in pairs] for side in (0, 1))
        chosen = iter(choose(condition, firsts, seconds, self._since))
        writes = dict(zip(storages, chosen, strict=False))
        contents = second.contents | first.contents
        for (_, _, tensor), node in zip(made.values(), chosen, strict=False):
            tensor._node, contents[id(tensor)] = node, HeldContents(tensor, node)
            spacings = set(map(spacing_in, self.origins(tensor)))
            claim([lay_out(tensor, spacings.pop() if len(spacings) == 1 else None)])
        self.note_twins(made.values())
        for key, node in zip(views, chosen, strict=True):
            contents[key] = contents[key]._replace(node=node)
        return Ending(Exit(ways, value) if ways else None, variables, writes, contents)

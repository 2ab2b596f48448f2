"""Where in the plan a stored node is computed.

It goes into the loops of its earliest reader, as far in as every read there lines up with them.
Its other axes get loops of their own, which related nodes share.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from autodiff.compiler.ir.indices import bounds, loops_of, split
from autodiff.compiler.lower.blocking import registers
from autodiff.compiler.lower.plan import Buffers, Loop, Plan, Step
from autodiff.compiler.lower.recording import DATA, Access, Recorder
from autodiff.compiler.lower.survey import Survey
from autodiff.core.forms import Assembly, Position, Reduction
from autodiff.core.node import Node, Shape


class Site(NamedTuple):
    """Where a step can go: in `block`, ahead of `before`, within the loops of some axes."""

    block: Loop
    before: Loop | Step | None
    loops: dict[int, Loop]


class Placer:
    def __init__(self, plan: Plan, survey: Survey, recorder: Recorder) -> None:
        self.plan, self.survey, self.recorder = plan, survey, recorder
        self.unrolling, self.overwritten = survey.unrolling, set(plan.overwrites.values())

    def descend(
        self, shape: Shape, order: Sequence[int], accesses: list[Access], enters: Container[int]
    ) -> tuple[Site, Loop]:
        """Go down into the earliest reader's loops, as long as one of the axes `enters` lines up.

        Gives the site reached, which is ahead of every reader, and the innermost loop that holds
        all readers, where a buffer can be declared.
        """
        block, loops, level = self.plan.root, dict[int, Loop](), None
        looped = self.unrolling.looped(shape)
        while accesses:
            items = [step.within(block) for step, _ in accesses]
            first = min(set(items), key=block.items.index)
            inside = [x for x, item in zip(accesses, items, strict=True) if item is first]
            level = level or (block if len(inside) < len(accesses) else None)
            lined_up = [
                axis
                for axis, length in enumerate(shape)
                if isinstance(first, Loop) and length == first.extent and not first.copies
                if axis in enters and all(at and at[axis] == first.counter for _, at in inside)
            ]
            # A loop that reads a small part, such as a row, must not set the order for the whole.
            leading = next((x for x in order if x not in loops and x in looped), None)
            reads = (entries_read(shape, at, step.path) for step, at in inside if at)
            if lined_up and lined_up[0] != leading and 2 * sum(reads) < math.prod(shape):
                lined_up = []
            if not (lined_up and isinstance(first, Loop)):
                return Site(block, first, loops), level or block
            block, accesses, loops[lined_up[0]] = first, inside, first
        # What nobody reads goes ahead of shorter loops, so that their sums can join its own.
        longest, before = max(shape, default=1), None
        for item in block.items[::-1]:
            if (item.extent if isinstance(item, Loop) else 1) >= longest or _is_alone(item):
                break
            before = item
        return Site(block, before, loops), block

    def home(
        self, node: Node, accesses: list[Access], enters: Container[int] | None = None
    ) -> Site:
        """Choose where a node is computed, and how it is stored."""
        plan, order = self.plan, self.survey.order(node)
        site, level = self.descend(node.shape, order, accesses, order if enters is None else enters)
        if node in plan.targets or node in plan.overwrites or node in self.overwritten:
            plan.storage[node] = Buffers(plan.root, tuple(range(node.ndim)))
            return site
        lacking = {axis for axis, loop in site.loops.items() if loop in level.inside}
        positions = [access.position for access in accesses]
        # Gathers want the entries of a row together. Otherwise each unrolled index has a buffer of
        # its own, so that lanes find it contiguous and those that nobody reads are dropped.
        if not (
            (isinstance(plan.forms[node], Assembly) and node in self.survey.written)
            or any(at is None or any(loops_of(index) & DATA for index in at) for at in positions)
        ):
            free = [axis for axis in self.survey.order(node) if axis not in site.loops]
            lacking |= {
                axis
                for axis in set(free).difference(self.looped(node, free))
                if not any(loops_of(at[axis]) for at in positions if at)
            }
        axes = tuple(axis for axis in self.survey.order(node) if axis not in lacking)
        plan.storage[node] = Buffers(level, axes)
        return site

    def looped(self, node: Node, axes: Sequence[int]) -> list[int]:
        """Those of `axes` that need a loop. A product unrolls only what fits in registers."""
        unrolling, form = self.unrolling, self.plan.forms[node]
        if isinstance(form, Reduction) and form.multiply and node in self.survey.written:
            unrolling = unrolling._replace(entries=min(unrolling.entries, registers()))
        return unrolling.looped(node.shape, axes)

    def nest(self, node: Node, site: Site, shape: Shape, axes: Iterable[int]) -> Site:
        """The site inside new or shared loops, for those `axes` that lack one and need one."""
        free = [axis for axis in axes if axis not in site.loops]
        for axis in self.unrolling.looped(shape, free):
            site = self.enter(node, site, axis, shape[axis])
        return site

    def enter(self, node: Node, site: Site, axis: int, extent: int, copies: int = 0) -> Site:
        """Join the last related loop of that extent ahead of the site, or else start one."""
        block, before, loops = site
        end = len(block.items) if before is None else block.items.index(before)
        relatives = self.survey.relatives.get(node, 0)
        shared = 0 if copies else relatives & self.survey.by_length.get(extent, relatives)
        for loop in block.items[:end][::-1] if shared else ():
            if isinstance(loop, Loop) and loop.extent == extent and loop.relatives & shared:
                break
        else:
            loop = self.recorder.new_loop(extent, block)
            loop.copies = copies
            block.items.insert(end, loop)
        loop.relatives |= 0 if copies else relatives
        return Site(loop, None, loops | {axis: loop})

    def add(self, action: str, node: Node, site: Site, shape: Shape = ()) -> Step:
        block, before, loops = site
        step = Step(action, node, block.inside, shape, loops)
        block.items.insert(len(block.items) if before is None else block.items.index(before), step)
        return step

    def ahead_of(self, site: Site, steps: Sequence[Step]) -> Site:
        items = [step.within(site.block) for step in steps]
        return site._replace(before=min(items, key=site.block.items.index, default=site.before))


def _is_alone(item: Loop | Step) -> bool:
    return isinstance(item, Step) and item.action in ("call", "repeat")


def entries_read(shape: Shape, position: Position, path: tuple[Loop, ...]) -> float:
    """How many entries a read would compute. It is hoisted from loops that it ignores."""
    loops, count = 0, 1.0
    for index, length in zip(position, shape, strict=True):
        loops |= loops_of(index)
        low, high = bounds(index)
        count *= (min(high, length - 1) - max(low, 0) + 1) / (high - low + 1)
        low, high = bounds(split(index, -1)[0])
        count *= high - low + 1
    while path and not loops_of(path[-1].counter) & loops:
        path = path[:-1]
    return count * math.prod(loop.extent for loop in path)

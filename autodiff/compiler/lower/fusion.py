"""The planner. From the last node to the first, each is fused into its readers or stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from autodiff.compiler.ir.indices import Division, parts_of
from autodiff.compiler.lower.blocking import copies_of_loops
from autodiff.compiler.lower.entries import domain_of
from autodiff.compiler.lower.overwriting import assign_targets, find_overwrites
from autodiff.compiler.lower.placing import Placer, entries_read
from autodiff.compiler.lower.plan import Plan, Step, Unrolling
from autodiff.compiler.lower.recording import DATA, Access, Recorder
from autodiff.compiler.lower.survey import Survey
from autodiff.core.forms import (
    Assembly,
    Check,
    Form,
    Patch,
    Pick,
    Reduction,
    Repetition,
    Scatter,
    View,
    broadcast_position,
    flat_index,
)
from autodiff.core.graph import Graph
from autodiff.core.node import Node

_STORING, _STORING_FAR = 5, 10
"""Instructions that an entry is worth: in a small buffer, and in one beyond the near caches."""
_FAR = 1 << 16
_MOST_REPEATED_CODE = 300
_CHEAP_IN_STEPS = 4
_SMALL_TABLE = 64
_LARGE_TERMS, _LONG_ROWS, _LARGEST_TOTALS = 1 << 14, 128, 4096

FormOf = Callable[[Node], Form | None]


class Planner:
    """Makes `self.plan`. Readers come first, so a node knows where each of them reads it."""

    def __init__(
        self, graph: Graph, form_of: FormOf, unrolling: Unrolling, in_lanes: bool, carries: int
    ) -> None:
        self.plan = plan = Plan(graph)
        self.unrolling, self.in_lanes = unrolling, in_lanes
        self.survey = survey = Survey(plan, unrolling)
        self.recorder = Recorder(plan.root, unrolling)
        self._first: dict[Node, Step] = {}
        """For a node that overwrites a buffer, what begins to."""
        for node in graph.nodes:
            plan.forms[node] = form = form_of(node)
            survey.add(node, form)
            if isinstance(form, Repetition):
                arguments = form_of, unrolling, in_lanes, form.steps.carries
                plan.bodies[node] = Planner(form.body, *arguments).plan
        find_overwrites(plan, survey, carries)
        self.placer = Placer(plan, survey, self.recorder)
        # Copies of inputs come last, when there are loops for them to join.
        copies = assign_targets(plan, survey, carries)
        last = [node for node in copies if node.operands[0] not in plan.forms]
        for node in [*last, *graph.nodes, *(node for node in copies if node not in last)][::-1]:
            self._plan(node, plan.forms[node], self.recorder.accesses.pop(node, {}).values())
        for node in (*graph.inputs, *graph.captured):
            self._fold_divisions(node, self.recorder.accesses.get(node, {}).values())

    def _plan(self, node: Node, form: Form | None, found: Iterable[Access]) -> None:
        plan, accesses = self.plan, list(found)
        for later in plan.pinned.get(node, ()):
            accesses.append(Access(self._first[later], None))
        if isinstance(form, Pick):
            self._read_whole(accesses, node.operands)
        elif form is None or isinstance(form, Repetition):
            self._plan_alone(node, form, accesses)
        elif isinstance(form, Check):
            self._plan_check(node, form, accesses)
        elif not (accesses or node in plan.targets or node in plan.overwrites) or not node.size:
            return
        elif node not in self.survey.written and self._is_fused(node, form, accesses):
            self._pass_on(node, form, accesses)
        else:
            self._fold_divisions(node, accesses)
            if node not in self.survey.written:
                site = self.placer.nest(
                    node, self.placer.home(node, accesses), node.shape, self.survey.order(node)
                )
                self._read(self.placer.add("assign", node, site, node.shape), form)
            elif isinstance(form, Reduction):
                self._plan_reduction(node, form, accesses)
            else:
                assert isinstance(form, Assembly)
                self._plan_assembly(node, form, accesses)

    # Fusing

    def _is_fused(self, node: Node, form: Form, accesses: list[Access]) -> bool:
        """Whether computing a node at each of its reads costs less than storing it."""
        plan, cost = self.plan, self.survey.cost[node]
        if node in plan.targets or node in plan.pinned or node in self.placer.overwritten:
            return False
        if isinstance(form, View):
            return True
        if any(access.position is None for access in accesses):
            in_steps = all(x.position is not None or x.step.action == "repeat" for x in accesses)
            return in_steps and cost <= _CHEAP_IN_STEPS and bool(self.unrolling.looped(node.shape))
        reads = {x.position: x.step.path for x in accesses if x.position is not None}
        symbols = [x for position in reads for index in position for x, _ in parts_of(index)[0]]
        if any(isinstance(x.source, Division) and x.loops for x in symbols):
            return cost <= 2
        if node.size <= _SMALL_TABLE and any(x.loops & DATA for x in symbols):
            return False
        computed = sum(entries_read(node.shape, *read) for read in reads.items()) / node.size
        storing = _STORING_FAR if node.size > _FAR else _STORING
        if len(reads) > 1 and len(reads) * max(cost, 5) > _MOST_REPEATED_CODE:
            return False
        is_fused = computed <= 1.25 or (cost - 1) * computed - cost <= storing
        if is_fused and computed > 1.25 and node.size > _SMALL_TABLE:
            what = f"{node.primitive} {list(node.shape)}"
            plan.notes.append(f"recomputed: {what}, {computed:.0f} times")
        return is_fused

    def _pass_on(self, node: Node, form: Form, accesses: list[Access]) -> None:
        """Fuse a node: those who read it now read its operands."""
        for access in accesses:
            self.recorder.step = access.step
            if access.position is None:
                self._read_whole([access], node.operands[isinstance(form, Check) :])
            else:
                self.recorder.compute(node, form, access.position)

    def _read(self, step: Step, form: Form) -> None:
        self.recorder.step = step
        self.recorder.compute(step.node, form, self.recorder.position_in(step))

    def _read_whole(self, accesses: Iterable[Access], nodes: Sequence[Node]) -> None:
        for step, _ in accesses:
            self.recorder.step = step
            for node in nodes:
                self.recorder.note(node, None)

    def _fold_divisions(self, node: Node, accesses: Iterable[Access]) -> None:
        for _, position in accesses:
            self.recorder.fold_divisions(flat_index(position, node.shape) if position else 0)

    # Nodes that need statements

    def _plan_alone(self, node: Node, form: Repetition | None, accesses: list[Access]) -> None:
        site = self.placer.descend((), (), accesses, ())[0]
        step = self.placer.add("call" if form is None else "repeat", node, site)
        self._read_whole([Access(step, None)], node.operands)
        self._first[node] = step

    def _plan_check(self, node: Node, form: Check, accesses: list[Access]) -> None:
        condition = node.operands[0]
        if condition.size:
            reads = [
                Access(step, at and broadcast_position(at, condition.shape))
                for step, at in accesses
            ]
            order = self.survey.order(condition)
            site = self.placer.descend(condition.shape, order, reads, order)[0]
            site = self.placer.nest(condition, site, condition.shape, order)
            step = self.recorder.step = self.placer.add("require", node, site, condition.shape)
            self.recorder.read(condition, self.recorder.position_in(step))
        self._pass_on(node, form, accesses)

    def _plan_reduction(self, node: Node, form: Reduction, accesses: list[Access]) -> None:
        shape, order = node.shape + form.lengths, self.survey.order_of_terms(node, form)
        reduced = [axis for axis in order if axis in self.survey.looped_terms(node, form)]
        kept = [axis for axis in order if axis < node.ndim]
        # Many terms are read in the order in which they lie, and added to totals in memory.
        rest = order[order.index(reduced[0]) :]
        terms, largest = math.prod(shape), max(operand.size for operand, _ in form.factors)
        is_streamed = (
            not self.in_lanes
            and (math.prod(shape[axis] for axis in rest) > _LARGE_TERMS or shape[rest[0]] >= 256)
            and (node.size <= _LARGEST_TOTALS or terms == largest)
        )
        outer = [axis for axis in kept if not (is_streamed and axis in rest)]
        # A product blocks the axes along which it reuses a factor, so it shares no loop for them.
        blocked = [
            axis
            for axis in kept
            if not all(axis in axes for _, axes in form.factors)
            and (self.in_lanes or shape[axis] < max(_LONG_ROWS, 4 * math.prod(form.lengths)))
        ]
        enters = set(outer).difference(blocked)
        # Readers that do far less work have nothing to share with the terms. A sum of the same
        # terms along another axis has, and can only join loops that are not the readers' own.
        if not self.in_lanes and math.prod(form.lengths) >= _LONG_ROWS and terms > _FAR:
            is_heavy = (16 * step.path[0].turns > terms for step, _ in accesses if step.path)
            enters = enters if any(is_heavy) else set()
        site = self.placer.home(node, accesses, enters)
        free = [axis for axis in self.survey.order(node) if axis not in site.loops]
        looped = self.placer.looped(node, free)
        unrolled = math.prod(shape[axis] for axis in free if axis not in looped)
        lengths = {axis: shape[axis] for axis in looped if axis in blocked}
        copies = copies_of_loops(lengths, unrolled, self.in_lanes, len(outer) < len(kept))
        contiguous = {axes[self.survey.order(x)[-1]] for x, axes in form.factors if axes}
        spread = set() if self.in_lanes else contiguous.intersection(copies)
        for axis in sorted((x for x in outer if x in looped), key=blocked.__contains__):
            site = self.placer.enter(node, site, axis, shape[axis], copies.get(axis, 0))
            site.block.is_spread = axis in spread
        inner = site
        for axis in order:
            if axis in reduced or (axis in looped and axis not in outer):
                inner = self.placer.enter(node, inner, axis, shape[axis], copies.get(axis, 0))
                inner.block.is_spread = axis in spread
        step = self.recorder.step = self.placer.add("gather_terms", node, inner, shape)
        position = self.recorder.position_in(step)
        given = [
            position[axis] if axis in reduced else None for axis in range(node.ndim, len(shape))
        ]
        self.recorder.fold(node, form, position[: node.ndim], given)
        self.placer.add("finish", node, site)
        start = self.placer.ahead_of(site, [step])
        for axis in (x for x in looped if x not in outer):
            start = self.placer.enter(node, start, axis, shape[axis])
        self.placer.add("start", node, start, node.shape)

    def _plan_assembly(self, node: Node, form: Assembly, accesses: list[Access]) -> None:
        """Plan a step for each part. It joins its readers' loops on axes that no part cuts."""
        parts = [part for part in form.parts if part.source.size]
        is_new = node not in self.plan.overwrites
        enters = [
            axis
            for axis in range(node.ndim * is_new)
            if all(_keeps_axis(node, part, axis) for part in parts)
        ]
        site, steps = self.placer.home(node, accesses, enters), []
        for part in parts:
            shape = domain_of(part)
            order = (
                self.survey.order(part.source) if shape == part.source.shape else range(len(shape))
            )
            inner = self.placer.nest(node, site, shape, order)
            steps.append(step := self.placer.add("place", node, inner, shape))
            step.part, self.recorder.step = part, step
            self.recorder.place_part(node, part, self.recorder.position_in(step))
        site = self.placer.ahead_of(site, steps)
        if not is_new:
            self._first[node] = step = self.placer.add("overwrite", node, site)
            self._read_whole([Access(step, None)], [self.plan.overwrites[node]])
        elif form.adds or form.base is not None:
            site = self.placer.nest(node, site, node.shape, self.survey.order(node))
            self._read(self.placer.add("start", node, site, node.shape), form._replace(parts=()))


def _keeps_axis(node: Node, part: Patch | Scatter, axis: int) -> bool:
    """Whether an axis of the part's domain is that axis of the node."""
    shape = domain_of(part)
    if shape != part.source.shape or len(shape) != node.ndim or shape[axis] != node.shape[axis]:
        return False
    return part.region[axis] is None if isinstance(part, Patch) else axis != part.axis

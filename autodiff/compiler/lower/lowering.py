"""Following a plan: its loops become statements, and each entry that a step needs a value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from autodiff.compiler.ir.indices import Index, Symbol, parts_of, split
from autodiff.compiler.ir.statements import (
    Accumulate,
    Block,
    Buffer,
    Call,
    For,
    Require,
    Store,
    Strided,
)
from autodiff.compiler.lower.builder import Builder, Read, Window, window_at
from autodiff.compiler.lower.carries import lower_scan
from autodiff.compiler.lower.plan import Loop, Plan, Step
from autodiff.compiler.lower.reading import Reader
from autodiff.core.forms import Assembly, Pick, Position, Reduction, Repetition
from autodiff.core.node import Node, Shape, Spec
from autodiff.primitives.contraction import contract_p
from autodiff.primitives.elementwise import add

_MOST_CASES = 3

Turn = dict[Loop, Index]
"""The index of each loop of the plan, in one copy of a body."""


class Lowering(Reader):
    """Lowers one graph, with a way to read each input and a window for each output."""

    def __init__(
        self, builder: Builder, plan: Plan, inputs: Sequence[Read], outputs: Sequence[Any]
    ) -> None:
        super().__init__(builder, plan, inputs, outputs)
        self._picks = {
            (node.operands[0], form.result): node
            for node, form in plan.forms.items()
            if isinstance(form, Pick)
        }
        self._sums: dict[Node, dict[Buffer, list[Any]]] = {}

    def run(self) -> None:
        self.builder.notes += self.plan.notes
        self._items(self.plan.root, [{}])

    # Loops

    def _items(self, loop: Loop, turns: list[Turn]) -> None:
        self._levels[loop] = self.builder.block, self.builder.loops
        for item in loop.items:
            if isinstance(item, Loop):
                self._loop(item, turns)
            else:
                getattr(self, item.action)(item, self._positions(item, turns))

    def _loop(self, loop: Loop, turns: list[Turn]) -> None:
        copies = loop.copies or loop.group
        count = loop.extent // copies if loop.extent >= 2 * copies else 0
        step, gap = (1, count) if loop.is_spread else (copies, 1)
        special = [] if self.builder.is_general or loop.copies else _interiors(loop, count)
        cases: list[Block] = []
        for low, high in [*special, (0, count - 1)] if count else ():
            symbol = self.values.counter(low, high)
            is_general = bool(special) and len(cases) == len(special)
            with self.builder.inside(symbol, is_general) as block:
                indices = [symbol.index * step + gap * copy for copy in range(copies)]
                self._items(loop, [turn | {loop: index} for turn in turns for index in indices])
            cases.append(block)
        if cases:
            self.builder.add(For(0, count, cases))
        if rest := range(count * copies, loop.extent):
            self._items(loop, [turn | {loop: index} for turn in turns for index in rest])

    def _positions(self, step: Step, turns: list[Turn]) -> Iterator[Position]:
        """The positions that a step computes in these turns. An unrolled reduced axis has None."""
        kept = step.node.ndim if step.action == "gather_terms" else len(step.shape)
        free = [n for axis, n in enumerate(step.shape[:kept]) if axis not in step.loops]
        self.builder.spend(len(turns) * math.prod(free))
        unrolled = {axis: range(n) if axis < kept else [None] for axis, n in enumerate(step.shape)}
        for turn in turns:
            looped = {axis: [turn[loop]] for axis, loop in step.loops.items()}
            yield from itertools.product(*(unrolled | looped).values())

    # Steps

    def assign(self, step: Step, positions: Iterable[Position]) -> None:
        node = step.node
        for position in positions:
            value = self._patiently(self.compute, node, self.plan.forms[node], position)
            self.builder.store(*self._written(node, position), value)

    def require(self, step: Step, positions: Iterable[Position]) -> None:
        for value in dict.fromkeys(self.entry(step.node.operands[0], at) for at in positions):
            if not self.constants.get(value):
                self.builder.add(Require(value, self.builder.numbers[step.node]))

    def start(self, step: Step, positions: Iterable[Position]) -> None:
        node, form = step.node, self.plan.forms[step.node]
        for position in positions:
            buffer, offset = self._written(node, position)
            if isinstance(form, Assembly):
                value = self._patiently(self.compute, node, form._replace(parts=()), position)
                self.builder.store(buffer, offset, value)
                continue
            assert isinstance(form, Reduction)
            contents = self.builder.contents(buffer)
            was_present = contents.present
            store = self.builder.store(buffer, offset, self.constant(form.start, node.dtype))
            contents.present = was_present  # `finish` will know
            self._sums.setdefault(node, {}).setdefault(buffer, []).append(store)

    def gather_terms(self, step: Step, positions: Iterable[Position]) -> None:
        node, form = step.node, self.plan.forms[step.node]
        assert isinstance(form, Reduction)
        for position in positions:
            own, given = position[: node.ndim], position[node.ndim :]
            term = self._patiently(self.fold, node, form, own, given)
            buffer, offset = self._locate_entry(node, own)
            is_void = form.combine is add and term in self.absent
            add_term = partial(self.builder.accumulate, buffer, offset, term, form.combine, own)
            self._sums[node][buffer].append(None if is_void else add_term())

    def finish(self, step: Step, positions: Iterable[Position]) -> None:
        """End a sum. If all terms are present, it starts from +0.0 and they need no `fill`."""
        values = self.values
        for buffer, statements in self._sums.pop(step.node).items():
            terms = [each for each in statements if not isinstance(each, Store)]
            if all(x and x.combine is add and x.value in values.present for x in terms):
                for each in statements:
                    is_term = isinstance(each, Accumulate)
                    each.value = (
                        values.bare(each.value) if is_term else self.constant(0, buffer.dtype)
                    )
            else:
                self.builder.contents(buffer).present = False

    def place(self, step: Step, positions: Iterable[Position]) -> None:
        node, form = step.node, self.plan.forms[step.node]
        assert isinstance(form, Assembly)
        for position in positions:
            target, value = self._patiently(self.place_part, node, step.part, position)
            if not (form.adds and value in self.absent):
                combine = add if form.adds else None
                self.builder.update(*self._written(node, target), value, combine, target)

    def overwrite(self, step: Step, positions: Iterable[Position]) -> None:
        old = self._overwritten_by(step.node)
        self.windows[step.node] = old._replace(buffer=self.builder.overwritten(old.buffer))

    def _overwritten_by(self, node: Node) -> Window:
        source = self.plan.overwrites[node]
        return self.windows.get(source) or window_at(self._buffers[source, ()])

    def call(self, step: Step, positions: Iterable[Position]) -> None:
        node, builder, results = step.node, self.builder, []
        operands = [self._strided(x.spec, partial(self.entry, x)) for x in node.operands]
        # A product of tangents that are all present is a plain one, and is present too.
        flags = node.params.get("absent", ()) if node.primitive is contract_p else ()
        pairs = zip(flags, operands, strict=False)
        tangents = [builder.contents(array.buffer).present for flag, array in pairs if flag]
        is_unmasked = bool(tangents) and all(tangents)
        for index, spec in enumerate(node.shape if node.dtype is None else [node.spec]):
            window = self._result(node, index, spec)
            contents = builder.contents(window.buffer)
            contents.present, contents.entries = is_unmasked, {None}
            results.append(_contiguous(window, spec.shape))
        builder.add(
            Call(builder.numbers[node], node.primitive.name, operands, results, is_unmasked)
        )

    def repeat(self, step: Step, positions: Iterable[Position]) -> None:
        node, form, plan = step.node, self.plan.forms[step.node], self.plan.bodies[step.node]
        assert isinstance(form, Repetition)
        count = form.steps.carries
        stacks = [self._result(node, at, node.shape[at]) for at in range(count, len(node.shape))]

        def lower_body(inputs: list[Read], carries: list[Window], outputs: list[Any]) -> None:
            body = Lowering(self.builder, plan, inputs, outputs)
            body.windows.update(zip(plan.graph.inputs, carries, strict=False))
            body.run()

        operands: list[Any] = [partial(self.entry, x) for x in node.operands]
        picks = {at: self._picks[node, at] for at in range(count) if (node, at) in self._picks}
        for index, pick in picks.items():
            if pick in self.plan.overwrites:
                operands[index] = self._overwritten_by(pick)
        last = lower_scan(self.builder, plan, form.steps, operands, stacks, lower_body)
        for index, pick in picks.items():
            self.readers[pick] = self.builder.reader(last[index], pick.shape)
            self.windows[pick] = last[index]

    def _result(self, node: Node, index: int, spec: Spec) -> Window:
        """Where one of the results of a call or a loop is written."""
        owner = self._picks.get((node, index)) if node.dtype is None else node
        window = self.windows.get(owner) if owner is not None else None
        if window is None:
            size = math.prod(spec.shape)
            window = window_at(self.builder.declare(node.primitive.name, spec.dtype, size))
        if owner is not None:
            self.readers[owner] = self.builder.reader(window, spec.shape)
        return window

    def _strided(self, spec: Spec, read: Read) -> Strided:
        """An operand where it lies, if strides describe that, or else a copy of it."""
        shape, values = spec.shape, self.values
        symbols = [values.counter(0, max(length - 1, 0)) for length in shape]
        found = values.table[read(tuple(x.index if x.high else 0 for x in symbols))]
        if found.kind == "load" and not found.detail.guarded:
            start, rest = split(found.detail.offset, sum(symbol.loops for symbol in symbols))
            terms, constant = parts_of(rest)
            strides: dict[Symbol, int] = dict(terms)
            if set(strides) <= set(symbols):
                steps = tuple(strides.get(symbol, 0) for symbol in symbols)
                return Strided(found.detail.buffer, start + constant, shape, steps)
        window = window_at(self.builder.declare("copy", spec.dtype, math.prod(shape)))
        self.builder.copy(shape, read, window)
        return _contiguous(window, shape)


def _contiguous(window: Window, shape: Shape) -> Strided:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Strided(window.buffer, window.offset(0), shape, strides)


def _interiors(loop: Loop, count: int) -> list[tuple[int, int]]:
    """The long runs of turns in which no test changes its answer, so that all of them fold."""
    cuts = sorted({0, loop.extent, *(cut for cut in loop.cuts if 0 < cut < loop.extent)})
    runs = [
        (-(-start // loop.group), stop // loop.group - 1)
        for start, stop in itertools.pairwise(cuts)
    ]
    long = [(low, high) for low, high in runs if high - low + 1 >= max(3, count / 6)]
    return sorted(long, key=lambda run: run[0] - run[1])[:_MOST_CASES] if len(runs) > 1 else []

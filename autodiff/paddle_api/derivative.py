"""A function's Jacobian or Hessian at one point, from which rows are computed on request."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from autodiff.control.own_rules import with_reverse_rule
from autodiff.core.deferral import Deferral
from autodiff.core.graph import Graph, history
from autodiff.core.node import Node, Nodes, Shape, constant
from autodiff.core.primitive import stopped_unless
from autodiff.core.shapes import total_size
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function
from autodiff.paddle_api.batches import batch_function
from autodiff.paddle_api.call import Inputs, RecordedCall, check_scalar
from autodiff.primitives.checks import check
from autodiff.primitives.identity import stand_in
from autodiff.transforms.independence import row_axes, stays_apart, try_out
from autodiff.transforms.matrices import gradients, matrix_rows, row_sums, sample_size
from autodiff.transforms.path import Path, placed
from autodiff.transforms.reverse import pull_back

_FEWEST_DEFERRED = 2048
"""With fewer input entries than this, a kernel would save less than tracing for it costs."""


class NoBatchAxisError(ValueError, IndexError):
    """A wrong shape is a ValueError here, and Paddle's programs catch an IndexError."""


def _batch_of(transform: str, nodes: Sequence[Node], what: str) -> Shape:
    shapes = [node.shape for node in nodes]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise (NoBatchAxisError if () in shapes else ValueError)(
            f"A batched {transform} needs the same batch size on axis 0 of {what}, but their "
            f"shapes are {shapes}. Keep one row for each sample, and capture what they share."
        )
    return shapes[0][:1]


class Derivative:
    """The Jacobian (`order` 1) or Hessian (2) of `func` at `originals`.

    With `connect`, its rows can be differentiated again.
    """

    def __init__(
        self,
        transform: str,
        func: Function,
        originals: Inputs,
        order: int,
        batched: bool,
        connect: bool = True,
    ) -> None:
        self._transform, self._order, self._connect = transform, order, connect
        self.batch = _batch_of(transform, originals, "the inputs") if batched else ()
        self._deferral = Deferral(transform)
        defer = (
            batched
            and self.batch[0] > 1
            and total_size(originals) >= _FEWEST_DEFERRED
            and not (state.depth or any(node.scope for node in originals))
        )
        with setting(recording=True):
            run = RecordedCall(
                transform, func, originals, self._deferral.stand_in if defer else stand_in
            )
        self._start, self.inputs, self.outputs = run.start, run.inputs, run.outputs
        if batched:
            _batch_of(transform, [*self.inputs, *self.outputs], "the inputs and outputs")
        if order == 2:
            check_scalar(transform, self.outputs, self.batch)
        self.widths = [sample_size(node, self.batch) for node in self.inputs]
        self.heights = (
            [sample_size(y, self.batch) for y in self.outputs] if order == 1 else self.widths
        )
        self._sums: Node | None = None
        self._conditions: list[Node] = []
        self._graph, self._axes = Graph(self.inputs if defer else [], self.outputs), None
        # If the function asked for a value, part of it is eager and no longer in the graph.
        if defer and not (self._deferral.computed or any(x.scope for x in self._graph.captured)):
            self._axes = row_axes(self._graph.nodes, self.inputs, self.outputs)
        if self._axes is None:
            self._prepare()

    def uses(self, output: int, position: int) -> bool:
        return bool(Path([self.outputs[output]], [self.inputs[position]]).nodes)

    def rows(self, rows: Sequence[int]) -> list[Node]:
        """For each input, a block of shape `(*batch, len(rows), its width)`. Rows must ascend."""
        connected = self._connect and Path(self.outputs, self.inputs).leaves_off
        with setting(recording=connected):
            blocks = self._compiled() if len(rows) == sum(self.heights) else None
        if blocks is None:
            sums = self._prepare()
            with setting(recording=True):
                blocks = matrix_rows(sums, self.inputs, self.batch, rows, connected)
                for condition in self._conditions:
                    blocks = [
                        check(condition, block, error=ValueError, message=self._mixing())
                        for block in blocks
                    ]
        self.pin(blocks)
        return stopped_unless(connected, blocks)

    def pin(self, nodes: Sequence[Node]) -> None:
        """Keep a backward pass from releasing these nodes' graph, which other rows still need."""

        def is_new(node: Node) -> bool:
            return (
                node.live and node.serial > self._start and not (node.notes and node.notes.pinned)
            )

        for node in history(nodes, is_new):
            node.own_notes().pinned = True

    def _prepare(self) -> Node:
        """The vector whose Jacobian this is: the outputs or the gradient, summed over samples."""
        if self._sums is None:
            self._deferral.compute([*self.inputs, *self.outputs])
            with setting(recording=True):
                stages = [self.outputs]
                if self._order == 2:
                    stages.append(gradients(self.outputs[0], self.inputs))
                if self.batch:
                    self._check_independent(stages)
                self._sums = row_sums(stages[-1], self.batch)
            self.pin([self._sums])
        return self._sums

    def _check_independent(self, stages: Sequence[Sequence[Node]]) -> None:
        path = Path(self.outputs, self.inputs)
        if row_axes(path.nodes, self.inputs, self.outputs) is not None:
            return
        # First derivatives across samples can vanish at a point where second ones do not.
        for outputs in stages:
            with setting(recording=any(node.scope for node in outputs)):
                verdict = stays_apart(Path(outputs, self.inputs), self.batch[0])
            if not try_out(verdict):
                raise ValueError(self._mixing())
            self._conditions += [verdict] if verdict.scope else []

    def _mixing(self) -> str:
        return (
            f"The function given to a batched {self._transform} mixes samples: a row of its result "
            "depends on another row of its input. Keep the samples independent, or use the form "
            "that is not batched."
        )

    def _compiled(self) -> list[Node] | None:
        """All the rows from one kernel, or None if that is impossible or does not pay yet."""
        if self._axes is None or self._deferral.computed or not all(self.heights + self.widths):
            return None
        function, captured = batch_function(self._graph, self._axes, self._order)
        if not function.is_worth_compiling():
            return None
        graph, order, batch, count = self._graph, self._order, self.batch, len(self.inputs)
        rows = range(sum(self.heights))

        def rule(operands: Nodes, results: Nodes, seeds: Nodes, transposing: bool) -> list[Any]:
            """The kernel has no derivative, so the blocks are computed once more, uncompiled."""
            moving = [stand_in(x) if x.live else x for x in operands]
            with setting(recording=True):
                inputs = [*map(stand_in, moving[:count])]
                outputs = graph.replay(inputs, dict(zip(captured, moving[count:], strict=True)))
                outputs = outputs if order == 1 else gradients(outputs[0], inputs)
                blocks = matrix_rows(row_sums(outputs, batch), inputs, batch, rows, True)
            live = [x.live for x in moving]
            return placed(live, pull_back(Path(blocks, [*compress(moving, live)]), seeds))

        operands = [*(node.operands[0] for node in self.inputs), *captured]
        blocks = [*map(constant, function.run(*(x.value for x in operands)))]
        return with_reverse_rule(*operands, *blocks, rule=rule, count=count)

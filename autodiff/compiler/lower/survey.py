"""What the planner needs to know of a node's producers before it has planned them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from autodiff.compiler.ir.costs import instructions
from autodiff.compiler.lower.plan import Plan, Unrolling
from autodiff.core.forms import Assembly, Check, Entrywise, Form, Gather, Patch, Reduction, View
from autodiff.core.node import Node

CHEAP = 10
"""Instructions. A costlier node with several users is expected to be stored for them."""

_MOST_SMALL_PATCHES = 6
_MOST_PATCHES = 64
_TERMS_UNROLLED = 16
"""How many times more terms than entries may unroll."""


class Survey:
    def __init__(self, plan: Plan, unrolling: Unrolling) -> None:
        self.plan, self.unrolling = plan, unrolling
        self.uses: Counter[Node] = plan.graph.count_uses()
        self.written: set[Node] = set()
        """The nodes that need statements, as no formula gives one of their entries."""
        self.cost: dict[Node, int] = {}
        """The instructions for one entry, down to what will probably be in memory."""
        self.relatives: dict[Node, int] = {}
        """A bit for the node and for each that it is computed from."""
        self.by_length: dict[int, int] = {}
        """A bit for each node that has an axis of that length."""
        self._orders: dict[Node, list[int]] = {}
        self._guards: Counter[Node | None] = Counter()
        for node in plan.graph.inputs:
            self._relate(node, ())

    def add(self, node: Node, form: Form | None) -> None:
        self._relate(node, node.operands)
        if order := self._order_from(node, form):
            self._orders[node] = order
        cost = self._cost_of(node, form)
        if cost is None:
            self.written.add(node)
        else:
            self.cost[node] = min(cost, 1000)

    def _relate(self, node: Node, operands: Sequence[Node]) -> None:
        relatives = bit = 1 << len(self.relatives)
        for operand in operands:
            relatives |= self.relatives.get(operand, 0)
        self.relatives[node] = relatives
        for length in set(node.shape) if node.dtype is not None else ():
            self.by_length[length] = self.by_length.get(length, 0) | bit

    def order(self, node: Node) -> list[int]:
        """The axes from the slowest on, as they lie in what the node is computed from."""
        return self._orders.get(node) or list(range(node.ndim))

    def order_of_terms(self, node: Node, form: Reduction) -> list[int]:
        factors = sorted(form.factors, key=lambda factor: -factor[0].size)
        axes = [own[axis] for operand, own in factors for axis in self.order(operand)]
        return list(dict.fromkeys(axes))

    def _order_from(self, node: Node, form: Form | None) -> list[int] | None:
        if isinstance(form, Reduction):
            return [axis for axis in self.order_of_terms(node, form) if axis < node.ndim]
        if not isinstance(form, Entrywise | View) or not node.primitive.axes:
            return None
        for operand, targets in zip(node.operands, node.primitive.axes(node), strict=True):
            if (operand.size, operand.ndim) == (node.size, node.ndim) and None not in targets:
                order = [targets[axis] for axis in self.order(operand)]
                if order != sorted(order) and len(set(order)) == node.ndim:
                    return order
        return None

    def looped_terms(self, node: Node, form: Reduction) -> list[int]:
        """The reduced axes that need a loop, counted from the first of the result's."""
        used = self.unrolling.unrolled(node.shape)
        wider = self.unrolling._replace(entries=self.unrolling.entries * _TERMS_UNROLLED)
        return [node.ndim + axis for axis in wider.looped(form.lengths, used=used)]

    def _read_cost(self, node: Node) -> int:
        cost = self.cost.get(node, 1 if node.scope and node.size > 1 else 0)
        return 1 if cost > CHEAP and self.uses[node] > 1 else cost

    def _cost_of(self, node: Node, form: Form | None) -> int | None:
        if not isinstance(form, Entrywise | View | Check | Gather | Reduction | Assembly):
            return None
        costs = [self._read_cost(operand) for operand in node.operands]
        if isinstance(form, Entrywise):
            return sum(costs) + instructions(node.primitive, tuple(node.params.items()))
        if isinstance(form, View | Check):
            return costs[-1]
        if isinstance(form, Gather):
            return sum(costs) + 3
        if isinstance(form, Reduction):
            looped = self.looped_terms(node, form)
            return None if looped else math.prod(form.lengths) * (sum(costs) + 1)
        if self._has_formula(node, form):
            return sum(costs) + len(costs) if form.adds else max(costs) + 1
        return None

    def _has_formula(self, node: Node, form: Assembly) -> bool:
        """Whether an entry can test which patch holds it. With many or small ones, that wastes."""
        patches = [part for part in form.parts if isinstance(part, Patch)]
        if len(patches) < len(form.parts):
            return False
        looped = self.unrolling.looped(node.shape)
        shares = [
            math.prod(
                1 if part is None else (1 if isinstance(part, int) else len(part)) / node.shape[at]
                for at, part in enumerate(patch.region)
                if at in looped
            )
            for patch in patches
        ]
        small = sum(share < 0.2 for share in shares) + self._guards[form.base]
        self._guards[node] = small
        return small <= _MOST_SMALL_PATCHES and sum(share < 1 for share in shares) <= _MOST_PATCHES

"""Which nodes take over a buffer: an output's, a carry's, or that of the array they change."""

from __future__ import annotations

from autodiff.compiler.lower.plan import Plan
from autodiff.compiler.lower.survey import Survey
from autodiff.core.forms import Assembly, Check, Pick, Repetition, View
from autodiff.core.node import Node
from autodiff.primitives.identity import identity
from autodiff.primitives.structure import before_reshapes

_FEWEST_OVERWRITTEN = 33
"""Fewer entries are copied as quickly."""


def _readers(
    plan: Plan, users: dict[Node, list[Node]], source: Node
) -> tuple[set[Node], set[Node]]:
    """The nodes that show the entries of `source`, itself included, and those that read them."""
    views, readers, waiting = {source}, set(), [source]
    while waiting:
        for user in users.get(view := waiting.pop(), ()):
            form = plan.forms[user]
            if isinstance(form, View) or (isinstance(form, Check) and user.operands[0] is not view):
                waiting += [] if user in views else [user]
                views.add(user)
            else:
                readers.add(user)
    return views, readers


def _is_last_carry(plan: Plan, node: Node) -> bool:
    owner = plan.forms[node.operands[0]] if isinstance(plan.forms.get(node), Pick) else None
    return isinstance(owner, Repetition) and node.params["index"] < owner.steps.carries


def _change_in(plan: Plan, survey: Survey, node: Node) -> tuple[Node, Node, bool] | None:
    """If a node is an array with changes: (that array, what writes, whether it is stored)."""
    form = plan.forms[node]
    if isinstance(form, Assembly) and form.base is not None:
        is_slight = sum(part.source.size for part in form.parts) <= node.size // 4
        is_written = node in survey.written
        return (form.base, node, is_written) if is_written or is_slight else None
    if _is_last_carry(plan, node):
        loop, index = node.operands[0], node.params["index"]
        return (loop.operands[index], loop, True) if index in plan.bodies[loop].updated else None
    return None


def find_overwrites(plan: Plan, survey: Survey, carries: int) -> None:
    """Fill `plan.overwrites`: entries change in place, unless the old array is read later."""
    graph, users = plan.graph, dict[Node, list[Node]]()
    outputs, carried = set(graph.outputs), set(graph.inputs[:carries])
    for node in graph.nodes:
        for operand in node.operands:
            users.setdefault(operand, []).append(node)
    for node in graph.nodes:
        if (change := _change_in(plan, survey, node)) is None:
            continue
        source, (_, writer, is_written) = before_reshapes(change[0]), change
        is_large = node.size >= _FEWEST_OVERWRITTEN and survey.unrolling.looped(source.shape)
        is_stored = source in carried or source in survey.written
        if not (is_large and source.scope and (is_written or is_stored)):
            continue
        views, readers = _readers(plan, users, source)
        readers.discard(writer)
        has_buffer = source in carried or _is_last_carry(plan, source)
        has_buffer |= not isinstance(plan.forms.get(source), View | Pick | Check | None)
        is_read_once = sum(operand in views for operand in writer.operands) == 1
        is_read_later = not views.isdisjoint(outputs) or any(
            x.serial >= writer.serial or isinstance(plan.forms[x], Check) for x in readers
        )
        if has_buffer and is_read_once and not is_read_later:
            plan.overwrites[node] = source
            survey.written.add(node)
            for reader in readers:
                plan.pinned.setdefault(reader, []).append(writer)
        elif is_written and (writer is node or source in carried):
            plan.notes.append(f"copied: {list(node.shape)}, as its old entries are still needed")


def _find_followers(plan: Plan, survey: Survey, carries: int) -> None:
    inputs, outputs = plan.graph.inputs[:carries], plan.graph.outputs[:carries]
    for position, output in enumerate(outputs):
        if output in inputs and survey.unrolling.looped(output.shape):
            leader = head = inputs.index(output)
            while head in plan.follows:
                head = plan.follows[head]
            if leader == position:
                plan.updated.add(position)
            elif head != position and leader not in plan.follows.values():
                plan.follows[position] = leader
    # A carry that never changes has only the one copy, so no other can follow it.
    plan.follows = {at: leader for at, leader in plan.follows.items() if leader not in plan.updated}


def assign_targets(plan: Plan, survey: Survey, carries: int) -> list[Node]:
    """Fill `plan.targets`, and give the copies added for outputs that no node can write."""
    graph, copies = plan.graph, []
    _find_followers(plan, survey, carries)
    for position, output in enumerate(graph.outputs):
        if position in plan.updated or position in plan.follows:
            continue
        node = before_reshapes(output)
        while node in plan.overwrites:
            node = plan.overwrites[node]
        is_changed = before_reshapes(output) in plan.overwrites
        if position < carries and node is graph.inputs[position] and is_changed:
            plan.updated.add(position)
            continue
        form = plan.forms.get(node)
        is_carry = _is_last_carry(plan, node)
        if node not in plan.forms or node in plan.targets or is_carry or isinstance(form, Check):
            node = Node(identity, (output,), {}, *output.spec, None, False, output.scope)
            plan.forms[node] = View(lambda position: position)
            survey.add(node, plan.forms[node])
            copies.append(node)
        plan.targets[node] = position
    return copies

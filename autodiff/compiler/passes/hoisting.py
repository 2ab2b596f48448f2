"""Work that needs no carry leaves the loop, and is done for all steps at once."""

from __future__ import annotations

from autodiff.compiler.ir.costs import instructions
from autodiff.compiler.passes.constants import form_of
from autodiff.compiler.passes.loops import anchor_of, make_loop
from autodiff.control.scan import scan_p
from autodiff.core.forms import Entrywise, Reduction
from autodiff.core.graph import Graph, bytes_of, history, reapply
from autodiff.core.node import Node, Nodes
from autodiff.primitives.contraction import contract, contract_p
from autodiff.primitives.elementwise import add
from autodiff.primitives.structure import reshape_p, transpose_p, with_batch_axis
from autodiff.transforms.batching import run_batched

_FEWEST_STEPS = 16
_MOST_BYTES = 1 << 26
"""Of one array with an entry for every step."""
_FEW_LANES, _COSTLY = 8, 12


def _gains(node: Node) -> bool:
    """Whether it is much faster for many steps than for one: a product, or a scalar function."""
    form = form_of(node)
    if isinstance(form, Entrywise):
        cost = instructions(node.primitive, tuple(node.params.items()))
        return node.size < _FEW_LANES and cost >= _COSTLY
    is_product = isinstance(form, Reduction) and form.multiply and node.size >= _FEW_LANES
    return form is None or bool(is_product and max(x.size for x in node.operands) > 4 * node.size)


def hoist(node: Node, operands: Nodes) -> list[Node] | None:
    """A loop's results, from a loop that takes such work as sequences. None if it has none."""
    body, steps = node.params["body"], node.params["steps"]
    if steps.length is None:
        return None
    starts, sequences, shared = steps.split(operands)
    bound, gaining = set(body.inputs[: steps.carries]), set[Node]()
    for part in body.nodes:
        stays = part.primitive is scan_p or "function" in part.params
        if (
            stays
            or not bound.isdisjoint(part.operands)
            or bytes_of(part) * steps.length > _MOST_BYTES
        ):
            bound.add(part)
        elif _gains(part) or not gaining.isdisjoint(part.operands):
            gaining.add(part)
    used = [x for part in body.nodes if part in bound for x in part.operands] + body.outputs
    leaving = [x for x in dict.fromkeys(used) if x in gaining and steps.length >= _FEWEST_STEPS]
    # Results that no carry bears on are a map over the steps.
    free = set(body.nodes) - bound
    leaving += [y for y in dict.fromkeys(body.outputs[steps.carries :]) if y in free - set(leaving)]
    if not leaving:
        return None
    flags = [True] * len(sequences) + [False] * len(shared)
    found = run_batched(Graph(body.inputs[steps.carries :], leaving), sequences + shared, flags)
    stacks = [with_batch_axis(*each, steps.length) for each in found]
    own = body.inputs[: steps.carries + steps.sequences]
    rest = Graph([*own, *leaving, *body.inputs[len(own) :]], body.outputs)

    def step(carries: Nodes, entries: Nodes) -> Nodes:
        return rest(*carries, *entries, *shared)

    return make_loop(step, starts, sequences + stacks, node, anchor_of(operands))


def _terms(node: Node, uses: dict[Node, int]) -> list[Node]:
    if (
        node.primitive is add
        and uses[node] == 1
        and all(x.shape == node.shape for x in node.operands)
    ):
        return [term for operand in node.operands for term in _terms(operand, uses)]
    return [node]


def _outer_product(term: Node, uses: dict[Node, int], length: int) -> Node | None:
    """The product that a term rearranges, if its factors are much smaller than it is."""
    while term.primitive in (reshape_p, transpose_p) and uses[term] == 1:
        term = term.operands[0]
    if term.primitive is not contract_p or uses[term] > 1:
        return None
    factors = sum(map(bytes_of, term.operands))
    return term if 2 * factors <= bytes_of(term) and factors * length <= 2 * _MOST_BYTES else None


def sink(node: Node, operands: Nodes) -> list[Node] | None:
    """A carry that sums outer products, as a weight's gradient does, becomes one matrix product."""
    body, steps = node.params["body"], node.params["steps"]
    if steps.length is None:
        return None
    starts, sequences, shared = steps.split(operands)
    uses, sunk, kept = body.count_uses(), list[tuple[int, Node, Node]](), dict[int, list[Node]]()
    for position in range(steps.carries if steps.length >= _FEWEST_STEPS else 0):
        carry, terms = body.inputs[position], _terms(body.outputs[position], uses)
        for term in terms if carry in terms and uses[carry] == 1 else ():
            if (product := _outer_product(term, uses, steps.length)) is not None:
                sunk.append((position, term, product))
                kept[position] = [x for x in kept.get(position, terms) if x is not term]
    if not sunk:
        return None
    extra = [x for terms in kept.values() for x in terms]
    extra += [factor for _, _, product in sunk for factor in product.operands]
    wider = Graph(body.inputs, body.outputs + extra)

    def step(carries: Nodes, entries: Nodes) -> Nodes:
        found = wider(*carries, *entries, *shared)
        outputs, rest = found[: len(body.outputs)], iter(found[len(body.outputs) :])
        for position, terms in kept.items():
            first, *others = [next(rest) for _ in terms]
            outputs[position] = sum(others, first)
        return [*outputs, *rest]

    results = make_loop(step, starts, sequences, node, anchor_of(operands))
    factors = iter(results[len(body.outputs) :])
    for position, term, product in sunk:
        left, right, result = product.params["labels"]
        labels = ("step", *left), ("step", *right), result
        total = contract(next(factors), next(factors), labels, product.params["absent"])
        for view in history([term], lambda x, product=product: x.serial > product.serial):  # type: ignore[misc]
            total = reapply(view, [total])
        results[position] = results[position] + total
    return results[: len(body.outputs)]

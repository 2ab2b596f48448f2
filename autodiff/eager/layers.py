"""`PyLayer`: an operation whose forward and backward the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.core import trees
from autodiff.core.node import Node, constant, full
from autodiff.core.state import setting, state
from autodiff.eager.captures import Captures
from autodiff.eager.context import Context, with_nodes
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.identity import stand_in
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.backward_pass import ARRAY_LIKE, read_gradient
from autodiff.transforms.opaque import REMEDY, attach, result_of
from autodiff.transforms.path import is_leaf


class PyLayer:
    """Subclass it with static methods `forward` and `backward`, and call `apply`.

    `forward(ctx, *args, **kwargs)` is not recorded. `backward(ctx, *grads)` gets a gradient for
    each tensor result, and returns one, or None, for each tensor argument. If it is written in
    tensor operations, higher orders and forward mode follow.
    """

    forward: Any
    backward: Any

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        name = cls.__name__
        if not hasattr(cls, "forward"):
            raise TypeError(f"{name} has no forward. Define a static forward(ctx, *args).")
        operands = _operands([*args, *kwargs.values()], name)
        context = Context()
        result = _run_forward(cls, context, args, kwargs)
        entries = list(result) if isinstance(result, tuple | list) else [result]
        tensors = [entry for entry in entries if isinstance(entry, Tensor)]
        made = _results(tensors, operands, name)
        nodes = [constant(node.value) for node in made]
        if state.recording and any(operand.live for operand in operands):
            if any(_hides_tensor(entry, live=False) for entry in entries):
                raise TypeError(
                    f"{name}.forward returned a tensor inside a nested container, where it would "
                    "lose its derivative. Return the tensors side by side in one tuple."
                )
            rule = _Backward(cls, with_nodes(context, lambda node: node))
            source = attach(name, operands, made, rule)
            stopped = set(map(id, context._stopped))
            for index, (tensor, node) in enumerate(zip(tensors, made, strict=True)):
                if node.dtype.kind == "f" and id(tensor) not in stopped:
                    nodes[index] = result_of(source, index, node.value)
                    if node not in operands:
                        rule.results[node] = index, nodes[index].serial, nodes[index].own_notes()
        fresh = map(wrap, nodes)
        entries = [next(fresh) if isinstance(entry, Tensor) else entry for entry in entries]
        if not isinstance(result, tuple | list):
            return entries[0]
        return trees.make_sequence(type(result), entries)


def _hides_tensor(entry: Any, live: bool) -> bool:
    return not isinstance(entry, Tensor) and any(
        isinstance(leaf, Tensor) and (leaf.node.live or not live)
        for leaf in trees.flatten(entry)[0]
    )


def _operands(arguments: Sequence[Any], name: str) -> list[Node]:
    if state.recording and any(_hides_tensor(each, live=True) for each in arguments):
        raise TypeError(
            f"{name}.apply got a live tensor inside a container, where it would lose its "
            "derivative. Pass each tensor as an argument of its own."
        )
    operands = [each.node for each in arguments if isinstance(each, Tensor)]
    for operand in operands:
        operand.require_value(f"The PyLayer {name}", REMEDY)
    return operands


def _run_forward(layer: Any, context: Context, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    lent: list[Tensor] = []

    def lend(argument: Any) -> Any:
        """An unrecorded edit of the caller's own tensor would cut its history."""
        if not (isinstance(argument, Tensor) and argument.node.live and state.recording):
            return argument
        lent.append(wrap(argument.node, argument.weak))
        return lent[-1]

    args, kwargs = list(map(lend, args)), {key: lend(each) for key, each in kwargs.items()}
    with setting(recording=False):
        result = layer.forward(context, *args, **kwargs)
    if any(tensor._link is not None and tensor._link.storage.version for tensor in lent):
        raise ValueError(
            f"{layer.__name__}.forward edited a live argument in place. Edit a .copy() of it."
        )
    return result


def _results(tensors: Sequence[Tensor], operands: Sequence[Node], name: str) -> list[Node]:
    if not tensors:
        raise ValueError(f"{name}.forward returned no tensor. Wrap arrays with to_tensor.")
    nodes = [tensor.node for tensor in tensors]
    for node in nodes:
        node.require_value(f"The PyLayer {name}", REMEDY)
        # A transform's stand-in is a leaf or not by accident of what the caller passed.
        if state.recording and not state.depth and node.live and node in operands and is_leaf(node):
            raise ValueError(
                f"{name}.forward returned its live leaf argument unchanged. Return x.clone()."
            )
    return nodes


class _Backward:
    """The reverse rule of one call."""

    def __init__(self, layer: Any, context: Context) -> None:
        self.layer, self.context, self.name = layer, context, f"{layer.__name__}.backward"
        # What only backward reads stays live: Paddle's scripts switch a rule between passes.
        backward = getattr(layer, "backward", None)
        self.captures = Captures(backward, context, shared_with=(layer.forward, context))
        self.lenient = state.depth > 0
        """Inside a transform, which arguments are live is the caller's choice."""
        self.results: dict[Node, tuple[int, int, Any]] = {}
        """How to remake each live result. To hold the results themselves would be a cycle."""

    def __call__(self, node: Node, cotangents: dict[int, Node]) -> list[Node | None]:
        if not hasattr(self.layer, "backward"):
            raise TypeError(f"{self.name} is missing. Define a static backward(ctx, *grads).")

        def connect(saved: Node) -> Node:
            if saved not in self.results:
                return saved
            index, serial, notes = self.results[saved]
            result = result_of(node, index, saved.value)
            result.serial, result.notes = serial, notes
            return result

        given = {index: _shown(each, self.name) for index, each in cotangents.items()}
        if self.context._materialize:
            zeros = {
                index: full(spec.shape, 0, spec.dtype) for index, spec in enumerate(node.shape)
            }
            given = zeros | given
        grads = [wrap(given[at]) if at in given else None for at in range(len(node.shape))]
        with self.captures.restored():
            answer = self.layer.backward(with_nodes(self.context, connect), *grads)
            terms = self._read(answer, node.operands)
        if not state.recording:
            return terms
        recorded = any(term is not None and term.live for term in terms)
        return [
            term
            if term is None or term.live or (recorded and _is_zero(term))
            else _last_order(term, [*node.operands, *given.values()], self.name)
            for term in terms
        ]

    def _read(self, answer: Any, operands: Sequence[Node]) -> list[Node | None]:
        answers = answer if isinstance(answer, tuple | list) else [answer]
        if len(answers) != len(operands):
            raise ValueError(
                f"{self.name} returned {len(answers)} gradients for {len(operands)} tensor "
                "arguments. Return one for each, with None where there is none."
            )
        terms: list[Node | None] = []
        for position, (each, operand) in enumerate(zip(answers, operands, strict=True)):
            what = f"Gradient {position} of {self.name}"
            if each is not None and not isinstance(each, ARRAY_LIKE):
                raise ValueError(f"{what} is a {type(each).__name__}. Return a tensor or None.")
            if each is not None and not operand.live and not self.lenient:
                raise ValueError(f"{what} is for an argument with stop_gradient=True. Return None.")
            terms.append(None if each is None else read_gradient(each, operand, what))
        return terms


def _shown(cotangent: Node, name: str) -> Node:
    """A cotangent as `backward` gets it. While recording it is made live.

    A gradient that comes back not live has then been computed outside the tape.
    """
    node = fill_absent(cotangent)
    node.require_value(name, REMEDY)
    return stand_in(node) if state.recording and not node.live else node


def _is_zero(node: Node) -> bool:
    return node.scope is None and not node.value.any()


def _last_order(term: Node, sources: Sequence[Node], name: str) -> Node:
    """A gradient that was computed outside the tape, marked so that its derivative raises."""

    def refuse(node: Node, cotangents: dict[int, Node]) -> list[Node | None]:
        raise RuntimeError(
            f"{name} computed a gradient outside tensor operations, so it has no higher "
            "derivatives and no forward mode. Write it without .numpy() or detach(), return None "
            "for a zero gradient, or give the rule with autodiff.func.custom_jvp."
        )

    return result_of(attach(name, sources, [term], refuse), 0, term.require_value(name, REMEDY))

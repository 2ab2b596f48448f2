"""One recorded call of a function, on which every derivative transform builds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from autodiff.core import trees
from autodiff.core.comparisons import Comparisons
from autodiff.core.node import Node
from autodiff.core.orders import HIGH_ORDER, orders
from autodiff.core.primitive import stopped_unless
from autodiff.core.state import setting, state
from autodiff.func.boundary import (
    Function,
    as_pair,
    call,
    deliver,
    holds_tensor,
    resolve,
    result_nodes,
)
from autodiff.func.flat_results import warn_if_flat
from autodiff.func.splitting import Split, replaced
from autodiff.numpy_api.convert import as_floating
from autodiff.primitives.identity import stand_in
from autodiff.tensor import Tensor, is_weak, wrap
from autodiff.tensor.backward_pass import read_gradient
from autodiff.tensor.stand_ins import arrange, arrangement_of
from autodiff.transforms.path import Path


class Evaluation:
    """Runs `function` once, on fresh live stand-ins for the arguments at `argnums`.

    `path` leads from those `inputs` to the `outputs`. A transform walks it, and then turns the
    nodes that it finds into the user's results with `deliver`.
    """

    def __init__(
        self,
        transform: str,
        function: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Sequence[int],
        has_aux: bool,
        order: int = 1,
    ) -> None:
        self.transform = transform
        self._tensors = holds_tensor((args, kwargs))
        chosen = resolve(argnums, len(args), "argnums")
        leaves, self.input_structure = trees.flatten_arguments(tuple(args[at] for at in chosen))
        # All are converted first, so that nothing of the caller's is newer than a stand-in.
        originals = [as_floating(leaf) for leaf in leaves]
        self.inputs = [stand_in(node) for node in originals]
        handles = list(map(wrap, self.inputs, map(is_weak, leaves)))
        others = [arg for at, arg in enumerate(args) if at not in chosen] + [*kwargs.values()]
        leaves += trees.flatten(others)[0] if others else []
        arrange(handles, arrangement_of(leaves), leaves)
        args = replaced(args, chosen, trees.unflatten(self.input_structure, handles))
        beside, orders.highest = orders.highest, 0
        with setting(comparisons=(comparisons := Comparisons()), order=state.order + order):
            result = call(function, *args, **kwargs)
        self._is_high = state.order + order + orders.highest >= HIGH_ORDER
        orders.highest = max(beside, orders.highest + order)
        aux = None
        if has_aux:
            who = f"With has_aux=True, the function given to {transform}"
            result, aux = as_pair(result, who, "(output, aux)")
        with setting(recording=True):
            self.outputs, self.output_structure = result_nodes(result, transform)
            self._aux = Split.where(*trees.flatten(aux), lambda x: isinstance(x, Tensor))
            self._aux_nodes = [leaf.node for leaf in self._aux.taken]
        self.path = Path(self.outputs, self.inputs)
        warn_if_flat(self.path, comparisons)
        if self.input_structure[2] != (trees.LEAF,):
            self._refuse_derived_attributes()
        self._connected = state.recording and (
            self.path.leaves_off or (has_aux and Path(self._aux_nodes, self.inputs).leaves_off)
        )

    def conjugated(self, nodes: Sequence[Node], for_inputs: bool) -> list[Node]:
        """Cotangents with their imaginary parts negated, which gives JAX's convention."""
        flags = trees.are_imaginary(self.input_structure if for_inputs else self.output_structure)
        return [0 - x if flag else x for x, flag in zip(nodes, flags, strict=True)]

    def _refuse_derived_attributes(self) -> None:
        """Raise if the result uses an attribute that `__post_init__` computed.

        Its dependence on the fields is unknown, so their derivatives would be wrong.
        """
        for name, node in zip(trees.derived_names(self.input_structure), self.inputs, strict=True):
            if name and node.serial in self.path.serials:
                raise TypeError(
                    f"{self.transform} cannot tell how __post_init__ or __init__ computed {name} "
                    "from the fields. Make it a property, or a field that __init__ takes."
                )

    def seeds(self, tree: Any, for_inputs: bool, what: str) -> list[Node]:
        """The user's tangents or cotangents, checked against what they belong to."""
        structure = self.input_structure if for_inputs else self.output_structure
        owners = self.inputs if for_inputs else self.outputs
        pairs = zip(trees.match(structure, tree, what), owners, strict=True)
        return [read_gradient(leaf, owner, f"An entry of {what}") for leaf, owner in pairs]

    @contextmanager
    def walking(self, seeds: Sequence[Node] = ()) -> Iterator[None]:
        """Record a walk only if its result can be differentiated again, or replayed."""
        valueless = any(node.scope for node in (*self.outputs, *seeds))
        with setting(
            recording=valueless or self._stays_connected(seeds),
            high_order_inputs=self.inputs if self._is_high else None,
        ):
            yield

    def _stays_connected(self, seeds: Sequence[Node]) -> bool:
        return state.recording and (self._connected or any(seed.live for seed in seeds))

    def deliver(
        self, nodes: Sequence[Node], seeds: Sequence[Node] = (), given: Any = None
    ) -> list[Any]:
        """The nodes as arrays or tensors for the user. `given` is what `seeds` were made of."""
        connected = self._stays_connected(seeds)
        tensors = self._tensors or connected or holds_tensor(given)
        return deliver(stopped_unless(connected, nodes), tensors)

    def value(self, given: Any = None) -> Any:
        return trees.unflatten(self.output_structure, self.deliver(self.outputs, given=given))

    def aux(self) -> Any:
        return self._aux.joined(self.deliver(self._aux_nodes))
